package sqlparse

import (
	"slices"
	"strings"

	"ingest/internal/engine/sqlb"
)

// Relation is a query in the form that incremental refresh works on, with WITH queries and
// named views inlined: a *Table, a *Fixed, a *Union, a *Comparison, a *Distinct or a *Select.
type Relation interface{ relation() }

// Table is a stored table, by its name layer.table.
type Table struct{ Name string }

// Fixed is a query that reads no table, unless in a slot.
type Fixed struct{ SQL sqlb.SQL }

// Union is UNION ALL.
type Union struct {
	Left, Right Relation
	ByName      bool
}

// Comparison is INTERSECT, or EXCEPT.
type Comparison struct {
	Left, Right Relation
	Except, All bool
}

// Distinct is the different rows of a relation.
type Distinct struct{ Of Relation }

// Select is one SELECT. A clause that it lacks is the zero value.
type Select struct {
	// DistinctOn goes with OrderBy, which otherwise only says that the user asked for an order.
	DistinctOn []Value
	Columns    []Column
	From       []Source
	Where      Value
	// Grouped is set for any aggregation. GroupBy is the clause as written, and Keys is what it
	// lists, with positions replaced. With GroupByAll the keys follow from Columns.
	Grouped, GroupByAll bool
	GroupBy             sqlb.SQL
	Keys                []Value
	// Sets is nil without ROLLUP, CUBE and GROUPING SETS. Otherwise it is the text of GroupBy before, between and after the Keys.
	Sets            []sqlb.SQL
	Having, Qualify Value
	// Partitions has the PARTITION BY list of each window function.
	Partitions [][]Value
	Windows    Value
	OrderBy    sqlb.SQL
	Limit      *Limit
}

func (*Table) relation()      {}
func (*Fixed) relation()      {}
func (*Union) relation()      {}
func (*Comparison) relation() {}
func (*Distinct) relation()   {}
func (*Select) relation()     {}

// Column is an entry of a select list.
type Column struct {
	// SQL is the whole entry; Value lacks the alias.
	SQL   sqlb.SQL
	Value Value
	Alias string
	// Many is set if the entry may give several columns. Star is set if it is just * or Qualifier.*.
	Many, Star bool
	Qualifier  string
	// Generates is set if the entry makes several rows of one.
	Generates bool
}

// Name is the alias, or the name of a bare column, or "".
func (c Column) Name() string {
	if ref := c.Value.Column(); c.Alias == "" && ref != nil {
		return ref[len(ref)-1]
	}
	return c.Alias
}

// Source is an entry of a FROM clause.
type Source struct {
	// Join is the words before the entry, such as "," or LEFT JOIN.
	Join  sqlb.SQL
	Kind  JoinKind
	Comma bool
	// Relation is nil for a table function, whose text is Call.
	Relation Relation
	Call     sqlb.SQL
	// Alias is the text after the entry, and Name the name that it gives. Renames is set if it names columns too.
	Alias   sqlb.SQL
	Name    string
	Renames bool
	// On is the condition after ON, and Using the names after USING.
	On    Value
	Using []string
	// Unmatched and Partners are for the planner, of an outer join: the source's rows that
	// have no partner, and an anti join that finds the other side's.
	Unmatched Relation
	Partners  *Source
}

// JoinKind is how a source joins those before it.
type JoinKind uint8

// The kinds of join. A comma and CROSS JOIN are inner joins.
const (
	InnerJoin JoinKind = iota
	LeftJoin
	RightJoin
	FullJoin
	SemiJoin
	AntiJoin
)

// Condition is the ON or USING clause.
func (s Source) Condition() sqlb.SQL {
	switch {
	case s.Using != nil:
		return sqlb.F("USING ($1)", sqlb.Idents(s.Using...))
	case len(s.On.Parts) > 0:
		return sqlb.F("ON $1", s.On.SQL())
	}
	return sqlb.SQL{}
}

// Value is an expression, cut at its column references and aggregates.
type Value struct {
	Parts []Part
	// Bucket is set if the value is a time bucket of its one column, so that it never falls as the column rises.
	Bucket bool
	// Hidden is set if the text refers to columns that are not among the Parts.
	Hidden bool
	// And is set for the condition after WHERE or ON.
	And []Conjunct
}

// Part is a piece of an expression's text. Column or Aggregate is set if the piece is one, and Over if it is that word.
type Part struct {
	SQL       sqlb.SQL
	Column    []string
	Aggregate *Aggregate
	Over      bool
	// Edge is set for a bracket, a comma or a word that no expression reaches past, unless it holds both brackets.
	Edge bool
}

// Aggregate is a call of an aggregate function.
type Aggregate struct {
	// Function is in lower case, and count_star for count(*).
	Function string
	// Simple is set for a call with at most one argument, and no ORDER BY.
	// Only then are Argument and Filter set.
	Simple, Distinct bool
	Argument, Filter Value
	// Call is the whole text, cut at its column references.
	Call Value
}

// Text is a value of one piece.
func Text(sql sqlb.SQL) Value { return Value{Parts: []Part{{SQL: sql}}, Hidden: true} }

// Named is a value that is a column.
func Named(name string) Value {
	return Value{Parts: []Part{{SQL: sqlb.Ident(name), Column: []string{name}}}}
}

// SQL is the value's text.
func (v Value) SQL() sqlb.SQL { return v.Render(func(p Part) sqlb.SQL { return p.SQL }) }

// Render is the value's text, with what each gives for each part.
func (v Value) Render(each func(Part) sqlb.SQL) sqlb.SQL {
	return sqlb.Join("", sqlb.Each(v.Parts, each)...)
}

// WithColumns replaces each column reference, also within aggregates, which become plain text.
func (v Value) WithColumns(replace func(Part) Part) Value {
	replaced := Value{Hidden: v.Hidden, Bucket: v.Bucket}
	for _, part := range v.Parts {
		switch {
		case part.Aggregate != nil:
			call := part.Aggregate.Call.WithColumns(replace)
			replaced.Parts, replaced.Hidden = append(replaced.Parts, call.Parts...), replaced.Hidden || call.Hidden
		case part.Column != nil:
			replaced.Parts = append(replaced.Parts, replace(part))
		default:
			replaced.Parts = append(replaced.Parts, part)
		}
	}
	return replaced
}

// Column returns the reference that is the whole value, or nil.
func (v Value) Column() []string {
	if len(v.Parts) != 1 {
		return nil
	}
	return v.Parts[0].Column
}

// HasAggregate reports whether the value calls an aggregate function.
func (v Value) HasAggregate() bool {
	return slices.ContainsFunc(v.Parts, func(p Part) bool { return p.Aggregate != nil })
}

// HasWindow reports whether the value calls a window function.
func (v Value) HasWindow() bool {
	return slices.ContainsFunc(v.Parts, func(p Part) bool { return p.Over })
}

// HasColumn reports whether the value refers to a column outside its aggregates.
func (v Value) HasColumn() bool {
	return v.Hidden || slices.ContainsFunc(v.Parts, func(p Part) bool { return p.Column != nil })
}

// Same reports whether two values are written alike, apart from spacing and the spelling of names.
func (v Value) Same(other Value) bool { return v.canonical() == other.canonical() }

func (v Value) canonical() string {
	slot := func(n int) sqlb.SQL { return sqlb.F(" @slot $1 ", sqlb.Int(n)) }
	ts, _ := lex(v.SQL().Fill(slot).In(sqlb.DuckDB), sqlb.DuckDB)
	var text strings.Builder
	for _, t := range ts {
		if t.kind == literal {
			text.WriteString(t.duckdb)
		} else {
			text.WriteString(strings.ToLower(t.value))
		}
		text.WriteByte(0)
	}
	return text.String()
}

// NativeType writes a type by the name that the engine itself gave it.
func NativeType(name string) sqlb.SQL { return sqlb.Checked(name) }

// Mentions reports whether the result may depend on a column of this name in a table that the
// query reads, other than by passing it on through *.
func (q *Query) Mentions(column string) bool {
	wholeRow := false
	rows := map[string]bool{}
	q.tree.walk(func(n node) bool {
		for _, key := range []string{"table_name", "key"} {
			rows[strings.ToLower(n.text(key))] = true
		}
		if n.kind() != "" {
			rows[strings.ToLower(n.text("alias"))] = true
		}
		return true
	})
	q.tree.walk(func(n node) bool {
		parts := n.texts("column_names")
		wholeRow = wholeRow || n.flag("columns") || n.class() == "POSITIONAL_REFERENCE" || n.text("ref_type") == "NATURAL" ||
			len(n.list("column_name_alias")) > 0 || len(parts) == 1 && rows[strings.ToLower(parts[0])]
		return true
	})
	return wholeRow || q.tree == nil ||
		slices.ContainsFunc(q.tokens, func(t token) bool { return t.isName() && strings.EqualFold(t.value, column) })
}
