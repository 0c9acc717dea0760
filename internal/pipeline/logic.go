package pipeline

import (
	"encoding/json"
	"reflect"
	"slices"
	"strings"

	"ingest/controltable"
	"ingest/internal/lake"
)

// besideLogic has the positions in a Row of the fields that have no say in a table's rows, or only through other fields.
var besideLogic = func() (positions []int) {
	fields := controltable.RowFields()
	for member := range reflect.TypeFor[controltable.Row]().Fields() {
		name, _, _ := strings.Cut(member.Tag.Get("json"), ",")
		isCosmetic := slices.ContainsFunc(fields, func(f controltable.Field) bool { return f.Name == name && f.Class == controltable.Cosmetic })
		if isCosmetic && !slices.Contains([]string{"engine", "checks", "contract"}, name) || name == "params" {
			positions = append(positions, member.Index[0])
		}
	}
	return positions
}()

// Logic is a digest of all in a flow's definition that decides the rows of its table, or holds them back.
// Unlike Digest, it stays the same when a comment or a schedule changes. A sink has none.
func (f *Flow) Logic() string {
	row := f.Definition
	switch {
	case f.Deliver != nil:
		return ""
	case f.Load != nil: // as they are shown, since a digest of a password would help to guess it
		written := f.Stream.Written()
		row = controltable.Row{
			Format: row.Format, Schema: row.Schema, SchemaEvolution: row.SchemaEvolution,
			Source: string(written["source"]) + string(written["options"]),
		}
	}
	for _, position := range besideLogic {
		reflect.ValueOf(&row).Elem().Field(position).SetZero()
	}
	text, _ := json.Marshal(row)
	for _, view := range f.Views() {
		text = append(append(text, 0), view.SQL...)
	}
	return shortDigest(text)
}

// RanAs reports whether a flow last ran under the logic that it has now.
func (f *Flow) RanAs(last lake.Progress) bool {
	if last.Logic != "" {
		return last.Logic == f.Logic()
	}
	// The first release kept only the digest, which for a materialized view leaves out the named views.
	return last.Shape[DefinitionKey] == f.Digest() && (f.From.Node != nil || len(f.Views()) == 0)
}
