package postgres

import (
	"bytes"
	"context"
	"database/sql"

	"github.com/jackc/pgx/v5/pgconn"

	"ingest/sources/internal/database"
)

func copyOut(ctx context.Context, conn *sql.Conn, query string, columns []database.Column, each func(database.Row) error) error {
	return raw(conn, func(pg *pgconn.PgConn) error {
		_, err := pg.CopyTo(ctx, &copyRows{columns: columns, each: each}, "COPY ("+query+") TO STDOUT")
		return err
	})
}

// copyRows takes COPY's text format. The protocol gives each row a message of its own.
type copyRows struct {
	columns   []database.Column
	each      func(database.Row) error
	row       database.Row
	unescaped []byte
	arrays    arrays
}

func (c *copyRows) Write(message []byte) (int, error) {
	c.row, c.unescaped = c.row[:0], c.unescaped[:0]
	hasEscapes := bytes.IndexByte(message, '\\') >= 0
	for value := range bytes.SplitSeq(bytes.TrimSuffix(message, []byte{'\n'}), []byte{'\t'}) {
		if hasEscapes {
			value = c.unescape(value)
		}
		c.row = append(c.row, value)
	}
	c.arrays.toJSON(c.columns, c.row)
	return len(message), c.each(c.row)
}

var escapes = [256]byte{'b': '\b', 'f': '\f', 'n': '\n', 'r': '\r', 't': '\t', 'v': '\v', '\\': '\\'}

func (c *copyRows) unescape(value []byte) []byte {
	if string(value) == `\N` {
		return nil
	}
	if bytes.IndexByte(value, '\\') < 0 {
		return value
	}
	start := len(c.unescaped)
	for {
		before, after, _ := bytes.Cut(value, []byte{'\\'})
		c.unescaped = append(c.unescaped, before...)
		if len(after) == 0 {
			return c.unescaped[start:]
		}
		c.unescaped, value = append(c.unescaped, escapes[after[0]]), after[1:]
	}
}
