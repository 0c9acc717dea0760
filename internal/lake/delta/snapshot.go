package delta

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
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
		if action.Remove != nil {
			key := action.Remove.File().Key()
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

// Features that change nothing for us, or nothing until they are used, which is checked apart.
var (
	readerFeatures = []string{"timestampNtz", "vacuumProtocolCheck", "columnMapping", "deletionVectors", "variantType"}
	writerFeatures = []string{"appendOnly", "invariants", "checkConstraints", "changeDataFeed", "generatedColumns", "vacuumProtocolCheck"}
)

func lacking(feature string) error {
	return fmt.Errorf("it uses the Delta feature %s, which ingest lacks; have its owner turn the feature off, or export it as Parquet",
		feature)
}

// CheckReadable refuses, by name, a feature without which we would read wrong rows.
func (s *Snapshot) CheckReadable() error {
	if s.Protocol.MinReaderVersion > 3 {
		return fmt.Errorf("it needs Delta reader version %d, and ingest reads up to 3", s.Protocol.MinReaderVersion)
	}
	for _, feature := range s.Protocol.ReaderFeatures {
		if !slices.Contains(readerFeatures, feature) {
			return lacking(feature)
		}
	}
	if mode := s.Metadata.Configuration["delta.columnMapping.mode"]; mode != "" && mode != "none" {
		return lacking("columnMapping")
	}
	if s.Metadata.Configuration["delta.enableDeletionVectors"] == "true" {
		return lacking("deletionVectors")
	}
	for _, file := range s.Files {
		if file.DeletionVector != nil {
			return lacking("deletionVectors")
		}
	}
	return nil
}

// CheckWritable refuses, by name, a feature whose rules our writes would break.
func (s *Snapshot) CheckWritable() error {
	if version := s.Protocol.MinWriterVersion; version > 4 && version != 7 {
		return fmt.Errorf("it needs Delta writer version %d, and ingest writes up to 4", version)
	}
	for _, feature := range s.Protocol.WriterFeatures {
		if !slices.Contains(writerFeatures, feature) {
			return lacking(feature)
		}
	}
	for key := range s.Metadata.Configuration {
		if strings.HasPrefix(key, "delta.constraints.") {
			return lacking("checkConstraints")
		}
	}
	for marker, feature := range map[string]string{`"delta.invariants"`: "invariants", `"delta.generationExpression"`: "generatedColumns"} {
		if strings.Contains(s.Metadata.SchemaString, marker) {
			return lacking(feature)
		}
	}
	return s.CheckReadable()
}

// ErrNoTable is the error for a folder without a Delta log.
var ErrNoTable = errors.New("no Delta table is there")
