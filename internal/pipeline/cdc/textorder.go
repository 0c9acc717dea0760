package cdc

import (
	"context"
	"fmt"

	"ingest/internal/engine"
	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
)

// Text sorts as the numbers or times that it stands for only if all of it has one layout.
const (
	numberOrTime = `^([A-Za-z_ -]*[0-9][0-9.]*$|[0-9]{4}[-/][0-9]{1,2}[-/][0-9])`
	neverInOrder = `^(-[0-9.]+$|[0-9]{1,2}[./-][0-9]{1,2}[./-][0-9]{4}|[0-9]{1,2}/[0-9]{1,2}/[0-9]{2})`
	clockMark    = `^[0-9]{4}-[0-9]{2}-[0-9]{2}([T ])`
	zoneOffset   = `:[0-9.]+ ?([+-][0-9:]+)$`
)

// checkTextOrder refuses a sequence of text that would put '9' after '10', or times in the order of their local clocks.
// The stored events have passed, so a few of them stand for all.
func (r *run) checkTextOrder(ctx context.Context) error {
	for _, f := range r.order {
		if f.Type.Kind != schema.String {
			continue
		}
		values := sqlb.Select(r.Rows, sqlb.As(sqlb.Ident(f.Name), "part"))
		if stored, ok := r.store.Schema.Find(sequencePrefix + f.Name); ok && r.store.Rows() > 0 {
			events, err := r.store.Query(ctx, r.s)
			if err != nil {
				return err
			}
			some := sqlb.F("$1 LIMIT 10000", sqlb.Select(events, sqlb.As(sqlb.Cast(sqlb.Ident(stored.Name), varchar), "part")))
			values = union(values, sqlb.Select(some, sqlb.F("part")))
		}
		find := func(pattern string) sqlb.SQL { return sqlb.F("regexp_extract(part, $1, 1)", sqlb.String(pattern)) }
		layout := sqlb.F("concat_ws(' ', length(part), instr(part, '.'), $1, $2)", find(clockMark), find(zoneOffset))
		summary := sqlb.F("count(DISTINCT $1), $2, min_by(part, $1), max_by(part, $1), max(CASE WHEN $3 <> '' THEN part END)",
			layout, countIf(sqlb.F("$1 <> ''", find(numberOrTime))), find(neverInOrder))
		row, err := engine.One(ctx, r.s, sqlb.Select(sqlb.Where(values, sqlb.F("part IS NOT NULL")), summary))
		if err != nil {
			return err
		}
		example := fmt.Sprintf("%q", row[4].String)
		if row.Int(0) > 1 && row.Int(1) > 0 {
			example = fmt.Sprintf("%q and %q", row[2].String, row[3].String)
		} else if !row[4].Valid {
			continue
		}
		return fmt.Errorf("sequence_by: %s is text, such as %s, which does not sort as numbers or times do; "+
			"in `columns`, cast it to a number or a TIMESTAMPTZ, as in * REPLACE (CAST(%[1]s AS BIGINT) AS %[1]s), "+
			"or pad it to one length; if the table has rows, then run sync --full-refresh", f.Name, example)
	}
	return nil
}
