package delivery

import (
	"database/sql"
	"strings"

	"ingest/internal/engine/schema"
)

// JSON appends a row as an object. NULL is null, and a float that JSON lacks is a string.
func JSON(out []byte, columns schema.Schema, values []sql.NullString) []byte {
	out = append(out, '{')
	for i, f := range columns {
		if i > 0 {
			out = append(out, ',')
		}
		out = append(quote(out, f.Name), ':')
		switch value := values[i]; {
		case !value.Valid:
			out = append(out, "null"...)
		case f.Type.Kind == schema.Bool || f.Type.IsNested() || f.Type.IsNumber() && endsInDigit(value.String):
			out = append(out, value.String...)
		default:
			out = quote(out, value.String)
		}
	}
	return append(out, '}')
}

func endsInDigit(text string) bool { return text != "" && text[len(text)-1] <= '9' }

// quote takes valid UTF-8, which is all that the lake holds.
func quote(out []byte, text string) []byte {
	const hex = "0123456789abcdef"
	out = append(out, '"')
	start := 0
	for i := range len(text) {
		b := text[i]
		if b >= ' ' && b != '"' && b != '\\' {
			continue
		}
		out, start = append(out, text[start:i]...), i+1
		if short := strings.IndexByte("\"\\\n\r\t", b); short >= 0 {
			out = append(out, '\\', `"\nrt`[short])
		} else {
			out = append(out, '\\', 'u', '0', '0', hex[b>>4], hex[b&15])
		}
	}
	return append(append(out, text[start:]...), '"')
}

// CSV appends a row without a line end. NULL is empty, and empty text is "", which encoding/csv cannot write.
func CSV(out []byte, separator string, values []sql.NullString) []byte {
	for i, value := range values {
		if i > 0 {
			out = append(out, separator...)
		}
		text := value.String
		// PostgreSQL takes a bare \. for the end of the data.
		if value.Valid && (text == "" || text == `\.` || text[0] == ' ' || text[len(text)-1] == ' ' ||
			strings.ContainsAny(text, "\"\r\n") || strings.Contains(text, separator)) {
			text = `"` + strings.ReplaceAll(text, `"`, `""`) + `"`
		}
		out = append(out, text...)
	}
	return out
}
