package postgres

import (
	"strings"

	"ingest/sources/internal/database"
)

// The kinds of an array's items, by how JSON writes them.
const (
	textItems    = "text"
	numberItems  = "number"
	booleanItems = "boolean"
)

func itemsOf(lakeType string) string {
	switch name, _, _ := strings.Cut(lakeType, "("); name {
	case "boolean":
		return booleanItems
	case "smallint", "integer", "bigint", "float", "double", "decimal":
		return numberItems
	}
	return textItems
}

// arrays rewrites the arrays of rows as JSON, reusing its memory.
type arrays struct{ buffer []byte }

func (a *arrays) toJSON(columns []database.Column, row database.Row) {
	a.buffer = a.buffer[:0]
	for i := range min(len(columns), len(row)) {
		// An array that does not start at 1 is written [0:1]={…}. It stays so, and is rescued.
		if value := row[i]; columns[i].Native != "" && len(value) > 0 && value[0] == '{' {
			start := len(a.buffer)
			a.buffer = appendArray(a.buffer, value, columns[i].Native)
			row[i] = a.buffer[start:]
		}
	}
}

func appendArray(json, literal []byte, items string) []byte {
	for len(literal) > 0 {
		length := 1
		switch literal[0] {
		case '{':
			json = append(json, '[')
		case '}':
			json = append(json, ']')
		case ',':
			json = append(json, ',')
		case '"':
			for length < len(literal)-1 && literal[length] != '"' {
				length++
				if literal[length-1] == '\\' {
					length++
				}
			}
			length = min(length+1, len(literal))
			json = appendString(json, literal[1:max(length-1, 1)])
		default:
			for length < len(literal) && literal[length] != ',' && literal[length] != '}' {
				length++
			}
			json = appendItem(json, literal[:length], items)
		}
		literal = literal[length:]
	}
	return json
}

func appendItem(json, item []byte, items string) []byte {
	last := item[len(item)-1]
	switch {
	case string(item) == "NULL":
		return append(json, "null"...)
	case items == booleanItems && last == 't':
		return append(json, "true"...)
	case items == booleanItems:
		return append(json, "false"...)
	case items == numberItems && last >= '0' && last <= '9': // not NaN or Infinity
		return append(json, item...)
	}
	return appendString(json, item)
}

// appendString takes text whose quotes and backslashes are already escaped, as both formats do it.
func appendString(json, text []byte) []byte {
	const hexDigits = "0123456789abcdef"
	json = append(json, '"')
	for _, c := range text {
		if c < ' ' {
			json = append(json, '\\', 'u', '0', '0', hexDigits[c>>4], hexDigits[c&15])
		} else {
			json = append(json, c)
		}
	}
	return append(json, '"')
}
