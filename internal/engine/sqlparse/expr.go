package sqlparse

import (
	"context"
	"errors"
	"strings"

	"ingest/internal/engine/sqlb"
)

// Expr is a condition or a value, computed from one row.
type Expr struct{ checked }

// Bind returns the expression, in brackets. resolve may be nil if it reads no table.
func (e *Expr) Bind(resolve Resolver) (sqlb.SQL, error) {
	sql, err := e.checked.Bind(resolve)
	if err != nil {
		return sqlb.SQL{}, err
	}
	return sqlb.F("($1)", sql), nil
}

// Expr checks a condition or a value.
func (p *Parser) Expr(ctx context.Context, text string, dialect sqlb.Dialect) (*Expr, error) {
	return cached(p, cacheKey{"expr", text, dialect}, func() (*Expr, error) {
		s, err := newSource(text, dialect)
		if err != nil {
			return nil, err
		}
		return p.expr(ctx, s)
	})
}

func (p *Parser) expr(ctx context.Context, s *source) (*Expr, error) {
	if err := s.oneExpression(); err != nil {
		return nil, err
	}
	// The brackets of the text are paired, so it cannot leave these.
	c, err := p.check(ctx, s, "SELECT (", ")")
	if err != nil {
		return nil, err
	}
	if c.tree != nil {
		c.tree = c.tree.children("select_list")[0]
	}
	return &Expr{c}, c.perRow()
}

func (s *source) oneExpression() error {
	ts := s.tokens
	if len(ts) > 1 && (ts[0].is("select", "with", "from") && !ts[1].is(".", "=", "<", ">", "is") || ts[0].is("values") && ts[1].is("(")) {
		return s.errorAt(0, "an expression is expected here, not a query; put a subquery in brackets")
	}
	for i := 0; i < len(ts); i = ts.next(i) {
		if ts[i].is(",") && (!s.spark() || !s.inTypeArguments(i)) {
			return s.errorAt(i, "one expression is expected here; join conditions with AND, and give each column an entry of its own")
		}
	}
	return nil
}

// inTypeArguments reports whether the token at i may be within Spark's MAP<…> or STRUCT<…>.
func (s *source) inTypeArguments(i int) bool {
	for j := range i {
		if s.tokens[j].is("map", "struct") && s.tokens[j+1].is("<") {
			return true
		}
	}
	return false
}

// perRow refuses what looks at several rows or makes several.
func (c *checked) perRow() error {
	const way = ", but this expression is computed for one row at a time; use a materialized_view, a streaming_table or gold"
	if n := c.tree.find(c.isAggregate); n != nil {
		return c.errorAt(c.tokenOf(n), strings.TrimSuffix(n.function(), "_star")+"() is an aggregate of many rows"+way)
	}
	if n := c.tree.find(ofClass("WINDOW")); n != nil {
		return c.errorAt(c.tokenOf(n), "a window function looks at many rows"+way)
	}
	if n := c.tree.find(c.isGenerator); n != nil {
		return c.errorAt(c.tokenOf(n), n.function()+"() makes many rows"+way)
	}
	if c.tree == nil && c.scanManyRows(c.all()) >= 0 {
		return c.errorAt(c.scanManyRows(c.all()), "this looks at many rows or makes many"+way)
	}
	return nil
}

// scanManyRows finds an aggregate, a window or a generator outside subqueries, or gives -1.
func (s *source) scanManyRows(level span) int {
	ts := s.tokens
	for i := level.from; i < level.to && !ts[level.from].is("select", "with"); i = ts.next(i) {
		name := strings.ToLower(ts[i].value)
		many := aggregates.has(name) || sparkGenerators.has(name) || name == "over" ||
			sparkAggregates.has(name) && !ts.at(i-1).is("like", "ilike")
		if ts[i].kind == word && ts.at(i+1).is("(") && many {
			return i
		}
		if ts[i].closedBy > 0 {
			if found := s.scanManyRows(ts.inside(i)); found >= 0 {
				return found
			}
		}
	}
	return -1
}

// Item is one entry of a row's `columns`. The embedded Expr is the entry without its alias.
type Item struct {
	*Expr
	// Alias is the name after AS, or "".
	Alias string
	// Column is set when the expression is just this column's name.
	Column string
	// Name is the name that DuckDB gives the result: the alias, the column, or one made from
	// the expression's text. It is "" when Star or Many is set.
	Name string
	// Star is set for *, with or without EXCLUDE, REPLACE and RENAME.
	Star *Star
	// Many is set for any other entry that may give several columns: COLUMNS(…), s.* or * LIKE ….
	Many bool
	// Each is, for an entry with COLUMNS(…), the entry without its alias.
	Each *Expr
	// Qualified is the parts of a name.*, whose name may be the table's or a struct's.
	Qualified *Star
	// Picks is set for * LIKE … and its kin, which only choose among the table's columns.
	Picks bool
}

// Star is the parts of a *.
type Star struct {
	Of      string
	Exclude []string
	Replace []Replacement
	Rename  []Renaming
}

// Replacement is `Expr AS Column` in a REPLACE list.
type Replacement struct {
	Column string
	Expr   *Expr
}

// Renaming is `From AS To` in a RENAME list.
type Renaming struct{ From, To string }

// Bind returns the expression without its alias. For Star or Many it returns the whole entry, to go in a select list as it is.
func (i *Item) Bind(resolve Resolver) (sqlb.SQL, error) {
	if i.Star != nil || i.Many {
		return i.checked.Bind(resolve)
	}
	return i.Expr.Bind(resolve)
}

// Item checks one entry of `columns`.
func (p *Parser) Item(ctx context.Context, text string, dialect sqlb.Dialect) (*Item, error) {
	return cached(p, cacheKey{"item", text, dialect}, func() (*Item, error) {
		s, err := newSource(text, dialect)
		if err != nil {
			return nil, err
		}
		return p.item(ctx, s)
	})
}

func (p *Parser) item(ctx context.Context, s *source) (*Item, error) {
	if err := s.oneExpression(); err != nil {
		return nil, err
	}
	if list := s.selectList(-1); list != s.all() {
		return nil, s.errorAt(list.to%len(s.tokens), "an entry of columns is one expression, with an optional AS name; "+
			"put a name that is a keyword in double quotes")
	}
	if s.tokens[0].is("*") && s.tokens.at(1).is("except") {
		s.tokens[1].duckdb = "EXCLUDE"
	}
	c, err := p.check(ctx, s, "SELECT ", "")
	if err != nil {
		return nil, err
	}
	if c.tree.child("sample") != nil || c.tree != nil && len(c.tree.list("select_list")) != 1 {
		return nil, s.errorAt(0, "an entry of columns is one expression, with an optional AS name")
	}
	if c.tree != nil {
		c.tree = c.tree.children("select_list")[0]
	}
	if c.tree.find(ofClass("STAR")) != nil {
		return p.starItem(ctx, c)
	}
	item, body := &Item{}, s.all()
	if last := len(s.tokens) - 1; c.tree.text("alias") != "" || c.tree == nil && s.tokens.at(last-1).is("as") {
		item.Alias, body = s.withoutAlias(body)
	}
	if item.Expr, err = p.expr(ctx, s.slice(body)); err != nil {
		return nil, err
	}
	parts := item.tree.texts("column_names")
	if len(parts) == 1 && item.volatile == "" {
		item.Column = parts[0]
	}
	switch {
	case item.Alias != "":
		item.Name = item.Alias
	case len(parts) > 0:
		item.Name = parts[len(parts)-1]
	case c.tree == nil:
		return nil, s.errorAt(0, "this column needs a name; add AS name")
	default:
		item.Name, err = p.defaultName(ctx, s.slice(body))
	}
	return item, err
}

// withoutAlias splits an item that is known to have an alias.
func (s *source) withoutAlias(item span) (alias string, body span) {
	ts := s.tokens
	if ts.at(item.from+1).is(":") && !ts.at(item.from+2).is(":") {
		return ts[item.from].value, span{item.from + 2, item.to}
	}
	body = span{item.from, item.to - 1}
	if ts.at(body.to - 1).is("as") {
		body.to--
	}
	return ts[item.to-1].value, body
}

func (p *Parser) starItem(ctx context.Context, c checked) (*Item, error) {
	item, n := &Item{Expr: &Expr{c}}, c.tree
	if err := c.perRow(); err != nil {
		return nil, err
	}
	if len(item.patterns()) > 0 {
		body := c.all()
		if n.text("alias") != "" {
			_, body = c.withoutAlias(body)
		}
		each, err := p.expr(ctx, c.slice(body))
		item.Many, item.Each = true, each
		return item, err
	}
	if n.class() != "STAR" || n.flag("columns") || len(n.list("qualified_exclude_list")) > 0 {
		item.Many, item.Picks = true, c.tokens[0].is("*") && n.class() != "STAR"
		return item, nil
	}
	if n.text("alias") != "" {
		return nil, errors.New("* cannot take a name; use * RENAME (old AS new)")
	}
	star := &Star{Of: n.text("relation_name"), Exclude: n.texts("exclude_list")}
	item.Many = star.Of != ""
	if item.Many {
		item.Qualified = star
	} else {
		item.Star = star
	}
	for _, entry := range n.children("rename_list") {
		star.Rename = append(star.Rename, Renaming{entry.child("key").text("column"), entry.text("value")})
	}
	for _, part := range c.replacements() {
		column, body := c.withoutAlias(part)
		expr, err := p.expr(ctx, c.slice(body))
		if err != nil {
			return nil, err
		}
		star.Replace = append(star.Replace, Replacement{column, expr})
	}
	return item, nil
}

// replacements are the entries of the REPLACE list of a star that is the whole text.
func (s *source) replacements() []span {
	ts := s.tokens
	for i := 0; i < len(ts); i = ts.next(i) {
		if !ts[i].is("replace") || ts.at(i-1).is("exclude") {
			continue
		}
		if after := ts.at(ts.next(i + 1)); ts.at(i+1).is("(") && (after.kind == noToken || after.is("rename")) {
			return ts.split(ts.inside(i + 1))
		}
		for end := i + 1; end < len(ts); end = ts.next(end) {
			if ts[end].is("as") {
				return []span{{i + 1, end + 2}}
			}
		}
	}
	return nil
}
