package workspace

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/zeebo/xxh3"

	"ingest/internal/lake"
	"ingest/internal/lake/storage"
	"ingest/internal/metadata/controldb"
	"ingest/internal/pipeline/flow"
)

// What is erased from a lake must not live on in its branches. A branch holds nothing that it cannot build again, so it discards it all.

const (
	// branchList, in the parent's folder, has a file with the path of each branch.
	branchList = storage.WorkDir + "/branches"
	// seenErasure, in a branch's folder, has the parent's lake.Erasure as of which its tables were built.
	seenErasure = ownLake + "/_ingest/parent_erasure"
)

// RecordBranch lets ForgetInBranches find a branch of this workspace.
func (r *Resources) RecordBranch(ctx context.Context, dir string) error {
	if err := makeWorkDir(filepath.Join(r.config.Dir, storage.WorkDir)); err != nil {
		return err
	}
	return storage.NewFolder(r.config.Dir).Put(ctx, fmt.Sprintf("%s/%016x", branchList, xxh3.HashString(dir)), []byte(dir))
}

// ForgetInBranches is called when an erasure is complete. The recorded branches discard their tables now, and it returns
// their folders. Any other branch does so before it next shows anything.
func (r *Resources) ForgetInBranches(ctx context.Context, env *flow.Env) (cleaned []string, err error) {
	if err := env.Lake.NoteErasure(ctx); err != nil {
		return nil, err
	}
	home := storage.NewFolder(r.config.Dir)
	records, err := home.Walk(ctx, branchList)
	for _, record := range records {
		dir, failure := home.Get(ctx, record.Key)
		var branch *Branch
		if failure == nil {
			branch, failure = ReadBranch(string(dir))
		}
		if branch != nil && isSameFile(branch.Parent, r.config.Dir) { // else it is gone, and its folder may be another's by now
			failure = discardBuilt(ctx, string(dir))
			cleaned = append(cleaned, string(dir))
		}
		if failure != nil {
			err = errors.Join(err, fmt.Errorf("the branch %s may still hold the records; delete it: %w", dir, failure))
		}
	}
	return cleaned, err
}

func isSameFile(a, b string) bool {
	first, _ := os.Stat(a) // SameFile is false for nil
	second, _ := os.Stat(b)
	return os.SameFile(first, second)
}

// followErasure discards what the branch built before the parent's last erasure, and returns that erasure.
func (r *Resources) followErasure(ctx context.Context, parent *lake.Lake) (string, error) {
	erasure, err := parent.Erasure(ctx)
	if err != nil {
		return "", fmt.Errorf("the parent's lake: %w", err)
	}
	home := storage.NewFolder(r.config.Dir)
	seen, err := home.Get(ctx, seenErasure)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", err
	}
	if string(seen) == erasure {
		return erasure, nil
	}
	if err := discardBuilt(ctx, r.config.Dir); err != nil {
		return "", fmt.Errorf("records were erased from the parent, and this branch cannot discard its tables: %w", err)
	}
	return erasure, home.Put(ctx, seenErasure, []byte(erasure))
}

// discardBuilt deletes a branch's tables, its copies of the parent's files, and its event log, whose errors may quote records.
// Scratch folders stay, for the runs that have them open; those of dead runs are swept by the next.
func discardBuilt(ctx context.Context, dir string) (err error) {
	for _, folder := range []string{lake.Bronze, lake.Silver, lake.Gold, lake.Quarantine} {
		err = errors.Join(err, os.RemoveAll(filepath.Join(dir, ownLake, folder)))
	}
	for _, scratch := range []string{ownLake, storage.WorkDir} {
		lake.New(storage.NewFolder(filepath.Join(dir, scratch))).SweepScratch()
	}
	err = errors.Join(err, os.RemoveAll(filepath.Join(dir, storage.WorkDir, "cache")))
	return errors.Join(err, controldb.KeepDefinitions(ctx, dir, "tokens"))
}
