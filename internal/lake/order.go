package lake

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"slices"
	"time"

	"ingest/internal/engine"
	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/lake/delta"
)

// The order of arrival is that of a table's files, and of the rows in each. Where a layout breaks it, as
// partitions and clustering do, each row has its Place instead, and each file a tag with the range of places
// that it was written from. Once a table has places, all later files do: those without come first.

// Place is the hidden column that numbers rows in their order of arrival.
var Place = schema.Field{Name: schema.HelperPrefix + "order", Type: schema.Of(schema.Int64)}

// orderTag holds a file's places, or orderLost.
const orderTag, orderLost = "ingest.order", "lost"

// places are the numbers from first up to end, which is not among them.
type places struct{ first, end int64 }

func (p places) String() string { return fmt.Sprintf("%d-%d", p.first, p.end) }

func placesIn(file delta.File) (p places, ok bool) {
	if file.Tags[orderTag] == "" {
		return p, false
	}
	_, err := fmt.Sscanf(file.Tags[orderTag], "%d-%d", &p.first, &p.end)
	return p, err == nil
}

func hasPlaces(file delta.File) bool {
	_, ok := placesIn(file)
	return ok
}

// placesOf covers the places of some files. If none has any, it ends at 0.
func placesOf(files []delta.File) places {
	all := places{first: math.MaxInt64}
	for _, file := range files {
		if p, ok := placesIn(file); ok {
			all = places{min(all.first, p.first), max(all.end, p.end)}
		}
	}
	return all
}

// orderOf returns the orderTag of a file that takes the place of some others.
func orderOf(files []delta.File) string {
	switch {
	case hasPlaces(files[0]):
		return placesOf(files).String()
	case slices.ContainsFunc(files, isUnordered):
		return orderLost
	}
	return ""
}

func isUnordered(file delta.File) bool { return file.Tags[orderTag] == orderLost || isForeign(file) }

// HasPlaces reports whether the table's rows may lie in another order than that of their arrival.
func (t *Table) HasPlaces() bool { return t.Hidden.Has(Place.Name) }

// keepOrder gives rows their Place, if the layout would lose their order. tag returns the orderTag of the files that they make.
func (d *Draft) keepOrder(
	ctx context.Context, s *Session, query sqlb.SQL, layout Layout,
) (_ sqlb.SQL, tag func([]delta.File) string, err error) {
	isKept := len(d.PartitionBy)+len(layout.ClusterBy) == 0 && !d.HasPlaces()
	switch {
	case layout.OrderLost:
		return query, func([]delta.File) string { return orderLost }, nil
	case layout.Places == "" && (isKept || !layout.Ordered):
		return query, nil, nil
	case !d.HasPlaces():
		d.Hidden = append(slices.Clip(d.Hidden), Place)
	}
	numbered := func(place sqlb.SQL) sqlb.SQL {
		return sqlb.F("SELECT *, $1 FROM ($2) AS arrived", sqlb.As(sqlb.Cast(place, Place.Type), Place.Name), query)
	}
	if layout.Places != "" {
		given := sqlb.Ident(layout.Places)
		bounds, err := engine.One(ctx, s, sqlb.F("SELECT min($1), max($1) FROM ($2) AS arrived", given, query))
		return numbered(given), func([]delta.File) string { return places{bounds.Int(0), bounds.Int(1) + 1}.String() }, err
	}
	first := placesOf(d.Files()).end
	number := sqlb.Either("row_number() OVER ()", "row_number() OVER (ORDER BY monotonically_increasing_id())")
	return numbered(sqlb.F("$1 + $2", sqlb.Cast(number, Place.Type), sqlb.Int(first-1))),
		func(files []delta.File) string { return places{first, first + RowsIn(files)}.String() }, nil
}

// scanByPlace is scan for files of which some have places, from which it makes the ordinal.
func (t *Table) scanByPlace(ctx context.Context, s *Session, files []delta.File, columns schema.Schema, read Read) (sqlb.SQL, error) {
	plain := slices.DeleteFunc(slices.Clone(files), hasPlaces)
	placed := slices.DeleteFunc(slices.Clone(files), func(file delta.File) bool { return !hasPlaces(file) })
	scanned := columns
	if !columns.Has(Place.Name) {
		scanned = append(slices.Clip(columns), Place)
	}
	read.AnyOrder = true
	rows, err := t.scanFiles(ctx, s, slices.Concat(plain, placed), scanned, read)
	place, position, all := sqlb.Ident(Place.Name), sqlb.Ident(read.Ordinal), placesOf(placed)
	ordinal := sqlb.F("coalesce($1 + $2, $3)", place, sqlb.Int(read.First+RowsIn(plain)-all.first), position)
	if all.end-all.first != RowsIn(placed) { // only gaps need a sort
		number := sqlb.F("row_number() OVER (ORDER BY $1 NULLS FIRST, $2)", place, position)
		ordinal = sqlb.F("$1 + $2", sqlb.Cast(number, Place.Type), sqlb.Int(read.First-1))
	}
	return sqlb.F("SELECT $1, $2 FROM ($3) AS placed", sqlb.Idents(columns.Names()...), sqlb.As(ordinal, read.Ordinal), rows), err
}

// nextCut returns the first position, from the given one on, before which all rows arrived earlier than those after it.
func nextCut(files []delta.File, from int) int {
	for {
		end, cut := placesOf(files[:from]).end, from
		for i := from; i < len(files); i++ {
			if p, ok := placesIn(files[i]); ok && p.first < end {
				cut = i + 1
			}
		}
		if cut == from {
			return from
		}
		from = cut
	}
}

// RowsOutOfOrder returns how many of the first rows that the changes add may not be numbered in their order of arrival.
// clustered says that the table has cluster_by, which files without places do not tell.
func (c *Changes) RowsOutOfOrder(clustered bool) (doubtful int64) {
	var rows int64
	for _, step := range c.Steps {
		for _, file := range slices.DeleteFunc(slices.Clone(step.Added), hasPlaces) {
			rows += file.Rows()
			if clustered || len(c.Table.PartitionBy) > 0 || isUnordered(file) {
				doubtful = rows
			}
		}
	}
	return doubtful
}

// Forgotten stands for a version that has been trimmed from the log.
const Forgotten = -2

// Clock returns a function that gives the version which a table had at a time: -1 before its first, or Forgotten.
func (h *Head) Clock(ctx context.Context, role Role) func(time.Time) (int64, error) {
	pin, times := h.Tables[role], map[int64]time.Time{}
	log := h.lake.log(pin.Root)
	return func(at time.Time) (int64, error) {
		version := int64(-1)
		for low, high := int64(0), pin.Version; h.Has(role) && low <= high; {
			middle := (low + high) / 2
			committed, known := times[middle]
			if !known {
				var err error
				if committed, err = log.Time(ctx, middle); err != nil && !errors.Is(err, fs.ErrNotExist) {
					return 0, err
				}
				times[middle] = committed
			}
			switch {
			case committed.After(at):
				high = middle - 1
			case committed.IsZero():
				version, low = Forgotten, middle+1
			default:
				version, low = middle, middle+1
			}
		}
		return version, nil
	}
}
