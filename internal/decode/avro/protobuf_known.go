package avro

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math/big"
	"strings"
	"time"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/timestamppb"

	"ingest/internal/decode/record"
	"ingest/internal/engine/schema"
)

// knownType is a well-known message that stands for one value.
type knownType struct {
	declared schema.Type
	// fields are those that read takes, each as its name and kind. A look-alike with others is an ordinary message.
	fields string
	read   func(protoreflect.Message) (record.Value, error)
}

var knownTypes = map[protoreflect.FullName]*knownType{
	"google.protobuf.Timestamp": {schema.Of(schema.Timestamp), "seconds int64, nanos int32", readTimestamp},
	"google.protobuf.Duration":  {schema.DecimalOf(28, 9), "seconds int64, nanos int32", readDuration},
	"google.protobuf.Struct":    {schema.Of(schema.String), "fields message", readJSON},
	"google.protobuf.ListValue": {schema.Of(schema.String), "values message", readJSON},
	"google.protobuf.Value": {
		schema.Of(schema.String),
		"null_value enum, number_value double, string_value string, bool_value bool, struct_value message, list_value message", readJSON,
	},
	"google.protobuf.Empty":  {schema.Of(schema.Bool), "", readEmpty},
	"google.type.Date":       {schema.Of(schema.Date), "year int32, month int32, day int32", readDate},
	"google.type.TimeOfDay":  {schema.Of(schema.String), "hours int32, minutes int32, seconds int32, nanos int32", readTimeOfDay},
	"confluent.type.Decimal": {schema.Type{}, "value bytes, precision uint32, scale int32", readDecimal},
}

func knownTypeOf(message protoreflect.MessageDescriptor) *knownType {
	var fields []string
	for i := range message.Fields().Len() {
		field := message.Fields().Get(i)
		if field.IsList() && field.Message() == nil {
			return nil
		}
		fields = append(fields, string(field.Name())+" "+field.Kind().String())
	}
	if known := knownTypes[message.FullName()]; known != nil && known.fields == strings.Join(fields, ", ") {
		return known
	}
	return nil
}

func isWrapper(message protoreflect.MessageDescriptor) bool {
	return message.ParentFile().Path() == "google/protobuf/wrappers.proto"
}

func nthField(message protoreflect.Message, n int) protoreflect.Value {
	return message.Get(message.Descriptor().Fields().Get(n))
}

func typed(text string) record.Value { return record.Value{Kind: record.Typed, Text: text} }

func readTimestamp(message protoreflect.Message) (record.Value, error) {
	at := &timestamppb.Timestamp{Seconds: nthField(message, 0).Int(), Nanos: int32(nthField(message, 1).Int())}
	if !at.IsValid() {
		return record.Value{}, fmt.Errorf("a Timestamp of %d seconds and %d nanos is not in the years 1 to 9999", at.Seconds, at.Nanos)
	}
	return typed(at.AsTime().Format(time.RFC3339Nano)), nil
}

// readDuration gives seconds.
func readDuration(message protoreflect.Message) (record.Value, error) {
	nanos := new(big.Int).Mul(big.NewInt(nthField(message, 0).Int()), big.NewInt(1e9))
	return typed(schema.FormatDecimal(nanos.Add(nanos, big.NewInt(nthField(message, 1).Int())), 9)), nil
}

func readJSON(message protoreflect.Message) (record.Value, error) {
	spaced, err := protojson.Marshal(message.Interface())
	if err != nil {
		return record.Value{}, err
	}
	var text bytes.Buffer
	err = json.Compact(&text, spaced) // protojson varies its spaces on purpose
	return typed(text.String()), err
}

// readEmpty tells all that such a message does: that it is there.
func readEmpty(protoreflect.Message) (record.Value, error) { return typed("true"), nil }

// readDate gives text, which a date column rescues, for a date that has no year, month or day.
func readDate(message protoreflect.Message) (record.Value, error) {
	year := nthField(message, 0).Int()
	date := typed(fmt.Sprintf("%04d-%02d-%02d", year, nthField(message, 1).Int(), nthField(message, 2).Int()))
	if _, err := time.Parse(time.DateOnly, date.Text); err != nil || year == 0 {
		date.Kind = record.String
	}
	return date, nil
}

func readTimeOfDay(message protoreflect.Message) (record.Value, error) {
	clock := fmt.Sprintf("%02d:%02d:%02d", nthField(message, 0).Int(), nthField(message, 1).Int(), nthField(message, 2).Int())
	if nanos := nthField(message, 3).Int(); nanos != 0 {
		clock += strings.TrimRight(fmt.Sprintf(".%09d", nanos), "0")
	}
	return typed(clock), nil
}

func readDecimal(message protoreflect.Message) (record.Value, error) {
	var d decoder
	number := record.Value{Kind: record.Number, Text: d.formatDecimal(string(nthField(message, 0).Bytes()), nthField(message, 2).Int())}
	if d.flaw != "" {
		return record.Value{}, errors.New(d.flaw)
	}
	return number, nil
}
