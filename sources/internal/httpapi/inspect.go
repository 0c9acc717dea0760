package httpapi

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"

	"ingest/internal/decode/jsontext"
	"ingest/sources"
)

// Sample hands out the first page.
func (s *source) Sample(ctx context.Context, _ int, out sources.Writer) error {
	to, pages := s.newLanding(out), s.newPager(s.since(""), out.Scratch)
	defer to.discard()
	first, err := pages.fetch(ctx, pages.first)
	if err != nil {
		return s.public(err)
	}
	if _, err := pages.after(first, pages.first); err != nil {
		s.warn("a sync would fail: " + err.Error())
	}
	if first.path != "" {
		to.addFile(first)
	}
	if err = to.each(first, to.add); err == nil {
		err = to.deliver(ctx, func(file *sources.File) { file.Name = s.name })
	}
	return s.public(err)
}

// Advise finds the records and the paging in the first answer, if that is a JSON object.
func (s *source) Advise(ctx context.Context) (advice map[string]string, notes []string, err error) {
	var wrapper jsontext.EnvelopeObject
	var linked bool
	err = s.get(ctx, s.newPager(s.since(""), nil).first, "", func(response *http.Response) error {
		linked = nextLink(response.Header.Values("Link")) != ""
		if !isJSON(s.formatOf(response)) {
			return nil
		}
		content, err := io.ReadAll(io.LimitReader(response.Body, int64(s.options.MaxPageBytes)))
		wrapper = jsontext.EnvelopeValue(trimJSON(content)).Members()
		return err
	})
	if err != nil {
		return nil, nil, s.public(err)
	}
	advice = map[string]string{}
	path := cmp.Or(s.options.RecordsPath, s.options.guessRecords(wrapper))
	if path == "" {
		return advice, nil, nil
	}
	advice["records_path"] = path
	if s.options.paging() == "" && !linked && s.options.graphQL() == "" {
		records, _ := wrapper.Records(jsontext.CleanEnvelope(path))
		notes = advisePaging(wrapper, int64(len(records)), advice)
	}
	return advice, notes, nil
}

func advisePaging(wrapper jsontext.EnvelopeObject, records int64, advice map[string]string) (notes []string) {
	if path, _ := firstOf(wrapper, usualURLs, isLink); path != "" {
		advice["paging"], advice["next_path"] = byNextURL, path
		return nil
	}
	if path, _ := firstOf(wrapper, usualTokens, isToken); path != "" {
		// next_cursor suggests cursor, and nextPageToken pageToken.
		name := path[strings.LastIndexByte(path, '.')+1:]
		name = cmp.Or(strings.TrimPrefix(strings.TrimPrefix(name, "next"), "_"), byToken)
		advice["paging"], advice["next_path"], advice["page_param"] = byToken, path, strings.ToLower(name[:1])+name[1:]
		return []string{fmt.Sprintf("options.page_param is a guess; check which parameter the API takes %s in", path)}
	}
	for _, paging := range []string{byOffset, byPage} {
		if number := wrapper.At(paging).Text(); plainNumber.MatchString(number) {
			advice["paging"], advice["first_page"] = paging, number
			if path, _ := firstOf(wrapper, usualTotals, exceeds(records)); path != "" {
				advice["total_path"] = path
			}
			return []string{fmt.Sprintf("paging by the parameter %s is a guess from the answer; check it against the API's manual", paging)}
		}
	}
	return nil
}
