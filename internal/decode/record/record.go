package record

import (
	"fmt"

	"ingest/internal/engine/schema"
)

// Limits that every reader keeps. Past one, the record is malformed or the file is refused.
const (
	MaxBytes   = 64 << 20  // one record
	MaxValues  = 1_000_000 // in one record, nested ones included; each takes some 100 bytes of memory
	MaxDepth   = 64        // nesting
	MaxColumns = 10_000    // columns of a table, nested ones included
)

// ErrTooLarge is the error of a record that passes MaxBytes or MaxValues.
var ErrTooLarge = fmt.Errorf("a record is larger than the limit of %d MiB or %d values", MaxBytes>>20, MaxValues)

// Doubt is the error of a file that can be read in more than one way. It is held until an option says which.
type Doubt struct {
	// Message names the cause and the option. Likely is the value for Option that `ingest add` proposes.
	Message, Option, Likely string
}

func (d Doubt) Error() string { return d.Message }

// Kind says how much the format knows about a value.
type Kind uint8

// The kinds.
const (
	Null   Kind = iota
	Bool        // Text is "true" or "false"
	Number      // Text is a JSON number, with all its digits
	String      // text by the format's own word, as a JSON string is
	Cell        // text whose type must be inferred, as in CSV or XML
	Typed       // the format declares Type; see Value.Text
	Object
	Array
)

// Value is one value of a record.
type Value struct {
	Kind Kind
	// Text is a scalar as text. A Typed one has numbers as plain decimals (or NaN, Infinity,
	// -Infinity), Bool as true or false, Date as 2006-01-02, Timestamp as RFC 3339 (with no
	// offset if the format has no zone), Binary as the bytes themselves.
	Text string
	// Type is set for Typed, and may be for a Null, Object or Array whose type the format declares.
	// An Object whose Type is a map has a Field for each entry.
	Type   *schema.Type
	Fields []Field
	Items  []Value
}

// Field is a member of an Object, under the file's own name for it. Names may repeat.
type Field struct {
	Name string
	// Qualified, if set, is the name by which the field finds its column. It comes from Qualify.
	Qualified *string
	Value     Value
}

// Key returns the name by which the field finds its column.
func (f *Field) Key() string {
	if f.Qualified != nil {
		return *f.Qualified
	}
	return f.Name
}

// Sink takes what a reader finds, in the file's order. It keeps no slice that it is given.
type Sink interface {
	// Record takes one Object.
	Record(record Value) error
	// Malformed takes the text of a record that cannot be parsed, and where and why.
	Malformed(raw, reason string) error
}
