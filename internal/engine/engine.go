package engine

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strconv"

	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
)

// Session runs one batch's SQL, one statement at a time. Every SQL value that it takes or
// returns is a whole SELECT; to use one, write `FROM (…) AS name`.
type Session interface {
	Dialect() sqlb.Dialect
	// Scan reads Parquet files of the lake.
	Scan(ctx context.Context, scan Scan) (sqlb.SQL, error)
	// Read reads decoded source data, in order, as the given columns.
	Read(ctx context.Context, parts []Part, columns schema.Schema) (sqlb.SQL, error)
	// Describe returns a query's columns as the lake would store them, without running it.
	Describe(ctx context.Context, query sqlb.SQL) (schema.Schema, error)
	// Stage runs a query once, and returns one that reads its result until Close.
	Stage(ctx context.Context, query sqlb.SQL) (sqlb.SQL, error)
	// Rows returns a small result, each value cast to text.
	Rows(ctx context.Context, query sqlb.SQL) ([]Row, error)
	// Write stores a query's rows as Parquet files. It returns no file for no rows.
	Write(ctx context.Context, query sqlb.SQL, to Output) ([]File, error)
	Close() error
}

// Native is a Session whose engine has types that the lake lacks.
type Native interface {
	// Types returns a query's column names, and the engine's own names for their types.
	Types(ctx context.Context, query sqlb.SQL) (names, types []string, err error)
}

// ColumnsOf returns what Native describes as the lake would store it.
func ColumnsOf(names, types []string) (_ schema.Schema, err error) {
	columns := make(schema.Schema, len(names))
	for i, name := range names {
		columns[i].Name = name
		if columns[i].Type, err = schema.Parse(types[i]); err != nil {
			return nil, fmt.Errorf("column %s: %w", name, err)
		}
	}
	return columns, nil
}

// Bounded is a Session that works within a memory limit, past which it spills to disk.
type Bounded interface {
	// MemoryLimit is in bytes, or 0 if none was set.
	MemoryLimit() int64
	// Scoped calls work, and then drops what that staged.
	Scoped(ctx context.Context, work func() error) error
}

// Scan names files and the columns to take from them, by name. A column that a file lacks is NULL.
type Scan struct {
	Files   []ScanFile
	Columns schema.Schema
	// Ordinal, if set, names an added BIGINT column: the file's First plus the row's position in it.
	Ordinal string
	// FileIndex, if set, names an added BIGINT column: the file's position in Files.
	FileIndex string
	// AnyOrder lets an engine give the rows in another order than the files', where that is faster.
	AnyOrder bool
	// Sieve, if set, lets an engine leave out the rows that fail it.
	Sieve *Sieve
}

// Sieve is a test of one column that few rows pass. Unlike a WHERE around the scan, DuckDB runs it before it decodes the others.
type Sieve struct {
	Column string
	Passes func(value sqlb.SQL) sqlb.SQL
}

// Output returns the columns that the scan gives.
func (s Scan) Output() schema.Schema {
	columns := slices.Clone(s.Columns)
	for _, name := range []string{s.Ordinal, s.FileIndex} {
		if name != "" {
			columns = append(columns, schema.Field{Name: name, Type: schema.Of(schema.Int64)})
		}
	}
	return columns
}

// ScanFile is a Parquet file on this machine's disk.
type ScanFile struct {
	Path  string
	First int64
}

// Output says where and how Write stores rows.
type Output struct {
	// Dir is an empty folder for this call alone.
	Dir string
	// Columns are the query's columns, as Describe gave them.
	Columns schema.Schema
	// PartitionBy gives each combination of these columns' values its own files, which hold the columns too.
	PartitionBy []string
	// Ordered keeps the query's row order, within each file and from each file to the next.
	Ordered bool
	// Small asks for files of a few megabytes, where the engine can: changing a row rewrites its file.
	Small bool
	// Searched asks for a compression that is quick to undo, where the engine can: each batch reads the files to find a few rows.
	Searched bool
	// Rows is about how many rows there are, or 0 if that is not known. It only decides how they are written.
	Rows int64
	// From has the parts that an ordered query reads, if any, so that an engine can size its row groups to them.
	From []Part
}

// File is a Parquet file that Write made.
type File struct {
	Path string
	// Partition holds the values of Output.PartitionBy, as Delta writes partition values.
	// Long ones are missing until Output.ReadLongValues.
	Partition []sql.NullString

	hashed []int
}

// Row is one row of a small result.
type Row []sql.NullString

// Int reads a count. NULL, the sum of no rows, is 0.
func (r Row) Int(column int) int64 {
	n, _ := strconv.ParseInt(r[column].String, 10, 64)
	return n
}

// One runs a query that returns exactly one row, such as an aggregate.
func One(ctx context.Context, s Session, query sqlb.SQL) (Row, error) {
	rows, err := s.Rows(ctx, query)
	if err != nil {
		return nil, err
	}
	return rows[0], nil
}

// Count returns how many rows a query has.
func Count(ctx context.Context, s Session, query sqlb.SQL) (int64, error) {
	row, err := One(ctx, s, sqlb.F("SELECT count(*) FROM ($1) AS counted", query))
	if err != nil {
		return 0, err
	}
	return row.Int(0), nil
}
