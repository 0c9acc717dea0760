package record

import (
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

// CleanName drops outer spaces, and turns each run of characters that Delta forbids into one underscore.
func CleanName(name string) string {
	name = strings.TrimFunc(norm.NFC.String(name), func(r rune) bool { return unicode.IsSpace(r) || r == '\ufeff' })
	if name == "" {
		return "unnamed"
	}
	if !strings.ContainsFunc(name, isForbidden) && utf8.ValidString(name) {
		return name
	}
	var out strings.Builder
	inRun := false
	for _, r := range name {
		forbidden := isForbidden(r)
		if !forbidden {
			out.WriteRune(r)
		} else if !inRun {
			out.WriteByte('_')
		}
		inRun = forbidden
	}
	return out.String()
}

func isForbidden(r rune) bool { return r <= ' ' || r == '\u00a0' || strings.ContainsRune(",;{}()=", r) }

// FoldName returns what names that differ only by case have in common.
func FoldName(name string) string {
	if utf8.RuneCountInString(name) < len(name) { // beyond ASCII, a letter may have two lower cases
		name = strings.ToUpper(name)
	}
	return strings.ToLower(name)
}

// Two code points that are no characters part a key from what tells it from its namesakes.
const (
	repeat    = "\uffff" // a count follows, where one object has the very same key several times
	qualifier = "\ufffe"
)

// Qualify returns a spelling that is named as key is, but is not the same name: an XML name with its namespace, for one.
func Qualify(key, by string) string { return key + qualifier + " (" + by + ")" }

// Shown returns a spelling as users see and write it.
func Shown(spelling string) string { return strings.Replace(spelling, qualifier, "", 1) }

// Bare returns a spelling's key, and whether the spelling stands for a repeat of it.
func Bare(spelling string) (key string, isRepeat bool) {
	key, _, isRepeat = strings.Cut(spelling, repeat)
	key, _, _ = strings.Cut(key, qualifier)
	return key, isRepeat
}

// NameSet gives each member of a series of objects a slot: that of the column to which its spelling belongs.
type NameSet struct {
	// Column returns the name of a spelling's column.
	Column func(spelling string) string

	names  []string
	taken  []uint64 // the last object that used each slot
	object uint64
	byName map[string]int
	byKey  map[string]*binding
	// recent has the keys of earlier objects by position, which spares most look-ups.
	recent []*binding
}

type binding struct {
	spelling string
	slot     int
	// count is how often the last object that had the key had it.
	object uint64
	count  int
}

// Begin starts an object.
func (s *NameSet) Begin() { s.object++ }

// Take uses a slot for this object, or returns false if it is in use.
func (s *NameSet) Take(slot int) bool {
	free := s.taken[slot] != s.object
	s.taken[slot] = s.object
	return free
}

// Bind returns the slot and the spelling of the key at a position in this object. Slots count up from 0.
// It reports a clash if another key of the object has the slot.
func (s *NameSet) Bind(position int, key string) (slot int, spelling string, clash bool) {
	var b *binding
	if position < len(s.recent) && s.recent[position].spelling == key {
		b = s.recent[position]
	} else if b = s.learn(key); position == len(s.recent) {
		s.recent = append(s.recent, b)
	}
	if b.object == s.object {
		b.count++
		b = s.learn(key + repeat + strconv.Itoa(b.count))
	}
	b.object, b.count = s.object, 1
	return b.slot, b.spelling, !s.Take(b.slot)
}

func (s *NameSet) learn(spelling string) *binding {
	b := s.byKey[spelling]
	if b == nil {
		if s.byKey == nil {
			s.byKey = map[string]*binding{}
		}
		spelling = strings.Clone(spelling)
		b = &binding{spelling: spelling, slot: s.Slot(s.Column(spelling))}
		s.byKey[spelling] = b
	}
	return b
}

// Known returns the slot of a key that Bind has seen.
func (s *NameSet) Known(key string) (slot int, ok bool) {
	if b := s.byKey[key]; b != nil {
		return b.slot, true
	}
	return 0, false
}

// Find returns the slot of a clean name.
func (s *NameSet) Find(name string) (slot int, ok bool) {
	slot, ok = s.byName[FoldName(name)]
	return slot, ok
}

// Slot returns the slot of a clean name, which it adds if need be.
func (s *NameSet) Slot(name string) int {
	slot, ok := s.Find(name)
	if !ok {
		if s.byName == nil {
			s.byName = map[string]int{}
		}
		slot = len(s.names)
		s.byName[FoldName(name)] = slot
		s.names, s.taken = append(s.names, name), append(s.taken, 0)
	}
	return slot
}

// Name returns a slot's name, as first written.
func (s *NameSet) Name(slot int) string { return s.names[slot] }
