package controltable

import (
	"cmp"
	"slices"
	"strings"

	"ingest/internal/engine/sqlb"
	"ingest/internal/engine/sqlparse"
	"ingest/internal/metadata"
)

// rowBuilder makes the row of one statement that has a query.
type rowBuilder struct {
	*declared
	// table is the statement that declares what it writes: itself, but for a flow.
	table *declared
	name  string
	row   metadata.Value
	// needs are the files whose statements have a part in the row.
	needs []*yamlFile

	// source is the stored table whose new rows it takes, through a named view if readsView is set.
	source                  sqlparse.TableName
	readsView, skipsChanges bool
}

func (b *rowBuilder) isStreaming() bool {
	return b.Kind == sqlparse.StreamingTable || b.Kind == sqlparse.NamedFlow
}

func (b *rowBuilder) isOnce() bool { return b.Fields.Index("once") >= 0 }

// loadsItself reports whether the row's own source lies outside the lake.
func (b *rowBuilder) loadsItself() bool {
	return b.isStreaming() && b.Query.Reader != nil && !b.Query.Streams
}

// lookupName is that of the row which loads what the query reads outside the lake, if this row does not.
func (b *rowBuilder) lookupName() string { return "bronze_" + b.name }

func (b *rowBuilder) set(field, text string) { b.row = b.row.With(field, textAt(b.Name.At, text)) }

func (b *rowBuilder) add(field string, items ...metadata.Value) {
	list := b.row.Get(field)
	b.row = b.row.With(field, metadata.Value{Kind: metadata.List, At: cmp.Or(list.At, b.Name.At), Items: slices.Concat(list.Items, items)})
}

func (b *rowBuilder) put(field, key string, v metadata.Value) {
	members := b.row.Get(field).With(key, v)
	members.At = cmp.Or(members.At, v.At)
	b.row = b.row.With(field, members)
}

func (b *rowBuilder) ident(name string) string { return sqlb.Ident(name).In(b.script.Dialect()) }

// start begins a row with what the file says of all its rows.
func (b *rowBuilder) start(template string) {
	b.row = metadata.Value{At: b.Name.At}
	b.set("name", b.name)
	b.set("template", template)
	if b.script.Engine == "spark" {
		b.set("engine", "spark")
	}
	pipeline := b.pipeline
	if pipeline.IsEmpty() {
		pipeline = b.table.pipeline
	}
	b.set("pipeline", pipeline.Text)
}

func (b *rowBuilder) build() []metadata.Value {
	q := b.Query
	streams := q.Streams || q.Reader != nil && q.Reader.Streams
	switch {
	case b.Kind == sqlparse.MaterializedView && streams:
		b.fail(b.Name.At, "a materialized view reads whole tables; remove STREAM, or make this a STREAMING TABLE")
	case b.isStreaming() && !streams && !b.isOnce() && b.Changes == nil:
		b.fail(q.SQL("").At, "the query of a streaming table must say whose new rows it takes, as in FROM STREAM(orders); "+
			"for whole tables use a MATERIALIZED VIEW, or a flow with ONCE")
	case b.isStreaming() && q.Reader == nil && b.source.Name == "":
		b.fail(q.SQL("").At, "a flow's query must read a table or files")
	case b.Kind == sqlparse.NamedView && b.Name.Layer != "":
		b.fail(b.Name.At, "a view is not stored, so its name has no layer; use a MATERIALIZED VIEW for a table")
	case b.table.layer() == "quarantine", b.table.layer() == "bronze" && !b.isStreaming():
		b.fail(b.Name.At, "a %s cannot be in the layer %s; choose silver or gold", b.Kind, b.table.layer())
	}
	switch b.Kind {
	case sqlparse.MaterializedView:
		b.start("materialized_view")
	case sqlparse.NamedView:
		b.start("view")
	default:
		b.start("streaming_table")
	}
	b.clauses()
	if target := b.table.Name; target.Name != b.name || target.Layer != "" {
		b.row = b.row.With("target", textAt(cmp.Or(b.Target.At, target.At), target.String()))
	}
	rows := b.query()
	b.properties()
	if b.table.layer() == "bronze" && b.isStreaming() {
		b.landOnly()
	}
	for i := range rows { // a lookup is loaded when its reader runs
		for _, field := range []string{"pipeline", "schedule", "private"} {
			rows[i] = rows[i].With(field, b.row.Get(field))
		}
	}
	return append(rows, b.row)
}

// clauses copies what the table's statement and the flow's own say.
func (b *rowBuilder) clauses() {
	for _, field := range b.table.Fields.Items {
		if b.table == b.declared || !FieldAt(field.Key).NeedsKeys && !slices.Contains([]string{"once", "cdc_keys", "filter"}, field.Key) {
			b.row = b.row.With(field.Key, b.borrowed(field))
		}
	}
	if b.table == b.declared {
		return
	}
	hasSQL := b.row.Index("expectations") >= 0 || slices.ContainsFunc(b.table.Columns, func(c sqlparse.ColumnDefinition) bool {
		return c.Generated != ""
	})
	if hasSQL && b.table.script.Dialect() != b.script.Dialect() {
		b.fail(b.Target.At, "the constraints of %s in %s are for another engine; give both files the same SET engine",
			b.Target, b.table.file.name)
	}
	for _, field := range b.Fields.Items {
		if field.Key == "comment" && b.row.Index("comment") >= 0 {
			b.add("tags", textAt(field.At, "flow: "+field.Text))
		} else {
			b.row = b.row.With(field.Key, field)
		}
	}
}

// borrowed places a value from another file's statement where the flow names that table.
func (b *rowBuilder) borrowed(v metadata.Value) metadata.Value {
	if b.table.file == b.file {
		return v
	}
	v.At, v.KeyAt, v.Items = b.Target.At, b.Target.At, slices.Clone(v.Items)
	for i, item := range v.Items {
		v.Items[i] = b.borrowed(item)
	}
	return v
}

// query sets the source and the SQL. It returns the row that loads what the query only looks up, if there is one.
func (b *rowBuilder) query() (lookups []metadata.Value) {
	q, in := b.Query, &outsideSource{}
	switch {
	case b.loadsItself():
		b.set("template", "")
		in = b.readOutside()
	case q.Reader != nil:
		load := &rowBuilder{declared: b.declared, table: b.table, name: b.lookupName()}
		load.start("raw")
		load.set("target", b.name)
		in = load.readOutside()
		if !q.Reader.Streams && !q.Reader.IsKafka && load.row.Get("format").Text != "delta" && load.row.Get("options").Index("on_change") < 0 {
			load.put("options", "on_change", textAt(q.Reader.At, "replace"))
		}
		lookups = append(lookups, load.row)
	}
	if b.isStreaming() && !b.loadsItself() {
		b.row = b.row.With("source", textAt(b.source.At, b.source.String()))
		if b.skipsChanges {
			b.put("options", "on_change", textAt(b.source.At, "skip"))
		}
	}
	sql := q.SQL(b.relation(in))
	isProjected := len(b.table.Columns) > 0 || b.Changes != nil
	// Where it can, a query over bronze becomes `columns` and `filter`, whose * leaves out the columns that ingest added.
	isOverBronze := b.loadsItself() && !in.renames || b.source.Layer == "bronze" && q.Reader == nil
	switch {
	case !b.isStreaming():
		b.row = b.row.With("sql", b.viewQuery(sql))
		return lookups
	case b.readsView:
		b.row = b.row.With("sql", sql)
	case q.IsCopy() && (in.columns == nil || !isProjected && !in.renames),
		isOverBronze && !isProjected && q.Items != nil && !in.hidesFrom(q.Items):
		b.selectItems(in)
	default:
		b.row = b.row.With("sql", sql)
	}
	b.project()
	return lookups
}

func (b *rowBuilder) selectItems(in *outsideSource) {
	for _, item := range b.Query.Items {
		switch {
		case item.Text == "*" && in.columns != nil:
			for _, column := range in.columns {
				b.add("columns", textAt(item.At, column))
			}
		case !b.Query.IsCopy():
			b.add("columns", item)
		}
	}
	if !b.Query.Filter.IsEmpty() {
		b.row = b.row.With("filter", b.Query.Filter)
	}
}

// landOnly makes a bronze table of the row, which takes no more than a source.
func (b *rowBuilder) landOnly() {
	b.set("template", "raw")
	for _, field := range []string{"sql", "columns", "filter", "expectations", "cdc_keys"} {
		if !b.loadsItself() || b.row.Index(field) >= 0 && (field != "columns" || !b.Query.IsCopy()) {
			b.fail(b.Name.At, "a bronze table keeps records as they arrive, so it takes only SELECT * from read_files or read_kafka, "+
				"and no constraint; name this one without bronze, and it gets a bronze table beneath it")
			return
		}
	}
	b.row = b.row.Without("columns")
}

// reservedProperties start the names of table properties that would change how Databricks keeps a table.
var reservedProperties = []string{"delta.", "pipelines.", "spark.", "databricks."}

// properties sets the fields that TBLPROPERTIES stand for. Any other that is the user's own is a tag.
func (b *rowBuilder) properties() {
	var seen []string
	for _, written := range b.table.Properties {
		v, key := b.borrowed(written), strings.ToLower(written.Key)
		truth, isTruth := v.Truth()
		field, isOurs := strings.CutPrefix(key, "ingest.")
		option, isOption := strings.CutPrefix(field, "options.")
		switch {
		case slices.Contains(seen, key):
			b.table.fail(written.KeyAt, "the property %s is given twice; keep one", v.Key)
		case key == "pipelines.reset.allowed" && isTruth:
			b.row = b.row.With("protected", v.Become(metadata.Boolean(!truth)))
		case key == "pipelines.autooptimize.managed" && isTruth && truth: // the default there, and what sync does here
		case key == "pipelines.autooptimize.zordercols" && b.row.Index("cluster_by") < 0:
			b.row = b.row.With("cluster_by", v)
		case key == "pipelines.trigger.interval" && b.row.Index("schedule") < 0:
			b.row = b.row.With("schedule", textAt(v.At, "@every "+v.Text))
		case isOurs && isOption:
			b.put("options", option, v)
		case isOurs:
			b.field(written, field)
		case slices.ContainsFunc(reservedProperties, func(prefix string) bool { return strings.HasPrefix(key, prefix) }):
			b.table.fail(written.KeyAt, "the table property %s is not supported: ingest decides how its tables are kept; remove it", v.Key)
		default:
			b.add("tags", textAt(v.At, v.Key+"="+v.Text))
		}
		seen = append(seen, key)
	}
}

// field sets any field that the statement itself does not, from text as the control table would hold it.
func (b *rowBuilder) field(property metadata.Value, name string) {
	f := findField(rowFields, name)
	if f == nil {
		b.table.fail(property.KeyAt, "%s: %s", property.Key, unknownKey(name, fieldNames(rowFields)))
		return
	}
	v, err := cellValue(f, property.Text)
	isStated := !b.row.Get(name).IsEmpty() && name != "pipeline" || f.SQL || slices.Contains([]string{"template", "target", "engine"}, name)
	switch v = b.borrowed(property).Become(v); {
	case err != nil:
		b.table.fail(property.At, "%s: %v%s", property.Key, err, jsonAdvice(f, err))
	case name == "tags":
		b.add("tags", shaper{&b.file.checker, true}.list(name, v).Items...)
	case isStated:
		b.table.fail(property.KeyAt, "%s is not supported: the statement itself gives %s", property.Key, name)
	default:
		b.row = b.row.With(name, v)
	}
}
