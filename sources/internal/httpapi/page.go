package httpapi

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"net/url"
	"os"
	"path"
	"regexp"
	"strings"

	"github.com/zeebo/xxh3"

	"ingest/internal/decode"
	"ingest/internal/decode/jsontext"
	"ingest/internal/decode/unpack"
	"ingest/internal/fault"
)

// page is one response: JSON records, or a file that only the decoder reads.
type page struct {
	// url is where it came from, after redirects.
	url    *url.URL
	status int
	header http.Header
	size   int64

	records []jsontext.EnvelopeValue
	// wrapper holds the members around the records.
	wrapper jsontext.EnvelopeObject

	// path is set for a file.
	path   string
	digest xxh3.Uint128
	format string
}

var htmlStart = regexp.MustCompile(`(?i)^\s*<(!doctype html|html[\s>])`)

func isHTML(content []byte) bool { return htmlStart.Match(content) }

var mediaFormats = map[string]string{
	"csv": "csv", "tab-separated-values": "csv", "json": "json", "x-ndjson": "json", "jsonl": "json", "xml": "xml",
}

// formatOf returns the format that a response's names or type stand for, or "".
func (s *source) formatOf(response *http.Response) string {
	_, disposition, _ := mime.ParseMediaType(response.Header.Get("Content-Disposition"))
	media, _, _ := mime.ParseMediaType(response.Header.Get("Content-Type"))
	return cmp.Or(s.config.Format, decode.FormatOf(disposition["filename"]), decode.FormatOf(s.address.Path),
		decode.FormatOf(response.Request.URL.Path), mediaFormats[media[strings.LastIndexAny(media, "/+")+1:]])
}

// receive takes a whole response, of at most room bytes.
func (s *source) receive(response *http.Response, room int64, scratch func() (string, error)) (*page, error) {
	p := &page{url: response.Request.URL, status: response.StatusCode, header: response.Header, format: s.formatOf(response)}
	if p.status == http.StatusNoContent || p.status == http.StatusNotModified {
		return p, nil
	}
	if response.ContentLength > room {
		return nil, s.tooMuch()
	}
	const sniffed = 1024
	body := io.LimitReader(response.Body, room+1)
	var content bytes.Buffer
	if _, err := content.ReadFrom(io.LimitReader(body, sniffed)); err != nil {
		return nil, err
	}
	if isHTML(content.Bytes()) && s.config.Format != "text" && s.config.Format != "xml" {
		return nil, errors.New("the answer is a web page, not data; check the URL, and whether it needs credentials")
	}
	if s.options.needsJSON() || isJSON(p.format) && startsJSON(content.Bytes()) {
		if _, err := content.ReadFrom(io.LimitReader(body, int64(s.options.MaxPageBytes)+1-int64(content.Len()))); err != nil {
			return nil, err
		}
		p.size = int64(content.Len())
		if p.size > room {
			return nil, s.tooMuch()
		}
		if isPage, err := s.parse(p, content.Bytes()); isPage || err != nil {
			return p, err
		}
	}
	if err := p.save(io.MultiReader(&content, body), scratch); err != nil {
		return nil, err
	}
	if p.size > room {
		return nil, s.tooMuch()
	}
	return p, nil
}

func (s *source) tooMuch() error {
	return fmt.Errorf("one read would download more than %s; raise options.max_bytes, or ask for less", s.options.MaxBytes)
}

func trimJSON(content []byte) []byte {
	return bytes.TrimSpace(bytes.TrimPrefix(content, []byte("\ufeff")))
}

func startsJSON(head []byte) bool {
	start := jsontext.EnvelopeValue(trimJSON(head))
	return start.IsList() || start.IsObject()
}

func (p *page) save(content io.Reader, scratch func() (string, error)) error {
	folder, err := scratch()
	if err != nil {
		return err
	}
	file, err := os.CreateTemp(folder, "download-")
	if err != nil {
		return err
	}
	hash := xxh3.New()
	p.size, err = io.Copy(io.MultiWriter(file, hash), content)
	if err = errors.Join(err, file.Close()); err != nil {
		_ = os.Remove(file.Name()) // the retry needs the room
	}
	p.path, p.digest = file.Name(), hash.Sum128()
	return err
}

// isFile reports whether the URL is that of a file, whose ETag covers all that there is to read.
func (p *page) isFile() bool {
	name := path.Base(p.url.Path)
	return p.path != "" || decode.FormatOf(name) != "" || unpack.InnerName(name) != name
}

// parse finds the records. Unless the options need them, what is too large or is not strictly
// JSON is no page: the decoder reads it as it would a file, and quarantines what it must.
func (s *source) parse(p *page, content []byte) (isPage bool, err error) {
	needed, orElse := s.options.needsJSON() || s.options.graphQL() != "", ""
	if !needed && s.options.RecordsPath != "" && s.options.paging() == "" { // as a file, its next URL would go unseen
		needed, orElse = true, "; if it is one file and has no pages, set options.paging: none"
	}
	if len(content) > int(s.options.MaxPageBytes) {
		if !needed {
			return false, nil
		}
		return false, fmt.Errorf("the page is larger than %s; ask for smaller pages, or raise options.max_page_bytes%s",
			s.options.MaxPageBytes, orElse)
	}
	documents, err := split(trimJSON(content))
	switch {
	case errors.Is(err, io.ErrUnexpectedEOF):
		return false, fault.Transient(errors.New("the response was cut short: its JSON does not end"))
	case err != nil && needed:
		return false, fmt.Errorf("the answer is not JSON (%w): %s%s", err, s.excerpt(content), orElse)
	case err != nil:
		return false, nil //nolint:nilerr // it is read as a file
	}
	for _, document := range documents {
		if err := s.unwrap(p, document, len(documents) == 1); err != nil {
			return false, err
		}
	}
	return true, nil
}

// split returns the documents of a response: one, or one a line.
func split(content []byte) ([]jsontext.EnvelopeValue, error) {
	if json.Valid(content) {
		return []jsontext.EnvelopeValue{content}, nil
	}
	var documents []jsontext.EnvelopeValue
	for decoder := json.NewDecoder(bytes.NewReader(content)); ; {
		var document json.RawMessage
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return documents, nil
		} else if err != nil {
			return nil, err
		}
		documents = append(documents, jsontext.EnvelopeValue(document))
	}
}

// unwrap adds a document's records to a page. A document that only looks empty is refused:
// as a snapshot it would delete rows, and as a later page it would hide those after it.
func (s *source) unwrap(p *page, document jsontext.EnvelopeValue, alone bool) error {
	at := jsontext.CleanEnvelope(s.options.RecordsPath)
	if at == "" || !document.IsObject() {
		records, found := document.Records(at)
		if !found {
			return fmt.Errorf("nothing is at options.records_path %q in: %s", at, s.excerpt(document))
		}
		p.records = append(p.records, records...)
		if alone && document.IsObject() {
			p.wrapper = document.Members()
			return cmp.Or(s.checkWhole(p.wrapper), s.checkLone(p.wrapper, document))
		}
		return nil
	}
	p.wrapper = document.Members()
	if err := s.checkWhole(p.wrapper); err != nil {
		return err
	}
	records, found := p.wrapper.Records(at)
	p.records = append(p.records, records...)
	switch {
	case len(records) == 0 && hasError(p.wrapper):
		return fmt.Errorf("the answer has an error and no records: %s", s.excerpt(document))
	case !found && len(p.wrapper) > 0 && !s.options.RecordsOptional:
		first, _, _ := strings.Cut(at, ".")
		return fmt.Errorf("nothing is at options.records_path %q%s; if the API leaves an empty list out, "+
			"set options.records_optional. It said: %s",
			at, fault.DidYouMean(first, p.wrapper.Names()), s.excerpt(document))
	}
	return nil
}

// checkLone looks at an answer that is one object, which becomes one row.
func (s *source) checkLone(members jsontext.EnvelopeObject, document jsontext.EnvelopeValue) error {
	const mostInError = 3 // such as error, message and code
	if hasError(members) && len(members) <= mostInError && members["id"] == nil {
		return fmt.Errorf("the answer is an error: %s", s.excerpt(document))
	}
	if s.options.RecordsPath != "" {
		return nil
	}
	whole, _ := new(jsontext.Parser).Parse(string(document)) // the decoder reports what is wrong with it
	path := jsontext.Wrapped(&whole)
	if s.options.graphQL() != "" {
		path = s.options.guessRecords(members)
	}
	if path != "" {
		return fmt.Errorf("the answer's records seem to be the list %q; set options.records_path to %[1]s, "+
			"or to $ if each answer is one row", path)
	}
	return nil
}

func hasError(wrapper jsontext.EnvelopeObject) bool {
	for _, name := range []string{"error", "errors"} {
		v := wrapper[name]
		if text := v.Text(); len(v.Items())+len(v.Members()) > 0 || text != "" && text != "false" && text != "0" {
			return true
		}
	}
	return false
}
