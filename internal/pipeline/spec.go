package pipeline

import (
	"reflect"
	"slices"

	"ingest/controltable"
	"ingest/internal/decode"
	"ingest/internal/lake"
	"ingest/internal/pipeline/cdc"
	"ingest/internal/pipeline/refresh"
	"ingest/internal/pipeline/rules"
	"ingest/templates"
)

// Load reads an outside source into bronze. Its address and options hold secrets, so they are read late: see Flow.Source.
type Load struct {
	Format string `field:"format"`
	// Hints are types by column, and Evolution what becomes of a new column.
	Hints     map[string]string `field:"schema"`
	Evolution string            `field:"schema_evolution"`
	Keys      []string          `field:"cdc_keys"`
	// Subjects are columns by kind of person: see Node.Subjects.
	Subjects map[string]string `field:"subjects"`
	// ReplacesFiles is set if a changed file's rows are swapped for its new ones.
	ReplacesFiles bool
	// IsChangeLog is set for a format whose records are change events, which may come out of order.
	IsChangeLog bool
}

// Refine takes a table's new rows through rules into another table.
type Refine struct {
	Rules rules.Spec
	Merge cdc.Spec
	RefineOptions
	// Subjects are columns of the source by kind of person.
	Subjects map[string]string
}

// Deliver sends a table's new rows or changes to a sink. Its address and options are read late too: see Flow.Sink.
type Deliver struct {
	Rules rules.Spec
	Keys  []string
}

// ChangePolicy is what a flow does when the table that it reads gets updates or deletes.
type ChangePolicy string

// The values of on_change, for a source that is a table.
const (
	FailOnChange ChangePolicy = "fail"
	SkipChanges  ChangePolicy = "skip"
	ReadChanges  ChangePolicy = "changes"
)

// RefineOptions are the options of a stream whose source is a table.
type RefineOptions struct {
	OnChange ChangePolicy `option:"on_change" choices:"fail|skip|changes" doc:"What to do at updates and deletes. By default, fail."`

	AllowEmpty bool `option:"allow_empty" doc:"Accept an empty snapshot, which deletes every row."`
}

// newFlow turns a step of a stream into the spec of its kind.
func (b Builder) newFlow(stream *controltable.Stream, step templates.Flow) *Flow {
	f := &Flow{
		Kind: step.Kind, Name: step.Name, Template: step.Template, Pipeline: step.Pipeline, Step: step.Step,
		Stream: stream, Definition: step.Row, Problems: slices.Clone(stream.Problems),
		SQL: step.SQL, Engine: step.Engine, Once: step.Once, Protected: step.Protected,
		PartitionBy: step.PartitionBy, ClusterBy: step.ClusterBy, Comment: step.Comment, ColumnComments: step.ColumnComments,
		builder: b, origin: step.Origin,
	}
	switch row := &f.Definition; step.Kind {
	case templates.Load:
		f.Load = new(fill[Load](row))
		f.Load.IsChangeLog = decode.HasChangeEvents(row.Format)
	case templates.Refine:
		f.Refine = &Refine{Rules: rulesOf(row), Merge: mergeOf(row), RefineOptions: RefineOptions{OnChange: FailOnChange}}
		f.Refine.Subjects = row.Subjects
	case templates.Materialize:
		f.Materialize = viewOf(row)
	case templates.Deliver:
		f.Deliver = &Deliver{Rules: rules.Spec{Filter: row.Filter, Columns: row.Columns}, Keys: row.CDCKeys}
	case templates.View:
	}
	return f
}

func rulesOf(row *controltable.Row) rules.Spec {
	spec := fill[rules.Spec](row)
	for _, expectation := range row.Expectations {
		spec.Expectations = append(spec.Expectations, rules.Expectation(expectation))
	}
	return spec
}

func mergeOf(row *controltable.Row) cdc.Spec {
	spec := fill[cdc.Spec](row)
	spec.History, spec.FromSnapshots = row.SCDType == 2, row.CDCFrom == fromSnapshots
	return spec
}

const fromSnapshots = "snapshots"

func viewOf(row *controltable.Row) *refresh.Spec {
	spec := fill[refresh.Spec](row)
	spec.Rules, spec.Alias = rulesOf(row), lake.ParseName(row.Source).Table
	return &spec
}

// fill returns a spec in which each member with a tag `field:"name"` has that field of a definition.
func fill[Spec any](row *controltable.Row) (spec Spec) {
	for member, value := range reflect.ValueOf(&spec).Elem().Fields() {
		if name := member.Tag.Get("field"); name != "" {
			value.Set(reflect.ValueOf(row.Get(name)))
		}
	}
	return spec
}

// Rules returns what a flow of any kind does to each row.
func (f *Flow) Rules() rules.Spec {
	switch {
	case f.Refine != nil:
		return f.Refine.Rules
	case f.Materialize != nil:
		return f.Materialize.Rules
	case f.Deliver != nil:
		return f.Deliver.Rules
	}
	return rules.Spec{}
}

// Merge returns how a flow of any kind tells the rows that it reads apart.
func (f *Flow) Merge() cdc.Spec {
	switch {
	case f.Refine != nil:
		return f.Refine.Merge
	case f.Deliver != nil:
		return cdc.Spec{Keys: f.Deliver.Keys}
	}
	return cdc.Spec{}
}

// OnChange is empty for any flow but a refine flow.
func (f *Flow) OnChange() ChangePolicy {
	if f.Refine == nil {
		return ""
	}
	return f.Refine.OnChange
}

// Expressions returns the flow's SQL expressions, unparsed, by field.
func (f *Flow) Expressions() map[string]string { return rules.Texts(f.Rules(), f.Merge()) }
