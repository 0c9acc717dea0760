package ops

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"ingest/internal/lake"
	"ingest/internal/lake/storage"
	"ingest/internal/metadata/controldb"
	"ingest/internal/pipeline"
	"ingest/internal/pipeline/flow"
	"ingest/internal/workspace"
)

// Backup copies a workspace that may be in use into a new folder, which appears whole or not at all.
func Backup(ctx context.Context, env *flow.Env, to string) (lake.Copied, error) {
	if _, err := os.Lstat(to); err == nil {
		return lake.Copied{}, fmt.Errorf("%s exists; name a new folder", to)
	}
	for tables := env.Lake; tables != nil; tables = tables.Parent() {
		if pipeline.FolderAt(tables.Store().Locate("")).Holds(to) {
			return lake.Copied{}, fmt.Errorf("%s is in the lake; name a folder outside it", to)
		}
	}
	if err := os.MkdirAll(filepath.Dir(to), 0o777); err != nil {
		return lake.Copied{}, err
	}
	dir, err := os.MkdirTemp(filepath.Dir(to), "."+filepath.Base(to)+".partial-")
	if err != nil {
		return lake.Copied{}, err
	}
	defer os.RemoveAll(dir)
	folder := storage.NewFolder(dir)
	tables := lake.New(storage.NewFolder(folder.Locate("lake")))
	copied, err := env.Lake.CopyTo(ctx, tables)
	if err := errors.Join(err, tables.Close()); err != nil {
		return copied, err
	}
	// The streams come last, so that they describe every table in the copy.
	if err := errors.Join(copyControl(ctx, env.Dir, folder), copyYAML(ctx, env.Dir, folder)); err != nil {
		return copied, err
	}
	// A copy of a branch is a branch too, or it would read the parent's sources and write to its targets.
	branch, err := workspace.ReadBranch(env.Dir)
	if branch != nil {
		err = branch.Write(ctx, dir)
	}
	if err != nil {
		return copied, err
	}
	return copied, storage.NewFolder(filepath.Dir(to)).Import(ctx, dir, filepath.Base(to))
}

func copyControl(ctx context.Context, dir string, to *storage.Folder) error {
	temp := to.Locate(".control.tmp")
	if err := controldb.Copy(ctx, dir, temp); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return to.Import(ctx, temp, controldb.FileName)
}

func copyYAML(ctx context.Context, dir string, to storage.Store) error {
	from := storage.NewFolder(dir)
	files, err := from.Walk(ctx, "metadata")
	if err != nil {
		return err
	}
	for _, file := range append(files, storage.Object{Key: "metadata.yaml"}, storage.Object{Key: "metadata.yml"}) {
		if !slices.Contains([]string{".yaml", ".yml", ".sql"}, strings.ToLower(filepath.Ext(file.Key))) {
			continue
		}
		text, err := from.Get(ctx, file.Key)
		if err == nil {
			err = to.Create(ctx, file.Key, text)
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}
