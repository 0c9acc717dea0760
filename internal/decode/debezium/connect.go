package debezium

import (
	"encoding/base64"
	"fmt"
	"strconv"
	"strings"
	"time"

	"ingest/internal/decode/record"
	"ingest/internal/engine/schema"
)

var (
	dateType   = schema.Of(schema.Date)
	wholeType  = schema.Of(schema.Int64)
	floatType  = schema.Of(schema.Float64)
	primitives = map[string]*schema.Type{
		"int8": &wholeType, "int16": &wholeType, "int32": &wholeType, "int64": &wholeType,
		"float": &floatType, "double": &floatType, "float32": &floatType, "float64": &floatType,
		"boolean": new(schema.Of(schema.Bool)), "string": &textType, "bytes": new(schema.Of(schema.Binary)),
	}
)

// counted is a logical type whose values count units since midnight or the epoch.
type counted struct {
	t      *schema.Type
	unit   time.Duration
	format func(count int64, unit time.Duration) string
}

var logicalTypes = map[string]counted{
	"io.debezium.time.Date":                   {&dateType, 0, date},
	"org.apache.kafka.connect.data.Date":      {&dateType, 0, date},
	"io.debezium.time.Timestamp":              {&timeType, time.Millisecond, timestamp},
	"org.apache.kafka.connect.data.Timestamp": {&timeType, time.Millisecond, timestamp},
	"io.debezium.time.MicroTimestamp":         {&timeType, time.Microsecond, timestamp},
	"io.debezium.time.NanoTimestamp":          {&timeType, time.Nanosecond, timestamp},
	"io.debezium.time.Time":                   {&textType, time.Millisecond, timeOfDay},
	"org.apache.kafka.connect.data.Time":      {&textType, time.Millisecond, timeOfDay},
	"io.debezium.time.MicroTime":              {&textType, time.Microsecond, timeOfDay},
	"io.debezium.time.NanoTime":               {&textType, time.Nanosecond, timeOfDay},
}

// Counted returns the type of a logical one of Connect's whose values count days or parts of a second, and how to write those.
func Counted(name string) (t schema.Type, format func(count int64) string, ok bool) {
	by, ok := logicalTypes[name]
	if !ok {
		return t, nil, false
	}
	return *by.t, func(count int64) string { return by.format(count, by.unit) }, true
}

// textTypes are the logical types whose values come as text.
var textTypes = map[string]*schema.Type{
	"io.debezium.time.ZonedTimestamp": &timeType, "io.debezium.time.IsoTimestamp": &timeType,
}

// TypeOfText returns the type of a logical one of Connect's whose values are text, or nil.
func TypeOfText(name string) *schema.Type { return textTypes[name] }

// fieldSchema returns the schema of a struct's member, which is most likely at a position, or Null.
func fieldSchema(declared record.Value, name string, likely int) record.Value {
	fields := member(declared, "fields").Items
	for i := range fields {
		if field := fields[(i+likely)%len(fields)]; member(field, "field").Text == name {
			return field
		}
	}
	return record.Value{}
}

// convert decodes a value by its Connect schema. One that is not what the schema says
// keeps its text under the declared type, so that the decoder rescues it.
func convert(value, declared record.Value) record.Value {
	kind, logical := member(declared, "type").Text, member(declared, "name").Text
	t := primitives[kind]
	if by, ok := logicalTypes[logical]; ok {
		if count, err := strconv.ParseInt(value.Text, 10, 64); err == nil && value.Kind == record.Number {
			value.Text = by.format(count, by.unit)
		}
		return declare(value, by.t)
	}
	switch {
	case logical == "org.apache.kafka.connect.data.Decimal":
		return declaredDecimal(value, member(declared, "parameters"))
	case logical == "io.debezium.data.VariableScaleDecimal":
		return variableDecimal(value)
	case textTypes[logical] != nil:
		t = textTypes[logical]
	case kind == "struct":
		fields := make([]record.Field, len(value.Fields))
		for i, f := range value.Fields {
			fields[i] = record.Field{Name: f.Name, Value: convert(f.Value, fieldSchema(declared, f.Name, i))}
		}
		value.Fields = fields
	case kind == "array":
		items := make([]record.Value, len(value.Items))
		for i, item := range value.Items {
			items[i] = convert(item, member(declared, "items"))
		}
		value.Items = items
	case kind == "bytes" && value.Kind == record.String:
		bytes, err := base64.StdEncoding.DecodeString(value.Text)
		if err != nil {
			return value
		}
		value.Text = string(bytes)
	}
	return declare(value, t)
}

func declare(value record.Value, t *schema.Type) record.Value {
	switch {
	case t == nil || value.Kind == record.Object || value.Kind == record.Array:
		return value
	case value.Kind == record.Null:
		return record.Value{Type: t}
	}
	return typed(value.Text, t)
}

// convertBare decodes a value that came with no schema, as far as it or the user's hint says what it is.
func (s *Sink) convertBare(f record.Field) (_ record.Value, problem string) {
	value := f.Value
	if len(value.Fields) == 2 && member(value, "scale").Kind == record.Number && member(value, "value").Kind == record.String {
		return variableDecimal(value), ""
	}
	if len(s.options.Hints) == 0 {
		return value, ""
	}
	name := record.FoldName(record.CleanName(f.Name))
	switch hint := s.options.Hints[name]; {
	case hint.Kind == schema.Date && value.Kind == record.Number:
		if days, err := strconv.ParseInt(value.Text, 10, 64); err == nil {
			return typed(date(days, 0), &dateType), ""
		}
	case hint.Kind == schema.Decimal && value.Kind == record.String:
		return s.bareDecimal(strings.Clone(name), value, hint)
	}
	return value, ""
}

func declaredDecimal(value, parameters record.Value) record.Value {
	scale, _ := strconv.Atoi(member(parameters, "scale").Text)
	precision, err := strconv.Atoi(member(parameters, "connect.decimal.precision").Text)
	if err != nil || precision <= 0 {
		precision = schema.MaxPrecision
	}
	if value.Kind == record.String { // else the converter wrote a number
		if text, ok := decimal(value.Text, scale); ok {
			value.Text = text
		}
	}
	if scale > schema.MaxPrecision {
		return declare(value, &textType)
	}
	precision = min(schema.MaxPrecision, max(precision-min(scale, 0), scale))
	return declare(value, new(schema.DecimalOf(precision, max(scale, 0))))
}

// variableDecimal gives a plain number, whose column gets a type that keeps its digits.
func variableDecimal(value record.Value) record.Value {
	scale, err := strconv.Atoi(member(value, "scale").Text)
	if text, ok := decimal(member(value, "value").Text, scale); ok && err == nil {
		return record.Value{Kind: record.Number, Text: text}
	}
	return value
}

// decimal formats an unscaled value that is given as base64 of its two's complement.
func decimal(encoded string, scale int) (string, bool) {
	const mostDigits = 1000
	bytes, err := base64.StdEncoding.DecodeString(encoded)
	if err != nil || len(bytes) == 0 || len(bytes) > mostDigits || scale > mostDigits || scale < -mostDigits {
		return "", false
	}
	return schema.FormatDecimal(schema.Unscaled(bytes), scale), true
}

const secondsPerDay = 24 * 60 * 60

// The seconds from the epoch to the years 1 and 10000. Beyond them lie PostgreSQL's infinities.
const firstSecond, pastLastSecond = -62135596800, 253402300800

// date, like timestamp, leaves a count that is out of range as it is.
func date(days int64, _ time.Duration) string {
	if days < firstSecond/secondsPerDay || days >= pastLastSecond/secondsPerDay {
		return strconv.FormatInt(days, 10)
	}
	return time.Unix(days*secondsPerDay, 0).UTC().Format(time.DateOnly)
}

// timestamp writes no offset: the source's column had no zone.
func timestamp(count int64, unit time.Duration) string {
	perSecond := int64(time.Second / unit)
	if seconds := count / perSecond; seconds >= firstSecond && seconds < pastLastSecond {
		return time.Unix(seconds, count%perSecond*int64(unit)).UTC().Format("2006-01-02T15:04:05.999999999")
	}
	return strconv.FormatInt(count, 10)
}

// instant formats milliseconds since the epoch, or nothing if the text is not that.
func instant(milliseconds string) string {
	count, err := strconv.ParseInt(milliseconds, 10, 64)
	if err != nil || count < 0 || count/1000 >= pastLastSecond {
		return ""
	}
	return timestamp(count, time.Millisecond) + "Z"
}

// timeOfDay writes a time as text, since Delta has no such type. MySQL's may be negative, or above 24 hours.
func timeOfDay(count int64, unit time.Duration) string {
	sign, size, perSecond := "", uint64(count), uint64(time.Second/unit)
	if count < 0 {
		sign, size = "-", -size
	}
	seconds := size / perSecond
	fraction := strings.TrimRight(fmt.Sprintf(".%09d", size%perSecond*uint64(unit)), ".0")
	return fmt.Sprintf("%s%02d:%02d:%02d%s", sign, seconds/3600, seconds/60%60, seconds%60, fraction)
}
