package delta

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"strconv"
	"strings"
	"time"

	"ingest/internal/lake/storage"
)

// Latest asks for the newest version.
const Latest int64 = -1

// Log is one table's _delta_log.
type Log struct {
	Store storage.Store
	// Root is the key of the table's folder.
	Root string
	// OthersVacuum is set for a table outside the lake, whose checkpoints must keep every tombstone until it expires.
	OthersVacuum bool
}

func (l Log) key(name string) string { return path.Join(l.Root, "_delta_log", name) }

func (l Log) entryKey(version int64) string { return l.key(fmt.Sprintf("%020d.json", version)) }

// Entry reads one version's actions. A missing one gives an error that matches fs.ErrNotExist.
func (l Log) Entry(ctx context.Context, version int64) ([]Action, error) {
	data, err := l.Store.Get(ctx, l.entryKey(version))
	if err != nil {
		return nil, err
	}
	return l.decode(version, data)
}

// Heading is Entry for a caller that wants only the commitInfo. Where that comes first, the other actions are left out.
func (l Log) Heading(ctx context.Context, version int64) ([]Action, error) {
	data, err := l.Store.Get(ctx, l.entryKey(version))
	if err != nil {
		return nil, err
	}
	isWhole := bytes.HasSuffix(data, []byte("}\n"))
	if isWhole && bytes.HasPrefix(data, []byte(`{"commitInfo":`)) {
		data, _, _ = bytes.Cut(data, []byte("\n"))
	}
	return l.decode(version, data)
}

func (l Log) decode(version int64, data []byte) ([]Action, error) {
	actions, err := decodeEntry(data)
	if err != nil {
		return nil, fmt.Errorf("%s is damaged (%w); restore it from a backup", l.Store.Locate(l.entryKey(version)), err)
	}
	return actions, nil
}

// Commit writes a version. If another writer has it, the error matches fs.ErrExist.
// Writing the same actions again succeeds, so a commit whose outcome is unknown can be repeated.
func (l Log) Commit(ctx context.Context, version int64, actions []Action) error {
	data, err := encodeEntry(actions)
	if err != nil {
		return err
	}
	err = l.Store.Create(ctx, l.entryKey(version), data)
	if !errors.Is(err, fs.ErrExist) {
		return err
	}
	existing, readErr := l.Store.Get(ctx, l.entryKey(version))
	if readErr != nil || bytes.Equal(existing, data) {
		return readErr
	}
	return err
}

// Snapshot loads a version, or Latest.
func (l Log) Snapshot(ctx context.Context, version int64) (*Snapshot, error) {
	// Listing is slow when the log is long, so first try without.
	if start, err := l.hintedStart(ctx, version); err == nil {
		if snapshot, err := l.Advance(ctx, start, version); err == nil && snapshot.Version >= 0 {
			return snapshot, nil
		}
	}
	return l.snapshotByListing(ctx, version)
}

// Advance reads the entries after a snapshot, up to a version or Latest.
func (l Log) Advance(ctx context.Context, from *Snapshot, version int64) (*Snapshot, error) {
	snapshot := from
	for version == Latest || snapshot.Version < version {
		actions, err := l.Entry(ctx, snapshot.Version+1)
		if version == Latest && errors.Is(err, fs.ErrNotExist) {
			break
		}
		if err != nil {
			return nil, err
		}
		if snapshot == from {
			snapshot = from.clone()
		}
		snapshot.apply(actions)
		snapshot.Version++
	}
	return snapshot, nil
}

// listing is what the log's folder holds.
type listing struct {
	oldest, newest int64
	checkpoints    []checkpointHint
	names          []string
}

// VersionOf returns the version of an entry or a checkpoint, by its name in the log's folder.
func VersionOf(name string) (int64, bool) {
	digits, _, _ := strings.Cut(name, ".")
	version, err := strconv.ParseInt(digits, 10, 64)
	return version, err == nil && len(digits) == 20
}

func (l Log) list(ctx context.Context) (listing, error) {
	names, err := l.Store.List(ctx, l.key(""))
	found := listing{oldest: -1, newest: -1, names: names}
	for _, name := range names {
		version, ok := VersionOf(name)
		if !ok {
			continue
		}
		if hint, ok := parseCheckpointName(version, name); ok {
			found.checkpoints = append(found.checkpoints, hint)
		} else if name[20:] == ".json" {
			found.newest = version
			if found.oldest < 0 {
				found.oldest = version
			}
		}
	}
	return found, err
}

func (l Log) snapshotByListing(ctx context.Context, version int64) (*Snapshot, error) {
	where := l.Store.Locate(l.Root)
	found, err := l.list(ctx)
	switch {
	case err != nil:
		return nil, err
	case found.newest < 0:
		return nil, fmt.Errorf("%s: %w", where, ErrNoTable)
	case version == Latest:
		version = found.newest
	case version > found.newest:
		return nil, fmt.Errorf("%s has no version %d; its newest is %d", where, version, found.newest)
	}
	start, damage := Empty(), error(nil)
	for i := len(found.checkpoints) - 1; i >= 0 && start.Version < 0; i-- {
		if hint := found.checkpoints[i]; hint.Version <= version {
			if snapshot, err := l.readCheckpoint(ctx, hint); err == nil {
				start = snapshot
			} else {
				damage = errors.Join(damage, err)
			}
		}
	}
	snapshot, err := l.Advance(ctx, start, version)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, errors.Join(fmt.Errorf("version %d of %s cannot be read, because part of its log was cleaned up or lost: %w",
			version, where, err), damage)
	}
	return snapshot, err
}

// Time returns when a version was committed.
func (l Log) Time(ctx context.Context, version int64) (time.Time, error) {
	actions, err := l.Entry(ctx, version)
	if err != nil {
		return time.Time{}, err
	}
	for _, action := range actions {
		if action.CommitInfo != nil && action.CommitInfo.Timestamp > 0 {
			return time.UnixMilli(action.CommitInfo.Timestamp), nil
		}
	}
	object, err := l.Store.Stat(ctx, l.entryKey(version))
	return object.Modified, err
}

// VersionAt returns the version that was current at a time, or -1 if the log starts later.
func (l Log) VersionAt(ctx context.Context, at time.Time) (int64, error) {
	found, err := l.list(ctx)
	answer := int64(-1)
	for low, high := max(found.oldest, 0), found.newest; err == nil && low <= high; {
		middle := (low + high) / 2
		var committed time.Time
		committed, err = l.Time(ctx, middle)
		if committed.After(at) {
			high = middle - 1
		} else {
			answer, low = middle, middle+1
		}
	}
	return answer, err
}

// Trim deletes the part of the log that no version from keep on needs, and returns how many files that was.
func (l Log) Trim(ctx context.Context, keep int64) (int, error) {
	found, err := l.list(ctx)
	if err != nil {
		return 0, err
	}
	var base checkpointHint
	for _, hint := range found.checkpoints {
		if hint.Version <= keep {
			base = hint
		}
	}
	if base.Version <= found.oldest {
		return 0, nil
	}
	// It becomes the only record of the older versions, so it must be sound.
	if _, err := l.readCheckpoint(ctx, base); err != nil {
		return 0, err
	}
	deleted := 0
	for _, name := range found.names {
		if version, ok := VersionOf(name); ok && version < base.Version {
			if err := l.Store.Delete(ctx, l.key(name)); err != nil {
				return deleted, err
			}
			deleted++
		}
	}
	return deleted, nil
}
