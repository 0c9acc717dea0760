// Package sqltable delivers batches to a table of a SQL database, exactly once: a batch and
// the ledger row that records it commit in one transaction.
package sqltable

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"

	"ingest/internal/connector/delivery"
	"ingest/internal/engine/schema"
	"ingest/sinks"
)

// Options are those of every database sink.
type Options struct {
	Table string `option:"table" doc:"The table to write. The source table's name by default."`
}

// Dialect is what databases do differently. Its methods run in the batch's transaction.
type Dialect interface {
	// Claim keeps other sinks from the table until the transaction ends, and makes sure of the ledger beside it.
	Claim(ctx context.Context, tx Tx, table, ledgerColumns string) (Names, error)
	// Columns returns a table's columns by their names in lower case, and none if there is no table.
	Columns(ctx context.Context, tx Tx, names Names) (map[string]Stored, error)
	// CheckName refuses a column's name that the database would change.
	CheckName(column string) error
	// TypeFor returns the type that a new column gets.
	TypeFor(t schema.Type) string
	// Retype gives a column that the sink made the type for t.
	Retype(ctx context.Context, tx Tx, names Names, column Stored, t schema.Type) error
	// Stage puts rows in a temporary table named Stage, converted to the types of the table's columns and under their
	// names, with Deleted and Order beside them. It fails rather than change a value.
	Stage(ctx context.Context, tx Tx, columns []Column, rows sinks.Rows) error
	// RowID names the hidden columns that tell a table's rows apart.
	RowID() []string
	// Signature is an expression that is equal for equal rows.
	Signature(columns []Column) string
	// Explain adds the way out to an error, and marks it if it is transient.
	Explain(err error) error
}

// The temporary table, and the columns that it has beside the batch's.
const (
	Stage   = "_ingest_stage"
	Deleted = delivery.Deleted
	Order   = delivery.Order
)

// ledger is the table that records each sink's last batch.
const ledger = "_ingest_sinks"

// Names are quoted, except for Bare. Schema is empty, or ends in a dot.
type Names struct{ Schema, Table, Ledger, Bare string }

// Stored is a column of the target.
type Stored struct{ Name, Type string }

// Column is a column of a batch, and where it goes.
type Column struct {
	schema.Field
	Stored Stored
}

// quote quotes a name.
func quote(name string) string { return `"` + strings.ReplaceAll(name, `"`, `""`) + `"` }

// Tx is a transaction, and the connection that it is on.
type Tx struct {
	*sql.Tx
	Conn *sql.Conn
}

// Do runs statements in order.
func (tx Tx) Do(ctx context.Context, statements ...string) error {
	for _, statement := range statements {
		if _, err := tx.ExecContext(ctx, statement); err != nil {
			return err
		}
	}
	return nil
}

// Any reports whether a query has a row.
func (tx Tx) Any(ctx context.Context, query string) (found bool, err error) {
	err = tx.QueryRowContext(ctx, "SELECT EXISTS ("+query+")").Scan(&found)
	return found, err
}

// Describe runs a query of a table's column names and types, for Dialect.Columns.
func (tx Tx) Describe(ctx context.Context, query, table string) (map[string]Stored, error) {
	rows, err := tx.QueryContext(ctx, query, table)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	columns := map[string]Stored{}
	for rows.Next() {
		var column Stored
		if err := rows.Scan(&column.Name, &column.Type); err != nil {
			return nil, err
		}
		columns[strings.ToLower(column.Name)] = column
	}
	return columns, rows.Err()
}

type sink struct {
	db      *sql.DB
	dialect Dialect
	config  sinks.Config
	table   string
}

// New returns a sink that owns db.
func New(db *sql.DB, dialect Dialect, config sinks.Config, options Options) sinks.Sink {
	table := options.Table
	if table == "" {
		_, table, _ = strings.Cut(config.Source, ".")
	}
	return &sink{db: db, dialect: dialect, config: config, table: table}
}

func (s *sink) Close() error { return s.db.Close() }

func (s *sink) Deliver(ctx context.Context, batch sinks.Batch) error {
	return s.transact(ctx, batch, func(d *attempt, stored map[string]Stored) error {
		if d.last.id == batch.ID {
			return nil
		}
		if err := d.run(ctx, stored); err != nil {
			return err
		}
		return d.tx.Commit()
	})
}

// transact calls use with the table claimed, its columns, and the sink's row of the ledger. What it does not commit is undone.
func (s *sink) transact(ctx context.Context, batch sinks.Batch, use func(*attempt, map[string]Stored) error) (err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("table %s: %w", s.table, s.dialect.Explain(err))
		}
	}()
	if strings.EqualFold(s.table, ledger) {
		return errors.New("that is the name of the sinks' ledger; choose another options.table")
	}
	conn, err := s.db.Conn(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	tx, err := conn.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }() // does nothing after Commit
	d := &attempt{sink: s, tx: Tx{tx, conn}, batch: batch}
	if d.names, err = d.dialect.Claim(ctx, d.tx, d.table, ledgerColumns); err != nil {
		return err
	}
	stored, err := d.dialect.Columns(ctx, d.tx, d.names)
	if err != nil {
		return err
	}
	if err := d.readLedger(ctx, d.config.Identity); err != nil {
		return err
	}
	return use(d, stored)
}

// attempt is one batch on its way in.
type attempt struct {
	*sink
	tx      Tx
	batch   sinks.Batch
	names   Names
	last    entry
	columns []Column
}

func (d *attempt) run(ctx context.Context, stored map[string]Stored) error {
	if err := d.succeed(ctx); err != nil {
		return err
	}
	if err := d.follow(ctx, len(stored) > 0); err != nil {
		return err
	}
	if err := d.prepare(ctx, stored); err != nil {
		return err
	}
	if err := d.dialect.Stage(ctx, d.tx, d.columns, d.batch.Rows); err != nil {
		return err
	}
	if err := d.apply(ctx); err != nil {
		return err
	}
	return d.writeLedger(ctx)
}
