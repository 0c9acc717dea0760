package workspace

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"ingest/internal/lake"
	"ingest/internal/lake/storage"
	"ingest/internal/pipeline"
	"ingest/internal/pipeline/flow"
)

// branchFile is what makes a workspace a branch.
const branchFile = "ingest-branch.json"

const (
	branchFormat = 1
	// ownLake is the folder of a branch's own tables, whatever the `lake` setting says.
	ownLake = "lake"
)

// Branch is the content of branchFile. It never changes.
type Branch struct {
	Format int `json:"format"`
	pipeline.Branch
	// Lake is the parent's `lake` setting, with its secrets not filled in, and Env the environment that gave it.
	Lake string `json:"lake"`
	Env  string `json:"env,omitempty"`
}

// ReadBranch returns nil for a folder that is no branch.
func ReadBranch(dir string) (*Branch, error) {
	path := filepath.Join(dir, branchFile)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	var branch Branch
	err = json.Unmarshal(data, &branch)
	switch {
	case branch.Format > branchFormat:
		return nil, fmt.Errorf("%s was written by a newer ingest (format %d; this one reads up to %d); upgrade ingest",
			path, branch.Format, branchFormat)
	case err != nil || branch.Format < 1 || branch.Lake == "" || !filepath.IsAbs(branch.Parent):
		return nil, fmt.Errorf("%s is damaged; make the branch again with ingest branch", path)
	}
	return &branch, nil
}

// Write makes a folder the branch.
func (b Branch) Write(ctx context.Context, dir string) error {
	b.Format = branchFormat
	data, err := json.MarshalIndent(b, "", "  ")
	if err != nil {
		return err
	}
	return storage.NewFolder(dir).Create(ctx, branchFile, append(data, '\n'))
}

// Branch returns what makes the workspace a branch, or nil.
func (r *Resources) Branch() *Branch { return r.branch }

// parentLake opens the parent's lake. Files from a bucket are kept in the branch's folder.
func (r *Resources) parentLake(shared string) (*lake.Lake, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.parent != nil {
		return r.parent, nil
	}
	if _, err := os.Stat(r.branch.Parent); err != nil && !storage.IsBucketURL(r.branch.Lake) {
		return nil, fmt.Errorf("this is a branch, and its parent cannot be reached: %w", err)
	}
	store, err := r.store(r.branch.Lake, r.branch.Parent, shared)
	if err != nil {
		return nil, fmt.Errorf("the parent's %w", err)
	}
	r.parent = lake.NewParent(store)
	return r.parent, nil
}

// layOverParent gives a branch's Env the parent's tables, but for those that the branch builds.
func (r *Resources) layOverParent(ctx context.Context, env *flow.Env) error {
	parent, err := r.parentLake(env.Graph.Metadata.Settings.SparkShared)
	if err != nil {
		return err
	}
	if _, err := r.followErasure(ctx, parent); err != nil {
		return err
	}
	own, err := env.Graph.Divide(ctx, parent)
	if err != nil {
		return fmt.Errorf("the parent's lake: %w", err)
	}
	if r.config.ReadOnly { // as in any workspace, an edit shows once it is synced
		for name := range own {
			head, err := env.Lake.Open(ctx, name)
			own[name] = err != nil || head.Batch > 0
		}
	}
	env.Lake = env.Lake.Over(parent, own)
	return nil
}

// dropTakenBack deletes a branch's tables that it reads from the parent again.
func (r *Resources) dropTakenBack(ctx context.Context, env *flow.Env) error {
	own := env.Lake.Alone()
	names, err := own.Names(ctx, lake.Bronze, lake.Silver, lake.Gold)
	names = slices.DeleteFunc(names, env.Lake.Owns)
	if err != nil || len(names) == 0 || len(env.Graph.Problems()) > 0 { // a typo must not cost a table that took long to build
		return err
	}
	busy, unlock, err := r.Lock(ctx, names, false)
	if err != nil {
		return err
	}
	defer unlock()
	for _, name := range names {
		if !busy[name] {
			err = errors.Join(err, own.Drop(ctx, name))
		}
	}
	return err
}

// ParentRevision changes when a service in a branch must call Env again: at once after an erasure in the parent,
// and each minute, since the parent's streams may have been edited. Outside a branch it is empty.
func (r *Resources) ParentRevision(ctx context.Context) (string, error) {
	r.mu.Lock()
	parent := r.parent
	r.mu.Unlock()
	if parent == nil {
		return "", nil
	}
	erasure, err := r.followErasure(ctx, parent)
	return fmt.Sprint(erasure, time.Since(r.opened).Truncate(time.Minute)), err
}
