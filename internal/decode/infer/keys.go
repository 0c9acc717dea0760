package infer

import (
	"cmp"
	"fmt"

	"ingest/internal/decode/record"
	"ingest/internal/engine/schema"
)

// keepApart returns a guessed type, or text for a key in which that type could merge two spellings.
func (s *schemaMerger) keepApart(path string, stored, guessed schema.Type, n *Node, frozen bool) schema.Type {
	folded := record.FoldName(path)
	if !n.IsKey && !n.IsSequence {
		delete(s.Memory.Forms, folded)
		if hasFractions(guessed) {
			s.Memory.Forms[folded] = record.AnyForm
		}
		return guessed
	}
	before := s.Before.Forms[folded]
	if hasFractions(stored) {
		before = cmp.Or(before, record.AnyForm)
	} else if stored.IsNumber() {
		before = cmp.Or(before, record.WholeForm)
	}
	forms := before | n.Forms
	s.Memory.Forms[folded] = forms
	merges := n.IsKey && (forms.MayMerge() || n.Seen&Finer != 0)
	// Stored numbers can become text only if they print as they were written. And 7.0 after 7 may well be the same key.
	printsAlike := before == record.WholeForm && !hasFractions(stored) && n.Digits.Scale > 0 ||
		stored.Kind == schema.Float64 && before.IsShortFraction() && s.storedDigits(path, stored).Whole <= 7
	switch {
	case n.IsSequence && forms.MayMisorder():
		s.err = cmp.Or(s.err, fmt.Errorf("the sequence %s has values such as 1.9 and 1.10, which may be numbers or versions; in `schema`, "+
			"give it the type %s if they are numbers, or else varchar, and order by their parts", path, guessed))
	case !merges:
	case stored.Kind == schema.Null || printsAlike && !frozen:
		s.forget(path)
		s.AsText = append(s.AsText, path)
		return schema.Of(schema.String)
	default:
		s.err = cmp.Or(s.err, MergeError(path, stored))
	}
	return guessed
}

// MergeError is that of a key whose stored values no longer show how they were written.
func MergeError(path string, stored schema.Type) error {
	return fmt.Errorf("the key %[1]s was read as %[2]s, in which two spellings can be one key, as 1.1 and 1.10 are; if that is right, set "+
		"`schema: {%[1]s: %[2]q}`; if not, set `schema: {%[1]s: varchar}` and run `ingest sync --full-refresh --reread`", path, stored.String())
}

func hasFractions(t schema.Type) bool { return isFloat(t) || t.Scale > 0 }
