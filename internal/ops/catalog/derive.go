package catalog

import (
	"context"
	"slices"
	"strings"

	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlparse"
	"ingest/internal/lake"
	"ingest/internal/pipeline"
	"ingest/internal/pipeline/cdc"
	"ingest/templates"
)

// made is a column that a flow gives, and the columns of its inputs that the value is computed from.
type made struct {
	sqlparse.Output
	// how is the expression, or a word for it; empty for a plain copy.
	how string
	// meta marks a column that ingest added to the input, which * leaves out.
	meta bool
}

// derivation is what a flow makes of its inputs' columns.
type derivation struct {
	// arrived are the columns before `columns` applies, as the quarantine keeps them; written are the target's.
	arrived, written []made
}

func (d derivation) of(role lake.Role) []made {
	if role == lake.Target {
		return d.written
	}
	return d.arrived
}

func named(columns []made, name string) (made, bool) {
	if i := slices.IndexFunc(columns, func(m made) bool { return strings.EqualFold(m.Name, name) }); i >= 0 {
		return columns[i], true
	}
	return made{}, false
}

// columnNames returns a table's columns, from its SQL if it is not stored.
func (c *Catalog) columnNames(ctx context.Context, of pipeline.Table) []string {
	if columns := c.schemaOf(ctx, of); len(columns) > 0 {
		return columns.Names()
	}
	var names []string
	for _, f := range of.Node.Flows {
		for _, column := range c.derive(ctx, f).of(of.Role) {
			if column.Name != "" && !slices.Contains(names, column.Name) {
				names = append(names, column.Name)
			}
		}
	}
	return names
}

// knownColumns is columnNames, with the types where they are known.
func (c *Catalog) knownColumns(ctx context.Context, of pipeline.Table) schema.Schema {
	columns := c.schemaOf(ctx, of)
	if len(columns) == 0 {
		for _, name := range c.columnNames(ctx, of) {
			columns = append(columns, schema.Field{Name: name})
		}
	}
	return columns
}

func outputsOf(columns []made) []sqlparse.Output {
	outputs := make([]sqlparse.Output, len(columns))
	for i, column := range columns {
		outputs[i] = column.Output
	}
	return outputs
}

// at returns the column, or the member of one, that a dotted path names. A column that no entry names comes from those that are open.
func at(columns []made, path string) (found made) {
	if column, ok := named(columns, path); ok {
		return column
	}
	for _, column := range columns {
		if member, ok := sqlparse.Find([]sqlparse.Output{column.Output}, path); ok {
			return made{Output: member, how: column.how}
		}
		if column.IsOpen {
			found.From, found.how = slices.Concat(found.From, column.From), column.how
		}
	}
	return found
}

func (c *Catalog) derive(ctx context.Context, f *pipeline.Flow) derivation {
	d, known := c.derived[f]
	if known || f.Kind == templates.Load {
		return d
	}
	c.derived[f] = d // so that a cycle ends
	columnsOf := func(name string) schema.Schema {
		if table, ok := c.env.Graph.Find(name); ok {
			return c.knownColumns(ctx, table)
		}
		return nil
	}
	d.arrived = c.arrived(ctx, f, columnsOf)
	d.written = c.project(ctx, f, d.arrived, columnsOf)
	if f.Kind == templates.Refine && len(f.Definition.CDCKeys) > 0 {
		d.written = keyed(f, d)
	}
	c.derived[f] = d
	return d
}

func (c *Catalog) arrived(ctx context.Context, f *pipeline.Flow, columnsOf sqlparse.ColumnsOf) (columns []made) {
	if f.Query != nil {
		outputs := f.Query.Lineage(columnsOf)
		// The engine names what has no name, or the same as another.
		seen := map[string]bool{"": true}
		for _, output := range outputs {
			seen[strings.ToLower(output.Name)] = true
		}
		if len(seen) <= len(outputs) {
			if described := c.describeQuery(ctx, f); len(described) == len(outputs) {
				for i := range outputs {
					outputs[i].Name = described[i].Name
				}
			}
		}
		for _, output := range outputs {
			columns = append(columns, made{Output: output, how: "query"})
		}
	} else if f.From.Node != nil {
		fields := c.knownColumns(ctx, f.From)
		for i, output := range sqlparse.Stored(f.From.String(), fields) {
			columns = append(columns, made{Output: output, meta: fields[i].Meta})
		}
	}
	return columns
}

// project applies a flow's `columns`.
func (c *Catalog) project(ctx context.Context, f *pipeline.Flow, row []made, columnsOf sqlparse.ColumnsOf) (columns []made) {
	if len(f.Definition.Columns) == 0 {
		return slices.DeleteFunc(slices.Clone(row), func(m made) bool { return m.meta })
	}
	for _, text := range f.Definition.Columns {
		item, err := c.env.Parser.Item(ctx, text, f.Dialect())
		if err != nil {
			continue // the flow's status has the error
		}
		// An entry may use an earlier one's result, unless the input has a column of that name.
		scope := slices.Concat(row, slices.DeleteFunc(slices.Clone(columns), func(m made) bool {
			_, shadowed := named(row, m.Name)
			return shadowed
		}))
		if item.Star != nil || item.Many {
			scope = row
		}
		for _, output := range item.Lineage(outputsOf(scope), columnsOf) {
			input, isInput := named(row, output.Name)
			if item.Star != nil && input.meta {
				continue
			}
			column := made{Output: output, how: text}
			if isInput && copies(item, output.Name) {
				column.how = input.how
			}
			columns = append(columns, column)
		}
	}
	return columns
}

// copies reports whether an entry of `columns` passes a column on as it is.
func copies(item *sqlparse.Item, name string) bool {
	if item.Star == nil {
		return strings.EqualFold(item.Column, name)
	}
	return !slices.ContainsFunc(item.Star.Replace, func(r sqlparse.Replacement) bool { return strings.EqualFold(r.Column, name) }) &&
		!slices.ContainsFunc(item.Star.Rename, func(r sqlparse.Renaming) bool { return strings.EqualFold(r.To, name) })
}

// keyed leaves out the columns that CDC does not store, and adds the bounds of SCD 2's versions.
func keyed(f *pipeline.Flow, d derivation) []made {
	columns := slices.DeleteFunc(slices.Clone(d.written), func(m made) bool { return schema.HasName(f.Definition.ExceptColumns, m.Name) })
	if f.Definition.SCDType != 2 {
		return columns
	}
	sequence := f.Definition.SequenceBy
	if len(sequence) == 0 {
		sequence = []string{schema.ChangeSequence}
	}
	var from []sqlparse.Origin
	for _, name := range sequence {
		from = append(from, at(slices.Concat(d.written, d.arrived), name).From...)
	}
	for _, bound := range []string{cdc.StartAt, cdc.EndAt} {
		columns = append(columns, made{Output: sqlparse.Output{Name: bound, From: from}, how: "sequence_by"})
	}
	if i := slices.IndexFunc(columns, func(m made) bool { return strings.EqualFold(m.Name, cdc.StartTime) }); i >= 0 {
		end := columns[i]
		end.Name = cdc.EndTime
		columns = append(columns, end)
	}
	return columns
}
