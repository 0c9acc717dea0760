package generic

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"ingest/sinks"
	"ingest/sources"
)

// rig runs a real workspace on synctest's clock, which starts at midnight and moves only while everything waits.
type rig struct {
	*testing.T
	workspace *Workspace
	began     time.Time
	requests  chan Request

	mu sync.Mutex
	// calls has when each source was read and each sink written to, by its URL's host.
	calls map[string][]time.Duration
	// faults make those calls fail, and delays make them slow.
	faults map[string]error
	delays map[string]time.Duration
}

func withRig(t *testing.T, streams string, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{T: t, began: time.Now(), requests: make(chan Request)}
		r.calls, r.faults, r.delays = map[string][]time.Duration{}, map[string]error{}, map[string]time.Duration{}
		sources.Register("fake", sources.Connector{Open: func(_ context.Context, config sources.Config) (sources.Source, error) {
			return endpoint{r, strings.TrimPrefix(config.URL, "fake://")}, nil
		}})
		sinks.Register("fake", sinks.Connector{Open: func(_ context.Context, config sinks.Config) (sinks.Sink, error) {
			return endpoint{r, strings.TrimPrefix(config.URL, "fake://")}, nil
		}})
		dir := t.TempDir()
		writeStreams(t, dir, streams)
		w, err := Open(Config{Dir: dir})
		if err != nil {
			t.Fatal(err)
		}
		defer w.Close()
		r.workspace = w
		test(r)
	})
}

func writeStreams(t *testing.T, dir, streams string) {
	if err := os.WriteFile(filepath.Join(dir, "metadata.yaml"), []byte("streams:"+streams), 0o600); err != nil {
		t.Fatal(err)
	}
}

// endpoint is a source and a sink. A source whose name starts with "data" has a new record at each read.
type endpoint struct {
	*rig
	name string
}

func (e endpoint) call() (count int, err error) {
	e.mu.Lock()
	e.calls[e.name] = append(e.calls[e.name], time.Since(e.began))
	count, delay, err := len(e.calls[e.name]), e.delays[e.name], e.faults[e.name]
	e.mu.Unlock()
	time.Sleep(delay)
	return count, err
}

func (e endpoint) Read(ctx context.Context, _ sources.Position, out sources.Writer) (sources.Advance, error) {
	count, err := e.call()
	if err != nil || !strings.HasPrefix(e.name, "data") {
		return sources.Advance{}, err
	}
	err = out.Message(ctx, sources.Message{Topic: e.name, Offset: int64(count), Value: fmt.Appendf(nil, `{"n":%d}`, count)})
	return sources.Advance{Cursor: fmt.Append(nil, count)}, err
}

func (e endpoint) Deliver(context.Context, sinks.Batch) error {
	_, err := e.call()
	return err
}

func (endpoint) Ack(context.Context, sources.Position) error { return nil }
func (endpoint) Close() error                                { return nil }

func (r *rig) fail(name string, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.faults[name] = err
}

// serve starts the service, and returns the function that stops it.
func (r *rig) serve() (stop func()) {
	ctx, cancel := context.WithCancel(r.Context())
	done := make(chan error)
	go func() { done <- r.workspace.Serve(ctx, ServeOptions{Requests: r.requests}) }()
	return func() {
		cancel()
		if err := <-done; err != nil {
			r.Fatal(err)
		}
	}
}

func (r *rig) sleepUntil(seconds float64) {
	time.Sleep(time.Until(r.began.Add(time.Duration(seconds * float64(time.Second)))))
	synctest.Wait()
}

func (r *rig) serveUntil(seconds float64) {
	defer r.serve()()
	r.sleepUntil(seconds)
}

func (r *rig) callsOf(name string) []time.Duration {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.calls[name])
}

func (r *rig) wantCalls(name string, seconds ...float64) {
	r.Helper()
	var got []float64
	for _, at := range r.callsOf(name) {
		got = append(got, at.Seconds())
	}
	if !slices.Equal(got, seconds) {
		r.Errorf("%s was called at %v, want %v", name, got, seconds)
	}
}

// sync returns each flow's target and status, in the order in which they ended.
func (r *rig) sync(options SyncOptions) (ended []string) {
	r.Helper()
	options.OnFlow = func(f Flow) {
		if f.Status != Running {
			ended = append(ended, f.Target+" "+f.Status)
		}
	}
	if _, err := r.workspace.Sync(r.Context(), options); err != nil {
		r.Fatal(err)
	}
	return ended
}

func TestStreamsRunOnTheirSchedules(t *testing.T) {
	withRig(t, `
- {name: interval, source: "fake://interval", schedule: "@every 25s"}
- {name: cron, source: "fake://cron", schedule: "* * * * *"}
- {name: slow, source: "fake://slow", schedule: "* * * * *"}
- {name: manual, source: "fake://manual"}
- {name: disabled, source: "fake://disabled", schedule: "@every 1s", enabled: false}`, func(r *rig) {
		r.delays["slow"] = 61 * time.Second
		r.serveUntil(121)
		r.wantCalls("interval", 0, 25, 50, 75, 100)
		r.wantCalls("cron", 0, 60, 120)
		r.wantCalls("slow", 0, 120) // it does not overlap itself, nor make up for the minute that it missed
		r.wantCalls("manual")
		r.wantCalls("disabled")
	})
}

func TestARestartKeepsTheScheduleAndDowntimeIsMadeUpOnce(t *testing.T) {
	withRig(t, "\n"+`- {name: a, source: "fake://a", schedule: "@every 10s"}`, func(r *rig) {
		r.serveUntil(3)
		r.serveUntil(12)
		r.sleepUntil(1000)
		r.serveUntil(1005)
		r.wantCalls("a", 0, 10, 1000)
	})
}

func TestSyncDueRunsWhatIsDueOrFailed(t *testing.T) {
	withRig(t, `
- {name: hourly, source: "fake://hourly", schedule: "0 * * * *"}
- {name: broken, source: "fake://broken", schedule: "0 * * * *"}
- {name: manual, source: "fake://manual"}`, func(r *rig) {
		r.fail("broken", errors.New("refused"))
		for _, at := range []float64{0, 3599, 3600, 3601} {
			r.sleepUntil(at)
			r.sync(SyncOptions{Due: true})
		}
		r.wantCalls("hourly", 0, 3600)
		r.wantCalls("broken", 0, 3599, 3600, 3601)
		r.wantCalls("manual")
	})
}

func TestAFailingStreamBacksOffUntilItIsAskedFor(t *testing.T) {
	withRig(t, "\n"+`- {name: a, source: "fake://a", schedule: continuous}`, func(r *rig) {
		r.fail("a", errors.New("refused"))
		defer r.serve()()
		for len(r.callsOf("a")) < 6 {
			r.sleepUntil(time.Since(r.began).Seconds() + 1)
		}
		calls := r.callsOf("a")
		for i := range 5 {
			if wait, least := calls[i+1]-calls[i], time.Second<<i; wait < least || wait > 2*least+pollInterval {
				r.Errorf("after failure %d it waited %s, want %s to %s", i+1, wait, least, 2*least)
			}
		}
		now := time.Since(r.began).Seconds()
		r.fail("a", nil)
		r.requests <- Request{Streams: []string{"A"}}
		r.sleepUntil(now + 2)
		if calls := r.callsOf("a")[6:]; len(calls) < 4 || calls[2]-calls[1] != pollInterval {
			r.Errorf("once asked for at %vs, it was read at %v", now, calls)
		}
	})
}

func TestAContinuousStreamIsReadMoreOftenWhileRecordsArrive(t *testing.T) {
	withRig(t, `
- {name: busy, source: "fake://data", schedule: continuous, template: raw}
- {name: idle, source: "fake://idle", schedule: continuous, template: raw}`, func(r *rig) {
		r.serveUntil(1.1)
		for name, interval := range map[string]time.Duration{"data": commitInterval, "idle": pollInterval} {
			if calls := r.callsOf(name); len(calls) < 3 || calls[2]-calls[1] != interval {
				r.Errorf("%s was read at %v, want every %s", name, calls, interval)
			}
		}
	})
}

func TestAnEditEndsTheBackoff(t *testing.T) {
	withRig(t, "\n"+`- {name: a, source: "fake://wrong", schedule: "@every 1h"}`, func(r *rig) {
		r.fail("wrong", errors.New("refused"))
		defer r.serve()()
		for len(r.callsOf("wrong")) < 5 {
			r.sleepUntil(time.Since(r.began).Seconds() + 1)
		}
		writeStreams(r.T, r.workspace.Config().Dir, "\n"+`- {name: a, source: "fake://right", schedule: "@every 1h"}`)
		r.sleepUntil(time.Since(r.began).Seconds() + 3)
		if len(r.callsOf("right")) != 1 {
			r.Errorf("the calls were %v", r.calls)
		}
	})
}

func TestASinkFollowsItsTableAndHoldsUpOnlyItself(t *testing.T) {
	withRig(t, `
- {name: a, source: "fake://data", schedule: "@every 4s"}
- {name: follows, template: sink, source: silver.a, target: "fake://follows"}
- {name: stuck, template: sink, source: silver.a, target: "fake://stuck"}`, func(r *rig) {
		r.delays["stuck"] = time.Minute
		r.serveUntil(9)
		r.wantCalls("data", 0, 4, 8)
		r.wantCalls("follows", 0, 4, 8)
		r.wantCalls("stuck", 0)
	})
}

func TestAFlowRunsAfterWhatItReadsAndAFailureStopsOnlyWhatDependsOnIt(t *testing.T) {
	withRig(t, `
- {name: both, template: materialized_view, sql: "FROM silver.early UNION ALL FROM silver.late"}
- {name: late, source: "fake://data-late"}
- {name: early, source: "fake://data-early"}`, func(r *rig) {
		r.delays["data-late"] = time.Second
		got := r.sync(SyncOptions{})
		want := []string{"bronze.early ok", "silver.early ok", "bronze.late ok", "silver.late ok", "gold.both ok"}
		if !slices.Equal(got, want) {
			r.Errorf("got %q, want %q", got, want)
		}
		r.fail("data-late", errors.New("refused"))
		got = r.sync(SyncOptions{})
		want = []string{"bronze.early ok", "silver.early ok", "bronze.late failed", "silver.late skipped", "gold.both skipped"}
		if !slices.Equal(got, want) {
			r.Errorf("got %q, want %q", got, want)
		}
	})
}

func TestOnlyTransientErrorsAreRetried(t *testing.T) {
	withRig(t, `
- {name: transient, source: "fake://transient"}
- {name: final, source: "fake://final"}`, func(r *rig) {
		r.fail("transient", sources.Passing(errors.New("busy")))
		r.fail("final", errors.New("refused"))
		r.sync(SyncOptions{})
		if len(r.callsOf("transient")) != 6 || len(r.callsOf("final")) != 1 { // three tries in each of two rounds
			r.Errorf("the calls were %v", r.calls)
		}
	})
}
