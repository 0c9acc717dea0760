package rules

import (
	"context"
	"errors"
	"slices"

	"ingest/internal/engine"
	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
)

// Judge evaluates the set over a batch.
//
// A column that has only ever been NULL has no type, and some functions, such as year, then refuse
// it. Its values are all NULL, so any type that the expression takes gives the right result.
func (s *Set) Judge(ctx context.Context, session engine.Session, in Input) (*Verdict, error) {
	verdict, err := s.judge(ctx, session, in)
	refused, ok := errors.AsType[Error](err)
	if !ok {
		return verdict, err
	}
	untyped := in.Columns.Where(func(f schema.Field) bool { return f.Type.Kind == schema.Null && s.uses(refused.Field, f.Name) })
	if len(untyped) == 0 {
		return nil, err
	}
	for _, kind := range []schema.Kind{schema.Timestamp, schema.Float64, schema.String} {
		typed := in.withType(untyped, schema.Of(kind))
		verdict, again := s.judge(ctx, session, typed)
		if next, ok := errors.AsType[Error](again); !ok {
			return verdict, again
		} else if next.Field != refused.Field {
			return s.Judge(ctx, session, typed)
		}
	}
	return nil, err
}

// uses reports whether an expression in a field of the stream names a column.
func (s *Set) uses(field, column string) bool {
	return slices.ContainsFunc(s.expressions(), func(e expression) bool {
		return e.field == field && e.Expr != nil && schema.HasName(e.Columns(), column)
	})
}

func (in Input) withType(columns schema.Schema, t schema.Type) Input {
	typed := slices.Clone(in.Columns)
	for _, f := range columns {
		typed[typed.Index(f.Name)].Type = t
	}
	in.Rows, in.Columns = sqlb.Conform(in.Rows, slices.Concat(in.Columns, in.Carry), slices.Concat(typed, in.Carry)), typed
	return in
}
