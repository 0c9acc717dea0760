package rules

import (
	"slices"
	"strings"

	"ingest/internal/engine/schema"
)

// Explanation are the columns that say why a row was rejected.
var Explanation = schema.Schema{
	{Name: schema.FailedRules, Type: schema.ListOf(schema.Of(schema.String)), Meta: true},
	{Name: schema.Error, Type: schema.Of(schema.String), Meta: true},
	{Name: schema.Raw, Type: schema.Of(schema.String), Meta: true},
}

// movedAside ends the name under which a quarantine keeps a row's own _error, _raw or _failed_rules.
const movedAside = "_as_arrived"

// RejectedColumns returns the columns of the quarantine for some rows: theirs, in order, then Explanation.
func RejectedColumns(arrived schema.Schema) schema.Schema {
	kept := slices.Clone(arrived)
	for i, f := range arrived {
		for Explanation.Has(f.Name) && arrived.Has(kept[i].Name) {
			kept[i].Name += movedAside
		}
	}
	return append(kept, Explanation...)
}

// ArrivedColumns undoes RejectedColumns.
func ArrivedColumns(rejected schema.Schema) schema.Schema {
	arrived := Unexplained(rejected)
	for i, f := range arrived {
		if name := strings.TrimSuffix(f.Name, movedAside); Explanation.Has(name) {
			arrived[i].Name = name
		}
	}
	return arrived
}

// Unexplained returns a table's columns without those that explain a rejection.
func Unexplained(columns schema.Schema) schema.Schema {
	return columns.Where(func(f schema.Field) bool { return !Explanation.Has(f.Name) })
}
