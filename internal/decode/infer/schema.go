package infer

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"ingest/internal/decode/record"
	"ingest/internal/engine/schema"
)

const memoryVersion = 2

// maxTypedDepth is how many structs and lists may lie within one another. What is deeper is kept
// as JSON text, because DuckDB's time to plan a query doubles with each level.
const maxTypedDepth = 20

// Memory is what is kept from batch to batch, by folded path.
type Memory struct {
	Version int `json:"version"`
	// Digits bound the stored numbers, which tells what type they would survive in.
	Digits map[string]record.Digits `json:"digits,omitempty"`
	Marks  Marks                    `json:"decimal_marks,omitempty"`
	// Forms has those of the keys and sequences whose type was guessed. Other guessed fractions have record.AnyForm.
	Forms     map[string]record.Forms `json:"forms,omitempty"`
	Spellings Spellings               `json:"spellings,omitempty"`
	// RowTag is the element that was a row in the last XML file.
	RowTag string `json:"row_tag,omitempty"`
}

// ReadMemory reads a stored Memory, or starts one.
func ReadMemory(stored json.RawMessage) (Memory, error) {
	m := Memory{Marks: Marks{}, Digits: map[string]record.Digits{}, Forms: map[string]record.Forms{}, Spellings: Spellings{}}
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

// Terms are what a schema is merged from, besides the profile.
type Terms struct {
	*Context
	// HintNames has each hint's name as it was typed, by its key.
	HintNames map[string]string
	Before    Memory
	// Frozen keeps the stored columns and types.
	Frozen bool
	// Always has the folded names of columns that may be added even then.
	Always map[string]bool
}

// Outcome is a merged schema.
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

type schemaMerger struct {
	Terms
	Outcome
	columns int
	used    map[string]bool
	err     error
}

// MergeSchema returns the columns of a table that is to take the profiled records.
func MergeSchema(terms Terms, tree *Tree) (Outcome, error) {
	s := schemaMerger{Terms: terms, used: map[string]bool{}}
	s.Memory = terms.Before
	s.Memory.Digits, s.Memory.Forms = maps.Clone(terms.Before.Digits), maps.Clone(terms.Before.Forms)
	s.Schema = s.members("", terms.Stored, tree.Root, terms.Frozen)
	for _, key := range slices.Sorted(maps.Keys(terms.Hints)) {
		if name := terms.HintNames[key]; !s.used[key] && !terms.Reserved[key] && len(tree.Root.Members) > 0 {
			s.Unmatched = append(s.Unmatched, name)
			if !strings.Contains(key, ".") {
				s.Schema = append(s.Schema, schema.Field{Name: record.CleanName(name), Type: terms.Hints[key]})
			}
		}
	}
	if s.err == nil && (s.columns > record.MaxColumns || tree.Err() != nil) {
		s.err = ErrTooManyColumns
	}
	return s.Outcome, s.err
}

func (s *schemaMerger) members(path string, stored schema.Schema, n *Node, frozen bool) schema.Schema {
	fields := slices.Clone(stored)
	known := make(map[string]bool, len(fields))
	for i, f := range fields {
		known[record.FoldName(f.Name)] = true
		fields[i].Type = s.member(MemberPath(path, f.Name), f.Type, n.Member(f.Name), frozen)
	}
	for _, member := range n.Members {
		if member.Name == "" || known[record.FoldName(member.Name)] {
			continue
		}
		if frozen && !member.Hinted && !s.Always[record.FoldName(member.Path)] {
			s.Refused = append(s.Refused, "has the new column "+member.Path)
			continue
		}
		fields = append(fields, schema.Field{Name: member.Name, Type: s.member(member.Path, schema.Type{}, member, false)})
	}
	s.columns += len(fields)
	return fields
}

func (s *schemaMerger) member(path string, stored schema.Type, n *Node, frozen bool) schema.Type {
	if len(s.Hints) == 0 {
		return s.evolve(path, stored, n, frozen)
	}
	key := HintKey(path)
	hint, hinted := s.Hints[key]
	if !hinted {
		return s.evolve(path, stored, n, frozen)
	}
	s.used[key] = true
	if !s.survives(path, stored, hint) && s.err == nil {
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
func (s *schemaMerger) forget(path string) {
	path = record.FoldName(path)
	delete(s.Memory.Forms, path)
	maps.DeleteFunc(s.Memory.Digits, func(below string, _ record.Digits) bool {
		rest, ok := strings.CutPrefix(below, path)
		return ok && (rest == "" || rest[0] == '.' || rest[0] == '[')
	})
}

func (s *schemaMerger) evolve(path string, stored schema.Type, n *Node, frozen bool) schema.Type {
	if n == nil {
		n = &Node{} // hints below still apply
	}
	t := stored
	switch {
	case stored.Kind == schema.Null:
		t = s.infer(path, n)
	case stored.Kind == schema.Struct:
		return schema.StructOf(s.members(path, stored.Fields, n, frozen)...)
	case stored.IsNested():
		elem := s.evolve(ItemPath(path), *stored.Elem, n.Item, frozen)
		t.Elem = &elem
		return t
	case stored.IsNumber() && s.storedDigits(path, stored) == record.Digits{} && declaresText(n):
		s.forget(path)
		return *n.Declared // writers such as pandas give a column with no values a type of numbers
	case stored.IsNumber():
		t = widenNumber(stored, s.storedDigits(path, stored), n)
	case stored.Kind == schema.Date && n.Seen&(Local|Instant) != 0 && s.Locale.Zone == time.UTC:
		t = schema.Of(schema.Timestamp) // stored dates become midnight in UTC
	}
	if frozen && stored.Kind != schema.Null && !t.Equal(stored) {
		s.Refused = append(s.Refused, fmt.Sprintf("would widen column %s from %s to %s", path, stored, t))
		t = stored
	}
	if n.Seen&(Untyped|Finer) != 0 && t.Kind != schema.String && !t.IsNested() {
		t = s.keepApart(path, stored, t, n, frozen)
	}
	if t.IsNumber() && n.Seen&Unmeasured != 0 {
		s.Memory.Digits[record.FoldName(path)] = record.DigitsOf(t)
	} else if t.IsNumber() {
		s.Memory.Digits[record.FoldName(path)] = s.storedDigits(path, stored).With(n.Digits).Within(t)
	}
	return t
}

func (s *schemaMerger) storedDigits(path string, stored schema.Type) record.Digits {
	if !stored.IsNumber() {
		return record.Digits{}
	}
	if digits, ok := s.Before.Digits[record.FoldName(path)]; ok {
		return digits
	}
	return record.DigitsOf(stored)
}

// infer types a column that has had no value before.
func (s *schemaMerger) infer(path string, n *Node) schema.Type {
	kinds := n.Seen & Kinds
	declared := declaredOnly(n)
	switch {
	case n.Depth > maxTypedDepth && kinds&(Object|Array|Map) != 0:
	case kinds == Object:
		if fields := s.members(path, nil, n, false); len(fields) > 0 {
			return schema.StructOf(fields...)
		}
		return schema.Type{} // {} is no struct yet
	case kinds == Array:
		return schema.ListOf(s.evolve(ItemPath(path), schema.Type{}, n.Item, false))
	case kinds == Map && n.Declared != nil && n.Declared.Key != nil:
		return schema.MapOf(*n.Declared.Key, s.evolve(ItemPath(path), schema.Type{}, n.Item, false))
	case kinds&(Object|Array|Map) != 0:
	case declared != nil && (declared.Kind != schema.Float64 || !n.Digits.Inexact):
		return *declared
	case kinds == 0 && n.Seen&(NullWord|NaN) == 0:
		return schema.Type{}
	case kinds == Number:
		if t, ok := n.Digits.Type(); ok && n.Seen&Beyond == 0 {
			return t
		}
	case kinds == Bool:
		return schema.Of(schema.Bool)
	case kinds == Binary:
		return schema.Of(schema.Binary)
	case kinds == Date:
		return schema.Of(schema.Date)
	case kinds != 0 && kinds&^Temporal == 0:
		return schema.Of(schema.Timestamp)
	}
	return schema.Of(schema.String)
}

func declaresText(n *Node) bool {
	declared := declaredOnly(n)
	return declared != nil && declared.Kind == schema.String && n.Seen&Text != 0
}

// declaredOnly returns the type that the format gave to all of a column's values, or nil.
func declaredOnly(n *Node) *schema.Type {
	if n.Seen&Untyped != 0 {
		return nil
	}
	return n.Declared
}
