package sqlparse

import (
	"slices"
	"strconv"

	"ingest/internal/engine/sqlb"
)

// Limit is LIMIT, with the OFFSET and the ORDER BY that go with it.
type Limit struct {
	Count, Offset int
	Order         []OrderKey
}

// OrderKey is an entry of ORDER BY: a Position in the select list, from 1, or All of its entries, or else a Value.
type OrderKey struct {
	Value     Value
	Position  int
	All       bool
	Direction sqlb.SQL
}

// SQL is the clauses.
func (l *Limit) SQL() sqlb.SQL {
	var order, offset sqlb.SQL
	if len(l.Order) > 0 {
		order = sqlb.F("ORDER BY $1", sqlb.List(sqlb.Each(l.Order, func(key OrderKey) sqlb.SQL {
			if key.Position > 0 {
				return sqlb.Join(" ", sqlb.Int(key.Position), key.Direction)
			}
			return sqlb.Join(" ", key.Value.SQL(), key.Direction)
		})...))
	}
	if l.Offset > 0 {
		offset = sqlb.F("OFFSET $1", sqlb.Int(l.Offset))
	}
	return sqlb.Join(" ", order, sqlb.F("LIMIT $1", sqlb.Int(l.Count)), offset)
}

// ordered applies the ORDER BY and LIMIT that follow a set operation, a bracket or DISTINCT.
func (h *shaper) ordered(relation Relation, clauses map[string]span, columns []Column) Relation {
	limit := h.limit(clauses, columns)
	if limit == nil && clauses["order"].empty() {
		return relation
	}
	from := []Source{{Relation: relation, Alias: sqlb.F("AS __ordered")}}
	return &Select{Columns: []Column{Everything()}, From: from, OrderBy: h.text(clauses["order"]), Limit: limit}
}

// followed reads what follows a set operation or a bracket.
func (h *shaper) followed(relation Relation, rest span, scope ctes) Relation {
	if !rest.empty() && !h.tokens[rest.from].is("order", "limit", "offset") {
		return h.unreadable(rest.from)
	}
	h.subqueries(rest, scope)
	return h.ordered(relation, h.clauses(rest), nil)
}

func (h *shaper) limit(clauses map[string]span, columns []Column) *Limit {
	if clauses["limit"].empty() && clauses["offset"].empty() && clauses["fetch"].empty() {
		return nil
	}
	limit := &Limit{Count: h.number(clauses["limit"])}
	if !clauses["offset"].empty() {
		limit.Offset = h.number(clauses["offset"])
	}
	if min(limit.Count, limit.Offset) < 0 {
		h.refuse("it has OFFSET or FETCH without LIMIT, or a LIMIT that is not a plain number")
	}
	for _, part := range h.tokens.split(clauses["order"]) {
		limit.Order = append(limit.Order, h.orderKey(part, columns))
	}
	return limit
}

// number reads a whole number of ordinary size, or gives -1.
func (h *shaper) number(part span) int {
	n, err := strconv.ParseInt(h.tokens.at(part.from).value, 10, 32)
	if err != nil || part.to != part.from+1 || h.tokens[part.from].kind != word {
		return -1
	}
	return int(n)
}

func (h *shaper) orderKey(part span, columns []Column) OrderKey {
	ts, body := h.tokens, part
	if ts.keyword(body.to-2, "nulls") && ts.at(body.to-1).is("first", "last") {
		body.to -= 2
	}
	if ts.keyword(body.to-1, "asc", "desc") {
		body.to--
	}
	direction := h.text(span{body.to, part.to})
	for ts[body.from].is("(") && ts.next(body.from) == body.to && !h.startsQuery(body.from) && len(ts.split(ts.inside(body.from))) == 1 {
		body = ts.inside(body.from)
	}
	key := OrderKey{Value: h.value(body), Position: max(0, h.number(body)), All: ts[body.from].is("all"), Direction: direction}
	if h.holds(body, ofClass("STAR")) && !key.All {
		h.refuse("it orders by * or COLUMNS")
	}
	i := slices.IndexFunc(columns, func(c Column) bool { return c.Value.Same(key.Value) })
	if key.Position == 0 && i >= 0 && len(key.Value.Column()) != 1 && !anyMany(columns[:i+1]) { // a bare name may be an alias
		key.Position = i + 1
	}
	return key
}
