package postgres

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"ingest/sources/internal/database"
)

// replicaIdentity is what the log says of the old row, for a table or one of its partitions.
type replicaIdentity struct {
	table string
	full  bool
	// index has the columns of the unique index that serves, or would but for full.
	index []string
	// virtual is a generated column that is not stored, or empty. No log can have it.
	virtual string
}

// isRefused reports whether the server would refuse the table's updates and deletes while it is published.
func (r replicaIdentity) isRefused() bool {
	return r.full && r.virtual != "" || !r.full && len(r.index) == 0
}

// replicaIdentities has the table's first.
func (f *follower) replicaIdentities(ctx context.Context, t table) ([]replicaIdentity, error) {
	fields := func(r *replicaIdentity) []any { return []any{&r.table, &r.full, (*jsonList)(&r.index), &r.virtual} }
	return database.List(ctx, f.db, fields, `
		SELECT c.oid::regclass::text, c.relreplident = 'f', coalesce((
			SELECT json_agg(a.attname ORDER BY array_position(i.indkey::int2[], a.attnum)) FROM pg_index i JOIN pg_attribute a
				ON a.attrelid = i.indrelid AND a.attnum = ANY ((i.indkey::int2[])[0:i.indnkeyatts - 1])
			WHERE i.indrelid = c.oid AND i.indimmediate AND
				CASE c.relreplident WHEN 'i' THEN i.indisreplident WHEN 'n' THEN false ELSE i.indisprimary END), '[]')::text,
			coalesce((SELECT min(attname::text) FROM pg_attribute WHERE attrelid = c.oid AND attgenerated = 'v' AND NOT attisdropped), '')
		FROM pg_class c WHERE c.oid = $1 OR c.oid IN (SELECT relid FROM pg_partition_tree($1::oid::regclass))
		ORDER BY c.oid <> $1`, t.oid)
}

type jsonList []string

func (l *jsonList) Scan(value any) error { return json.Unmarshal(fmt.Appendf(nil, "%s", value), l) }

// checkIdentity makes sure that the log says which row an update or a delete is about, and that the server allows them.
func (f *follower) checkIdentity(ctx context.Context, t *followedTable) error {
	parts, err := f.replicaIdentities(ctx, t.table)
	if err != nil {
		return err
	}
	if len(parts) == 0 {
		return database.NoTable(t.Name, nil)
	}
	t.identity, t.hasVirtual = parts[0].index, parts[0].virtual != ""
	t.logsWholeRows = !slices.ContainsFunc(parts, func(p replicaIdentity) bool { return !p.full })
	problem := t.identityProblem(parts, f.stream.Keys)
	if slices.ContainsFunc(parts, replicaIdentity.isRefused) {
		return errors.Join(problem, f.unpublish(ctx, t.table))
	}
	return problem
}

func (t followedTable) identityProblem(parts []replicaIdentity, cdcKeys []string) error {
	var columns []database.Column
	for _, d := range t.Columns {
		columns = append(columns, database.Column{Name: d.Name})
	}
	keys, err := database.KeyPositions(columns, cdcKeys, t.identity)
	if err != nil {
		return err
	}
	var fixes []string
	for _, p := range parts {
		isOutside := func(key int) bool { return !slices.Contains(p.index, columns[key].Name) }
		indexServes := len(p.index) > 0 && !slices.ContainsFunc(keys, isOutside)
		switch {
		case p.virtual != "" && (p.full || !indexServes):
			return p.virtualProblem(indexServes)
		case !p.full && !indexServes:
			fixes = append(fixes, "ALTER TABLE "+p.table+" REPLICA IDENTITY FULL;")
		}
	}
	if fixes == nil {
		return nil
	}
	return withFix(fmt.Errorf("the log would not say which row of %s was updated or deleted, "+
		"because the table has no primary key that is checked at once, or cdc_keys goes beyond it", t), strings.Join(fixes, " "))
}

func (r replicaIdentity) virtualProblem(indexServes bool) error {
	problem := fmt.Errorf("%s has the virtual generated column %s, so under REPLICA IDENTITY FULL "+
		"the server would refuse its updates and deletes while it is published", r.table, r.virtual)
	if indexServes {
		return withFix(problem, "ALTER TABLE "+r.table+" REPLICA IDENTITY DEFAULT;")
	}
	return fmt.Errorf("%w; give it a primary key or REPLICA IDENTITY USING INDEX that covers cdc_keys, make the column STORED, "+
		"or use mode: snapshot or mode: cursor", problem)
}

// unpublish frees a table whose application has altered it into one that may not be published. It returns what it did.
func (f *follower) unpublish(ctx context.Context, t table) error {
	entry, err := f.entry(ctx, t)
	if err != nil || entry == 0 {
		return err
	}
	if _, err := f.db.ExecContext(ctx, fmt.Sprintf("ALTER PUBLICATION %s DROP TABLE %s", f.publication, t.own())); err != nil {
		return err
	}
	return fmt.Errorf("%s is no longer published, so that its updates and deletes work again; once it is fixed, %s", t, database.Resync)
}
