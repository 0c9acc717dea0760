package avro

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"strconv"
	"unicode/utf8"

	"ingest/internal/decode/record"
	"ingest/internal/engine/schema"
)

const (
	// maxValues bounds a record's memory, since a null takes no bytes.
	maxValues = record.MaxValues
	// maxRecursion is how deep a record is followed to find its end, when it is too deep to load.
	maxRecursion = 5000
)

var (
	errShort    = errors.New("the data ends in the middle of a value")
	errEnormous = fmt.Errorf("a record is past the limit of %d values or %d levels", maxValues, record.MaxDepth)
)

// Decode reads exactly one datum. It is an Object only if the schema is a record or a map.
func (s *Schema) Decode(datum []byte) (record.Value, error) {
	d := decoder{rest: string(datum)}
	value := d.value(s.root, 0)
	switch {
	case d.err != nil:
		return record.Value{}, fmt.Errorf("not Avro of this schema: %w", d.err)
	case d.rest != "":
		return record.Value{}, fmt.Errorf("not Avro of this schema: %d bytes are left over", len(d.rest))
	case d.flaw != "":
		return record.Value{}, errors.New(d.flaw)
	}
	return value, nil
}

// decoder reads values from the front of rest. After an error it reads nothing more.
type decoder struct {
	rest string
	err  error
	// flaw says why the record cannot be loaded, though its end can be found.
	flaw   string
	values int
}

func (d *decoder) fail(err error) {
	if d.err == nil {
		d.err, d.rest = err, ""
	}
}

func (d *decoder) take(size int64) string {
	if size < 0 || size > int64(len(d.rest)) {
		d.fail(errShort)
		return ""
	}
	taken := d.rest[:size]
	d.rest = d.rest[size:]
	return taken
}

func (d *decoder) long() int64 {
	value, size := binary.Varint([]byte(d.rest[:min(len(d.rest), binary.MaxVarintLen64)]))
	if size <= 0 {
		d.fail(errShort)
		return 0
	}
	d.rest = d.rest[size:]
	return value
}

// choice reads an index into something of some length.
func (d *decoder) choice(length int) (int, bool) {
	index := d.long()
	if index < 0 || index >= int64(length) {
		d.fail(fmt.Errorf("a union or enum has no choice %d", index))
	}
	return int(index), d.err == nil
}

func (d *decoder) text() string {
	text := d.take(d.long())
	if !utf8.ValidString(text) {
		d.flaw = "a string is not UTF-8"
	}
	return text
}

func (d *decoder) value(n *node, depth int) record.Value {
	d.values++
	if d.values > maxValues || depth > maxRecursion {
		d.fail(errEnormous)
	}
	if depth > record.MaxDepth {
		d.flaw = fmt.Sprintf("it is nested more than %d levels deep", record.MaxDepth)
	}
	if d.err != nil {
		return record.Value{}
	}
	switch n.kind {
	case "null":
		return record.Value{}
	case "union":
		return d.union(n, depth)
	case variableDecimal:
		return d.variableDecimal()
	case "record":
		fields := make([]record.Field, len(n.members))
		for i, member := range n.members {
			fields[i] = record.Field{Name: n.names[i], Value: d.value(member, depth+1)}
		}
		return record.Value{Kind: record.Object, Type: &n.declared, Fields: fields}
	case "array":
		list := record.Value{Kind: record.Array, Type: &n.declared}
		d.blocks(func() { list.Items = append(list.Items, d.value(n.members[0], depth+1)) })
		return list
	case "map":
		entries := record.Value{Kind: record.Object, Type: &n.declared}
		d.blocks(func() {
			entries.Fields = append(entries.Fields, record.Field{Name: d.text(), Value: d.value(n.members[0], depth+1)})
		})
		return entries
	case "bytes", "fixed":
		size := int64(n.size)
		if n.kind == "bytes" {
			size = d.long()
		}
		if raw := d.take(size); d.err == nil {
			return d.bytesValue(n, raw)
		}
		return record.Value{}
	}
	return record.Value{Kind: record.Typed, Type: &n.declared, Text: d.scalar(n)}
}

func (d *decoder) union(n *node, depth int) record.Value {
	branch, ok := d.choice(len(n.members))
	if !ok {
		return record.Value{}
	}
	value := d.value(n.members[branch], depth)
	if n.declared.Kind != schema.Null && value.Kind != record.Number {
		value.Type = &n.declared
	}
	return value
}

// blocks calls item for each item of an array or map.
func (d *decoder) blocks(item func()) {
	for count := d.long(); count != 0; count = d.long() {
		if count < 0 {
			count = -count
			d.long() // the block's size in bytes
		}
		if count > maxValues {
			d.fail(errEnormous)
		}
		for ; count > 0 && d.err == nil; count-- {
			item()
		}
	}
}

func (d *decoder) scalar(n *node) string {
	switch n.kind {
	case "string":
		return d.text()
	case "enum":
		if symbol, ok := d.choice(len(n.names)); ok {
			return n.names[symbol]
		}
	case "boolean":
		if raw := d.take(1); raw == "\x00" || raw == "\x01" {
			return strconv.FormatBool(raw == "\x01")
		}
		d.fail(errors.New("a boolean is neither true nor false"))
	case "float":
		if raw := d.take(4); d.err == nil {
			return formatFloat(float64(math.Float32frombits(binary.LittleEndian.Uint32([]byte(raw)))), 32)
		}
	case "double":
		if raw := d.take(8); d.err == nil {
			return formatFloat(math.Float64frombits(binary.LittleEndian.Uint64([]byte(raw))), 64)
		}
	default:
		value := d.long()
		if n.kind == "int" && value != int64(int32(value)) {
			d.fail(errors.New("an int has more than 32 bits"))
		}
		return n.formatWhole(value)
	}
	return ""
}

func formatFloat(value float64, bits int) string {
	switch {
	case math.IsInf(value, 1):
		return "Infinity"
	case math.IsInf(value, -1):
		return "-Infinity"
	}
	return strconv.FormatFloat(value, 'f', -1, bits)
}
