package files

import (
	"maps"
	"slices"
)

// ReadAgain tells, by _source_file, whether later marks have the content of each file in some marks, under any name.
func (s *fileSource) ReadAgain(before, after map[string]string) map[string]bool {
	unclaimed := map[string]int{}
	for name, stored := range after {
		if digest := digestIn(stored); digest != digestIn(before[name]) {
			unclaimed[digest]++
		}
	}
	again := make(map[string]bool, len(before))
	for _, name := range slices.Sorted(maps.Keys(before)) {
		read, _ := parseMark(name, before[name]) // a damaged mark has no digest
		isFound := read.digest == digestIn(after[name])
		if !isFound && unclaimed[read.digest] > 0 {
			isFound = true
			unclaimed[read.digest]--
		}
		others, isShared := again[read.labelOr(name)]
		again[read.labelOr(name)] = isFound && read.digest != "" && (others || !isShared)
	}
	return again
}
