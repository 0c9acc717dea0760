package rules

import (
	"context"
	"errors"
	"slices"

	"ingest/internal/engine"
	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/engine/sqlparse"
)

// Untyped does for a query what Judge does for expressions: where a function of time refuses
// a column that has only ever been NULL, it takes that column for a timestamp.
type Untyped struct {
	// Queries are the query and the named views that it reads.
	Queries []*sqlparse.Query
	// Times are the columns that Describe had to take for timestamps.
	Times []string

	seen []string
}

// Table returns a table's rows as the query is to read them.
func (u *Untyped) Table(rows sqlb.SQL, columns schema.Schema) sqlb.SQL {
	untyped := columns.Where(func(f schema.Field) bool { return f.Type.Kind == schema.Null })
	for _, f := range untyped {
		reads := func(q *sqlparse.Query) bool { return schema.HasName(q.Columns(), f.Name) }
		if !schema.HasName(u.seen, f.Name) && slices.ContainsFunc(u.Queries, reads) {
			u.seen = append(u.seen, f.Name)
		}
	}
	untyped = untyped.Where(func(f schema.Field) bool { return schema.HasName(u.Times, f.Name) })
	if len(untyped) == 0 {
		return rows
	}
	return Input{Rows: rows, Columns: columns}.withType(untyped, schema.Of(schema.Timestamp)).Rows
}

// Describe returns a query and its columns. bind must pass each stored table through Table.
// As few columns as will do get a type, since a needless one could reach the result.
func (u *Untyped) Describe(ctx context.Context, session engine.Session, bind func() (sqlb.SQL, error)) (sqlb.SQL, schema.Schema, error) {
	const mostTries = 1000
	var first error
	for queue, tries := [][]string{nil}, 0; len(queue) > 0 && tries < mostTries; queue, tries = queue[1:], tries+1 {
		u.Times = queue[0]
		query, err := bind()
		if err != nil {
			return query, nil, err
		}
		columns, err := session.Describe(ctx, query)
		if err == nil {
			return query, columns, nil
		}
		if first == nil {
			first = err
		}
		if failure, _ := errors.AsType[engine.BindError](err); failure.Cause != engine.AmbiguousCall {
			continue
		}
		rest := u.seen
		if len(u.Times) > 0 {
			rest = rest[slices.Index(rest, u.Times[len(u.Times)-1])+1:]
		}
		for _, name := range rest {
			queue = append(queue, append(slices.Clone(u.Times), name))
		}
	}
	u.Times = nil
	return sqlb.SQL{}, nil, first
}
