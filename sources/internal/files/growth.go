package files

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"time"

	"ingest/internal/decode/unpack"
)

// scratcher returns a folder that lasts until the batch ends.
type scratcher func() (string, error)

// examine fetches a file, and compares it with what was read before.
func (b *batch) examine(ctx context.Context, file *candidate, scratch scratcher) (err error) {
	file.local, err = b.store.Fetch(ctx, file.fileEntry, scratch)
	isBusy := errors.Is(err, errChanged) && file.local != "" && !b.config.Snapshots
	if isCut := err == nil && b.faultAtEnd(file.fileEntry) != nil; isCut && b.config.Snapshots {
		return errChanged
	} else if isBusy || isCut {
		err = file.copyWholeLines(isBusy, scratch)
	}
	if err != nil || file.previous == nil {
		return err
	}
	if b.options.Archive != "" && !file.archived && !file.wasRetracted() && file.previous.stamp != stampOf(file.fileEntry) {
		place, err := b.placeInArchive(ctx, file.Name, *file.previous)
		if err != nil {
			return err
		}
		// The file that was read is in the archive, so this is another.
		file.sentAgain = place != ""
		if file.sentAgain && !b.config.Snapshots {
			file.previous = nil
			return nil
		}
	}
	return b.compare(ctx, file, scratch)
}

// compare finds out whether a file has the content that was read, or starts with it.
func (b *batch) compare(ctx context.Context, file *candidate, scratch scratcher) (err error) {
	previous := file.previous
	if previous.isRowless() && !b.config.Snapshots {
		return nil
	}
	if wasPackedSince(previous.label, file.Name) {
		if file.local, file.Size, err = unpacked(ctx, file.local, file.Name, scratch); err != nil {
			return err
		}
	}
	digests, err := digestPrefixes(file.local, []int64{previous.size})
	isKept := digests[previous.size] == previous.digest
	file.same, file.grown = isKept && file.Size == previous.size, isKept && file.Size > previous.size && !b.config.Snapshots
	if file.partial && !file.grown {
		return errChanged
	}
	if !file.grown && !b.store.Intact(file.fileEntry) {
		return errChanged
	}
	return err
}

// wasPackedSince reports whether a file has been compressed since it had a former name, as rotated logs are.
func wasPackedSince(former, name string) bool {
	return former != "" && unpack.InnerName(former) == former && unpack.InnerName(name) != name
}

// unpacked returns the one file in a compressed one, and its size.
func unpacked(ctx context.Context, path, name string, scratch scratcher) (string, int64, error) {
	members, err := unpack.Open(ctx, path, name, unpack.Options{Scratch: scratch})
	if err != nil {
		return "", 0, err
	}
	if len(members) == 1 {
		path = members[0].Path
	}
	info, err := os.Stat(path)
	if err != nil {
		return "", 0, err
	}
	return path, info.Size(), nil
}

// copyWholeLines swaps a file for a private copy of the whole lines that it had when it was listed, so that a log
// which never rests is read all the same. The error is errChanged if there are none, or it does more than grow.
func (file *candidate) copyWholeLines(mustGrow bool, scratch scratcher) error {
	source, err := os.Open(file.local)
	if err != nil {
		return err
	}
	defer source.Close()
	info, err := source.Stat()
	if err != nil {
		return err
	}
	end := afterLastBreak(source, file.Size)
	if end == 0 || mustGrow && info.Size() <= file.Size {
		return errChanged
	}
	dir, err := scratch()
	if err != nil {
		return err
	}
	copied, err := os.CreateTemp(dir, "lines-")
	if err != nil {
		return err
	}
	digest, err := digestOf(io.TeeReader(io.NewSectionReader(source, 0, end), copied))
	if err = errors.Join(err, copied.Close()); err != nil {
		return err
	}
	again, err := digestPrefixes(file.local, []int64{end})
	if err == nil && again[end] != digest {
		return errChanged
	}
	file.local, file.Size, file.partial = copied.Name(), end, true
	return err
}

// afterLastBreak returns where the last line feed before a place ends, or 0.
func afterLastBreak(file *os.File, before int64) int64 {
	block := make([]byte, 64<<10)
	for before > 0 {
		start := max(before-int64(len(block)), 0)
		n, _ := file.ReadAt(block[:before-start], start)
		if at := bytes.LastIndexByte(block[:n], '\n'); at >= 0 {
			return start + int64(at) + 1
		}
		before = start
	}
	return 0
}

// errOpen is why the end of a file is not read while its writer may go on.
var errOpen = errors.New("it is open for writing")

func (s *fileSource) isOpen(entry fileEntry) bool {
	switch store := s.store.(type) {
	case *folder:
		isOpen, _ := isOpenForWriting(store.locateEntry(entry))
		return isOpen
	case *sftpFolder:
		// A server does not tell. Other files are followed as they grow, but half a snapshot would delete rows.
		return s.config.Snapshots && s.options.MinAge == 0 && time.Since(entry.Modified).Abs() < longestPause
	}
	return false
}

// releaseClosed lets the ends of files be read whose writers have closed them without another byte.
func (s *fileSource) releaseClosed() {
	for _, entry := range s.listing {
		if len(s.cutShort) > 0 && errors.Is(s.faultAtEnd(entry), errOpen) && !s.isOpen(entry) {
			delete(s.cutShort, entry.Name)
			delete(s.held, entry.Name)
		}
	}
}

// faultAtEnd returns why a file is not read to its end, if that has been tried.
func (s *fileSource) faultAtEnd(entry fileEntry) error {
	if tried := s.cutShort[entry.Name]; tried.version == entry.Version {
		return tried.err
	}
	return nil
}
