package ops

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"ingest/generic"
	"ingest/internal/lake"
	"ingest/internal/pipeline"
	"ingest/internal/pipeline/flow"
	"ingest/internal/workspace"
	"ingest/internal/workspace/eventlog"
)

// Retraction picks records to take out of a bronze table, by Files or by Where.
type Retraction struct {
	// Name is a stream or its bronze table.
	Name string
	// Files are values of _source_file, or globs. Where is a condition over bronze's columns.
	Files []string
	Where string
	// DryRun changes nothing, and works out what would become of each table.
	DryRun bool
	// Wait waits for a run that holds the table.
	Wait  bool
	Actor string
}

// Retracted says what a retraction did, or would do.
type Retracted struct {
	Stream string `json:"stream"`
	Table  string `json:"table"`
	DryRun bool   `json:"dry_run"`
	// Records were in the table, and Malformed beside it.
	Records   int64 `json:"records"`
	Malformed int64 `json:"malformed"`
	// Files are those that Retraction.Files matched.
	Files []string `json:"files,omitempty"`
	// Tables has, after a dry run, each table and sink that follows.
	Tables   []Effect `json:"tables,omitempty"`
	Warnings []string `json:"warnings,omitempty"`
}

// ErrNoMatch marks a retraction that picks no record.
var ErrNoMatch = errors.New("nothing was retracted")

// Retract takes records out of bronze in one commit. Each flow downstream follows in its next batch.
func Retract(ctx context.Context, w *generic.Workspace, env *flow.Env, r Retraction) (Retracted, error) {
	load, err := loadOf(env.Graph, r.Name)
	if err != nil {
		return Retracted{}, err
	}
	if err := env.Lake.CheckOwns(load.Node.Name); err != nil {
		return Retracted{}, err
	}
	if r.DryRun {
		return r.try(ctx, w, env, load)
	}
	if load.Protected {
		return Retracted{}, fmt.Errorf("%s is protected; to retract its records, first set protected to false", load.Name)
	}
	unlock, err := w.LockAll(ctx, []lake.Name{load.Node.Name}, r.Wait)
	if err != nil {
		return Retracted{}, err
	}
	defer unlock()
	run, err := w.StartRun(env, "retract "+r.Name, r.Actor, true)
	if err != nil {
		return Retracted{}, err
	}
	done, err := r.commit(ctx, run, env, load)
	status := eventlog.Failed
	if err == nil {
		status = eventlog.OK
		run.Event(eventlog.Event{
			Stream: load.Name, Target: done.Table, Level: eventlog.Warning, Kind: "retract",
			Message: fmt.Sprintf("retracted by %s: %d records and %d malformed, %s", r.Actor, done.Records, done.Malformed, r.picked()),
		})
	}
	if err := run.Finish(status); err != nil {
		done.Warnings = append(done.Warnings, "the event log lacks this: "+err.Error())
	}
	return done, err
}

// loadOf finds the flow that loads a stream's bronze table, by either's name.
func loadOf(g *pipeline.Graph, name string) (*pipeline.Flow, error) {
	flows := g.FlowsOf(name)
	if table, ok := g.Find(name); ok && len(flows) == 0 {
		flows = table.Node.Flows
	}
	if len(flows) == 0 {
		return nil, cmp.Or(g.WhyInvalid(name), UnknownStream(g, name))
	}
	var own, upstream []string
	var found *pipeline.Flow
	for _, load := range g.Flows(func(f *pipeline.Flow) bool { return f.Load != nil }) {
		if hasAny(flows, load) {
			found, own = load, append(own, load.Node.String())
		} else if hasAny(g.WithDownstream([]*pipeline.Flow{load}), flows...) {
			upstream = append(upstream, load.Name)
		}
	}
	switch {
	case len(own) == 1:
		return found, nil
	case len(own) > 1:
		return nil, fmt.Errorf("%s has several bronze tables; name one of %s", name, strings.Join(own, ", "))
	case len(upstream) == 0:
		return nil, fmt.Errorf("%s loads no records, so it has none to retract", name)
	}
	return nil, fmt.Errorf("%s is made from other tables; retract the records from the stream that loaded them: %s",
		name, strings.Join(upstream, ", "))
}

func hasAny(flows []*pipeline.Flow, wanted ...*pipeline.Flow) bool {
	return slices.ContainsFunc(flows, func(f *pipeline.Flow) bool { return slices.Contains(wanted, f) })
}

// picked says how the records were picked.
func (r Retraction) picked() string {
	if r.Where != "" {
		return "where " + r.Where
	}
	return "from " + strings.Join(r.Files, ", ")
}

func (r Retraction) commit(ctx context.Context, run *workspace.Run, env *flow.Env, load *pipeline.Flow) (done Retracted, err error) {
	receipt := flow.Receipt{Time: time.Now().Truncate(time.Microsecond), Actor: r.Actor, Picked: env.Secrets.Scrub(r.picked())}
	wasSent := false
	env.Forget(load.Node) // what was read before the lock was taken may be old
	err = run.Transact(ctx, load.Node, func(tx *lake.Tx) error {
		batch := &flow.Batch{Tx: tx, Session: env.LocalSession()}
		defer batch.Session.Close()
		if wasSent { // the last try may have committed without hearing so
			if isThere, err := receipt.IsIn(ctx, batch.Session, tx.Base()); isThere || err != nil {
				return err
			}
		}
		removal, files, err := r.removal(ctx, env, batch.Session, tx.Base())
		if err != nil {
			return err
		}
		counts, err := flow.Retract(ctx, load, batch, removal, receipt)
		if err != nil {
			return err
		}
		if counts.Read == 0 && len(files) == 0 {
			return noMatch(tx.Base(), "meets the condition")
		}
		done = Retracted{Stream: load.Name, Table: load.Node.String(), Records: counts.Written, Malformed: counts.Quarantined, Files: files}
		wasSent = true
		_, done.Warnings, err = run.Commit(ctx, tx, "RETRACT")
		if expired := outOfReach(tx.Base()); expired != "" {
			done.Warnings = append(done.Warnings, expired)
		}
		return err
	})
	done.Warnings = append(done.Warnings, sideEffects(env.Graph, load)...)
	return done, err
}

// sideEffects says which tables and sinks downstream keep what they were given, or change more than that.
func sideEffects(g *pipeline.Graph, load *pipeline.Flow) (warnings []string) {
	downstream := g.WithDownstream([]*pipeline.Flow{load})
	for _, f := range downstream {
		joined := slices.IndexFunc(f.Reads, func(node *pipeline.Node) bool {
			return node != f.From.Node && node.View() == nil && hasAny(downstream, node.Flows...)
		})
		switch {
		case !f.IsEnabled() || len(f.Problems) > 0:
		case f.OnChange() == pipeline.ReadChanges && f.KeepsHistory():
			warnings = append(warnings, fmt.Sprintf("%s is a record of the changes to %s, so it keeps its rows and gets this as one more",
				f.Node, f.From))
		case f.Refine != nil && joined >= 0:
			warnings = append(warnings, fmt.Sprintf("%s may have copied values from %s, and the rows that did are made again with today's",
				f.Node, f.Reads[joined]))
		case f.Deliver != nil:
			if sink, err := f.Sink(); err == nil && !sink.SendsChanges {
				warnings = append(warnings, fmt.Sprintf("%s sends no deletes, so its target keeps the rows that it was sent", f.Node))
			}
		}
	}
	return warnings
}
