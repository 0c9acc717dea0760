package avro

import (
	"encoding/binary"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/google/uuid"

	"ingest/internal/decode/record"
	"ingest/internal/engine/schema"
)

// mostDigits bounds a decimal, whose formatting takes more than linear time.
const mostDigits = 4000

// logicalTypes are keyed by logical and underlying type. Delta Lake has no time of day, so that is text.
var logicalTypes = map[[2]string]schema.Kind{
	{"date", "int"}: schema.Date, {"time-millis", "int"}: schema.String, {"time-micros", "long"}: schema.String,
	{"timestamp-millis", "long"}: schema.Timestamp, {"local-timestamp-millis", "long"}: schema.Timestamp,
	{"timestamp-micros", "long"}: schema.Timestamp, {"local-timestamp-micros", "long"}: schema.Timestamp,
	{"timestamp-nanos", "long"}: schema.Timestamp, {"local-timestamp-nanos", "long"}: schema.Timestamp,
	{"decimal", "bytes"}: schema.Decimal, {"decimal", "fixed"}: schema.Decimal, {"big-decimal", "bytes"}: schema.Null,
	{"uuid", "fixed"}: schema.String, {"duration", "fixed"}: schema.Struct,
}

var (
	wholeType    = schema.Of(schema.Int64)
	durationType = schema.StructOf(schema.Field{Name: "months", Type: wholeType},
		schema.Field{Name: "days", Type: wholeType}, schema.Field{Name: "milliseconds", Type: wholeType})
)

// applyLogicalType leaves the underlying type where the logical one is unknown or invalid, as Avro says to.
func (n *node) applyLogicalType(object map[string]any) {
	logical, _ := object["logicalType"].(string)
	kind, known := logicalTypes[[2]string{logical, n.kind}]
	precision, scale := wholeNumber(object["precision"]), max(0, wholeNumber(object["scale"]))
	switch {
	case !known, logical == "uuid" && n.size != 16, logical == "duration" && n.size != 12,
		logical == "decimal" && (precision < max(1, scale) || scale > mostDigits):
		return
	case logical == "duration":
		n.declared = durationType
	case logical == "decimal" && precision > schema.MaxPrecision:
		n.declared = schema.Of(schema.String)
	case logical == "decimal":
		n.declared = schema.DecimalOf(precision, scale)
	default:
		n.declared = schema.Of(kind)
	}
	n.logical, n.scale = logical, scale
}

// formatWhole gives the text of an int or a long.
func (n *node) formatWhole(value int64) string {
	const day, clock = 24 * 60 * 60, "15:04:05.999999999"
	var at time.Time
	switch {
	case n.formatCount != nil:
		return n.formatCount(value)
	case n.logical == "":
		return strconv.FormatInt(value, 10)
	case n.logical == "date":
		return time.Unix(value*day, 0).UTC().Format(time.DateOnly)
	case strings.HasSuffix(n.logical, "millis"):
		at = time.UnixMilli(value).UTC()
	case strings.HasSuffix(n.logical, "micros"):
		at = time.UnixMicro(value).UTC()
	default:
		at = time.Unix(0, value).UTC()
	}
	switch {
	case strings.HasPrefix(n.logical, "timestamp"):
		return at.Format(time.RFC3339Nano)
	case strings.HasPrefix(n.logical, "local"):
		return at.Format(time.DateOnly + "T" + clock)
	case at.Unix() < 0 || at.Unix() >= day:
		return strconv.FormatInt(value, 10)
	}
	return at.Format(clock)
}

// bytesValue interprets bytes or a fixed.
func (d *decoder) bytesValue(n *node, raw string) record.Value {
	value := record.Value{Kind: record.Typed, Type: &n.declared, Text: raw}
	switch n.logical {
	case "decimal":
		value.Text = d.formatDecimal(raw, int64(n.scale))
	case "big-decimal":
		inner := decoder{rest: raw}
		digits, scale := inner.take(inner.long()), inner.long()
		if inner.err != nil {
			d.flaw = "a big-decimal is damaged"
		}
		return record.Value{Kind: record.Number, Text: d.formatDecimal(digits, scale)}
	case "uuid":
		value.Text = uuid.UUID([]byte(raw)).String()
	case "duration":
		value = record.Value{Kind: record.Object, Type: &n.declared}
		for i, field := range durationType.Fields {
			amount := strconv.FormatUint(uint64(binary.LittleEndian.Uint32([]byte(raw[4*i:]))), 10)
			part := record.Value{Kind: record.Typed, Type: &wholeType, Text: amount}
			value.Fields = append(value.Fields, record.Field{Name: field.Name, Value: part})
		}
	}
	return value
}

// formatDecimal takes a big-endian two's complement number.
func (d *decoder) formatDecimal(raw string, scale int64) string {
	if len(raw) > mostDigits/2 || scale > mostDigits || scale < -mostDigits {
		d.flaw = fmt.Sprintf("a decimal has more than %d digits", mostDigits)
		return "0"
	}
	return schema.FormatDecimal(schema.Unscaled([]byte(raw)), int(scale))
}
