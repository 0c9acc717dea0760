package decode

import (
	"context"
	"encoding/json"

	"ingest/internal/engine"
	"ingest/internal/engine/schema"
	"ingest/sources"
)

// The values of Config.Evolution. Empty means Evolve.
const (
	Evolve = "evolve"
	Rescue = "rescue"
	Fail   = "fail"
)

// Config describes one batch of one stream.
type Config struct {
	// Format is the stream's format. If empty, files go by their extension and messages are JSON.
	Format  string
	Options *Options
	// Hints give columns a SQL type. A dotted name reaches into a struct.
	Hints     map[string]string
	Evolution string
	// Schema is bronze's now, with Meta set on the columns that ingest added.
	Schema schema.Schema
	// Memory is Result.Memory of the last batch that was committed.
	Memory json.RawMessage
	// StoredEvents is called only for Debezium's events, if Memory says nothing of earlier ones. It or its result may be nil.
	StoredEvents func(context.Context) (*StoredEvents, error)
	// Keys are the stream's cdc_keys, which turn tombstones into deletes.
	Keys []string
	// KeyColumns and SequenceColumns are the paths by which any table downstream tells rows apart, and orders them.
	KeyColumns, SequenceColumns []string
	// Dir is the workspace, for options that name a file.
	Dir string
	// Scratch returns a folder that lasts until the batch ends. It is called only when one is needed.
	Scratch func() (string, error)
	// Session returns a DuckDB session, which the caller closes. It is called only for Parquet.
	Session func() (engine.Session, error)
	Warn    func(message string)
}

// Result is a decoded batch.
type Result struct {
	// Schema is bronze's new schema without _ingested_at: data columns, then Meta ones.
	// It keeps every other column of Config.Schema, perhaps widened.
	Schema schema.Schema
	Memory json.RawMessage
	// Parts hold the rows, in arrival order.
	Parts []engine.Part
	Rows  int64
	// Rescued counts the rows that have something in _rescued_data.
	Rescued int64
	// RescuedIn counts those values by their column, or their dotted path.
	RescuedIn map[string]int64
	// Skipped counts tombstones and heartbeats that became no row.
	Skipped int64

	Malformed       []engine.Part
	MalformedSchema schema.Schema
	MalformedRows   int64

	// Files are those that loaded, in arrival order.
	Files []FileReport
}

// FileReport says what became of one file.
type FileReport struct {
	File      sources.File
	Rows      int64
	Malformed int64
	// Parts are those of Result.Parts that hold the file's rows.
	Parts []engine.Part
	// Cut and CutMalformed hold the records of a grown file that were loaded before they were whole.
	Cut, CutMalformed []engine.Part
	// Guesses has what was detected, under the name of the option that would set it.
	Guesses map[string]string
}
