package files

import (
	"bufio"
	"context"
	"database/sql"
	"errors"
	"os"
	"slices"
	"strings"

	"ingest/internal/connector/delivery"
	"ingest/internal/engine/schema"
	"ingest/sinks"
)

func (s *sink) writeText(ctx context.Context, batch sinks.Batch, columns schema.Schema, format, path string) (rows int64, err error) {
	file, err := os.Create(path)
	if err != nil {
		return 0, err
	}
	out := bufio.NewWriterSize(file, 1<<20)
	if batch.Changes {
		columns = append(slices.Clone(columns), schema.Field{Name: delivery.ChangeType, Type: schema.Of(schema.String)})
	}
	var line []byte
	if format == "csv" && s.options.Header {
		names := make([]sql.NullString, len(columns))
		for i, f := range columns {
			names[i] = s.cell(f.Name)
		}
		line = append(delivery.CSV(line, s.options.separator(), names), '\n')
	}
	var values []sql.NullString
	err = batch.Rows.Each(ctx, func(row sinks.Row) error {
		values = append(values[:0], row.Values...)
		if batch.Changes {
			values = append(values, changeType(row))
		}
		if format == "csv" {
			line = s.appendCSV(line, columns, values)
		} else {
			line = delivery.JSON(line, columns, values)
		}
		line = append(line, '\n')
		_, err := out.Write(line)
		line = line[:0]
		rows++
		return err
	})
	return rows, errors.Join(err, out.Flush(), file.Close())
}

func changeType(row sinks.Row) sql.NullString {
	if row.Deleted {
		return sql.NullString{String: "delete", Valid: true}
	}
	return sql.NullString{String: "upsert", Valid: true}
}

func (s *sink) appendCSV(line []byte, columns schema.Schema, values []sql.NullString) []byte {
	for i, f := range columns {
		if values[i].Valid && f.Type.Kind == schema.String {
			values[i] = s.cell(values[i].String)
		}
	}
	return delivery.CSV(line, s.options.separator(), values)
}

func (s *sink) cell(text string) sql.NullString {
	if s.options.EscapeFormulas && text != "" && strings.IndexByte("=+-@\t\r", text[0]) >= 0 {
		text = "'" + text
	}
	return sql.NullString{String: text, Valid: true}
}
