package refresh

import (
	"context"
	"slices"
	"strconv"

	"ingest/internal/engine"
	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/engine/sqlparse"
	"ingest/internal/lake"
)

// work runs the statements of one refresh. It keeps the first error, after which its methods do
// nothing and return empty results: building one query from many scans then reads as a formula.
type work struct {
	ctx       context.Context
	session   *lake.Session
	err       error
	budget    *budget
	described map[sqlb.SQL][]typed
}

func attempt[T any](w *work, do func() (T, error)) (result T) {
	if w.err == nil {
		result, w.err = do()
	}
	return result
}

func (w *work) stage(query sqlb.SQL) sqlb.SQL {
	return attempt(w, func() (sqlb.SQL, error) { return w.session.Stage(w.ctx, query) })
}

func (w *work) rows(query sqlb.SQL) []engine.Row {
	return attempt(w, func() ([]engine.Row, error) { return w.session.Rows(w.ctx, query) })
}

// one runs a query that has one row of so many columns.
func (w *work) one(query sqlb.SQL, columns int) engine.Row {
	if rows := w.rows(query); len(rows) == 1 {
		return rows[0]
	}
	return make(engine.Row, columns)
}

func (w *work) count(query sqlb.SQL) int64 {
	return w.one(sqlb.F("SELECT count(*) FROM ($1) AS counted", query), 1).Int(0)
}

// typed is a column as the lake stores it. If the engine's own type is another, native names it.
type typed struct {
	schema.Field
	native string
}

// read gives the stored column its native type again, so that it behaves as if it had just been computed.
func (t typed) read() sqlparse.Value {
	if t.native == "" {
		return sqlparse.Named(t.Name)
	}
	return sqlparse.Text(sqlb.F("CAST($1 AS $2)", sqlb.Ident(t.Name), sqlparse.NativeType(t.native)))
}

// cast gives a value the column's native type.
func (t typed) cast(value sqlb.SQL) sqlb.SQL {
	switch {
	case t.native != "":
		return sqlb.F("CAST($1 AS $2)", value, sqlparse.NativeType(t.native))
	case !t.Type.Equal(t.Type.Stored()):
		return value
	}
	return sqlb.Cast(value, t.Type)
}

func fields(columns []typed) schema.Schema {
	all := make(schema.Schema, len(columns))
	for i, c := range columns {
		all[i] = c.Field
	}
	return all
}

func (t typed) same(other typed) bool {
	return t.Type.Equal(other.Type) && t.native == other.native
}

func (w *work) describe(query sqlb.SQL) []typed {
	columns, known := w.described[query]
	if !known {
		columns = w.describeAnew(query)
	}
	if w.err == nil && w.described != nil {
		w.described[query] = columns
	}
	return slices.Clone(columns)
}

func (w *work) describeAnew(query sqlb.SQL) []typed {
	return attempt(w, func() (columns []typed, err error) {
		native, ok := w.session.Session.(engine.Native)
		if !ok {
			described, err := w.session.Describe(w.ctx, query)
			for _, f := range described {
				columns = append(columns, typed{Field: f})
			}
			return columns, err
		}
		names, types, err := native.Types(w.ctx, query)
		if err != nil {
			return nil, err
		}
		described, err := engine.ColumnsOf(names, types)
		for i, f := range described {
			column, t := typed{Field: f}, f.Type
			if t.Equal(t.Stored()) && types[i] != t.String() && types[i] != "TIMESTAMP WITH TIME ZONE" {
				column.native = types[i]
			}
			columns = append(columns, column)
		}
		return columns, err
	})
}

func numbered(prefix string, count int) []string {
	names := make([]string, count)
	for i := range names {
		names[i] = prefix + strconv.Itoa(i)
	}
	return names
}

// rename names a query's columns by position.
func rename(query sqlb.SQL, names []string) sqlb.SQL {
	return sqlb.F("SELECT * FROM ($1) AS renamed($2)", query, sqlb.Idents(names...))
}

// asStored names a query's columns by position and casts them as the lake does, so that they compare equal to stored rows.
func asStored(query sqlb.SQL, columns schema.Schema) sqlb.SQL {
	if query.IsZero() {
		return query
	}
	cast := sqlb.Each(columns, func(f schema.Field) sqlb.SQL {
		return sqlb.As(typed{Field: f}.cast(sqlb.Ident(f.Name)), f.Name)
	})
	return sqlb.F("SELECT $1 FROM ($2) AS computed($3)", sqlb.List(cast...), query, sqlb.Idents(columns.Names()...))
}

// union joins the queries that are not zero, and is zero if all are.
func union(queries ...sqlb.SQL) sqlb.SQL {
	queries = slices.DeleteFunc(slices.Clone(queries), sqlb.SQL.IsZero)
	switch len(queries) {
	case 0:
		return sqlb.SQL{}
	case 1:
		return queries[0]
	}
	return sqlb.UnionAll(queries...)
}
