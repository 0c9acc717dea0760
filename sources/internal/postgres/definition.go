package postgres

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"ingest/sources/internal/database"
)

// definition is what can change a table's rows without a change in the log.
type definition struct {
	// Columns leaves out the generated ones that are not logged.
	Columns []database.Definition `json:"columns"`
	// Partitions has, by OID, the file of each and the transaction that attached it.
	Partitions map[uint32]string `json:"partitions,omitempty"`
	// unused are the partitions that have never had a row.
	unused map[uint32]bool
}

// logsGenerated reports whether the server can log stored generated columns. If so, they count as part of a replica identity.
func (f *follower) logsGenerated() bool { return f.version >= 18_0000 }

func (f *follower) definitionOf(ctx context.Context, db database.Querier, t table) (d definition, err error) {
	// A new expression rewrites a generated column's values, as a new type does.
	d.Columns, err = database.List(ctx, db, func(c *database.Definition) []any { return []any{&c.ID, &c.Name, &c.Type, &c.Filled} }, `
		SELECT attnum, attname, concat_ws(' AS ', format_type(atttypid, atttypmod), pg_get_expr(adbin, adrelid)),
			atthasdef OR atthasmissing OR attnotnull
		FROM pg_attribute LEFT JOIN pg_attrdef ON adrelid = attrelid AND adnum = attnum AND attgenerated <> ''
		WHERE attrelid = $1 AND attnum > 0 AND NOT attisdropped AND (attgenerated = '' OR attgenerated = 's' AND $2)
		ORDER BY attnum`, t.oid, f.logsGenerated())
	if err != nil || t.kind != "p" {
		return d, err
	}
	type partition struct {
		oid     uint32
		version string
		unused  bool
	}
	partitions, err := database.List(ctx, db, func(p *partition) []any { return []any{&p.oid, &p.version, &p.unused} }, `
		WITH RECURSIVE tree AS (
			SELECT inhrelid, xmin::text AS attached FROM pg_inherits WHERE inhparent = $1
			UNION ALL SELECT i.inhrelid, i.xmin::text FROM pg_inherits i JOIN tree ON i.inhparent = tree.inhrelid)
		SELECT oid, relfilenode || '/' || attached, relkind = 'p' OR relfilenode = oid AND coalesce(pg_relation_size(oid) = 0, false)
		FROM tree JOIN pg_class ON oid = inhrelid`, t.oid)
	d.Partitions, d.unused = map[uint32]string{}, map[uint32]bool{}
	for _, p := range partitions {
		d.Partitions[p.oid], d.unused[p.oid] = p.version, p.unused
	}
	return d, err
}

func (d definition) equal(other definition) bool {
	sameColumn := func(a, b database.Definition) bool { a.Filled = b.Filled; return a == b }
	return slices.EqualFunc(d.Columns, other.Columns, sameColumn) && maps.Equal(d.Partitions, other.Partitions)
}

// unloggedChange says why the table must be copied again, or is empty.
func (t followedTable) unloggedChange(copied definition) string {
	if column, altered := database.Altered(copied.Columns, t.Columns); altered {
		return database.CopyingAgain(t.Name, column)
	}
	now := maps.Clone(t.Partitions)
	maps.DeleteFunc(now, func(oid uint32, _ string) bool { return t.unused[oid] && copied.Partitions[oid] == "" })
	if maps.Equal(now, copied.Partitions) {
		return ""
	}
	return fmt.Sprintf("a partition of %s was attached, detached, truncated or rewritten, "+
		"which is not logged row by row; copying the table again", t)
}
