// Package sqlite reads a SQLite file, in the snapshot and cursor modes.
package sqlite

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"github.com/mattn/go-sqlite3"

	"ingest/internal/fault"
	"ingest/sources"
	"ingest/sources/internal/database"
)

// Connector serves sqlite://relative/path and sqlite:///absolute/path.
func Connector() sources.Connector {
	return database.Engine[*server]{Connect: connect, Traits: database.Traits{IsFile: true}}.Connector()
}

type server struct {
	db     *sql.DB
	path   string
	stream database.Stream
}

func connect(ctx context.Context, stream database.Stream) (*server, error) {
	_, path, _ := strings.Cut(stream.URL, "://")
	if !filepath.IsAbs(path) {
		path = filepath.Join(stream.Dir, path)
	}
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	if info, err := os.Stat(path); err != nil || info.IsDir() {
		return nil, fmt.Errorf("there is no SQLite file at %s; write sqlite://relative/path or sqlite:///absolute/path", path)
	}
	address := url.URL{Scheme: "file", Path: path, RawQuery: "mode=ro&_busy_timeout=10000"}
	db, err := sql.Open(driverName, address.String())
	if err != nil {
		return nil, err
	}
	s := &server{db, path, stream}
	if _, err := db.ExecContext(ctx, "SELECT count(*) FROM sqlite_master"); err != nil {
		_ = db.Close()
		return nil, s.explain(err)
	}
	return s, nil
}

func (s *server) explain(err error) error {
	failure, ok := errors.AsType[sqlite3.Error](err)
	if !ok {
		return err
	}
	err = fmt.Errorf("%s: %w", s.path, err)
	if failure.Code == sqlite3.ErrBusy || failure.Code == sqlite3.ErrLocked {
		return fault.Transient(err)
	}
	return err
}

func (s *server) Close() error { return s.db.Close() }

func (s *server) Describe(ctx context.Context) (database.Relation, error) {
	relation := database.Relation{From: s.stream.Options.Subquery()}
	name, notTable := database.SplitName(s.stream.Options.Table)
	if notTable == nil {
		relation.From = name.Quoted(database.Quote)
	}
	types, err := database.ResultTypes(ctx, s.db, relation.From)
	if notTable == nil && err != nil && strings.HasPrefix(err.Error(), "no such table") {
		others, _ := s.Tables(ctx, "")
		return relation, database.NoTable(name, others)
	}
	for _, t := range types {
		relation.Columns = append(relation.Columns, database.Column{
			Name: t.Name(), Type: lakeType(t.DatabaseTypeName()), Native: strings.ToLower(t.DatabaseTypeName()),
			// The plus hides the declared type from the driver, which would turn a bad date into year 1.
			Select: "+" + database.Quote(t.Name()),
		})
	}
	return relation, s.explain(err)
}

func (s *server) Scan(ctx context.Context, query string, columns []database.Column, each func(database.Row) error) error {
	rows := func() (*sql.Rows, error) { return s.db.QueryContext(ctx, query) }
	values := newValues(columns)
	if err := database.ScanRows(rows, len(columns), values.format, each); err != nil {
		return s.explain(err)
	}
	values.chooseTypes(s.stream.Warn)
	return nil
}

func (s *server) First(query string, rows int) string { return fmt.Sprint(query, " LIMIT ", rows) }

func (s *server) Literal(column database.Column, value string) string {
	switch {
	case column.Type == database.Measured && database.IsNumber(value):
		return value
	case column.Type == "timestamp":
		return comparableTime(database.Text(value))
	case column.Type == "blob":
		return "x" + database.Text(strings.TrimPrefix(value, `\x`))
	}
	return database.Text(value)
}

// Order goes by the values, since a column of any declared type may hold times as text or as numbers.
func (s *server) Order(ctx context.Context, relation database.Relation, column database.Column) (database.Column, error) {
	column.Select = database.Quote(column.Name)
	var lowest, highest string
	var isTime bool
	err := s.db.QueryRowContext(ctx, fmt.Sprintf(`
		SELECT typeof(low), typeof(high), EXISTS (SELECT 1 FROM %[2]s WHERE typeof(high) = 'text'
			AND %[1]s GLOB '[0-9][0-9][0-9][0-9]-[0-9][0-9]-[0-9][0-9]*' AND %[3]s IS NOT NULL)
		FROM (SELECT (SELECT min(%[1]s) FROM %[2]s) AS low, (SELECT max(%[1]s) FROM %[2]s) AS high)`,
		column.Select, relation.From, comparableTime(column.Select))).Scan(&lowest, &highest, &isTime)
	if err != nil {
		return column, s.explain(err)
	}
	types := map[string]string{"null": "", "integer": database.Measured, "real": database.Measured, "text": "varchar", "blob": "blob"}
	column.Type = types[highest]
	if column.Type != types[lowest] {
		return column, fmt.Errorf("the cursor %s holds both %s and %s values, which do not sort together; "+
			"correct them, or cast the column in options.query", column.Name, lowest, highest)
	}
	if column.Native == "time" && (isTime || column.Type == database.Measured) { // a declared name, which need not mean a time of day
		column.Native = ""
	}
	if isTime {
		column.Type, column.Select = "timestamp", comparableTime(column.Select)
	}
	return column, nil
}

func (s *server) Tables(ctx context.Context, _ string) ([]sources.Table, error) {
	tables, err := database.ListTables(ctx, s.db, `
		SELECT '', t.name, coalesce(c.name, '')
		FROM sqlite_master t LEFT JOIN pragma_table_info(t.name) c ON c.pk > 0
		WHERE t.type = 'table' AND t.name NOT GLOB 'sqlite_*' ORDER BY t.name, c.pk`)
	return tables, s.explain(err)
}
