package controltable

import (
	"context"
	"time"
)

// How long the files must stay the same before a Watcher applies them. Half of a file is often valid YAML,
// so it waits longer when one has shrunk or is gone, and longest when one is empty, as it is while a script fills it.
const (
	afterChange   = 500 * time.Millisecond
	afterShrink   = 5 * time.Second
	afterEmptying = time.Minute
)

// Watcher applies the YAML for a program that looks again and again, and so would meet a file in the middle of a save.
// The zero value is ready. It is not safe for concurrent use.
type Watcher struct {
	// seen is the fingerprint that the files have had since a time.
	seen  string
	since time.Time
	// sizes and report are those of the files that were last applied.
	sizes  map[string]int
	report Report
}

// Apply is Table.Apply once the files have come to rest. Until then it repeats what the last one held back.
func (w *Watcher) Apply(ctx context.Context, t *Table, actor string, now time.Time) (Report, error) {
	var sizes map[string]int
	report, err := t.apply(ctx, actor, false, func(files []rawFile, fingerprint string) bool {
		if fingerprint != w.seen {
			w.seen, w.since = fingerprint, now
		}
		sizes = map[string]int{}
		for _, file := range files {
			sizes[file.name] = len(file.data)
		}
		if w.sizes != nil && now.Sub(w.since) < w.patience(sizes) {
			sizes = nil
		}
		return sizes != nil
	})
	if err != nil || sizes == nil {
		return w.report, err
	}
	w.sizes, w.report = sizes, Report{Conflicts: report.Conflicts, Disputes: report.Disputes, Refusals: report.Refusals}
	return report, nil
}

func (w *Watcher) patience(sizes map[string]int) time.Duration {
	wait := afterChange
	for name, before := range w.sizes {
		size, exists := sizes[name]
		if exists && size == 0 && before > 0 {
			return afterEmptying
		} else if size < before {
			wait = afterShrink
		}
	}
	return wait
}
