package refresh

import (
	"slices"

	"ingest/internal/engine/sqlb"
	"ingest/internal/engine/sqlparse"
)

// distinct counts each row: it is there while its count is not 0.
func (p *plan) distinct(of sqlparse.Relation) sqlparse.Relation {
	return p.tally(of, fields(p.columnsOf(of)).Names())
}

// tally groups a relation by its first columns, which it gives these names, and sums the others.
func (p *plan) tally(of sqlparse.Relation, names []string, summed ...string) sqlparse.Relation {
	plain := numbered("__row", len(names))
	s := &sqlparse.Select{Grouped: true, From: over(of, "repeated", slices.Concat(plain, summed)...)}
	for i, name := range names {
		s.Keys, s.Columns = append(s.Keys, sqlparse.Named(plain[i])), append(s.Columns, column(sqlparse.Named(plain[i]), name))
	}
	for _, name := range summed {
		call := &sqlparse.Aggregate{Function: "count", Simple: true, Argument: sqlparse.Named(name)}
		s.Columns = append(s.Columns, column(sqlparse.Value{Parts: []sqlparse.Part{{Aggregate: call}}}, name+"_rows"))
	}
	if merged := p.merged(&scope{plan: p, query: s}, merging); merged != nil {
		return merged
	}
	return p.refuse("the columns of its DISTINCT, EXCEPT or INTERSECT cannot be counted")
}

// compared counts each row on both sides of EXCEPT or INTERSECT. The two counts say how often the result has it.
func (p *plan) compared(c *sqlparse.Comparison) sqlparse.Relation {
	names := fields(p.columnsOf(c)).Names()
	plain := numbered("__row", len(names))
	side := func(relation sqlparse.Relation, marks sqlb.SQL) sqlparse.Relation {
		columns := []sqlparse.Column{sqlparse.Everything(), {SQL: marks, Many: true}}
		return &sqlparse.Select{Columns: columns, From: over(p.linear(relation), "side", plain...)}
	}
	both := &sqlparse.Union{Left: side(c.Left, sqlb.F("1 AS a, NULL AS b")), Right: side(c.Right, sqlb.F("NULL AS a, 1 AS b"))}
	times := sqlb.F("least(__left_rows, __right_rows)")
	if c.Except && c.All {
		times = sqlb.F("__left_rows - __right_rows")
	} else if c.Except {
		times = sqlb.F("CASE WHEN __right_rows = 0 THEN 1 END")
	}
	result := &sqlparse.Select{From: over(p.tally(both, plain, "__left", "__right"), "counts"), Where: constant(sqlb.F("$1 > 0", times))}
	if c.All {
		result.Columns = []sqlparse.Column{sqlparse.Everything(), {SQL: sqlb.As(sqlb.Copies(times), "__copy"), Generates: true}}
		result = &sqlparse.Select{From: over(result, "copies")}
	}
	for i, name := range names {
		result.Columns = append(result.Columns, column(sqlparse.Named(plain[i]), name))
	}
	return result
}
