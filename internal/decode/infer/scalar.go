package infer

import (
	"encoding/base64"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"ingest/internal/decode/jsontext"
	"ingest/internal/decode/record"
	"ingest/internal/engine/schema"
)

func (c *column) hinted() bool { return c.node != nil && c.node.Hinted }

// readsAsCell reports whether a text may stand for a value of another type. A JSON string may only under a hint, or as a sequence.
func (c *column) readsAsCell(v *record.Value) bool {
	isText := v.Kind == record.String || v.Kind == record.Typed && v.Type.Kind == schema.String
	return v.Kind == record.Cell || isText && c.hinted() || v.Kind == record.String && c.node != nil && c.node.IsSequence
}

// appendScalar writes a value that is not NULL, or returns false if it does not fit.
func (e *Encoder) appendScalar(dst []byte, c *column, v *record.Value) ([]byte, bool) {
	switch {
	case c.t.Kind == schema.String:
		return e.appendText(dst, v)
	case v.Kind == record.Object || v.Kind == record.Array:
		return dst, false
	case c.t.Kind == schema.Binary:
		fits := v.Kind == record.Typed && v.Type.Kind == schema.Binary || c.readsAsCell(v) && c.hinted()
		return append(base64.StdEncoding.AppendEncode(append(dst, '"'), []byte(v.Text)), '"'), fits
	case c.readsAsCell(v):
		return e.appendCell(dst, c, v)
	case c.t.Kind == schema.Bool:
		value, ok := record.ParseBool(v.Text)
		return strconv.AppendBool(dst, value), ok && (v.Kind == record.Bool || v.Kind == record.Typed)
	case c.t.IsNumber():
		return appendTypedNumber(dst, c, v)
	}
	m, ok := e.momentOf(v)
	if !ok {
		return dst, false
	}
	return e.appendMoment(dst, c, v, &m)
}

func (e *Encoder) appendText(dst []byte, v *record.Value) ([]byte, bool) {
	text := v.Text
	if v.Kind == record.Object || v.Kind == record.Array {
		e.scratch = jsontext.AppendValue(e.scratch[:0], v)
		text = record.View(e.scratch)
	} else if v.Kind == record.Typed && !utf8.ValidString(text) {
		return dst, false
	}
	return jsontext.AppendString(dst, text), true
}

func (e *Encoder) momentOf(v *record.Value) (m record.Moment, ok bool) {
	if v.Kind == record.Number || v.Kind == record.Typed && v.Type.IsNumber() {
		return e.locale.Epoch(v.Text)
	}
	if v.Kind == record.String {
		m, ok = e.locale.Stated(v.Text)
	}
	ok = ok || m.ISO(v.Text)
	return m, ok
}

func (e *Encoder) appendCell(dst []byte, c *column, v *record.Value) ([]byte, bool) {
	cell := strings.TrimSpace(v.Text)
	var mark byte = '.'
	var order record.DateOrder
	if c.node != nil {
		mark, order = c.node.Mark, c.node.Order
	}
	switch kind := c.t.Kind; {
	case kind == schema.Bool:
		if value, ok := record.ParseBool(cell); ok {
			return strconv.AppendBool(dst, value), true
		}
	case c.t.IsNumber():
		if number, ok := e.locale.Number(cell, mark); ok {
			return appendNumber(dst, c, number.Text)
		}
		if record.IsNaN(cell) && (kind == schema.Float64 || kind == schema.Float32) {
			return appendNumber(dst, c, "NaN")
		}
	case kind == schema.Date || kind == schema.Timestamp:
		if date, ok := e.locale.Date(cell); ok {
			if m, ok := date.In(order); ok {
				return e.appendMoment(dst, c, v, &m)
			}
		} else if m, ok := e.locale.Epoch(cell); ok {
			return e.appendMoment(dst, c, v, &m)
		}
	}
	return append(dst, "null"...), e.locale.IsNullWord(cell) || record.IsNaN(cell)
}

func appendTypedNumber(dst []byte, c *column, v *record.Value) ([]byte, bool) {
	if v.Kind != record.Number && (v.Kind != record.Typed || !v.Type.IsNumber() && v.Type.Kind != schema.String ||
		!record.IsNumber(v.Text) && !record.IsNonFinite(v.Text)) {
		return dst, false
	}
	isFloat := c.t.Kind == schema.Float64 || c.t.Kind == schema.Float32
	if isFloat && v.Kind == record.Typed && (v.Type.Kind == c.t.Kind || v.Type.Kind == schema.Float32) {
		_, err := strconv.ParseFloat(v.Text, floatBits(c.t))
		return appendFloat(dst, v.Text), err == nil
	}
	return appendNumber(dst, c, v.Text)
}

func appendNumber(dst []byte, c *column, number string) ([]byte, bool) {
	if len(number) <= record.DoubleDigits {
		end := record.SkipDigits(number, 0)
		isFraction := end > 0 && end < len(number) && number[end] == '.' && record.SkipDigits(number, end+1) == len(number)
		if end == len(number) && c.t.Kind == schema.Int64 || (end == len(number) || isFraction) && c.t.Kind == schema.Float64 {
			return append(dst, number...), true
		}
	}
	fits := record.Measure(number).StorableIn(c.t)
	switch {
	case c.t.Kind == schema.Float32:
		return appendFloat(dst, number), record.IsFloat(number, 32)
	case c.t.Kind == schema.Float64:
		// A hint asks for floats, so it takes one printed to 17 digits.
		return appendFloat(dst, number), fits || c.hinted() && record.IsFloat(number, 64)
	case !fits:
		return dst, false
	case c.t.Kind == schema.Decimal:
		return append(record.AppendPlain(append(dst, '"'), number), '"'), true
	}
	return record.AppendPlain(dst, number), true
}

func appendFloat(dst []byte, number string) []byte {
	if record.IsNonFinite(number) {
		return jsontext.AppendString(dst, number)
	}
	return append(dst, number...)
}

func (e *Encoder) appendMoment(dst []byte, c *column, v *record.Value, m *record.Moment) ([]byte, bool) {
	if c.t.Kind == schema.Date {
		return append(m.AppendDate(append(dst, '"')), '"'), m.IsDay()
	}
	instant, isOne := m.Instant(e.locale.Zone)
	if c.t.Kind != schema.Timestamp || !isOne {
		return dst, false
	}
	if m.Finer {
		e.rescue(c, v) // the column keeps the microsecond, and the rest is not lost
	}
	return append(instant.AppendFormat(append(dst, '"'), time.RFC3339Nano), '"'), true
}
