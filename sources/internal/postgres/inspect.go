package postgres

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"ingest/sources/internal/database"
)

// followedTable is a table whose changes the log can carry.
type followedTable struct {
	table
	definition
	// identity names the columns that tell its rows apart, if it says.
	identity []string
	// logsWholeRows is set under REPLICA IDENTITY FULL, which a table that hasVirtual columns must not be given.
	logsWholeRows, hasVirtual bool
}

// checkServer reports a missing setting or privilege, with the SQL that fixes it.
func (f *follower) checkServer(ctx context.Context) error {
	var level string
	var mayReplicate bool
	err := f.db.QueryRowContext(ctx, `
		SELECT current_setting('wal_level'), rolsuper OR rolreplication
			OR EXISTS (SELECT FROM pg_roles WHERE rolname = 'rds_replication' AND pg_has_role(oid, 'USAGE'))
		FROM pg_roles WHERE rolname = current_user`).Scan(&level, &mayReplicate)
	if err != nil {
		return err
	}
	if f.version < 13_0000 {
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
	if err := f.publishGenerated(ctx); err != nil {
		return t, err
	}
	if t.table, err = f.find(ctx); err != nil {
		return t, err
	}
	if t.kind != "r" && t.kind != "p" {
		return t, fmt.Errorf("%s is not a table, so its changes are not logged; use mode: snapshot or mode: cursor", t)
	}
	if err := f.checkHeirs(ctx, t.table); err != nil {
		return t, err
	}
	if t.definition, err = f.definitionOf(ctx, f.db, t.table); err != nil {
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
		"or set options.own_rows: true and give each such table a stream of its own", heir.String, t)
}

// inspectFollowed also makes sure that the table has been published ever since the stream copied it.
func (f *follower) inspectFollowed(ctx context.Context, at cursor) (followedTable, error) {
	t, err := f.inspect(ctx)
	if err != nil {
		return t, err
	}
	entry, err := f.entry(ctx, t.table)
	if err == nil && entry != at.Entry {
		err = fmt.Errorf("changes were lost: %s is not the table that this stream has followed, "+
			"or it or the publication %s was dropped or altered; %s", t, f.publication, database.Resync)
	}
	return t, err
}

// publishGenerated mends a publication from before the server or ingest was upgraded. Without the setting,
// the server refuses to update a table whose replica identity has a generated column.
func (f *follower) publishGenerated(ctx context.Context) error {
	if !f.logsGenerated() {
		return nil
	}
	var lacks bool
	err := f.db.QueryRowContext(ctx, "SELECT EXISTS (SELECT FROM pg_publication WHERE pubname = $1 AND pubgencols <> 's')",
		f.publication).Scan(&lacks)
	if lacks {
		_, err = f.db.ExecContext(ctx, "ALTER PUBLICATION "+f.publication+" SET (publish_generated_columns = stored)")
	}
	return err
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
