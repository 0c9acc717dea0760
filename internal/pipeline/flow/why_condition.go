package flow

import (
	"context"
	"slices"
	"strings"

	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/engine/sqlparse"
	"ingest/internal/pipeline"
)

// Condition is the one that was asked, with its columns under the names that they have in one table.
type Condition struct {
	expr *sqlparse.Expr
	// paths has, for each of the expression's roots, the column that stands for it, and any members below that.
	paths [][]string
	sql   sqlb.SQL
}

func newCondition(expr *sqlparse.Expr) (c Condition, err error) {
	roots, _ := expr.Roots()
	for _, root := range roots {
		c.paths = append(c.paths, []string{root})
	}
	c.expr = expr
	c.sql, err = expr.Bind(nil)
	return c, err
}

func (c Condition) String() string { return c.sql.In(sqlb.DuckDB) }

// holds is the condition itself. A value that it cannot be computed for does not meet it.
func (c Condition) holds() sqlb.SQL { return sqlb.F("coalesce($1, FALSE)", sqlb.Try(c.sql)) }

func (c Condition) columns() (dotted []string) {
	for _, path := range c.paths {
		dotted = append(dotted, strings.Join(path, "."))
	}
	return dotted
}

// values selects what the condition reads.
func (c Condition) values() []sqlb.SQL {
	return sqlb.Each(c.paths, func(path []string) sqlb.SQL {
		value := sqlb.Ident(path[0])
		for _, member := range path[1:] {
			value = sqlb.F("$1.$2", value, sqlb.Ident(member))
		}
		return value
	})
}

// names returns those of the columns and members that it reads.
func (c Condition) names() (names []string) {
	roots, _ := c.expr.Roots()
	isRoot := func(name string) bool { return slices.Contains(roots, strings.ToLower(name)) }
	return slices.Concat(slices.Concat(c.paths...), slices.DeleteFunc(c.expr.Columns(), isRoot))
}

// at returns the condition for other paths.
func (c Condition) at(paths [][]string) (moved Condition, err error) {
	moved, renamed := Condition{expr: c.expr, paths: paths}, map[string]sqlb.SQL{}
	roots, _ := c.expr.Roots()
	for i, value := range moved.values() {
		if !strings.EqualFold(strings.Join(paths[i], "."), roots[i]) {
			renamed[roots[i]] = value
		}
	}
	moved.sql, err = c.expr.Renamed(renamed).Bind(nil)
	return moved, err
}

// Passage leads from a flow's table to one that the flow reads.
type Passage struct {
	From      pipeline.Table
	Condition Condition
	// isWhole is set if the flow's table has all of the condition's columns.
	isWhole bool
}

// Passages returns the tables to which the condition can be carried: those from which a flow takes its columns unchanged.
// A name that the flow's table lacks is taken to be theirs. A name that only looks the same is never followed.
func (q *Inquest) Passages(ctx context.Context, f *pipeline.Flow) (passages []Passage, err error) {
	columnsOf := func(name string) (columns schema.Schema) {
		if table, ok := q.env.Graph.Find(name); ok {
			_, columns, _ = q.env.Rows(ctx, q.s, table) // without any, the SQL's own words count
		}
		return columns
	}
	outputs, isKnown := q.outputsOf(ctx, f, columnsOf)
	if _, isComplete := q.Condition.expr.Roots(); !isKnown || !isComplete && (f.Query != nil || len(f.Rules().Columns) > 0) {
		return nil, nil
	}
	for _, input := range f.Inputs {
		paths, carried, ok := carry(q.Condition.paths, outputs, input.String(), columnsOf(input.String()))
		// In its other inputs, a refine flow only looks values up.
		if !ok || carried == 0 && f.Refine != nil && input != f.From {
			continue
		}
		passage := Passage{From: input, isWhole: carried > 0 && carried == len(paths)}
		if passage.Condition, err = q.Condition.at(paths); err != nil {
			return nil, err
		}
		passages = append(passages, passage)
	}
	return passages, nil
}

// carry turns paths in a flow's outputs into paths in one of its inputs, and counts those that the outputs have.
func carry(paths [][]string, outputs []sqlparse.Output, table string, columns schema.Schema) (moved [][]string, carried int, ok bool) {
	for _, path := range paths {
		output, isOutput := sqlparse.Find(outputs, strings.Join(path, "."))
		origins := slices.DeleteFunc(slices.Clone(output.From), func(o sqlparse.Origin) bool { return !strings.EqualFold(o.Table, table) })
		switch {
		case !isOutput:
			moved = append(moved, path)
			continue
		case !output.IsCopy || len(origins) != 1:
			return nil, 0, false
		case columns.Has(origins[0].Column):
			moved = append(moved, []string{origins[0].Column})
		default:
			moved = append(moved, strings.Split(origins[0].Column, "."))
		}
		carried++
	}
	return moved, carried, true
}

// outputsOf traces the columns of a flow's table through its SQL and its `columns`. It is false if some cannot be named.
func (q *Inquest) outputsOf(ctx context.Context, f *pipeline.Flow, columnsOf sqlparse.ColumnsOf) ([]sqlparse.Output, bool) {
	var outputs []sqlparse.Output
	switch {
	case len(f.Problems) > 0 || f.Load != nil:
		return nil, false
	case f.Query == nil:
		outputs = sqlparse.Stored(f.From.String(), columnsOf(f.From.String()))
	default:
		outputs = f.Query.Lineage(columnsOf)
	}
	if len(outputs) == 0 && f.Dialect() != sqlb.DuckDB {
		return nil, false
	}
	if texts := f.Rules().Columns; len(texts) > 0 {
		arrived := outputs
		outputs = nil
		for _, text := range texts {
			item, err := q.env.Parser.Item(ctx, text, f.Dialect())
			if err != nil {
				return nil, false
			}
			outputs = slices.Concat(item.Lineage(arrived, columnsOf), outputs)
		}
		outputs = append(outputs, arrived...) // a name that the table lacks means what arrived under it
	}
	return outputs, !slices.ContainsFunc(outputs, func(o sqlparse.Output) bool { return o.IsOpen })
}
