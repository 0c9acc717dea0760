package files

import (
	"fmt"
	"regexp"
	"strings"
	"time"
)

// snapshotTime is the time of a snapshot's newest file. It is moved on by microseconds where it
// would not come after the content that it supersedes, or would tie with an earlier path.
func snapshotTime(u unit, taken map[int64]bool) time.Time {
	at := max(u.lastTaken()+1, u.files[0].Modified.UnixMicro())
	for _, file := range u.files {
		at = max(at, file.Modified.UnixMicro())
	}
	for taken[at] {
		at++
	}
	taken[at] = true
	return time.UnixMicro(at).UTC()
}

// lastTaken returns the time of the last snapshot under the unit's name, or 0.
func (u unit) lastTaken() (at int64) {
	for _, file := range u.files {
		if file.previous != nil {
			at = max(at, file.previous.time)
		}
	}
	return at
}

var isoDay = regexp.MustCompile(`(?:^|\D)((?:19|20)\d\d)[-_]?(0[1-9]|1[0-2])[-_]?([0-3]\d)`)

// dayIn returns the first date in a path as eight digits, or "".
func dayIn(path string) string {
	if found := isoDay.FindStringSubmatch(path); found != nil {
		return strings.Join(found[1:], "")
	}
	return ""
}

// successorOf names a snapshot that followed a unit's, and that the unit would now follow by its time alone.
// It followed if it came after the unit's name was last read, or has a later date in its own.
func (b *batch) successorOf(u unit) (successor string) {
	if !b.config.Snapshots || b.config.Sequenced || b.options.OnChange == reread {
		return ""
	}
	at, last := snapshotTime(u, map[int64]bool{}).UnixMicro(), u.lastTaken()
	root := strings.TrimSuffix(u.files[0].Name, printable(u.files[0].Path))
	day := dayIn(strings.TrimPrefix(u.name, root))
	for name, stored := range b.known {
		other, err := parseMark(name, stored)
		isOwnOrArchived := strings.HasPrefix(name+"/", u.name+"/") || strings.HasPrefix(name, inArchive)
		if err != nil || other.state == retracted || other.time >= at || isOwnOrArchived {
			continue
		}
		below, isBeside := strings.CutPrefix(name, root)
		first, _, _ := strings.Cut(below, "/")
		if last > 0 && other.time > last || day != "" && isBeside && dayIn(first) > day {
			successor = max(successor, name)
		}
	}
	return successor
}

func errRollsBack(u unit, successor string) error {
	return fmt.Errorf("the snapshot %s seems older than %s, but its time is later, so it would roll the table back; "+
		"remove it, give it the time of its own day (touch -d), or order snapshots with sequence_by; "+
		"if it is the newest, set options.on_change to append", u.name, successor)
}
