package sqlparse

import (
	"slices"

	"ingest/internal/metadata"
)

// Changes has the clauses of AUTO CDC that are not just a stream's field.
type Changes struct {
	// Sequence is what SEQUENCE BY compares, in order.
	Sequence []Term
	// Stored is the list after COLUMNS, or null.
	Stored metadata.Value
}

// Term is an expression. Column is set if it is just that column's name.
type Term struct {
	SQL    metadata.Value
	Column string
}

func (p *statement) flow(d *Declaration) {
	d.Kind = NamedFlow
	name := p.name("the flow's name")
	d.Name = TableName{Name: name.Text, At: name.At}
	if p.take("COMMENT") {
		d.Fields = d.Fields.With("comment", p.str("the comment"))
	}
	p.expect("AS")
	switch {
	case p.take("AUTO CDC", "APPLY CHANGES"):
		p.target(d)
		p.changes(d)
	case p.take("INSERT"):
		p.refuse(refusal{"OVERWRITE", "a flow only adds rows; use a MATERIALIZED VIEW"})
		p.target(d)
		p.insertion(d)
	default:
		p.want("INSERT INTO or AUTO CDC INTO")
	}
}

func (p *statement) once(d *Declaration) {
	isTable := p.sees("ONCE BY NAME") && p.ts[p.at-1].is("into")
	if !isTable && p.take("ONCE") {
		d.Fields = d.Fields.With("once", p.valueAt(p.at-1, "true"))
	}
}

// target reads INTO and a table. Lakeflow has had ONCE on either side of INTO.
func (p *statement) target(d *Declaration) {
	p.once(d)
	p.refuse(refusal{"FROM SNAPSHOT", "declare a stream with cdc_from: snapshots in YAML"})
	p.expect("INTO")
	p.once(d)
	d.Target = p.table()
}

func (p *statement) insertion(d *Declaration) {
	p.refuse(refusal{"PARTITION", "give the table PARTITIONED BY"})
	if !p.take("BY NAME") {
		p.want("BY NAME, since a flow's columns go by their names")
	}
	p.refuse(refusedClauses...)
	d.Query = p.selection(p.until("a query"), "")
}

var changeClauses = []string{
	"KEYS (", "WHERE", "IGNORE NULL", "APPLY AS", "SEQUENCE BY", "SYSTEM SEQUENCE", "COLUMNS", "STORED AS", "TRACK HISTORY",
}

var refusedChanges = []refusal{
	{"IGNORE NULL UPDATES ON", "it holds for all columns or for none"},
	{"SYSTEM SEQUENCE BY", "a table has one history"},
	{"STORED AS BITEMPORAL", "a table has one history; use SCD TYPE 2"},
	{"COLUMNS TO UPDATE", "use IGNORE NULL UPDATES"},
}

// changes reads AUTO CDC from its FROM on. The clauses may come in any order.
func (p *statement) changes(d *Declaration) {
	start := p.at
	p.refuse(refusal{"FROM SNAPSHOT", "declare a stream with cdc_from: snapshots in YAML"})
	p.expect("FROM")
	p.until("a source", changeClauses...)
	if p.failed {
		return
	}
	d.Changes, d.Query = &Changes{}, p.selection(span{start, p.at}, "SELECT * ")
	var seen []string
	for p.more() {
		at := p.at
		clause := p.changeClause(d)
		if slices.Contains(seen, clause) {
			p.failAt(at, "%s is given twice; keep one", clause)
		}
		seen = append(seen, clause)
	}
	for _, needed := range []string{"KEYS", "SEQUENCE BY"} {
		if !slices.Contains(seen, needed) {
			p.failAt(start, "AUTO CDC needs %s", needed)
		}
	}
}

// changeClause reads one clause, and returns its name.
func (p *statement) changeClause(d *Declaration) string {
	start := p.at
	set := func(field string, v metadata.Value) { d.Fields = d.Fields.With(field, v) }
	condition := func() metadata.Value { return p.expression(p.until("a condition", changeClauses...)) }
	switch {
	case p.refuse(refusedChanges...):
	case p.take("KEYS"):
		set("cdc_keys", p.names())
		return "KEYS"
	case p.take("WHERE"):
		set("filter", condition())
		return "WHERE"
	case p.take("IGNORE NULL UPDATES"):
		set("ignore_null_updates", p.valueAt(start, "true"))
		return "IGNORE NULL UPDATES"
	case p.take("APPLY AS DELETE WHEN"):
		set("apply_as_deletes", condition())
		return "APPLY AS DELETE"
	case p.take("APPLY AS TRUNCATE WHEN"):
		set("apply_as_truncates", condition())
		return "APPLY AS TRUNCATE"
	case p.take("SEQUENCE BY"):
		d.Changes.Sequence = p.sequence(p.until("a column", changeClauses...))
		return "SEQUENCE BY"
	case p.take("COLUMNS * EXCEPT"):
		set("except_columns", p.names())
		return "COLUMNS"
	case p.take("COLUMNS"):
		if !p.take("*") {
			d.Changes.Stored = p.names()
		}
		return "COLUMNS"
	case p.take("STORED AS SCD TYPE"):
		set("scd_type", p.constant("1 or 2"))
		return "STORED AS"
	case p.take("TRACK HISTORY ON * EXCEPT"):
		set("track_history_except_columns", p.names())
		return "TRACK HISTORY"
	case p.take("TRACK HISTORY ON"):
		if !p.take("*") {
			set("track_history_columns", p.names())
		}
		return "TRACK HISTORY"
	default:
		p.want("a semicolon, or KEYS, IGNORE NULL UPDATES, APPLY AS DELETE WHEN, APPLY AS TRUNCATE WHEN, SEQUENCE BY, COLUMNS, " +
			"STORED AS SCD TYPE or TRACK HISTORY ON")
	}
	return ""
}

// sequence reads a, or several as STRUCT(a, b) or (a, b).
func (p *statement) sequence(all span) (terms []Term) {
	if p.failed {
		return nil
	}
	open := all.from
	if p.ts[open].is("struct") {
		open++
	}
	if p.ts.at(open).is("(") && p.ts.next(open) == all.to {
		all = p.ts.inside(open)
	}
	parts := p.ts.split(all)
	if len(parts) == 0 || slices.ContainsFunc(parts, span.empty) {
		p.failAt(all.from, "syntax error: SEQUENCE BY needs a column")
		return nil
	}
	for _, part := range parts {
		term := Term{SQL: p.expression(part)}
		if first := p.ts[part.from]; part.to == part.from+1 && first.isName() {
			term.Column = first.value
		}
		terms = append(terms, term)
	}
	return terms
}
