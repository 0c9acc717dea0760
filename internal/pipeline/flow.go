package pipeline

import (
	"reflect"
	"slices"
	"strings"

	"ingest/controltable"
	"ingest/internal/engine/sqlb"
	"ingest/internal/engine/sqlparse"
	"ingest/internal/lake"
	"ingest/internal/pipeline/refresh"
	"ingest/templates"
)

// Problem is a mistake in a stream's definition, with its place.
type Problem = controltable.Problem

// Flow is one step of a stream, checked and placed in the graph.
type Flow struct {
	Kind templates.Kind
	// Name, Template and Pipeline are the stream's. Step is the name that its template gave this part of it.
	Name, Template, Pipeline, Step string
	Stream                         *controltable.Stream
	// Definition is the step as its template wrote it, for showing and comparing. Nothing runs from it.
	Definition controltable.Row

	// The spec of the flow's Kind is set, and the others are nil. A named view has none: it is just its Query.
	Load        *Load
	Refine      *Refine
	Materialize *refresh.Spec
	Deliver     *Deliver

	Node *Node
	// From is the table whose new rows it takes, for a flow that has one.
	From Table
	// Reads are the nodes that it reads directly, From's too.
	Reads []*Node
	// Inputs are the tables of those nodes that it names: a quarantine is not its node's target.
	Inputs []Table
	// Checks are those that it declares, and Consults the nodes that run first because these read them.
	Checks   []*Check
	Consults []*Node
	// Query is SQL, parsed.
	SQL   string
	Query *sqlparse.Query

	Engine                 string
	Once, Protected        bool
	PartitionBy, ClusterBy []string
	Comment                string
	ColumnComments         map[string]string

	// Share is set in a branch, and ranInParent there if the parent's table has rows of this flow.
	Share       Share
	ranInParent bool

	// Problems keep the flow from running.
	Problems []Problem
	// Unresolved says why it is not known here how a streaming table keeps its rows, such as a variable that is not set.
	// Its spec is then incomplete, and it must not write.
	Unresolved error

	builder Builder
	// origin returns the stream's field that one of the flow's came from.
	origin func(field string) string
	// stamp is that of its stream.
	stamp func() lake.Stamp
	// isPure is set if SQL reads nothing but the flow's source: no other table, and not the clock.
	isPure bool
}

// LocalEngine is the engine in this process. It does what the other cannot.
const LocalEngine = "duckdb"

// ID is the key of the flow's progress in its node's journal.
func (f *Flow) ID() string { return strings.ToLower(f.Step) }

// IsEnabled reports whether the flow takes part in runs. One that a branch inherits does so only to report its problems.
func (f *Flow) IsEnabled() bool {
	return f.IsSwitchedOn() && (f.Share != Inherited || len(f.Problems) > 0)
}

// IsSwitchedOn reports whether the flow's stream is enabled.
func (f *Flow) IsSwitchedOn() bool { return f.Definition.IsEnabled() }

// IsRemote reports whether the flow's source may be a server.
func (f *Flow) IsRemote() bool {
	return strings.Contains(f.Definition.Source, "://") || strings.Contains(f.Definition.Source, "${")
}

// FromLoad returns the load flow whose records the flow takes straight from bronze, or nil.
func (f *Flow) FromLoad() *Flow {
	if f.From.Node == nil || f.From.Role != lake.Target {
		return nil
	}
	return f.From.Node.Load()
}

// IsBackfill reports whether the flow, or the load that it follows, runs once.
func (f *Flow) IsBackfill() bool {
	return f.Once || f.From.Node != nil && f.From.Node.Load() != nil && f.From.Node.Load().Once
}

// Aggregates reports whether the flow is a streaming table with one row for each group of its source's rows.
func (f *Flow) Aggregates() bool { return f.Materialize != nil && f.From.Node != nil }

// FollowsSource reports whether the flow's SQL, if it has any, gives the same rows whenever it is given the same.
func (f *Flow) FollowsSource() bool { return f.SQL == "" || f.isPure }

// KeepsHistory reports whether a flow's rows tell of what tables once held, which a rebuild cannot find again.
func (f *Flow) KeepsHistory() bool {
	switch spec := f.Refine; {
	case spec == nil:
		return false
	case !f.FollowsSource() || spec.OnChange == SkipChanges || f.Unresolved != nil:
		return true
	default:
		return spec.OnChange == ReadChanges && (!spec.Merge.IsCDC() || spec.Merge.History)
	}
}

// KeyedReaders returns the flows of a load flow's own stream that apply its records by cdc_keys.
func (f *Flow) KeyedReaders() []*Flow {
	return slices.DeleteFunc(slices.Clone(f.Node.Readers), func(reader *Flow) bool { return reader.Step != f.Step || !reader.Merge().IsCDC() })
}

// SharesSource reports whether two flows see the same rows.
func (f *Flow) SharesSource(other *Flow) bool {
	if f.From.Node == nil || other.From.Node == nil || f.SQL != other.SQL {
		return false
	}
	a, b := f.From.Node.Load(), other.From.Node.Load()
	if a == nil || b == nil {
		return f.From == other.From
	}
	return a.Definition.Source == b.Definition.Source && reflect.DeepEqual(a.Definition.Options, b.Definition.Options)
}

// Views returns the named views that the flow reads, at any depth, each before those that it reads.
func (f *Flow) Views() (views []*Flow) {
	var visit func(reader *Flow)
	visit = func(reader *Flow) {
		for _, node := range reader.Reads {
			view := node.View()
			if view != nil && view != f && !slices.Contains(views, view) {
				views = append(views, view)
				visit(view)
			}
		}
	}
	visit(f)
	return views
}

// Dialect is the dialect of the flow's SQL.
func (f *Flow) Dialect() sqlb.Dialect {
	if f.Engine == "spark" {
		return sqlb.Spark
	}
	return sqlb.DuckDB
}

// Origin returns the stream's field that one of the flow's came from, such as gold.1.sql for sql.
func (f *Flow) Origin(field string) string { return f.origin(field) }

// Problem places a message about one of the flow's fields in its stream.
func (f *Flow) Problem(field, message string) Problem {
	return f.Stream.Problem(f.Origin(field), message)
}

func (f *Flow) refuse(field, message string) {
	f.Problems = append(f.Problems, f.Problem(field, message))
}

// Queries returns the flow's query, and those of the named views beneath it.
func (f *Flow) Queries() (queries []*sqlparse.Query) {
	for _, each := range append([]*Flow{f}, f.Views()...) {
		if each.Query != nil && !slices.Contains(queries, each.Query) { // equal texts share one
			queries = append(queries, each.Query)
		}
	}
	return queries
}
