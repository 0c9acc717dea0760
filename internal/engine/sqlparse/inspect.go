package sqlparse

import (
	"fmt"
	"slices"
	"strings"

	"ingest/internal/engine/schema"
)

const declaredOnly = "a stream's SQL reads declared tables only; to bring in a file, add a stream with it as the source"

// checked is SQL that passed the guard, and what it refers to.
type checked struct {
	*source
	lenient  bool
	tree     node // nil if DuckDB cannot parse the text
	refs     []reference
	columns  []string
	volatile string
	untried  bool // TRY() would refuse it
	// fixed are the edits that every Bind makes.
	fixed edits
}

// Columns lists the names in column references, once each. Of a.b it lists both: without the
// tables, a struct's member cannot be told from a table's column.
func (c *checked) Columns() []string { return slices.Clone(c.columns) }

// Volatile says why the same tables may give another result next time, or is "".
func (c *checked) Volatile() string { return c.volatile }

// CanTry reports whether DuckDB's TRY() accepts the expression.
func (c *checked) CanTry() bool { return !c.untried }

// inspect guards and records a node and all below it. ctes are the WITH names in scope.
func (c *checked) inspect(n node, ctes []string) (err error) {
	for _, entry := range n.ctes() {
		if err := c.inspect(entry.child("value"), ctes); err != nil {
			return err
		}
		ctes = append(slices.Clip(ctes), fold(entry.text("key")))
	}
	if err := c.guard(n); err != nil {
		return err
	}
	c.record(n)
	if n.kind() == "BASE_TABLE" {
		if err := c.baseTable(n, ctes); err != nil {
			return err
		}
	}
	n.members(func(key string, member node) {
		switch {
		case err != nil, key == "cte_map":
		case key == "right" && n.kind() == "RECURSIVE_CTE_NODE":
			err = c.inspect(member, append(slices.Clip(ctes), fold(n.text("cte_name"))))
		default:
			err = c.inspect(member, ctes)
		}
	})
	return err
}

func (c *checked) guard(n node) error {
	switch {
	case n.class() == "PARAMETER":
		return c.errorAt(c.tokenOf(n), "parameters such as ? and $1 have no value here; write the value, or use ${name} with vars")
	case n.kind() == "TABLE_FUNCTION":
		return c.guardTableFunction(n.child("function").function(), c.tokenOf(n))
	case c.lenient:
		return nil
	case n.kind() == "SHOW_REF":
		return fmt.Errorf("DESCRIBE, SHOW and SUMMARIZE are not allowed in a stream's SQL; run them with `ingest query`")
	case n.class() == "FUNCTION":
		return c.guardFunction(n.function(), c.tokenOf(n))
	}
	return nil
}

func (c *checked) guardFunction(name string, token int) error {
	if !c.lenient && forbiddenFunctions.has(name) {
		return c.errorAt(token, name+"() is not allowed: a stream's SQL reads declared tables only, not settings or the environment")
	}
	return nil
}

func (c *checked) guardTableFunction(name string, token int) error {
	switch {
	case name == "stream":
		return c.errorAt(token, streamHint)
	case c.lenient, tableFunctions.has(name), c.spark() && sparkGenerators.has(name):
		return nil
	case sparkGenerators.has(name):
		return c.errorAt(token, spelling(name))
	}
	return c.errorAt(token, "the table function "+name+"() is not allowed: "+declaredOnly)
}

func (c *checked) record(n node) {
	if n.child("sample") != nil {
		c.noteVolatile("it takes a random sample")
	}
	switch n.class() {
	case "SUBQUERY":
		c.untried = true
	case "FUNCTION", "WINDOW":
		arguments := len(n.list("children"))
		if schema := n.text("schema"); schema != "" && schema != "main" { // x.f() is f(x)
			arguments++
			c.noteColumn(schema)
			c.noteColumn(n.text("catalog"))
		}
		c.noteCall(n.function(), arguments)
	case "COLUMN_REF":
		parts := n.texts("column_names")
		if len(parts) == 1 && clockWords.has(strings.ToLower(parts[0])) {
			c.noteVolatile("it uses the clock (" + strings.ToLower(parts[0]) + ")")
		}
		for _, part := range parts {
			c.noteColumn(part)
		}
	}
}

func (c *checked) noteCall(function string, arguments int) {
	c.noteVolatile(volatility(function, arguments))
	c.untried = c.untried || randomFunctions.has(function) || function == "error"
}

func (c *checked) noteVolatile(reason string) {
	if c.volatile == "" {
		c.volatile = reason
	}
}

func (c *checked) noteColumn(name string) {
	if name != "" && !schema.HasName(c.columns, name) {
		c.columns = append(c.columns, name)
	}
}

func (c *checked) baseTable(n node, ctes []string) error {
	parts := slices.DeleteFunc([]string{n.text("catalog_name"), n.text("schema_name"), n.text("table_name")},
		func(part string) bool { return part == "" })
	if len(parts) == 1 && slices.Contains(ctes, fold(parts[0])) && !looksLikeFile(parts) {
		return nil
	}
	start := c.tokenOf(n)
	if start < 0 { // the operand of DESCRIBE or TABLE has no place in the tree
		start = c.operand(parts)
	}
	if c.tokens.at(start + 1).is(":") { // alias: table
		start += 2
	}
	if written, _ := c.tokens.dotted(start); !slices.Equal(written, parts) || len(parts) == 0 {
		if c.lenient {
			return nil
		}
		return c.errorAt(start, fmt.Sprintf("%q is not a table: %s", strings.Join(parts, "."), declaredOnly))
	}
	return c.addReference(start, n.text("alias") != "")
}

// operand finds a table's name after a word that takes one in place of a query.
func (c *checked) operand(parts []string) int {
	for i := range c.tokens {
		written, _ := c.tokens.dotted(i + 1)
		if c.takesTable(i) && slices.Equal(written, parts) && c.referenceAt(i+1) == nil {
			return i + 1
		}
	}
	return -1
}

func (s *source) takesTable(i int) bool {
	return s.tokens.keyword(i, "table", "describe", "desc", "show", "summarize")
}

func looksLikeFile(parts []string) bool { return strings.ContainsAny(strings.Join(parts, ""), `./\*:`) }

// fold ignores case as DuckDB does, in ASCII only. A name that we took for a WITH query and DuckDB did not would go unguarded.
func fold(name string) string {
	return strings.Map(func(r rune) rune {
		if r >= 'A' && r <= 'Z' {
			return r - 'A' + 'a'
		}
		return r
	}, name)
}
