// Package sinks is how data leaves the lake. ingest works out a table's new rows or changes, records
// that it means to send them, and hands them to a connector as a numbered batch.
package sinks

import (
	"context"
	"database/sql"

	"ingest/internal/fault"
)

// Sink writes to one target. Its methods are never called concurrently.
type Sink interface {
	// Deliver returns nil once the target holds the batch durably. After an error or a crash it gets
	// the same batch again, so a sink that recognizes a batch that it already has is exactly once.
	Deliver(ctx context.Context, batch Batch) error
	Close() error
}

// Batch is some rows of a table, or changes to them.
type Batch struct {
	// Number starts at 1 and goes up by one, through full refreshes too.
	Number int64
	// ID is the same each time this batch is sent, and differs for any other. It has only letters and digits.
	ID string
	// Restart is set when a full refresh starts the table over: this batch and those after it
	// replace those before, the last of which may never have arrived.
	Restart bool
	// Succeeds, with Restart, are other lakes' sinks from the target's Survey. The batch replaces their rows as if they were this one's.
	Succeeds []Writer
	// Columns may gain members and widen from one batch to the next.
	Columns []Column
	// Changes is set when rows may be Deleted, and one with Keys replaces the row that has its key.
	Changes bool
	// Keys name the columns that identify a row. Without them, a deleted row cancels one equal row.
	Keys []string
	Rows Rows
}

// Column is a column of a batch.
type Column struct {
	Name string
	// Type is a SQL type name as DuckDB formats it, such as BIGINT, DECIMAL(12,2) or VARCHAR[].
	Type string
}

// Rows gives a batch's rows, in the same order every time. Those with one key are in commit order.
type Rows interface {
	// Each calls take for each row, and stops at its first error.
	Each(ctx context.Context, take func(Row) error) error
	// Parquet writes one file and returns how many rows it has. Changes get a last column
	// _change_type, which is "upsert" or "delete".
	Parquet(ctx context.Context, path string) (int64, error)
}

// Row is one row of a batch.
type Row struct {
	// Deleted marks a row that left the table. Its values are the last that it had.
	Deleted bool
	// Values are exact: numbers with all their digits (or NaN, Infinity, -Infinity), booleans as true or false, dates
	// as 2006-01-02, timestamps as RFC 3339 in UTC, bytes in base64, and lists, maps and structs as JSON.
	Values []sql.NullString
}

// Config is one row's view of its target.
type Config struct {
	Stream string
	// FirstName, if set, is the name that the stream had before any rename. What a sink stores in its target should go by it.
	FirstName string
	// Source is the table that the rows come from, as layer.table. It does not change when that table is renamed.
	Source string
	// URL is the row's target, with secrets filled in. A relative path is relative to Dir.
	URL string
	Dir string
	// Format is the stream's format, perhaps empty.
	Format string
	// PartitionBy is the row's partition_by.
	PartitionBy []string
	// Options is what the connector's Options returned, filled in from the row.
	Options any
	// Identity is the same for every run of this sink, and differs for any other. It has only letters and digits.
	Identity string
	// Warn reports something that the user should know.
	Warn func(message string)
}

// Passing marks an error that may be gone on another try, so that ingest retries with backoff.
func Passing(err error) error { return fault.Transient(err) }
