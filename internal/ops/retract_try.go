package ops

import (
	"context"
	"os"
	"slices"

	"ingest/generic"
	"ingest/internal/engine"
	"ingest/internal/engine/sqlb"
	"ingest/internal/lake"
	"ingest/internal/lake/delta"
	"ingest/internal/pipeline"
	"ingest/internal/pipeline/flow"
	"ingest/templates"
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
	var nodes []*pipeline.Node
	before := map[*pipeline.Node]*lake.Head{}
	downstream := env.Graph.WithDownstream([]*pipeline.Flow{load})
	for _, f := range downstream {
		if before[f.Node] == nil && f.Node.View() == nil {
			nodes = append(nodes, f.Node)
			if before[f.Node], err = trial.Head(ctx, f.Node); err != nil {
				return Retracted{}, err
			}
		}
	}
	done, err := r.commit(ctx, w.Unrecorded(trial), trial, load)
	if err != nil {
		return done, err
	}
	done.DryRun = true
	notes := follow(ctx, w, trial, downstream)
	if ctx.Err() != nil {
		return done, ctx.Err()
	}
	for _, node := range nodes {
		if !node.IsStored() {
			done.Tables = append(done.Tables, Effect{Table: node.String(), Note: "gets the changes to " + node.Flows[0].From.String()})
			continue
		}
		effects, err := effectsOn(ctx, trial, node, before[node])
		if err != nil {
			return done, err
		}
		effects[0].Note = notes[node]
		done.Tables = append(done.Tables, effects...)
	}
	return done, nil
}

// follow brings the tables that are made from others up to date, as a sync does. It says why one is rebuilt, or cannot follow.
func follow(ctx context.Context, w *generic.Workspace, env *flow.Env, downstream []*pipeline.Flow) map[*pipeline.Node]string {
	flows := env.Graph.Flows(func(f *pipeline.Flow) bool {
		return f.IsEnabled() && f.Kind != templates.Load && f.Kind != templates.Deliver && hasAny(downstream, f.Node.Flows...)
	})
	notes := map[*pipeline.Node]string{}
	for i, outcome := range w.Rehearse(ctx, env, flows, nil) {
		switch f := flows[i]; {
		case outcome.Status == generic.Failed || outcome.Status == generic.Skipped:
			notes[f.Node] = "cannot follow: " + outcome.Error
		case outcome.Technique == flow.Full && f.Refine != nil && notes[f.Node] == "":
			notes[f.Node] = "is rebuilt, since " + outcome.Reason
		}
	}
	return notes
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
