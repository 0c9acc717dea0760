package generic

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"ingest/internal/fault"
	"ingest/internal/lake"
	"ingest/internal/pipeline"
	"ingest/internal/workspace"
	"ingest/templates"
)

// runRetry gives flows that failed with a transient error one more chance when all the others are done.
var runRetry = fault.Backoff{Tries: 2, First: time.Second, Longest: time.Second}

// tableNames are what a run locks before it begins. A sink takes its own lock when its turn comes.
func (r *run) tableNames() []lake.Name {
	var names []lake.Name
	for i, f := range r.flows {
		if f.Kind != templates.View && f.Kind != templates.Deliver && (i == 0 || r.flows[i-1].Node != f.Node) {
			names = append(names, f.Node.Name)
		}
	}
	return names
}

// execute runs every flow. It unlocks the tables once theirs have ended, so that a sink that is down holds none.
func (r *run) execute(ctx context.Context, w *Workspace, unlock func()) {
	r.tasks = make(map[*pipeline.Flow]*task, len(r.flows))
	ended := map[*pipeline.Node]chan struct{}{}
	var sinks []*pipeline.Node
	for _, f := range r.flows {
		r.tasks[f] = &task{flow: f}
		if f.Kind != templates.Deliver {
			ended[f.Node] = make(chan struct{})
		} else if !slices.Contains(sinks, f.Node) {
			sinks = append(sinks, f.Node)
		}
	}
	if r.job.isContinuousLoad() {
		r.tasks[r.flows[0]].stepper, r.job.source = r.job.source, nil
	}
	var sending sync.WaitGroup
	for _, node := range sinks {
		sending.Go(func() {
			for _, before := range upstreamOf(node, ended) {
				<-before
			}
			r.send(ctx, w, node)
		})
	}
	r.inRounds(ctx, func(last bool) bool { return r.pass(ctx, ended, last) })
	unlock()
	sending.Wait()
}

// inRounds repeats a round for as long as it leaves flows postponed.
func (r *run) inRounds(ctx context.Context, round func(last bool) (again bool)) {
	for n := 1; round(n >= runRetry.Tries || r.job != nil); n++ { // a job has its own backoff
		_ = fault.Sleep(ctx, runRetry.Wait(n)) // if canceled, the next round says so
	}
}

// pending returns a node's tasks that have not ended.
func (r *run) pending(node *pipeline.Node) (tasks []*task) {
	for _, f := range node.Flows {
		if t := r.tasks[f]; t != nil && (t.status == "" || t.status == postponed) {
			tasks = append(tasks, t)
		}
	}
	return tasks
}

func upstreamOf(node *pipeline.Node, ends map[*pipeline.Node]chan struct{}) (upstream []chan struct{}) {
	for _, f := range node.Flows {
		for _, read := range f.After() {
			if ends[read] != nil {
				upstream = append(upstream, ends[read])
			}
		}
	}
	return upstream
}

// pass runs every table's flow that has not ended, each node after those that it reads, and closes
// the channel in ended of each node that is then finished. It reports whether any is not.
func (r *run) pass(ctx context.Context, ended map[*pipeline.Node]chan struct{}, last bool) (again bool) {
	done := map[*pipeline.Node]chan struct{}{}
	var group sync.WaitGroup
	for _, node := range r.env.Graph.Nodes {
		if ended[node] == nil {
			continue
		}
		tasks := r.pending(node)
		if len(tasks) == 0 {
			continue
		}
		// Only nodes that came before are waited for, so a cycle cannot hang the run.
		upstream, finished := upstreamOf(node, done), make(chan struct{})
		done[node] = finished
		group.Go(func() {
			defer close(finished)
			for _, before := range upstream {
				<-before
			}
			r.workers <- struct{}{}
			defer func() { <-r.workers }()
			r.runNode(ctx, node, tasks, last)
			if len(r.pending(node)) == 0 {
				close(ended[node])
			}
		})
	}
	group.Wait()
	for node := range done {
		again = again || len(r.pending(node)) > 0
	}
	return again
}

// send runs a sink, under its own lock.
func (r *run) send(ctx context.Context, w *Workspace, node *pipeline.Node) {
	names := []lake.Name{node.Name}
	busy, unlock, err := w.Lock(ctx, names, false)
	if len(busy) > 0 && r.options.Wait {
		if r.job == nil {
			r.notify(Notice{Message: fmt.Sprintf("waiting for %s, which another run holds", node)})
		}
		busy, unlock, err = w.Lock(ctx, names, true)
	}
	if err != nil || len(busy) > 0 {
		status := statusOf(ctx, err)
		if err == nil {
			status, err = Busy, workspace.ErrBusy
		}
		for _, t := range r.pending(node) {
			r.end(t, status, err)
		}
		return
	}
	defer unlock()
	// Another run may have taken the sink, and its source, further than this one has seen.
	r.env.Forget(node)
	for _, t := range r.pending(node) {
		r.env.ForgetInputs(t.flow)
	}
	r.inRounds(ctx, func(last bool) bool {
		r.senders <- struct{}{}
		defer func() { <-r.senders }()
		r.runNode(ctx, node, r.pending(node), last)
		return len(r.pending(node)) > 0
	})
}
