package httpapi

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/zeebo/xxh3"

	"ingest/internal/connector"
	"ingest/sources"
)

type snapshotState struct {
	connector.PollSnapshot
	// ETag is that of a single file, and holds only for the same Request.
	ETag    string `json:"etag,omitempty"`
	Request uint32 `json:"request,omitempty"`
}

// fingerprint tells an edited stream from the one that got an ETag. It is too short to give a secret away.
func (s *source) fingerprint() uint32 {
	o := s.options
	return uint32(xxh3.HashString(fmt.Sprint(s.address, o.RecordsPath, o.DropFields, o.Paging, o.NextPath)))
}

// readSnapshot lands every page, and hands them over unless they equal the last snapshot.
// It returns nil if there is nothing to remember.
func (s *source) readSnapshot(ctx context.Context, last *snapshotState, out sources.Writer) (*snapshotState, error) {
	last = cmp.Or(last, &snapshotState{})
	next := &snapshotState{PollSnapshot: last.Next(s.name)}
	to, pages := s.newLanding(out), s.newPager(s.since(""), out.Scratch)
	defer to.discard()
	if last.Request == s.fingerprint() && s.options.Body == nil {
		pages.etag = last.ETag
	}
	var sum uint64 // a sum, because records may come in any order and on any page
	var final *page
	err := pages.walk(ctx, func(p *page) error {
		final = p
		if p.path != "" {
			sum += p.digest.Lo
			to.addFile(p)
		}
		return to.each(p, func(it *item) error {
			sum += it.hash
			return to.add(it)
		})
	})
	switch {
	case err != nil || final.status == http.StatusNotModified:
		return nil, err
	case pages.bytes == 0 && final.status != http.StatusNoContent && !s.options.AllowEmpty:
		return nil, errors.New("the answer has no bytes, so the rows stay as they were; if it really is empty, set options.allow_empty")
	case pages.pages == 1 && final.isFile() && !s.options.needsJSON() && s.options.Body == nil:
		next.ETag, next.Request = final.header.Get("ETag"), s.fingerprint()
	}
	next.Digest = fmt.Sprintf("%d:%016x", to.records, sum)
	if next.Digest == last.Digest {
		next.PollSnapshot = last.PollSnapshot
		if next.ETag == last.ETag && (next.ETag == "" || next.Request == last.Request) {
			return nil, nil
		}
		return next, nil
	}
	if len(to.files) == 0 { // an empty snapshot must still follow the last one
		if err := to.begin(); err != nil {
			return nil, err
		}
	}
	return next, to.deliver(ctx, func(file *sources.File) { next.Label(file, s.config) })
}
