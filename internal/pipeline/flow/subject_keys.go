package flow

import (
	"context"
	"slices"
	"strings"

	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/engine/sqlparse"
	"ingest/internal/pipeline"
)

// keying says how the CDC table after a bronze table tells its records apart, by paths in bronze.
type keying struct {
	env    *Env
	reader *pipeline.Flow
	// keys are empty if that is not known. Without a sequence, records go by arrival. Each part is a path, or names one of the formulas.
	keys, sequence []string
	formulas       map[string]sqlb.SQL
	// keyPaths are all the paths that the keys are made from.
	keyPaths []string
	// covered are the readers that are sure to tell records apart, and order them, in just this way.
	covered []*pipeline.Flow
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
	k.env, k.reader, k.keyPaths, k.formulas = e, reader, behind(reader, reader.Merge().Keys...), map[string]sqlb.SQL{}
	k.keys, k.sequence, _ = k.partsOf(ctx, reader, columns)
	for _, f := range readers {
		keys, sequence, isExact := k.partsOf(ctx, f, columns)
		if isExact && slices.Equal(keys, k.keys) && slices.Equal(sequence, k.sequence) {
			k.covered = append(k.covered, f)
		}
	}
	for _, name := range []string{schema.ChangeTable, schema.Topic} { // bronze may hold several tables, each with its own keys
		isPicked := func(f *pipeline.Flow) bool { return strings.Contains(strings.ToLower(f.Rules().Filter), name) }
		if len(k.keys) > 0 && columns.Has(name) && slices.ContainsFunc(readers, isPicked) {
			k.keys, k.keyPaths = append(k.keys, name), append(k.keyPaths, name)
		}
	}
	k.kept = slices.Concat(k.keyPaths, provenance, []string{schema.IngestedAt, schema.ChangeSequence, schema.ChangeTime, schema.ChangeTable})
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
	return k
}

// partsOf returns the parts of a reader's key and sequence, and whether they are sure to give what the reader sees.
func (k keying) partsOf(ctx context.Context, f *pipeline.Flow, columns schema.Schema) (keys, sequence []string, isExact bool) {
	order := f.Merge().SequenceBy
	isArrival := func(output string) bool {
		inputs, _ := originOf(ctx, k.env.Parser, f, output)
		return schema.HasName(inputs, schema.IngestedAt)
	}
	isExact = true
	if i := slices.IndexFunc(order, isArrival); i >= 0 {
		_, isExact = originOf(ctx, k.env.Parser, f, order[i])
		order = order[:i]
	}
	parts := func(outputs []string) (all []string) {
		for _, output := range outputs {
			paths := k.env.valuesBehind(ctx, f, columns, []string{output})
			isExact = isExact && len(paths) > 0 && k.env.arriveUnchanged(ctx, f, paths)
			if len(paths) == 0 {
				return nil
			}
			if expr := k.env.exprOf(ctx, f, output); expr != nil {
				if name := k.addFormula(ctx, f, columns, expr); name != "" {
					paths = []string{name}
				} else if expr.Copies() == "" {
					isExact = false
				}
			}
			all = append(all, paths...)
		}
		return all
	}
	keys, sequence = parts(f.Merge().Keys), parts(order)
	if len(f.Merge().SequenceBy) == 0 && columns.Has(schema.ChangeSequence) {
		sequence = []string{schema.ChangeSequence}
	}
	return keys, sequence, isExact
}

// arriveUnchanged reports whether a flow's sql, if it has any, passes on the source's values at some paths.
func (e *Env) arriveUnchanged(ctx context.Context, f *pipeline.Flow, paths []string) bool {
	if f.Query == nil {
		return true
	}
	var copied []string
	for _, output := range f.Query.Lineage(e.columnsOf(ctx)) {
		if output.IsCopy && len(output.From) == 1 && strings.EqualFold(output.From[0].Table, f.From.String()) &&
			strings.EqualFold(output.From[0].Column, output.Name) {
			copied = append(copied, output.Name)
		}
	}
	return !slices.ContainsFunc(paths, func(path string) bool { return !holdsPath(copied, path) })
}

// exprOf returns how a flow's `columns` computes an output, or nil if that is just a column.
func (e *Env) exprOf(ctx context.Context, f *pipeline.Flow, output string) (expr *sqlparse.Expr) {
	for _, text := range f.Rules().Columns {
		item, err := e.Parser.Item(ctx, text, f.Dialect())
		switch {
		case err != nil: // the flow fails with it
		case item.Star != nil:
			for _, replacement := range item.Star.Replace {
				if strings.EqualFold(replacement.Column, output) {
					expr = replacement.Expr
				}
			}
		case strings.EqualFold(item.Name, output) && item.Column == "":
			expr = item.Expr
		}
	}
	return expr
}

// addFormula returns the name under which it notes an expression. That is empty if DuckDB cannot compute it on bronze.
func (k keying) addFormula(ctx context.Context, f *pipeline.Flow, columns schema.Schema, expr *sqlparse.Expr) string {
	if f.Dialect() != sqlb.DuckDB || len(expr.Refs()) > 0 || !expr.CanTry() {
		return ""
	}
	value, err := expr.Bind(nil)
	if err != nil {
		return ""
	}
	name := "=" + value.In(sqlb.DuckDB)
	if _, isKnown := k.formulas[name]; isKnown {
		return name
	}
	text := sqlb.Text(sqlb.Try(value))
	text = sqlb.F("CASE WHEN regexp_matches(typeof($1), '^(DOUBLE|FLOAT|DECIMAL)') THEN $2 ELSE $3 END", value, withoutZeros(text), text)
	session := k.env.LocalSession()
	defer session.Close()
	if _, err := session.Rows(ctx, sqlb.Select(sqlb.Empty(columns), text)); err != nil {
		return ""
	}
	k.formulas[name] = text
	return name
}

// textOf is one part of a record's key or sequence.
func (k keying) textOf(columns schema.Schema, part string) sqlb.SQL {
	if formula, isComputed := k.formulas[part]; isComputed {
		return formula
	}
	return textAt(columns, part, sqlb.Ident)
}

func withoutZeros(number sqlb.SQL) sqlb.SQL {
	return sqlb.F("regexp_replace($1, $2, $3)", number, sqlb.String(`\.0+$|(\.\d*[1-9])0+$`), sqlb.String(`\1`))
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
			return withoutZeros(sqlb.Text(value))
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
		return k.textOf(columns, path)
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
