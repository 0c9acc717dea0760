package lake

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"ingest/internal/engine"
	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
)

// Incoming describes rows that a table must make room for.
type Incoming struct {
	Columns schema.Schema
	// Hidden are further columns, which only ingest sees.
	Hidden schema.Schema
	// Rows is the query that gives them, so that values can be checked before they are converted.
	// It may be zero if Exact is set.
	Rows sqlb.SQL
	// Exact means that these types are the truth: stored values follow them if they can, even to a narrower type.
	Exact bool
	// OrText makes a column text when no other type holds both the stored and the incoming values.
	OrText bool
	// PartitionBy applies when the table has no columns yet.
	PartitionBy []string
}

// Evolve adds new columns and changes the types of others, never changing a value. Delta readers need
// every file to have the table's types, so a change of type rewrites the table; flows downstream do not
// see that as new rows. Call it before any other change to the draft. It returns what it did, in words.
func (d *Draft) Evolve(ctx context.Context, s *Session, in Incoming) ([]string, error) {
	if !d.Exists() {
		d.Schema, d.Hidden = in.Columns, in.Hidden
		return nil, d.partition(in.PartitionBy)
	}
	evolution := evolution{draft: d, session: s, in: in}
	columns, err := evolution.merge(ctx, d.Schema, in.Columns)
	if err != nil {
		return nil, err
	}
	visibleChanges := evolution.changes
	hidden, err := evolution.merge(ctx, d.Hidden, in.Hidden)
	if err != nil {
		return nil, err
	}
	if !evolution.rewrite {
		d.Schema, d.Hidden = columns, hidden
		return visibleChanges, nil
	}
	old := *d.Table
	old.Schema, old.Hidden = evolution.readable(old.Schema), evolution.readable(old.Hidden)
	// Files keep their size, which was chosen for how the table changes. Only tiny ones are merged.
	return visibleChanges, d.rewrite(ctx, s, &old, d.runs(smallFileSize, false), columns, hidden)
}

// typeConflict is a change of type that the stored values cannot follow.
type typeConflict struct{ error }

// Conflict says why Evolve would refuse a change of type, or is "". It changes nothing.
func (d *Draft) Conflict(ctx context.Context, s *Session, in Incoming) (string, error) {
	_, err := (&evolution{draft: d, session: s, in: in}).merge(ctx, d.Schema, in.Columns)
	if _, conflicts := errors.AsType[typeConflict](err); conflicts {
		return err.Error(), nil
	}
	return "", err
}

func (d *Draft) partition(names []string) error {
	if err := d.checkColumns("partition_by", names); err != nil {
		return err
	}
	d.PartitionBy = nil
	if len(names) > 0 && len(names) >= len(d.Schema) {
		return errors.New("partition_by names every column; leave at least one out")
	}
	for _, name := range names {
		f, _ := d.Schema.Find(name)
		if f.Type.IsNested() || f.Type.Kind == schema.Binary {
			return fmt.Errorf("partition_by names %q, whose type %s cannot be a partition", name, f.Type)
		}
		d.PartitionBy = append(d.PartitionBy, f.Name)
	}
	return nil
}

type evolution struct {
	draft   *Draft
	session *Session
	in      Incoming

	changes []string
	rewrite bool
	allNull []string
}

// readable marks the columns found to hold only NULL, which convert to any type.
func (e *evolution) readable(columns schema.Schema) schema.Schema {
	return columns.Where(func(f schema.Field) bool { return !slices.Contains(e.allNull, f.Name) })
}

func (e *evolution) merge(ctx context.Context, stored, incoming schema.Schema) (schema.Schema, error) {
	merged := slices.Clone(stored)
	for _, f := range incoming {
		i := merged.Index(f.Name)
		if i < 0 {
			// New columns go before the ones that ingest adds.
			at := slices.IndexFunc(merged, func(f schema.Field) bool { return f.Meta })
			if at < 0 || f.Meta {
				at = len(merged)
			}
			merged = slices.Insert(merged, at, f)
			e.changes = append(e.changes, fmt.Sprintf("added column %s %s", f.Name, f.Type))
			continue
		}
		old := merged[i]
		t, err := e.choose(ctx, old, f)
		if err != nil {
			return nil, err
		}
		if !t.Equal(old.Type) {
			if !t.Stored().Equal(old.Type.Stored()) && slices.Contains(e.draft.PartitionBy, old.Name) && old.Type.Kind != schema.Null &&
				(!t.IsInteger() || !old.Type.IsInteger()) {
				return nil, typeConflict{fmt.Errorf("the partition column %s changed from %s to %s; rebuild the table with sync --full-refresh",
					old.Name, old.Type, t)}
			}
			merged[i].Type = t
			e.rewrite = e.rewrite || !t.Stored().Extends(old.Type.Stored())
			e.changes = append(e.changes, fmt.Sprintf("changed column %s from %s to %s", old.Name, old.Type, t))
		}
	}
	return merged, nil
}

// choose returns the first type that keeps every stored and every incoming value.
func (e *evolution) choose(ctx context.Context, old, incoming schema.Field) (schema.Type, error) {
	if old.Type.Equal(incoming.Type) || incoming.Type.Kind == schema.Null {
		return old.Type, nil
	}
	var candidates []schema.Type
	widened, canWiden := schema.Widen(old.Type, incoming.Type)
	involvesText := holdsText(old.Type) || holdsText(incoming.Type)
	if e.in.Exact && (canWiden && !incoming.Type.IsNested() || !canWiden && involvesText) {
		candidates = append(candidates, incoming.Type)
	}
	if canWiden {
		candidates = append(candidates, widened)
	}
	rows, err := e.draft.QueryFiles(ctx, e.session, e.draft.Files(), Read{Hidden: true})
	if err != nil {
		return schema.Type{}, err
	}
	for _, t := range candidates {
		ok, err := Survives(ctx, e.session, rows, old, t)
		if ok && !e.in.Rows.IsZero() {
			ok, err = Survives(ctx, e.session, e.in.Rows, incoming, t)
		}
		if ok || err != nil {
			return t, err
		}
	}
	values, err := engine.Count(ctx, e.session,
		sqlb.F("SELECT 1 FROM ($1) AS stored WHERE $2 IS NOT NULL LIMIT 1", rows, sqlb.Ident(old.Name)))
	if err != nil || values == 0 {
		e.allNull = append(e.allNull, old.Name)
		return incoming.Type, err
	}
	if e.in.OrText {
		return schema.Of(schema.String), nil
	}
	remedy := "cast it in columns, or rebuild the table with sync --full-refresh (for bronze, with --reread)"
	if !e.in.Exact {
		remedy = "cast it to one type in the columns of each stream that feeds the table, " +
			"and if that is not the stored type, run sync --full-refresh"
	}
	return schema.Type{}, typeConflict{fmt.Errorf("column %s is stored as %s but the new rows have %s, "+
		"and no type keeps the values of both; %s", old.Name, old.Type, incoming.Type, remedy)}
}

func holdsText(t schema.Type) bool { return strings.Contains(t.String(), "VARCHAR") }

// Survives reports whether every value of a column comes back equal from another type.
func Survives(ctx context.Context, s engine.Session, rows sqlb.SQL, column schema.Field, t schema.Type) (bool, error) {
	if alwaysFits(column.Type, t) {
		return true, nil
	}
	if column.Type.IsNested() != t.IsNested() || t.IsNested() && t.Kind != column.Type.Kind {
		return false, nil
	}
	value := sqlb.Ident(column.Name)
	back := sqlb.Convert(sqlb.Convert(value, column.Type, t), t, column.Type)
	changed, err := engine.Count(ctx, s, sqlb.F("SELECT 1 FROM ($1) AS stored WHERE NOT $2 LIMIT 1", rows, sqlb.Same(value, back)))
	if _, unconvertible := errors.AsType[engine.ValueError](err); unconvertible {
		return false, nil
	}
	return err == nil && changed == 0, err
}

// alwaysFits reports whether no value of one type can change in another.
func alwaysFits(from, to schema.Type) bool {
	switch {
	case from.Kind == schema.Null || from.Equal(to):
		return true
	case from.IsInteger() && to.IsInteger():
		return from.Kind <= to.Kind
	case from.Kind != to.Kind || !from.IsNested():
		return false
	case from.Kind == schema.Struct:
		return !slices.ContainsFunc(from.Fields, func(f schema.Field) bool {
			member, ok := to.Fields.Find(f.Name)
			return !ok || !alwaysFits(f.Type, member.Type)
		})
	}
	return alwaysFits(*from.Elem, *to.Elem) && (from.Key == nil || alwaysFits(*from.Key, *to.Key))
}
