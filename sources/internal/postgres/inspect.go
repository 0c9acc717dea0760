package postgres

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"ingest/sources/internal/database"
)

// followedTable is a table whose changes the log can carry.
type followedTable struct {
	table
	// columns leaves out the generated ones, which are not logged.
	columns []database.Definition
	// identity names the columns that tell its rows apart, if it says.
	identity []string
}

// checkServer reports a missing setting or privilege, with the SQL that fixes it.
func (f *follower) checkServer(ctx context.Context) error {
	var version int
	var level string
	var mayReplicate bool
	err := f.db.QueryRowContext(ctx, `
		SELECT current_setting('server_version_num')::int, current_setting('wal_level'), rolsuper OR rolreplication
			OR EXISTS (SELECT FROM pg_roles WHERE rolname = 'rds_replication' AND pg_has_role(oid, 'USAGE'))
		FROM pg_roles WHERE rolname = current_user`).Scan(&version, &level, &mayReplicate)
	if err != nil {
		return err
	}
	if version < 13_0000 {
		return errors.New("mode: cdc needs PostgreSQL 13 or later; use mode: cursor or mode: snapshot")
	}
	if level != "logical" {
		err = withFix(fmt.Errorf("mode: cdc needs wal_level = logical, and the server has %s", level),
			"ALTER SYSTEM SET wal_level = logical; then restart the server")
	}
	if !mayReplicate {
		err = errors.Join(err, withFix(fmt.Errorf("the role %s may not use replication slots", f.role()),
			"ALTER ROLE "+f.role()+" WITH REPLICATION;"))
	}
	return err
}

func (f *follower) inspect(ctx context.Context) (t followedTable, err error) {
	if t.table, err = f.find(ctx); err != nil {
		return t, err
	}
	if t.kind != "r" && t.kind != "p" {
		return t, fmt.Errorf("%s is not a table, so its changes are not logged; use mode: snapshot or mode: cursor", t)
	}
	if err := f.checkHeirs(ctx, t.table); err != nil {
		return t, err
	}
	if t.columns, err = definitions(ctx, f.db, t.oid); err != nil {
		return t, err
	}
	return t, f.checkIdentity(ctx, &t)
}

// checkHeirs refuses a table that others inherit from: a query of it shows their rows, and its log does not.
func (f *follower) checkHeirs(ctx context.Context, t table) error {
	if t.kind != "r" || f.stream.Options.OwnRows {
		return nil
	}
	var heir sql.NullString
	err := f.db.QueryRowContext(ctx, "SELECT min(inhrelid::regclass::text) FROM pg_inherits WHERE inhparent = $1", t.oid).Scan(&heir)
	if err != nil || !heir.Valid {
		return err
	}
	return fmt.Errorf("%s inherits from %s, whose changes leave out its rows; use mode: snapshot or mode: cursor to read them all, "+
		"or set options.own_rows: true and give each such table a row of its own", heir.String, t)
}

func definitions(ctx context.Context, db database.Querier, oid uint32) ([]database.Definition, error) {
	return database.List(ctx, db, func(d *database.Definition) []any { return []any{&d.ID, &d.Name, &d.Type, &d.Filled} }, `
		SELECT attnum, attname, format_type(atttypid, atttypmod), atthasdef OR atthasmissing OR attnotnull
		FROM pg_attribute WHERE attrelid = $1 AND attnum > 0 AND NOT attisdropped AND attgenerated = '' ORDER BY attnum`, oid)
}

func withoutFilled(columns []database.Definition) []database.Definition {
	columns = slices.Clone(columns)
	for i := range columns {
		columns[i].Filled = false
	}
	return columns
}

// checkIdentity makes sure that the log says which row an update or a delete is about. Without
// that, publishing the table would also make the server refuse its updates and deletes.
func (f *follower) checkIdentity(ctx context.Context, t *followedTable) error {
	type part struct {
		name, columns string
		full          bool
	}
	parts, err := database.List(ctx, f.db, func(p *part) []any { return []any{&p.name, &p.full, &p.columns} }, `
		SELECT c.oid::regclass::text, c.relreplident = 'f', coalesce((
			SELECT json_agg(a.attname) FROM pg_index i JOIN pg_attribute a
				ON a.attrelid = i.indrelid AND a.attnum = ANY ((i.indkey::int2[])[0:i.indnkeyatts - 1])
			WHERE i.indrelid = c.oid AND i.indimmediate AND
				CASE c.relreplident WHEN 'i' THEN i.indisreplident WHEN 'n' THEN false ELSE i.indisprimary END), '[]')::text
		FROM pg_class c WHERE c.oid = $1 OR c.oid IN (SELECT relid FROM pg_partition_tree($1::oid::regclass))
		ORDER BY c.oid <> $1`, t.oid)
	if err != nil {
		return err
	}
	var columns []database.Column
	for _, d := range t.columns {
		columns = append(columns, database.Column{Name: d.Name})
	}
	var fix string
	for i, p := range parts {
		var logged []string
		if err := json.Unmarshal([]byte(p.columns), &logged); err != nil {
			return err
		}
		if i == 0 {
			t.identity = logged
		}
		keys, err := database.KeyPositions(columns, f.stream.Keys, t.identity)
		if err != nil {
			return err
		}
		unlogged := func(key int) bool { return !slices.Contains(logged, columns[key].Name) }
		if !p.full && (len(logged) == 0 || slices.ContainsFunc(keys, unlogged)) {
			fix += "ALTER TABLE " + p.name + " REPLICA IDENTITY FULL; "
		}
	}
	if fix == "" {
		return nil
	}
	return withFix(fmt.Errorf("the log would not say which row of %s was updated or deleted, "+
		"because the table has no primary key or cdc_keys goes beyond it", t), fix[:len(fix)-1])
}

// entry returns the OID of the table's entry in the stream's publication, or 0 unless all its changes are published.
func (f *follower) entry(ctx context.Context, t table) (oid uint32, err error) {
	// By way of JSON, because older servers have no row filters or column lists.
	err = f.db.QueryRowContext(ctx, `
		SELECT r.oid FROM pg_publication p JOIN pg_publication_rel r ON r.prpubid = p.oid
		WHERE p.pubname = $1 AND r.prrelid = $2 AND p.pubinsert AND p.pubupdate AND p.pubdelete AND p.pubtruncate
			AND p.pubviaroot AND coalesce(to_jsonb(r) ->> 'prqual', to_jsonb(r) ->> 'prattrs') IS NULL`,
		f.publication, t.oid).Scan(&oid)
	if errors.Is(err, sql.ErrNoRows) {
		return 0, nil
	}
	return oid, err
}
