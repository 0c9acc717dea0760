package sqlparse

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"ingest/internal/engine/sqlb"
)

// TableRef is one place where SQL reads a table or a named view.
type TableRef struct {
	// Layer is "" for a named view. Layer and Name are in lower case.
	Layer, Name string
	// Index is the reference's position among those of its text, from 0.
	Index int
	// At is the AT (VERSION => …) or AT (TIMESTAMP => …) clause, or nil.
	At *At
}

// At asks for a table as it was.
type At struct {
	// Unit is "VERSION" or "TIMESTAMP".
	Unit string
	// Value is an expression that reads no table.
	Value sqlb.SQL
}

// String is layer.table, or a view's bare name.
func (r TableRef) String() string {
	if r.Layer == "" {
		return r.Name
	}
	return r.Layer + "." + r.Name
}

// Resolver gives the SELECT that stands for a table.
type Resolver = func(TableRef) (sqlb.SQL, error)

type reference struct {
	TableRef
	name, at span
	// alias is the name that the subquery needs, or "" if the text gives it one.
	alias string
}

// Refs lists every reference, in the order written.
func (c *checked) Refs() []TableRef {
	refs := make([]TableRef, len(c.refs))
	for i, ref := range c.refs {
		refs[i] = ref.TableRef
	}
	return refs
}

// Tables lists what the SQL reads, once each: layer.table, or a view's bare name.
func (c *checked) Tables() []string {
	var tables []string
	for _, ref := range c.refs {
		if !slices.Contains(tables, ref.String()) {
			tables = append(tables, ref.String())
		}
	}
	return tables
}

func (c *checked) referenceAt(token int) *reference {
	for i := range c.refs {
		if c.refs[i].name.holds(token) {
			return &c.refs[i]
		}
	}
	return nil
}

func (c *checked) addReference(start int, aliased bool) error {
	parts, end := c.tokens.dotted(start)
	switch {
	case c.referenceAt(start) != nil: // DuckDB copies some parts of the tree, such as a named window
		return nil
	case len(parts) == 2 && strings.EqualFold(parts[0], liveSchema) && c.lenient:
		return c.errorAt(start, liveHint)
	case len(parts) <= 2 && !looksLikeFile(parts):
	case c.lenient:
		return nil
	default:
		return c.errorAt(start, `"`+strings.Join(parts, ".")+`" is not a table, which is written layer.table: `+declaredOnly)
	}
	ref := reference{name: span{start, end}}
	ref.Name = strings.ToLower(parts[len(parts)-1])
	if len(parts) == 2 {
		ref.Layer = strings.ToLower(parts[0])
	}
	if !aliased {
		ref.alias = parts[len(parts)-1]
	}
	if err := c.readAt(&ref); err != nil {
		return err
	}
	c.refs = append(c.refs, ref)
	return nil
}

// readAt reads the AT clause, which follows the alias.
func (c *checked) readAt(ref *reference) error {
	ts, i := c.tokens, ref.name.to
	if ref.alias == "" && !ts.at(ref.name.from-1).is(":") {
		if ts.at(i).is("as") {
			i++
		}
		i++
		if ts.at(i).is("(") {
			i = ts.next(i)
		}
	}
	if !ts.at(i).is("at") || !ts.at(i+1).is("(") {
		return nil
	}
	ref.at = span{i, ts.next(i + 1)}
	value := span{i + 5, ref.at.to - 1} // after AT ( unit = >
	if value.empty() || slices.ContainsFunc(ts[value.from:value.to], func(t token) bool { return t.kind == word && MayReadTables(t.value) }) {
		return c.errorAt(i, "AT takes a constant, as in AT (VERSION => 3)")
	}
	ref.At = &At{Unit: strings.ToUpper(ts[i+2].value), Value: c.render(value, edits{})}
	return nil
}

// arrange numbers the references, and rewrites layer.table.column for a subquery, which has no layer.
func (c *checked) arrange() {
	slices.SortFunc(c.refs, func(a, b reference) int { return a.name.from - b.name.from })
	c.fixed = edits{replace: map[int]edit{}, after: map[int]sqlb.SQL{}}
	for i := range c.refs {
		ref := &c.refs[i]
		ref.Index = i
		if ref.alias == "" || ref.Layer == "" {
			continue
		}
		long, short := c.qualifiers(ref.Layer, ref.Name), c.qualifiers(ref.Name)
		namesake := slices.ContainsFunc(c.refs, func(other reference) bool {
			return other.alias != "" && other.Name == ref.Name && other.Layer != ref.Layer
		})
		if namesake && (len(long) > 0 || len(short) == 0) {
			ref.alias = ref.String()
		}
		for _, start := range long {
			c.fixed.replace[start] = edit{start + 3, sqlb.Ident(ref.alias)}
		}
	}
}

// qualifiers finds the column references that start with these names.
func (c *checked) qualifiers(names ...string) (starts []int) {
	for i := range c.tokens {
		matches := !c.tokens.at(i - 1).is(".")
		for j, name := range names {
			t := c.tokens.at(i + 2*j)
			matches = matches && t.isName() && strings.EqualFold(t.value, name) && c.tokens.at(i+2*j+1).is(".")
		}
		if matches && c.referenceAt(i) == nil {
			starts = append(starts, i)
		}
	}
	return starts
}

// keepNames gives an alias to each select item whose text Bind changes, since DuckDB names a column after its text.
func (p *Parser) keepNames(ctx context.Context, c *checked) error {
	for i := range c.tokens {
		if !c.tokens[i].is("select") || c.tree == nil && !c.lenient {
			continue
		}
		for _, item := range c.tokens.split(c.selectList(i)) {
			if !c.changes(item) {
				continue
			}
			name, err := p.defaultName(ctx, c.slice(item))
			if err != nil {
				return err
			}
			if name != "" {
				c.fixed.after[item.to-1] = sqlb.F(" AS $1", sqlb.Ident(name))
			}
		}
	}
	return nil
}

func (c *checked) changes(part span) bool {
	return slices.ContainsFunc(c.refs, func(ref reference) bool { return part.holds(ref.name.from) }) ||
		slices.ContainsFunc(slices.Collect(maps.Keys(c.fixed.replace)), part.holds)
}

// defaultName is the name that DuckDB makes from a select item's text, or "" if it has a name of its own.
func (p *Parser) defaultName(ctx context.Context, item *source) (string, error) {
	tree, err := p.tree(ctx, item, 0, "SELECT ", "")
	if _, ok := errors.AsType[unparsed](err); ok {
		return "", nil
	}
	if err != nil {
		return "", err
	}
	items := tree.children("select_list")
	if len(items) != 1 || items[0].text("alias") != "" || items[0].class() == "COLUMN_REF" || items[0].find(ofClass("STAR")) != nil {
		return "", nil
	}
	text, err := p.db.Text(ctx, sqlb.F("SELECT json_deserialize_sql(json_serialize_sql($1))",
		sqlb.String("SELECT "+item.render(item.all(), edits{}).In(sqlb.DuckDB))))
	return strings.TrimPrefix(text, "SELECT "), err
}

// selectList is the items after the SELECT at i.
func (s *source) selectList(i int) span {
	ts := s.tokens
	i++
	if ts.at(i).is("distinct", "all") {
		i++
		if ts.at(i).is("on") {
			i = ts.next(i + 1)
		}
	}
	end := i
	for end < len(ts) && !ts[end].is(")") && !s.startsClause(end) {
		end = ts.next(end)
	}
	return span{i, end}
}

func (s *source) startsClause(i int) bool {
	ts := s.tokens
	switch {
	case ts.at(i).is("from"):
		return s.startsFrom(i)
	case ts.at(i).is("group", "order"):
		return ts.at(i + 1).is("by")
	case ts.at(i).is("except") && ts.at(i-1).is("*"), ts.at(i).is("window") && !ts.at(i+2).is("as"):
		return false
	}
	return ts.keyword(i, clauseWords...)
}

// edits change tokens as they are rendered. Both maps go by the index of a token.
type edits struct {
	replace map[int]edit
	after   map[int]sqlb.SQL
}

// edit puts sql in place of the tokens up to end.
type edit struct {
	end int
	sql sqlb.SQL
}

func (s *source) render(part span, e edits) sqlb.SQL {
	var duckdb, spark strings.Builder
	write := func(sql sqlb.SQL) {
		duckdb.WriteString(sql.In(sqlb.DuckDB))
		spark.WriteString(sql.In(sqlb.Spark))
	}
	for i := part.from; i < part.to; i++ {
		if i > part.from {
			write(sqlb.Checked(s.tokens[i].gap))
		}
		if change, ok := e.replace[i]; ok {
			write(change.sql)
			i = change.end - 1
		} else {
			duckdb.WriteString(s.tokens[i].duckdb)
			spark.WriteString(s.tokens[i].spark)
		}
		write(e.after[i])
	}
	return sqlb.Either("$1", "$2", sqlb.Checked(duckdb.String()), sqlb.Checked(spark.String()))
}

// Bind returns the SQL with each table replaced by the SELECT that resolve gives for it.
func (c *checked) Bind(resolve Resolver) (sqlb.SQL, error) {
	e, err := c.substitute(resolve)
	if err != nil {
		return sqlb.SQL{}, err
	}
	return c.render(c.all(), e), nil
}

func (c *checked) substitute(resolve Resolver) (edits, error) {
	e := edits{maps.Clone(c.fixed.replace), maps.Clone(c.fixed.after)}
	for _, ref := range c.refs {
		var query sqlb.SQL
		if resolve != nil {
			var err error
			if query, err = resolve(ref.TableRef); err != nil {
				return edits{}, err
			}
		}
		if query.IsZero() && !c.lenient {
			return edits{}, c.errorAt(ref.name.from, "the table "+ref.String()+" is not available here")
		}
		if !query.IsZero() {
			c.place(e, ref, query)
		}
	}
	return e, nil
}

func (c *checked) place(e edits, ref reference, query sqlb.SQL) {
	query = sqlb.F(" ($1) ", query)
	if ref.alias != "" {
		query = sqlb.F("$1AS $2 ", query, sqlb.Ident(ref.alias))
	}
	start := ref.name.from
	if c.takesTable(start - 1) {
		query = sqlb.F(" SELECT * FROM$1", query)
	}
	if c.tokens.keyword(start-1, "table", "only") {
		start--
	}
	e.replace[start] = edit{ref.name.to, query}
	if !ref.at.empty() {
		e.replace[ref.at.from] = edit{end: ref.at.to}
	}
}
