package controltable

import (
	"fmt"
	"slices"
	"strings"

	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/engine/sqlparse"
	"ingest/internal/metadata"
)

// This file turns a statement's column list, and the columns that AUTO CDC names, into a row's select list.

// listed returns the columns that the query must give. The bounds of a version come from SEQUENCE BY.
func (b *rowBuilder) listed() []sqlparse.ColumnDefinition {
	return slices.DeleteFunc(slices.Clone(b.table.Columns), func(c sqlparse.ColumnDefinition) bool { return b.isBound(c) })
}

func (b *rowBuilder) isBound(c sqlparse.ColumnDefinition) bool {
	return b.Changes != nil && schema.HasName([]string{"__START_AT", "__END_AT"}, c.Name.Text)
}

// inOrder returns a query whose columns have the listed names. They go by name if the query shows them all, and else by position.
func (b *rowBuilder) inOrder(sql metadata.Value) metadata.Value {
	var names, quoted []string
	for _, column := range b.listed() {
		if column.Generated == "" {
			names, quoted = append(names, column.Name.Text), append(quoted, b.ident(column.Name.Text))
		}
	}
	given := b.Query.Names
	missing := slices.IndexFunc(names, func(name string) bool { return !schema.HasName(given, name) })
	extra := slices.IndexFunc(given, func(name string) bool { return !schema.HasName(names, name) })
	switch {
	case given == nil, extra < 0 && (missing < 0 || b.Kind == sqlparse.NamedFlow):
	case len(given) == len(names) && b.Kind != sqlparse.NamedFlow:
		sql.Text = fmt.Sprintf("SELECT * FROM (%s) AS listed(%s)", sql.Text, strings.Join(quoted, ", "))
	case extra >= 0:
		b.fail(sql.At, "the query's column %d (%q) is not in the column list of %s; list it, or leave it out",
			extra+1, given[extra], b.table.Name)
	default:
		b.fail(sql.At, "the query does not give the column %s, which is in the column list of %s", names[missing], b.table.Name)
	}
	return sql
}

// cast gives a value a listed type. A fraction is an error in a column of whole numbers: the engines would each change it in their own way.
func (b *rowBuilder) cast(value string, c sqlparse.ColumnDefinition) string {
	if c.Type == nil {
		return value
	}
	if c.Type.Kind >= schema.Int8 && c.Type.Kind <= schema.Int64 {
		message := sqlb.String("the column " + c.Name.Text + " is listed as " + c.Type.String() + ", and has a fraction; round it in the query")
		fail := sqlb.Either("error($1)", "raise_error($1)", message).In(b.script.Dialect())
		value = fmt.Sprintf("CASE WHEN TRY_CAST(CAST(%s AS STRING) AS DOUBLE) %% 1 <> 0 THEN %s ELSE %[1]s END", value, fail)
	}
	return fmt.Sprintf("CAST(%s AS %s)", value, sqlb.Type(*c.Type).In(b.script.Dialect()))
}

// typed returns the select list that gives the listed columns, and makes their types the table's contract.
func (b *rowBuilder) typed(isAbsent func(name string) bool) (items []metadata.Value) {
	var taken []string
	for _, c := range b.listed() {
		name, at := c.Name.Text, b.borrowed(c.Name).At
		var value string
		switch {
		case c.Generated != "":
			value = b.cast("("+c.Generated+")", c)
		case isAbsent(name) && c.Type != nil:
			value = sqlb.Null(*c.Type).In(b.script.Dialect())
		case isAbsent(name):
			value = "NULL"
		case c.Type != nil && b.loadsItself() && b.Query.IsCopy() && b.row.Index("sql") < 0 && !schema.HasName(b.row.Get("schema").Keys(), name):
			// As a hint, the type has a value that does not fit rescued.
			b.put("schema", name, textAt(at, c.Type.String()))
			value = b.ident(name)
		default:
			value = b.cast(b.ident(name), c)
		}
		if value != b.ident(name) {
			value += " AS " + b.ident(name)
		}
		items = append(items, textAt(at, value))
		if c.Type != nil {
			b.put("contract", name, textAt(at, c.Type.String()))
		}
		if c.Generated == "" {
			taken = append(taken, b.ident(name))
		}
	}
	// Which columns a * gives shows only when it runs. Those that the list lacks are kept, since nothing says to leave them out.
	if b.Query.Names == nil && (b.Changes == nil || b.Changes.Stored.IsEmpty()) {
		rest := "*"
		if taken != nil {
			rest = fmt.Sprintf("* %s (%s)", sqlb.Either("EXCLUDE", "EXCEPT").In(b.script.Dialect()), strings.Join(taken, ", "))
		}
		items = append(items, textAt(b.Name.At, rest))
	}
	return items
}

// viewQuery puts a view's column list, and the constraints of one that is not stored, around its query.
func (b *rowBuilder) viewQuery(sql metadata.Value) metadata.Value {
	if len(b.Columns) > 0 {
		items := b.typed(func(string) bool { return false })
		sql.Text = fmt.Sprintf("SELECT %s FROM (%s) AS query", strings.Join(texts(metadata.Value{Items: items}), ", "), b.inOrder(sql).Text)
	}
	if b.Kind != sqlparse.NamedView || b.row.Index("expectations") < 0 {
		return sql
	}
	var conditions []string
	for _, rule := range b.row.Get("expectations").Items {
		if rule.Get("action").Text != "drop" {
			b.fail(rule.At, "the constraint %s is not supported on a view, which never runs by itself and can only DROP ROW; "+
				"put it on a table, which may be PRIVATE", rule.Get("name").Text)
		}
		conditions = append(conditions, "("+rule.Get("expr").Text+")")
	}
	b.row = b.row.Without("expectations")
	sql.Text = fmt.Sprintf("SELECT * FROM (%s) AS query WHERE %s", sql.Text, strings.Join(conditions, " AND "))
	return sql
}

// project sets the columns of a streaming table that lists them, or that AUTO CDC writes.
func (b *rowBuilder) project() {
	var stored []string
	if b.Changes != nil && !b.Changes.Stored.IsEmpty() {
		stored = texts(b.Changes.Stored)
	}
	switch excepted := texts(b.row.Get("except_columns")); {
	case len(b.listed()) > 0:
		if b.row.Index("sql") >= 0 {
			b.row = b.row.With("sql", b.inOrder(b.row.Get("sql")))
		}
		b.add("columns", b.typed(func(name string) bool {
			return stored != nil && !schema.HasName(stored, name) ||
				b.Kind == sqlparse.NamedFlow && b.Query.Names != nil && !schema.HasName(b.Query.Names, name)
		})...)
		var names []string
		for _, c := range b.listed() {
			names = append(names, c.Name.Text)
		}
		if i := slices.IndexFunc(stored, func(name string) bool { return !schema.HasName(names, name) }); i >= 0 {
			b.fail(b.Changes.Stored.Items[i].At, "%s is not in the column list of %s", stored[i], b.table.Name)
		}
		if i := slices.IndexFunc(excepted, func(name string) bool { return schema.HasName(names, name) }); i >= 0 {
			b.fail(b.row.Get("except_columns").Items[i].At, "%s is in the column list of %s, and COLUMNS leaves it out; remove one of the two",
				excepted[i], b.table.Name)
		}
		if stored != nil {
			stored = names
		}
	case stored != nil:
		for _, name := range b.Changes.Stored.Items {
			b.add("columns", textAt(name.At, b.ident(name.Text)))
		}
	}
	if b.Changes != nil {
		b.events(stored)
	}
}

// events adds what orders and tells apart the events of AUTO CDC. If only some columns are stored, it is computed beside them.
func (b *rowBuilder) events(stored []string) {
	unstored := func(v metadata.Value, name string) metadata.Value {
		if b.row.Index("columns") < 0 {
			b.add("columns", textAt(v.At, "*"))
		}
		v.Text += " AS " + name
		b.add("columns", v)
		b.add("except_columns", textAt(v.At, name))
		return textAt(v.At, name)
	}
	bound := slices.IndexFunc(b.table.Columns, b.isBound)
	if bound >= 0 && b.row.Get("scd_type").Text != "2" {
		b.fail(b.Name.At, "%s lists %s, which only STORED AS SCD TYPE 2 gives", b.table.Name, b.table.Columns[bound].Name.Text)
	}
	for i, term := range b.Changes.Sequence {
		isConverted := bound >= 0 && len(b.Changes.Sequence) == 1
		if isConverted {
			term.SQL.Text = b.cast("("+term.SQL.Text+")", b.table.Columns[bound])
		}
		switch {
		case term.Column != "" && !isConverted && (stored == nil || schema.HasName(stored, term.Column)):
			b.add("sequence_by", textAt(term.SQL.At, term.Column))
		case term.Column != "" && !isConverted:
			b.add("columns", term.SQL)
			b.add("except_columns", textAt(term.SQL.At, term.Column))
			b.add("sequence_by", textAt(term.SQL.At, term.Column))
		default:
			b.add("sequence_by", unstored(term.SQL, fmt.Sprintf("_sequence_%d", i+1)))
		}
	}
	if stored == nil {
		return
	}
	for _, key := range b.row.Get("cdc_keys").Items {
		if !schema.HasName(stored, key.Text) {
			b.fail(key.At, "%s is one of KEYS, and a key must be stored; list it among the columns", key.Text)
		}
	}
	for _, field := range []string{"apply_as_deletes", "apply_as_truncates"} {
		if condition := b.row.Get(field); !condition.IsEmpty() {
			b.row = b.row.With(field, unstored(condition, "_"+field))
		}
	}
}
