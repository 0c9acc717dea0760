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
	primitives = map[string]*schema.Type{
		"int8": new(schema.Of(schema.Int64)), "int16": new(schema.Of(schema.Int64)), "int32": new(schema.Of(schema.Int64)), "int64": new(schema.Of(schema.Int64)),
		"float": new(schema.Of(schema.Float64)), "double": new(schema.Of(schema.Float64)),
		"float32": new(schema.Of(schema.Float64)), "float64": new(schema.Of(schema.Float64)),
		"boolean": new(schema.Of(schema.Bool)), "string": &textType, "bytes": new(schema.Of(schema.Binary)),
	}
)

// counted is a logical type whose values count units since midnight or the epoch.
type counted struct {
	t     *schema.Type
	unit  time.Duration
	spell func(count int64, unit time.Duration) string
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
// keeps its spelling under the declared type, so that the decoder rescues it.
func convert(value, declared record.Value) record.Value {
	kind, logical := member(declared, "type").Text, member(declared, "name").Text
	t := primitives[kind]
	if by, ok := logicalTypes[logical]; ok {
		if count, err := strconv.ParseInt(value.Text, 10, 64); err == nil && value.Kind == record.Number {
			value.Text = by.spell(count, by.unit)
		}
		return declare(value, by.t)
	}
	switch {
	case logical == "org.apache.kafka.connect.data.Decimal":
		return declaredDecimal(value, member(declared, "parameters"))
	case logical == "io.debezium.data.VariableScaleDecimal":
		return variableDecimal(value)
	case logical == "io.debezium.time.ZonedTimestamp" || logical == "io.debezium.time.IsoTimestamp":
		t = &timeType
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
func (s *Sink) convertBare(f record.Field) record.Value {
	value := f.Value
	if len(value.Fields) == 2 && member(value, "scale").Kind == record.Number && member(value, "value").Kind == record.String {
		return variableDecimal(value)
	}
	if len(s.options.Hints) == 0 {
		return value
	}
	switch hint := s.options.Hints[record.FoldName(record.CleanName(f.Name))]; {
	case hint.Kind == schema.Date && value.Kind == record.Number:
		if days, err := strconv.ParseInt(value.Text, 10, 64); err == nil {
			return typed(date(days, 0), &dateType)
		}
	case hint.Kind == schema.Decimal && value.Kind == record.String:
		if _, err := strconv.ParseFloat(value.Text, 64); err != nil {
			if text, ok := decimal(value.Text, hint.Scale); ok {
				return typed(text, &hint)
			}
		}
	}
	return value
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

// decimal spells an unscaled value that is given as base64 of its two's complement.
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

// timestamp spells no offset: the source's column had no zone.
func timestamp(count int64, unit time.Duration) string {
	perSecond := int64(time.Second / unit)
	if seconds := count / perSecond; seconds >= firstSecond && seconds < pastLastSecond {
		return time.Unix(seconds, count%perSecond*int64(unit)).UTC().Format("2006-01-02T15:04:05.999999999")
	}
	return strconv.FormatInt(count, 10)
}

// instant spells milliseconds since the epoch, or nothing if the text is not that.
func instant(milliseconds string) string {
	count, err := strconv.ParseInt(milliseconds, 10, 64)
	if err != nil || count < 0 || count/1000 >= pastLastSecond {
		return ""
	}
	return timestamp(count, time.Millisecond) + "Z"
}

// timeOfDay spells a time as text, since Delta has no such type. MySQL's may be negative, or above 24 hours.
func timeOfDay(count int64, unit time.Duration) string {
	sign, size, perSecond := "", uint64(count), uint64(time.Second/unit)
	if count < 0 {
		sign, size = "-", -size
	}
	seconds := size / perSecond
	fraction := strings.TrimRight(fmt.Sprintf(".%09d", size%perSecond*uint64(unit)), ".0")
	return fmt.Sprintf("%s%02d:%02d:%02d%s", sign, seconds/3600, seconds/60%60, seconds%60, fraction)
}
