package httpapi

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"

	"ingest/internal/fault"
	"ingest/internal/metadata/secret"
)

// credentials are all that only the stream's own origin may see.
type credentials struct {
	headers http.Header
	// parameters are the keys in the stream's query.
	parameters url.Values
	// hidden are the forms to keep out of messages: a server may echo what it was sent.
	hidden []string

	accessToken string
	// renewAt is zero if the server did not say when the token expires.
	renewAt time.Time
}

var wholeSecret = regexp.MustCompile(`^(\$\{[^{}]*\}|\*\*\*)$`)

func (c *client) loadCredentials(login *url.Userinfo) {
	o := c.options
	c.headers, c.parameters = http.Header{}, url.Values{}
	inURL, _ := login.Password()
	user, password := cmp.Or(o.Username, login.Username()), cmp.Or(o.Password, inURL)
	if user+password != "" {
		encoded := base64.StdEncoding.EncodeToString([]byte(user + ":" + password))
		c.headers.Set("Authorization", "Basic "+encoded)
		c.hide(encoded, cmp.Or(password, user)) // a key may stand in the user's place
	}
	if o.Token != "" {
		c.headers.Set("Authorization", "Bearer "+o.Token)
	}
	c.hide(o.Token, o.ClientSecret)
	for name, value := range o.Headers {
		c.headers.Set(name, value)
		if !strings.HasPrefix(strings.ToLower(name), "accept") {
			c.hide(value, value[strings.LastIndexByte(value, ' ')+1:])
		}
	}
	c.headers.Del("Accept-Encoding") // with it, the transport would not decompress
	for name, values := range c.address.Query() {
		if secret.IsName(name) || wholeSecret.MatchString(c.config.Scrub(values[0])) {
			c.parameters.Set(name, values[0])
			c.hide(values[0])
		}
	}
}

func (c *credentials) hide(values ...string) {
	const shortest = 4 // hiding less would garble messages
	for _, value := range values {
		for _, form := range []string{value, escape(value), url.QueryEscape(value), strings.Trim(strconv.Quote(value), `"`)} {
			if len(value) >= shortest && !slices.Contains(c.hidden, form) {
				c.hidden = append(c.hidden, form)
			}
		}
	}
	slices.SortFunc(c.hidden, func(a, b string) int { return len(b) - len(a) })
}

func (c *client) scrub(text string) string {
	text = c.config.Scrub(text)
	for _, value := range c.hidden {
		text = strings.ReplaceAll(text, value, "***")
	}
	return text
}

// request makes a GET that has the credentials if it goes to the stream's origin, and otherwise none,
// even those that a link has copied from the stream's query.
func (c *client) request(ctx context.Context, to *url.URL) (*http.Request, error) {
	own, query := isOwn(c.address, to), to.Query()
	for name := range c.parameters {
		if value := c.parameters.Get(name); own && !query.Has(name) {
			to = with(to, name, value)
		} else if !own && slices.Contains(query[name], value) {
			to = without(to, name)
		}
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, to.String(), nil)
	if err != nil {
		return nil, errors.New("its URL is not valid")
	}
	request.Header.Set("User-Agent", "ingest")
	if c.options.needsJSON() || c.options.RecordsPath != "" || c.config.Format == "json" {
		request.Header.Set("Accept", "application/json, */*;q=0.8")
	}
	if !own {
		return request, nil
	}
	for name, values := range c.headers {
		request.Header[name] = values
	}
	if c.accessToken != "" {
		request.Header.Set("Authorization", "Bearer "+c.accessToken)
	}
	return request, nil
}

// authorize gets an OAuth 2 token if one is needed, and reports whether it did.
func (c *client) authorize(ctx context.Context) (fresh bool, err error) {
	if c.options.TokenURL == "" || c.accessToken != "" && (c.renewAt.IsZero() || time.Now().Before(c.renewAt)) {
		return false, nil
	}
	// Servers take the client's secret in the form or as a login, and do not say which. The library's own
	// search would take a busy server for one that wants the other way, and report the refusal that follows.
	err = c.grant(ctx, c.asLogin)
	refused, _ := errors.AsType[*refusal](err)
	if refused != nil && refused.status < 500 && !fault.IsTransient(err) && c.grant(ctx, !c.asLogin) == nil {
		c.asLogin, err = !c.asLogin, nil
	}
	if err != nil {
		return false, fmt.Errorf("no token from options.token_url: %w", err)
	}
	return true, nil
}

func (c *client) grant(ctx context.Context, asLogin bool) error {
	o := c.options
	config := clientcredentials.Config{
		TokenURL: o.TokenURL, ClientID: o.ClientID, ClientSecret: o.ClientSecret,
		EndpointParams: url.Values{}, AuthStyle: oauth2.AuthStyleInParams,
	}
	if asLogin {
		config.AuthStyle = oauth2.AuthStyleInHeader
	}
	if _, overridden := o.TokenParams["scope"]; !overridden {
		config.Scopes = o.Scope
	}
	for name, value := range o.TokenParams {
		config.EndpointParams.Set(name, value)
	}
	token, err := config.Token(context.WithValue(ctx, oauth2.HTTPClient, &http.Client{Transport: tokenTransport{c}}))
	if failed, ok := errors.AsType[*url.Error](err); ok {
		return failed.Err // without the URL, which may hold a key
	}
	if err != nil {
		return fmt.Errorf("its answer is not JSON with an access_token (%s)", c.excerpt([]byte(err.Error())))
	}
	c.hide(token.AccessToken)
	c.accessToken, c.renewAt = token.AccessToken, time.Time{}
	if life := time.Until(token.Expiry); life > 0 {
		c.renewAt = token.Expiry.Add(-min(life/10, time.Minute))
	}
	return nil
}

// tokenTransport gives token requests the timeouts, certificates and errors of all others.
type tokenTransport struct{ *client }

var fractionalLife = regexp.MustCompile(`("expires_in"\s*:\s*"?\d+)\.\d+`)

func (t tokenTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	const largest = 1 << 20
	t.hide(strings.TrimPrefix(request.Header.Get("Authorization"), "Basic "))
	request = request.Clone(request.Context())
	request.Header.Set("Accept", "application/json")
	request.Header.Set("User-Agent", "ingest")
	var answer []byte
	err := t.send(request, func(response *http.Response) (err error) {
		if response.StatusCode != http.StatusOK { // a redirect too: it would take the secret elsewhere
			return t.refusal(response, "check options.token_url, client_id, client_secret and scope")
		}
		answer, err = io.ReadAll(io.LimitReader(response.Body, largest))
		return err
	})
	if err != nil {
		return nil, err
	}
	// The library refuses a life of 3599.5 seconds, and JSON that is labelled text/plain.
	answer = fractionalLife.ReplaceAll(answer, []byte("$1"))
	return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(bytes.NewReader(answer))}, nil
}
