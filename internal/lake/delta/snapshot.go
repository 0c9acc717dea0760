package delta

import (
	"errors"
	"maps"
)

// Snapshot is a table at one version. Treat it as immutable.
type Snapshot struct {
	// Version is -1 for a table that does not exist yet.
	Version  int64
	Protocol Protocol
	Metadata Metadata
	// Files are keyed by File.Key.
	Files map[string]File
	Txns  map[string]Txn
	// Tombstones are removed files that may still be on disk, keyed like Files.
	Tombstones map[string]Remove

	checkpoint int64 // the newest checkpoint known to be at or before Version
}

// Empty returns the snapshot before a table's first commit.
func Empty() *Snapshot {
	return &Snapshot{Version: -1, Files: map[string]File{}, Txns: map[string]Txn{}, Tombstones: map[string]Remove{}}
}

// Next returns the snapshot after one more entry.
func (s *Snapshot) Next(actions []Action) *Snapshot {
	next := s.clone()
	next.apply(actions)
	next.Version++
	return next
}

func (s *Snapshot) clone() *Snapshot {
	next := *s
	next.Files, next.Txns, next.Tombstones = maps.Clone(s.Files), maps.Clone(s.Txns), maps.Clone(s.Tombstones)
	return &next
}

func (s *Snapshot) apply(actions []Action) {
	// Removes go first: an entry may remove a path and add it again, in either order.
	for _, action := range actions {
		if action.Remove == nil {
			continue
		}
		// One part of a checkpoint may remove a file under an old deletion vector after another has added it.
		removed := action.Remove.File()
		key := removed.Key()
		if live, isLive := s.Files[key]; !isLive || live.Is(removed) {
			delete(s.Files, key)
			s.Tombstones[key] = *action.Remove
		}
	}
	for _, action := range actions {
		switch {
		case action.Add != nil:
			key := action.Add.Key()
			s.Files[key] = *action.Add
			delete(s.Tombstones, key)
		case action.Txn != nil:
			s.Txns[action.Txn.AppID] = *action.Txn
		case action.Metadata != nil:
			s.Metadata = *action.Metadata
		case action.Protocol != nil:
			s.Protocol = *action.Protocol
		}
	}
}

// ErrNoTable is the error for a folder without a Delta log.
var ErrNoTable = errors.New("no Delta table is there")
