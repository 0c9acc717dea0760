package duck

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"time"
	"unsafe"

	"github.com/duckdb/duckdb-go/v2/mapping"

	"ingest/internal/engine"
)

// conn is a connection through DuckDB's C interface. database/sql would prepare each statement and
// then run it, and DuckDB plans one that reads files both times: for a small batch that is most of the work.
type conn struct{ handle mapping.Connection }

func connect(database mapping.Database) (*conn, error) {
	c := &conn{}
	if mapping.Connect(database, &c.handle) == mapping.StateError {
		return nil, errors.New("cannot connect to DuckDB")
	}
	return c, nil
}

// close also drops the connection's staged tables.
func (c *conn) close() { mapping.Disconnect(&c.handle) }

// run runs statements, and passes the last one's result to use, which may be nil.
func (c *conn) run(ctx context.Context, text string, use func(*mapping.Result) error) error {
	if strings.ContainsRune(text, 0) { // C would take it for the end
		return errors.New("SQL cannot hold a NUL character")
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	var result mapping.Result
	defer mapping.DestroyResult(&result)
	err := engine.Trace(ctx, "duckdb", text, func() error { return c.query(ctx, text, &result) })
	if err != nil || use == nil {
		return err
	}
	return use(&result)
}

// query runs statements to their end, or interrupts them when the context ends.
func (c *conn) query(ctx context.Context, text string, result *mapping.Result) error {
	finished, interrupted := make(chan struct{}), make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		defer close(interrupted)
		// Again and again, because a statement that has yet to start forgets it.
		for {
			mapping.Interrupt(c.handle)
			select {
			case <-finished:
				return
			case <-time.After(20 * time.Millisecond):
			}
		}
	})
	state := mapping.Query(c.handle, text, result)
	close(finished)
	if !stop() {
		<-interrupted
		return ctx.Err()
	}
	if state == mapping.StateError {
		return classify(mapping.ResultErrorType(result), mapping.ResultError(result))
	}
	return nil
}

// stream runs a query whose columns are all text, passes each row to take, and returns the columns' names.
func (c *conn) stream(ctx context.Context, query string, take func(engine.Row) error) (names []string, err error) {
	err = c.run(ctx, query, func(result *mapping.Result) error {
		for column := range mapping.ColumnCount(result) {
			names = append(names, mapping.ColumnName(result, column))
			if mapping.ColumnType(result, column) != mapping.TypeVarchar {
				return fmt.Errorf("the column %s is not text", names[column])
			}
		}
		for chunk := range mapping.ResultChunkCount(*result) { //nolint:staticcheck // its successor is not in the mapping package
			if err := ctx.Err(); err != nil {
				return err
			}
			for _, row := range rowsOf(mapping.ResultGetChunk(*result, chunk), len(names)) {
				if err := take(row); err != nil {
					return err
				}
			}
		}
		return nil
	})
	return names, err
}

// rowsOf copies a chunk of text columns, and frees it.
func rowsOf(chunk mapping.DataChunk, columns int) []engine.Row {
	defer mapping.DestroyDataChunk(&chunk)
	rows := make([]engine.Row, mapping.DataChunkGetSize(chunk))
	for i := range rows {
		rows[i] = make(engine.Row, columns)
	}
	for column := range columns {
		vector := mapping.DataChunkGetVector(chunk, mapping.IdxT(column))
		values := unsafe.Slice((*mapping.StringT)(mapping.VectorGetData(vector)), len(rows))
		valid := (*uint64)(mapping.VectorGetValidity(vector)) // a bit a row, or nil if none is NULL
		for i := range rows {
			if valid == nil || unsafe.Slice(valid, i/64+1)[i/64]>>(i%64)&1 == 1 {
				rows[i][column] = sql.NullString{String: mapping.StringTData(&values[i]), Valid: true}
			}
		}
	}
	return rows
}
