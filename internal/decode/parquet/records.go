package parquet

import (
	"context"
	"strconv"

	"ingest/internal/decode/infer"
	"ingest/internal/decode/record"
	"ingest/internal/engine"
	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
)

// Records hands over the rows as typed values, a page at a time. It is for files that have something
// to rescue or rename, so that they get just the treatment of any other format.
func (f *File) Records(ctx context.Context, session engine.Session, take func(*record.Value) error) error {
	const pageBytes, fewest, most = 4 << 20, 1000, 100_000
	page := min(max(f.Rows*pageBytes/f.size, fewest), most)
	texts := []sqlb.SQL{sqlb.F("NULL AS none")} // a file may have no column that is wanted
	for i, c := range f.Columns {
		value := sqlb.Cast(sqlb.Ident(c.InEngine), c.asText)
		if c.Type.IsNested() {
			value = sqlb.JSON(value)
		}
		texts = append(texts, sqlb.As(value, "value"+strconv.Itoa(i)))
	}
	current := record.Value{Kind: record.Object, Fields: make([]record.Field, len(f.Columns))}
	for first := int64(0); first < f.Rows; first += page {
		rows, err := session.Rows(ctx, sqlb.F("SELECT $1 FROM $2 $3", sqlb.List(texts...), f.source, f.pageOf(first, page)))
		if err != nil {
			return err
		}
		for _, row := range rows {
			f.fill(current.Fields, row[1:])
			if err := take(&current); err != nil {
				return err
			}
		}
	}
	return nil
}

func (f *File) pageOf(first, rows int64) sqlb.SQL {
	if f.hidesRowNumber() {
		return sqlb.F("LIMIT $1 OFFSET $2", sqlb.Int(rows), sqlb.Int(first))
	}
	return sqlb.F("WHERE file_row_number >= $1 AND file_row_number < $2", sqlb.Int(first), sqlb.Int(first+rows))
}

func (f *File) fill(fields []record.Field, row engine.Row) {
	for i, c := range f.Columns {
		fields[i] = (record.Field{Name: c.Key})
		if row[i].Valid {
			fields[i].Value = record.Value{Kind: record.Cell, Text: row[i].String}
		}
		(infer.Typer{Bytes: infer.FromEscapes, InOrder: true}).Apply(&fields[i].Value, &c.Type)
		if len(f.instants) > 0 {
			f.inUTC(&fields[i].Value)
		}
	}
}

func (f *File) inUTC(v *record.Value) {
	if v.Kind == record.Typed && f.instants[v.Type] {
		if f.rawInt96 {
			v.Text = formatInt96(v.Text)
		}
		var m record.Moment
		if m.ISO(v.Text) && !m.HasOffset {
			v.Text += "Z"
		}
	}
	for i := range v.Items {
		f.inUTC(&v.Items[i])
	}
	for i := range v.Fields {
		if f.rawInt96 && v.Type != nil && v.Type.Kind == schema.Map && f.instants[v.Type.Key] {
			v.Fields[i].Name = formatInt96(v.Fields[i].Name)
		}
		f.inUTC(&v.Fields[i].Value)
	}
}
