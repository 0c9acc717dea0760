package ops

import (
	"context"
	"encoding/json"
	"errors"

	"ingest/controltable"
	"ingest/generic"
	"ingest/internal/lake"
	"ingest/internal/pipeline/flow"
	"ingest/internal/workspace"
)

// trialBranch is a branch in a temporary folder, synced once.
type trialBranch struct {
	dir       string
	remove    func()
	workspace *generic.Workspace
	env       *flow.Env
	// failures has the error of each table that could not be built.
	failures map[string]string
}

// startTrial syncs a copy of the definitions in a folder, after a proposal.
func startTrial(ctx context.Context, w *generic.Workspace, env *flow.Env, from string, branch workspace.Branch,
	proposal controltable.Proposal,
) (*trialBranch, error) {
	shared, err := w.SharedFolder(env.Graph.Metadata.Settings.SparkShared) // where a cluster can write
	if err != nil {
		return nil, err
	}
	t := &trialBranch{failures: map[string]string{}}
	if t.dir, t.remove, err = lake.TempFolder(shared); err != nil {
		return nil, err
	}
	if err = copyAsBranch(ctx, from, t.dir, branch); err == nil {
		err = t.sync(ctx, w.Config(), proposal)
	}
	if err != nil {
		t.close()
		return nil, err
	}
	return t, nil
}

func (t *trialBranch) sync(ctx context.Context, like workspace.Config, proposal controltable.Proposal) (err error) {
	if t.workspace, err = generic.Open(generic.Config{Dir: t.dir, Env: like.Env, MemoryLimit: like.MemoryLimit}); err != nil {
		return err
	}
	if err := t.enact(ctx, proposal); err != nil {
		return err
	}
	result, err := t.workspace.Sync(ctx, generic.SyncOptions{})
	if err != nil {
		return err
	}
	for _, f := range result.Flows {
		if f.Status == generic.Failed || f.Status == generic.Skipped {
			t.failures[f.Target] = f.Error
		}
	}
	t.env, err = t.workspace.Current(ctx)
	return err
}

// enact does what controltable.Preview foretells.
func (t *trialBranch) enact(ctx context.Context, proposal controltable.Proposal) error {
	control, err := t.workspace.Control()
	if err != nil {
		return err
	}
	_, err = control.Apply(ctx, workspace.Actor(), proposal.Force)
	for _, fields := range proposal.Rows {
		var name string
		_ = json.Unmarshal(fields["name"], &name) // the preview has checked it
		if err == nil {
			err = control.Update(ctx, workspace.Actor(), name, fields)
		}
		if errors.Is(err, controltable.ErrNotFound) {
			err = control.InsertFields(ctx, workspace.Actor(), fields)
		}
	}
	return err
}

func (t *trialBranch) close() {
	if t == nil {
		return
	}
	if t.workspace != nil {
		_ = t.workspace.Close() // nothing in it is kept
	}
	t.remove()
}
