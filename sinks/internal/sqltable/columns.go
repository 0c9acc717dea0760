package sqltable

import (
	"context"
	"fmt"
	"hash/crc32"
	"strings"

	"ingest/internal/connector/delivery"
	"ingest/internal/engine/schema"
)

// prepare gives the table the batch's columns.
func (d *attempt) prepare(ctx context.Context, stored map[string]Stored) error {
	fields, err := delivery.Schema(d.batch.Columns)
	if err != nil {
		return err
	}
	var added []string
	for _, f := range fields {
		if err := d.dialect.CheckName(f.Name); err != nil {
			return err
		}
		lower, typeName := strings.ToLower(f.Name), d.dialect.TypeFor(f.Type)
		column, exists := stored[lower]
		if !exists {
			column, d.last.notes.Made[lower] = Stored{f.Name, typeName}, f.Type
			added = append(added, quote(f.Name)+" "+typeName)
		} else if column, err = d.widen(ctx, column, f.Type); err != nil {
			return fmt.Errorf("widening column %s: %w", column.Name, err)
		}
		d.columns = append(d.columns, Column{f, column})
	}
	if len(stored) == 0 {
		return d.create(ctx, added)
	}
	for _, definition := range added {
		if err := d.tx.Do(ctx, "ALTER TABLE "+d.names.Table+" ADD COLUMN "+definition); err != nil {
			return err
		}
	}
	if d.batch.Restart && d.last.notes.Created { // the keys may have changed
		return d.index(ctx)
	}
	return nil
}

func (d *attempt) create(ctx context.Context, definitions []string) error {
	d.last.notes.Created = true
	if err := d.tx.Do(ctx, "CREATE TABLE "+d.names.Table+" ("+strings.Join(definitions, ", ")+")"); err != nil {
		return err
	}
	return d.index(ctx)
}

// index makes the keys unique. A primary key would refuse the NULL of a GROUP BY.
func (d *attempt) index(ctx context.Context) error {
	err := d.tx.Do(ctx, "DROP INDEX IF EXISTS "+d.names.Schema+quote(keyIndex(d.names.Bare)))
	if err != nil || !d.keyed() {
		return err
	}
	keys, _ := d.split()
	return d.tx.Do(ctx, "CREATE UNIQUE INDEX "+quote(keyIndex(d.names.Bare))+" ON "+d.names.Table+" ("+list(keys)+")")
}

// keyIndex names the index that the sink makes on a new table's keys.
func keyIndex(table string) string {
	return fmt.Sprintf("_ingest_key_%08x", crc32.ChecksumIEEE([]byte(table)))
}

// widen lets a column follow the source's type, if the sink made it and nobody has changed it since.
func (d *attempt) widen(ctx context.Context, column Stored, t schema.Type) (Stored, error) {
	lower := strings.ToLower(column.Name)
	was, made := d.last.notes.Made[lower]
	if !made || was.Equal(t) || !strings.EqualFold(column.Type, d.dialect.TypeFor(was)) {
		return column, nil
	}
	hasValues, err := d.tx.Any(ctx, "SELECT 1 FROM "+d.names.Table+" WHERE "+quote(column.Name)+" IS NOT NULL")
	if err != nil {
		return column, err
	}
	if wider, widens := schema.Widen(was, t); hasValues && widens {
		t = wider
	} else if hasValues && t.Kind != schema.String {
		return column, nil
	}
	d.last.notes.Made[lower] = t
	if strings.EqualFold(column.Type, d.dialect.TypeFor(t)) && was.Scale == t.Scale {
		return column, nil
	}
	return Stored{column.Name, d.dialect.TypeFor(t)}, d.dialect.Retype(ctx, d.tx, d.names, column, t)
}

func (d *attempt) keyed() bool { return d.batch.Changes && len(d.batch.Keys) > 0 }

func (d *attempt) split() (keys, values []Column) {
	for _, column := range d.columns {
		if schema.HasName(d.batch.Keys, column.Name) {
			keys = append(keys, column)
		} else {
			values = append(values, column)
		}
	}
	return keys, values
}

// join formats something for each column from its quoted name.
func join(columns []Column, separator string, format func(name string, column Column) string) string {
	parts := make([]string, len(columns))
	for i, column := range columns {
		parts[i] = format(quote(column.Stored.Name), column)
	}
	return strings.Join(parts, separator)
}

// each fills a format, in which %[1]s is the quoted name, for each column.
func each(columns []Column, separator, format string) string {
	return join(columns, separator, func(name string, _ Column) string { return fmt.Sprintf(format, name) })
}

func list(columns []Column) string { return each(columns, ", ", "%s") }

// Inexact is the error for a value that its column would change.
func Inexact(column Stored, value string) error {
	return fmt.Errorf("column %s is %s, which would change the value %.60s; widen it, or round the value in the sink's columns",
		column.Name, column.Type, value)
}

// Refused is the error for a row that breaks one of the table's own rules.
func Refused(cause error) error {
	return fmt.Errorf("%w; nothing of the batch was written: change the table, or the sink's columns or filter, and sync again", cause)
}
