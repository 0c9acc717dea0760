package jsontext

import (
	"strings"
	"unicode/utf8"

	"ingest/internal/decode/record"
	"ingest/internal/engine/schema"
)

const hexDigits = "0123456789ABCDEF"

// AppendString writes UTF-8 text as a JSON string.
func AppendString(dst []byte, text string) []byte {
	dst = append(dst, '"')
	for {
		i := Special(text, 0)
		dst = append(dst, text[:i]...)
		if i == len(text) {
			return append(dst, '"')
		}
		if short := strings.IndexByte("\"\\\n\r\t", text[i]); short >= 0 {
			dst = append(dst, '\\', `"\nrt`[short])
		} else {
			dst = append(dst, '\\', 'u', '0', '0', hexDigits[text[i]>>4], hexDigits[text[i]&15])
		}
		text = text[i+1:]
	}
}

// Printable returns UTF-8 as it is. In other bytes it writes \xNN for backslashes and for
// what is not plain ASCII, which a cast to BLOB turns back.
func Printable(bytes string) string {
	if utf8.ValidString(bytes) {
		return bytes
	}
	return escapeBytes(bytes)
}

func escapeBytes(bytes string) string {
	var out []byte
	for i := range len(bytes) {
		if c := bytes[i]; c < ' ' || c > '~' || c == '\\' {
			out = append(out, '\\', 'x', hexDigits[c>>4], hexDigits[c&15])
		} else {
			out = append(out, c)
		}
	}
	return string(out)
}

// AppendValue writes a value as JSON, with numbers as they were written.
func AppendValue(dst []byte, v *record.Value) []byte {
	switch {
	case v.Kind == record.Null:
		return append(dst, "null"...)
	case v.Kind == record.Object:
		dst = append(dst, '{')
		for i := range v.Fields {
			dst = append(AppendString(Separate(dst), Printable(v.Fields[i].Name)), ':')
			dst = AppendValue(dst, &v.Fields[i].Value)
		}
		return append(dst, '}')
	case v.Kind == record.Array:
		dst = append(dst, '[')
		for i := range v.Items {
			dst = AppendValue(Separate(dst), &v.Items[i])
		}
		return append(dst, ']')
	case isBare(v):
		return append(dst, v.Text...)
	case v.Kind == record.Typed && v.Type.Kind == schema.Binary:
		return AppendString(dst, escapeBytes(v.Text))
	}
	return AppendString(dst, Printable(v.Text))
}

func isBare(v *record.Value) bool {
	if v.Kind == record.Typed {
		return v.Type.IsNumber() && record.IsNumber(v.Text) || v.Type.Kind == schema.Bool && (v.Text == "true" || v.Text == "false")
	}
	return v.Kind == record.Bool || v.Kind == record.Number && record.IsNumber(v.Text)
}

// Separate writes the comma before a member or an item, unless it is the first.
func Separate(dst []byte) []byte {
	if last := dst[len(dst)-1]; last == '{' || last == '[' {
		return dst
	}
	return append(dst, ',')
}
