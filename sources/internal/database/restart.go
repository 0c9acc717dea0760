package database

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// Ids start again when a table is emptied or restored, and SQLite hands out those of deleted last rows once more. The
// new rows then lie below the floor. So when the newest row is gone or changed, a few older ones are looked up.

const (
	sampleSize = 8
	// sampleReach is how far below the highest id the newest samples may lie.
	sampleReach = 1000
)

// samples are the rows with the lowest and the highest ids that were read, each in the order of ids.
type samples struct {
	Oldest []sample `json:"oldest,omitempty"`
	Newest []sample `json:"newest,omitempty"`
	// Lowest is the lowest id ever read, if that is known.
	Lowest *int64 `json:"lowest,omitempty"`
}

type sample struct {
	ID int64 `json:"id"`
	// Prints are missing if several rows have this id, since it then tells no row from another.
	Prints fingerprints `json:"prints,omitempty"`
}

func findSample(list []sample, id int64) (int, bool) {
	return slices.BinarySearchFunc(list, id, func(s sample, id int64) int { return cmp.Compare(s.ID, id) })
}

// sampler takes samples in one read.
type sampler struct {
	samples
	// from spares fingerprints for rows that higher ids will push out, as all do in a table that is read in order.
	from int64
}

func (s *sampler) add(id int64, row Row) {
	insert := func(list []sample) []sample {
		at, found := findSample(list, id)
		if found {
			list[at].Prints = nil
			return list
		}
		return slices.Insert(list, at, sample{id, fingerprintsOf(row)})
	}
	if len(s.Oldest) < sampleSize || id <= s.Oldest[sampleSize-1].ID {
		s.Oldest = first(insert(s.Oldest))
	}
	if id >= s.from && (len(s.Newest) < sampleSize || id >= s.Newest[0].ID) {
		s.Newest = last(insert(s.Newest))
	}
}

func first(list []sample) []sample { return list[:min(len(list), sampleSize)] }
func last(list []sample) []sample  { return list[max(len(list)-sampleSize, 0):] }

// merge takes in the samples of a later read, which may have been of the whole table.
func (s *samples) merge(later samples, whole bool) {
	union := func(earlier, later []sample) []sample {
		both := slices.Concat(later, earlier)
		slices.SortStableFunc(both, func(a, b sample) int { return cmp.Compare(a.ID, b.ID) })
		return slices.CompactFunc(both, func(a, b sample) bool { return a.ID == b.ID })
	}
	s.Oldest, s.Newest = first(union(s.Oldest, later.Oldest)), last(union(s.Newest, later.Newest))
	if whole && len(s.Oldest) > 0 {
		s.Lowest = new(s.Oldest[0].ID)
	}
}

// survivor is a sample below the floor whose id a row has now.
type survivor struct {
	sample
	row Row
}

// comparison sets samples against the rows that have their ids now.
type comparison struct {
	// origins has, for each column but the cursor, its position in the samples or -1.
	origins []int
	// unique and varying are the columns in which all samples differ, and some do.
	unique, varying []int
}

func (r *cursorRead) newComparison(origins []int, all []sample) comparison {
	c := comparison{origins: origins}
	for column, origin := range origins {
		if origin < 0 || column == r.index {
			continue
		}
		values := map[uint32]bool{}
		for _, s := range all {
			values[s.Prints.at(origin)] = true
		}
		if len(values) == len(all) {
			c.unique = append(c.unique, column)
		}
		if len(values) > 1 {
			c.varying = append(c.varying, column)
		}
	}
	return c
}

func (c comparison) agrees(s survivor, column int) bool {
	return s.Prints.at(c.origins[column]) == fingerprint(s.row[column])
}

// isSameRow allows for updates: one value that tells the row from the other samples is enough.
func (c comparison) isSameRow(s survivor) bool {
	if len(c.unique) > 0 {
		return slices.ContainsFunc(c.unique, func(column int) bool { return c.agrees(s, column) })
	}
	return !slices.ContainsFunc(c.varying, func(column int) bool { return !c.agrees(s, column) })
}

// areUpdated reports whether rows that changed are still the old ones, as far as can be told.
func (c comparison) areUpdated(all []survivor) bool {
	return len(c.unique) == 0 || slices.ContainsFunc(c.varying, func(column int) bool {
		values := map[uint32]bool{}
		for _, s := range all {
			if !c.agrees(s, column) {
				return false
			}
			values[fingerprint(s.row[column])] = true
		}
		return len(values) > 2 // a flag may agree by chance
	})
}

// checkSamples lands the rows that took the ids of a few deleted ones, and reports whether ids have started again.
// The table has shrunk if no row is left at or above the floor.
func (r *cursorRead) checkSamples(ctx context.Context, origins []int, shrunk bool) (restarted bool, err error) {
	floor, stored := wholeNumber(r.last.Floor), r.last.Samples
	var all []sample
	for _, s := range slices.Concat(stored.Oldest, stored.Newest) {
		if s.Prints != nil && (len(all) == 0 || s.ID > all[len(all)-1].ID) {
			all = append(all, s)
		}
	}
	if origins == nil {
		for column := range r.relation.Columns {
			origins = append(origins, column)
		}
	}
	if floor == nil || len(all) == 0 || r.cursor.Type == "" {
		return false, nil
	}
	survivors, err := r.findSurvivors(ctx, all, *floor)
	if err != nil {
		return false, err
	}
	reused, restarted := r.newComparison(origins, all).judge(survivors, stored.Newest, shrunk)
	if !restarted && stored.Lowest != nil {
		lower := r.selecting("max("+r.cursor.Select+")", r.compare("<", strconv.FormatInt(*stored.Lowest, 10)))
		unread, err := scanner(r.server.Scan).value(ctx, lower, r.cursor)
		if err != nil {
			return false, err
		}
		restarted = unread != nil && (len(survivors) == 0 || len(reused) > 0)
	}
	if restarted {
		return r.onRestart()
	}
	for _, s := range reused {
		if err := r.to.Row(s.row); err != nil {
			return false, err
		}
		r.resample = true
	}
	return false, nil
}

// sampleAgain replaces the samples by those of the table as it is now.
func (r *cursorRead) sampleAgain(ctx context.Context) error {
	r.next.Samples = samples{}
	floor := wholeNumber(r.next.Floor)
	if floor == nil || r.next.Scale != byNumber || r.cursor.Type == "" {
		return nil
	}
	text, err := scanner(r.server.Scan).value(ctx, r.selecting("min("+r.cursor.Select+")", "1 = 1"), r.cursor)
	lowest := wholeNumber(text)
	if lowest == nil {
		return err
	}
	oldest := r.compare("<=", strconv.FormatInt(*lowest+sampleReach, 10))
	newest := r.compare(">=", strconv.FormatInt(*floor-sampleReach, 10))
	query := r.relation.Select() + " WHERE " + r.compare("<=", *r.next.Floor) + " AND (" + oldest + " OR " + newest + ")"
	found := sampler{from: *floor - sampleReach}
	err = r.server.Scan(ctx, query, slices.Clone(r.relation.Columns), func(row Row) error {
		if id, isID := r.id(row); isID {
			found.add(id, row)
		}
		return nil
	})
	r.next.Samples.merge(found.samples, true)
	return err
}

// judge returns the new rows that lie above an old one among the newest. If new rows go further down, ids have restarted.
func (c comparison) judge(survivors []survivor, newest []sample, shrunk bool) (reused []survivor, restarted bool) {
	if len(survivors) == 0 || !shrunk && c.areUpdated(survivors) {
		return nil, false
	}
	for i, s := range slices.Backward(survivors) {
		if !c.isSameRow(s) {
			continue
		}
		if _, isRecent := findSample(newest, s.ID); isRecent {
			return survivors[i+1:], false
		}
		return nil, shrunk && i < len(survivors)-1
	}
	return nil, true
}

func (r *cursorRead) findSurvivors(ctx context.Context, all []sample, floor int64) (survivors []survivor, err error) {
	ids := make([]string, len(all))
	for i, s := range all {
		ids[i] = strconv.FormatInt(s.ID, 10)
	}
	query := fmt.Sprintf("%s WHERE %s IN (%s) ORDER BY %[2]s", r.relation.Select(), r.cursor.Select, strings.Join(ids, ", "))
	tied := map[int64]bool{}
	err = r.server.Scan(ctx, query, slices.Clone(r.relation.Columns), func(row Row) error {
		id, _ := r.id(row)
		at, found := findSample(all, id)
		if _, again := tied[id]; again || !found || id >= floor || r.last.Gaps.Has(id) { // the scan has had the last two
			tied[id] = true
			return nil
		}
		kept := make(Row, len(row))
		for i, value := range row {
			kept[i] = slices.Clone(value)
		}
		survivors, tied[id] = append(survivors, survivor{all[at], kept}), false
		return nil
	})
	return slices.DeleteFunc(survivors, func(s survivor) bool { return tied[s.ID] }), err
}

func (r *cursorRead) onRestart() (readAll bool, err error) {
	switch {
	case r.stream.Options.Restarted:
		return true, nil
	case r.stream.Options.Moved:
		r.resample = true
		return false, nil
	}
	return false, fmt.Errorf("the cursor %s seems to have started again: other rows than were read now lie below %s, and would be "+
		"skipped. Set options.restarted: true to add all the source's rows to those of the lake; or, if they are the same rows, "+
		"options.moved: true for one run; or %s", r.cursor.Name, *r.last.Floor, Reread)
}
