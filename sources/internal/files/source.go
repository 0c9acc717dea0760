// Package files reads the files that are new in a folder, or in anything else that can list and
// fetch them. A file is known by its name, and by its content once that name no longer has it.
package files

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"ingest/internal/decode/unpack"
	"ingest/internal/fault"
	"ingest/sources"
)

// fileSource reads a fileStore.
type fileSource struct {
	store   fileStore
	config  sources.Config
	options *Options

	// listing is sorted by name, but for files that have moved. It is kept until all that is in it has been read.
	listing  []fileEntry
	listedAt time.Time
	listTook time.Duration
	drained  bool
	// followed and watched are set once the listing has been searched for moved files, and the archive for grown ones.
	followed, watched bool

	// held has the files that are not tried again while they keep their version. It is not
	// stored, so every run tries them once, with the stream's options as they are then.
	held map[string]hold
	// cutShort has the files that could not be read to their end, and of which only whole lines are tried.
	cutShort map[string]hold
	// warned has the stamp at which each changed file was reported.
	warned map[string]string
	// archived has the files moved away, until the position forgets them.
	archived map[string]moved
	// handed are the files of the last batch.
	handed []fileEntry
}

type hold struct {
	version string
	// err is nil for a file that is only busy or gone.
	err error
}

// newSource lists a store, and closes it when the source is closed or cannot be opened.
func newSource(ctx context.Context, store fileStore, config sources.Config, options *Options) (sources.Source, error) {
	if config.Warn == nil {
		config.Warn = func(string) {}
	}
	s := &fileSource{
		store: store, config: config, options: options,
		held: map[string]hold{}, warned: map[string]string{}, archived: map[string]moved{}, cutShort: map[string]hold{},
	}
	err := options.Check(config)
	if err == nil {
		err = s.list(ctx)
	}
	if err != nil {
		store.Close()
		return nil, err
	}
	s.drained = config.Wait > 0
	return s.withLedger(), nil
}

func (s *fileSource) list(ctx context.Context) error {
	began := time.Now()
	listing, err := s.store.List(ctx)
	if err != nil {
		return err
	}
	// Names are stored, and the source's path may hold a secret.
	scrub := s.config.Scrub
	hasSecret := scrub != nil && scrub(s.config.URL) != s.config.URL
	for i := range listing {
		listing[i].Name = printable(listing[i].Name)
		if hasSecret {
			listing[i].Name, listing[i].Alias = scrub(listing[i].Name), scrub(listing[i].Alias)
		}
	}
	slices.SortFunc(listing, func(a, b fileEntry) int { return strings.Compare(a.Name, b.Name) })
	s.listing, s.listedAt, s.listTook, s.drained = listing, time.Now(), time.Since(began), false
	s.followed, s.watched = false, false
	s.releaseClosed()
	return nil
}

// Read hands over the next files.
func (s *fileSource) Read(ctx context.Context, at sources.Position, out sources.Writer) (sources.Advance, error) {
	s.handed = nil
	deadline := time.Now().Add(s.config.Wait)
	for {
		if err := ctx.Err(); err != nil {
			return sources.Advance{}, err
		}
		if s.drained && s.config.Wait > 0 {
			if err := s.list(ctx); err != nil {
				return sources.Advance{}, err
			}
		}
		advance, err := s.readListed(ctx, at, out)
		if err != nil {
			return sources.Advance{}, err
		}
		s.drained = !advance.More
		left := time.Until(deadline)
		if len(advance.Marks) > 0 || s.drained && left <= 0 {
			return advance, nil
		}
		if s.drained {
			// Listing takes at most a tenth of the time.
			if err := fault.Sleep(ctx, min(left, max(200*time.Millisecond, 10*s.listTook))); err != nil {
				return sources.Advance{}, err
			}
		}
	}
}

func (s *fileSource) readListed(ctx context.Context, at sources.Position, out sources.Writer) (sources.Advance, error) {
	b := batch{fileSource: s, known: at.Marks, marks: map[string]string{}}
	b.forgetArchived()
	if err := b.watchArchive(ctx); err != nil {
		return sources.Advance{}, err
	}
	// Files are judged by the marks that the lake holds, so those that have changed are committed first.
	if len(b.marks) > 0 {
		return sources.Advance{Marks: b.marks, More: true}, nil
	}
	scratch := sync.OnceValues(out.Scratch)
	more, err := b.choose()
	if err == nil && len(b.units) > 0 && len(b.known) > 0 && !s.followed {
		var anyMoved bool
		anyMoved, err = b.followMoves(ctx, scratch)
		if anyMoved {
			return sources.Advance{Marks: b.marks, More: true}, nil
		}
	}
	if err == nil && len(b.units) > 0 {
		s.followed = true
		err = b.read(ctx, out, scratch)
	}
	if err != nil {
		return sources.Advance{}, err
	}
	// One more Read follows archiving, to forget the files that have gone.
	advance := sources.Advance{More: more || s.options.Archive != "" && len(b.units) > 0}
	if len(b.marks) > 0 {
		advance.Marks = b.marks
	}
	s.warnChanged(b.changed)
	if !advance.More {
		advance.Unreadable = append(s.unreadable(), b.rewritten...)
	}
	return advance, nil
}

// Verify fails if a file changed while the batch was being read.
func (s *fileSource) Verify(context.Context) error {
	var err error
	for _, entry := range s.handed {
		if !s.store.Intact(entry) {
			s.drained = false
			err = fmt.Errorf("%s changed while it was being read: %w", entry.Name, sources.ErrAgain)
		}
	}
	return err
}

// Lag counts the files that wait to be read.
func (s *fileSource) Lag(_ context.Context, at sources.Position) (int64, string, error) {
	var waiting int64
	for _, entry := range s.listing {
		if at.Marks[entry.Name] == "" && at.Marks[entry.Alias] == "" && entry.Size > 0 && !unpack.Unfinished(entry.Path) {
			waiting++
		}
	}
	return waiting, "files", nil
}

// Close closes the store.
func (s *fileSource) Close() error { return s.store.Close() }

func (s *fileSource) holdBusy(entry fileEntry) {
	if !s.isHeld(entry) {
		s.held[entry.Name] = hold{version: entry.Version}
		s.warnBusy(entry)
	}
}

func (s *fileSource) warnBusy(entry fileEntry) {
	s.config.Warn(entry.Name + " is still being written, so what is not loaded is left for the next sync; " +
		"set options.min_age to wait for slow uploads")
}

func (s *fileSource) isHeld(entry fileEntry) bool {
	hold, found := s.held[entry.Name]
	return found && hold.version == entry.Version
}

// unreadable names the listed files that cannot be read, and forgets the holds that have lapsed.
func (s *fileSource) unreadable() []error {
	var problems []error
	still := map[string]hold{}
	for _, entry := range s.listing {
		err := entry.Err
		if len(s.held) > 0 && s.isHeld(entry) {
			still[entry.Name] = s.held[entry.Name]
			err = still[entry.Name].err
		}
		if err != nil && !strings.Contains(err.Error(), entry.Name) {
			err = fmt.Errorf("%s: %w", entry.Name, err)
		}
		if err != nil {
			problems = append(problems, err)
		}
	}
	s.held = still
	return problems
}

// warnChanged reports changed files, given with their stamps, once for each time that the source is opened.
func (s *fileSource) warnChanged(stamps map[string]string) {
	const mostNamed = 10
	maps.DeleteFunc(stamps, func(name, stamp string) bool { return s.warned[name] == stamp })
	if len(stamps) == 0 {
		return
	}
	maps.Copy(s.warned, stamps)
	names := slices.Sorted(maps.Keys(stamps))
	named := strings.Join(names[:min(len(names), mostNamed)], ", ")
	if len(names) > mostNamed {
		named += fmt.Sprintf(" and %d more files", len(names)-mostNamed)
	}
	remedy := "set options.on_change to replace (swap its rows) or append (read it again), or run sync --full-refresh --reread --allow-loss"
	if s.options.OnChange != warn {
		remedy = "it is empty, so its rows stay until it has content again"
	}
	s.config.Warn(named + " changed after being read, and the new content is not loaded; " + remedy)
}
