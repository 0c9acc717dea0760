package sqlparse

import (
	"slices"
	"strings"

	"ingest/internal/metadata"
)

// DeclarationKind is what a statement creates.
type DeclarationKind string

// The kinds of declaration.
const (
	StreamingTable   DeclarationKind = "streaming table"
	MaterializedView DeclarationKind = "materialized view"
	NamedView        DeclarationKind = "view"
	NamedFlow        DeclarationKind = "flow"
)

// TableName is a name as a script gives it. Layer is "" for a bare name.
type TableName struct {
	Layer, Name string
	At          metadata.Position
}

func (n TableName) String() string { return TableRef{Layer: n.Layer, Name: n.Name}.String() }

// Declaration is one statement of a script. Its SQL is in the script's dialect.
type Declaration struct {
	Kind DeclarationKind
	Name TableName
	// Target is the table that a flow writes.
	Target TableName
	// Fields are the clauses that say just what a stream's field does, under that field's name.
	Fields     metadata.Value
	Columns    []ColumnDefinition
	Properties []metadata.Value
	// Query is nil for a streaming table that only flows write.
	Query *Selection
	// Changes is set for AUTO CDC.
	Changes *Changes
	// IsBroken marks a statement with a mistake.
	IsBroken bool
}

func (d *Declaration) add(field string, item metadata.Value) {
	list := d.Fields.Get(field)
	d.Fields = d.Fields.With(field, metadata.Value{Kind: metadata.List, At: item.At, Items: append(list.Items, item)})
}

func (p *statement) read() {
	d := &Declaration{}
	switch start := p.at; {
	case p.take("SET"):
		p.setting()
	case p.take("CREATE"):
		p.create(d)
	case p.take("APPLY CHANGES", "AUTO CDC"):
		d.Kind = NamedFlow
		p.target(d)
		d.Name = TableName{Name: d.Target.Name, At: d.Target.At}
		p.changes(d)
	case p.refuse(refusal{"USE", "tables are named by their layer, and `lake` says where they are"}):
	default:
		p.failAt(start, "a statement that starts with %s is not supported: a metadata file has CREATE STREAMING TABLE, "+
			"CREATE MATERIALIZED VIEW, CREATE TEMPORARY VIEW, CREATE FLOW, APPLY CHANGES and SET", strings.ToUpper(p.ts[start].value))
	}
	if p.more() {
		p.want("a semicolon")
	}
	if d.Name.Name != "" {
		d.IsBroken, p.Declarations = p.failed, append(p.Declarations, d)
	}
}

func (p *statement) setting() {
	start := p.at
	p.refuse(refusal{"TIME ZONE", "SQL runs in UTC; for a source's local times, set its option timezone"})
	key := p.path("a setting's name")
	p.expect("=")
	v := p.valueAt(p.at, "")
	if p.seesString() {
		v = p.str("a value")
	} else if written := p.until("a value"); !p.failed {
		last := p.ts[written.to-1]
		v.Text = p.text[p.offset(written.from) : last.offset+len(last.duckdb)]
	}
	v.Key, v.KeyAt = key.Text, key.At
	switch {
	case strings.ContainsAny(v.Text, "\r\n"):
		p.failAt(start, "the value of SET %s goes on into the next line; end it with a semicolon", key.Text)
	case !strings.EqualFold(key.Text, "engine"):
		p.Settings = append(p.Settings, v)
	case p.Engine == "":
		p.failAt(start+2, "the engine is duckdb or spark, not %q", v.Text)
	case !strings.EqualFold(v.Text, p.Engine):
		p.failAt(start+2, "this file has SET engine = %s already, which holds for all of it; move what needs another to a file of its own",
			p.Engine)
	}
}

func (p *statement) create(d *Declaration) {
	p.take("OR REFRESH", "OR REPLACE")
	modifier := p.at
	isPrivate := p.take("PRIVATE", "TEMPORARY", "TEMP")
	isStreaming := p.take("STREAMING", "INCREMENTAL")
	isLive := p.take("LIVE")
	switch {
	case p.refuse(refusal{"SINK", "declare a stream with template: sink in YAML"}):
	case p.take("VIEW"):
		d.Kind = NamedView
	case isStreaming && p.take("TABLE"):
		d.Kind = StreamingTable
	case isLive && p.take("TABLE"), !isStreaming && p.take("MATERIALIZED VIEW"):
		d.Kind = MaterializedView
	case p.at == modifier && p.take("FLOW"):
		p.flow(d)
		return
	case p.more():
		p.failAt(p.at, "CREATE … %s is not supported: create a STREAMING TABLE, a MATERIALIZED VIEW, a TEMPORARY VIEW or a FLOW",
			strings.ToUpper(p.here().value))
	default:
		p.want("STREAMING TABLE, MATERIALIZED VIEW, TEMPORARY VIEW or FLOW")
	}
	if isPrivate && (d.Kind != NamedView || p.ts[modifier].is("private")) {
		d.Fields = d.Fields.With("private", p.valueAt(modifier, "true"))
	}
	p.refuse(refusal{"IF NOT EXISTS", "a table always follows its statement; write CREATE OR REFRESH"})
	d.Name = p.table()
	if p.sees("(") {
		p.bracket(func() { p.list(func() { p.element(d) }) })
	}
	for p.clause(d) {
	}
	switch {
	case d.Kind == StreamingTable && p.take("FLOW AUTO CDC"):
		p.once(d)
		p.changes(d)
	case d.Kind == StreamingTable && p.take("FLOW INSERT"):
		p.once(d)
		p.insertion(d)
	case p.take("AS"):
		d.Query = p.selection(p.until("a query"), "")
	case p.more() || d.Kind != StreamingTable:
		p.want("AS and a query, or a clause such as COMMENT, PARTITIONED BY, CLUSTER BY or TBLPROPERTIES")
	}
}

var layers = []string{"bronze", "silver", "gold", "quarantine"}

func (p *statement) table() TableName {
	start := p.at
	if p.sees("AS") {
		p.want("a table's name")
	}
	written := p.path("a table's name")
	name := TableName{Name: written.Text, At: written.At}
	layer, table, hasLayer := strings.Cut(written.Text, ".")
	switch layer = strings.ToLower(layer); {
	case !hasLayer || variable.FindString(written.Text) == written.Text:
	case strings.Contains(table, ".") || layer != "live" && !slices.Contains(layers, layer):
		p.failAt(start, "%s: catalogs and schemas are not supported; write the table's name alone, or after bronze, silver or gold", written.Text)
	case layer == "live":
		name.Name = table
	default:
		name.Layer, name.Name = layer, table
	}
	if p.sees("-") && p.here().gap == "" {
		p.failAt(start, "a name with - in it goes in backticks")
	}
	return name
}

var refusedClauses = []refusal{
	{"LOCATION", "every table is in the lake; the setting `lake` says where that is"},
	{"WITH ROW FILTER", "make a view with the filter, and grant that"},
	{"CLUSTER BY AUTO", "name the columns"},
	{"CLUSTERED BY", "there are no buckets; use CLUSTER BY"},
	{"SKEWED BY", "remove it"},
	{"ROW FORMAT", "every table is Delta"},
	{"STORED AS", "every table is Delta"},
	{"OPTIONS", "use TBLPROPERTIES"},
	{"DEFAULT COLLATION", "text compares by its bytes; use lower() in the query"},
	{"TRIGGER ON UPDATE", "use SCHEDULE EVERY; a run with nothing new costs little"},
	{"WITH SCHEMA", "a view always follows its tables"},
	{"REPLACE WHERE", "use a MATERIALIZED VIEW, or AUTO CDC"},
	{"REPLACE USING", "use AUTO CDC"},
	{"FLOW REPLACE", "use a MATERIALIZED VIEW, or AUTO CDC"},
}

// clause reads one clause of a table or a view, if one comes next.
func (p *statement) clause(d *Declaration) bool {
	start := p.at
	set := func(field string, v metadata.Value) {
		if d.Fields.Index(field) >= 0 {
			p.failAt(start, "%s is given twice; keep one", strings.ToUpper(p.ts[start].value))
		}
		if d.Kind == NamedView && field != "comment" {
			p.failAt(start, "%s is not supported on a view, which is not stored; use a MATERIALIZED VIEW", strings.ToUpper(p.ts[start].value))
		}
		d.Fields = d.Fields.With(field, v)
	}
	switch {
	case p.refuse(refusedClauses...):
	case p.take("USING DELTA", "CLUSTER BY NONE"):
	case p.refuse(refusal{"USING", "every table is Delta"}):
	case p.take("COMMENT"):
		set("comment", p.str("the comment"))
	case p.take("PARTITIONED BY"):
		set("partition_by", p.names())
	case p.take("CLUSTER BY"):
		set("cluster_by", p.names())
	case p.take("SCHEDULE REFRESH", "SCHEDULE"):
		set("schedule", p.schedule())
	case d.Kind == MaterializedView && p.take("REFRESH POLICY"):
		set("refresh", p.refreshPolicy())
	case p.take("TBLPROPERTIES"):
		p.bracket(func() { p.list(func() { d.Properties = append(d.Properties, p.property()) }) })
	default:
		return false
	}
	return true
}

func (p *statement) property() metadata.Value {
	key := p.valueAt(p.at, p.here().value)
	if p.seesString() {
		p.at++
	} else {
		key = p.path("a property's name")
	}
	p.take("=")
	v := p.constant("the property's value")
	v.Key, v.KeyAt = key.Text, key.At
	return v
}

func (p *statement) refreshPolicy() metadata.Value {
	v := p.valueAt(p.at, "auto")
	switch {
	case p.take("INCREMENTAL STRICT", "INCREMENTAL"):
		v.Text = "incremental"
	case p.take("FULL"):
		v.Text = "full"
	default:
		p.expect("AUTO")
	}
	return v
}

func (p *statement) schedule() metadata.Value {
	v := p.valueAt(p.at, "")
	if p.take("EVERY") {
		v.Text = "@every " + p.constant("a number").Text + " " + p.name("HOURS, DAYS or WEEKS").Text
		return v
	}
	p.expect("CRON")
	start := p.at
	// Quartz starts with the seconds, and counts the days of the week from 1.
	fields := strings.Fields(strings.ReplaceAll(p.str("a cron line").Text, "?", "*"))
	if len(fields) == 7 && fields[6] == "*" {
		fields = fields[:6]
	}
	if len(fields) != 6 || fields[0] != "0" || strings.ContainsAny(fields[5], "0123456789") {
		p.failAt(start, "this CRON line is not supported: give six fields, with 0 for the seconds and names for the days of the week")
		return v
	}
	v.Text = strings.Join(fields[1:], " ")
	if p.take("AT TIME ZONE") {
		v.Text = "CRON_TZ=" + p.str("a time zone").Text + " " + v.Text
	}
	return v
}
