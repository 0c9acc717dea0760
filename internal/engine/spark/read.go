package spark

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"slices"
	"strconv"

	"ingest/internal/engine"
	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/fault"
)

// Read implements engine.Session.
func (s *Session) Read(ctx context.Context, parts []engine.Part, columns schema.Schema) (sqlb.SQL, error) {
	if err := s.connect(ctx); err != nil {
		return sqlb.SQL{}, err
	}
	var branches []planRelation
	for len(parts) > 0 {
		count := 1
		for count < len(parts) && parts[0].Like(parts[count]) {
			count++
		}
		src, err := s.sourceOf(ctx, parts[:count], columns)
		if why, ok := errors.AsType[misread](err); ok {
			src, err = s.convert(ctx, parts[:count], columns, why)
		}
		if err != nil {
			return sqlb.SQL{}, err
		}
		branches, parts = append(branches, src.branches()...), parts[count:]
	}
	if len(branches) == 0 {
		return sqlb.Empty(columns), nil
	}
	return s.name(ctx, unionRelation(branches).Rename(columns.Names()...))
}

// misread names files whose values Spark's reader would change or drop.
type misread string

func (m misread) Error() string { return string(m) }

// convert has DuckDB turn parts into Parquet.
func (s *Session) convert(ctx context.Context, parts []engine.Part, columns schema.Schema, why misread) (source, error) {
	s.host.Warn("DuckDB read some files in Spark's place, because Spark would change " + string(why))
	local := s.host.Local()
	defer local.Close()
	rows, err := local.Read(ctx, parts, columns)
	if err != nil {
		return source{}, err
	}
	scan, err := s.store(ctx, local, rows, columns)
	if err != nil {
		return source{}, err
	}
	return s.scanSource(scan)
}

func (s *Session) sourceOf(ctx context.Context, parts []engine.Part, columns schema.Schema) (src source, err error) {
	paths := make([]string, len(parts))
	for i, part := range parts {
		paths[i] = part.Path
	}
	if src.links, err = s.link(paths); err != nil {
		return src, err
	}
	switch parts[0].Format {
	case engine.JSONLines:
		err = src.asJSON(parts[0])
	case engine.CSV:
		err = src.asCSV(parts)
	default:
		err = s.asParquet(ctx, &src, parts[0])
	}
	inFile := slices.Clone(src.columns)
	if len(inFile) == 0 {
		src.columns = noColumns
	}
	src.output = func(b branch) []sqlb.SQL {
		return sqlb.Each(columns, func(f schema.Field) sqlb.SQL {
			i := slices.IndexFunc(parts[0].Columns, func(c engine.PartColumn) bool { return c.Name == f.Name })
			if i < 0 {
				return constant(b, parts, f)
			}
			value, from := parts[0].Columns[i].Spelling.Mend(sqlb.Ident(inFile[i].Name)), parts[0].Columns[i].Type
			if src.format == "csv" && from.Kind == schema.Binary {
				value = sqlb.F("unhex(substr($1, 3))", value)
			}
			return sqlb.Convert(sqlb.Untype(sqlb.Cast(value, from.Stored()), from), from, f.Type)
		})
	}
	return src, err
}

// noColumns stands for none, given which Spark would infer some.
var noColumns = schema.Schema{{Name: "__ingest_none", Type: schema.Of(schema.String)}}

func constant(b branch, parts []engine.Part, f schema.Field) sqlb.SQL {
	return b.choose(func(file int) sqlb.SQL {
		if text, ok := parts[file].Constants[f.Name]; ok {
			return sqlb.Cast(sqlb.String(text), f.Type.Stored())
		}
		return sqlb.Null(f.Type)
	})
}

func (src *source) asJSON(part engine.Part) error {
	src.format, src.options = "json", map[string]string{"mode": "FAILFAST"} // naming an encoding would take a slower path
	for _, column := range part.Columns {
		t, ok := inJSON(column.Type.Stored())
		if !ok {
			return misread("maps whose keys are bytes")
		}
		if src.columns.Has(column.InFile) {
			return misread("JSON keys that differ only in case")
		}
		src.columns = append(src.columns, schema.Field{Name: column.InFile, Type: t})
	}
	return nil
}

// inJSON returns the type to parse a value as. Times and map keys are text, which CAST reads
// in all their spellings; Spark's JSON reader knows one, and guesses at others.
func inJSON(t schema.Type) (_ schema.Type, ok bool) {
	text := schema.Of(schema.String)
	switch t.Kind {
	case schema.Date, schema.Timestamp:
		return text, true
	case schema.List:
		item, ok := inJSON(*t.Elem)
		return schema.ListOf(item), ok
	case schema.Map:
		value, ok := inJSON(*t.Elem)
		return schema.MapOf(text, value), ok && t.Key.Kind != schema.Binary
	case schema.Struct:
		t.Fields = slices.Clone(t.Fields)
		for i := range t.Fields {
			if t.Fields[i].Type, ok = inJSON(t.Fields[i].Type); !ok {
				return t, false
			}
		}
	}
	return t, true
}

func (src *source) asCSV(parts []engine.Part) error {
	first := parts[0]
	if len(first.Columns) == 1 {
		return misread("the blank values of a CSV file with one column")
	}
	var all lineCount
	for _, part := range parts {
		count, err := countLines(part)
		if err != nil {
			return err
		}
		all = lineCount{all.broken || count.broken, all.returns || count.returns, all.irregular || count.irregular}
	}
	if all.irregular || all.broken && all.returns {
		return misread("carriage returns or NUL characters inside CSV values")
	}
	src.format, src.options = "csv", map[string]string{
		"mode": "FAILFAST", "header": strconv.FormatBool(first.Header), "sep": string(first.Delimiter), "quote": `"`, "escape": `"`,
		// No value holds a NUL, so only an empty one without quotes becomes NULL.
		"nullValue": "\x00", "multiLine": strconv.FormatBool(all.broken), "maxColumns": strconv.Itoa(len(first.Columns) + 1),
	}
	for i := range first.Columns {
		src.columns = append(src.columns, schema.Field{Name: "c" + strconv.Itoa(i), Type: schema.Of(schema.String)})
	}
	return nil
}

// lineCount says whether some row spans lines, whether any line ends in CR LF, and whether there is a NUL or another CR.
type lineCount struct{ broken, returns, irregular bool }

func countLines(part engine.Part) (count lineCount, err error) {
	file, err := os.Open(part.Path)
	if err != nil {
		return count, err
	}
	defer file.Close()
	var lines, returns, pairs int
	buffer, last := make([]byte, 1<<18), byte('\n')
	for {
		n, err := file.Read(buffer[1:])
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return count, err
		}
		buffer[0] = last
		chunk := buffer[1 : 1+n]
		lines, returns = lines+bytes.Count(chunk, []byte("\n")), returns+bytes.Count(chunk, []byte("\r"))
		pairs, last = pairs+bytes.Count(buffer[:1+n], []byte("\r\n")), buffer[n]
		count.irregular = count.irregular || bytes.IndexByte(chunk, 0) >= 0
	}
	if last != '\n' {
		lines++
	}
	if part.Header {
		lines--
	}
	return lineCount{broken: int64(lines) != part.Rows, returns: returns > 0, irregular: count.irregular || returns != pairs}, nil
}

// asParquet accepts a file only if Spark, left to itself, finds the declared types in it.
func (s *Session) asParquet(ctx context.Context, src *source, part engine.Part) error {
	src.format = "parquet"
	found, err := s.server.Describe(ctx, filesRelation(src.format, nil, literally(nil), []string{src.links[0].url}))
	if fault.IsTransient(err) || ctx.Err() != nil || errors.Is(err, ErrUnseen) {
		return err
	}
	for _, column := range part.Columns {
		f, _ := found.Find(column.InFile)
		if f.Name != column.InFile || src.columns.Has(f.Name) || !f.Type.Equal(column.Type.Stored()) {
			return misread("Parquet types that it lacks")
		}
		src.columns = append(src.columns, f)
	}
	return nil
}
