package health

import (
	"testing"

	"ingest/internal/lake"
)

func TestAJumpInRejectedRows(t *testing.T) {
	for name, c := range map[string]struct {
		before, run lake.Counts
		want        bool
	}{
		"the first run":     {lake.Counts{}, lake.Counts{Read: 100, Dropped: 90}, false},
		"as usual":          {lake.Counts{Read: 1000, Dropped: 300}, lake.Counts{Read: 100, Dropped: 40}, false},
		"twice very little": {lake.Counts{Read: 1000, Dropped: 10}, lake.Counts{Read: 100, Dropped: 4}, false},
		"both kinds count":  {lake.Counts{Read: 1000, Dropped: 10}, lake.Counts{Read: 100, Dropped: 4, Quarantined: 4}, true},
	} {
		total := c.before
		total.Add(c.run)
		if now, usual, jumped := jump(c.run, total); jumped != c.want {
			t.Errorf("%s: %g against %g gave %v", name, now, usual, jumped)
		}
	}
}
