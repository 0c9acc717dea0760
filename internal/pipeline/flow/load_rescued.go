package flow

import (
	"context"
	"maps"
	"strings"
	"time"

	"ingest/internal/decode"
	"ingest/internal/decode/infer"
	"ingest/internal/engine"
	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/lake"
)

// streaks are by a column's name, or a member's dotted path.
type streaks = map[string]lake.Streak

// stillRescuing leaves out the columns that have been given another type since.
func (l *load) stillRescuing(before streaks) streaks {
	after := maps.Clone(before)
	maps.DeleteFunc(after, func(path string, streak lake.Streak) bool { return streak.Hint != l.hintFor(path) })
	return after
}

func (l *load) hintFor(path string) string {
	for name, hint := range l.Hints {
		if infer.HintKey(name) == infer.HintKey(path) {
			return hint
		}
	}
	return ""
}

// rescuingAfter returns the columns whose every value has been rescued since they last had one that fit, as of a batch.
// It reads nothing unless the batch rescued a value, or a column is in that state already.
func (l *load) rescuingAfter(ctx context.Context, s engine.Session, before streaks, batch decode.Result) (streaks, error) {
	if batch.Rows == 0 || len(before)+len(batch.RescuedIn) == 0 {
		return before, nil
	}
	after := streaks{}
	maps.Copy(after, before)
	for path, values := range batch.RescuedIn {
		streak, stands := after[path]
		if !stands {
			streak.Since, streak.Hint = time.Now().UTC().Truncate(time.Millisecond), l.hintFor(path)
		}
		streak.Values += values
		after[path] = streak
	}
	rows, err := s.Read(ctx, batch.Parts, batch.Schema)
	if err != nil {
		return nil, err
	}
	for path := range after {
		value := valueAt(batch.Schema.Data(), path)
		var fitting int64
		if !value.IsZero() {
			fitting, err = engine.Count(ctx, s, sqlb.F("SELECT 1 AS found FROM ($1) AS q WHERE $2 IS NOT NULL LIMIT 1", rows, value))
		}
		if err != nil {
			return nil, err
		}
		if value.IsZero() || fitting > 0 {
			delete(after, path)
		}
	}
	if len(after) == 0 {
		return nil, nil
	}
	return after, nil
}

// valueAt selects a column, or a member of a struct. It is zero for what is inside a list, for what the table
// does not have, and for a column that has no type yet, of which only {} is rescued.
func valueAt(fields schema.Schema, path string) (value sqlb.SQL) {
	for name := range strings.SplitSeq(path, ".") {
		field, found := fields.Find(name)
		switch {
		case !found || field.Type.Kind == schema.Null:
			return sqlb.SQL{}
		case value.IsZero():
			value = sqlb.Ident(field.Name)
		default:
			value = sqlb.Member(value, field.Name)
		}
		fields = field.Type.Fields
	}
	return value
}
