package spark

import (
	"maps"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
)

// message is an encoded protocol buffer. Spark's Go client has its generated types in an internal package, which cannot be
// imported, and a copy is 38,000 lines. The few fields needed here have numbers that Spark never changes.
type message []byte

func (m message) with(field protowire.Number, value []byte) message {
	return protowire.AppendBytes(protowire.AppendTag(m, field, protowire.BytesType), value)
}

func (m message) withText(field protowire.Number, values ...string) message {
	for _, value := range values {
		m = m.with(field, []byte(value))
	}
	return m
}

func (m message) withNumber(field protowire.Number, value uint64) message {
	return protowire.AppendVarint(protowire.AppendTag(m, field, protowire.VarintType), value)
}

func (m message) withMap(field protowire.Number, pairs map[string]string) message {
	for _, key := range slices.Sorted(maps.Keys(pairs)) {
		m = m.with(field, message{}.withText(1, key).withText(2, pairs[key]))
	}
	return m
}

// nest puts a message at the end of a path of fields.
func nest(inner message, path ...protowire.Number) message {
	for _, field := range slices.Backward(path) {
		inner = message{}.with(field, inner)
	}
	return inner
}

// all returns a field's values: the content of those with a length, and else their encoding.
func (m message) all(field protowire.Number) []message {
	var values []message
	for len(m) > 0 {
		number, kind, tagSize := protowire.ConsumeTag(m)
		if tagSize < 0 {
			break
		}
		size := protowire.ConsumeFieldValue(number, kind, m[tagSize:])
		if size < 0 {
			break
		}
		value := m[tagSize : tagSize+size]
		if kind == protowire.BytesType {
			value, _ = protowire.ConsumeBytes(value)
		}
		m = m[tagSize+size:]
		if number == field {
			values = append(values, value)
		}
	}
	return values
}

// at follows a path of fields, and returns nil if one is missing.
func (m message) at(path ...protowire.Number) message {
	for _, field := range path {
		values := m.all(field)
		if len(values) == 0 {
			return nil
		}
		m = values[0]
	}
	return m
}

func (m message) number(path ...protowire.Number) int64 {
	value, _ := protowire.ConsumeVarint(m.at(path...))
	return int64(value)
}

// codec hands gRPC messages that are encoded already.
type codec struct{}

func (codec) Name() string { return "proto" }

func (codec) Marshal(value any) ([]byte, error) { return value.(message), nil }

func (codec) Unmarshal(data []byte, into any) error {
	*into.(*message) = slices.Clone(data)
	return nil
}
