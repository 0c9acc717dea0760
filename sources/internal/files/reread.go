package files

import (
	"maps"
	"slices"
)

// ReadAgain names the files among some marks whose content later marks have too, under the same name or another.
func (s *Source) ReadAgain(before, after map[string]string) map[string]bool {
	digestOf := func(marks map[string]string, name string) string {
		read, _ := parseMark(name, marks[name]) // a damaged mark vouches for nothing
		return read.digest
	}
	again, unclaimed := map[string]bool{}, map[string]int{}
	for name := range after {
		if digest := digestOf(after, name); digest != "" && digest == digestOf(before, name) {
			again[name] = true
		} else if digest != "" {
			unclaimed[digest]++
		}
	}
	for _, name := range slices.Sorted(maps.Keys(before)) {
		if digest := digestOf(before, name); !again[name] && unclaimed[digest] > 0 {
			again[name] = true
			unclaimed[digest]--
		}
	}
	return again
}
