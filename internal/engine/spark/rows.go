package spark

import (
	"context"
	"encoding/hex"
	"fmt"
	"math"
	"strconv"
	"strings"

	"ingest/internal/engine"
	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
)

// Rows implements engine.Session. Values that are not nested are formatted as DuckDB formats them.
func (s *Session) Rows(ctx context.Context, query sqlb.SQL) ([]engine.Row, error) {
	columns, err := s.Describe(ctx, query)
	if err != nil {
		return nil, err
	}
	names, texts := make([]string, len(columns)), make([]sqlb.SQL, len(columns))
	for i, f := range columns {
		names[i] = "c" + strconv.Itoa(i)
		texts[i] = sqlb.As(asText(sqlb.Ident(names[i]), f.Type), names[i])
	}
	rows, err := s.server.Texts(ctx, selecting(query).Rename(names...).Select(texts...))
	for _, row := range rows {
		for i, value := range row {
			if value.Valid {
				row[i].String = asDuckDB(value.String, columns[i].Type.Kind)
			}
		}
	}
	return rows, err
}

func asText(value sqlb.SQL, t schema.Type) sqlb.SQL {
	if t.Kind == schema.Binary {
		return sqlb.F("hex($1)", value)
	}
	return sqlb.Text(value)
}

func asDuckDB(text string, kind schema.Kind) string {
	switch kind {
	case schema.Timestamp:
		return text + "+00"
	case schema.Float32:
		return floatAsDuckDB(text, 32)
	case schema.Float64:
		return floatAsDuckDB(text, 64)
	case schema.Binary:
		raw, _ := hex.DecodeString(text)
		var escaped []byte
		for _, b := range raw {
			if b < ' ' || b > '~' || strings.IndexByte(`\'"`, b) >= 0 {
				escaped = fmt.Appendf(escaped, `\x%02X`, b)
			} else {
				escaped = append(escaped, b)
			}
		}
		return string(escaped)
	}
	return text
}

func floatAsDuckDB(text string, bits int) string {
	value, _ := strconv.ParseFloat(text, bits)
	switch size := math.Abs(value); {
	case math.IsNaN(value) || math.IsInf(value, 0):
		return strings.ToLower(strings.TrimSuffix(text, "inity"))
	case size != 0 && (size < 1e-4 || size >= 1e16):
		return strconv.FormatFloat(value, 'e', -1, bits)
	case value == math.Trunc(value):
		return strconv.FormatFloat(value, 'f', -1, bits) + ".0"
	}
	return strconv.FormatFloat(value, 'f', -1, bits)
}
