package files

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"path"
	"reflect"
	"slices"
	"strings"

	"ingest/internal/decode/unpack"
	"ingest/internal/fault"
)

// mostSizes bounds the prefixes of one new file that are compared with files of unrelated names.
const mostSizes = 256

// departure is content that was read, and that its name no longer has.
type departure struct {
	name string
	mark
	// replaced is set if another file has the name now.
	taken, replaced bool
}

// departures are indexed so that a source whose old files are deleted does not compare each new one with them all.
type departures struct {
	bySize map[int64][]*departure
	byStem map[string][]*departure
	// replaced are those whose name another file has now.
	replaced []*departure
}

func stemOf(name string) string {
	stem, _, _ := strings.Cut(path.Base(name), ".")
	return stem
}

// followMoves gives the marks of moved files to their new names, in a batch that does nothing else.
// It looks at the whole listing, since the two names of one file may fall into different batches.
func (b *batch) followMoves(ctx context.Context, scratch scratcher) (found bool, err error) {
	arrivals, gone, err := b.survey(ctx, scratch)
	if err != nil || len(gone.bySize) == 0 {
		return false, err
	}
	moves, taken := map[string]string{}, map[string]string{}
	for _, entry := range arrivals {
		from, isWhole, err := b.originOf(ctx, entry, gone, scratch)
		if err != nil {
			return false, err
		}
		if from == nil {
			continue
		}
		moved := from.mark
		moved.stamp, moved.label = "", moved.labelOr(from.name)
		if isWhole {
			moved.stamp = stampOf(entry)
		}
		if !b.config.Snapshots {
			moved.time = entry.Modified.UnixMicro()
		}
		if moved.label == entry.Name || b.config.Snapshots {
			moved.label = ""
		}
		if moved.state == changed || moved.state == deleted {
			moved.state = loaded
		}
		from.taken, b.marks[from.name], taken[entry.Name], moves[entry.Name] = true, "", moved.String(), from.name
	}
	maps.Copy(b.marks, taken)
	if len(moves) == 0 {
		b.markDeleted(gone)
		return false, nil
	}
	if !b.config.Snapshots {
		// What a rotated log gained is older than what its successor has.
		slices.SortStableFunc(b.listing, func(x, y fileEntry) int { return cmp.Compare(min(len(moves[y.Name]), 1), min(len(moves[x.Name]), 1)) })
	}
	b.config.Warn("what was read under a former name is not read again: " + abridge(moves, "%s was %s"))
	return true, nil
}

// survey returns the files whose content is not known under their names, and the content that has left its name.
func (b *batch) survey(ctx context.Context, scratch scratcher) (arrivals []fileEntry, gone departures, err error) {
	gone = departures{bySize: map[int64][]*departure{}, byStem: map[string][]*departure{}}
	listed := make(map[string]bool, len(b.listing))
	var stale []fileEntry
	for _, entry := range b.listing {
		stored := b.markOf(&entry)
		listed[entry.Name] = true
		switch {
		case entry.Err != nil || entry.archived || unpack.Unfinished(entry.Path) || b.isCurrent(stored, entry):
		case stored == "":
			arrivals = append(arrivals, entry)
		case b.options.OnChange != replace && !b.config.Snapshots: // under which a name stands for whatever it has
			stale = append(stale, entry)
		}
	}
	for name, stored := range b.known {
		if !listed[name] && !strings.HasPrefix(name, inArchive) {
			gone.add(name, stored, false)
		}
	}
	if len(gone.bySize) == 0 && len(arrivals)+len(stale) < 2 {
		return nil, gone, nil
	}
	for _, entry := range stale {
		isKept, err := b.keepsContent(ctx, entry, scratch)
		if err != nil {
			return nil, gone, err
		}
		if !isKept {
			arrivals = append(arrivals, entry)
			gone.add(entry.Name, b.known[entry.Name], true)
		}
	}
	return arrivals, gone, nil
}

func (d *departures) add(name, stored string, replaced bool) {
	read, err := parseMark(name, stored)
	if err != nil || read.isRowless() && read.time == 0 {
		return
	}
	one := &departure{name: name, mark: read, replaced: replaced}
	d.bySize[read.size], d.byStem[stemOf(name)] = append(d.bySize[read.size], one), append(d.byStem[stemOf(name)], one)
	if replaced {
		d.replaced = append(d.replaced, one)
	}
}

// keepsContent reports whether a file still starts with what was read of it. One that cannot be examined may.
func (b *batch) keepsContent(ctx context.Context, entry fileEntry, scratch scratcher) (bool, error) {
	read, err := parseMark(entry.Name, b.known[entry.Name])
	if err != nil || read.isRowless() {
		return false, err
	}
	digests, _, err := b.prefixesOf(ctx, entry, wasPackedSince(read.label, entry.Name), []int64{read.size}, scratch)
	return digests == nil || digests[read.size] == read.digest, err
}

// prefixesOf returns the digests of a file's prefixes, and its size. They are nil for a file that cannot be read,
// which is reported when it is loaded.
func (b *batch) prefixesOf(
	ctx context.Context, entry fileEntry, unpack bool, sizes []int64, scratch scratcher,
) (map[int64]string, int64, error) {
	local, err := b.store.Fetch(ctx, entry, scratch)
	size := entry.Size
	if local != "" && unpack {
		local, size, err = unpacked(ctx, local, entry.Name, scratch)
	}
	var digests map[int64]string
	if local != "" {
		digests, err = digestPrefixes(local, sizes)
	}
	if fault.IsTransient(err) {
		return nil, 0, err
	}
	return digests, size, ctx.Err()
}

// suspects returns the departures that a file may be, or start with.
func (b *batch) suspects(entry fileEntry, gone departures) []*departure {
	_, isLocal := b.store.(*folder)
	sameStem := gone.byStem[stemOf(entry.Name)]
	found := slices.Concat(gone.bySize[entry.Size], gone.replaced[:min(len(gone.replaced), mostSizes)])
	switch {
	case b.config.Snapshots:
		// Equal snapshots are common, so only the last that had this place in a source may have moved with it.
		found = slices.DeleteFunc(slices.Clone(sameStem), func(d *departure) bool { return !strings.HasSuffix("/"+d.name, "/"+entry.Path) })
		slices.SortFunc(found, func(x, y *departure) int { return cmp.Compare(y.time, x.time) })
		return slices.DeleteFunc(found[:min(len(found), 1)], func(d *departure) bool { return d.taken || d.size != entry.Size })
	case isLocal && len(gone.bySize) <= mostSizes:
		found = slices.Concat(slices.Collect(maps.Values(gone.bySize))...)
	case len(sameStem) <= mostSizes:
		found = append(found, sameStem...)
	}
	columns := constants(entry.Name)
	return slices.DeleteFunc(found, func(d *departure) bool {
		isPacked := wasPackedSince(d.labelOr(d.name), entry.Name)
		return d.taken || d.name == entry.Name || isPacked && stemOf(d.name) != stemOf(entry.Name) || !isPacked && d.size > entry.Size ||
			!isPacked && isWrittenAnew(entry, d) || !reflect.DeepEqual(constants(d.name), columns)
	})
}

// markDeleted records the files that are gone and did not turn up among the arrivals.
func (b *batch) markDeleted(gone departures) {
	if b.config.Snapshots || b.options.Archive != "" {
		return
	}
	for _, sameSize := range gone.bySize {
		for _, d := range sameSize {
			if d.state == loaded && !d.replaced {
				d.state = deleted
				b.marks[d.name] = d.String()
			}
		}
	}
}

// isWrittenAnew tells a new file that repeats one deleted earlier from that file brought back, which would have kept its time.
// A source that has moved may be copied bit by bit, so its files are not told by this.
func isWrittenAnew(entry fileEntry, d *departure) bool {
	isWithinSource := strings.HasPrefix(d.name, strings.TrimSuffix(entry.Name, entry.Path))
	return d.state == deleted && isWithinSource && d.time != 0 && d.time != entry.Modified.UnixMicro()
}

// originOf returns the departure that a file has the most of, if any, and whether that is all that it has.
func (b *batch) originOf(
	ctx context.Context, entry fileEntry, gone departures, scratch scratcher,
) (from *departure, isWhole bool, err error) {
	suspects := b.suspects(entry, gone)
	for _, unpack := range []bool{false, true} {
		tried := slices.DeleteFunc(slices.Clone(suspects), func(d *departure) bool {
			return wasPackedSince(d.labelOr(d.name), entry.Name) != unpack
		})
		if len(tried) == 0 {
			continue
		}
		sizes := make([]int64, len(tried))
		for i, d := range tried {
			sizes[i] = d.size
		}
		digests, size, err := b.prefixesOf(ctx, entry, unpack, sizes, scratch)
		if err != nil {
			return nil, false, err
		}
		tried = slices.DeleteFunc(tried, func(d *departure) bool { return digests[d.size] != d.digest })
		slices.SortFunc(tried, func(x, y *departure) int {
			byLikeness := cmp.Compare(sharedEnd(y.name, entry.Name), sharedEnd(x.name, entry.Name))
			return cmp.Or(cmp.Compare(y.size, x.size), byLikeness, cmp.Compare(x.name, y.name))
		})
		for _, d := range tried {
			if place, err := b.placeInArchive(ctx, d.name, d.mark); place == "" || err != nil || b.config.Snapshots {
				return d, d.size == size, err
			}
		}
	}
	return nil, false, nil
}

func sharedEnd(a, b string) (n int) {
	for n < min(len(a), len(b)) && a[len(a)-1-n] == b[len(b)-1-n] {
		n++
	}
	return n
}

// warnOfTwins names, for each new file of the batch that is a copy, the file that it is a copy of.
func (b *batch) warnOfTwins() {
	first, twins := map[string]string{}, map[string]string{}
	for _, name := range b.added {
		digest := digestIn(b.marks[name])
		if twin, seen := first[digest]; seen {
			twins[name] = twin
		} else {
			first[digest] = name
		}
	}
	if len(first) == 0 {
		return
	}
	for twin, stored := range b.known {
		if name, isCopy := first[digestIn(stored)]; isCopy && name != twin && (twins[name] == "" || twin < twins[name]) {
			twins[name] = twin
		}
	}
	if len(twins) > 0 {
		b.config.Warn("the same rows were loaded again from a copy: " + abridge(twins, "%s has the content of %s"))
	}
}

// sharesLabel reports whether the rows of another file that was read have a file's _source_file.
func (b *batch) sharesLabel(file *candidate) bool {
	label := file.previous.labelOr(file.Name)
	if label != file.Name && b.known[label] != "" && !strings.HasPrefix(b.known[label], labelledFormat) {
		return true
	}
	if b.labels == nil {
		b.labels = map[string]int{}
		for name, stored := range b.known {
			if strings.HasPrefix(stored, labelledFormat) {
				read, _ := parseMark(name, stored)
				b.labels[read.label]++
			}
		}
	}
	return b.labels[label] > min(len(file.previous.label), 1)
}

// abridge formats the first few of some pairs of names.
func abridge(pairs map[string]string, format string) string {
	const most = 5
	var formatted []string
	for _, name := range slices.Sorted(maps.Keys(pairs))[:min(len(pairs), most)] {
		formatted = append(formatted, fmt.Sprintf(format, name, pairs[name]))
	}
	if len(pairs) > most {
		formatted = append(formatted, fmt.Sprintf("and %d more", len(pairs)-most))
	}
	return strings.Join(formatted, ", ")
}
