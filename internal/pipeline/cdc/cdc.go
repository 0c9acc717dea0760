// Package cdc keeps a table equal to a function of the set of its change events, and removes duplicate rows.
//
// Every event is kept, unless it expires, in a companion table, the event store, because visible history is
// not enough: A@5 and A@15 show as one version, which B@12 must split. A batch derives the versions
// of the keys that it touches, and writes how they differ from the table. A key whose new events
// follow all that it has seen starts from its open version; only the others read their past.
package cdc

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/fault"
	"ingest/internal/lake"
)

// Events is the role of the event store.
const Events lake.Role = "events"

// prefix starts the name of every helper column.
const prefix = "__ingest_"

// Columns of Batch.Rows.
const (
	// Op holds Upsert, Delete or Truncate. It is needed only with cdc_keys.
	Op = prefix + "op"
	// Arrival is a BIGINT that is unique in the target, and greater for a row that was read later.
	Arrival = prefix + "arrival"
)

// The values of Op.
const (
	Upsert   = "upsert"
	Delete   = "delete"
	Truncate = "truncate"
	// Leave is a delete that the filter made of a row. dedupe_keys does not see it.
	Leave = "leave"
)

// The columns that SCD 2 adds.
const (
	StartAt = "__START_AT"
	EndAt   = "__END_AT"
)

// Spec says how a table tells its rows apart, and what it keeps of each key. The zero value is a table that only grows.
type Spec struct {
	DedupeKeys []string `field:"dedupe_keys"`
	// Keys turn change data capture on. All that follows needs them.
	Keys                      []string `field:"cdc_keys"`
	SequenceBy                []string `field:"sequence_by"`
	ApplyAsDeletes            string   `field:"apply_as_deletes"`
	ApplyAsTruncates          string   `field:"apply_as_truncates"`
	IgnoreNullUpdates         bool     `field:"ignore_null_updates"`
	ExceptColumns             []string `field:"except_columns"`
	TrackHistoryColumns       []string `field:"track_history_columns"`
	TrackHistoryExceptColumns []string `field:"track_history_except_columns"`
	// History keeps every version of a key (SCD 2), and not just the last.
	History bool
	// FromSnapshots is set if each file or query result is the whole table.
	FromSnapshots bool
}

// IsCDC reports whether the rows are events, each of which changes its key's row.
func (s Spec) IsCDC() bool { return len(s.Keys) > 0 }

// IsKeyed reports whether what becomes of a row depends on other rows.
func (s Spec) IsKeyed() bool { return s.IsCDC() || len(s.DedupeKeys) > 0 }

// Batch is the rows of one flow that passed its rules.
type Batch struct {
	Spec
	PartitionBy, ClusterBy []string
	// Backfill is set for a flow that runs once, whose events come before a live feed's.
	Backfill bool
	// Expires is set if the events have a retention, and so need a time.
	Expires bool
	// Columns are the output of `columns`, and Meta the columns that ingest added to the source.
	Columns, Meta schema.Schema
	// Origins names the source's columns from which an output column is made, if not just its namesake.
	Origins map[string][]string
	// Awaited are the columns that the source is declared to have, and has yet to send.
	Awaited []string
	// Exact says that no other flow feeds the target, whose types then follow these.
	Exact bool
	// Rows selects Columns, Meta, Arrival and Op. Keys and sequences are not NULL.
	Rows sqlb.SQL
	// Count is about how many they are, or 0 if that is not known.
	Count int64
	// Left selects, as Rows does, a table's rows that fail the filter, with Leave. It may be zero.
	Left sqlb.SQL
	Order
	// Snapshots is set for cdc_from: snapshots.
	Snapshots *Snapshots
}

// Result says what Apply did.
type Result struct {
	// Duplicates counts the rows that dedupe_keys removed.
	Duplicates int64
	Late       Late
	// Changes are those to the target's columns, in words.
	Changes  []string
	Warnings []string
}

// Apply takes a batch through dedupe_keys and CDC into the transaction's target.
func Apply(ctx context.Context, s *lake.Session, tx *lake.Tx, batch Batch) (Result, error) {
	target, err := tx.Table(ctx, lake.Target)
	if err != nil {
		return Result{}, err
	}
	if err := batch.check(target); err != nil {
		return Result{}, err
	}
	if err := batch.checkUnordered(ctx, s); err != nil {
		return Result{}, err
	}
	if !batch.IsCDC() {
		return appendFirsts(ctx, s, target, batch)
	}
	events, err := tx.Table(ctx, Events)
	if err != nil {
		return Result{}, err
	}
	r := &run{Batch: batch, s: s, tx: tx, target: target, store: events}
	if err := r.takeIn(ctx); err != nil {
		return Result{}, err
	}
	if err := r.merge(ctx); err != nil {
		return Result{}, err
	}
	return r.result, r.tidyStore(ctx)
}

func (b Batch) scope() schema.Schema { return slices.Concat(b.Columns, b.Meta) }

func (b Batch) check(target *lake.Draft) error {
	for _, setting := range []struct {
		field string
		names []string
		among schema.Schema
	}{
		{"cdc_keys", b.Keys, b.scope()},
		{"sequence_by", b.SequenceBy, b.scope()},
		{"dedupe_keys", b.DedupeKeys, b.scope()},
		{"track_history_columns", b.TrackHistoryColumns, slices.Concat(b.Columns, target.Schema)},
	} {
		for _, name := range setting.names {
			if !setting.among.Has(name) {
				return fmt.Errorf("%s: there is no column %q%s", setting.field, name, fault.DidYouMean(name, b.Columns.Names()))
			}
		}
	}
	for _, f := range b.Columns {
		isBound := b.History && among([]string{StartAt, EndAt}, f.Name) && !among(b.ExceptColumns, f.Name)
		if isBound || isHelper(f) {
			return fmt.Errorf("the column name %s is taken by CDC; in columns, write * RENAME (%[1]s AS …) or * EXCLUDE (%[1]s)", f.Name)
		}
	}
	return nil
}

func isHelper(f schema.Field) bool { return strings.HasPrefix(strings.ToLower(f.Name), prefix) }

func among(names []string, name string) bool {
	return slices.ContainsFunc(names, func(other string) bool { return strings.EqualFold(name, other) })
}

func (r *Result) warn(format string, args ...any) {
	r.Warnings = append(r.Warnings, fmt.Sprintf(format, args...))
}
