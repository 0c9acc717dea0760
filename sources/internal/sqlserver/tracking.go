package sqlserver

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"ingest/internal/engine/schema"
	"ingest/internal/fault"
	"ingest/sources/internal/database"
)

// cursor is a stream's position: the lake holds every change up to and including Version.
type cursor struct {
	Version int64                 `json:"tracked"`
	Object  int64                 `json:"object"`
	Copied  []database.Definition `json:"copied"`
	// Remaining is set while the first copy is under way.
	Remaining *database.Remaining `json:"remaining,omitempty"`
}

// tracker follows a table through Change Tracking, which keeps the key of each changed row.
type tracker struct {
	*server
	name database.Name
	idle bool
}

func follow(_ context.Context, s *server, stream database.Stream) (database.Follower, error) {
	name, err := database.SplitName(stream.Options.Table)
	return &tracker{server: s, name: name}, err
}

func (t *tracker) Read(ctx context.Context, stored []byte, to *database.Landing) (next []byte, more bool, err error) {
	defer func() { err = t.explain(err) }()
	at, err := database.State[cursor](stored)
	if err != nil {
		return nil, false, err
	}
	if t.idle {
		if err := fault.Sleep(ctx, min(t.stream.Wait, time.Second)); err != nil {
			return nil, false, err
		}
	}
	if err := t.check(ctx); err != nil {
		return nil, false, err
	}
	var now cursor
	// One snapshot holds the version, the changes and the rows, whatever writers and the clean-up do meanwhile.
	err = t.within(ctx, sql.TxOptions{Isolation: sql.LevelSnapshot}, func(tx *sql.Tx) error {
		now, err = t.read(ctx, tx, at, stored == nil, to)
		return err
	})
	t.idle = to.IsEmpty() && at.Remaining == nil
	if err != nil || stored != nil && t.idle && now.Version == at.Version {
		return nil, false, err
	}
	next, err = json.Marshal(now)
	return next, now.Remaining != nil || at.Remaining != nil, err
}

// check reports a missing setting, with the SQL that fixes it.
func (t *tracker) check(ctx context.Context) error {
	if _, err := t.describe(ctx, t.db); err != nil {
		return err
	}
	var inDatabase, inTable, snapshots int
	err := t.db.QueryRowContext(ctx, `SELECT (SELECT count(*) FROM sys.change_tracking_databases WHERE database_id = DB_ID()),
		(SELECT count(*) FROM sys.change_tracking_tables WHERE object_id = OBJECT_ID(@p1)),
		(SELECT count(*) FROM sys.databases WHERE name = DB_NAME() AND snapshot_isolation_state = 1)`,
		t.name.Quoted(quote)).Scan(&inDatabase, &inTable, &snapshots)
	if err != nil {
		return err
	}
	var fixes []string
	if inDatabase == 0 {
		fixes = append(fixes, "ALTER DATABASE CURRENT SET CHANGE_TRACKING = ON (CHANGE_RETENTION = 7 DAYS, AUTO_CLEANUP = ON);")
	}
	if inTable == 0 {
		fixes = append(fixes, "ALTER TABLE "+t.name.Quoted(quote)+" ENABLE CHANGE_TRACKING;")
	}
	if snapshots == 0 {
		fixes = append(fixes, "ALTER DATABASE CURRENT SET ALLOW_SNAPSHOT_ISOLATION ON;")
	}
	if fixes == nil {
		return nil
	}
	return errors.New("mode: cdc needs Change Tracking and snapshot isolation; to fix it, run: " + strings.Join(fixes, " "))
}

func (t *tracker) read(ctx context.Context, tx *sql.Tx, at cursor, first bool, to *database.Landing) (now cursor, err error) {
	var oldest int64
	var seen time.Time // Change Tracking keeps no time that an ordinary user may read
	err = tx.QueryRowContext(ctx, `SELECT OBJECT_ID(@p1), CHANGE_TRACKING_MIN_VALID_VERSION(OBJECT_ID(@p1)),
		CHANGE_TRACKING_CURRENT_VERSION(), SYSUTCDATETIME()`, t.name.Quoted(quote)).Scan(&now.Object, &oldest, &now.Version, &seen)
	if err != nil {
		return now, err
	}
	if !first && (at.Object != now.Object || at.Version < oldest || at.Version > now.Version) {
		return now, fmt.Errorf("changes were lost: since version %d, %s was truncated, replaced or restored, or its changes "+
			"have outlived CHANGE_RETENTION; %s", at.Version, t.name, database.Resync)
	}
	relation, err := t.describe(ctx, tx)
	if err != nil {
		return now, err
	}
	primary, err := t.define(ctx, tx, relation, &now)
	if err != nil {
		return now, err
	}
	c := database.Copy{Server: t.server, Relation: relation, Place: uint64(now.Version) + 1, Time: seen, Order: primary}
	c.CanPage = func(column database.Column) bool { return strings.Contains(column.Type, "int") }
	c.Scan = func(query string, each func(database.Row) error) error {
		return scan(ctx, tx, query, relation.Columns, each)
	}
	if c.Keys, err = database.KeyPositions(relation.Columns, t.stream.Keys, primary); err != nil {
		return now, err
	}
	switch {
	case first:
		now.Remaining, err = to.Copy(c, nil)
		return now, err
	case at.Remaining != nil: // these rows are ahead of the position; the changes between still follow, and sort before them
		at.Remaining, err = to.Copy(c, at.Remaining)
		return at, err
	}
	to.SetTime(seen)
	if err := t.readChanges(ctx, tx, relation, primary, at.Version, to); err != nil {
		return now, err
	}
	if column, altered := database.Altered(at.Copied, now.Copied); altered {
		t.stream.Warn(database.CopyingAgain(t.name, column))
		to.Restate()
		_, err = to.Copy(c, nil)
	}
	return now, err
}

// define notes the table's definition in a cursor, and returns the names of its primary key.
func (t *tracker) define(ctx context.Context, tx *sql.Tx, relation database.Relation, now *cursor) (primary []string, err error) {
	type line struct {
		database.Definition
		isKey bool
	}
	lines, err := database.List(ctx, tx, func(l *line) []any { return []any{&l.ID, &l.Name, &l.Type, &l.Filled, &l.isKey} }, `
		SELECT c.column_id, c.name, CONCAT(TYPE_NAME(c.user_type_id), ' ', c.[precision], ' ', c.scale),
			CASE WHEN c.is_nullable = 0 OR c.default_object_id <> 0 OR c.is_computed = 1 THEN 1 ELSE 0 END,
			CASE WHEN EXISTS (SELECT 1 FROM sys.indexes i JOIN sys.index_columns k ON k.object_id = i.object_id AND k.index_id = i.index_id
				WHERE i.object_id = c.object_id AND i.is_primary_key = 1 AND k.column_id = c.column_id AND k.key_ordinal > 0) THEN 1 ELSE 0 END
		FROM sys.columns c WHERE c.object_id = @p1 ORDER BY c.column_id`, now.Object)
	if err != nil {
		return nil, err
	}
	for _, l := range lines {
		now.Copied = append(now.Copied, l.Definition)
		if l.isKey {
			primary = append(primary, l.Name)
		}
	}
	keys, err := database.KeyPositions(relation.Columns, t.stream.Keys, primary)
	if slices.ContainsFunc(keys, func(key int) bool { return !slices.Contains(primary, relation.Columns[key].Name) }) {
		err = fmt.Errorf("a deleted row is known only by its primary key; set cdc_keys to %s", strings.Join(primary, ", "))
	}
	return primary, err
}

// changesQuery gives each changed row as it is now, then the kind and version of its last change.
func changesQuery(relation database.Relation, primary []string, since int64) string {
	var list, joins []string
	for _, column := range relation.Columns {
		name, side := quote(column.Name), "t."
		if slices.Contains(primary, column.Name) { // a deleted row has no other
			side, joins = "c.", append(joins, "t."+name+" = c."+name)
		}
		list = append(list, strings.Replace(column.Select, name, side+name, 1))
	}
	return fmt.Sprintf("SELECT %s, CASE WHEN t.%s IS NULL THEN N'D' ELSE c.SYS_CHANGE_OPERATION END, c.SYS_CHANGE_VERSION "+
		"FROM CHANGETABLE(CHANGES %s, %d) AS c LEFT OUTER JOIN %[3]s AS t ON %[5]s",
		strings.Join(list, ", "), quote(primary[0]), relation.From, since, strings.Join(joins, " AND "))
}

func (t *tracker) readChanges(
	ctx context.Context, tx *sql.Tx, relation database.Relation, primary []string, since int64, to *database.Landing,
) error {
	if err := to.BeginEvents(relation.Columns); err != nil {
		return err
	}
	ops := map[string]string{"I": schema.OpInsert, "U": schema.OpUpdate, "D": schema.OpDelete}
	width := len(relation.Columns)
	columns := append(slices.Clone(relation.Columns), database.Column{Type: "varchar"}, database.Column{Type: "bigint"})
	return scan(ctx, tx, changesQuery(relation, primary, since), columns, func(row database.Row) error {
		version, err := strconv.ParseUint(string(row[width+1]), 10, 64)
		if err != nil {
			return err
		}
		return to.Event(ops[string(row[width])], database.Sequence{Place: version, Number: 1}, row[:width])
	})
}

func (t *tracker) Lag(ctx context.Context, stored []byte) (behind int64, unit string, err error) {
	at, err := database.State[cursor](stored)
	if err == nil && stored != nil {
		err = t.db.QueryRowContext(ctx, "SELECT coalesce(CHANGE_TRACKING_CURRENT_VERSION() - @p1, 0)", at.Version).Scan(&behind)
	}
	return behind, "transactions", t.explain(err)
}

// Ack has nothing to do: the server keeps changes by age, whoever has read them.
func (t *tracker) Ack(context.Context, []byte) error { return nil }

// Drop leaves Change Tracking on, as it found it.
func (t *tracker) Drop(context.Context) error { return nil }
