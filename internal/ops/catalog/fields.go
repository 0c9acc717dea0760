package catalog

import (
	"context"
	"slices"
	"strings"

	"ingest/internal/decode/infer"
	"ingest/internal/decode/record"
	"ingest/internal/engine/schema"
	"ingest/internal/pipeline"
)

// memberPath returns the steps of a dotted path as a table spells them, or nil if it has no such member. A name may have dots of its own.
func memberPath(columns schema.Schema, path string) []string {
	if column, ok := columns.Find(path); ok {
		return []string{column.Name}
	}
	for _, column := range columns {
		if !isWithin(strings.ToLower(path), strings.ToLower(column.Name)) || len(path) <= len(column.Name) {
			continue
		}
		if rest := memberPath(itemOf(column.Type).Fields, path[len(column.Name)+1:]); rest != nil {
			return append([]string{column.Name}, rest...)
		}
	}
	return nil
}

func itemOf(t schema.Type) schema.Type {
	for t.Kind == schema.List {
		t = *t.Elem
	}
	return t
}

// sourceFields returns each name under which a bronze column has arrived, before it was cleaned.
func (c *Catalog) sourceFields(ctx context.Context, load *pipeline.Flow, column string) []string {
	steps := memberPath(c.schemaOf(ctx, load.Node.Target()), column)
	if steps == nil {
		return []string{column}
	}
	stored := c.foreseen[load]
	if head, err := c.env.Head(ctx, load.Node); err == nil && head.Flows[load.ID()].Memory != nil {
		stored = head.Flows[load.ID()].Memory
	}
	memory, _ := infer.ReadMemory(stored) // the stream's status reports a damaged one
	fields, path, columns := []string{""}, "", c.schemaOf(ctx, load.Node.Target())
	for _, step := range steps {
		var longer []string
		for spelling, name := range memory.Spellings[record.FoldName(path)] {
			if key, _ := record.Bare(spelling); strings.EqualFold(name, step) {
				longer = append(longer, below(fields, key)...)
			}
		}
		if longer == nil {
			longer = below(fields, step)
		}
		slices.Sort(longer)
		field, _ := columns.Find(step)
		fields, path, columns = slices.Compact(longer), infer.MemberPath(path, step), itemOf(field.Type).Fields
		for t := field.Type; t.Kind == schema.List; t = *t.Elem {
			path = infer.ItemPath(path)
		}
	}
	return fields
}

func below(paths []string, name string) (longer []string) {
	for _, path := range paths {
		longer = append(longer, infer.MemberPath(path, name))
	}
	return longer
}
