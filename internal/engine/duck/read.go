package duck

import (
	"context"
	"slices"
	"strconv"
	"strings"

	"ingest/internal/engine"
	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
)

// mostAlike bounds the files of one reader. DuckDB copies the list of their constants for each
// file, so a longer one takes quadratic time.
const mostAlike = 256

// Read implements engine.Session. Every option that DuckDB would otherwise guess is given.
func (s *Session) Read(_ context.Context, parts []engine.Part, columns schema.Schema) (sqlb.SQL, error) {
	if len(parts) == 0 {
		return sqlb.Empty(columns), nil
	}
	var queries []sqlb.SQL
	for len(parts) > 0 {
		size := 1
		for size < min(len(parts), mostAlike) && parts[0].Like(parts[size]) && !hidesFileIndex(parts[0]) {
			size++
		}
		queries, parts = append(queries, readAlike(parts[:size], columns)), parts[size:]
	}
	if len(queries) == 1 {
		return queries[0], nil
	}
	return sqlb.UnionAll(queries...), nil
}

func hidesFileIndex(part engine.Part) bool {
	return part.Format != engine.CSV &&
		(strings.Contains(strings.ToLower(part.Physical), "file_index") ||
			slices.ContainsFunc(part.Columns, func(c engine.PartColumn) bool { return strings.EqualFold(c.InFile, "file_index") }))
}

func readAlike(parts []engine.Part, columns schema.Schema) sqlb.SQL {
	first := parts[0]
	positions := make(map[string]int, len(first.Columns))
	for i, column := range first.Columns {
		positions[column.Name] = i
	}
	selected := sqlb.Each(columns, func(f schema.Field) sqlb.SQL {
		if i, inFile := positions[f.Name]; inFile {
			return sqlb.As(partValue(first, i, f.Type), f.Name)
		}
		return sqlb.As(constant(parts, f), f.Name)
	})
	query := sqlb.F("SELECT $1 FROM $2 AS part", sqlb.List(selected...), reader(parts))
	if first.Sliced {
		return sqlb.F("$1 WHERE part.file_row_number >= $2 AND part.file_row_number < $3",
			query, sqlb.Int(first.First), sqlb.Int(first.First+first.Rows))
	}
	return query
}

// inFile names a column as the reader gives it. CSV goes by position, so a header's names never reach DuckDB.
func inFile(part engine.Part, i int) string {
	if part.Format == engine.CSV {
		return "c" + strconv.Itoa(i)
	}
	return part.Columns[i].InFile
}

func partValue(part engine.Part, i int, to schema.Type) sqlb.SQL {
	from, value := part.Columns[i].Type, sqlb.F("part.$1", sqlb.Ident(inFile(part, i)))
	spelling := part.Columns[i].Spelling
	switch {
	case part.Format == engine.Parquet:
		value = sqlb.Cast(value, from.Stored())
	case part.Format == engine.CSV && from.Kind == schema.Binary:
		value = sqlb.F("unhex(substr($1, 3))", value)
	case isWideDecimal(from):
		value = parseWideDecimal(spelling.Mend(value), from)
	case spelling != engine.Plain:
		value = sqlb.Cast(spelling.Mend(value), from)
	default:
		value = decodeBytes(value, from, 0)
	}
	return sqlb.Convert(sqlb.Untype(value, from), from, to)
}

// narrowDigits is the most that DuckDB keeps in 64 bits. It parses a wider decimal about a hundred times slower.
const narrowDigits = 18

func isWideDecimal(t schema.Type) bool { return t.Kind == schema.Decimal && t.Precision > narrowDigits }

// parseWideDecimal goes by way of a type that parses fast, wherever the value fits one.
func parseWideDecimal(text sqlb.SQL, t schema.Type) sqlb.SQL {
	switch {
	case t.Scale == 0:
		return sqlb.F("CASE WHEN contains(lower($1), 'e') THEN $2 ELSE $3 END",
			text, sqlb.Cast(text, t), sqlb.Cast(sqlb.F("CAST($1 AS HUGEINT)", text), t))
	case t.Scale > narrowDigits:
		return sqlb.Cast(text, t)
	}
	narrow := sqlb.F("TRY_CAST($1 AS DECIMAL($2, $3))", text, sqlb.Int(narrowDigits), sqlb.Int(t.Scale))
	return sqlb.F("coalesce($1, $2)", sqlb.Cast(narrow, t), sqlb.Cast(text, t))
}

func hasBytes(t schema.Type) bool { return !asText(t).Equal(t) }

// asText returns the type that a text file's column is read as: bytes are decoded afterwards.
func asText(t schema.Type) schema.Type {
	return t.AsText(func(kind schema.Kind) bool { return kind == schema.Binary })
}

func decodeBytes(value sqlb.SQL, t schema.Type, depth int) sqlb.SQL {
	item := sqlb.Ident("__bytes" + strconv.Itoa(depth))
	each := func(list sqlb.SQL, of schema.Type) sqlb.SQL {
		return sqlb.F("list_transform($1, lambda $2: $3)", list, item, decodeBytes(item, of, depth+1))
	}
	switch {
	case !hasBytes(t):
		return value
	case t.Kind == schema.List:
		return each(value, *t.Elem)
	case t.Kind == schema.Map:
		return sqlb.F("map($1, $2)", each(sqlb.F("map_keys($1)", value), *t.Key), each(sqlb.F("map_values($1)", value), *t.Elem))
	case t.Kind == schema.Struct:
		members := sqlb.Each(t.Fields, func(f schema.Field) sqlb.SQL { return decodeBytes(sqlb.Member(value, f.Name), f.Type, depth) })
		return sqlb.F("CASE WHEN $1 IS NOT NULL THEN $2 END", value, sqlb.Struct(t.Fields.Names(), members))
	}
	return sqlb.F("from_base64($1)", value)
}

// constant gives a column that the files lack: one value for each file, or NULL.
func constant(parts []engine.Part, f schema.Field) sqlb.SQL {
	values := sqlb.Each(parts, func(part engine.Part) sqlb.SQL {
		if text, ok := part.Constants[f.Name]; ok {
			return sqlb.Cast(sqlb.String(text), f.Type.Stored())
		}
		return sqlb.Null(f.Type)
	})
	if !slices.ContainsFunc(values, func(value sqlb.SQL) bool { return value != values[0] }) {
		return values[0]
	}
	return sqlb.F("[$1][CAST(part.file_index AS BIGINT) + 1]", sqlb.List(values...))
}

func reader(parts []engine.Part) sqlb.SQL {
	first := parts[0]
	paths := sqlb.List(sqlb.Each(parts, func(part engine.Part) sqlb.SQL { return sqlb.LiteralPath(part.Path) })...)
	if first.Format == engine.Parquet {
		return sqlb.F("read_parquet([$1], hive_partitioning = false)", paths)
	}
	declared := make([]sqlb.SQL, len(first.Columns))
	for i, c := range first.Columns {
		read := asText(c.Type.Stored())
		if isWideDecimal(read) || c.Spelling != engine.Plain {
			read = schema.Of(schema.String)
		}
		declared[i] = sqlb.F("$1: $2", sqlb.String(inFile(first, i)), sqlb.String(read.String()))
	}
	longest, largest := 0, int64(0)
	for _, part := range parts {
		longest, largest = max(longest, part.LongestLine), max(largest, part.Bytes)
	}
	common := sqlb.F("[$1], columns = {$2}, hive_partitioning = false, compression = 'uncompressed'", paths, sqlb.List(declared...))
	if first.Format == engine.JSONLines {
		const usualObject = 16 << 20
		return sqlb.F("read_json($1, format = 'newline_delimited', records = true, maximum_object_size = $2)",
			common, sqlb.Int(max(longest+1024, usualObject)))
	}
	// Not new_line: given '\r\n', DuckDB 1.5 joins the lines without a word. It finds uniform line ends by itself.
	return sqlb.F(`read_csv($1, auto_detect = false, header = $2, delim = $3, quote = '"', escape = '"', `+
		`comment = '', allow_quoted_nulls = false, strict_mode = true$4)`, common,
		sqlb.String(strconv.FormatBool(first.Header)), sqlb.String(string(first.Delimiter)), csvBuffer(largest))
}

// csvBuffer spares a small file the reader's usual 32 MB.
func csvBuffer(largest int64) sqlb.SQL {
	const small, slack = 1 << 20, 4096
	if largest == 0 || largest > small {
		return sqlb.SQL{}
	}
	return sqlb.F(", max_line_size = $1, buffer_size = $1", sqlb.Int(largest+slack))
}
