package sqlparse

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"ingest/internal/engine/schema"
)

// Origin is a column of a table or a named view, or the dotted path of a member in one.
// Table is "" for the row that an expression is given.
type Origin struct{ Table, Column string }

// Output is a column of a result, and the columns that its value is computed from.
// Columns that only choose rows, in a WHERE or a join's condition, are not among them.
type Output struct {
	// Name is "" for an expression without an alias; results keep the order of the query's columns.
	Name string
	From []Origin
	// Members are those of a struct, or of the structs in a list, where each is known by itself.
	Members []Output
	// IsOpen marks what may be several columns, whose names are not known: the members of a struct of unknown type.
	IsOpen bool
	// IsCopy is set if each value is one that a row has in an origin, unchanged.
	IsCopy bool

	// lists is how many lists lie around the value, if isTyped is set.
	lists   int
	isTyped bool
}

// ColumnsOf returns the columns of a table (layer.table) or a named view; nil if they are unknown.
type ColumnsOf = func(table string) schema.Schema

// Lineage traces each column of the result. It is nil for Spark SQL that DuckDB cannot parse.
func (q *Query) Lineage(columns ColumnsOf) []Output {
	return tracer{columnsOf: columns}.query(q.tree)
}

// Lineage traces the columns of an entry: one, or several for a star. row is what it is given.
func (i *Item) Lineage(row []Output, columns ColumnsOf) []Output {
	if i.tree == nil {
		return []Output{{Name: i.Name, From: origins(named(row, i.columns))}}
	}
	outputs := tracer{columnsOf: columns, sources: []traced{{columns: row}}}.item(i.tree)
	if i.Star == nil && !i.Many {
		outputs[0].Name = i.Name
	}
	return outputs
}

// tracer is a scope: what names mean at one place in a query.
type tracer struct {
	columnsOf ColumnsOf
	ctes      map[string][]Output
	sources   []traced
	// all is what * gives, if that is not just the sources' columns.
	all     []Output
	aliases []Output
	outer   *tracer
}

// traced is an entry of a FROM clause. table is set if it is a table whose columns are unknown.
type traced struct {
	layer, name, table string
	columns            []Output
}

func position(columns []Output, name string) int {
	return slices.IndexFunc(columns, func(o Output) bool { return strings.EqualFold(o.Name, name) })
}

func named(columns []Output, names []string) []Output {
	return slices.DeleteFunc(slices.Clone(columns), func(o Output) bool { return !schema.HasName(names, o.Name) })
}

func origins(columns []Output) (all []Origin) {
	for _, column := range columns {
		all = merge(all, column.From)
	}
	return all
}

func merge(a, b []Origin) []Origin {
	all := slices.Concat(a, b)
	slices.SortFunc(all, func(x, y Origin) int { return cmp.Or(cmp.Compare(x.Table, y.Table), cmp.Compare(x.Column, y.Column)) })
	return slices.Compact(all)
}

func renamed(columns []Output, names []string) []Output {
	columns = slices.Clone(columns)
	for i, name := range names {
		if i == len(columns) {
			columns = append(columns, Output{})
		}
		columns[i].Name = name
	}
	return columns
}

func (t tracer) with(name string, columns []Output) tracer {
	ctes := map[string][]Output{}
	maps.Copy(ctes, t.ctes)
	ctes[strings.ToLower(name)], t.ctes = columns, ctes
	return t
}

func (t tracer) query(n node) []Output {
	for _, entry := range n.ctes() {
		t = t.with(entry.text("key"), renamed(t.query(cteQuery(entry)), entry.child("value").texts("aliases")))
	}
	switch n.kind() {
	case "SET_OPERATION_NODE":
		left := t.query(n.child("left"))
		if n.text("setop_type") == "EXCEPT" {
			return left
		}
		return union(left, t.query(n.child("right")), n.text("setop_type") == "UNION_BY_NAME")
	case "RECURSIVE_CTE_NODE":
		outputs := renamed(t.query(n.child("left")), n.texts("aliases"))
		for range min(len(outputs), 3) { // a value may move one column along in each round
			outputs = union(outputs, t.with(n.text("cte_name"), outputs).query(n.child("right")), false)
		}
		return outputs
	}
	inner := tracer{columnsOf: t.columnsOf, ctes: t.ctes, outer: &t}
	inner.all = inner.from(n.child("from_table"))
	for _, item := range n.children("select_list") {
		inner.aliases = append(inner.aliases, inner.item(item)...)
	}
	return inner.aliases
}

func union(left, right []Output, byName bool) []Output {
	left = slices.Clone(left)
	for i, column := range right {
		if byName {
			i = position(left, column.Name)
		}
		if i < 0 {
			left = append(left, column)
		} else if i < len(left) {
			left[i] = left[i].joined(column)
		}
	}
	return left
}

// from adds a FROM clause's entries to the scope, and returns what * gives.
func (t *tracer) from(n node) []Output {
	source := traced{name: n.text("alias")}
	switch n.kind() {
	case "JOIN":
		return t.join(n)
	case "BASE_TABLE":
		ref := TableRef{Layer: strings.ToLower(n.text("schema_name")), Name: strings.ToLower(n.text("table_name"))}
		source.layer, source.name = ref.Layer, cmp.Or(source.name, ref.Name)
		if columns, isCTE := t.ctes[ref.String()]; isCTE {
			source.columns = columns
		} else if source.columns = Stored(ref.String(), t.columnsOf(ref.String())); len(source.columns) == 0 {
			source.table = ref.String()
		}
	case "SUBQUERY":
		source.columns = t.query(n.child("subquery").child("node"))
	case "TABLE_FUNCTION":
		source.columns = t.tableFunction(n.child("function"))
	case "EXPRESSION_LIST":
		first, _ := n.list("values")[0].([]any)
		for i := range first {
			source.columns = append(source.columns, Output{Name: "col" + strconv.Itoa(i)})
		}
	case "PIVOT":
		source.columns = t.pivot(n)
	}
	source.columns = renamed(source.columns, n.texts("column_name_alias"))
	t.sources = append(slices.Clip(t.sources), source)
	return source.columns
}

func (t *tracer) join(n node) []Output {
	left := slices.Clone(t.from(n.child("left")))
	before := t.sources
	right := t.from(n.child("right"))
	kind := n.text("join_type")
	if kind == "SEMI" || kind == "ANTI" {
		t.sources = before
		return left
	}
	for _, column := range right {
		i := position(left, column.Name)
		switch {
		case i < 0 || n.text("ref_type") != "NATURAL" && !schema.HasName(n.texts("using_columns"), column.Name):
			left = append(left, column)
		case kind == "RIGHT":
			left[i] = column
		case kind != "LEFT":
			left[i] = left[i].joined(column)
		}
	}
	return left
}

func (t *tracer) tableFunction(call node) (columns []Output) {
	names := []string{call.function()}
	switch call.function() {
	case "unnest":
		return []Output{t.value(call).as("unnest")}
	case "hop", "tumble":
		names = []string{"window_start", "window_end"}
	case "json_each", "json_tree":
		names = strings.Fields("key value type atom id parent fullkey path")
	}
	for _, name := range names {
		columns = append(columns, Output{Name: name, From: t.expression(call)})
	}
	return columns
}

// pivot traces PIVOT and UNPIVOT: the columns that stay, then those that it makes.
func (t *tracer) pivot(n node) []Output {
	inner := tracer{columnsOf: t.columnsOf, ctes: t.ctes}
	inner.all = inner.from(n.child("source"))
	var used []Origin
	made := []Output{{}}
	for _, pivot := range n.children("pivots") {
		used = merge(used, inner.expression(pivot))
		var combined []Output
		for _, column := range made {
			for _, entry := range pivot.children("entries") {
				combined = append(combined, Output{Name: strings.TrimPrefix(column.Name+"_"+entryName(entry), "_")})
				if len(n.list("unpivot_names")) > 0 {
					used = merge(used, origins(named(inner.all, []string{entryName(entry)})))
				}
			}
		}
		made = combined[:min(len(combined), maxPivotColumns)]
	}
	var columns []Output
	aggregates := n.children("aggregates")
	for _, column := range made {
		for _, aggregate := range aggregates {
			name := strings.TrimSuffix(column.Name+"_"+aggregate.text("alias"), "_")
			columns = append(columns, Output{Name: name, From: merge(used, inner.expression(aggregate))})
		}
	}
	if values := n.texts("unpivot_names"); len(values) > 0 {
		for _, name := range append(n.children("pivots")[0].texts("unpivot_names"), values...) {
			columns = append(columns, Output{Name: name, From: used})
		}
	}
	if groups := n.texts("groups"); len(groups) > 0 {
		return append(named(inner.all, groups), columns...)
	}
	used = origins(columns)
	stays := slices.DeleteFunc(slices.Clone(inner.all), func(o Output) bool {
		return slices.ContainsFunc(o.From, func(origin Origin) bool { return slices.Contains(used, origin) })
	})
	return append(stays, columns...)
}

const maxPivotColumns = 10_000

func entryName(entry node) string {
	var parts []string
	for _, value := range entry.children("values") {
		parts = append(parts, cmp.Or(value.text("value"), strconv.Itoa(whole(value["value"]))))
	}
	return cmp.Or(entry.text("alias"), strings.Join(parts, "_"))
}

// item traces an entry of a select list.
func (t tracer) item(n node) []Output {
	star := n.find(ofClass("STAR"))
	switch {
	case star != nil:
	case n.function() == "unnest" && len(n.list("children")) > 0:
		return t.unnested(n)
	default:
		return []Output{t.value(n).as(nameOf(n))}
	}
	outputs := t.star(star)
	if n.class() == "STAR" {
		return outputs
	}
	if n.find(func(below node) bool { return below.flag("columns") }) == nil || n.find(isUnpacking) != nil {
		return []Output{{Name: n.text("alias"), From: merge(t.expression(n), origins(outputs))}}
	}
	for i := range outputs {
		outputs[i] = Output{Name: outputs[i].Name, From: merge(outputs[i].From, t.expression(n))}
	}
	return outputs
}

func isUnpacking(n node) bool { return n.text("type") == "OPERATOR_UNPACK" }

func (t tracer) star(n node) (outputs []Output) {
	columns := t.all
	if qualifier := n.text("relation_name"); qualifier != "" {
		whole := t.column([]string{qualifier})
		columns = whole.Members
		if source := t.source("", qualifier); source != nil {
			columns = source.columns
		} else if columns == nil {
			columns = []Output{{From: whole.From, IsOpen: true}}
		}
	} else if columns == nil && len(t.sources) > 0 {
		columns = t.sources[0].columns
	}
	excluded := n.texts("exclude_list")
	for _, entry := range n.children("qualified_exclude_list") {
		if source := t.source("", entry.text("table")); source != nil {
			gone := origins(named(source.columns, []string{entry.text("column")}))
			columns = slices.DeleteFunc(slices.Clone(columns), func(o Output) bool {
				return strings.EqualFold(o.Name, entry.text("column")) && slices.Equal(o.From, gone)
			})
		}
	}
	for _, column := range columns {
		if !schema.HasName(excluded, column.Name) && chosen(n.child("expr"), column.Name) {
			outputs = append(outputs, column)
		}
	}
	for _, entry := range n.children("replace_list") {
		if i := position(outputs, entry.text("key")); i >= 0 {
			outputs[i] = t.value(entry.child("value")).as(outputs[i].Name)
		}
	}
	for _, entry := range n.children("rename_list") {
		if i := position(outputs, entry.child("key").text("column")); i >= 0 {
			outputs[i].Name = entry.text("value")
		}
	}
	return outputs
}

// chosen applies the argument of COLUMNS(…), if it is a pattern or a list of names.
func chosen(argument node, name string) bool {
	if argument.class() == "CONSTANT" {
		matches, err := regexp.MatchString(argument.child("value").text("value"), name)
		return matches || err != nil
	}
	return argument.function() != "list_value" || slices.ContainsFunc(argument.children("children"), func(item node) bool {
		return strings.EqualFold(item.child("value").text("value"), name)
	})
}

func (t tracer) expression(n node) (from []Origin) {
	n.walk(func(below node) bool {
		switch found, isPassedOn := t.passedOn(below); {
		case isPassedOn:
			from = merge(from, found.From)
			return false
		case below.class() == "POSITIONAL_REFERENCE" && whole(below["index"]) <= len(t.all):
			from = merge(from, t.all[max(whole(below["index"]), 1)-1].From)
		case isMethodCall(below):
			path := slices.DeleteFunc([]string{below.text("catalog"), below.text("schema")}, func(s string) bool { return s == "" })
			from = merge(from, t.column(path).From)
		case strings.HasSuffix(below.kind(), "_NODE"):
			from = merge(from, origins(t.query(below)))
			return false
		}
		return below.class() != "STAR"
	})
	return from
}

func (t tracer) source(layer, name string) *traced {
	for i, source := range t.sources {
		if strings.EqualFold(source.name, name) && (layer == "" || strings.EqualFold(source.layer, layer)) {
			return &t.sources[i]
		}
	}
	return nil
}

// column resolves a reference as DuckDB does: a table's column, a column, an alias, a whole row, then the query outside.
func (t tracer) column(parts []string) Output {
	for qualifiers := min(len(parts)-1, 2); qualifiers > 0; qualifiers-- {
		if source := t.source(strings.Join(parts[:qualifiers-1], ""), parts[qualifiers-1]); source != nil {
			if i := position(source.columns, parts[qualifiers]); i >= 0 {
				return source.columns[i].member(parts[qualifiers+1:]...)
			}
			if source.table != "" {
				return Output{From: []Origin{{source.table, strings.Join(parts[qualifiers:], ".")}}, IsCopy: true}
			}
			if from := openOrigins(source.columns); from != nil {
				return Output{From: from}
			}
		}
	}
	candidates := slices.Clone(t.all)
	for _, source := range t.sources {
		candidates = append(candidates, source.columns...)
	}
	candidates = append(candidates, t.aliases...)
	if i := position(candidates, parts[0]); i >= 0 {
		return candidates[i].member(parts[1:]...)
	}
	if source := t.source("", parts[0]); source != nil && source.table == "" {
		return Output{From: origins(source.columns), Members: source.columns, isTyped: true}
	}
	if len(t.sources) == 1 && t.sources[0].table != "" {
		return Output{From: []Origin{{t.sources[0].table, strings.Join(parts, ".")}}, IsCopy: true}
	}
	if from := openOrigins(candidates); from != nil {
		return Output{From: from}
	}
	if t.outer != nil {
		return t.outer.column(parts)
	}
	return Output{}
}

func openOrigins(columns []Output) []Origin {
	return origins(slices.DeleteFunc(slices.Clone(columns), func(o Output) bool { return !o.IsOpen }))
}
