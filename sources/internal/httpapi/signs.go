package httpapi

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"ingest/internal/decode/jsontext"
	"ingest/internal/fault"
	"ingest/internal/metadata"
)

// The places where APIs usually say how to go on.
var (
	usualURLs = slices.Concat(
		anywhere("next", "next_url", "nextUrl", "next_page", "nextPage", "next_page_url", "nextPageUrl", "nextLink", "next_link"),
		[]string{"@odata.nextLink", "nextRecordsUrl", "links.next", "links.next.href", "_links.next", "_links.next.href"},
		[]string{"paging.next.link", "next_page.uri"})
	usualTokens = slices.Concat(
		anywhere("next_cursor", "nextCursor", "next_page_token", "nextPageToken", "next_token", "nextToken", "NextToken",
			"continuation_token", "continuationToken"),
		[]string{"paging.next.after"}, anywhere("next_page", "nextPage", "next_offset", "nextOffset", "next"))
	usualFlags  = anywhere("has_more", "hasMore", "has_next", "hasNext", "has_next_page", "hasNextPage")
	usualTotals = append(anywhere("total", "total_count", "totalCount", "totalSize", "total_results", "totalResults",
		"total_items", "totalItems", "totalElements"), "@odata.count", "hits.total.value")
	usualPageCount = anywhere("total_pages", "totalPages", "last_page", "page_count", "pageCount")
)

// The usual parameters, in lower case and without _ $ [ ].
var (
	offsetParams = []string{"offset", "skip", "startat", "pageoffset"}
	pageParams   = []string{"page", "pagenumber", "pagenum", "pageno"}
	sizeParams   = []string{"limit", "perpage", "pagesize", "pagelimit", "size", "top", "take", "count", "maxresults"}
)

// anywhere returns the paths of some names, at the top of a page and in the members that usually describe it.
func anywhere(names ...string) (paths []string) {
	members := []string{
		"", "meta.", "pagination.", "paging.", "info.", "metadata.", "response_metadata.", "meta.pagination.", "page_info.", "pageInfo.", "data.",
	}
	for _, within := range members {
		for _, name := range names {
			paths = append(paths, within+name)
		}
	}
	return paths
}

// firstOf returns the first of some paths that has a value of some kind, and that value.
func firstOf(wrapper jsontext.EnvelopeObject, paths []string, matches func(string) bool) (path, value string) {
	for _, path := range paths {
		if value := wrapper.At(path).Text(); matches(value) {
			return path, value
		}
	}
	return "", ""
}

func isLink(text string) bool {
	return slices.ContainsFunc([]string{"/", "?", "http://", "https://"}, func(start string) bool { return strings.HasPrefix(text, start) })
}

func isToken(text string) bool { return text != "" && text != "false" && text != "0" }

func isTrue(text string) bool { return text == "true" || text == "1" }

func isFalse(text string) bool { return text == "false" || text == "0" }

func exceeds(count int64) func(string) bool {
	return func(text string) bool {
		n, ok := wholeNumber(text)
		return ok && n > count
	}
}

var punctuation = strings.NewReplacer("_", "", "-", "", "$", "", "[", "", "]", "")

// usualParam returns the first parameter of a call's query or body that has one of some names.
func usualParam(c *call, names []string) (name, value string) {
	isUsual := func(name string) bool { return slices.Contains(names, punctuation.Replace(strings.ToLower(name))) }
	for pair := range strings.SplitSeq(c.url.RawQuery, "&") {
		name, value, _ = strings.Cut(pair, "=")
		name, _ = url.QueryUnescape(name)
		if isUsual(name) {
			return name, value
		}
	}
	if c.body == nil {
		return "", ""
	}
	for _, within := range []string{"", "variables", "pagination", "paging"} {
		members := c.body.Items
		if within != "" {
			members = c.body.Get(within).Items
		}
		for _, member := range members {
			if member.IsScalar() && isUsual(member.Key) {
				return metadata.Path(within, member.Key), member.Text
			}
		}
	}
	return "", ""
}

// saysLast reports whether a page that has no next link says, in a usual way, that it is the last.
func (p *page) saysLast() bool {
	flag, _ := firstOf(p.wrapper, usualFlags, isFalse)
	return flag != "" || string(p.wrapper["next"]) == "null" || strings.Contains(p.header.Get("Link"), "first")
}

// unlinked returns the page after one that has no next link, when no option says how to page.
func (p *pager) unlinked(got *page, more bool) (*call, error) {
	if p.pages == 1 && len(got.records) > 0 && !p.isLone(got) && (more || !got.saysLast()) && p.countAsAsked() {
		return p.counted(0), nil
	}
	remedy := "set options.paging: to link if the server says when there is more, to none if one page is all that you want"
	if p.options.graphQL() != "" {
		remedy = "give the records' field after: $after, and select pageInfo { hasNextPage endCursor } beside them; or " + remedy
	}
	if p.isLone(got) {
		guess := got.wrapper.GuessRecords()
		if guess == "" { // its members are a record's own
			return nil, nil
		}
		remedy = "if its records are the list " + guess + ", set options.records_path; and " + remedy
	}
	return nil, p.unheeded(got, remedy)
}

// isLone reports whether a page is one object that becomes one row.
func (p *pager) isLone(got *page) bool { return p.options.RecordsPath == "" && got.wrapper != nil }

// countAsAsked takes up paging by offset or number, if the stream asks for the first page in just one of those ways.
func (p *pager) countAsAsked() bool {
	o := *p.options
	offset, skipped := usualParam(p.first, offsetParams)
	page, number := usualParam(p.first, pageParams)
	switch {
	case page == "" && offset != "" && cmp.Or(skipped, "0") == "0":
		o.Paging, o.PageParam = byOffset, offset
	case offset == "" && (number == "0" || number == "1"):
		first, _ := wholeNumber(number)
		o.Paging, o.PageParam, o.FirstPage = byPage, page, &first
	default:
		return false
	}
	_, size := usualParam(p.first, sizeParams)
	asked, _ := wholeNumber(size)
	p.options, p.fullest = &o, max(p.fullest, int(asked))
	return true
}

// isGuessing reports whether the paging came from the URL, not from the options.
func (p *pager) isGuessing() bool { return p.options != p.source.options }

// checkShift refuses a page if the count of all records shows that they have moved between pages, which skips or repeats one.
func (p *pager) checkShift(got *page) error {
	_, text := firstOf(got.wrapper, usualTotals, exceeds(0))
	total, stated := wholeNumber(cmp.Or(text, got.header.Get("X-Total-Count")))
	if !stated || len(got.records) == 0 {
		return nil
	}
	before, earlier := p.statedTotal, p.lastRecords
	p.statedTotal, p.lastRecords = total, got.records
	if !p.options.counts() || before == 0 || before == int64(len(earlier)) { // that may have been the page's own length
		return nil
	}
	repeats := slices.ContainsFunc(earlier, func(r jsontext.EnvelopeValue) bool { return bytes.Equal(r, got.records[0]) })
	if total < before || total > before && repeats {
		return totalMoved(before, total)
	}
	return nil
}

func totalMoved(before, now int64) error {
	return fault.Transient(fmt.Errorf("the total went from %d to %d between pages, which moves records from one page to another", before, now))
}

// checkGuess refuses a later page of another shape than the first, which would pass for a record.
func (p *pager) checkGuess(got *page) error {
	if p.isGuessing() && (got.path != "" || p.isLone(got)) {
		return errors.New("the answer is not a list of records")
	}
	return nil
}

// unheeded returns an error if there is a sign that a page which seems to be the last is not.
func (p *pager) unheeded(got *page, remedy string) error {
	link, _ := firstOf(got.wrapper, usualURLs, isLink)
	token, _ := firstOf(got.wrapper, usualTokens, isToken)
	flag, _ := firstOf(got.wrapper, usualFlags, isTrue)
	if sign := cmp.Or(link, token, flag); sign != "" && !got.saysLast() && (!p.isGuessing() || len(got.records) > 0 || flag != "") {
		return fmt.Errorf("the answer's %q says that more pages follow; %s", sign, remedy)
	}
	if doubt := p.doubt(got); doubt != "" {
		return fmt.Errorf("%s, so some may be missing and none was loaded; %s", doubt, remedy)
	}
	return nil
}

// doubt returns a reason to think that the pages so far are not all, or "".
func (p *pager) doubt(got *page) string {
	read := fmt.Sprintf("%d records were read", p.records)
	if path, total := firstOf(got.wrapper, slices.Concat(usualTotals, []string{"count"}), exceeds(p.records)); path != "" {
		return fmt.Sprintf("%s, but the answer's %q is %s", read, path, total)
	}
	if path, pages := firstOf(got.wrapper, usualPageCount, exceeds(int64(p.pages))); path != "" {
		return fmt.Sprintf("%s, but the answer's %q is %s", read, path, pages)
	}
	for _, name := range []string{"X-Total-Count", "X-Total", "X-WP-Total"} {
		if total := got.header.Get(name); got.path == "" && exceeds(p.records)(total) {
			return fmt.Sprintf("%s, but the header %s is %s", read, name, total)
		}
	}
	if doubt := p.connectionDoubt(got); doubt != "" {
		return doubt
	}
	if p.pages > 1 || p.options.paging() != "" || got.saysLast() || len(got.records) == 0 && got.path == "" {
		return ""
	}
	if name, _ := usualParam(p.first, slices.Concat(offsetParams, pageParams)); name != "" {
		return fmt.Sprintf("only one page was read, though the request has the parameter %s", name)
	}
	if name, size := usualParam(p.first, sizeParams); name != "" && !exceeds(p.records)(size) {
		return fmt.Sprintf("only one page was read, and it is as long as the request's %s allows", name)
	} else if name != "" && got.path != "" {
		return fmt.Sprintf("only one file was read, though the request has the parameter %s", name)
	}
	return ""
}
