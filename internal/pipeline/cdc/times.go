package cdc

import (
	"context"
	"strings"

	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
)

// In SCD 2, a column named StartTime says when its event happened. A version then has that of the event
// which opened it, and as EndTime that of the one which closed it. They play no part in the order.
const (
	StartTime = "__START_TIME"
	EndTime   = "__END_TIME"
)

func isStartTime(f schema.Field) bool { return strings.EqualFold(f.Name, StartTime) }

// eventValue reads an output column for the event store. An event that a filter made has no values, but has its source's time.
func (r *run) eventValue(f schema.Field) sqlb.SQL {
	changed, isKnown := r.Meta.Find(schema.ChangeTime)
	if isStartTime(f) && isKnown && changed.Type.Equal(f.Type) {
		return sqlb.F("coalesce($1, CASE WHEN $2 THEN $3 END)", sqlb.Ident(f.Name), opIs(Leave), sqlb.Ident(changed.Name))
	}
	return sqlb.Ident(f.Name)
}

// withTimes looks up the times of versions' bounds, among their keys' events and the truncates.
func (r *run) withTimes(ctx context.Context, versions, events sqlb.SQL) (sqlb.SQL, error) {
	s, time := r.shape, sqlb.Ident(StartTime)
	if !s.hasTimes() {
		return versions, nil
	}
	stored, err := r.readStore(ctx, tagged(r.store.Files(), barrierFile))
	if err != nil {
		return versions, err
	}
	timesBy := func(group, rows sqlb.SQL) sqlb.SQL {
		return sqlb.F("SELECT $1, min($2) AS $2 FROM ($3) AS q GROUP BY $1", group, time, rows)
	}
	ofEvents := timesBy(sqlb.List(names(s.keys), sequence), events)
	ofBarriers := timesBy(sequence, sqlb.Select(stored, sqlb.As(s.wholeSequence(), sequenceName), time))
	join := func(alias, times sqlb.SQL, keys schema.Schema, bound string) sqlb.SQL {
		on := sqlb.Each(keys.Names(), func(key string) sqlb.SQL { return sqlb.Same(left(key), sqlb.F("$1.$2", alias, sqlb.Ident(key))) })
		on = append(on, sqlb.F("$1 = $2.$3", left(bound), alias, sequence))
		return sqlb.F("LEFT JOIN ($1) AS $2 ON $3", times, alias, sqlb.And(on...))
	}
	joins := sqlb.Join(" ", join(sqlb.F("opening"), ofEvents, s.keys, StartAt), join(sqlb.F("closing"), ofEvents, s.keys, EndAt),
		join(sqlb.F("barrier"), ofBarriers, nil, EndAt))
	columns := sqlb.Each(s.version, func(f schema.Field) sqlb.SQL {
		switch {
		case isStartTime(f):
			return sqlb.As(sqlb.F("opening.$1", time), f.Name)
		case f.Name == EndTime:
			return sqlb.As(sqlb.F("coalesce(closing.$1, barrier.$1)", time), f.Name)
		}
		return left(f.Name)
	})
	return r.s.Stage(ctx, sqlb.F("SELECT $1 FROM ($2) AS a $3", sqlb.List(columns...), versions, joins))
}

// hasTimes is false for a table that has an EndTime of its own, such as another's history.
func (s shape) hasTimes() bool { return s.history && s.stored.Has(StartTime) && !s.stored.Has(EndTime) }
