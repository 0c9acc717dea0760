package workspace

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"ingest/internal/fault"
	"ingest/internal/lake"
	"ingest/internal/pipeline"
	"ingest/internal/pipeline/flow"
	"ingest/internal/workspace/eventlog"
)

// Rename carries out the streams' renamed_from, and returns what it did. Held has the cause for each flow that must not run.
//
// The control table's history goes first, then the progress of every group, and the renamed groups move last.
// So whatever is left to do after a kill shows by what is still under the former name.
func (r *Resources) Rename(ctx context.Context, env *flow.Env, actor string, wait bool) (done []string, held map[*pipeline.Flow]error) {
	if env.Graph.Branch != nil { // the former tables are the parent's
		return nil, nil
	}
	// Its Env will show the lake as it is going to be, and that is not for flows to see.
	renaming := flow.FindRenames(ctx, env.Fresh())
	if len(renaming.Pending) > 0 {
		var err error
		renaming, done, err = r.renameLocked(ctx, env, renaming, actor, wait)
		for _, rename := range renaming.Pending {
			if err != nil {
				renaming.Refused[rename] = fmt.Errorf("%s is not yet renamed to %s: %w", rename.Stream.RenamedFrom, rename.Stream.Name, err)
			}
		}
	}
	held = map[*pipeline.Flow]error{}
	for rename, cause := range renaming.Refused {
		for _, f := range env.Graph.FlowsOf(rename.Stream.Name) {
			held[f] = cause
		}
	}
	return done, held
}

// renameLocked returns the renames as it found them once it had their tables.
func (r *Resources) renameLocked(
	ctx context.Context, env *flow.Env, seen *flow.Renaming, actor string, wait bool,
) (renaming *flow.Renaming, done []string, err error) {
	touched := map[lake.Name]bool{}
	for _, step := range seen.Steps() {
		touched[step.Former.Name], touched[step.Node.Name] = true, true
		for _, reader := range step.Node.Readers {
			touched[reader.Node.Name] = true
		}
	}
	unlock, err := r.LockAll(ctx, slices.Collect(maps.Keys(touched)), wait)
	if err != nil {
		return seen, nil, err
	}
	defer unlock()
	renaming = flow.FindRenames(ctx, env.Fresh())
	run, err := r.StartRun(env.Fresh(), "rename", actor, true)
	if err != nil || len(renaming.Pending) == 0 {
		return renaming, nil, err
	}
	if err = r.passOnHistory(ctx, renaming); err == nil {
		err = run.rename(ctx, renaming, touched)
	}
	if err != nil {
		_ = run.Finish(eventlog.Failed) // the flows report it
		return renaming, nil, err
	}
	for _, rename := range renaming.Pending {
		rename.Settled.Store(true)
		message := fmt.Sprintf("renamed %s to %s, with its tables, progress and history", rename.Stream.RenamedFrom, rename.Stream.Name)
		run.Event(eventlog.Event{Stream: rename.Stream.Name, Level: eventlog.Info, Kind: "rename", Message: message + ", by " + actor})
		done = append(done, message)
	}
	_ = run.Finish(eventlog.OK) // the sync that follows says so if the log cannot be written
	return renaming, done, nil
}

func (r *Resources) passOnHistory(ctx context.Context, renaming *flow.Renaming) error {
	control, err := r.Control()
	if err != nil {
		return err
	}
	events, err := r.Events()
	if err != nil {
		return err
	}
	for _, rename := range renaming.Pending {
		from, to := rename.Stream.RenamedFrom, rename.Stream.Name
		if err := events.Rename(ctx, from, to, rename.Tables()); err != nil {
			return err
		}
		if err := control.PassOn(ctx, from, to); err != nil {
			return err
		}
	}
	return nil
}

func (r *Run) rename(ctx context.Context, renaming *flow.Renaming, touched map[lake.Name]bool) error {
	if err := renaming.Foresee(ctx); err != nil {
		return err
	}
	for _, step := range renaming.Steps() {
		if step.FormerID() == step.ID() {
			continue
		}
		if err := r.env.Lake.NoteRename(ctx, step.FormerStep, step.Step); err != nil {
			return err
		}
	}
	// Also the groups of streams that are disabled or gone: they may come back.
	groups, err := r.env.Lake.Names(ctx, lake.Sinks, lake.Gold, lake.Silver, lake.Bronze)
	if err != nil {
		return err
	}
	for _, name := range groups {
		err := r.Transact(ctx, &pipeline.Node{Name: name}, func(tx *lake.Tx) error {
			renaming.Carry(ctx, tx)
			_, _, err := r.Commit(ctx, tx, "RENAME")
			return err
		})
		if err != nil && (touched[name] || fault.IsTransient(err) || ctx.Err() != nil) { // damage elsewhere must not hold the rename
			return err
		}
	}
	for _, step := range renaming.Steps() {
		err := r.Transact(ctx, step.Former, func(tx *lake.Tx) error {
			if !flow.Owns(step, tx.Base()) {
				return nil
			}
			defer r.env.Forget(step.Former)
			return tx.Base().Move(ctx, step.Node.Name, step.Node.Quarantine)
		})
		if err != nil {
			return err
		}
	}
	return nil
}
