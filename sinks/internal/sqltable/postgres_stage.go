package sqltable

import (
	"bufio"
	"context"
	"database/sql"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5/stdlib"

	"ingest/internal/connector/delivery"
	"ingest/internal/engine/schema"
	"ingest/sinks"
)

// Stage copies each value in as its own type, and converts afterwards, so that it can see what a conversion would change.
func (d postgresDialect) Stage(ctx context.Context, tx Tx, columns []Column, rows sinks.Rows) error {
	definitions := join(columns, ", ", func(name string, c Column) string { return name + " " + d.TypeFor(c.Type) })
	err := tx.Do(ctx, fmt.Sprintf("CREATE TEMPORARY TABLE %s (%s, %s boolean, %s bigint)", Stage, definitions, Deleted, Order))
	if err != nil {
		return err
	}
	if err := copyIn(ctx, tx, columns, rows); err != nil {
		return err
	}
	for _, column := range columns {
		if d.TypeFor(column.Type) != column.Stored.Type {
			if err := convert(ctx, tx, column); err != nil {
				return fmt.Errorf("converting %s to %s: %w", column.Name, column.Stored.Type, err)
			}
		}
	}
	return tx.Do(ctx, "ANALYZE "+Stage)
}

func copyIn(ctx context.Context, tx Tx, columns []Column, rows sinks.Rows) error {
	reader, writer := io.Pipe()
	written := make(chan error, 1)
	go func() {
		err := writeCSV(ctx, writer, columns, rows)
		written <- err
		writer.CloseWithError(err)
	}()
	err := tx.Conn.Raw(func(conn any) error {
		_, err := conn.(*stdlib.Conn).Conn().PgConn().CopyFrom(ctx, reader, "COPY "+Stage+" FROM STDIN (FORMAT csv)")
		return err
	})
	reader.Close()
	if cause := <-written; cause != nil && !errors.Is(cause, io.ErrClosedPipe) {
		return cause
	}
	return err
}

func writeCSV(ctx context.Context, to io.Writer, columns []Column, rows sinks.Rows) error {
	out := bufio.NewWriterSize(to, 1<<16)
	var line []byte
	var order int64
	err := rows.Each(ctx, func(row sinks.Row) error {
		for i, column := range columns {
			if value := &row.Values[i]; value.Valid && column.Type.Kind == schema.Binary {
				bytes, _ := base64.StdEncoding.DecodeString(value.String)
				value.String = `\x` + hex.EncodeToString(bytes)
			}
		}
		order++
		line = strconv.AppendBool(append(delivery.CSV(line[:0], ",", row.Values), ','), row.Deleted)
		line = append(strconv.AppendInt(append(line, ','), order, 10), '\n')
		_, err := out.Write(line)
		return err
	})
	if err != nil {
		return err
	}
	return out.Flush()
}

// convert gives a staged column the type that the table has.
func convert(ctx context.Context, tx Tx, column Column) (err error) {
	name, to := quote(column.Stored.Name), column.Stored.Type
	using := name + "::text::" + to
	switch isArray := strings.HasSuffix(to, "]"); {
	case isArray && column.Type.Kind == schema.List:
		return toArray(ctx, tx, name, column.Stored)
	case isArray:
	case strings.HasPrefix(to, "character"):
		using = name + "::text" // a cast would cut long text short, where an assignment fails
	case isFraction(to):
		err = checkExact(ctx, tx, Stage, name, column.Stored, "numeric")
	case column.Type.Kind == schema.Decimal && (to == "smallint" || to == "integer" || to == "bigint"):
		using = "trim_scale(" + name + ")::text::" + to // 5.00 fits, and 5.5 fails
	case to == "date", strings.HasPrefix(to, "timestamp"):
		// Through an instant, or a column without a zone would drop the offset of text.
		using = name + "::text::timestamptz::" + to
		err = checkExact(ctx, tx, Stage, name+"::text::timestamptz", column.Stored, "timestamptz")
	}
	if err != nil {
		return err
	}
	return tx.Do(ctx, fmt.Sprintf("ALTER TABLE %s ALTER COLUMN %s TYPE %s USING %s", Stage, name, to, using))
}

// isFraction reports whether a type rounds what it cannot hold. The whole-number types refuse it.
func isFraction(typeName string) bool {
	return typeName == "real" || typeName == "double precision" || strings.HasPrefix(typeName, "numeric")
}

// toArray is for a list that meets an array column, not the jsonb that the sink would have made.
func toArray(ctx context.Context, tx Tx, name string, to Stored) error {
	item := Stored{Name: to.Name, Type: strings.TrimSuffix(to.Type, "[]")}
	if isFraction(item.Type) {
		if err := checkExact(ctx, tx, Stage+", jsonb_array_elements_text("+name+") AS __item", "__item", item, "numeric"); err != nil {
			return err
		}
	}
	items := "ARRAY(SELECT jsonb_array_elements_text(__list))"
	if !strings.HasPrefix(item.Type, "character") {
		items += "::" + to.Type
	}
	return tx.Do(ctx,
		fmt.Sprintf("ALTER TABLE %s RENAME COLUMN %s TO __list", Stage, name),
		fmt.Sprintf("ALTER TABLE %s ADD COLUMN %s %s", Stage, name, to.Type),
		fmt.Sprintf("UPDATE %s SET %s = %s WHERE __list IS NOT NULL", Stage, name, items),
		fmt.Sprintf("ALTER TABLE %s DROP COLUMN __list", Stage))
}

// checkExact fails if a type would change one of an expression's values, compared as the type exact.
func checkExact(ctx context.Context, tx Tx, from, value string, to Stored, exact string) error {
	var changed string
	err := tx.QueryRowContext(ctx, fmt.Sprintf("SELECT %s::text FROM %s WHERE %[1]s::text::%[3]s::text::%[4]s <> %[1]s::text::%[4]s LIMIT 1",
		value, from, to.Type, exact)).Scan(&changed)
	if errors.Is(err, sql.ErrNoRows) {
		return nil
	} else if err != nil {
		return err
	}
	return Inexact(to, changed)
}
