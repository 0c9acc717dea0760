package controltable

import (
	"reflect"
	"slices"
	"strings"
)

// Class is what a change to a field costs. The classes are in order of cost.
type Class int

// The classes of change.
const (
	// Cosmetic changes touch no data.
	Cosmetic Class = iota
	// NewRows changes apply to the rows that arrive from now on.
	NewRows
	// Recompute changes rebuild a view at the next sync.
	Recompute
	// FullRefresh changes would make stored rows wrong, so the stream stops until it is rebuilt.
	FullRefresh
)

func (c Class) String() string {
	return [...]string{"cosmetic", "new rows", "recompute", "needs full refresh"}[c]
}

// MarshalText writes the class as one word.
func (c Class) MarshalText() ([]byte, error) {
	return []byte([...]string{"cosmetic", "new_rows", "recompute", "full_refresh"}[c]), nil
}

// Type is the shape of a field's value.
type Type string

// The types of field.
const (
	Text    Type = "text"
	Boolean Type = "boolean"
	Integer Type = "integer"
	Number  Type = "number"
	List    Type = "list"
	TextMap Type = "map of text"
	Map     Type = "map"
	Objects Type = "list of objects"
)

func (t Type) isScalar() bool { return t == Text || t == Boolean || t == Integer || t == Number }

// Field declares a column of the control table, or a member of one. Validation, plans,
// the JSON Schema and the reference page all come from these declarations.
type Field struct {
	Name     string
	Type     Type
	Doc      string
	Default  string
	Required bool
	Choices  []string
	Class    Class
	// SQL is set if the value, or each item of a list, is SQL.
	SQL bool
	// Secrets is set if the value may refer to one.
	Secrets bool
	// Members are the fields of each object in a list.
	Members []Field

	// check judges one value: the field's, a list's item, or a map's member.
	check func(string) error
	// index is the field's place in its Go struct.
	index int
}

// RowFields returns the declarations of a row's fields, in column order.
func RowFields() []Field { return slices.Clone(rowFields) }

var expectationFields = bind[Expectation]([]Field{
	{Name: "name", Type: Text, Required: true, check: checkRuleName, Doc: "The rule's name in counts and in `_failed_rules`."},
	{Name: "expr", Type: Text, Required: true, SQL: true, Doc: "A SQL condition. A row passes only if it is TRUE, so NULL fails."},
	{
		Name: "action", Type: Text, Default: "warn", Choices: []string{"warn", "drop", "quarantine", "fail"},
		Doc: "What happens to a row that fails. Of several failed rules the strongest wins: `fail`, `quarantine`, `drop`, `warn`.",
	},
})

var refreshField = Field{
	Name: "refresh", Type: Text, Default: "auto", Choices: []string{"auto", "incremental", "full"},
	Doc: "How a materialized view must refresh.",
}

var goldFields = bind[Gold]([]Field{
	{Name: "name", Type: Text, Required: true, Class: Recompute, check: checkGoldName, Doc: "The view is `gold.<name>`. It may share the row's name."},
	{Name: "sql", Type: Text, Required: true, SQL: true, Class: Recompute, Doc: "The view's query."},
	{Name: "expectations", Type: Objects, Members: expectationFields, Class: Recompute, Doc: "Rules on the view's rows."},
	{Name: "comment", Type: Text, Doc: "What the view holds."},
	refreshField,
})

var rowFields = bind[Row]([]Field{
	{Name: "name", Type: Text, Required: true, check: checkName, Doc: "The row's identity, unique ignoring case: letters, digits, `_` and `-`."},
	{Name: "template", Type: Text, Default: "medallion", Class: FullRefresh, Doc: "What the row expands to: a built-in template, or one under `templates`."},
	{Name: "params", Type: Map, Secrets: true, Class: NewRows, Doc: "The template's parameters. A change costs what the fields that it fills cost."},
	{Name: "pipeline", Type: Text, Default: "default", Doc: "A group of streams, for `sync --pipeline` and for grants."},
	{Name: "enabled", Type: Boolean, Default: "true", Doc: "Whether the stream runs. A disabled stream keeps its tables."},
	{Name: "schedule", Type: Text, check: checkSchedule, Doc: "When `serve` and `sync --due` run it: a cron line (UTC, or after `CRON_TZ=zone`), `@every 5m`, `@daily` or `continuous`."},

	{Name: "source", Type: Text, Secrets: true, Class: NewRows, Doc: "A folder, file, glob or URL, or a table such as `bronze.users`."},
	{
		Name: "format", Type: Text, Class: NewRows,
		Choices: []string{"csv", "tsv", "json", "parquet", "avro", "xlsx", "xml", "text", "delta", "debezium"},
		Doc:     "How the source or sink is encoded. Without it, each file's extension decides.",
	},
	{Name: "options", Type: Map, Secrets: true, Class: NewRows, Doc: "Settings of the source, the format or the sink."},
	{Name: "target", Type: Text, Secrets: true, Class: NewRows, Doc: "The table written, by default the row's name. For a sink, where it writes."},
	{Name: "schema", Type: TextMap, Class: NewRows, check: checkTypeHint, Doc: "Type hints by column, such as `{zip: varchar, amount: \"decimal(12,2)\"}`. Other columns are inferred."},
	{
		Name: "schema_evolution", Type: Text, Default: "evolve", Class: NewRows, Choices: []string{"evolve", "rescue", "fail"},
		Doc: "Whether a new column is added, kept in `_rescued_data`, or stops the stream.",
	},

	{Name: "filter", Type: Text, SQL: true, Class: NewRows, Doc: "A SQL condition that a row must meet on its way to silver."},
	{Name: "columns", Type: List, SQL: true, Default: "*", Class: NewRows, Doc: "Select expressions, applied after `filter`. Renaming or removing a column needs a full refresh."},
	{Name: "expectations", Type: Objects, Members: expectationFields, Class: NewRows, Doc: "Rules on the output of `columns`."},
	{Name: "max_rejected", Type: Number, Class: NewRows, check: checkShare, Doc: "The share of a batch, from 0 to 1, that may be dropped or quarantined before the flow fails."},
	{Name: "dedupe_keys", Type: List, Class: FullRefresh, Doc: "Keep only the first row of each key, across all runs."},

	{Name: "cdc_keys", Type: List, Class: FullRefresh, Doc: "The key columns. Naming them turns on change data capture."},
	{Name: "sequence_by", Type: List, Class: FullRefresh, Doc: "The columns that order a key's events. Without them, arrival does."},
	{Name: "scd_type", Type: Integer, Default: "1", Choices: []string{"1", "2"}, Class: FullRefresh, Doc: "1 keeps each key's current row; 2 keeps its history."},
	{Name: "apply_as_deletes", Type: Text, SQL: true, Class: NewRows, Doc: "A SQL condition that marks an event as a delete."},
	{Name: "apply_as_truncates", Type: Text, SQL: true, Class: NewRows, Doc: "A SQL condition that marks an event as deleting every key."},
	{Name: "ignore_null_updates", Type: Boolean, Default: "false", Class: FullRefresh, Doc: "A NULL in an update keeps the current value."},
	{Name: "except_columns", Type: List, Class: NewRows, Doc: "Columns of the events that are not stored. Adding a stored one needs a full refresh."},
	{Name: "track_history_columns", Type: List, Class: FullRefresh, Doc: "With SCD 2, only a change to one of these opens a version."},
	{Name: "track_history_except_columns", Type: List, Class: FullRefresh, Doc: "With SCD 2, a change to these alone updates the open version in place."},
	{
		Name: "cdc_from", Type: Text, Default: "changes", Choices: []string{"changes", "snapshots"}, Class: FullRefresh,
		Doc: "Whether the source holds change events, or each file is the whole table.",
	},

	{Name: "gold", Type: Objects, Members: goldFields, Class: Recompute, Doc: "Materialized views declared beside the stream."},
	{Name: "sql", Type: Text, SQL: true, Class: Recompute, Doc: "The query of a view or a streaming table. In a streaming table a change applies to new rows, or to all groups of an aggregate."},
	refreshField,

	{Name: "once", Type: Boolean, Default: "false", Class: NewRows, Doc: "A backfill that runs one time."},
	{Name: "protected", Type: Boolean, Default: "false", Doc: "Refuse a full refresh."},
	{Name: "partition_by", Type: List, Class: FullRefresh, Doc: "Columns that divide the table's files into folders."},
	{Name: "cluster_by", Type: List, Class: NewRows, Doc: "Columns by which the table's files are sorted."},
	{Name: "engine", Type: Text, Default: "duckdb", Choices: []string{"duckdb", "spark"}, Doc: "What runs the row's SQL."},

	{Name: "owner", Type: Text, Doc: "Who answers for the stream."},
	{Name: "comment", Type: Text, Doc: "What the stream holds."},
	{Name: "column_comments", Type: TextMap, Doc: "What each column holds."},
	{Name: "tags", Type: List, Doc: "Labels, for search and for grants."},
	{Name: "freshness", Type: Text, check: checkFreshness, Doc: "The longest time without new data that is healthy, such as `2h`."},
})

var settingFields = bind[Settings]([]Field{
	{Name: "lake", Type: Text, Secrets: true, Default: "lake", Doc: "Where the tables are: a folder, or a URL such as `s3://bucket/lake`."},
	{Name: "spark", Type: Text, Secrets: true, Doc: "The Spark Connect address, such as `sc://host:15002`."},
	{Name: "spark_shared", Type: Text, Secrets: true, Doc: "A folder that both ingest and Spark's workers can read and write."},
	{Name: "webhook", Type: Text, Secrets: true, check: checkWebAddress, Doc: "The URL to which `serve` and `sync` post alerts."},
	{Name: "openlineage", Type: Text, Secrets: true, check: checkWebAddress, Doc: "The URL to which runs are posted as OpenLineage events."},
})

var grantFields = bind[Grant]([]Field{
	{Name: "principal", Type: Text, Required: true, Doc: "The name of a token."},
	{Name: "role", Type: Text, Choices: []string{"viewer", "steward", "admin"}, Doc: "The role within this grant. Without it, the token's own."},
	{Name: "layer", Type: Text, Choices: append(slices.Clone(layers), "system"), Doc: "Every table of this layer."},
	{Name: "pipeline", Type: Text, Doc: "Every table of this pipeline's streams."},
	{Name: "tag", Type: Text, Doc: "Every table of the streams with this tag."},
})

// FileFields returns the declarations of a YAML file's top-level keys.
// The Members of a map are those of each of its values.
func FileFields() []Field {
	return append([]Field{
		{Name: "streams", Type: Objects, Members: rowFields, Doc: "The rows."},
		{Name: "vars", Type: Map, Doc: "Values by name, for `${name}`."},
		{Name: "environments", Type: Map, Doc: "For each name that `--env` may choose, the `vars` and settings that differ there."},
		{Name: "templates", Type: Map, Members: templateFields, Doc: "Your own templates, by name."},
		{Name: "grants", Type: Objects, Members: grantFields, Doc: "Who may see and change what in `serve`."},
	}, settingFields...)
}

// bind ties each declaration to the member of T that has its name.
func bind[T any](fields []Field) []Field {
	for member := range reflect.TypeFor[T]().Fields() {
		name, _, _ := strings.Cut(member.Tag.Get("json"), ",")
		findField(fields, name).index = member.Index[0]
	}
	return fields
}

func findField(fields []Field, name string) *Field {
	for i := range fields {
		if fields[i].Name == name {
			return &fields[i]
		}
	}
	return nil
}

func fieldNames(fields []Field) []string {
	names := make([]string, len(fields))
	for i, f := range fields {
		names[i] = f.Name
	}
	return names
}

// FieldAt returns the declaration that governs a path within a row, such as gold.0.sql.
func FieldAt(path string) (found Field) {
	fields := rowFields
	for step := range strings.SplitSeq(path, ".") {
		if f := findField(fields, step); f != nil {
			found, fields = *f, f.Members
		} else if found.Name == "" {
			break
		}
	}
	return found
}
