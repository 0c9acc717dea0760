package flow

import (
	"context"
	"slices"
	"strings"

	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/pipeline"
)

// keying says how the CDC table after a bronze table tells its records apart, by paths in bronze.
type keying struct {
	env    *Env
	reader *pipeline.Flow
	// keys are empty if that is not known. Without a sequence, records go by arrival.
	keys, sequence []string
	// kept is all that a delete needs. It is empty if the table would not take a record's place in bronze for one.
	kept []string
}

func (e *Env) keyingOf(ctx context.Context, load *pipeline.Flow, columns schema.Schema) (k keying) {
	readers := slices.DeleteFunc(slices.Clone(load.Node.Readers), func(f *pipeline.Flow) bool {
		return f.Refine == nil || f.From != load.Node.Target() || !f.Merge().IsCDC() || f.SQL != "" && f.Step != load.Step
	})
	if len(readers) == 0 {
		return k
	}
	reader := readers[max(0, slices.IndexFunc(readers, func(f *pipeline.Flow) bool { return f.Step == load.Step }))]
	behind := func(f *pipeline.Flow, outputs ...string) []string { return e.valuesBehind(ctx, f, columns, outputs) }
	k.env, k.reader, k.keys = e, reader, behind(reader, reader.Merge().Keys...)
	for _, name := range []string{schema.ChangeTable, schema.Topic} { // bronze may hold several tables, each with its own keys
		isPicked := func(f *pipeline.Flow) bool { return strings.Contains(strings.ToLower(f.Rules().Filter), name) }
		if len(k.keys) > 0 && columns.Has(name) && slices.ContainsFunc(readers, isPicked) {
			k.keys = append(k.keys, name)
		}
	}
	k.kept = slices.Concat(k.keys, provenance, []string{schema.IngestedAt, schema.ChangeSequence, schema.ChangeTime, schema.ChangeTable})
	canDelete := true
	for _, f := range readers {
		k.kept = slices.Concat(k.kept, behind(f, f.Merge().SequenceBy...), behind(f, "__START_TIME"))
		// A snapshot deletes the keys that it lacks. On a plain feed, the filter may have passed over the record.
		canDelete = canDelete && f.SQL == "" && !f.Merge().FromSnapshots && (f.Rules().Filter == "" || columns.Has(schema.ChangeSequence)) &&
			slices.Equal(behind(f, f.Merge().Keys...), behind(reader, reader.Merge().Keys...))
	}
	if !canDelete || slices.ContainsFunc(load.Node.Subjects(), func(s pipeline.Subject) bool { return holdsPath(k.kept, s.Path) }) {
		k.kept = nil
	}
	switch order := reader.Merge().SequenceBy; {
	case len(order) == 0 && columns.Has(schema.ChangeSequence):
		k.sequence = []string{schema.ChangeSequence}
	case !schema.HasName(order, schema.IngestedAt):
		k.sequence = behind(reader, order...)
	}
	return k
}

// valuesBehind returns the paths among some columns from which a flow makes some outputs, or none if one is not known.
func (e *Env) valuesBehind(ctx context.Context, f *pipeline.Flow, columns schema.Schema, outputs []string) (all []string) {
	for _, output := range outputs {
		names, _ := originOf(ctx, e.Parser, f, output)
		paths := e.pathsBehind(ctx, f, []string{output}, false)
		for _, text := range f.Rules().Columns {
			if item, err := e.Parser.Item(ctx, text, f.Dialect()); err == nil && strings.EqualFold(item.Name, output) && item.Copies() != "" {
				paths = []string{item.Copies()}
			}
		}
		paths = innermost(columns, paths)
		found := slices.Concat(paths, strings.Split(strings.Join(paths, "."), "."))
		if slices.ContainsFunc(names, func(name string) bool { return !schema.HasName(found, name) }) {
			return nil
		}
		all = append(all, paths...)
	}
	return all
}

// holdsPath reports whether the value at a path is in the value at one of some others.
func holdsPath(paths []string, path string) bool {
	return slices.ContainsFunc(paths, func(outer string) bool { return len(movedPaths([]string{path}, outer, outer)) > 0 })
}

// innermost returns the paths that lead to a value, but for the structs that others lead into.
func innermost(columns schema.Schema, paths []string) []string {
	paths = slices.DeleteFunc(paths, func(path string) bool { return textAt(columns, path, sqlb.Ident).IsZero() })
	return slices.DeleteFunc(slices.Clone(paths), func(outer string) bool {
		return slices.ContainsFunc(paths, func(path string) bool { return len(path) > len(outer) && holdsPath([]string{outer}, path) })
	})
}

// textAt is the value at a path through structs, as text that outlasts a change of its type. It is zero if there is none.
func textAt(columns schema.Schema, path string, valueOf func(name string) sqlb.SQL) sqlb.SQL {
	for _, column := range columns {
		rest, leads := below(path, column.Name)
		switch value := valueOf(column.Name); {
		case !leads:
		case rest == "" && column.Type.IsNumber() && !column.Type.IsInteger():
			return sqlb.F("regexp_replace($1, $2, $3)", sqlb.Text(value), sqlb.String(`\.0+$|(\.\d*[1-9])0+$`), sqlb.String(`\1`))
		case rest == "":
			return sqlb.Text(value)
		case column.Type.Kind == schema.Struct:
			return textAt(column.Type.Fields, rest, func(name string) sqlb.SQL { return sqlb.Member(value, name) })
		}
	}
	return sqlb.SQL{}
}

// key is a record's key as one text, or NULL if it lacks a part.
func (k keying) key(columns schema.Schema) sqlb.SQL {
	parts := sqlb.Each(k.keys, func(path string) sqlb.SQL {
		if path == schema.ChangeTable { // a source may not say
			return sqlb.F("coalesce($1, '')", sqlb.Ident(path))
		}
		return textAt(columns, path, sqlb.Ident)
	})
	return sqlb.F("($1)", sqlb.Join(" || chr(31) || ", parts...))
}

// isAmong uses a subquery, since DuckDB may try each item of a list on each row.
func isAmong(text sqlb.SQL, texts []string) sqlb.SQL {
	if len(texts) == 0 {
		return sqlb.F("FALSE")
	}
	return sqlb.F("coalesce($1 IN (SELECT unnest($2)), FALSE)", text, sqlb.Array(sqlb.Each(texts, sqlb.String)...))
}

var changeOp = schema.Field{Name: schema.ChangeOp, Type: schema.Of(schema.String), Meta: true}

func withChangeOp(columns schema.Schema) schema.Schema {
	if columns.Has(changeOp.Name) {
		return columns
	}
	return append(slices.Clone(columns), changeOp)
}

// asDeletes turns records into deletes of their keys, in the columns withChangeOp.
func (k keying) asDeletes(records sqlb.SQL, columns schema.Schema) sqlb.SQL {
	kept := pruned(columns, append(slices.Clone(k.kept), Arrival.Name))
	deletes := sqlb.Extend(sqlb.Conform(records, columns, kept), sqlb.As(sqlb.String(schema.OpDelete), changeOp.Name))
	return sqlb.Conform(deletes, append(kept, changeOp), withChangeOp(columns))
}

// pruned returns the columns and members at some paths.
func pruned(columns schema.Schema, paths []string) (kept schema.Schema) {
	for _, column := range columns {
		var inner []string
		for _, path := range paths {
			if rest, leads := below(path, column.Name); leads {
				inner = append(inner, rest)
			}
		}
		if slices.Contains(inner, "") {
			kept = append(kept, column)
		} else if members := pruned(column.Type.Fields, inner); len(members) > 0 {
			column.Type = schema.StructOf(members...)
			kept = append(kept, column)
		}
	}
	return kept
}

func (k keying) order() string { return strings.ToLower(strings.Join(k.sequence, ", ")) }
