package ops

import (
	"context"
	"errors"
	"os"
	"slices"

	"ingest/generic"
	"ingest/internal/engine"
	"ingest/internal/engine/sqlb"
	"ingest/internal/lake"
	"ingest/internal/lake/delta"
	"ingest/internal/pipeline"
	"ingest/internal/pipeline/flow"
	"ingest/internal/workspace"
)

// Effect is what a retraction and the sync after it do to one table. A row that changes is both removed and added.
type Effect struct {
	Table   string `json:"table"`
	Before  int64  `json:"rows_before"`
	After   int64  `json:"rows_after"`
	Removed int64  `json:"removed"`
	Added   int64  `json:"added"`
	// Note says why the table is rebuilt, or why it has no counts.
	Note string `json:"note,omitempty"`
}

// try runs the retraction and the flows that follow it in an overlay of the lake, which is thrown away. It sends nothing to sinks.
func (r Retraction) try(ctx context.Context, w *generic.Workspace, env *flow.Env, load *pipeline.Flow) (Retracted, error) {
	dir, err := env.Lake.TempDir()
	if err != nil {
		return Retracted{}, err
	}
	defer os.RemoveAll(dir)
	trial := env.Fresh()
	trial.Lake = env.Lake.Overlay(dir)
	defer trial.Lake.Close()
	run, err := w.StartRun(trial, "retract --dry-run "+r.Name, r.Actor, true) // a quiet run without events leaves no record
	if err != nil {
		return Retracted{}, err
	}
	var nodes []*pipeline.Node
	before := map[*pipeline.Node]*lake.Head{}
	for _, f := range env.Graph.WithDownstream([]*pipeline.Flow{load}) {
		if before[f.Node] == nil && f.Node.View() == nil {
			nodes = append(nodes, f.Node)
			if before[f.Node], err = trial.Head(ctx, f.Node); err != nil {
				return Retracted{}, err
			}
		}
	}
	done, err := r.commit(ctx, run, trial, load)
	if err != nil {
		return done, err
	}
	done.DryRun = true
	for _, node := range nodes {
		if !node.IsStored() {
			done.Tables = append(done.Tables, Effect{Table: node.String(), Note: "gets the changes to " + node.Flows[0].From.String()})
			continue
		}
		note, err := follow(ctx, run, trial, node)
		if ctx.Err() != nil {
			return done, ctx.Err()
		} else if err != nil {
			note = "cannot follow: " + env.Secrets.Scrub(err.Error())
		}
		effects, err := effectsOn(ctx, trial, node, before[node])
		if err != nil {
			return done, err
		}
		effects[0].Note = note
		done.Tables = append(done.Tables, effects...)
	}
	return done, nil
}

// follow brings a table that is made from others up to date. It says why, if that takes a rebuild.
func follow(ctx context.Context, run *workspace.Run, env *flow.Env, node *pipeline.Node) (note string, err error) {
	if node.Load() != nil {
		return "", nil
	}
	drain := func(rebuilds bool) error {
		return run.Transact(ctx, node, func(tx *lake.Tx) error {
			if rebuilds {
				if err := tx.Reset(ctx); err != nil {
					return err
				}
			}
			for _, f := range node.Flows {
				if _, hasRun := tx.Base().Flows[f.ID()]; f.IsEnabled() || rebuilds && hasRun {
					if err := stepAll(ctx, env, f, tx); err != nil {
						return err
					}
				}
			}
			_, _, err := run.Commit(ctx, tx, "SYNC")
			return err
		})
	}
	err = drain(false)
	if rebuild, ok := errors.AsType[flow.Rebuild](err); ok {
		return "is rebuilt, since " + rebuild.Reason, drain(true)
	}
	return "", err
}

func stepAll(ctx context.Context, env *flow.Env, f *pipeline.Flow, tx *lake.Tx) error {
	if len(f.Problems) > 0 {
		return f.Problems[0]
	}
	stepper, err := flow.New(env, f)
	for more := true; more && err == nil; {
		batch := &flow.Batch{Tx: tx, Session: env.Session(f)}
		err = errors.Join(flow.Step(ctx, env, f, stepper, batch), batch.Session.Close())
		more = batch.More
	}
	if _, isWaiting := errors.AsType[flow.Waiting](err); isWaiting {
		return nil
	}
	return err
}

// effectsOn compares a node's target, and its quarantine if that has ever had rows, with what they were.
func effectsOn(ctx context.Context, env *flow.Env, node *pipeline.Node, before *lake.Head) (effects []Effect, err error) {
	after, err := env.Head(ctx, node)
	if err != nil {
		return nil, err
	}
	tables := []pipeline.Table{node.Target()}
	if rejected, ok := node.Rejected(); ok && before.Tables[rejected.Role].Rows+after.Tables[rejected.Role].Rows > 0 {
		tables = append(tables, rejected)
	}
	session := env.LocalSession()
	defer session.Close()
	for _, of := range tables {
		old, err := before.Table(ctx, of.Role)
		if err != nil {
			return nil, err
		}
		now, err := after.Table(ctx, of.Role)
		if err != nil {
			return nil, err
		}
		effect := Effect{Table: of.String(), Before: old.Rows(), After: now.Rows()}
		if effect.Removed, err = rowsLost(ctx, session, old, now); err != nil {
			return nil, err
		}
		effect.Added = effect.After - effect.Before + effect.Removed
		effects = append(effects, effect)
	}
	return effects, nil
}

// rowsLost counts the rows of a table that a later version lacks. It reads only the files that the two do not share.
func rowsLost(ctx context.Context, s *lake.Session, old, now *lake.Table) (int64, error) {
	if old.Rows() == 0 || now.Rows() == 0 {
		return old.Rows(), nil
	}
	var sides []sqlb.SQL
	for _, pair := range [][2]*lake.Table{{old, now}, {now, old}} {
		theirs := map[string]delta.File{}
		for _, file := range pair[1].Files() {
			theirs[file.Key()] = file
		}
		own := slices.DeleteFunc(pair[0].Files(), func(file delta.File) bool { return file.Is(theirs[file.Key()]) })
		rows, err := pair[0].QueryFiles(ctx, s, own, lake.Read{AnyOrder: true})
		if err != nil {
			return 0, err
		}
		sides = append(sides, sqlb.Conform(rows, pair[0].Schema, now.Schema))
	}
	return engine.Count(ctx, s, sqlb.F("($1) EXCEPT ALL ($2)", sides...))
}
