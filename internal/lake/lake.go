package lake

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"sync"
	"time"

	"github.com/google/uuid"

	"ingest/internal/lake/delta"
	"ingest/internal/lake/storage"
)

// The layers, which are folders of the lake.
const (
	Bronze     = "bronze"
	Silver     = "silver"
	Gold       = "gold"
	Quarantine = "quarantine"
	// Sinks holds the journals of sinks, which have no table.
	Sinks = "_sinks"
)

// Name names a table, and the group that it heads.
type Name struct{ Layer, Table string }

// ParseName splits layer.table.
func ParseName(text string) Name {
	layer, table, _ := strings.Cut(text, ".")
	return Name{strings.ToLower(layer), table}
}

func (n Name) String() string { return n.Layer + "." + n.Table }

func (n Name) root() string { return n.Layer + "/" + n.Table }

func (n Name) check() error {
	for _, part := range []string{n.Layer, n.Table} {
		if part == "" || strings.HasPrefix(part, ".") || strings.ContainsAny(part, "/\\\x00") {
			return fmt.Errorf("%q is not a table name", n.String())
		}
	}
	return nil
}

// Role names a table within its group. Any other word makes a companion kept inside the target's folder.
type Role string

// The roles that several packages know.
const (
	Target    Role = "target"
	Rejected  Role = "quarantine"
	Malformed Role = "malformed" // of a bronze table: records that could not be parsed
	Retracted Role = "retracted" // of a bronze table: receipts for what was taken out of it; a rebuild keeps them
	Owners    Role = "owners"    // of a bronze table: the hashes of forgotten subjects' keys; a rebuild keeps them
	Snapshots Role = "snapshots" // of a bronze table: one row for each file of a snapshot
)

// Lake is a store of groups. It is safe for concurrent use.
type Lake struct {
	store    storage.Store
	readOnly bool
	scratch  *scratch
	opened   time.Time
	// snapshots holds each table's last loaded *delta.Snapshot, by Pin.cacheKey.
	snapshots *sync.Map
	// parent, in a branch, has every group but those in own.
	parent *Lake
	own    map[Name]bool

	idMu sync.Mutex
	id   string
}

// New returns the lake in a store.
func New(store storage.Store) *Lake {
	return &Lake{store: store, scratch: &scratch{parent: store.Scratch()}, opened: time.Now(), snapshots: &sync.Map{}}
}

// NewReadOnly returns a lake that writes nothing, not even to finish a killed writer's batch.
func NewReadOnly(store storage.Store) *Lake {
	return &Lake{store: store, readOnly: true, scratch: &scratch{}, opened: time.Now(), snapshots: &sync.Map{}}
}

// Overlay returns a lake for trying things out. It starts as this one, but what is committed to it goes to a folder.
func (l *Lake) Overlay(dir string) *Lake {
	return New(storage.Overlay(l.store, dir)).Over(l.parent, l.own)
}

// Store returns where the lake is kept.
func (l *Lake) Store() storage.Store { return l.store }

// Close removes the lake's scratch files.
func (l *Lake) Close() error { return l.scratch.close() }

func (l *Lake) log(root string) delta.Log { return delta.Log{Store: l.store, Root: root} }

// Names lists the folders of some layers.
func (l *Lake) Names(ctx context.Context, layers ...string) ([]Name, error) {
	var names []Name
	for _, layer := range layers {
		entries, err := l.store.List(ctx, layer)
		if err != nil {
			return nil, err
		}
		var folders []Name
		for _, entry := range entries {
			if table, isFolder := strings.CutSuffix(entry, "/"); isFolder && (Name{layer, table}).check() == nil {
				folders = append(folders, Name{layer, table})
			}
		}
		if folders, err = l.withParents(ctx, layer, folders); err != nil {
			return nil, err
		}
		names = append(names, folders...)
	}
	return names, nil
}

const identityKey = "_ingest/lake.json"

// ID returns a random name that the lake is given once, and keeps wherever it is moved.
func (l *Lake) ID(ctx context.Context) (id string, err error) {
	l.idMu.Lock()
	defer l.idMu.Unlock()
	if l.id == "" {
		if id, err = l.readID(ctx); err != nil {
			return "", err
		}
		l.id = id
	}
	return l.id, nil
}

func (l *Lake) readID(ctx context.Context) (string, error) {
	identity := struct {
		Format int    `json:"format"`
		ID     string `json:"id"`
	}{formatVersion, uuid.NewString()}
	data, err := l.store.Get(ctx, identityKey)
	if errors.Is(err, fs.ErrNotExist) {
		data, _ = json.Marshal(identity)
		if l.readOnly {
			return identity.ID, nil
		}
		err = l.store.Create(ctx, identityKey, data)
		if errors.Is(err, fs.ErrExist) {
			data, err = l.store.Get(ctx, identityKey)
		}
	}
	if err != nil {
		return "", err
	}
	if err := json.Unmarshal(data, &identity); err != nil {
		return "", l.damaged(identityKey, err)
	}
	return identity.ID, l.checkFormat(identityKey, identity.Format)
}

// formatVersion is the version of the journal's records, and of the layout around them.
// Format 2 adds what an older ingest would drop or misread: the identity of commits in pins and bookmarks, checksums, and flows' state.
const formatVersion = 2

func (l *Lake) checkFormat(key string, format int) error {
	if format > formatVersion {
		return fmt.Errorf("%s was written by a newer ingest (format %d; this one reads up to %d); upgrade ingest",
			l.store.Locate(key), format, formatVersion)
	}
	return nil
}

func (l *Lake) damaged(key string, cause error) error {
	return fmt.Errorf("%s is damaged (%w); restore it from a backup", l.store.Locate(key), cause)
}
