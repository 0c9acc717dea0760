package database

import (
	"context"
	"encoding/base64"
	"slices"

	"github.com/zeebo/xxh3"
)

// When columns are added, dropped, renamed or converted, the rows of the last read are known by those that remain.

type columnType struct {
	Name string `json:"name"`
	Type string `json:"type"`
}

func columnTypes(columns []Column) []columnType {
	types := make([]columnType, len(columns))
	for i, column := range columns {
		types[i] = columnType{column.Name, column.Type}
	}
	return types
}

func indexOf(columns []columnType, name string) int {
	return slices.IndexFunc(columns, func(c columnType) bool { return c.Name == name })
}

// realign readies a window whose rows had other columns.
func (r *cursorRead) realign(ctx context.Context, w *window) error {
	before, now := r.last.Columns, r.next.Columns
	w.origins = make([]int, len(now))
	for i, column := range now {
		w.origins[i] = slices.Index(before, column)
	}
	var rows []fingerprints
	for _, mark := range w.lastPrints {
		prints, _ := base64.RawStdEncoding.DecodeString(mark)
		rows = slices.AppendSeq(rows, slices.Chunk(fingerprints(prints), printSize*len(before)))
	}
	if len(rows) == 0 {
		w.realignByName(before, now)
		return nil
	}
	if err := r.findOrigins(ctx, w.origins, rows); err != nil {
		return err
	}
	remaining := func(printOf func(column, origin int) uint32) (hash uint64) {
		for column, origin := range w.origins {
			if origin >= 0 {
				hash = xxh3.HashSeed(nil, hash+uint64(printOf(column, origin)))
			}
		}
		return hash
	}
	hashes := make([]uint64, len(rows))
	for i, row := range rows {
		hashes[i] = remaining(func(_, origin int) uint32 { return row.at(origin) })
	}
	w.Expect(hashes)
	w.lastHash = func(row Row) uint64 { return remaining(func(column, _ int) uint32 { return fingerprint(row[column]) }) }
	return nil
}

// findOrigins matches each new or converted column with a missing one whose values it has, if there is one.
func (r *cursorRead) findOrigins(ctx context.Context, origins []int, rows []fingerprints) error {
	// had gives the missing columns that had a value, and sizes counts each one's distinct values.
	had, sizes := map[uint32][]int{}, make([]int, len(r.last.Columns))
	for origin := range r.last.Columns {
		if slices.Contains(origins, origin) {
			continue
		}
		for _, row := range rows {
			if value := row.at(origin); !slices.Contains(had[value], origin) {
				had[value], sizes[origin] = append(had[value], origin), sizes[origin]+1
			}
		}
	}
	if len(had) == 0 || !slices.Contains(origins, -1) {
		return nil
	}
	// A pair is the position of a column now, and at the last read.
	type pair [2]int
	shared, counted := map[pair]int{}, map[[2]uint32]bool{}
	query := r.relation.Select() + " WHERE " + r.fromFloor() + " OR " + r.cursor.Select + " IS NULL"
	err := r.server.Scan(ctx, query, slices.Clone(r.relation.Columns), func(row Row) error {
		for column, text := range row {
			value := fingerprint(text)
			if origins[column] >= 0 || had[value] == nil || counted[[2]uint32{uint32(column), value}] {
				continue
			}
			counted[[2]uint32{uint32(column), value}] = true
			for _, origin := range had[value] {
				shared[pair{column, origin}]++
			}
		}
		return nil
	})
	for column := range origins {
		for origin, size := range sizes {
			// Only a column with every value will do: one that differs in some row would repeat that row.
			if origins[column] < 0 && size > 1 && shared[pair{column, origin}] == size && !slices.Contains(origins, origin) {
				origins[column] = origin
			}
		}
	}
	return err
}

// realignByName has only each row's whole hash to go by. It takes a new name in an old one's place for a rename.
func (w *window) realignByName(before, now []columnType) {
	for i, column := range now {
		if w.origins[i] >= 0 {
			continue
		}
		w.origins[i] = indexOf(before, column.Name)
		if w.origins[i] < 0 && i < len(before) && indexOf(now, before[i].Name) < 0 {
			w.origins[i] = i
		}
		w.guessed = w.guessed || w.origins[i] >= 0 && !w.IsEmpty()
	}
	seeds := make([]uint64, len(before))
	for origin, column := range before {
		seeds[origin] = xxh3.HashString(column.Name)
		w.incomplete = w.incomplete || !slices.Contains(w.origins, origin) && !w.IsEmpty()
	}
	w.lastHash = func(row Row) (hash uint64) {
		for column, origin := range w.origins {
			if origin >= 0 && row[column] != nil {
				hash += xxh3.HashSeed(row[column], seeds[origin])
			}
		}
		return hash
	}
}
