package cdc

import (
	"slices"
	"strings"

	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
)

// Helper columns of events while versions are derived.
var (
	// sequence is NULL only in an SCD 1 row that stands for its key's past.
	sequence = sqlb.Ident(sequenceName)
	isNew    = sqlb.Ident(prefix + "new")
)

const sequenceName = prefix + "sequence"

// seed is the Op of an open version that stands for all of its key's earlier events.
const seed = "seed"

// shape sorts the event store's columns by the part that they play.
type shape struct {
	history, ignoreNulls bool
	// order are the parts of the sequence, and sequenceType the type of the whole.
	order        schema.Schema
	sequenceType schema.Type
	// stored are the target's columns without SCD 2's; values are those that are not keys.
	stored, keys, values, tracked schema.Schema
	// extras only tell events apart, or say what they left out.
	extras schema.Schema
	// version are all of the target's columns, and identity those that name one of its rows.
	version, identity schema.Schema
}

func newShape(spec Spec, store schema.Schema) shape {
	s := shape{history: spec.History, ignoreNulls: spec.IgnoreNullUpdates, order: storedOrder(store), keys: pick(store, spec.Keys)}
	s.sequenceType = s.order[0].Type
	if len(s.order) > 1 {
		s.sequenceType = schema.StructOf(s.order...)
	}
	s.stored = store.Where(func(f schema.Field) bool { return !isHelper(f) })
	s.values = s.stored.Where(func(f schema.Field) bool { return !s.keys.Has(f.Name) })
	s.tracked = s.values.Where(func(f schema.Field) bool {
		if len(spec.TrackHistoryColumns) > 0 {
			return among(spec.TrackHistoryColumns, f.Name)
		}
		return !among(spec.TrackHistoryExceptColumns, f.Name)
	})
	if s.hasTimes() {
		s.tracked = s.tracked.Where(func(f schema.Field) bool { return !isStartTime(f) })
	}
	s.extras = store.Where(func(f schema.Field) bool { return f.Name == unchanged || strings.HasPrefix(f.Name, asidePrefix) })
	s.version, s.identity = s.stored, s.keys
	if s.history {
		bounds := schema.Schema{{Name: StartAt, Type: s.sequenceType}, {Name: EndAt, Type: s.sequenceType}}
		s.version, s.identity = slices.Concat(s.stored, bounds), slices.Concat(s.keys, bounds[:1])
	}
	if start, _ := s.stored.Find(StartTime); s.hasTimes() {
		s.version = append(s.version, schema.Field{Name: EndTime, Type: start.Type})
	}
	return s
}

// leading is the event store's column for the first part of the sequence.
func (s shape) leading() schema.Field {
	return schema.Field{Name: sequencePrefix + s.order[0].Name, Type: s.order[0].Type}
}

// wholeSequence builds an event's sequence from the event store's columns.
func (s shape) wholeSequence() sqlb.SQL {
	parts := sqlb.Each(s.order, func(f schema.Field) sqlb.SQL { return sqlb.Ident(sequencePrefix + f.Name) })
	if len(parts) == 1 {
		return parts[0]
	}
	return sqlb.Struct(s.order.Names(), parts)
}

// leadingPart takes the first part of a whole sequence.
func (s shape) leadingPart(whole sqlb.SQL) sqlb.SQL {
	if len(s.order) == 1 {
		return whole
	}
	return sqlb.Member(whole, s.order[0].Name)
}

// events reads rows of the event store as what derive takes.
func (s shape) events(stored sqlb.SQL, fresh bool) sqlb.SQL {
	flag := sqlb.F("FALSE")
	if fresh {
		flag = sqlb.F("TRUE")
	}
	kind := sqlb.F("CASE WHEN $1 THEN $2 ELSE $3 END", opIs(Leave), sqlb.String(Delete), op)
	return sqlb.Select(stored, names(s.stored), names(s.extras), sqlb.As(s.wholeSequence(), sequenceName),
		sqlb.As(kind, Op), arrival, sqlb.F("$1 AS $2", flag, isNew))
}

// seeds reads open versions as events.
func (s shape) seeds(open sqlb.SQL) sqlb.SQL {
	start := sqlb.Null(s.sequenceType)
	if s.history {
		start = sqlb.Ident(StartAt)
	}
	return sqlb.Select(open, names(s.stored), nulls(s.extras), sqlb.As(start, sequenceName),
		sqlb.As(sqlb.String(seed), Op), nulls(byArrival), sqlb.F("FALSE AS $1", isNew))
}

// isOpen is the condition for an open version.
func (s shape) isOpen() sqlb.SQL {
	if !s.history {
		return sqlb.F("TRUE")
	}
	return sqlb.F("$1 IS NULL", sqlb.Ident(EndAt))
}

func nulls(columns schema.Schema) sqlb.SQL {
	return sqlb.List(sqlb.Each(columns, func(f schema.Field) sqlb.SQL { return sqlb.As(sqlb.Null(f.Type), f.Name) })...)
}
