package metadata

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// Kind is what a Value holds.
type Kind uint8

// The kinds of value.
const (
	Null Kind = iota
	Text
	Number
	Bool
	List
	Map
)

// Position is a place in a file. Both count from 1; zero is unknown.
type Position struct{ Line, Column int }

// Value is a node of the tree. Trees share their parts, so a change makes a copy.
type Value struct {
	Kind Kind
	// Text is a single value as it was typed.
	Text string
	// Items are a list's items or a map's members.
	Items []Value
	// Key is set in the members of a map.
	Key       string
	At, KeyAt Position
}

// Error is a mistake at a position.
type Error struct {
	At      Position
	Message string
}

func (e Error) Error() string { return fmt.Sprintf("%d:%d: %s", e.At.Line, e.At.Column, e.Message) }

// String returns a text value.
func String(text string) Value { return Value{Kind: Text, Text: text} }

// IsScalar reports whether v is one text, number or boolean.
func (v Value) IsScalar() bool { return v.Kind >= Text && v.Kind <= Bool }

// IsEmpty reports whether v is null, empty text, or a list or map with nothing in it.
func (v Value) IsEmpty() bool { return v.Kind == Null || v.Text == "" && len(v.Items) == 0 }

// Index returns the place of a map's member, or -1.
func (v Value) Index(key string) int {
	if v.Kind == Map {
		for i := range v.Items {
			if v.Items[i].Key == key {
				return i
			}
		}
	}
	return -1
}

// Get returns a map's member, or null.
func (v Value) Get(key string) Value {
	if i := v.Index(key); i >= 0 {
		return v.Items[i]
	}
	return Value{}
}

// Keys returns a map's keys in order.
func (v Value) Keys() []string {
	keys := make([]string, len(v.Items))
	for i, item := range v.Items {
		keys[i] = item.Key
	}
	return keys
}

// With returns the map with one member set.
func (v Value) With(key string, member Value) Value {
	member.Key = key
	v.Kind, v.Items = Map, slices.Clone(v.Items)
	if i := v.Index(key); i >= 0 {
		v.Items[i] = member
	} else {
		v.Items = append(v.Items, member)
	}
	return v
}

// Without returns the map without some members.
func (v Value) Without(keys ...string) Value {
	v.Items = slices.DeleteFunc(slices.Clone(v.Items), func(item Value) bool { return slices.Contains(keys, item.Key) })
	return v
}

// Become returns other's content in v's place.
func (v Value) Become(other Value) Value {
	v.Kind, v.Text, v.Items = other.Kind, other.Text, other.Items
	return v
}

// Step names item i within a path: by its key in a map, by its number in a list.
func (v Value) Step(i int) string {
	if v.Kind == Map {
		return v.Items[i].Key
	}
	return strconv.Itoa(i)
}

// Path adds a step to a dotted path.
func Path(path, step string) string {
	if path == "" || step == "" {
		return path + step
	}
	return path + "." + step
}

// Rewrite returns the tree with each text value replaced by what change makes of it.
func (v Value) Rewrite(path string, change func(path string, text Value) Value) Value {
	if v.Kind == Text {
		return v.Become(change(path, v))
	}
	v.Items = slices.Clone(v.Items)
	for i, item := range v.Items {
		v.Items[i] = item.Rewrite(Path(path, v.Step(i)), change)
	}
	return v
}

// Sorted returns the tree with every map in key order.
func (v Value) Sorted() Value {
	v.Items = slices.Clone(v.Items)
	for i, item := range v.Items {
		v.Items[i] = item.Sorted()
	}
	if v.Kind == Map {
		slices.SortFunc(v.Items, func(a, b Value) int { return strings.Compare(a.Key, b.Key) })
	}
	return v
}

// Truth reads the usual spellings of true and false.
func (v Value) Truth() (truth, ok bool) {
	switch strings.ToLower(strings.TrimSpace(v.Text)) {
	case "true", "t", "yes", "y", "on", "1":
		return true, true
	case "false", "f", "no", "n", "off", "0":
		return false, true
	}
	return false, false
}

// Boolean returns true or false as a value.
func Boolean(truth bool) Value { return Value{Kind: Bool, Text: strconv.FormatBool(truth)} }

// Describe says what v is, for a message.
func (v Value) Describe() string {
	switch v.Kind {
	case Null:
		return "nothing"
	case List:
		return "a list"
	case Map:
		return "a map"
	default:
		return fmt.Sprintf("%.60q", v.Text)
	}
}
