package httpapi

import "testing"

func TestALateRecordNeedsNoLookback(t *testing.T) {
	for name, cursor := range map[string]func(int) any{
		"time":         func(n int) any { return after(60 * n) },
		"id":           func(n int) any { return 100 + n },
		"seconds":      func(n int) any { return noon.Unix() + 60*int64(n) },
		"milliseconds": func(n int) any { return noon.UnixMilli() + 60_000*int64(n) },
	} {
		t.Run(name, func(t *testing.T) {
			f, s := newFeed(t, "")
			for _, arrivals := range [][]int{{1, 4}, {}, {3, 9}, {2}, {}, {7, 10}, {}} {
				for _, n := range arrivals {
					f.add(n, cursor(n))
				}
				s.sync(arrivals...)
			}
		})
	}
}

func TestAGapBelowAnIDRepeatsNoChangedRecord(t *testing.T) {
	f, s := newFeed(t, "")
	for _, id := range []int{1, 3, 4} {
		f.add(id, id)
	}
	s.sync(1, 3, 4)
	f.records[1] = entry{"record-000033", "3"}
	s.sync()
}
