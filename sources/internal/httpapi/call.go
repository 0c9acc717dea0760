package httpapi

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"ingest/internal/metadata"
	"ingest/internal/metadata/secret"
)

// call is one request: a GET, or a POST if it has a body. Values go into the body's tree, never into its text.
type call struct {
	url  *url.URL
	body *metadata.Value
}

// String is equal for equal calls. It may hold secrets.
func (c *call) String() string {
	if c.body == nil {
		return c.url.String()
	}
	return c.url.String() + " " + string(c.body.JSON())
}

// inBody reports whether a parameter is a path in the body. One that the URL has, or that starts with ?, is the query's.
func (c *call) inBody(name string) bool {
	return c.body != nil && !strings.HasPrefix(name, "?") && !c.url.Query().Has(name)
}

// with returns the call with a parameter set.
func (c *call) with(name string, value metadata.Value) *call {
	if c.inBody(name) {
		return &call{c.url, new(withMember(*c.body, strings.Split(name, "."), value))}
	}
	return &call{with(c.url, strings.TrimPrefix(name, "?"), value.Text), c.body}
}

// withMember sets what is at a path, in which a list's items go by number. It adds the maps that are missing.
func withMember(tree metadata.Value, path []string, value metadata.Value) metadata.Value {
	if len(path) == 0 {
		return tree.Become(value)
	}
	if i := itemAt(tree, path[0]); i >= 0 {
		tree.Items = slices.Clone(tree.Items)
		tree.Items[i] = withMember(tree.Items[i], path[1:], value)
		return tree
	}
	return tree.With(path[0], withMember(metadata.Value{}, path[1:], value))
}

func itemAt(tree metadata.Value, step string) int {
	for i := range tree.Items {
		if tree.Step(i) == step {
			return i
		}
	}
	return -1
}

// checkPath refuses a path that would overwrite a part of the body on its way.
func checkPath(body metadata.Value, option, path string) error {
	for step := range strings.SplitSeq(path, ".") {
		i := itemAt(body, step)
		switch {
		case i >= 0:
			body = body.Items[i]
		case body.Kind == metadata.Map || body.Kind == metadata.Null:
			return nil
		default:
			return metadata.OptionError{Name: option, Message: fmt.Sprintf("options.body has no place for %q in %s", step, path)}
		}
	}
	return nil
}

func number(n int64) metadata.Value {
	return metadata.Value{Kind: metadata.Number, Text: strconv.FormatInt(n, 10)}
}

// since returns the call for the first page of the records since a cursor.
func (s *source) since(cursor string) *call {
	o := s.options
	cursor = cmp.Or(cursor, o.CursorStart)
	first := &call{url: new(*s.address)}
	first.url.RawQuery = strings.ReplaceAll(first.url.RawQuery, escape(placeholder), escape(cursor))
	if o.Body != nil {
		first.body = new(o.fillBody(cursor))
	}
	if o.CursorParam == "" || cursor == "" {
		return first
	}
	value := metadata.String(cursor)
	if metadata.IsNumber(cursor) && o.CursorFormat != asText {
		value.Kind = metadata.Number
	}
	return first.with(o.CursorParam, value)
}

// fillBody puts a cursor into the body's texts. A GraphQL document is code, in which {cursor} selects a field.
func (o *options) fillBody(cursor string) metadata.Value {
	isGraphQL := o.graphQL() != ""
	return o.Body.Rewrite("", func(path string, text metadata.Value) metadata.Value {
		if isGraphQL && path == "query" {
			return text
		}
		return metadata.String(strings.ReplaceAll(text.Text, placeholder, cursor))
	})
}

// hideBody keeps the body's secrets out of messages, also as JSON has them.
func (c *client) hideBody() {
	if c.options.Body == nil {
		return
	}
	c.options.Body.Rewrite("", func(path string, text metadata.Value) metadata.Value {
		name := path[strings.LastIndexByte(path, '.')+1:]
		if secret.IsName(name) && name != "key" || c.config.Scrub(text.Text) != text.Text {
			htmlSafe, _ := json.Marshal(text.Text)
			for _, quoted := range []string{string(text.JSON()), string(htmlSafe), strings.ReplaceAll(string(text.JSON()), "/", `\/`)} {
				c.hide(text.Text, quoted[1:len(quoted)-1])
			}
		}
		return text
	})
}

// attach makes a POST of a request, if the call has a body.
func (c *client) attach(request *http.Request, to *call) error {
	if to.body == nil {
		return nil
	}
	if !isOwn(c.address, to.url) {
		return fmt.Errorf("the request was sent on to %s, and options.body goes only to the stream's own origin; "+
			"if you trust it, make it the source", origin(to.url))
	}
	content := to.body.JSON()
	request.Method, request.ContentLength = http.MethodPost, int64(len(content))
	request.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(content)), nil }
	request.Body, _ = request.GetBody()
	request.Header.Set("Content-Type", cmp.Or(request.Header.Get("Content-Type"), "application/json"))
	return nil
}

// redirected returns the call that a redirect asks for. A 302 or 303 to another path leads to the result of a POST.
func (c *call) redirected(status int, to *url.URL) *call {
	samePath := strings.TrimSuffix(to.Path, "/") == strings.TrimSuffix(c.url.Path, "/")
	if status == http.StatusSeeOther || status == http.StatusFound && !samePath {
		return &call{url: to}
	}
	return &call{to, c.body}
}
