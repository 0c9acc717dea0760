package sqltable

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"ingest/internal/connector/delivery"
)

// apply moves the staged rows into the table.
func (d *attempt) apply(ctx context.Context) (err error) {
	if d.keyed() {
		err = d.replaceByKey(ctx)
	} else if d.batch.Changes {
		err = d.deleteEqualRows(ctx)
	}
	if err != nil {
		return err
	}
	_, err = d.change(ctx, 1, fmt.Sprintf("INSERT INTO %s (%s) SELECT %[2]s FROM %s WHERE NOT %s ORDER BY %s",
		d.names.Table, list(d.columns), Stage, Deleted, Order))
	if err != nil {
		return err
	}
	return d.tx.Do(ctx, "DROP TABLE "+Stage)
}

// replaceByKey deletes and updates, and leaves staged only the rows whose key is new.
// It needs no unique index, and leaves the table's other columns as they are.
func (d *attempt) replaceByKey(ctx context.Context) error {
	keys, values := d.split()
	table := d.names.Table
	if hasRows, err := d.tx.Any(ctx, "SELECT 1 FROM "+table); err != nil || !hasRows {
		return err
	}
	deletes := []string{fmt.Sprintf("DELETE FROM %s WHERE (%s) IN (SELECT %[2]s FROM %s WHERE %s)", table, list(keys), Stage, Deleted)}
	matches := []string{each(keys, " AND ", "t.%s = s.%[1]s")}

	// Only = can use an index or a hash, so keys with a NULL get a pass of their own.
	nullStaged, nullStored := "("+each(keys, " OR ", "s.%s IS NULL")+")", "("+each(keys, " OR ", "t.%s IS NULL")+")"
	if found, err := d.tx.Any(ctx, "SELECT 1 FROM "+Stage+" AS s WHERE "+nullStaged); err != nil {
		return err
	} else if found {
		match := nullStaged + " AND " + nullStored + " AND " + each(keys, " AND ", "t.%s IS NOT DISTINCT FROM s.%[1]s")
		matches = append(matches, match)
		deletes = append(deletes, fmt.Sprintf("DELETE FROM %s AS t WHERE %s AND EXISTS (SELECT 1 FROM %s AS s WHERE s.%s AND %s)",
			table, nullStored, Stage, Deleted, match))
	}
	for _, statement := range deletes {
		if _, err := d.change(ctx, -1, statement); err != nil {
			return err
		}
	}
	var statements []string
	for _, match := range matches {
		if len(values) > 0 {
			statements = append(statements, fmt.Sprintf("UPDATE %s AS t SET %s FROM %s AS s WHERE %s",
				table, each(values, ", ", "%s = s.%[1]s"), Stage, match))
		}
		statements = append(statements, fmt.Sprintf("DELETE FROM %s WHERE %s IN (SELECT s.%[2]s FROM %[1]s AS s JOIN %[3]s AS t ON %[4]s)",
			Stage, Order, table, match))
	}
	return d.tx.Do(ctx, statements...)
}

// deleteEqualRows removes one equal row for each deleted one.
func (d *attempt) deleteEqualRows(ctx context.Context) error {
	var wanted int64
	if err := d.tx.QueryRowContext(ctx, "SELECT count(*) FROM "+Stage+" WHERE "+Deleted).Scan(&wanted); err != nil || wanted == 0 {
		return err
	}
	rowID := d.dialect.RowID()
	named := slices.Clone(rowID)
	for i, name := range named {
		named[i] = "t." + name + " AS " + name
	}
	deleted, err := d.change(ctx, -1, fmt.Sprintf(`DELETE FROM %[1]s WHERE (%[2]s) IN (
		WITH gone AS (SELECT %[3]s AS __signature, count(*) AS __copies FROM %[4]s WHERE %[5]s GROUP BY 1)
		SELECT %[2]s FROM (
			SELECT %[6]s, __copies, row_number() OVER (PARTITION BY __signature) AS __copy
			FROM %[1]s AS t CROSS JOIN gone WHERE __signature = %[3]s
		) AS equal WHERE __copy <= __copies)`,
		d.names.Table, strings.Join(rowID, ", "), d.dialect.Signature(d.columns), Stage, Deleted, strings.Join(named, ", ")))
	if err == nil && deleted < wanted {
		return delivery.NotFound(d.config, wanted-deleted)
	}
	return err
}
