package avro

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/dynamicpb"

	"ingest/internal/decode/record"
	"ingest/internal/engine/schema"
)

// protoNode is a message type.
type protoNode struct {
	descriptor protoreflect.MessageDescriptor
	fields     []protoField
	// known is set for a type that stands for one value.
	known *knownType
	// declared is Null where only values can tell: within a recursive type, and in one that expands to too many columns.
	declared schema.Type
	columns  int
}

type protoField struct {
	descriptor protoreflect.FieldDescriptor
	// item describes the field itself, or a map's value. node is set if that is a message.
	item               protoreflect.FieldDescriptor
	node               *protoNode
	declared, itemType schema.Type
}

// protoScalars has no entry for the kinds that are 32-bit signed numbers.
var protoScalars = map[protoreflect.Kind]schema.Type{
	protoreflect.BoolKind: schema.Of(schema.Bool), protoreflect.BytesKind: schema.Of(schema.Binary),
	protoreflect.StringKind: schema.Of(schema.String), protoreflect.EnumKind: schema.Of(schema.String),
	protoreflect.FloatKind: schema.Of(schema.Float32), protoreflect.DoubleKind: schema.Of(schema.Float64),
	protoreflect.Uint32Kind: schema.Of(schema.Int64), protoreflect.Fixed32Kind: schema.Of(schema.Int64),
	protoreflect.Int64Kind: schema.Of(schema.Int64), protoreflect.Sint64Kind: schema.Of(schema.Int64),
	protoreflect.Sfixed64Kind: schema.Of(schema.Int64),
	protoreflect.Uint64Kind:   schema.DecimalOf(20, 0), protoreflect.Fixed64Kind: schema.DecimalOf(20, 0),
}

type protoNodes map[protoreflect.FullName]*protoNode

func (nodes protoNodes) of(message protoreflect.MessageDescriptor) *protoNode {
	if n := nodes[message.FullName()]; n != nil {
		return n
	}
	n := &protoNode{descriptor: message, known: knownTypeOf(message)}
	nodes[message.FullName()] = n
	if n.known != nil {
		n.declared = n.known.declared
		return n
	}
	var members []schema.Field
	columns := 0
	for i := range message.Fields().Len() {
		field := nodes.field(message.Fields().Get(i))
		n.fields, members = append(n.fields, field), append(members, schema.Field{Name: string(field.descriptor.Name()), Type: field.declared})
		columns++
		if field.node != nil {
			columns += field.node.columns
		}
	}
	switch {
	case isWrapper(message):
		n.declared = n.fields[0].declared
	case columns <= record.MaxColumns:
		n.declared, n.columns = schema.StructOf(members...), columns
	}
	return n
}

func (nodes protoNodes) field(descriptor protoreflect.FieldDescriptor) protoField {
	f := protoField{descriptor: descriptor, item: descriptor}
	if descriptor.IsMap() {
		f.item = descriptor.MapValue()
	}
	switch scalar, listed := protoScalars[f.item.Kind()]; {
	case f.item.Message() != nil:
		f.node = nodes.of(f.item.Message())
		f.itemType = f.node.declared
	case listed:
		f.itemType = scalar
	default:
		f.itemType = schema.Of(schema.Int32)
	}
	switch {
	case descriptor.IsMap():
		f.declared = schema.MapOf(schema.Of(schema.String), f.itemType)
	case descriptor.IsList():
		f.declared = schema.ListOf(f.itemType)
	default:
		f.declared = f.itemType
	}
	return f
}

// Decode reads the indexes that name one of the file's messages, and then such a message.
func (s *protoSchema) Decode(data []byte) (record.Value, error) {
	n, payload, err := s.cutIndexes(data)
	if err != nil {
		return record.Value{}, err
	}
	message := dynamicpb.NewMessage(n.descriptor)
	// A map or a Struct takes several levels here for one of the record.
	if err := (proto.UnmarshalOptions{RecursionLimit: 3 * record.MaxDepth}).Unmarshal(payload, message); err != nil {
		return record.Value{}, fmt.Errorf("not a Protobuf %s: %w", n.descriptor.FullName(), err)
	}
	var d protoDecoder
	value := d.message(n, message, 0)
	return value, d.err
}

var errIndexes = errors.New("its message indexes name no message of the schema")

// cutIndexes reads a count and so many indexes, each into the messages nested in the last. A count of 0 is the first message.
func (s *protoSchema) cutIndexes(data []byte) (*protoNode, []byte, error) {
	count, size := binary.Varint(data)
	if size <= 0 || count < 0 || len(s.messages) == 0 {
		return nil, nil, errIndexes
	}
	found, choices, data := s.messages[0], s.messages, data[size:]
	for range count {
		index, size := binary.Varint(data)
		if size <= 0 || index < 0 || index >= int64(len(choices)) {
			return nil, nil, errIndexes
		}
		found, data = choices[index], data[size:]
		choices = found.nested
	}
	return found.node, data, nil
}

// protoDecoder turns one message into a record. After an error it reads nothing more.
type protoDecoder struct {
	err    error
	values int
}

func (d *protoDecoder) message(n *protoNode, message protoreflect.Message, depth int) (value record.Value) {
	d.values += len(n.fields)
	switch unknown := message.GetUnknown(); {
	case d.err != nil:
	case d.values > maxValues || depth > record.MaxDepth:
		d.err = errEnormous
	case len(unknown) > 0: // to go on would drop its value
		number, _, _ := protowire.ConsumeTag(unknown)
		d.err = fmt.Errorf("its field %d is not in the schema's %s, or has another type there", number, n.descriptor.FullName())
	case n.known != nil:
		value, d.err = n.known.read(message)
		if value.Kind == record.Typed && value.Type == nil {
			value.Type = &n.declared
		}
	case isWrapper(n.descriptor):
		value = d.field(&n.fields[0], message, depth)
	default:
		value = record.Value{Kind: record.Object, Type: &n.declared, Fields: make([]record.Field, len(n.fields))}
		for i := range n.fields {
			value.Fields[i] = record.Field{Name: string(n.fields[i].descriptor.Name()), Value: d.field(&n.fields[i], message, depth+1)}
		}
	}
	return value
}

// field gives NULL for an absent field, unless Protobuf says that it then has a value.
func (d *protoDecoder) field(f *protoField, message protoreflect.Message, depth int) record.Value {
	value, descriptor := record.Value{Type: &f.declared}, f.descriptor
	switch {
	case descriptor.IsMap():
		value.Kind = record.Object
		message.Get(descriptor).Map().Range(func(key protoreflect.MapKey, item protoreflect.Value) bool {
			value.Fields = append(value.Fields, record.Field{Name: d.text(key.String()), Value: d.item(f, item, depth+1)})
			return true
		})
		slices.SortFunc(value.Fields, func(a, b record.Field) int { return strings.Compare(a.Name, b.Name) })
	case descriptor.IsList():
		value.Kind = record.Array
		list := message.Get(descriptor).List()
		for i := range list.Len() {
			value.Items = append(value.Items, d.item(f, list.Get(i), depth+1))
		}
	case message.Has(descriptor), !descriptor.HasPresence(), descriptor.HasDefault() && descriptor.ContainingOneof() == nil:
		return d.item(f, message.Get(descriptor), depth)
	}
	if d.values += len(value.Fields) + len(value.Items); d.values > maxValues {
		d.err = errEnormous
	}
	return value
}

func (d *protoDecoder) item(f *protoField, item protoreflect.Value, depth int) record.Value {
	if f.node != nil {
		return d.message(f.node, item.Message(), depth)
	}
	value := record.Value{Kind: record.Typed, Type: &f.itemType}
	switch f.item.Kind() {
	case protoreflect.StringKind:
		value.Text = d.text(item.String())
	case protoreflect.BytesKind:
		value.Text = string(item.Bytes())
	case protoreflect.FloatKind:
		value.Text = formatFloat(item.Float(), 32)
	case protoreflect.DoubleKind:
		value.Text = formatFloat(item.Float(), 64)
	case protoreflect.EnumKind:
		value.Text = strconv.Itoa(int(item.Enum()))
		if symbol := f.item.Enum().Values().ByNumber(item.Enum()); symbol != nil {
			value.Text = string(symbol.Name())
		}
	default:
		value.Text = item.String()
	}
	return value
}

func (d *protoDecoder) text(text string) string {
	if !utf8.ValidString(text) {
		d.err = errors.New("a string is not UTF-8")
	}
	return text
}
