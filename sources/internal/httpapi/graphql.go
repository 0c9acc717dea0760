package httpapi

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"ingest/internal/decode/jsontext"
)

var (
	graphQLStart = regexp.MustCompile(`^(?:\s|#.*\n)*(?:(?:query|fragment)\b[^{]*)?\{(?:\s|#.*\n)*[\w.]`)
	mutation     = regexp.MustCompile(`^(?:\s|#.*\n)*mutation\b[^{]*\{`)
	afterArg     = regexp.MustCompile(`[(,\s]after\s*:\s*\$(\w+)`)
	firstArg     = regexp.MustCompile(`[(,\s](?:first|last|limit)\s*:\s*(?:(\d+)|\$(\w+))`)
)

// graphQL returns the query document of a body that has one, or "".
func (o *options) graphQL() string {
	if o.Body == nil {
		return ""
	}
	query := o.Body.Get("query").Text
	if strings.HasPrefix(query, placeholder) || !graphQLStart.MatchString(query) {
		return ""
	}
	return query
}

func (o *options) checkBody(sourceURL string) error {
	if o.Body == nil {
		return nil
	}
	if mutation.MatchString(o.Body.Get("query").Text) {
		return errors.New("options.body is a GraphQL mutation, which each sync and each retry would run again; a source takes a query")
	}
	address, _, err := parseAddress(sourceURL)
	if err != nil {
		return nil //nolint:nilerr // Check reports the URL
	}
	first := &call{address, o.Body}
	for option, path := range map[string]string{"page_param": o.PageParam, "cursor_param": o.CursorParam} {
		if path != "" && first.inBody(path) {
			err = errors.Join(err, checkPath(*o.Body, option, path))
		}
	}
	return err
}

// connection returns the path, ending in a dot, of what has the records and their pageInfo. It may be "".
func connection(recordsPath string) string {
	steps := strings.Split(jsontext.CleanEnvelope(recordsPath), ".")
	if last := len(steps) - 1; last > 0 && steps[last] == "node" {
		steps = steps[:last]
	}
	steps[len(steps)-1] = ""
	return strings.Join(steps, ".")
}

// guessRecords returns the path of the list that an answer seems to wrap, or "". In GraphQL it may be at any depth.
func (o *options) guessRecords(wrapper jsontext.EnvelopeObject) string {
	if o.graphQL() == "" {
		return wrapper.GuessRecords()
	}
	return firstList("data", wrapper["data"])
}

func firstList(path string, value jsontext.EnvelopeValue) string {
	if items := value.Items(); len(items) > 0 && items[0].Members()["node"] != nil {
		return path + ".node"
	} else if value.IsList() && (len(items) == 0 || items[0].IsObject()) {
		return path
	}
	members := value.Members()
	for _, name := range members.Names() {
		if found := firstList(path+"."+name, members[name]); found != "" {
			return found
		}
	}
	return ""
}

// withGraphQLPaging returns the options with the paging that a query plainly has, if they set none.
func (o *options) withGraphQLPaging() *options {
	query := o.graphQL()
	after := afterArg.FindAllStringSubmatch(query, -1)
	if o.paging() != "" || o.RecordsPath == "" || len(after) != 1 || !strings.Contains(query, "endCursor") {
		return o
	}
	paged, info := *o, connection(o.RecordsPath)+"pageInfo."
	paged.Paging, paged.NextPath, paged.PageParam = byToken, info+"endCursor", "variables."+after[0][1]
	if strings.Contains(query, "hasNextPage") {
		paged.MorePath = cmp.Or(o.MorePath, info+"hasNextPage")
	}
	return &paged
}

// connectionDoubt returns a reason to think that a GraphQL connection has more than what was read, or "".
func (p *pager) connectionDoubt(got *page) string {
	within := connection(p.options.RecordsPath)
	more := got.wrapper.At(within + "pageInfo.hasNextPage").Text()
	if isTrue(more) {
		return fmt.Sprintf("the answer's %q is true", within+"pageInfo.hasNextPage")
	}
	if total := got.wrapper.At(within + "totalCount").Text(); exceeds(p.records)(total) {
		return fmt.Sprintf("%d records were read, but the answer's %q is %s", p.records, within+"totalCount", total)
	}
	isFull := func(size []string) bool {
		return fmt.Sprint(p.records) == cmp.Or(size[1], p.options.Body.Get("variables").Get(size[2]).Text)
	}
	if !isFalse(more) && p.options.paging() == "" && slices.ContainsFunc(firstArg.FindAllStringSubmatch(p.options.graphQL(), -1), isFull) {
		return "only one page was read, and it is as long as the query allows"
	}
	return ""
}

// checkWhole refuses an answer that says, under status 200, that a part of it failed. GraphQL leaves
// null what it could not resolve, and a search leaves out the shards that did not answer.
func (s *source) checkWhole(wrapper jsontext.EnvelopeObject) error {
	if s.options.Body == nil && !graphQLStart.MatchString(s.address.Query().Get("query")) {
		return nil
	}
	first, _, _ := strings.Cut(jsontext.CleanEnvelope(s.options.RecordsPath), ".")
	if listed := wrapper["errors"]; first != "errors" && len(listed.Items())+len(listed.Members()) > 0 {
		return fmt.Errorf("the answer has errors, so none of it was loaded: %s", s.excerpt(listed))
	}
	if isTrue(wrapper["timed_out"].Text()) || exceeds(0)(wrapper.At("_shards.failed").Text()) {
		return errors.New("the search timed out or failed in some shards, so its result is not whole, and none of it was loaded")
	}
	return nil
}
