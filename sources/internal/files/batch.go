package files

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"ingest/internal/fault"
	"ingest/sources"
)

const parallelFetches = 8

// read hands the chosen files to out, and sets their marks.
func (b *batch) read(ctx context.Context, out sources.Writer, scratch scratcher) error {
	if err := b.examineAll(ctx, scratch); err != nil {
		return err
	}
	var loading []unit
	var files []sources.File
	times := map[int64]bool{}
	for _, u := range b.units {
		if b.holdFailed(u) {
			continue
		}
		if u = b.withoutRetracted(u); len(u.files) == 0 || !b.mustLoad(u) {
			continue
		}
		loading = append(loading, u)
		files = append(files, b.describe(u, times)...)
	}
	if len(files) == 0 {
		return nil
	}
	results, err := out.Files(ctx, files)
	if err != nil {
		return err
	}
	var again error
	for _, u := range loading {
		if err := b.record(u, files[0].Modified, results[:len(u.files)]); errors.Is(err, sources.ErrAgain) {
			again = err
		} else if err != nil {
			return err
		}
		files, results = files[len(u.files):], results[len(u.files):]
	}
	if err := errors.Join(again, b.Verify(ctx)); err != nil {
		return err
	}
	b.warnOfTwins()
	return nil
}

func (b *batch) examineAll(ctx context.Context, scratch scratcher) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelFetches)
	for _, u := range b.units {
		for _, file := range u.files {
			group.Go(func() error {
				file.err = b.examine(ctx, file, scratch)
				if fault.IsTransient(file.err) {
					return file.err
				}
				return ctx.Err()
			})
		}
	}
	return group.Wait()
}

// holdFailed sets aside the files of a unit that failed, and reports whether any did.
func (b *batch) holdFailed(u unit) (failed bool) {
	for _, file := range u.files {
		switch {
		case file.err == nil:
			continue
		case errors.Is(b.faultAtEnd(file.fileEntry), errOpen):
			b.holdBusy(file.fileEntry)
		case b.faultAtEnd(file.fileEntry) != nil:
			b.held[file.Name] = b.cutShort[file.Name]
		case errors.Is(file.err, errChanged):
			b.holdBusy(file.fileEntry)
		case errors.Is(file.err, fs.ErrNotExist):
			b.held[file.Name] = hold{version: file.Version}
		case len(u.files) > 1:
			b.held[file.Name] = hold{file.Version, fmt.Errorf("the snapshot %s waits for %s: %w", u.name, file.Name, file.err)}
		default:
			b.held[file.Name] = hold{file.Version, file.err}
		}
		failed = true
	}
	return failed
}

// mustLoad reports whether a unit has content to load. If it has not, it is held or its marks are brought up to date.
func (b *batch) mustLoad(u unit) bool {
	hasNewContent := slices.ContainsFunc(u.files, func(file *candidate) bool {
		return !file.same && (file.previous == nil || file.previous.isRowless() || file.grown || b.config.Snapshots || b.readsRewritten())
	})
	first := u.files[0]
	if hasNewContent || first.sentAgain {
		if successor := b.successorOf(u); successor == "" {
			return b.canReplace(u)
		} else if hasNewContent {
			b.held[first.Name] = hold{first.Version, errRollsBack(u, successor)}
			return false
		}
	}
	for _, file := range u.files {
		seen := *file.previous
		if !file.same {
			seen.state = changed
			b.noteChanged(file)
		} else if seen.state == changed || seen.state == deleted {
			seen.state = loaded
		}
		b.setMark(file, seen)
	}
	return false
}

// canReplace holds back a file whose earlier rows cannot be told from another's.
func (b *batch) canReplace(u unit) bool {
	file := u.files[0]
	if !b.replaces(file) || !b.sharesLabel(file) {
		return true
	}
	b.held[file.Name] = hold{file.Version, fmt.Errorf("%s was rewritten, but its rows cannot be swapped, since those of another file "+
		"have the _source_file %s too; run sync --full-refresh --reread --allow-loss", file.Name, file.previous.labelOr(file.Name))}
	return false
}

// replaces reports whether what bronze has under a file's name is to go.
func (b *batch) replaces(file *candidate) bool {
	switch {
	case file.previous == nil || file.grown || file.previous.state == rowless || b.config.Snapshots:
		return false
	case file.previous.state == unparsed:
		return b.options.Archive == "" // or earlier files may have had the name
	}
	return b.options.OnChange == replace
}

func (b *batch) setMark(file *candidate, read mark) {
	read.stamp = b.stampFor(file.fileEntry, read.state)
	if b.faultAtEnd(file.fileEntry) != nil {
		read.stamp = "" // its end is yet to be read
	}
	if file.archived || !b.config.Snapshots && !read.isRowless() {
		read.time = file.Modified.UnixMicro()
	}
	b.marks[file.Name] = read.String()
}

// describe returns a unit's files for the writer. taken has the times of the batch's snapshots so far.
func (b *batch) describe(u unit, taken map[int64]bool) []sources.File {
	files := make([]sources.File, len(u.files))
	for i, file := range u.files {
		name := file.Name
		if file.previous != nil {
			name = file.previous.labelOr(name)
		}
		files[i] = sources.File{Path: file.local, Name: name, Modified: file.Modified, Constants: constants(name), Replaces: b.replaces(file)}
		if file.grown {
			files[i].Loaded = file.previous.size
		}
	}
	if b.config.Snapshots {
		at := snapshotTime(u, taken)
		for i := range files {
			files[i].Modified, files[i].Snapshot = at, u.name+"@"+at.Format(time.RFC3339Nano)
		}
	}
	return files
}

// record marks a unit as read, or holds it back.
func (b *batch) record(u unit, modified time.Time, results []sources.FileResult) error {
	for i, file := range u.files {
		if err := b.judgeResult(file, results[i]); err != nil {
			return err
		}
	}
	if b.holdFailed(u) {
		if slices.ContainsFunc(results, func(r sources.FileResult) bool { return r.Err == nil }) {
			return fmt.Errorf("only part of the snapshot %s can be read: %w", u.name, sources.ErrAgain)
		}
		return nil
	}
	for i, file := range u.files {
		read := mark{digest: results[i].Digest, size: file.Size}
		isNew := file.previous == nil || file.previous.isRowless()
		if file.previous != nil {
			read.label = file.previous.label
		}
		switch {
		case results[i].Unended && b.options.Archive != "":
			read.state = unended
		case results[i].Rows == 0 && isNew:
			read.state = rowless
		}
		if b.config.Snapshots {
			read.time = modified.UnixMicro()
		} else if isNew && results[i].Rows > 0 {
			b.added = append(b.added, file.Name)
		}
		b.setMark(file, read)
		switch cause := b.faultAtEnd(file.fileEntry); {
		case errors.Is(cause, errOpen):
			b.holdBusy(file.fileEntry)
		case cause != nil:
			b.held[file.Name] = hold{file.Version, cause}
		case file.partial:
			b.warnBusy(file.fileEntry)
		default:
			b.handed = append(b.handed, file.fileEntry)
		}
	}
	return nil
}

// judgeResult says in file.err why a file is to be held, or returns what fails the batch or has it read again.
func (b *batch) judgeResult(file *candidate, result sources.FileResult) error {
	err := result.Err
	mayBeCut := !file.partial && (err != nil || result.Unended || b.config.Snapshots)
	switch {
	case fault.IsTransient(err):
		return err
	case mayBeCut && b.isOpen(file.fileEntry):
		b.cutShort[file.Name] = hold{file.Version, errOpen}
		return fmt.Errorf("%s is still being written: %w", file.Name, sources.ErrAgain)
	case err == nil:
	case file.partial:
		file.err = errChanged
	case !b.store.Intact(file.fileEntry):
		return fmt.Errorf("%s changed while it was being read: %w", file.Name, sources.ErrAgain)
	case file.grown:
		b.cutShort[file.Name] = hold{file.Version, err}
		return fmt.Errorf("the whole lines of %s may be sound: %w", file.Name, sources.ErrAgain)
	case errors.Is(err, fs.ErrNotExist):
		// The file is there, so it is something else that is missing, and that must be told.
		file.err = errors.New(err.Error())
	default:
		file.err = err
	}
	return nil
}
