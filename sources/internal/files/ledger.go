package files

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/zeebo/xxh3"

	"ingest/internal/lake/storage"
	"ingest/sources"
)

// A lake that is put back from a backup has forgotten the files that were archived since, and the source no longer
// has them. So each batch of files has a serial, which the lake keeps as the cursor, and the archive in a ledger.

// ledgerStore is a fileStore that can keep small files of ingest's own in its archive.
type ledgerStore interface {
	// ReadLedger gives an error that matches fs.ErrNotExist if there is none.
	ReadLedger(ctx context.Context, name string) ([]byte, error)
	WriteLedger(ctx context.Context, name string, content []byte) error
	// InArchive returns the path or URL of a name in the archive, for messages.
	InArchive(name string) string
}

const (
	ledgerFormat = 1
	ledgerLength = 1000
)

// ledger lists the files that were archived last, oldest first.
type ledger struct {
	Format int           `json:"format"`
	Files  []ledgerEntry `json:"files"`
}

type ledgerEntry struct {
	Serial int64  `json:"serial"`
	Path   string `json:"path"`
}

// archiveCursor's serial is the batch's time in microseconds, so that it also grows when a stream starts again.
type archiveCursor struct {
	Serial int64 `json:"archive_serial"`
}

func serialOf(at sources.Position) int64 {
	var cursor archiveCursor
	_ = json.Unmarshal(at.Cursor, &cursor) // there is none before the first file
	return cursor.Serial
}

// archiving is a source with an archive.
type archiving struct {
	*fileSource
	ledgers ledgerStore
	name    string
	// ledger is nil until it has been read and found no newer than the lake.
	ledger *ledger
}

// withLedger returns the source itself if it has no archive.
func (s *fileSource) withLedger() sources.Source {
	ledgers, ok := s.store.(ledgerStore)
	if !ok || s.options.Archive == "" {
		return s
	}
	return &archiving{fileSource: s, ledgers: ledgers, name: fmt.Sprintf(".ingest-%016x", xxh3.HashString(s.config.Identity))}
}

func (a *archiving) Read(ctx context.Context, at sources.Position, out sources.Writer) (sources.Advance, error) {
	if err := a.checkLedger(ctx, at); err != nil {
		return sources.Advance{}, err
	}
	advance, err := a.fileSource.Read(ctx, at, out)
	if err == nil && len(a.handed) > 0 {
		advance.Cursor, err = json.Marshal(archiveCursor{max(serialOf(at)+1, time.Now().UnixMicro())})
	}
	return advance, err
}

func (a *archiving) Ack(ctx context.Context, at sources.Position) error {
	if a.checkLedger(ctx, at) != nil {
		return nil //nolint:nilerr // Read reports it, and nothing is moved meanwhile
	}
	before := maps.Clone(a.archived)
	err := a.fileSource.Ack(ctx, at)
	files := a.ledger.Files
	for _, name := range slices.Sorted(maps.Keys(a.archived)) {
		if file := a.archived[name]; before[name] != file {
			files = append(files, ledgerEntry{serialOf(at), file.place})
		}
	}
	if len(files) == len(a.ledger.Files) {
		return err
	}
	a.ledger.Files = files[max(0, len(files)-ledgerLength):]
	content, _ := json.Marshal(a.ledger)
	return errors.Join(err, a.ledgers.WriteLedger(context.WithoutCancel(ctx), a.name, content))
}

// checkLedger fails if the archive has files from after a position.
func (a *archiving) checkLedger(ctx context.Context, at sources.Position) error {
	if a.ledger != nil {
		return nil
	}
	found, where := &ledger{Format: ledgerFormat}, a.ledgers.InArchive(a.name)
	content, err := a.ledgers.ReadLedger(ctx, a.name)
	switch {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ENOTDIR):
	case err != nil:
		return err
	case json.Unmarshal(content, found) != nil || found.Format != ledgerFormat:
		return fmt.Errorf("%s, the list of archived files, is damaged or from a newer ingest; upgrade ingest, or delete it", where)
	}
	serial := serialOf(at)
	var missing []string
	for _, file := range found.Files {
		if file.Serial > serial {
			missing = append(missing, file.Path)
		}
	}
	if serial == 0 { // those that were moved back for a reread are being loaded
		missing = slices.DeleteFunc(missing, func(place string) bool {
			_, err := a.store.Archived(ctx, place, 1)
			return errors.Is(err, fs.ErrNotExist)
		})
	}
	switch {
	case len(missing) == 0:
	case serial == 0:
		a.config.Warn(fmt.Sprintf("the archive has files that this stream loaded before it started again, such as %s; "+
			"to load them too, move them back into the source", a.ledgers.InArchive(missing[len(missing)-1])))
	default:
		// It passes if another host has just loaded them.
		return sources.Passing(fmt.Errorf("the lake was put back to before these files were loaded and archived, so it lacks their rows: %s. "+
			"Move them from %s back into the source, then delete %s", nameSome(missing, serial), a.ledgers.InArchive(""), where))
	}
	a.ledger = found
	return nil
}

func nameSome(paths []string, serial int64) string {
	const mostNamed = 10
	if len(paths) <= mostNamed {
		return strings.Join(paths, ", ")
	}
	return fmt.Sprintf("%s and all others archived after the batch of %s",
		strings.Join(paths[:mostNamed], ", "), time.UnixMicro(serial).UTC().Format(time.RFC3339))
}

func (f *folder) InArchive(name string) string {
	return filepath.Join(f.archive, filepath.FromSlash(name))
}

func (f *folder) ReadLedger(_ context.Context, name string) ([]byte, error) {
	return os.ReadFile(f.InArchive(name))
}

func (f *folder) WriteLedger(ctx context.Context, name string, content []byte) error {
	return storage.NewFolder(f.archive).Put(ctx, name, content)
}
