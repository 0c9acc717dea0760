package sqlparse

import (
	"slices"
	"strings"

	"ingest/internal/engine/sqlb"
)

// Test is a part of a condition between its ANDs, ORs and NOTs.
type Test struct {
	Value sqlb.SQL
	// Reads are the names in it, as Columns lists them.
	Reads []string
}

// BindInDoubt returns a condition that holds wherever e would, if each test that cannot be judged came out in the row's favour.
// unknown gives the condition under which a test cannot be judged, or nothing if it always can.
func (e *Expr) BindInDoubt(resolve Resolver, unknown func(Test) sqlb.SQL) (sqlb.SQL, error) {
	bound, err := e.substitute(resolve)
	if err != nil {
		return sqlb.SQL{}, err
	}
	var build func(part span, negated bool) sqlb.SQL
	build = func(part span, negated bool) sqlb.SQL {
		each := func(parts []span) []sqlb.SQL {
			return sqlb.Each(parts, func(inner span) sqlb.SQL { return build(inner, negated) })
		}
		ts := e.tokens
		alternatives, terms := ts.operands(part, "or"), ts.operands(part, "and")
		switch first := ts[part.from]; {
		case len(alternatives) > 1:
			return sqlb.Or(each(alternatives)...)
		case len(terms) > 1:
			return sqlb.And(each(terms)...)
		case first.is("not"):
			return sqlb.F("(NOT $1)", build(span{part.from + 1, part.to}, !negated))
		case first.is("(") && first.closedBy == part.to-1 && !ts.at(part.from+1).is("select", "with", "from", "values", "table"):
			return build(ts.inside(part.from), negated)
		}
		test := Test{Value: sqlb.F("CAST(($1) AS BOOLEAN)", e.render(part, bound)), Reads: e.namesIn(part)}
		doubt, favour := unknown(test), sqlb.F("TRUE")
		if doubt.IsZero() {
			return test.Value
		}
		if negated {
			favour = sqlb.F("FALSE")
		}
		return sqlb.F("CASE WHEN $1 THEN $2 ELSE $3 END", doubt, favour, test.Value)
	}
	return build(e.all(), false), nil
}

// namesIn returns those of the expression's columns that a part of it names, as written or as edited.
func (e *Expr) namesIn(part span) []string {
	edited := e.render(part, e.fixed).In(sqlb.DuckDB)
	return slices.DeleteFunc(e.Columns(), func(name string) bool {
		isNamed := func(t token) bool { return t.isName() && strings.EqualFold(t.value, name) }
		return !slices.ContainsFunc(e.tokens[part.from:part.to], isNamed) && !strings.Contains(edited, sqlb.Ident(name).In(sqlb.DuckDB))
	})
}
