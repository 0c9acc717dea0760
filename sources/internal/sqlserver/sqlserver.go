// Package sqlserver reads Microsoft SQL Server: by query, and through Change Tracking.
package sqlserver

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	mssql "github.com/microsoft/go-mssqldb"

	"ingest/internal/fault"
	"ingest/sources"
	"ingest/sources/internal/database"
)

// Connector serves sqlserver://.
func Connector() sources.Connector {
	return database.Engine[*server]{Connect: connect, Follow: follow}.Connector()
}

type server struct {
	database.Prober
	db     *sql.DB
	stream database.Stream
}

func connect(ctx context.Context, stream database.Stream) (*server, error) {
	address, err := stream.Address()
	if err != nil {
		return nil, err
	}
	// The driver takes a path for an instance. With a port that means nothing, so it is the database.
	if query := address.Query(); address.Port() != "" && len(address.Path) > 1 && !query.Has("database") {
		query.Set("database", address.Path[1:])
		address.Path, address.RawPath, address.RawQuery = "", "", query.Encode()
	}
	connector, err := mssql.NewConnector(address.String())
	if err != nil {
		return nil, fmt.Errorf("the SQL Server URL is not valid: %w", err)
	}
	// A pooled connection keeps the isolation level of its last transaction.
	connector.SessionInitSQL = "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; SET TEXTSIZE -1"
	bounded := database.Dialer{Connector: login{connector}}
	s := &server{bounded, sql.OpenDB(bounded), stream}
	s.db.SetMaxIdleConns(1)
	s.db.SetConnMaxIdleTime(time.Minute)
	if err := s.db.PingContext(ctx); err != nil {
		_ = s.Close()
		return nil, s.explain(fmt.Errorf("cannot connect to SQL Server at %s: %w", address.Host, err))
	}
	return s, nil
}

func (s *server) Close() error { return s.db.Close() }

func quote(name string) string { return "[" + strings.ReplaceAll(name, "]", "]]") + "]" }

// The server's error numbers.
const (
	noSuchObject = 208
	noPermission = 229
)

// transientErrors are rows that moved under a dirty read, a deadlock, a definition that changed under a snapshot,
// and those of a busy or moving Azure database.
var transientErrors = []int32{601, 1205, 3961, 10928, 10929, 40197, 40501, 40613, 49918, 49919, 49920}

func errorNumber(err error) int32 {
	failure, _ := errors.AsType[mssql.Error](err)
	return failure.Number
}

func (s *server) explain(err error) error {
	name, notTable := database.SplitName(s.stream.Options.Table)
	switch number := errorNumber(err); {
	case slices.Contains(transientErrors, number):
		return fault.Transient(err)
	case number == noPermission && notTable == nil:
		user := "the_user"
		_ = s.db.QueryRow("SELECT USER_NAME()").Scan(&user)
		grant := "GRANT SELECT, VIEW CHANGE TRACKING ON " + name.Quoted(quote) + " TO " + quote(user) + ";"
		return fmt.Errorf("%s; to fix it, run: %s", err.Error(), grant)
	}
	return err
}

func (s *server) Describe(ctx context.Context) (database.Relation, error) {
	relation, err := s.describe(ctx, s.db)
	return relation, s.explain(err)
}

func (s *server) describe(ctx context.Context, db database.Querier) (database.Relation, error) {
	relation := database.Relation{From: s.stream.Options.Subquery()}
	name, notTable := database.SplitName(s.stream.Options.Table)
	if notTable == nil {
		relation.From = name.Quoted(quote)
	}
	// The server says what the types are, because the driver cannot name them all.
	parts := func(f *field) []any { return []any{&f.name, &f.kind, &f.precision, &f.scale, &f.failure} }
	fields, err := database.List(ctx, db, parts, `
		SELECT coalesce(name, ''), coalesce(TYPE_NAME(system_type_id), user_type_name, ''), coalesce([precision], 0),
			coalesce(scale, 0), coalesce(error_message, '')
		FROM sys.dm_exec_describe_first_result_set(@p1, NULL, 0) ORDER BY column_ordinal`, "SELECT * FROM "+relation.From)
	if err != nil {
		return relation, err
	}
	for _, f := range fields {
		if f.failure != "" { // running the query gives the error with its number
			if _, err = db.ExecContext(ctx, "SELECT TOP (0) * FROM "+relation.From); err == nil {
				err = errors.New(f.failure)
			}
			break
		}
		relation.Columns = append(relation.Columns, f.column())
	}
	if errorNumber(err) == noSuchObject && notTable == nil {
		others, _ := s.Tables(ctx, name.Schema)
		err = database.NoTable(name, others)
	}
	return relation, err
}

// Scan reads under snapshot isolation if the database allows it. Otherwise a scan can miss a row that moves.
func (s *server) Scan(ctx context.Context, query string, columns []database.Column, each func(database.Row) error) error {
	var options sql.TxOptions
	if allowed, err := s.allowsSnapshots(ctx); err != nil {
		return s.explain(err)
	} else if allowed {
		options.Isolation = sql.LevelSnapshot
	}
	return s.explain(s.within(ctx, options, func(tx *sql.Tx) error { return scan(ctx, tx, query, columns, each) }))
}

func (s *server) allowsSnapshots(ctx context.Context) (bool, error) {
	var state int
	err := s.db.QueryRowContext(ctx, "SELECT snapshot_isolation_state FROM sys.databases WHERE name = DB_NAME()").Scan(&state)
	return state == 1, err
}

// within runs read in a transaction that it rolls back.
func (s *server) within(ctx context.Context, options sql.TxOptions, read func(*sql.Tx) error) error {
	tx, err := s.db.BeginTx(ctx, &options)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	return read(tx)
}

func scan(ctx context.Context, db database.Querier, query string, columns []database.Column, each func(database.Row) error) error {
	rows := func() (*sql.Rows, error) { return db.QueryContext(ctx, query) }
	return database.ScanRows(rows, len(columns), func(text []byte, i int, value any) ([]byte, error) {
		return format(text, &columns[i], value)
	}, each)
}

// Order refuses the old type text, which the server cannot compare.
func (s *server) Order(_ context.Context, _ database.Relation, column database.Column) (database.Column, error) {
	if column.Native == "text" {
		return column, database.UnorderedCursor(column, "text (not varchar)")
	}
	return column, nil
}

func (s *server) First(query string, rows int) string {
	return strings.Replace(query, "SELECT", fmt.Sprintf("SELECT TOP (%d)", rows), 1)
}

func (s *server) Literal(column database.Column, value string) string {
	switch {
	case column.Type == "blob":
		return "0x" + strings.TrimPrefix(value, `\x`)
	case column.Type != "varchar" && database.IsNumber(value):
		return value
	case column.Type == "varchar":
		return "N" + database.Text(value)
	}
	// A time without an offset is UTC. The conversion to the column's type keeps its index in use and
	// its ticks equal: a datetime's .007 is really .00666….
	return fmt.Sprintf("CAST(CAST(%s AS datetime2(7)) AS %s)", database.Text(value), column.Native)
}

func (s *server) Tables(ctx context.Context, schema string) ([]sources.Table, error) {
	tables, err := database.ListTables(ctx, s.db, `
		SELECT SCHEMA_NAME(t.schema_id), t.name, coalesce(COL_NAME(k.object_id, k.column_id), '') FROM sys.tables t
		LEFT JOIN sys.indexes i ON i.object_id = t.object_id AND i.is_primary_key = 1
		LEFT JOIN sys.index_columns k ON k.object_id = i.object_id AND k.index_id = i.index_id AND k.key_ordinal > 0
		WHERE t.is_ms_shipped = 0 AND SCHEMA_NAME(t.schema_id) = CASE WHEN @p1 = '' THEN SCHEMA_NAME() ELSE @p1 END
		ORDER BY t.name, k.key_ordinal`, schema)
	return tables, s.explain(err)
}
