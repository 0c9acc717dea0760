package delta

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"reflect"
	"strings"
)

// erasedFolder takes the place of a deleted file's partition in its path.
const erasedFolder = "erased/"

// Redact takes out of the log, up to a version, all that tells of the rows of files which are gone: their statistics and
// their partitions. Every version keeps its number and its identity. It also takes out the parameters of the commits
// that another engine than own made, such as the condition of a DELETE, and that engine's summaries of the log.
func (l Log) Redact(ctx context.Context, through int64, own string, isGone func(key string) bool) error {
	// The log must give the same table at every moment, so a file is removed under both its paths before it is added under the new one.
	for _, keepsOldRemoves := range []bool{true, false} {
		r := &redaction{own: own, isGone: isGone, keepsOldRemoves: keepsOldRemoves}
		if err := l.rewrite(ctx, through, r.apply); err != nil || !r.isPartial {
			return err
		}
	}
	return nil
}

// rewrite changes entries and checkpoints, oldest first.
func (l Log) rewrite(ctx context.Context, through int64, change func([]Action) []Action) error {
	found, err := l.list(ctx)
	if err != nil {
		return err
	}
	for _, name := range found.names {
		version, ok := VersionOf(strings.TrimPrefix(name, "."))
		switch isCheckpoint := strings.Contains(name, ".checkpoint."); {
		case !ok || version > through:
		case name[20:] == ".json":
			err = l.rewriteFile(ctx, name, decodeEntry, encodeEntry, change)
		case isCheckpoint && path.Ext(name) == ".parquet":
			err = l.rewriteFile(ctx, name, decodeCheckpoint, encodeCheckpoint, change)
		case !isCheckpoint || path.Ext(name) == ".crc":
			err = l.Store.Delete(ctx, l.key(name))
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) { // vacuum may have trimmed it meanwhile
			return err
		}
	}
	return nil
}

func (l Log) rewriteFile(ctx context.Context, name string, decode func([]byte) ([]Action, error), encode func([]Action) ([]byte, error),
	change func([]Action) []Action,
) error {
	data, err := l.Store.Get(ctx, l.key(name))
	if err != nil {
		return err
	}
	actions, err := decode(data)
	if err != nil {
		return fmt.Errorf("%s is damaged (%w); restore it from a backup", l.Store.Locate(l.key(name)), err)
	}
	changed := change(actions)
	if reflect.DeepEqual(changed, actions) {
		return nil
	}
	if data, err = encode(changed); err != nil {
		return err
	}
	return l.Store.Put(ctx, l.key(name), data)
}

// redaction is one pass over a log.
type redaction struct {
	own             string
	isGone          func(key string) bool
	keepsOldRemoves bool
	// isPartial is set once it has left something to the next pass.
	isPartial bool
}

func (r *redaction) apply(actions []Action) (redacted []Action) {
	removed := map[string]bool{}
	for _, action := range actions {
		switch {
		case action == Action{}:
			continue
		case action.CommitInfo != nil && action.CommitInfo.EngineInfo != r.own:
			action.CommitInfo = new(*action.CommitInfo)
			action.CommitInfo.Parameters = map[string]string{}
		case action.Add != nil:
			action.Add = r.added(*action.Add)
		case action.CDC != nil:
			action.CDC = r.added(*action.CDC)
		case action.Remove != nil && r.isGone(action.Remove.File().Key()):
			file := action.Remove.File().redacted()
			if file.Path != action.Remove.Path && r.keepsOldRemoves {
				redacted, r.isPartial = append(redacted, action), true
			}
			if removed[file.Path] {
				continue
			}
			action.Remove, removed[file.Path] = new(*action.Remove), true
			action.Remove.Path, action.Remove.PartitionValues, action.Remove.Stats = file.Path, file.PartitionValues, file.Stats
		}
		redacted = append(redacted, action)
	}
	return redacted
}

func (r *redaction) added(file File) *File {
	if !r.isGone(file.Key()) {
		return &file
	}
	redacted := file.redacted()
	if redacted.Path != file.Path && r.keepsOldRemoves {
		r.isPartial = true
		return &file
	}
	return &redacted
}

func (f File) redacted() File {
	if f.Stats != "" {
		stats, _ := json.Marshal(Stats{NumRecords: f.StoredRows()})
		f.Stats = string(stats)
	}
	if strings.Contains(f.Key(), "=") { // another engine's remove may have the partition in its path alone
		f.Path = erasedFolder + path.Base(f.Path)
	}
	if columns := f.PartitionValues; len(columns) > 0 {
		f.PartitionValues = map[string]*string{}
		for column := range columns {
			f.PartitionValues[column] = nil
		}
	}
	return f
}
