package flow

import (
	"cmp"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/zeebo/xxh3"

	"ingest/internal/lake"
	"ingest/internal/pipeline"
	"ingest/templates"
)

// Shape holds the settings under which a flow's rows are made. One that is not known is left out.
type Shape = map[string]string

// The keys of a shape that are not a row's fields.
const (
	// definitionKey has a digest of the whole row, and of the named views in a streaming table. When it differs,
	// the flow checks its SQL and updates its comments even if no row is new.
	definitionKey = "definition"
	// columnsKey has the columns that a refine flow gives: see listColumns.
	columnsKey = "output columns"
	// positionKey has what a source's position counts. It is not stored, since the source's own cursor says so.
	positionKey = "what the source's position counts"
)

// decidedBy has the row's fields behind each key of a shape that is not just the field of its name.
var decidedBy = map[string][]string{
	"kind":         {"template", "sql"},
	"options.keys": {"options", "cdc_keys"},
	sourceKindKey:  {"source", "format"},
	positionKey:    {"options", "cdc_keys", "cdc_from"},
	columnsKey:     {"columns", "sql", "except_columns", "options"},
}

// Outdated, as an error, says that a flow cannot go on without a full refresh.
type Outdated struct {
	// Fields are those of the row whose change may be the cause.
	Fields []string
	Reason string
}

func (o *Outdated) Error() string { return o.Reason }

// Classify says why the rows made under one shape cannot stand beside those made under another, or is nil if they can.
// It is what stops a sync, and what a plan foretells.
func Classify(f *pipeline.Flow, was, now Shape) *Outdated {
	var fields []string
	var first string
	for _, key := range slices.Sorted(maps.Keys(now)) {
		change := describeChange(f, key, was, now)
		if change == "" {
			continue
		}
		first = cmp.Or(first, change)
		fields = append(fields, decidedBy[key]...)
		if decidedBy[key] == nil {
			fields = append(fields, key)
		}
	}
	if first == "" {
		return nil
	}
	flags := "--full-refresh"
	if f.Node.Name.Layer == lake.Bronze && !slices.Equal(fields, []string{"template"}) {
		flags += " --reread"
	}
	return &Outdated{fields, fmt.Sprintf("%s, which would make the rows stored in %s wrong; change it back, or run: ingest sync %s %s",
		first, f.Node, flags, f.Name)}
}

// describeChange is "" if a key's change, if any, leaves the stored rows right.
func describeChange(f *pipeline.Flow, key string, was, now Shape) string {
	from, isKnown := was[key]
	to := now[key]
	switch {
	case !isKnown || from == to || key == definitionKey:
		return ""
	case key == columnsKey:
		if gone := columnsMissing(from, to); len(gone) > 0 {
			return "the column " + strings.Join(gone, ", ") + " was renamed or removed"
		}
		return ""
	case key != "kind":
	case was["template"] != f.Template:
		key, from, to = "template", was["template"], f.Template
	case f.Aggregates():
		key, from, to = "sql", "one row for each row", "one row for each group"
	default:
		key, from, to = "sql", "one row for each group", "one row for each row"
	}
	return fmt.Sprintf("%s changed from %s to %s", key, pipeline.OrNone(from), pipeline.OrNone(to))
}

func definition(f *pipeline.Flow) string {
	row := f.Row
	row.Source, row.Options, row.Params = "", nil, nil // a digest of a password would help to guess it
	text, _ := json.Marshal(row)
	definition := shortDigest(text)
	if f.From.Node != nil && f.Query != nil {
		for _, view := range queriesOf(f, nil)[1:] {
			definition += " " + shortDigest([]byte(view.Text()))
		}
	}
	return definition
}

func shortDigest(text []byte) string {
	digest := xxh3.Hash128(text).Bytes()
	return hex.EncodeToString(digest[:8])
}

// hasGroupsByBatch reports whether the first release stored an aggregate, with a row for each group of each batch.
// Its digests left out the named views.
func hasGroupsByBatch(f *pipeline.Flow, tx *lake.Tx) bool {
	stored := tx.Flows[f.ID()].Shape
	return f.Aggregates() && len(tx.Flows) == 1 && stored["kind"] == string(templates.Refine) &&
		stored[definitionKey] == strings.Fields(definition(f))[0]
}

// ShapeOf returns as much of a flow's shape as can be told without running it.
func ShapeOf(env *Env, f *pipeline.Flow) Shape { return shapeWith(f, ownShape(env, f)) }

// ownShape returns the settings that a flow does not share with the other flows of its table.
func ownShape(env *Env, f *pipeline.Flow) Shape {
	switch {
	case f.Kind == templates.Load:
		if source, _ := pipeline.DraftSource(f.Row, env.Dir, env.Secrets); source != nil {
			return Shape{sourceKindKey: SourceKind(source.Config.URL, f.Format), positionKey: source.Follows()}
		}
	case f.Kind == templates.Deliver:
		return SinkShape(env, f)
	case f.Kind == templates.Refine && f.From.Node != nil && f.Unresolved == nil:
		return Shape{"source": f.From.String(), "cdc_from": f.CDCFrom}
	}
	return nil
}

func shapeWith(f *pipeline.Flow, own Shape) Shape {
	shape := f.SharedShape()
	maps.Copy(shape, own)
	shape["template"], shape[definitionKey] = f.Template, definition(f)
	return shape
}

// CheckShape returns the shape to store with a flow's progress: its template, what it shares with the
// other flows of its table, and its own settings. Its error is Outdated.
func CheckShape(f *pipeline.Flow, tx *lake.Tx, own Shape) (Shape, error) {
	shape := shapeWith(f, own)
	if outdated := Classify(f, tx.Flows[f.ID()].Shape, shape); outdated != nil {
		return nil, outdated
	}
	for _, id := range slices.Sorted(maps.Keys(tx.Flows)) {
		if outdated := Classify(f, tx.Flows[id].Shape, f.SharedShape()); outdated != nil {
			return nil, outdated
		}
	}
	return shape, nil
}

// IsEdited reports whether a flow has run, but not as it is defined now.
func IsEdited(f *pipeline.Flow, head *lake.Head) bool {
	stored, hasRun := head.Flows[f.ID()]
	return hasRun && stored.Shape[definitionKey] != definition(f)
}
