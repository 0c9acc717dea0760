// Package controltable holds the rows that drive ingest: in SQLite, and as YAML.
package controltable

import (
	"encoding/json"
	"reflect"
)

// Row is a stream: one use of a template. A field's JSON name is its column and its YAML key.
// A zero field is NULL in the table, and takes its default.
type Row struct {
	Name     string                     `json:"name"`
	Template string                     `json:"template,omitempty"`
	Params   map[string]json.RawMessage `json:"params,omitempty"`
	Pipeline string                     `json:"pipeline,omitempty"`
	Enabled  *bool                      `json:"enabled,omitempty"`
	Schedule string                     `json:"schedule,omitempty"`

	Source          string                     `json:"source,omitempty"`
	Format          string                     `json:"format,omitempty"`
	Options         map[string]json.RawMessage `json:"options,omitempty"`
	Target          string                     `json:"target,omitempty"`
	Schema          map[string]string          `json:"schema,omitempty"`
	SchemaEvolution string                     `json:"schema_evolution,omitempty"`
	Subjects        map[string]string          `json:"subjects,omitempty"`

	Filter       string        `json:"filter,omitempty"`
	Columns      []string      `json:"columns,omitempty"`
	Expectations []Expectation `json:"expectations,omitempty"`
	MaxRejected  *float64      `json:"max_rejected,omitempty"`
	DedupeKeys   []string      `json:"dedupe_keys,omitempty"`

	CDCKeys                   []string `json:"cdc_keys,omitempty"`
	SequenceBy                []string `json:"sequence_by,omitempty"`
	SCDType                   int      `json:"scd_type,omitempty"`
	ApplyAsDeletes            string   `json:"apply_as_deletes,omitempty"`
	ApplyAsTruncates          string   `json:"apply_as_truncates,omitempty"`
	IgnoreNullUpdates         bool     `json:"ignore_null_updates,omitempty"`
	ExceptColumns             []string `json:"except_columns,omitempty"`
	TrackHistoryColumns       []string `json:"track_history_columns,omitempty"`
	TrackHistoryExceptColumns []string `json:"track_history_except_columns,omitempty"`
	CDCFrom                   string   `json:"cdc_from,omitempty"`

	Gold []Gold `json:"gold,omitempty"`
	SQL  string `json:"sql,omitempty"`
	// Refresh is how a materialized view must refresh: auto, incremental or full.
	Refresh string `json:"refresh,omitempty"`

	Checks   []Check           `json:"checks,omitempty"`
	Contract map[string]string `json:"contract,omitempty"`
	Private  bool              `json:"private,omitempty"`

	Once            bool     `json:"once,omitempty"`
	Protected       bool     `json:"protected,omitempty"`
	PartitionBy     []string `json:"partition_by,omitempty"`
	ClusterBy       []string `json:"cluster_by,omitempty"`
	DeletionVectors bool     `json:"deletion_vectors,omitempty"`
	Engine          string   `json:"engine,omitempty"`

	// Retain has durations by bronze, quarantine, events and versions.
	Retain      map[string]string `json:"retain,omitempty"`
	RenamedFrom string            `json:"renamed_from,omitempty"`

	Owner          string            `json:"owner,omitempty"`
	Comment        string            `json:"comment,omitempty"`
	ColumnComments map[string]string `json:"column_comments,omitempty"`
	Tags           []string          `json:"tags,omitempty"`
	Freshness      string            `json:"freshness,omitempty"`
	MaxDuration    string            `json:"max_duration,omitempty"`
}

// IsEnabled reports whether the stream is switched on, which it is unless it says otherwise.
func (r Row) IsEnabled() bool { return r.Enabled == nil || *r.Enabled }

// Expectation is a rule. A row passes only if Expr is TRUE.
type Expectation struct {
	Name string `json:"name"`
	Expr string `json:"expr"`
	// Action is warn (the default), drop, quarantine or fail.
	Action string `json:"action,omitempty"`
}

// Gold is a materialized view declared beside the stream that feeds it.
type Gold struct {
	Name         string        `json:"name"`
	SQL          string        `json:"sql"`
	Expectations []Expectation `json:"expectations,omitempty"`
	Comment      string        `json:"comment,omitempty"`
	Refresh      string        `json:"refresh,omitempty"`

	Checks   []Check           `json:"checks,omitempty"`
	Contract map[string]string `json:"contract,omitempty"`
	Private  *bool             `json:"private,omitempty"`
}

// Get returns the value of a field, which must exist.
func (row *Row) Get(field string) any {
	return reflect.ValueOf(row).Elem().Field(findField(rowFields, field).index).Interface()
}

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
	{Name: "name", Type: Text, Required: true, Class: Recompute, check: checkGoldName,
		Doc: "The view is `gold.<name>`. It may share the stream's name."},
	{Name: "sql", Type: Text, Required: true, SQL: true, Class: Recompute, Doc: "The view's query."},
	{Name: "expectations", Type: Objects, Members: expectationFields, Class: Recompute, Doc: "Rules on the view's rows."},
	{Name: "comment", Type: Text, Doc: "What the view holds."},
	refreshField,
	checksField,
	contractField,
	{Name: "private", Type: Boolean, Doc: "Only the stream's own pipeline may read the view. A private stream's views all are."},
})

var rowFields = bind[Row]([]Field{
	{Name: "name", Type: Text, Required: true, check: checkName,
		Doc: "The stream's identity, unique ignoring case: letters, digits, `_` and `-`."},
	{Name: "template", Type: Text, Default: "medallion", Class: FullRefresh,
		Doc: "What the stream expands to: a built-in template, or one under `templates`."},
	{Name: "params", Type: Map, Secrets: true, Class: NewRows,
		Doc: "The template's parameters. A change costs what the fields that it fills cost."},
	{Name: "pipeline", Type: Text, Default: "default", Doc: "A group of streams, for `sync --pipeline` and for grants."},
	{Name: "enabled", Type: Boolean, Default: "true", Doc: "Whether the stream runs. A disabled stream keeps its tables."},
	{Name: "schedule", Type: Text, check: checkSchedule,
		Doc: "When `serve` and `sync --due` run it: a cron line (UTC, or after `CRON_TZ=zone`), `@every 5m`, `@daily` or `continuous`."},

	{Name: "source", Type: Text, Secrets: true, Class: NewRows, Doc: "A folder, file, glob or URL, or a table such as `bronze.users`."},
	{
		Name: "format", Type: Text, Class: NewRows,
		Choices: []string{"csv", "tsv", "json", "parquet", "avro", "protobuf", "xlsx", "xml", "text", "delta", "debezium"},
		Doc:     "How the source or sink is encoded. Without it, each file's extension decides.",
	},
	{Name: "options", Type: Map, Secrets: true, Class: NewRows, Doc: "Settings of the source, the format or the sink."},
	{Name: "target", Type: Text, Secrets: true, Class: NewRows,
		Doc: "The table written, by default the stream's name. For a sink, where it writes."},
	{Name: "schema", Type: TextMap, Class: NewRows, check: checkTypeHint,
		Doc: "Type hints by column, such as `{zip: varchar, amount: \"decimal(12,2)\"}`. Other columns are inferred."},
	{
		Name: "schema_evolution", Type: Text, Default: "evolve", Class: NewRows, Choices: []string{"evolve", "rescue", "fail"},
		Doc: "Whether a new column is added, kept in `_rescued_data`, or stops the stream.",
	},
	{Name: "subjects", Type: TextMap, Class: NewRows, check: checkSubjectColumn,
		Doc: "For each kind of person that `forget` may erase, the source's column that names one, such as `{customer: buyer.id}`."},

	{Name: "filter", Type: Text, SQL: true, Class: NewRows, Doc: "A SQL condition that a row must meet on its way to silver."},
	{Name: "columns", Type: List, SQL: true, Default: "*", Class: NewRows,
		Doc: "Select expressions, applied after `filter`. Renaming or removing a column needs a full refresh."},
	{Name: "expectations", Type: Objects, Members: expectationFields, Class: NewRows, Doc: "Rules on the output of `columns`."},
	{Name: "max_rejected", Type: Number, Class: NewRows, check: checkShare,
		Doc: "The share of a batch, from 0 to 1, that may be dropped or quarantined before the flow fails."},
	{Name: "dedupe_keys", Type: List, Class: FullRefresh, Doc: "Keep only the first row of each key, across all runs."},

	{Name: "cdc_keys", Type: List, Class: FullRefresh, Doc: "The key columns. Naming them turns on change data capture."},
	{Name: "sequence_by", Type: List, Ordered: true, NeedsKeys: true, Class: FullRefresh,
		Doc: "The columns that order a key's events. Without them, arrival does."},
	{Name: "scd_type", Type: Integer, NeedsKeys: true, Default: "1", Choices: []string{"1", "2"}, Class: FullRefresh,
		Doc: "1 keeps each key's current row; 2 keeps its history."},
	{Name: "apply_as_deletes", Type: Text, NeedsKeys: true, SQL: true, Class: NewRows,
		Doc: "A SQL condition that marks an event as a delete."},
	{Name: "apply_as_truncates", Type: Text, NeedsKeys: true, SQL: true, Class: NewRows,
		Doc: "A SQL condition that marks an event as deleting every key."},
	{Name: "ignore_null_updates", Type: Boolean, NeedsKeys: true, Default: "false", Class: FullRefresh,
		Doc: "A NULL in an update keeps the current value."},
	{Name: "except_columns", Type: List, NeedsKeys: true, Class: NewRows,
		Doc: "Columns of the events that are not stored. Adding a stored one needs a full refresh."},
	{Name: "track_history_columns", Type: List, NeedsKeys: true, Class: FullRefresh,
		Doc: "With SCD 2, only a change to one of these opens a version."},
	{Name: "track_history_except_columns", Type: List, NeedsKeys: true, Class: FullRefresh,
		Doc: "With SCD 2, a change to these alone updates the open version in place."},
	{
		Name: "cdc_from", Type: Text, NeedsKeys: true, Default: "changes", Choices: []string{"changes", "snapshots"}, Class: FullRefresh,
		Doc: "Whether the source holds change events, or each file is the whole table.",
	},

	{Name: "gold", Type: Objects, Members: goldFields, Class: Recompute, Doc: "Materialized views declared beside the stream."},
	{Name: "sql", Type: Text, SQL: true, Class: Recompute,
		Doc: "The query of a view or a streaming table. In a streaming table a change applies to new rows, or to all groups of an aggregate."},
	refreshField,

	checksField,
	contractField,
	{Name: "private", Type: Boolean, Default: "false", Doc: "Only the stream's own pipeline may read its tables."},

	{Name: "once", Type: Boolean, Default: "false", Class: NewRows, Doc: "A backfill that runs one time."},
	{Name: "protected", Type: Boolean, Default: "false", Doc: "Refuse a full refresh."},
	{Name: "partition_by", Type: List, Ordered: true, Class: FullRefresh, Doc: "Columns that divide the table's files into folders."},
	{Name: "cluster_by", Type: List, Class: NewRows, Doc: "Columns by which the table's files are sorted."},
	{Name: "deletion_vectors", Type: Boolean, Default: "false",
		Doc: "Mark a changed row in its file instead of rewriting the file. Some other Delta readers refuse such a table."},
	{Name: "engine", Type: Text, Default: "duckdb", Choices: []string{"duckdb", "spark"}, Doc: "What runs the stream's SQL."},

	{Name: "retain", Type: TextMap, check: checkRetention,
		Doc: "How long records stay in `bronze`, in the `quarantine` and among the CDC `events`, and old `versions` stay readable."},
	{Name: "renamed_from", Type: Text, check: checkName, Doc: "The stream's former name, whose tables, progress and history it takes over."},

	{Name: "owner", Type: Text, Doc: "Who answers for the stream."},
	{Name: "comment", Type: Text, Doc: "What the stream holds."},
	{Name: "column_comments", Type: TextMap, Doc: "What each column holds."},
	{Name: "tags", Type: List, Doc: "Labels, for search and for grants."},
	{Name: "freshness", Type: Text, check: checkFreshness, Doc: "The longest time without new data that is healthy, such as `2h`."},
	{Name: "max_duration", Type: Text, check: checkFreshness, Doc: "The longest run that is healthy, such as `15m`. A longer one goes on."},
})
