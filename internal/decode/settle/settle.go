// Package settle decides a table's schema from the stored one, the hints and a batch's profile.
package settle

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"ingest/internal/decode/names"
	"ingest/internal/decode/profile"
	"ingest/internal/decode/spell"
	"ingest/internal/record"
	"ingest/internal/schema"
)

const memoryVersion = 2

// maxTypedDepth is how many structs and lists may lie within one another. What is deeper is kept
// as JSON text, because DuckDB's time to plan a query doubles with each level.
const maxTypedDepth = 20

// Memory is what is kept from batch to batch, by folded path.
type Memory struct {
	Version int `json:"version"`
	// Digits bound the stored numbers, which tells what type they would survive in.
	Digits map[string]spell.Digits `json:"digits,omitempty"`
	Marks  profile.Marks           `json:"decimal_marks,omitempty"`
	// Forms has those of the keys and sequences whose type was guessed. Other guessed fractions have spell.AnyForm.
	Forms     map[string]spell.Forms `json:"forms,omitempty"`
	Spellings profile.Spellings      `json:"spellings,omitempty"`
	// RowTag is the element that was a row in the last XML file.
	RowTag string `json:"row_tag,omitempty"`
}

// ReadMemory reads a stored Memory, or starts one.
func ReadMemory(stored json.RawMessage) (Memory, error) {
	m := Memory{Marks: profile.Marks{}, Digits: map[string]spell.Digits{}, Forms: map[string]spell.Forms{}, Spellings: profile.Spellings{}}
	if len(stored) > 0 {
		if err := json.Unmarshal(stored, &m); err != nil {
			return m, fmt.Errorf("the stream's record of its columns is damaged: %w", err)
		}
	}
	if m.Version > memoryVersion {
		return m, fmt.Errorf("the stream's record of its columns has version %d; upgrade ingest to read it", m.Version)
	}
	m.Version = memoryVersion
	return m, nil
}

// Terms are what a schema is settled from, besides the profile.
type Terms struct {
	*profile.Context
	// HintNames has each hint's name as it was typed, by its key.
	HintNames map[string]string
	Before    Memory
	// Frozen keeps the stored columns and types.
	Frozen bool
	// Always has the folded names of columns that may be added even then.
	Always map[string]bool
}

// Outcome is a settled schema.
type Outcome struct {
	Schema schema.Schema
	Memory Memory
	// Refused describes the changes that Frozen kept out.
	Refused []string
	// Unmatched names the hints for columns that no record has had.
	Unmatched []string
	// AsText names the keys that became text, since another type could merge them.
	AsText []string
}

type settler struct {
	Terms
	Outcome
	columns int
	used    map[string]bool
	err     error
}

// Settle returns the columns of a table that is to take the profiled records.
func Settle(terms Terms, tree *profile.Tree) (Outcome, error) {
	s := settler{Terms: terms, used: map[string]bool{}}
	s.Memory = terms.Before
	s.Memory.Digits, s.Memory.Forms = maps.Clone(terms.Before.Digits), maps.Clone(terms.Before.Forms)
	s.Schema = s.members("", terms.Stored, tree.Root, terms.Frozen)
	for _, key := range slices.Sorted(maps.Keys(terms.Hints)) {
		if name := terms.HintNames[key]; !s.used[key] && !terms.Reserved[key] && len(tree.Root.Members) > 0 {
			if s.Unmatched = append(s.Unmatched, name); !strings.Contains(key, ".") {
				s.Schema = append(s.Schema, schema.Field{Name: names.Clean(name), Type: terms.Hints[key]})
			}
		}
	}
	if s.err == nil && (s.columns > record.MaxColumns || tree.Err() != nil) {
		s.err = profile.ErrTooManyColumns
	}
	return s.Outcome, s.err
}

func (s *settler) members(path string, stored schema.Schema, n *profile.Node, frozen bool) schema.Schema {
	fields := slices.Clone(stored)
	known := make(map[string]bool, len(fields))
	for i, f := range fields {
		known[names.Fold(f.Name)] = true
		fields[i].Type = s.member(profile.MemberPath(path, f.Name), f.Type, n.Member(f.Name), frozen)
	}
	for _, member := range n.Members {
		if member.Name == "" || known[names.Fold(member.Name)] {
			continue
		}
		if frozen && !member.Hinted && !s.Always[names.Fold(member.Path)] {
			s.Refused = append(s.Refused, "has the new column "+member.Path)
			continue
		}
		fields = append(fields, schema.Field{Name: member.Name, Type: s.member(member.Path, schema.Type{}, member, false)})
	}
	s.columns += len(fields)
	return fields
}

func (s *settler) member(path string, stored schema.Type, n *profile.Node, frozen bool) schema.Type {
	if len(s.Hints) == 0 {
		return s.evolve(path, stored, n, frozen)
	}
	key := profile.HintKey(path)
	hint, hinted := s.Hints[key]
	if !hinted {
		return s.evolve(path, stored, n, frozen)
	}
	if s.used[key] = true; !s.survives(path, stored, hint) && s.err == nil {
		s.err = fmt.Errorf("`schema` gives column %s the type %s, which cannot hold every value stored as %s; "+
			"take the hint back, or read the source again with `ingest sync --full-refresh --reread`", path, hint, stored)
	}
	s.forget(path)
	if stored.Equal(hint) {
		return stored
	}
	return hint
}

// forget drops the bounds at and below a path: a hinted column's are those of its type.
func (s *settler) forget(path string) {
	path = names.Fold(path)
	delete(s.Memory.Forms, path)
	maps.DeleteFunc(s.Memory.Digits, func(below string, _ spell.Digits) bool {
		rest, ok := strings.CutPrefix(below, path)
		return ok && (rest == "" || rest[0] == '.' || rest[0] == '[')
	})
}

func (s *settler) evolve(path string, stored schema.Type, n *profile.Node, frozen bool) schema.Type {
	if n == nil {
		n = &profile.Node{} // hints below still apply
	}
	t := stored
	switch {
	case stored.Kind == schema.Null:
		t = s.infer(path, n)
	case stored.Kind == schema.Struct:
		return schema.StructOf(s.members(path, stored.Fields, n, frozen)...)
	case stored.IsNested():
		elem := s.evolve(profile.ItemPath(path), *stored.Elem, n.Item, frozen)
		t.Elem = &elem
		return t
	case stored.IsNumber() && s.storedDigits(path, stored) == spell.Digits{} && declaresText(n):
		s.forget(path)
		return *n.Declared // writers such as pandas give a column with no values a type of numbers
	case stored.IsNumber():
		t = widenNumber(stored, s.storedDigits(path, stored), n)
	case stored.Kind == schema.Date && n.Seen&(profile.Local|profile.Instant) != 0 && s.Rules.Zone == time.UTC:
		t = schema.Of(schema.Timestamp) // stored dates become midnight in UTC
	}
	if frozen && stored.Kind != schema.Null && !t.Equal(stored) {
		s.Refused = append(s.Refused, fmt.Sprintf("would widen column %s from %s to %s", path, stored, t))
		t = stored
	}
	if n.Seen&(profile.Untyped|profile.Finer) != 0 && t.Kind != schema.String && !t.IsNested() {
		t = s.keepApart(path, stored, t, n, frozen)
	}
	if t.IsNumber() && n.Seen&profile.Unmeasured != 0 {
		s.Memory.Digits[names.Fold(path)] = spell.DigitsOf(t)
	} else if t.IsNumber() {
		s.Memory.Digits[names.Fold(path)] = s.storedDigits(path, stored).With(n.Digits).Within(t)
	}
	return t
}

func (s *settler) storedDigits(path string, stored schema.Type) spell.Digits {
	if !stored.IsNumber() {
		return spell.Digits{}
	}
	if digits, ok := s.Before.Digits[names.Fold(path)]; ok {
		return digits
	}
	return spell.DigitsOf(stored)
}

// infer types a column that has had no value before.
func (s *settler) infer(path string, n *profile.Node) schema.Type {
	kinds := n.Seen & profile.Kinds
	declared := declaredOnly(n)
	switch {
	case n.Depth > maxTypedDepth && kinds&(profile.Object|profile.Array|profile.Map) != 0:
	case kinds == profile.Object:
		if fields := s.members(path, nil, n, false); len(fields) > 0 {
			return schema.StructOf(fields...)
		}
		return schema.Type{} // {} is no struct yet
	case kinds == profile.Array:
		return schema.ListOf(s.evolve(profile.ItemPath(path), schema.Type{}, n.Item, false))
	case kinds == profile.Map && n.Declared != nil && n.Declared.Key != nil:
		return schema.MapOf(*n.Declared.Key, s.evolve(profile.ItemPath(path), schema.Type{}, n.Item, false))
	case kinds&(profile.Object|profile.Array|profile.Map) != 0:
	case declared != nil && (declared.Kind != schema.Float64 || !n.Digits.Inexact):
		return *declared
	case kinds == 0 && n.Seen&(profile.NullWord|profile.NaN) == 0:
		return schema.Type{}
	case kinds == profile.Number:
		if t, ok := n.Digits.Type(); ok && n.Seen&profile.Beyond == 0 {
			return t
		}
	case kinds == profile.Bool:
		return schema.Of(schema.Bool)
	case kinds == profile.Binary:
		return schema.Of(schema.Binary)
	case kinds == profile.Date:
		return schema.Of(schema.Date)
	case kinds != 0 && kinds&^profile.Temporal == 0:
		return schema.Of(schema.Timestamp)
	}
	return schema.Of(schema.String)
}

func declaresText(n *profile.Node) bool {
	declared := declaredOnly(n)
	return declared != nil && declared.Kind == schema.String && n.Seen&profile.Text != 0
}

// declaredOnly returns the type that the format gave to all of a column's values, or nil.
func declaredOnly(n *profile.Node) *schema.Type {
	if n.Seen&profile.Untyped != 0 {
		return nil
	}
	return n.Declared
}
