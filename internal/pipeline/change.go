package pipeline

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"ingest/internal/engine/schema"
	"ingest/internal/lake"
)

// Shape holds the settings under which a flow's rows are made. One that is not known is left out.
type Shape = map[string]string

// The keys of a shape that are not a stream's fields.
const (
	// DefinitionKey has a digest of the whole step, and of the named views in a streaming table. When it differs,
	// the flow checks its SQL and updates its comments even if no row is new.
	DefinitionKey = "definition"
	// ColumnsKey has the columns that a refine flow gives: see ListColumns.
	ColumnsKey = "output columns"
	// sourceKindKey has a load flow's sources.Connector.Kind.
	sourceKindKey = "the kind of source"
	// positionKey has what a source's position counts. It is not stored, since the source's own cursor says so.
	positionKey = "what the source's position counts"
)

// decidedBy has the stream's fields behind each key of a shape that is not just the field of its name.
var decidedBy = map[string][]string{
	"kind":         {"template", "sql"},
	"options.keys": {"options", "cdc_keys"},
	sourceKindKey:  {"source", "format"},
	positionKey:    {"options", "cdc_keys", "cdc_from"},
	ColumnsKey:     {"columns", "sql", "except_columns", "options"},
}

// Outdated, as an error, says that a flow cannot go on without a full refresh.
type Outdated struct {
	// Fields are those of the stream whose change may be the cause.
	Fields []string
	Reason string
}

func (o *Outdated) Error() string { return o.Reason }

// Classify says why the rows made under one shape cannot stand beside those made under another, or is nil if they can.
// It is what stops a sync, and what a plan foretells.
func Classify(f *Flow, was, now Shape) *Outdated {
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
func describeChange(f *Flow, key string, was, now Shape) string {
	from, isKnown := was[key]
	to := now[key]
	switch {
	case !isKnown || from == to || key == DefinitionKey:
		return ""
	case key == ColumnsKey:
		if gone := ColumnsMissing(from, to); len(gone) > 0 {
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
	return fmt.Sprintf("%s changed from %s to %s", key, orNone(from), orNone(to))
}

// ColumnsMissing returns the entries of one ListColumns that another lacks.
func ColumnsMissing(list, other string) (missing []string) {
	has := map[string]bool{}
	for path := range strings.SplitSeq(other, "\n") {
		has[strings.ToLower(path)] = true
	}
	for path := range strings.SplitSeq(list, "\n") {
		isMember := len(missing) > 0 && strings.HasPrefix(path, missing[len(missing)-1]+".")
		if path != "" && !has[strings.ToLower(path)] && !isMember {
			missing = append(missing, path)
		}
	}
	return missing
}

// ListColumns names columns and the members of their structs, one on a line.
func ListColumns(columns schema.Schema) string {
	var paths []string
	var add func(path string, t schema.Type)
	add = func(path string, t schema.Type) {
		for t.Elem != nil {
			t = *t.Elem
		}
		paths = append(paths, path)
		for _, member := range t.Fields {
			add(path+"."+member.Name, member.Type)
		}
	}
	for _, column := range columns {
		add(column.Name, column.Type)
	}
	return strings.Join(paths, "\n")
}

// TypeConflict is the Outdated for a column whose new type the stored rows cannot take.
func TypeConflict(reason string) *Outdated { return &Outdated{decidedBy[ColumnsKey], reason} }
