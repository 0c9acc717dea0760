package decode

import (
	"slices"

	"ingest/internal/decode/jsontext"
	"ingest/internal/decode/record"
	"ingest/internal/engine"
	"ingest/internal/engine/schema"
)

// table is a batch's new schema, in the forms that its parts need.
type table struct {
	// columns are those that records fill: the data's, and those of change events.
	columns schema.Schema
	index   map[string]int
	// schema is bronze's, and malformed that of the records that could not be parsed.
	schema, malformed schema.Schema
	// rewritten and rejected are the columns of the parts that a second pass writes.
	rewritten, rejected []engine.PartColumn
}

func (b *Batch) newTable(columns schema.Schema) *table {
	origin := fileColumns
	if b.messages != nil || len(b.files) == 0 && b.config.Schema.Has(schema.Topic) {
		origin = messageColumns
	}
	if b.messages != nil && b.messages.deletes && !columns.Has(schema.ChangeOp) {
		columns = append(columns, schema.Field{Name: schema.ChangeOp, Type: text})
	}
	t := &table{columns: columns, index: make(map[string]int, len(columns))}
	for i, f := range columns {
		t.index[record.FoldName(f.Name)], columns[i].Meta = i, changeNames[f.Name]
	}
	t.schema = slices.Concat(columns.Data(), origin, schema.Schema{rescued}, columns.Meta())
	for _, f := range b.config.Schema.Meta() { // from when the stream had another kind of source
		if f.Name != schema.IngestedAt && !t.schema.Has(f.Name) {
			t.schema = append(t.schema, f)
		}
	}
	reasons := schema.Schema{{Name: schema.Error, Type: text}, {Name: schema.Raw, Type: text}}
	t.malformed = slices.Concat(origin, reasons)
	if b.messages == nil {
		origin = nil // a constant
	}
	t.rewritten = partColumns(slices.Concat(columns, origin, schema.Schema{rescued}))
	t.rejected = partColumns(slices.Concat(origin, reasons))
	return t
}

func partColumns(columns schema.Schema) []engine.PartColumn {
	out := make([]engine.PartColumn, len(columns))
	for i, f := range columns {
		out[i] = engine.PartColumn{InFile: f.Name, Name: f.Name, Type: f.Type}
	}
	return out
}

func (t *table) find(name string) (schema.Field, bool) {
	if i, ok := t.index[record.FoldName(name)]; ok {
		return t.columns[i], true
	}
	return schema.Field{}, false
}

func (in *input) origin() map[string]string {
	return map[string]string{schema.SourceFile: jsontext.Printable(in.file.Name)}
}

func (in *input) columnName(key string) string {
	name, _ := in.context.Column("", key)
	return name
}
