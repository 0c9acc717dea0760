package sqltable

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/mattn/go-sqlite3"

	"ingest/internal/engine/schema"
	"ingest/internal/fault"
	"ingest/sinks"
)

type sqliteOptions struct {
	Options
	Timeout time.Duration `option:"timeout" doc:"How long to wait for another writer of the file."`
}

// SQLiteConnector serves sqlite://relative/path and sqlite:///absolute/path.
func SQLiteConnector() sinks.Connector {
	return sinks.Connector{Options: func() any { return &sqliteOptions{Timeout: 10 * time.Second} }, Open: openSQLite, Table: true}
}

// Check is called by validation.
func (*sqliteOptions) Check(config sinks.Config) error {
	switch pathOf(config) {
	case filepath.Clean(config.Dir):
		return errors.New("the target names no file; write sqlite://relative/path or sqlite:///absolute/path")
	case filepath.Join(config.Dir, "control.db"):
		return errors.New("control.db is ingest's own; name another file")
	}
	if strings.Contains(config.URL, "?") {
		return errors.New("a sqlite:// URL takes no ?name=value settings; put them in options, as in options.table")
	}
	return nil
}

func pathOf(config sinks.Config) string {
	_, path, _ := strings.Cut(config.URL, "://")
	if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	return filepath.Join(config.Dir, path)
}

func openSQLite(_ context.Context, config sinks.Config) (sinks.Sink, error) {
	o, path := config.Options.(*sqliteOptions), pathOf(config)
	if err := o.Check(config); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return nil, err
	}
	settings := fmt.Sprintf("_txlock=immediate&_sync=extra&_busy_timeout=%d", o.Timeout.Milliseconds())
	db, err := sql.Open("sqlite3", (&url.URL{Scheme: "file", Path: path, RawQuery: settings}).String())
	if err != nil {
		return nil, err
	}
	return New(db, sqliteDialect{path}, config, o.Options), nil
}

type sqliteDialect struct{ path string }

// Claim has nothing to lock: the transaction began by taking the file.
func (sqliteDialect) Claim(ctx context.Context, tx Tx, table, ledgerColumns string) (Names, error) {
	bare := strings.Map(func(r rune) rune { // SQLite ignores the case of ASCII only
		if r >= 'A' && r <= 'Z' {
			return r + 'a' - 'A'
		}
		return r
	}, table)
	names := Names{Table: quote(table), Ledger: ledger, Bare: bare}
	return names, tx.Do(ctx, "CREATE TABLE IF NOT EXISTS "+names.Ledger+" "+ledgerColumns)
}

func (sqliteDialect) Columns(ctx context.Context, tx Tx, names Names) (map[string]Stored, error) {
	return tx.Describe(ctx, "SELECT name, type FROM pragma_table_info($1)", names.Bare)
}

func (sqliteDialect) CheckName(string) error { return nil }

// exactDigits is how many decimal digits survive a REAL.
const exactDigits = 15

func (sqliteDialect) TypeFor(t schema.Type) string {
	switch {
	case t.Kind == schema.Null:
		return "" // takes any value as it is
	case t.Kind == schema.Bool || t.IsInteger():
		return "INTEGER"
	case t.Kind == schema.Decimal && t.Precision <= exactDigits:
		return "NUMERIC"
	case t.Kind == schema.Float32 || t.Kind == schema.Float64:
		return "REAL"
	case t.Kind == schema.Binary:
		return "BLOB"
	}
	return "TEXT"
}

// Retype swaps the column for a new one, since SQLite cannot change a type. The sink's own index is made again.
func (d sqliteDialect) Retype(ctx context.Context, tx Tx, names Names, column Stored, t schema.Type) error {
	name, index, to := quote(column.Name), keyIndex(names.Bare), d.TypeFor(t)
	value := name
	if to == "REAL" {
		var changed string
		const inexact = "SELECT %s FROM %s WHERE typeof(%[1]s) = 'integer' AND %[1]s <> CAST(%[1]s AS REAL)"
		err := tx.QueryRowContext(ctx, fmt.Sprintf(inexact, name, names.Table)).Scan(&changed)
		if err == nil {
			return Inexact(Stored{Name: column.Name, Type: to}, changed)
		} else if !errors.Is(err, sql.ErrNoRows) {
			return err
		}
	} else if to == "TEXT" && t.Scale > 0 {
		// Padded with zeros as new values will be, so that the two still compare equal.
		pointed := fmt.Sprintf("(%s || iif(instr(%[1]s, '.'), '', '.'))", name)
		padded := fmt.Sprintf("substr(%s || '%s', 1, instr(%[1]s, '.') + %[3]d)", pointed, strings.Repeat("0", t.Scale), t.Scale)
		value = fmt.Sprintf("iif(%s LIKE '%%e%%', %[1]s, %s)", name, padded)
	}
	var makeIndex string
	const definition = "SELECT coalesce(max(sql), 'SELECT 1') FROM sqlite_master WHERE name = $1"
	if err := tx.QueryRowContext(ctx, definition, index).Scan(&makeIndex); err != nil {
		return err
	}
	alter := "ALTER TABLE " + names.Table
	return tx.Do(ctx, "DROP INDEX IF EXISTS "+quote(index), alter+" ADD COLUMN __retyped "+to,
		"UPDATE "+names.Table+" SET __retyped = "+value, alter+" DROP COLUMN "+name, alter+" RENAME COLUMN __retyped TO "+name, makeIndex)
}

func (sqliteDialect) RowID() []string { return []string{"_rowid_"} }

func (sqliteDialect) Signature(columns []Column) string {
	// quote stops at a NUL in text, and hex rounds a float.
	return "concat_ws(',', " + join(columns, ", ", func(name string, _ Column) string {
		return fmt.Sprintf("iif(typeof(%s) = 'text', 't' || hex(%[1]s), quote(%[1]s))", name)
	}) + ")"
}

func (d sqliteDialect) Explain(err error) error {
	failure, ok := errors.AsType[sqlite3.Error](err)
	switch {
	case !ok:
		return err
	case failure.Code == sqlite3.ErrBusy || failure.Code == sqlite3.ErrLocked:
		return fault.Transient(fmt.Errorf("another program held %s for longer than options.timeout: %w", d.path, err))
	case failure.Code == sqlite3.ErrConstraint || failure.Code == sqlite3.ErrMismatch:
		return Refused(err)
	}
	return fmt.Errorf("%s: %w", d.path, err)
}
