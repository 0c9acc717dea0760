package cdc

import (
	"math/big"
	"slices"
	"time"

	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/lake"
	"ingest/internal/lake/delta"
)

// A tag says what a file holds, and keeps compaction from mixing kinds.
const (
	tagKey = "ingest.cdc"

	// In the target.
	openFile   = "open"
	closedFile = "closed"

	// In the event store, where the files of ordinary events have no tag.
	barrierFile  = "barriers"
	backfillFile = "backfill"
)

func tag(kind string) map[string]string { return map[string]string{tagKey: kind} }

func filesWhere(files []delta.File, keep func(delta.File) bool) []delta.File {
	return slices.DeleteFunc(slices.Clone(files), func(file delta.File) bool { return !keep(file) })
}

func tagged(files []delta.File, kind string) []delta.File {
	return filesWhere(files, func(file delta.File) bool { return file.Tags[tagKey] == kind })
}

func notTagged(files []delta.File, kind string) []delta.File {
	return filesWhere(files, func(file delta.File) bool { return file.Tags[tagKey] != kind })
}

// span is what statistics say of a column in some files. The zero value rules nothing out.
type span struct {
	column    schema.Field
	low, high string
	known     bool
}

func spanOf(files []delta.File, column schema.Field) span {
	s := span{column: column}
	for _, file := range files {
		r := lake.RangeOf(file, column)
		if !r.IsBounded {
			return span{}
		}
		if !s.known || s.less(r.Low, s.low) {
			s.low = r.Low
		}
		if !s.known || s.less(s.high, r.High) {
			s.high = r.High
		}
		s.known = true
	}
	return s
}

// less reports whether one bound is surely below another.
func (s span) less(a, b string) bool {
	switch {
	case s.column.Type.IsNumber():
		x, okX := new(big.Rat).SetString(a)
		y, okY := new(big.Rat).SetString(b)
		return okX && okY && x.Cmp(y) < 0
	case s.column.Type.Kind == schema.Date || s.column.Type.Kind == schema.Timestamp:
		x, okX := parseTime(a)
		y, okY := parseTime(b)
		return okX && okY && x.Before(y)
	}
	return a < b
}

// parseTime reads a time as statistics or partition values write it.
func parseTime(text string) (time.Time, bool) {
	for _, layout := range []string{time.RFC3339, time.DateTime, time.DateOnly} {
		if at, err := time.Parse(layout, text); err == nil {
			return at, true
		}
	}
	return time.Time{}, false
}

// holds is the condition that a value is inside the span. It compares with literals, by which an engine skips parts of a file.
func (s span) holds(value sqlb.SQL) sqlb.SQL {
	if !s.known {
		return sqlb.F("TRUE")
	}
	literal := func(text string) sqlb.SQL { return sqlb.Cast(sqlb.String(text), s.column.Type) }
	return sqlb.F("$1 BETWEEN $2 AND $3", value, literal(s.low), literal(s.high))
}

// reaching keeps the files in which a column may have a value that is not below the span.
func (s span) reaching(files []delta.File, name string) []delta.File {
	return s.keep(files, name, func(_, high string) bool { return !s.less(high, s.low) })
}

// overlapping keeps the files that may have a value inside the span.
func (s span) overlapping(files []delta.File) []delta.File {
	return s.keep(files, s.column.Name, func(low, high string) bool { return !s.less(high, s.low) && !s.less(s.high, low) })
}

func (s span) keep(files []delta.File, name string, may func(low, high string) bool) []delta.File {
	if !s.known {
		return files
	}
	return filesWhere(files, func(file delta.File) bool {
		r := lake.RangeOf(file, schema.Field{Name: name, Type: s.column.Type})
		return !r.IsBounded || may(r.Low, r.High)
	})
}
