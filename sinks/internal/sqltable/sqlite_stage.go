package sqltable

import (
	"context"
	"encoding/base64"
	"fmt"
	"math"
	"math/big"
	"strconv"
	"strings"

	"ingest/internal/engine/schema"
	"ingest/sinks"
)

// affinity is what SQLite converts a column's values to, where it can.
type affinity string

const (
	none    affinity = "BLOB"
	text    affinity = "TEXT"
	numeric affinity = "NUMERIC"
	float   affinity = "REAL"
)

func affinityOf(typeName string) affinity {
	has := func(part string) bool { return strings.Contains(strings.ToUpper(typeName), part) }
	switch {
	case has("INT"):
		return numeric
	case has("CHAR"), has("CLOB"), has("TEXT"):
		return text
	case has("BLOB"), typeName == "":
		return none
	case has("REAL"), has("FLOA"), has("DOUB"): //nolint:misspell // these are the letters that SQLite looks for
		return float
	}
	return numeric
}

func (sqliteDialect) Stage(ctx context.Context, tx Tx, columns []Column, rows sinks.Rows) error {
	affinities := make([]affinity, len(columns))
	for i, column := range columns {
		affinities[i] = affinityOf(column.Stored.Type)
	}
	definitions := join(columns, ", ", func(name string, c Column) string { return name + " " + string(affinityOf(c.Stored.Type)) })
	err := tx.Do(ctx, fmt.Sprintf("CREATE TEMPORARY TABLE %s (%s, %s, %s INTEGER PRIMARY KEY)", Stage, definitions, Deleted, Order))
	if err != nil {
		return err
	}
	insert, err := tx.PrepareContext(ctx, "INSERT INTO "+Stage+" VALUES ("+strings.Repeat("?, ", len(columns))+"?, NULL)")
	if err != nil {
		return err
	}
	defer insert.Close()
	// The driver starts a goroutine for each statement that can be cancelled. The rows stop when ctx does.
	uncancelled := context.WithoutCancel(ctx)
	values := make([]any, len(columns)+1)
	return rows.Each(ctx, func(row sinks.Row) error {
		for i, value := range row.Values {
			values[i] = nil
			if !value.Valid {
				continue
			}
			var exact bool
			if values[i], exact = bind(value.String, columns[i].Type, affinities[i]); !exact {
				return Inexact(columns[i].Stored, value.String)
			}
		}
		values[len(columns)] = row.Deleted
		_, err := insert.ExecContext(uncancelled, values...)
		return err
	})
}

// bind returns a value as SQLite should get it, and whether the column will keep it.
func bind(value string, t schema.Type, into affinity) (bound any, exact bool) {
	switch {
	case t.Kind == schema.Bool:
		return value == "true", true
	case t.Kind == schema.Binary:
		bytes, err := base64.StdEncoding.AppendDecode([]byte{}, []byte(value))
		return bytes, err == nil
	case t.Kind == schema.Timestamp: // as SQLite's datetime() formats UTC, which also sorts rightly
		return strings.Replace(strings.TrimSuffix(value, "Z"), "T", " ", 1), true
	case into == text || into == none && (!t.IsNumber() || t.Precision > exactDigits):
		return value, true
	case value == "NaN": // as a float it would become NULL
		return value, true
	}
	number, err := strconv.ParseFloat(strings.TrimSpace(value), 64)
	if t.Kind == schema.Float32 || t.Kind == schema.Float64 {
		return number, true
	}
	if strings.Trim(value, "0123456789+-.eE \t\n\r") != "" || err != nil && !math.IsInf(number, 0) {
		return value, true // not a number to SQLite either
	}
	if whole, err := strconv.ParseInt(strings.TrimSpace(value), 10, 64); err == nil && into != float {
		return whole, true
	}
	return number, err == nil && (t.Kind == schema.Decimal && t.Precision <= exactDigits || sameNumber(value, number))
}

func sameNumber(value string, number float64) bool {
	const bits = 512
	want, _, err := big.ParseFloat(strings.TrimSpace(value), 10, bits, big.ToNearestEven)
	got, _, _ := big.ParseFloat(strconv.FormatFloat(number, 'g', -1, 64), 10, bits, big.ToNearestEven)
	return err == nil && want.Cmp(got) == 0
}
