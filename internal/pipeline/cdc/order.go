package cdc

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/lake"
)

// The event store has one column for each part of the sequence, named after where it came from.
// So the store itself says how it is ordered.
const sequencePrefix = prefix + "by_"

var (
	arrivalOrder  = schema.Field{Name: Arrival, Type: bigint}
	positionOrder = schema.Field{Name: schema.ChangeSequence, Type: schema.DecimalOf(schema.MaxPrecision, 0)}
	timeOrder     = schema.Field{Name: SnapshotTime, Type: schema.Of(schema.Timestamp)}
)

// ownOrder returns the columns of Rows that order the batch's events.
func (b Batch) ownOrder() schema.Schema {
	switch {
	case len(b.SequenceBy) > 0:
		return pick(b.scope(), b.SequenceBy)
	case b.Snapshots != nil:
		return schema.Schema{timeOrder}
	case b.scope().Has(schema.ChangeSequence):
		return pick(b.scope(), []string{schema.ChangeSequence})
	}
	return schema.Schema{arrivalOrder}
}

func isSequence(f schema.Field) bool { return strings.HasPrefix(f.Name, sequencePrefix) }

// storedOrder returns the parts of the sequence, under the names that they came with.
func storedOrder(store schema.Schema) schema.Schema {
	order := store.Where(isSequence)
	for i := range order {
		order[i].Name = order[i].Name[len(sequencePrefix):]
	}
	return order
}

func orderedBy(order schema.Schema, f schema.Field) bool { return len(order) == 1 && order.Has(f.Name) }

// resolveOrder makes the batch and the store agree on what orders events. A backfill that has no
// order of its own, beside a feed that has the source's positions, takes position 0: before every change.
func (r *run) resolveOrder(ctx context.Context) error {
	r.order = r.ownOrder()
	stored := storedOrder(r.store.Schema)
	switch {
	case r.store.Rows() == 0 && r.target.Rows() > 0:
		return errors.New("the table has rows but no record of their events; rebuild it with sync --full-refresh")
	case slices.EqualFunc(r.order.Names(), stored.Names(), strings.EqualFold):
		return nil
	case r.store.Rows() == 0:
		r.store.Clear()
		r.target.Clear()
		return nil
	case r.Backfill && orderedBy(r.order, arrivalOrder) && orderedBy(stored, positionOrder):
		r.order = schema.Schema{positionOrder}
		start := sqlb.As(sqlb.Cast(sqlb.Int(0), positionOrder.Type), positionOrder.Name)
		r.Rows = sqlb.Extend(r.Rows, start)
		if !r.Left.IsZero() {
			r.Left = sqlb.Extend(r.Left, start)
		}
		return nil
	case orderedBy(r.order, positionOrder) && orderedBy(stored, arrivalOrder) && len(notTagged(r.store.Files(), backfillFile)) == 0:
		return r.moveBackfillToStart(ctx)
	}
	return fmt.Errorf("the table's events are ordered by %s, but the new ones by %s; give every stream that feeds it "+
		"the same sequence_by, and rebuild it with sync --full-refresh", describeOrder(stored), describeOrder(r.order))
}

func (r *run) moveBackfillToStart(ctx context.Context) error {
	events, err := r.store.Query(ctx, r.s)
	if err != nil {
		return err
	}
	position := schema.Field{Name: sequencePrefix + positionOrder.Name, Type: positionOrder.Type}
	rest := r.store.Schema.Where(func(f schema.Field) bool { return !isSequence(f) })
	r.store.Clear()
	r.store.Schema, r.rederive = slices.Concat(schema.Schema{position}, rest), true
	events = sqlb.Select(events, sqlb.As(sqlb.Cast(sqlb.Int(0), position.Type), position.Name), names(rest))
	_, err = r.store.Append(ctx, r.s, events, r.store.Schema, lake.Layout{Tags: tag(backfillFile)})
	return err
}

func describeOrder(order schema.Schema) string {
	switch {
	case orderedBy(order, arrivalOrder):
		return "arrival"
	case orderedBy(order, positionOrder):
		return "the source's position"
	case orderedBy(order, timeOrder):
		return "the time of their snapshot"
	}
	return strings.Join(order.Names(), ", ")
}
