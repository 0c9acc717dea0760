package httpapi

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"

	"github.com/zeebo/xxh3"

	"ingest/internal/decode/jsontext"
	"ingest/internal/fault"
	"ingest/internal/metadata"
)

// mostEmptyPages in a row are taken for a server that will never end.
const mostEmptyPages = 1000

// pager walks the pages of one read. It ends only where the server says so, because
// a page that is missed would be rows deleted from a snapshot, or left below a cursor.
type pager struct {
	*source
	// options are the source's, or a copy with the paging that its URL implies.
	options *options
	first   *call
	scratch func() (string, error)
	// etag, if set, lets the server answer the first request with 304.
	etag string

	pages, empties          int
	records, bytes          int64
	total                   int64
	fullest                 int
	requested, contentsSeen map[uint64]bool
	// last is the page that was read last, and lastCall what asked for it.
	last     *page
	lastCall *call
	// statedTotal and lastRecords are those of the last page that had a total under a usual name.
	statedTotal int64
	lastRecords []jsontext.EnvelopeValue
}

func (s *source) newPager(first *call, scratch func() (string, error)) *pager {
	p := &pager{
		source: s, options: s.options, first: first, scratch: scratch, total: -1,
		requested: map[uint64]bool{}, contentsSeen: map[uint64]bool{},
	}
	if s.options.counts() {
		p.first = p.counted(0)
	}
	return p
}

func (p *pager) walk(ctx context.Context, take func(*page) error) error {
	for at, n := p.first, 1; at != nil; n++ {
		p.requested[xxh3.HashString(at.String())] = true
		got, err := p.fetchOrEnd(ctx, at)
		if got == nil && err == nil {
			break
		}
		if err == nil {
			at, err = p.after(got, at)
		}
		if err != nil && p.isGuessing() {
			err = fmt.Errorf("%w; the pages were counted by the parameter %s, since options.paging is not set (none reads one page)",
				err, p.parameter())
		}
		if err == nil {
			err = take(got)
		}
		if err != nil && n > 1 {
			return fmt.Errorf("page %d: %w", n, err)
		} else if err != nil {
			return err
		}
	}
	if p.records < p.total {
		return fault.Transient(fmt.Errorf("the pages ended after %d records, but options.total_path says %d", p.records, p.total))
	}
	return nil
}

func (p *pager) fetch(ctx context.Context, at *call) (got *page, err error) {
	err = p.get(ctx, at, p.etag, func(response *http.Response) (err error) {
		got, err = p.receive(response, int64(p.options.MaxBytes)-p.bytes, p.scratch)
		return err
	})
	p.etag = ""
	return got, err
}

// after counts a page, and returns the call for the next, or nil at the end.
func (p *pager) after(got *page, asked *call) (*call, error) {
	p.last, p.lastCall = got, asked
	if err := cmp.Or(p.checkGuess(got), p.count(got), p.checkShift(got)); err != nil {
		return nil, err
	}
	more, says := p.saysMore(got)
	if !says && p.options.MorePath != "" && len(got.records) > 0 {
		hint := fault.DidYouMean(p.options.MorePath, got.wrapper.Names())
		return nil, fmt.Errorf("options.more_path: neither true nor false is at %q%s", p.options.MorePath, hint)
	}
	if says && !more {
		return nil, nil
	}
	next, err := p.next(got, more)
	switch isEmpty := p.empties > 0; {
	case err != nil:
		return nil, err
	case next == nil && more:
		return nil, errors.New("the page says that more follow, but not where; check options.paging and options.next_path")
	case next == nil, isEmpty && !more && next.String() == asked.String(): // some APIs end by pointing to the same place
		return nil, nil
	case p.requested[xxh3.HashString(next.String())]:
		return nil, errors.New("the next page is one that was already read, so the paging would loop; check the paging options")
	case p.empties >= mostEmptyPages:
		return nil, fmt.Errorf("%d pages in a row were empty, so the paging seems to loop; set options.more_path", p.empties)
	case p.pages >= p.options.MaxPages:
		return nil, fmt.Errorf("there are more than %d pages; ask for larger ones, or raise options.max_pages", p.pages)
	}
	return next, nil
}

func (p *pager) saysMore(got *page) (more, says bool) {
	if p.options.MorePath == "" {
		return false, false
	}
	text := got.wrapper.At(p.options.MorePath).Text()
	return isTrue(text), isTrue(text) || isFalse(text)
}

func (p *pager) count(got *page) error {
	p.pages, p.bytes, p.records = p.pages+1, p.bytes+got.size, p.records+int64(len(got.records))
	p.fullest = max(p.fullest, len(got.records))
	p.empties++
	if len(got.records) > 0 || got.path != "" {
		p.empties = 0
	}
	mayCount := p.options.paging() == "" && p.pages == 1
	if len(got.records) > 0 && (mayCount || p.options.counts() || p.options.paging() == byToken) {
		hash := xxh3.New()
		for _, record := range got.records {
			_, _ = hash.Write(record)
		}
		if p.contentsSeen[hash.Sum64()] {
			return fmt.Errorf("it repeats an earlier page, so the paging would loop; "+
				"the server may not know the parameter %q (options.page_param)", p.parameter())
		}
		p.contentsSeen[hash.Sum64()] = true
	}
	return p.noteTotal(got)
}

func (p *pager) noteTotal(got *page) error {
	path := p.options.TotalPath
	if path == "" {
		return nil
	}
	total, present := wholeNumber(got.wrapper.At(path).Text())
	switch {
	case !present && p.total < 0 && len(got.records) > 0:
		return fmt.Errorf("options.total_path: no whole number is at %q%s", path, fault.DidYouMean(path, got.wrapper.Names()))
	case !present: // some APIs give it only on the first page
	case p.total >= 0 && total != p.total && p.options.counts():
		return totalMoved(p.total, total)
	default:
		p.total = total
	}
	return nil
}

func (p *pager) parameter() string { return cmp.Or(p.options.PageParam, p.options.paging()) }

// counted returns the call for the page after those that were read, and after so many more. An offset goes by the
// records received, since a server may send fewer than it was asked for.
func (p *pager) counted(skipped int) *call {
	start, done := int64(0), p.records+int64(skipped*p.fullest)
	if p.options.Paging == byPage {
		start, done = 1, int64(p.pages+skipped)
	}
	return p.first.with(p.parameter(), number(*cmp.Or(p.options.FirstPage, &start)+done))
}

func (p *pager) next(got *page, more bool) (*call, error) {
	o := p.options
	var link string
	switch o.paging() {
	case onePage:
		return nil, nil
	case byOffset, byPage:
		if p.isGuessing() && !more && (len(got.records) == 0 || got.saysLast()) {
			return nil, p.unheeded(got, "set options.paging, and options.more_path or options.total_path")
		}
		if !more && (len(got.records) == 0 || p.total >= 0 && p.records >= p.total) {
			return nil, nil
		}
		return p.counted(0), nil
	case byToken:
		token, err := p.pointer(got)
		if token.IsEmpty() {
			return nil, err
		}
		return p.first.with(p.parameter(), token), nil
	case byNextURL:
		pointer, err := p.pointer(got)
		if err != nil {
			return nil, err
		}
		link = pointer.Text
	case byLink:
		link = nextLink(got.header.Values("Link"))
	default:
		link = nextLink(got.header.Values("Link"))
		if link == "" && o.RecordsPath != "" {
			_, link = firstOf(got.wrapper, usualURLs, isLink)
		}
		if link == "" {
			return p.unlinked(got, more)
		}
	}
	if link == "" {
		return nil, nil
	}
	next, err := follow(got.url, link)
	if err != nil {
		return nil, fmt.Errorf("the link to the next page cannot be followed: %w", err)
	}
	return &call{next, p.first.body}, nil
}

// pointer returns what a page gives as the next one's cursor or URL, in the type that it has there. It is empty at the end.
func (p *pager) pointer(got *page) (none metadata.Value, err error) {
	option, path, within := "next_path", p.options.NextPath, got.wrapper
	if p.options.NextField != "" {
		if len(got.records) == 0 {
			return none, nil
		}
		option, path, within = "next_field", p.options.NextField, got.records[len(got.records)-1].Members()
	}
	raw := within.At(path)
	value, _ := metadata.ParseJSON(string(raw)) // null if nothing is there
	switch {
	case len(value.Items) > 0 && (p.options.paging() != byToken || !p.first.inBody(p.parameter())):
		return none, fmt.Errorf("options.%s: %q holds more than one value: %s", option, path, p.excerpt(raw))
	case value.IsEmpty() && p.options.NextField != "":
		return none, fmt.Errorf("options.next_field: the page's last record has no %q%s", path, fault.DidYouMean(path, within.Names()))
	case raw == nil && p.pages == 1: // the last page may leave it out, or it may be mistyped
		return none, p.unheeded(got, fmt.Sprintf("nothing is at options.next_path %q", path))
	case string(raw) == "false":
		return none, nil
	}
	return value, nil
}

func wholeNumber(text string) (int64, bool) {
	n, err := strconv.ParseInt(text, 10, 64)
	return n, err == nil
}
