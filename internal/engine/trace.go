package engine

import (
	"context"
	"log/slog"
	"sync"
	"time"
)

// Phase is a kind of work that a flow's time goes to. Where phases overlap, the time counts for the last in this list.
type Phase int

// The phases.
const (
	Source Phase = iota
	Sink
	Decode
	SQL
	Commit
	phases
)

// Times are the seconds spent in each phase.
type Times struct {
	Source float64 `json:"source"`
	Decode float64 `json:"decode"`
	SQL    float64 `json:"sql"`
	Sink   float64 `json:"sink"`
	Commit float64 `json:"commit"`
}

// Stopwatch divides wall-clock time among phases, counting no moment twice. It is safe for concurrent use.
type Stopwatch struct {
	mu     sync.Mutex
	active [phases]int
	spent  [phases]time.Duration
	since  time.Time
}

// Start begins a phase, and returns the function that ends it. A nil Stopwatch measures nothing.
func (s *Stopwatch) Start(phase Phase) (stop func()) {
	if s == nil {
		return func() {}
	}
	s.change(phase, 1)
	return func() { s.change(phase, -1) }
}

func (s *Stopwatch) change(phase Phase, by int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	for p := phases - 1; p >= 0; p-- {
		if s.active[p] > 0 {
			s.spent[p] += now.Sub(s.since)
			break
		}
	}
	s.active[phase] += by
	s.since = now
}

// Move gives some of one phase's time to another, for work whose pieces are too small to time one by one.
func (s *Stopwatch) Move(from, to Phase, amount time.Duration) {
	if s == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	amount = min(amount, s.spent[from])
	s.spent[from] -= amount
	s.spent[to] += amount
}

// Times returns the time of the phases that have ended.
func (s *Stopwatch) Times() Times {
	s.mu.Lock()
	defer s.mu.Unlock()
	seconds := func(phase Phase) float64 { return float64(s.spent[phase].Microseconds()) / 1e6 }
	return Times{Source: seconds(Source), Decode: seconds(Decode), SQL: seconds(SQL), Sink: seconds(Sink), Commit: seconds(Commit)}
}

type (
	stopwatchKey struct{}
	logKey       struct{}
)

// WithFlow returns a context whose work is timed by watch, and whose statements are logged under a flow's names.
func WithFlow(ctx context.Context, watch *Stopwatch, stream, target string) context.Context {
	if log, ok := ctx.Value(logKey{}).(*slog.Logger); ok {
		ctx = WithLog(ctx, log.With("stream", stream, "target", target))
	}
	return context.WithValue(ctx, stopwatchKey{}, watch)
}

// StopwatchOf returns the stopwatch of the flow that a context belongs to, or nil.
func StopwatchOf(ctx context.Context) *Stopwatch {
	watch, _ := ctx.Value(stopwatchKey{}).(*Stopwatch)
	return watch
}

// WithLog returns a context whose statements are logged at the debug level. Hiding secrets is up to the logger.
func WithLog(ctx context.Context, log *slog.Logger) context.Context {
	return context.WithValue(ctx, logKey{}, log)
}

// Trace runs one of an engine's statements, times it, and logs it if the context asks for that.
func Trace(ctx context.Context, engine, statement string, run func() error) error {
	began, stop := time.Now(), StopwatchOf(ctx).Start(SQL)
	err := run()
	stop()
	if log, ok := ctx.Value(logKey{}).(*slog.Logger); ok {
		if err != nil {
			log = log.With("error", err.Error())
		}
		log.DebugContext(ctx, "sql", "engine", engine, "seconds", float64(time.Since(began).Microseconds())/1e6, "statement", statement)
	}
	return err
}
