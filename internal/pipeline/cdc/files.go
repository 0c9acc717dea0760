package cdc

import (
	"math/big"
	"slices"
	"strings"

	"ingest/internal/engine/schema"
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
		low, high, known := file.Statistics().Bounds(column)
		if !known {
			return span{}
		}
		if !s.known || s.less(low, s.low) {
			s.low = low
		}
		if !s.known || s.less(s.high, high) {
			s.high = high
		}
		s.known = true
	}
	return s
}

// less compares two bounds. Those of text, dates and timestamps sort as they are written.
func (s span) less(a, b string) bool {
	if !s.column.Type.IsNumber() {
		return strings.Compare(a, b) < 0
	}
	x, okX := new(big.Rat).SetString(a)
	y, okY := new(big.Rat).SetString(b)
	return okX && okY && x.Cmp(y) < 0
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
		low, high, known := file.Statistics().Bounds(schema.Field{Name: name, Type: s.column.Type})
		return !known || may(low, high)
	})
}
