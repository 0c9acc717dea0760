package delta

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"

	"ingest/internal/metadata"
)

const (
	// checkpointInterval leaves room for a few killed writers within a promise of every 100 commits.
	checkpointInterval = 50
	// tombstoneLife is Delta's default for retentionKey.
	tombstoneLife = 7 * 24 * time.Hour
	retentionKey  = "delta.deletedFileRetentionDuration"
	// mostTombstones keeps a lake's table from carrying a week of them, which every run would have to read. They only
	// serve other tools' vacuum, which goes by a file's age when it has none.
	mostTombstones = 100
	hintName       = "_last_checkpoint"
)

// checkpointHint is the content of _last_checkpoint.
type checkpointHint struct {
	Version int64 `json:"version"`
	Size    int   `json:"size"`
	Parts   int   `json:"parts,omitempty"`
	// V2 names a checkpoint whose name has a UUID in it.
	V2 *Sidecar `json:"v2Checkpoint,omitempty"`
}

func (h checkpointHint) names() []string {
	if h.V2 != nil {
		return []string{path.Base(h.V2.Path)}
	}
	if h.Parts == 0 {
		return []string{fmt.Sprintf("%020d.checkpoint.parquet", h.Version)}
	}
	names := make([]string, h.Parts)
	for i := range names {
		names[i] = fmt.Sprintf("%020d.checkpoint.%010d.%010d.parquet", h.Version, i+1, h.Parts)
	}
	return names
}

// parseCheckpointName recognises a checkpoint's only file, or its first part.
func parseCheckpointName(version int64, name string) (checkpointHint, bool) {
	hint := checkpointHint{Version: version}
	if name[20:] == ".checkpoint.parquet" {
		return hint, true
	}
	if parts := strings.Split(name, "."); len(parts) == 4 && parts[1] == "checkpoint" && uuid.Validate(parts[2]) == nil {
		hint.V2 = &Sidecar{Path: name}
		return hint, true
	}
	_, err := fmt.Sscanf(name[20:], ".checkpoint.0000000001.%d.parquet", &hint.Parts)
	return hint, err == nil
}

// hintedStart returns the snapshot from which to read on towards a version, found without a listing.
func (l Log) hintedStart(ctx context.Context, version int64) (*Snapshot, error) {
	if version != Latest && version < checkpointInterval {
		return Empty(), nil
	}
	data, err := l.Store.Get(ctx, l.key(hintName))
	if errors.Is(err, fs.ErrNotExist) {
		return Empty(), nil
	}
	var hint checkpointHint
	if err := errors.Join(err, json.Unmarshal(data, &hint)); err != nil {
		return nil, err
	}
	if version != Latest && hint.Version > version {
		return nil, errors.New("the last checkpoint is newer than the version")
	}
	return l.readCheckpoint(ctx, hint)
}

func (l Log) readCheckpoint(ctx context.Context, hint checkpointHint) (*Snapshot, error) {
	snapshot := Empty()
	names := hint.names()
	for i, parts := 0, len(names); i < len(names); i++ {
		data, err := l.Store.Get(ctx, l.key(names[i]))
		if err != nil {
			return nil, err
		}
		decode := decodeCheckpoint
		if path.Ext(names[i]) == ".json" {
			decode = decodeEntry
		}
		actions, err := decode(data)
		if err != nil {
			return nil, fmt.Errorf("%s is damaged: %w", l.Store.Locate(l.key(names[i])), err)
		}
		snapshot.apply(actions)
		for _, action := range actions {
			if action.Sidecar != nil && i < parts {
				names = append(names, "_sidecars/"+path.Base(File{Path: action.Sidecar.Path}.Key()))
			}
		}
	}
	if snapshot.Metadata.ID == "" || snapshot.Protocol.MinReaderVersion == 0 {
		return nil, fmt.Errorf("%s lacks the table's metadata", l.Store.Locate(l.key(hint.names()[0])))
	}
	snapshot.Version, snapshot.checkpoint = hint.Version, hint.Version
	return snapshot, nil
}

// CheckpointIfDue writes a checkpoint of a committed snapshot when enough commits have passed,
// and returns the snapshot to carry on with.
func (l Log) CheckpointIfDue(ctx context.Context, s *Snapshot) (*Snapshot, error) {
	if s.Version-s.checkpoint < checkpointInterval {
		return s, nil
	}
	actions := []Action{{Protocol: &s.Protocol}, {Metadata: &s.Metadata}}
	for _, id := range slices.Sorted(maps.Keys(s.Txns)) {
		actions = append(actions, Action{Txn: new(s.Txns[id])})
	}
	for _, key := range slices.Sorted(maps.Keys(s.Files)) {
		file := s.Files[key]
		file.DataChange = false
		actions = append(actions, Action{Add: &file})
	}
	next := s.clone()
	next.checkpoint = s.Version
	expired := l.expiry(s)
	maps.DeleteFunc(next.Tombstones, func(_ string, r Remove) bool { return r.DeletionTimestamp < expired })
	for _, tombstone := range next.Tombstones {
		// delta-rs cannot write a checkpoint after one in which a tombstone has a NULL partition value.
		tombstone.DataChange, tombstone.ExtendedFileMetadata, tombstone.PartitionValues = false, false, nil
		actions = append(actions, Action{Remove: &tombstone})
	}
	data, err := encodeCheckpoint(actions)
	if err != nil {
		return s, fmt.Errorf("write a checkpoint of %s: %w", l.Root, err)
	}
	hint := checkpointHint{Version: s.Version, Size: len(actions)}
	if err := l.Store.Put(ctx, l.key(hint.names()[0]), data); err != nil {
		return s, err
	}
	pointer, _ := json.Marshal(hint)
	return next, l.Store.Put(ctx, l.key(hintName), pointer)
}

// expiry returns the time, in milliseconds, before which a checkpoint leaves tombstones out.
func (l Log) expiry(s *Snapshot) int64 {
	if setting, isSet := s.Metadata.Configuration[retentionKey]; isSet {
		life, err := metadata.ParseDuration(strings.TrimPrefix(strings.ToLower(strings.TrimSpace(setting)), "interval"))
		if err != nil {
			return 0 // to keep too many costs only room
		}
		return time.Now().Add(-life).UnixMilli()
	}
	expired := time.Now().Add(-tombstoneLife).UnixMilli()
	if l.OthersVacuum || len(s.Tombstones) <= mostTombstones {
		return expired
	}
	times := make([]int64, 0, len(s.Tombstones))
	for _, tombstone := range s.Tombstones {
		times = append(times, tombstone.DeletionTimestamp)
	}
	slices.Sort(times)
	return max(expired, times[len(times)-mostTombstones])
}
