package delivery

import (
	"context"
	"fmt"

	"ingest/internal/engine"
	"ingest/internal/engine/duck"
	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/sinks"
)

// The columns that a query has besides those that are sent.
const (
	Deleted = "__deleted" // BOOLEAN
	Order   = "__order"   // BIGINT, different for every row
)

// ChangeType is the column that tells a file's upserts from its deletes.
const ChangeType = "_change_type"

// Rows implements sinks.Rows. A built-in sink that works in SQL may use the fields.
type Rows struct {
	Session *duck.Session
	Query   sqlb.SQL
	Columns schema.Schema
	Changes bool
}

// Describe returns columns as a batch lists them.
func Describe(columns schema.Schema) []sinks.Column {
	described := make([]sinks.Column, len(columns))
	for i, f := range columns {
		described[i] = sinks.Column{Name: f.Name, Type: f.Type.String()}
	}
	return described
}

// Schema reads back what Describe returned.
func Schema(described []sinks.Column) (schema.Schema, error) {
	columns := make(schema.Schema, len(described))
	for i, column := range described {
		t, err := schema.Parse(column.Type)
		if err != nil {
			return nil, fmt.Errorf("column %s: %w", column.Name, err)
		}
		columns[i] = schema.Field{Name: column.Name, Type: t}
	}
	return columns, nil
}

func (r Rows) ordered(values []sqlb.SQL) sqlb.SQL {
	return sqlb.F("SELECT $1 FROM ($2) AS outbox ORDER BY outbox.$3", sqlb.List(values...), r.Query, sqlb.Ident(Order))
}

// Each implements sinks.Rows.
func (r Rows) Each(ctx context.Context, take func(sinks.Row) error) error {
	values := sqlb.Each(r.Columns, func(f schema.Field) sqlb.SQL { return text(sqlb.Ident(f.Name), f.Type, 0) })
	last := len(values)
	values = append(values, sqlb.F("CASE WHEN $1 THEN '' END", sqlb.Ident(Deleted)))
	_, err := r.Session.Stream(ctx, r.ordered(values), func(row engine.Row) error {
		return take(sinks.Row{Deleted: row[last].Valid, Values: row[:last]})
	})
	return err
}

// Parquet implements sinks.Rows.
func (r Rows) Parquet(ctx context.Context, path string) (int64, error) {
	values := sqlb.Each(r.Columns, func(f schema.Field) sqlb.SQL {
		return sqlb.As(sqlb.Cast(sqlb.Ident(f.Name), f.Type.Stored()), f.Name)
	})
	if r.Changes {
		values = append(values, sqlb.As(sqlb.F("CASE WHEN $1 THEN 'delete' ELSE 'upsert' END", sqlb.Ident(Deleted)), ChangeType))
	}
	return r.Session.Exec(ctx, sqlb.F("COPY ($1) TO $2 (FORMAT parquet, PRESERVE_ORDER true, USE_TMP_FILE false)",
		r.ordered(values), sqlb.String(path)))
}
