package testkit

import (
	"context"
	"errors"
	"os"
	"slices"
	"testing"

	"ingest/generic"
	"ingest/internal/engine"
	"ingest/internal/lake/storage"
	"ingest/internal/ops"
	"ingest/internal/ops/catalog"
	"ingest/internal/workspace"
	"ingest/quarantine"
)

func open(t *testing.T, dir string, wrap func(storage.Store) storage.Store) *generic.Workspace {
	t.Helper()
	resources, err := workspace.Open(workspace.Config{Dir: dir, WrapStore: wrap})
	if err != nil {
		t.Fatal(err)
	}
	return &generic.Workspace{Resources: resources}
}

// perform does what a step's command does.
func perform(ctx context.Context, w *generic.Workspace, step Step) error {
	switch step.Args[0] {
	case "quarantine":
		_, err := quarantine.Replay(ctx, w, quarantine.Request{Name: step.Args[2]})
		return err
	case "maintain":
		env, _, err := w.Preview(ctx)
		if err != nil {
			return err
		}
		groups, err := ops.Groups(ctx, env, nil)
		if err != nil {
			return err
		}
		results, err := ops.Maintain(ctx, w, env, workspace.Upkeep{Groups: groups})
		for _, result := range results {
			err = errors.Join(err, result.Err)
		}
		return err
	}
	result, err := w.Sync(ctx, generic.SyncOptions{
		FullRefresh: slices.Contains(step.Args, "--full-refresh"), Reread: slices.Contains(step.Args, "--reread"),
	})
	if err != nil {
		return err
	}
	for _, flow := range result.Flows {
		if flow.Status != generic.OK {
			err = errors.Join(err, errors.New(flow.Target+": "+flow.Error))
		}
	}
	return err
}

func attempt(t *testing.T, dir string, step Step, wrap func(storage.Store) storage.Store) error {
	w := open(t, dir, wrap)
	defer w.Close()
	return perform(t.Context(), w, step)
}

// finish runs a step without faults, as the next process would, and checks every table.
func finish(t *testing.T, dir string, step Step, after string) {
	t.Helper()
	finishWith(t, dir, step, step.Check(dir), after)
}

// finishWith is finish with a query that names the tables which are wrong.
func finishWith(t *testing.T, dir string, step Step, check, after string) {
	t.Helper()
	ctx, w := t.Context(), open(t, dir, nil)
	defer w.Close()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatalf("%s, after %s: %v", step.Name, after, err)
		}
	}
	must(perform(ctx, w, step))
	env, _, err := w.Preview(ctx)
	must(err)
	session := catalog.NewQuerySession(env)
	defer session.Close()
	result, err := session.Prepare(ctx, check, catalog.AsOf{})
	must(err)
	must(result.Each(ctx, func(row engine.Row) error { return errors.New(row[0].String + " is wrong") }))
	groups, err := ops.Groups(ctx, env, nil)
	must(err)
	for _, group := range groups {
		for _, problem := range ops.Verify(ctx, env, group, false).Problems {
			must(errors.New(group.String() + ": " + problem))
		}
	}
}

// faultDistance is the distance between the faults that a sampled run tries.
const faultDistance = 17

func copyOf(t *testing.T, dir string) string {
	t.Helper()
	copied := t.TempDir()
	if err := os.CopyFS(copied, os.DirFS(dir)); err != nil {
		t.Fatal(err)
	}
	return copied
}

// eachStep runs a test on each step of the scenario, with the workspace as it is just before the command.
func eachStep(t *testing.T, test func(t *testing.T, before string, step Step)) {
	dir := t.TempDir()
	for _, step := range Scenario(12) {
		step.Prepare(t, dir)
		before := copyOf(t, dir)
		t.Run(step.Name, func(t *testing.T) {
			t.Parallel()
			test(t, before, step)
		})
		finish(t, dir, step, "no fault")
	}
}
