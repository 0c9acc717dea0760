package catalog

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"ingest/controltable"
	"ingest/internal/lake"
	"ingest/internal/metadata/secret"
	"ingest/internal/pipeline"
	"ingest/internal/workspace/health"
	"ingest/templates"
)

// Table is all that is known about a table, a named view or a sink.
type Table struct {
	Name     string   `json:"name"`
	Layer    string   `json:"layer"`
	Pipeline string   `json:"pipeline"`
	Owner    string   `json:"owner,omitempty"`
	Comment  string   `json:"comment,omitempty"`
	Tags     []string `json:"tags"`
	Columns  []Column `json:"columns"`
	// Private is set if only its pipeline may read it. Contract has the types that it promises, by column.
	Private  bool              `json:"private"`
	Contract map[string]string `json:"contract,omitempty"`
	// Writers say how it updates: one for each stream that feeds it.
	Writers []Writer `json:"writers"`
	// Stored is false for a view, a sink, and a table that has no data yet.
	Stored      bool      `json:"stored"`
	Rows        int64     `json:"rows"`
	Files       int       `json:"files"`
	Bytes       int64     `json:"bytes"`
	Version     int64     `json:"version"`
	Location    string    `json:"location,omitempty"`
	PartitionBy []string  `json:"partition_by,omitempty"`
	LastData    time.Time `json:"last_data,omitzero"`
	// Freshness is the longest time without new data that is healthy.
	Freshness string `json:"freshness,omitempty"`
	// Quarantine names the table of its rejected rows.
	Quarantine    string         `json:"quarantine,omitempty"`
	Quarantined   int64          `json:"quarantined"`
	SchemaHistory []SchemaChange `json:"schema_history"`
	// Problem says why the lake could not be read.
	Problem string `json:"problem,omitempty"`
}

// Column is one column of a table.
type Column struct {
	Name    string `json:"name"`
	Type    string `json:"type,omitempty"`
	Comment string `json:"comment,omitempty"`
	Key     bool   `json:"key,omitempty"`
	// Meta marks one that ingest added.
	Meta bool `json:"meta,omitempty"`
}

// Writer is how one stream updates a table.
type Writer struct {
	Stream   string                     `json:"stream"`
	Updates  string                     `json:"updates"`
	Reads    []string                   `json:"reads"`
	Target   string                     `json:"target,omitempty"`
	Schedule string                     `json:"schedule,omitempty"`
	SQL      string                     `json:"sql,omitempty"`
	Filter   string                     `json:"filter,omitempty"`
	Columns  []string                   `json:"columns,omitempty"`
	Rules    []controltable.Expectation `json:"expectations"`
	Checks   []controltable.Check       `json:"checks,omitempty"`
	Status   string                     `json:"status,omitempty"`
	Detail   string                     `json:"detail,omitempty"`
	LastRun  time.Time                  `json:"last_run,omitzero"`
	// Totals are over all its runs.
	Totals lake.Counts `json:"totals"`
}

// Describe describes a subject's tables; of a column, only that column.
func (c *Catalog) Describe(ctx context.Context, subject Subject) ([]Table, error) {
	c.foresee(ctx, subject.Tables...)
	streams := map[string]bool{}
	for _, table := range subject.Tables {
		for _, f := range table.Node.Flows {
			streams[f.Name] = true
		}
	}
	statuses, err := health.Check(ctx, c.env, func(stream string) bool { return streams[stream] }, false)
	if err != nil {
		return nil, err
	}
	tables := make([]Table, len(subject.Tables))
	for i, of := range subject.Tables {
		t := c.declared(ctx, of, statuses)
		if err := c.measure(ctx, of, &t); err != nil {
			t.Problem = c.scope.Message(of.Node.Flows[0], c.env.Secrets.Scrub(err.Error()))
		}
		if subject.Column != "" {
			t.Columns = slices.DeleteFunc(t.Columns, func(column Column) bool { return column.Name != subject.Column })
		}
		tables[i] = t
	}
	return tables, nil
}

// labels returns what the streams that feed a table say about it.
func labels(of pipeline.Table) Table {
	t := Table{Name: of.String(), Layer: of.Layer(), Tags: []string{}, Private: of.Node.IsPrivate(), Contract: map[string]string{}}
	for _, f := range of.Node.Flows {
		t.Pipeline, t.Owner = cmp.Or(t.Pipeline, f.Pipeline), cmp.Or(t.Owner, f.Definition.Owner, f.Stream.Owner)
		t.Comment, t.Freshness = cmp.Or(t.Comment, f.Comment), cmp.Or(t.Freshness, f.Definition.Freshness)
		t.Tags = slices.Concat(t.Tags, f.Definition.Tags, f.Stream.Tags)
		maps.Copy(t.Contract, f.Definition.Contract)
	}
	slices.Sort(t.Tags)
	t.Tags = append([]string{}, slices.Compact(t.Tags)...)
	if of.Role != lake.Target {
		t.Comment, t.Contract = "", nil
	}
	return t
}

func (c *Catalog) declared(ctx context.Context, of pipeline.Table, statuses []health.Flow) Table {
	t := labels(of)
	t.Columns, t.SchemaHistory = c.columnsOf(ctx, of), []SchemaChange{}
	for _, f := range of.Node.Flows {
		w := c.writer(f, of)
		if i := slices.IndexFunc(statuses, func(h health.Flow) bool { return h.Stream == f.Name && h.Target == f.Node.String() }); i >= 0 {
			w.Status, w.Detail, w.LastRun = statuses[i].Status, c.Detail(f, statuses[i]), statuses[i].LastRun
		}
		t.Writers = append(t.Writers, w)
	}
	return t
}

// Detail returns as much of what explains a flow's status as the scope allows.
func (c *Catalog) Detail(f *pipeline.Flow, status health.Flow) string {
	if status.Status == health.Stale || status.Status == health.Behind { // these quote nothing
		return status.Detail
	}
	return c.scope.Message(f, status.Detail)
}

func (c *Catalog) columnsOf(ctx context.Context, of pipeline.Table) []Column {
	columns := []Column{}
	for _, field := range c.schemaOf(ctx, of) {
		columns = append(columns, Column{Name: field.Name, Type: field.Type.String(), Comment: field.Comment, Meta: field.Meta})
	}
	if len(columns) == 0 {
		for _, name := range c.columnNames(ctx, of) {
			columns = append(columns, Column{Name: name})
		}
	}
	for i := range columns {
		column := &columns[i]
		same := func(name string) bool { return strings.EqualFold(name, column.Name) }
		for _, f := range of.Node.Flows {
			// The stream is newer than the table, which takes a comment with its next batch.
			for name, comment := range f.ColumnComments {
				if same(name) {
					column.Comment = comment
				}
			}
			isKeyed := f.Kind == templates.Refine && of.Role == lake.Target
			column.Key = column.Key || isKeyed && slices.ContainsFunc(slices.Concat(f.Definition.CDCKeys, f.Definition.DedupeKeys), same)
		}
	}
	return columns
}

func (c *Catalog) writer(f *pipeline.Flow, of pipeline.Table) Writer {
	w := Writer{
		Stream: f.Name, Updates: updates(f, of), Reads: []string{}, Schedule: f.Definition.Schedule, Rules: []controltable.Expectation{},
	}
	switch f.Kind {
	case templates.Load:
		w.Reads = append(w.Reads, c.outside(f.Definition.Source, f))
	case templates.Deliver:
		w.Target = c.outside(f.Definition.Target, f)
	default:
	}
	for _, input := range f.Inputs {
		w.Reads = append(w.Reads, c.scope.Redact(input.String()))
	}
	w.SQL, w.Filter = c.scope.Redact(strings.TrimSpace(f.SQL)), c.scope.Redact(f.Definition.Filter)
	for _, column := range f.Definition.Columns {
		w.Columns = append(w.Columns, c.scope.Redact(column))
	}
	for _, rule := range f.Definition.Expectations {
		rule.Expr = c.scope.Redact(rule.Expr)
		w.Rules = append(w.Rules, rule)
	}
	for _, check := range f.Definition.Checks {
		check.SQL, check.Action = c.scope.Redact(check.SQL), cmp.Or(check.Action, "fail")
		w.Checks = append(w.Checks, check)
	}
	return w
}

// outside returns a source's or a sink's address; for others than admins, only its kind.
func (c *Catalog) outside(address string, f *pipeline.Flow) string {
	switch {
	case c.scope.IsAdmin():
		return secret.Mask(address)
	case secret.In(address) && !strings.Contains(address, "://"):
		return "outside"
	}
	return pipeline.SourceKind(address, f.Definition.Format)
}

func updates(f *pipeline.Flow, of pipeline.Table) string {
	list := func(names []string) string { return strings.Join(names, ", ") }
	var text string
	switch {
	case of.Role != lake.Target:
		text = "keeps rejected rows, with the reasons"
	case f.Kind == templates.Load:
		text = "appends every record that arrives"
	case f.Kind == templates.View:
		text = "a named query, not stored"
	case f.Aggregates():
		text = "streaming table: one row for each group of all the rows so far"
	case f.Kind == templates.Materialize:
		text = "materialized view: kept equal to its query (refresh: " + f.Definition.Refresh + ")"
	case f.Kind == templates.Deliver:
		text = "sink: delivers new rows and changes"
	case len(f.Definition.CDCKeys) > 0:
		keeps := map[int]string{1: "the current row", 2: "every version"}[f.Definition.SCDType]
		keys, order := list(f.Definition.CDCKeys), cmp.Or(list(f.Definition.SequenceBy), "arrival")
		text = fmt.Sprintf("SCD %d: keeps %s of each %s, from CDC %s, in order of %s",
			f.Definition.SCDType, keeps, keys, f.Definition.CDCFrom, order)
	case len(f.Definition.DedupeKeys) > 0:
		text = "appends the first row of each " + list(f.Definition.DedupeKeys)
	case f.SQL != "":
		text = "streaming table: appends its query's result for new rows"
	default:
		text = "appends new rows that pass its rules"
	}
	if f.Once {
		text += ", once"
	}
	return text
}

func (c *Catalog) measure(ctx context.Context, of pipeline.Table, t *Table) error {
	if of.Node.Kind == templates.View {
		return nil
	}
	head, err := c.env.Head(ctx, of.Node)
	if err != nil {
		return err
	}
	for i, f := range of.Node.Flows {
		t.Writers[i].Totals = head.Flows[f.ID()].Totals
	}
	if rejected, ok := of.Node.Rejected(); ok && rejected != of && c.scope.Sees(rejected) && head.Has(rejected.Role) {
		t.Quarantine, t.Quarantined = rejected.String(), head.Tables[rejected.Role].Rows
	}
	table, err := c.stored(ctx, of)
	if table == nil || err != nil {
		return err
	}
	pin := head.Tables[of.Role]
	t.Stored, t.Rows, t.Files, t.Bytes, t.Version, t.LastData = true, pin.Rows, pin.Files, pin.Bytes, pin.Version, pin.ChangedAt
	t.PartitionBy = table.PartitionBy
	if c.scope.IsAdmin() {
		t.Location = secret.Mask(c.env.Lake.StoreOf(of.Node.Name).Locate(pin.Root))
	}
	t.SchemaHistory, err = c.schemaHistory(ctx, of.Node.Name, pin, table.Schema)
	return err
}
