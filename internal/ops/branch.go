package ops

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"ingest/controltable"
	"ingest/generic"
	"ingest/internal/lake/storage"
	"ingest/internal/metadata/controldb"
	"ingest/internal/pipeline"
	"ingest/internal/pipeline/flow"
	"ingest/internal/workspace"
)

// ErrBranchFolder marks a folder in which no branch can be made.
var ErrBranchFolder = errors.New("no branch was made")

// baselineDir, in a branch with a sample, has the parent's metadata as it was, so that a diff can run that on the sample too.
const baselineDir = ".baseline"

// MakeBranch makes a branch in a new or empty folder, where it appears whole or not at all. It opens none of the lake's tables.
func MakeBranch(ctx context.Context, w *generic.Workspace, to string, sample int64) (warnings []string, err error) {
	if branch := w.Branch(); branch != nil {
		return nil, fmt.Errorf("%w: this is a branch already; make another from its parent, %s", ErrBranchFolder, branch.Parent)
	}
	outcome, err := controltable.Preview(ctx, w.Config().Dir, controltable.Proposal{Env: w.Config().Env})
	if err != nil {
		return nil, err
	}
	env, err := w.Env(ctx, outcome.After)
	if err != nil {
		return nil, err
	}
	branch := branchOf(ctx, env, outcome.Before, outcome.After)
	branch.Sample = sample
	if err := checkBranchFolder(env, branch, to); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(filepath.Dir(to), 0o777); err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp(filepath.Dir(to), "."+filepath.Base(to)+".partial-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	if err = copyAsBranch(ctx, env.Dir, dir, branch); err == nil && sample > 0 {
		err = copyAsBranch(ctx, dir, filepath.Join(dir, baselineDir), branch)
	}
	if err != nil {
		return nil, err
	}
	if err := w.RecordBranch(ctx, to); err != nil {
		warnings = []string{"ingest forget will not find this branch, which then keeps erased records until it is next used: " + err.Error()}
	}
	_ = os.Remove(to) // it is empty, if it is there
	return warnings, storage.NewFolder(filepath.Dir(to)).Import(ctx, dir, filepath.Base(to))
}

// branchOf describes a branch of a workspace. The sources of the given streams are the parent's.
func branchOf(ctx context.Context, env *flow.Env, parents ...*controltable.Metadata) workspace.Branch {
	metadata := env.Graph.Metadata
	branch := workspace.Branch{Lake: cmp.Or(metadata.Settings.Lake, "lake"), Env: metadata.Environment}
	branch.Parent = env.Dir
	for _, streams := range parents {
		graph := pipeline.Builder{Dir: env.Dir, Parser: env.Parser, Secrets: env.Secrets}.Build(ctx, streams)
		for _, f := range graph.Flows(func(f *pipeline.Flow) bool { return f.Load != nil }) {
			if landing, isFiles := f.Landing(); isFiles && !slices.Contains(branch.Landings, landing) {
				branch.Landings = append(branch.Landings, landing)
			}
		}
	}
	return branch
}

// checkBranchFolder keeps a branch out of the folders in which the parent would take its files for its own.
func checkBranchFolder(env *flow.Env, branch workspace.Branch, to string) error {
	var why string
	switch entries, err := os.ReadDir(to); {
	case len(entries) > 0 || err != nil && !os.IsNotExist(err):
		why = "exists"
	case pipeline.FolderAt(env.Lake.Store().Locate("")).Holds(to):
		why = "is in the lake"
	case pipeline.FolderAt(filepath.Join(env.Dir, "metadata")).Holds(to):
		why = "is in the metadata folder"
	case slices.ContainsFunc(branch.Landings, func(l pipeline.Landing) bool { return l.Holds(to) }):
		why = "is in a stream's source"
	default:
		return nil
	}
	return fmt.Errorf("%w: %s %s; name another folder", ErrBranchFolder, to, why)
}

// copyAsBranch copies a workspace's definitions, without its tokens and its event log.
func copyAsBranch(ctx context.Context, from, to string, branch workspace.Branch) error {
	folder := storage.NewFolder(to)
	if err := branch.Write(ctx, to); err != nil {
		return err
	}
	if err := errors.Join(copyControl(ctx, from, folder), copyYAML(ctx, from, folder)); err != nil {
		return err
	}
	return controldb.KeepDefinitions(ctx, to)
}
