package httpapi

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"

	"ingest/internal/metadata"
	"ingest/sources"
)

const (
	modeSnapshot = "snapshot"
	modeCursor   = "cursor"
)

// The values of options.paging.
const (
	byLink    = "link"
	byNextURL = "next_url"
	byToken   = "cursor"
	byOffset  = "offset"
	byPage    = "page"
	onePage   = "none"
)

// placeholder stands for the cursor in the URL's query, options.parameters or options.body.
const placeholder = "{cursor}"

type options struct {
	Parameters map[string]string `option:"parameters" doc:"Parameters to add to the URL's query. They are escaped for you."`
	Headers    map[string]string `option:"headers" doc:"Headers for the stream's own origin, such as an API key."`
	Body       *metadata.Value   `option:"body" doc:"What to POST as JSON, such as a search or a GraphQL query."`

	Token        string            `option:"token" secret:"true" doc:"A bearer token."`
	Username     string            `option:"username" doc:"The user for basic authentication, if the URL has none."`
	Password     string            `option:"password" secret:"true" doc:"The password for basic authentication."`
	TokenURL     string            `option:"token_url" doc:"Where to get OAuth 2 tokens, by the client-credentials grant."`
	ClientID     string            `option:"client_id" doc:"The OAuth 2 client."`
	ClientSecret string            `option:"client_secret" secret:"true" doc:"The OAuth 2 client's secret."`
	Scope        []string          `option:"scope" doc:"The OAuth 2 scopes to ask for."`
	TokenParams  map[string]string `option:"token_parameters" doc:"More parameters for the token request, such as audience."`
	CA           string            `option:"tls_ca" doc:"The authority that signed the server's certificate: a path or PEM text."`
	Cert         string            `option:"tls_cert" doc:"A client certificate: a path or PEM text."`
	Key          string            `option:"tls_key" secret:"true" doc:"The client certificate's key: a path or PEM text."`

	RecordsPath     string   `option:"records_path" doc:"Where a page has its records, such as data.items. $ is the page itself."`
	RecordsOptional bool     `option:"records_optional" doc:"Take a page that lacks records_path for an empty one."`
	RequiredFields  []string `option:"required_fields" doc:"Load nothing if a record lacks one of these members."`
	DropFields      []string `option:"drop_fields" doc:"Members to take out of each record: a.b for a nested one, **.b at any depth."`
	AllowEmpty      bool     `option:"allow_empty" doc:"Accept a response of no bytes as an empty snapshot."`

	Paging    string `option:"paging" choices:"link|next_url|cursor|offset|page|none" doc:"How to get the next page, if not as the API shows."`
	NextPath  string `option:"next_path" doc:"Where a page has the next one's URL or cursor."`
	NextField string `option:"next_field" doc:"With paging: cursor, the member of a page's last record that is the next page's cursor."`
	PageParam string `option:"page_param" doc:"The parameter, or path in the body, for a page's cursor, offset or number."`
	FirstPage *int64 `option:"first_page" doc:"The first page's number (1) or offset (0)."`
	MorePath  string `option:"more_path" doc:"Where a page says, as true or false, whether more follow."`
	TotalPath string `option:"total_path" doc:"Where a page says how many records there are in all. Fewer load nothing."`

	Mode         string `option:"mode" choices:"snapshot|cursor" doc:"Read everything, or what a member says is new."`
	Cursor       string `option:"cursor" doc:"The member that grows when a record is added or changed."`
	Lookback     string `option:"lookback" doc:"How far below the highest cursor a record may appear: a duration or a number."`
	Moved        bool   `option:"moved" doc:"Carry on from the cursor although the source has a new address. Set it for one run."`
	CursorParam  string `option:"cursor_param" doc:"The parameter that asks for the records since a cursor. Or write {cursor} in the query."`
	CursorStart  string `option:"cursor_start" doc:"What to ask for while there is no cursor yet."`
	CursorFormat string `option:"cursor_format" choices:"timestamp|date|epoch_s|epoch_ms|text" doc:"How a request gives the cursor."`

	Timeout      time.Duration `option:"timeout" doc:"How long the server may stay silent."`
	MaxRetries   int           `option:"max_retries" doc:"How often one request is tried again."`
	MaxWait      time.Duration `option:"max_wait" doc:"The longest wait before a retry. A longer Retry-After fails the run."`
	MaxPages     int           `option:"max_pages" doc:"The most pages in one read."`
	MaxPageBytes metadata.Size `option:"max_page_bytes" doc:"The largest JSON page, which is held in memory."`
	MaxBytes     metadata.Size `option:"max_bytes" doc:"The most bytes that one read may download."`
}

func defaults() *options {
	return &options{Timeout: time.Minute, MaxRetries: 5, MaxWait: 5 * time.Minute, MaxPages: 100_000, MaxPageBytes: 100e6, MaxBytes: 50e9}
}

func (o *options) mode() string {
	if o.Mode == "" && o.Cursor != "" {
		return modeCursor
	}
	return cmp.Or(o.Mode, modeSnapshot)
}

// Follows tells a plan which edits stop the stream.
func (o *options) Follows(sources.Config) string { return o.mode() + " " + strings.ToLower(o.Cursor) }

// paging is "" if the responses are to tell.
func (o *options) paging() string {
	switch {
	case o.Paging != "":
		return o.Paging
	case o.NextField != "" || o.NextPath != "" && o.PageParam != "":
		return byToken
	case o.NextPath != "":
		return byNextURL
	}
	return ""
}

func (o *options) counts() bool { return o.Paging == byOffset || o.Paging == byPage }

// needsJSON reports whether the options mean nothing unless each response is a page of JSON.
func (o *options) needsJSON() bool {
	return o.Cursor+o.NextPath+o.NextField+o.MorePath+o.TotalPath != "" || o.counts() || len(o.DropFields)+len(o.RequiredFields) > 0
}

func (o *options) hasPlaceholder(url string) bool {
	inBody := o.Body != nil && !bytes.Equal(o.fillBody("").JSON(), o.Body.JSON())
	return inBody || strings.Contains(url+strings.Join(slices.Collect(maps.Values(o.Parameters)), " "), placeholder)
}

// Check finds options that contradict each other or the stream.
func (o *options) Check(config sources.Config) error {
	_, _, badURL := parseAddress(config.URL)
	if strings.Contains(config.URL, "${") {
		badURL = nil
	}
	return errors.Join(badURL, o.checkAuth(), o.checkBody(config.URL), o.checkPaging(config), o.checkCursor(config))
}

func (o *options) checkAuth() error {
	ways := 0
	for _, given := range []string{o.Token, o.Username + o.Password, o.TokenURL} {
		if given != "" {
			ways++
		}
	}
	for name, value := range o.Headers {
		if !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) {
			return metadata.OptionError{Name: "headers", Message: fmt.Sprintf("%q is not a header's name, or its value has a line break", name)}
		}
		if strings.EqualFold(name, "Authorization") {
			ways++
		}
	}
	switch oauth := o.ClientID + o.ClientSecret + strings.Join(o.Scope, ""); {
	case ways > 1:
		return errors.New("choose one of options.token, options.username, options.token_url and an Authorization header")
	case !httpguts.ValidHeaderFieldValue(o.Token):
		return metadata.OptionError{Name: "token", Message: "it has a line break or a control character"}
	case (o.TokenURL != "" || oauth != "") && (o.TokenURL == "" || o.ClientID == ""):
		return errors.New("OAuth 2 needs options.token_url and options.client_id, and usually options.client_secret")
	}
	return nil
}

func (o *options) checkPaging(config sources.Config) error {
	switch paging := o.paging(); {
	case paging == byNextURL && o.NextPath == "":
		return errors.New("paging: next_url needs options.next_path, where a page has the next one's URL")
	case paging == byToken && (o.NextPath == "") == (o.NextField == ""):
		return errors.New("paging: cursor needs one of options.next_path and options.next_field")
	case o.NextPath != "" && paging != byNextURL && paging != byToken, o.NextField != "" && paging != byToken:
		return fmt.Errorf("options.next_path and options.next_field have no use with paging: %s", paging)
	case o.PageParam != "" && paging != byToken && !o.counts(), o.FirstPage != nil && !o.counts():
		return errors.New("options.page_param needs paging: cursor, offset or page, and options.first_page one of the last two")
	case o.needsJSON() && !isJSON(config.Format):
		return fmt.Errorf("a cursor, and paging other than by Link header, need JSON, and this stream's format is %s", config.Format)
	case o.Timeout <= 0 || o.MaxPages < 1 || o.MaxPageBytes < 1 || o.MaxBytes < 1 || o.MaxRetries < 0:
		return errors.New("options.timeout, max_pages, max_page_bytes and max_bytes must be more than 0, and max_retries at least 0")
	}
	return nil
}

func (o *options) checkCursor(config sources.Config) error {
	path, _, _ := strings.Cut(config.URL, "?")
	_, notDuration := metadata.ParseDuration(o.Lookback)
	switch mode, inQuery := o.mode(), o.hasPlaceholder(config.URL); {
	case mode == modeCursor && o.Cursor == "":
		return errors.New("mode: cursor needs options.cursor, a member that grows such as id or updated_at")
	case mode != modeCursor && (inQuery || o.Cursor+o.Lookback+o.CursorParam+o.CursorStart+o.CursorFormat != ""):
		return errors.New("options.cursor, lookback, cursor_param, cursor_start, cursor_format and {cursor} belong to mode: cursor, " +
			"and this stream's mode is snapshot")
	case mode == modeCursor && config.Snapshots:
		return errors.New("cdc_from: snapshots needs mode: snapshot; with mode: cursor it would delete the rows that did not change")
	case strings.Contains(path, placeholder):
		return errors.New("{cursor} may stand only in the URL's query, after the ?")
	case inQuery && o.CursorStart == "":
		return errors.New("{cursor} needs options.cursor_start, its value for the first run")
	case o.CursorStart != "" && !inQuery && o.CursorParam == "":
		return errors.New("options.cursor_start needs options.cursor_param, or {cursor} in the query or the body")
	case o.Lookback != "" && notDuration != nil && (!plainNumber.MatchString(o.Lookback) || o.Lookback[0] == '-'):
		return fmt.Errorf("options.lookback: %q is neither a duration such as 10m nor a number such as 1000", o.Lookback)
	case o.Lookback != "" && o.CursorFormat == asText:
		return errors.New("options.lookback needs a cursor that is a time or a number, not cursor_format: text")
	}
	return nil
}

// isJSON reports whether a format may be JSON; it may if it is not known.
func isJSON(format string) bool {
	return slices.Contains([]string{"", "json", "jsonl", "ndjson", "debezium"}, format)
}
