package main

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/term"

	"ingest/generic"
)

// progress reports a sync on stderr: errors and warnings as they come, and, on a terminal, a line
// that shows what is running. Elsewhere each flow that did something gets a plain line.
type progress struct {
	*app
	live    bool
	started time.Time

	mu      sync.Mutex
	running map[string]int64
	ended   int
	frame   int
	timer   *time.Timer
}

const redrawInterval = 120 * time.Millisecond

func newProgress(a *app) *progress {
	p := &progress{app: a, live: isTerminal(a.stderr), started: time.Now(), running: map[string]int64{}}
	if p.live {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.timer = time.AfterFunc(2*redrawInterval, p.redraw)
	}
	return p
}

func (p *progress) redraw() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.timer == nil {
		return
	}
	var names []string
	for _, target := range slices.Sorted(maps.Keys(p.running)) {
		if rows := p.running[target]; rows > 0 {
			target += " (" + plural(rows, "row") + ")"
		}
		names = append(names, target)
	}
	frames := []rune("⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏")
	p.frame++
	line := []rune(fmt.Sprintf("%c %.0fs, %d done: %s", frames[p.frame%len(frames)], time.Since(p.started).Seconds(), p.ended,
		strings.Join(names, ", ")))
	if columns, _, err := term.GetSize(int(os.Stderr.Fd())); err == nil && columns > 2 && len(line) >= columns {
		line = append(line[:columns-2], '…')
	}
	fmt.Fprint(p.stderr, "\r\x1b[K", string(line))
	p.timer.Reset(redrawInterval)
}

func (p *progress) clear() {
	if p.frame > 0 {
		fmt.Fprint(p.stderr, "\r\x1b[K")
	}
}

func (p *progress) stop() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.clear()
	p.timer = nil
}

func (p *progress) notice(notice generic.Notice) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.clear()
	if notice.Stream != "" {
		notice.Message = notice.Stream + ": " + notice.Message
	}
	if notice.Warning {
		p.warn(notice.Message)
	} else {
		fmt.Fprintln(p.stderr, notice.Message)
	}
}

func (p *progress) flow(f generic.Flow) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if f.Status == generic.Running {
		p.running[f.Target] = f.Read
		return
	}
	delete(p.running, f.Target)
	p.ended++
	p.clear()
	name := f.Stream
	if f.Target != "" {
		name += " (" + f.Target + ")"
	}
	switch {
	case f.Status == generic.Failed:
		fmt.Fprintf(p.stderr, "error: %s: %s\n", oneLine(name), strings.ReplaceAll(printable(f.Error), "\n", "\n  "))
	case f.Status == generic.Skipped || f.Status == generic.Busy:
		fmt.Fprintf(p.stderr, "%s: %s: %s\n", name, f.Status, f.Error)
	case f.Changed && !p.live:
		fmt.Fprintf(p.stderr, "%s: %s\n", name, describeFlow(f))
	}
	for _, rule := range f.Expectations {
		if rule.Action == "warn" && rule.Failed > 0 && f.Status == generic.OK {
			p.warn(fmt.Sprintf("%s: rule %s failed on %s of %s, which were kept",
				f.Stream, rule.Name, count(rule.Failed), plural(rule.Passed+rule.Failed, "row")))
		}
	}
}

func describeFlow(f generic.Flow) string {
	text := fmt.Sprintf("%s, read %d, written %d", f.Technique, f.Read, f.Written)
	for i, n := range []int64{f.Dropped, f.Quarantined, f.Filtered} {
		if n > 0 {
			text += fmt.Sprintf(", %s %d", []string{"dropped", "quarantined", "filtered"}[i], n)
		}
	}
	text += fmt.Sprintf(", %.2fs", f.Seconds)
	if f.Reason != "" {
		text += " (" + oneLine(f.Reason) + ")"
	}
	return text
}

// summarize prints a sync's result: on a terminal, a table of the flows that did something; then one line.
func (a *app) summarize(result *generic.Result) error {
	const mostRows = 30
	flows := newTable("TABLE", "STATUS", ">READ", ">WRITTEN", ">DROPPED", ">QUARANTINED", ">FILTERED", ">SECONDS", "HOW")
	tally := map[string]int{}
	for _, f := range result.Flows {
		word := f.Status
		if word == generic.OK {
			word = map[bool]string{true: "updated", false: "up to date"}[f.Changed]
		}
		tally[word]++
		if word != "up to date" && (len(flows.rows) < mostRows || f.Status == generic.Failed) {
			flows.add(cmp.Or(f.Target, f.Stream), f.Status, count(f.Read), count(f.Written), count(f.Dropped), count(f.Quarantined),
				count(f.Filtered), fmt.Sprintf("%.2f", f.Seconds), f.Technique)
		}
	}
	if isTerminal(a.stdout) && len(flows.rows) > 0 {
		if err := flows.print(a.stdout); err != nil {
			return err
		}
	}
	var parts []string
	for _, word := range []string{"updated", "up to date", generic.Waiting, generic.Failed, generic.Skipped, generic.Busy, generic.Canceled} {
		if tally[word] > 0 {
			parts = append(parts, fmt.Sprintf("%d %s", tally[word], word))
		}
	}
	line := plural(len(result.Flows), "flow") + ": " + strings.Join(parts, ", ")
	if len(parts) == 0 {
		line = "no streams to run"
	}
	_, err := fmt.Fprintln(a.stdout, line)
	return err
}
