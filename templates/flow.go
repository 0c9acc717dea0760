// Package templates expands a stream into flows.
package templates

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"ingest/controltable"
	"ingest/internal/metadata"
)

// Kind is one of the five things that the engine knows how to do.
type Kind string

// The kinds of flow.
const (
	// Load reads an outside Source into the bronze table Target.
	Load Kind = "load"
	// Refine takes the new rows of the table Source through SQL (if any), filter, columns, rules,
	// de-duplication and CDC, into the table Target and its quarantine.
	Refine Kind = "refine"
	// Materialize keeps the table Target equal to SQL.
	Materialize Kind = "materialize"
	// View gives SQL the name Target, and stores nothing.
	View Kind = "view"
	// Deliver sends the new rows or changes of the table Source to the outside Target.
	Deliver Kind = "deliver"
)

// Flow is one step from a source to a target. Step and Target together identify it.
type Flow struct {
	Kind Kind
	// Step is the name of the stream that made the flow: the control table's, or one that its template stamped out.
	Step string
	// Row holds the settings that apply to this step, with defaults filled in. Name, Template, Pipeline,
	// Enabled and Schedule are those of the stream. A table in Source or Target is written layer.table.
	controltable.Row

	origins origins
}

// Origin returns the stream's field that one of the flow's came from, such as gold.1.sql for sql.
// It is "template" for what the template itself says.
func (f Flow) Origin(field string) string { return f.origins.of(field) }

// origins maps the fields of something made to the stream's. Nil is the stream itself.
type origins map[string]string

func (o origins) of(field string) string {
	if o == nil || field == "" {
		return field
	}
	first, rest, _ := strings.Cut(field, ".")
	if from := o[first]; from != "" && from != "template" {
		return metadata.Path(from, rest)
	}
	return "template"
}

// layersOf lists the layers that each kind of flow may write. The first is the default.
var layersOf = map[Kind][]string{Load: {"bronze"}, Refine: {"silver", "gold"}, Materialize: {"gold", "silver"}}

var fileExtensions = strings.Fields(".csv .tsv .txt .json .jsonl .ndjson .parquet .avro .xlsx .xml .gz .zst .bz2 .zip")

// isTable tells the table gold.sales from the file gold.csv.
func isTable(source string) bool {
	_, _, ok := controltable.SplitTable(source)
	return ok && !slices.Contains(fileExtensions, strings.ToLower(path.Ext(source)))
}

func isBareName(name string) bool {
	_, _, ok := controltable.SplitTable("gold." + name)
	return ok
}

// complete checks what the flow's kind needs, and fills in its defaults.
func (f *Flow) complete(fail func(field, message string)) {
	f.completeSource(fail)
	f.completeTarget(fail)
	if f.SQL == "" && (f.Kind == Materialize || f.Kind == View) {
		fail("sql", "a view needs `sql`")
	}
	f.Engine = cmp.Or(f.Engine, "duckdb")
	for i := range f.Expectations {
		f.Expectations[i].Action = cmp.Or(f.Expectations[i].Action, "warn")
	}
	if len(f.CDCKeys) > 0 {
		f.SCDType, f.CDCFrom = cmp.Or(f.SCDType, 1), cmp.Or(f.CDCFrom, "changes")
	}
	switch f.Kind {
	case Load:
		f.SchemaEvolution = cmp.Or(f.SchemaEvolution, "evolve")
	case Materialize:
		f.Refresh = cmp.Or(f.Refresh, "auto")
	}
}

func (f *Flow) completeSource(fail func(field, message string)) {
	layer, table, ok := controltable.SplitTable(f.Source)
	switch {
	case f.Kind == Materialize || f.Kind == View:
	case f.Source == "":
		fail("source", "a source is needed")
	case f.Kind == Load:
		if isTable(f.Source) {
			fail("source", fmt.Sprintf("%s is a table, and only outside data lands in bronze; "+
				"use the template medallion, or write ./%[1]s for a path", f.Source))
		}
	case ok:
		f.Source = layer + "." + table
	case f.Kind == Refine && isBareName(f.Source): // the graph finds its layer
	default:
		fail("source", fmt.Sprintf("%q is not a table; write layer.table, such as silver.orders", f.Source))
	}
}

func (f *Flow) completeTarget(fail func(field, message string)) {
	if f.Kind == Deliver {
		if f.Target == "" {
			fail("target", "a sink needs a target: a folder or a URL")
		}
		return
	}
	f.Target = cmp.Or(f.Target, f.Step)
	layer, table, qualified := controltable.SplitTable(f.Target)
	if !qualified {
		if !isBareName(f.Target) {
			fail("target", fmt.Sprintf("%q is not a valid table name; use letters, digits, _ and -, "+
				"perhaps after a layer, as in silver.orders", f.Target))
			return
		}
		table = f.Target
	}
	switch allowed := layersOf[f.Kind]; {
	case f.Kind == View && qualified:
		fail("target", "a view is not stored, so it has no layer; use the template materialized_view for a table")
	case f.Kind == View:
	case qualified && !slices.Contains(allowed, layer):
		fail("target", fmt.Sprintf("this stream cannot write to %s; choose %s", layer, strings.Join(allowed, " or ")))
	default:
		f.Target = cmp.Or(layer, allowed[0]) + "." + table
	}
}
