package flow

import (
	"context"
	"maps"
	"slices"
	"strconv"

	"ingest/internal/engine"
	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/lake"
	"ingest/internal/pipeline"
	"ingest/internal/pipeline/rules"
)

var (
	leftOut     = sqlb.Ident(schema.ChangeUnchanged)
	logSequence = sqlb.Ident(schema.ChangeSequence)
)

// FillUnchanged gives events the large values that a database's log left out, from each key's earlier events in bronze.
// CDC could keep such a value by itself, but the stream's SQL would see NULL, and the event that had it may never have passed.
func FillUnchanged(ctx context.Context, env *Env, session *lake.Session, f *pipeline.Flow, in rules.Input) (rules.Input, error) {
	keys := historyKeys(ctx, env, f, in.Columns)
	if keys == nil {
		return in, nil
	}
	partial := sqlb.F("SELECT * FROM ($1) AS events WHERE $2 IS NOT NULL", in.Rows, leftOut)
	names, err := leftOutOf(ctx, session, partial, in.Columns)
	if err != nil || names == nil {
		return in, err
	}
	bronze, _, err := env.rowsOf(ctx, session, f.From)
	if err != nil {
		return in, err
	}
	found, err := session.Stage(ctx, lastCarried(bronze, partial, keys, names))
	if err != nil {
		return in, err
	}
	in.Rows = withCarried(in, found, keys, names)
	return in, nil
}

// historyKeys returns the columns of bronze that tell one source row's events from another's, or nil if no value needs reading back.
func historyKeys(ctx context.Context, env *Env, f *pipeline.Flow, columns schema.Schema) []string {
	hasSQL := slices.ContainsFunc(slices.Collect(maps.Values(f.Expressions())), func(text string) bool { return text != "" })
	meta := columns.Meta()
	if !hasSQL || !f.Merge().IsCDC() || f.SQL != "" || !meta.Has(schema.ChangeUnchanged) || !meta.Has(schema.ChangeSequence) {
		return nil
	}
	keys := inputKeys(ctx, env, f, columns)
	if keys != nil && meta.Has(schema.ChangeTable) && !slices.Contains(keys, schema.ChangeTable) {
		keys = append(keys, schema.ChangeTable)
	}
	return keys
}

// leftOutOf returns the columns that some events lack.
func leftOutOf(ctx context.Context, session *lake.Session, events sqlb.SQL, columns schema.Schema) (names []string, err error) {
	items := sqlb.Either("unnest($1)", "explode($1)", leftOut)
	listed, err := session.Rows(ctx, sqlb.F("SELECT DISTINCT $1 FROM ($2) AS partial", items, events))
	for _, row := range listed {
		if columns.Has(row[0].String) { // schema_evolution may have kept it out
			names = append(names, row[0].String)
		}
	}
	return names, err
}

// checkLateValues asks for a rebuild when an event comes late with a value that a later one left out.
// That one has been judged already, with an older value or none.
func (r *refine) checkLateValues(ctx context.Context, in rules.Input) error {
	keys := historyKeys(ctx, r.env, r.flow, in.Columns)
	load := r.flow.FromLoad()
	if keys == nil || load == nil || !load.Load.IsChangeLog || r.Tx.IsReset() || r.Tx.Flows[r.flow.ID()].Totals.Read == 0 {
		return nil
	}
	bronze, _, err := r.env.rowsOf(ctx, r.Session, r.flow.From)
	if err != nil {
		return err
	}
	read := sqlb.Ident(schema.IngestedAt)
	least, err := engine.One(ctx, r.Session, sqlb.F("SELECT min($1), min($2) FROM ($3) AS events", logSequence, read, in.Rows))
	if err != nil || !least[0].Valid {
		return err
	}
	// By literals, the engine skips the files of a feed that is in order.
	literal := func(i int, column string) sqlb.SQL {
		f, _ := in.Columns.Find(column)
		return sqlb.Cast(sqlb.String(least[i].String), f.Type)
	}
	earlier := sqlb.F("SELECT * FROM ($1) AS events WHERE $2 < $3", bronze, read, literal(1, schema.IngestedAt))
	overtaking := sqlb.F("SELECT * FROM ($1) AS events WHERE $2 > $3 AND $4 IS NOT NULL",
		earlier, logSequence, literal(0, schema.ChangeSequence), leftOut)
	names, err := leftOutOf(ctx, r.Session, overtaking, in.Columns)
	if err != nil || names == nil {
		return err
	}
	changed, err := engine.Count(ctx, r.Session, sqlb.F("($1) EXCEPT ($2)",
		lastCarried(bronze, overtaking, keys, names), lastCarried(earlier, overtaking, keys, names)))
	if changed > 0 {
		return Rebuild{"an event came late with a value that later ones left out"}
	}
	return err
}

// inputKeys returns the columns of the input that cdc_keys are made from, or nil if that cannot be told.
func inputKeys(ctx context.Context, env *Env, f *pipeline.Flow, input schema.Schema) (keys []string) {
	for _, key := range f.Merge().Keys {
		origins, _ := originOf(ctx, env.Parser, f, key)
		for _, origin := range origins {
			column, ok := input.Find(origin)
			if !ok {
				return nil
			}
			if !slices.Contains(keys, column.Name) {
				keys = append(keys, column.Name)
			}
		}
	}
	return keys
}

func carried(i int) string { return schema.HelperPrefix + "carried" + strconv.Itoa(i) }

func lacks(list sqlb.SQL, name string) sqlb.SQL {
	return sqlb.F("coalesce($1, FALSE)", sqlb.Contains(list, sqlb.String(name)))
}

// lastValue is the aggregate for a column's value in the last event that carried one.
func lastValue(name string) sqlb.SQL {
	ifCarried := sqlb.F("CASE WHEN NOT $1 THEN $2 END", lacks(leftOut, name), logSequence)
	return sqlb.Either("arg_max_null($1, $2)", "max_by($1, $2)", sqlb.Ident(name), ifCarried)
}

// lastCarried gives, for each partial event, the value of each named column in the last event of its key that had one.
func lastCarried(bronze, partial sqlb.SQL, keys, names []string) sqlb.SQL {
	event := append(slices.Clone(keys), schema.ChangeSequence)
	values, soFar := []sqlb.SQL{sqlb.Idents(event...)}, sqlb.F("PARTITION BY $1 ORDER BY $2", sqlb.Idents(keys...), logSequence)
	for i, name := range names {
		values = append(values, sqlb.As(sqlb.F("$1 OVER ($2)", lastValue(name), soFar), carried(i)))
	}
	history := sqlb.Select(sqlb.Matching(bronze, partial, keys), values...)
	// A feed may repeat an event.
	return sqlb.Select(sqlb.Matching(history, partial, event), sqlb.F("DISTINCT *"))
}

// withCarried puts the values that were found into the rows, and takes their columns off each event's list.
func withCarried(in rules.Input, found sqlb.SQL, keys, names []string) sqlb.SQL {
	values, missing := map[string]sqlb.SQL{}, []sqlb.SQL{}
	for i, name := range names {
		value := sqlb.F("b.$1", sqlb.Ident(carried(i)))
		column, _ := in.Columns.Find(name)
		values[column.Name] = sqlb.F("CASE WHEN $1 THEN $2 ELSE a.$3 END", lacks(leftOut, name), value, sqlb.Ident(name))
		missing = append(missing, sqlb.F("CASE WHEN $1 AND $2 IS NULL THEN $3 END", lacks(leftOut, name), value, sqlb.String(name)))
	}
	values[schema.ChangeUnchanged] = sqlb.F("CASE WHEN $1 IS NOT NULL THEN $2 END", leftOut, sqlb.Compact(sqlb.Array(missing...)))
	selected := sqlb.Each(slices.Concat(in.Columns, in.Carry), func(f schema.Field) sqlb.SQL {
		if value, filled := values[f.Name]; filled {
			return sqlb.As(value, f.Name)
		}
		return sqlb.F("a.$1", sqlb.Ident(f.Name))
	})
	return sqlb.F("SELECT $1 FROM ($2) AS a LEFT JOIN ($3) AS b ON $4", sqlb.List(selected...), in.Rows, found,
		sqlb.Agree(append(slices.Clone(keys), schema.ChangeSequence)))
}
