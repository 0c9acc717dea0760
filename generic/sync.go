package generic

import (
	"cmp"
	"context"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"ingest/controltable"
	"ingest/internal/lake"
	"ingest/internal/pipeline"
	"ingest/internal/pipeline/flow"
	"ingest/internal/workspace"
	"ingest/internal/workspace/eventlog"
	"ingest/internal/workspace/health"
	"ingest/templates"
)

// limits is what runs share.
type limits struct {
	// workers bounds the flows in progress. It exceeds the cores, because flows also wait for disks and servers.
	workers chan struct{}
	// senders bounds the sinks apart from those, so that targets that are down hold up no table.
	senders chan struct{}
	// observing serialises the options' callbacks.
	observing sync.Mutex
}

func newLimits() *limits {
	workers := max(6, 2*runtime.GOMAXPROCS(0))
	return &limits{workers: make(chan struct{}, workers), senders: make(chan struct{}, max(32, workers))}
}

// run is one sync.
type run struct {
	selection
	*limits
	options SyncOptions
	env     *flow.Env
	applied controltable.Report
	// job is set for a run of the service.
	job *job

	writer *workspace.Run
	busy   map[lake.Name]bool
	tasks  map[*pipeline.Flow]*task
	// unrenamed has the cause for each flow whose stream's rename is not done.
	unrenamed map[*pipeline.Flow]error
	// trials holds a *trial for each node whose history was looked at before its sources were rebuilt.
	trials sync.Map
}

// Sync applies the YAML that changed, then brings streams up to date. A stream that fails is in the
// result; the error is for what stops them all.
func (w *Workspace) Sync(ctx context.Context, options SyncOptions) (*Result, error) {
	options.Actor = cmp.Or(options.Actor, workspace.Actor())
	env, applied, err := w.Apply(ctx, options.Actor)
	if err != nil {
		return nil, err
	}
	r := &run{limits: newLimits(), options: options, env: env, applied: applied}
	var isDue func(*controltable.Stream) bool
	if options.Due {
		isDue, err = w.dueNow(ctx, env.Graph)
		if err != nil {
			return nil, err
		}
	}
	r.selection, err = choose(env.Graph, options, isDue)
	if err != nil {
		// The stream may be missing because its file was refused.
		return &Result{Status: Failed, Flows: []Flow{}, Refused: r.refused()}, err
	}
	result, err := r.perform(ctx, w)
	w.Notifier().Watch(ctx, env, r.hasChanged)
	for _, failure := range w.Notifier().Flush(ctx) {
		r.notify(Notice{Warning: true, Message: failure})
	}
	return result, err
}

func (r *run) refused() []controltable.Problem {
	return slices.Concat(r.applied.Refusals, r.applied.Conflicts)
}

func (r *run) perform(ctx context.Context, w *Workspace) (*Result, error) {
	r.rename(ctx, w)
	busy, unlock, err := w.Lock(ctx, r.tableNames(), r.options.Wait)
	if err != nil {
		return nil, err
	}
	defer unlock()
	name, quiet := command(r.options), false
	if r.job != nil {
		name, quiet = "serve "+r.job.name, r.job.isQuiet()
	}
	r.busy = busy
	r.writer, err = w.StartRun(r.env, name, r.options.Actor, quiet)
	if err != nil {
		return nil, err
	}
	r.writer.Accepted = r.accepted
	result := &Result{RunID: r.writer.ID, Refused: r.refused()}
	for _, problem := range result.Refused {
		r.writer.Event(eventlog.Event{Stream: problem.Stream, Level: eventlog.Error, Kind: "metadata", Message: problem.Error()})
	}
	for _, problem := range r.applied.Warnings {
		r.warn(nil, problem.Error())
	}
	result.Flows = r.reportInvalid()
	r.announce()
	stopWatching := r.watchDuration(ctx, w)
	began := time.Now()
	r.execute(ctx, w, unlock)
	r.keepUp(ctx, w, time.Since(began))
	stopWatching()
	var ended []health.Outcome
	for _, f := range r.flows {
		if t := r.tasks[f]; f.Kind != templates.View || t.status == Failed {
			result.Flows, ended = append(result.Flows, r.outcome(t)), append(ended, health.Outcome{Of: f, Flow: r.entry(t)})
		}
	}
	w.Notifier().Run(ctx, r.env, ended)
	result.Status = overall(ctx, result)
	if err := r.writer.Finish(result.Status); err != nil {
		r.notify(Notice{Warning: true, Message: "the tables are up to date as reported, but the event log is not: " + err.Error()})
	}
	return result, nil
}

func command(options SyncOptions) string {
	words := []string{"sync"}
	for _, flag := range []struct {
		name  string
		isSet bool
	}{
		{"--full-refresh", options.FullRefresh}, {"--due", options.Due}, {"--reread", options.Reread}, {"--resync", options.Resync},
		{"--allow-loss", options.AllowLoss}, {"--take-over", options.TakeOver}, {"--accept-definition", options.AcceptDefinition},
	} {
		if flag.isSet {
			words = append(words, flag.name)
		}
	}
	for _, check := range options.Accept {
		words = append(words, "--accept", check)
	}
	if options.Pipeline != "" {
		words = append(words, "--pipeline", options.Pipeline)
	}
	return strings.Join(append(words, options.Streams...), " ")
}

func overall(ctx context.Context, result *Result) string {
	has := func(status string) bool {
		return slices.ContainsFunc(result.Flows, func(f Flow) bool { return f.Status == status })
	}
	switch {
	case ctx.Err() != nil && has(Canceled):
		return Canceled
	case has(Failed) || len(result.Refused) > 0:
		return Failed
	case has(Busy):
		return Busy
	}
	return OK
}

// announce says what a full refresh will rebuild, before it does.
func (r *run) announce() {
	var names []string
	for _, node := range r.env.Graph.Nodes {
		if r.rebuilds[node] && checkUnprotected(r.env.Graph, node) == nil {
			names = append(names, node.String())
		}
	}
	if len(names) > 0 {
		message := "full refresh will rebuild " + strings.Join(names, ", ") + "; each stays readable until its new version commits"
		r.writer.Event(eventlog.Event{Level: eventlog.Info, Kind: "full_refresh", Message: message})
		r.notify(Notice{Message: message})
	} else if r.options.FullRefresh && len(r.rebuilds) == 0 {
		r.warn(nil, "there is nothing to rebuild from bronze; to read the source again, add --reread")
	}
}
