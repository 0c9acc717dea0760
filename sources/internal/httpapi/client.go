package httpapi

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"ingest/internal/connector"
	"ingest/internal/fault"
	"ingest/sources"
)

const (
	mostRedirects = 10
	// mostSilences ends the retries early: each has already cost options.timeout.
	mostSilences = 2
	firstWait    = 250 * time.Millisecond
	longestWait  = 30 * time.Second
)

// client makes one stream's requests. It follows redirects itself, to decide at each step who gets the credentials.
type client struct {
	config  sources.Config
	options *options
	// address is the stream's URL with options.parameters, and without its login.
	address *url.URL
	credentials
	// asLogin is set if the token server wants the client's secret as basic authentication.
	asLogin bool

	tls          connector.TLSFiles
	own, foreign *http.Transport
}

func newClient(config sources.Config) (*client, error) {
	o := config.Options.(*options).withGraphQLPaging()
	address, login, err := parseAddress(strings.ReplaceAll(config.URL, placeholder, escape(placeholder)))
	if err != nil {
		return nil, fmt.Errorf("source: %w", err)
	}
	for _, name := range slices.Sorted(maps.Keys(o.Parameters)) {
		address = with(address, name, o.Parameters[name])
	}
	c := &client{config: config, options: o, address: address, tls: connector.TLSFiles{Prefix: "tls_", CA: o.CA, Cert: o.Cert, Key: o.Key}}
	c.loadCredentials(login)
	c.hideBody()
	secure, err := c.tls.Load(config.Dir)
	if err != nil {
		return nil, err
	}
	c.own = &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: secure, ForceAttemptHTTP2: true, IdleConnTimeout: time.Minute}
	c.foreign = c.own.Clone()
	c.foreign.TLSClientConfig.Certificates = nil
	return c, nil
}

func (c *client) Close() error {
	c.own.CloseIdleConnections()
	c.foreign.CloseIdleConnections()
	return nil
}

// get hands a successful response to take, and tries again while that or the request has a transient failure.
func (c *client) get(ctx context.Context, from *call, etag string, take func(*http.Response) error) error {
	backoff := fault.Backoff{First: firstWait, Longest: min(longestWait, c.options.MaxWait)}
	for failures, silences, renewed := 0, 0, false; ; {
		fresh, err := c.authorize(ctx)
		if err == nil {
			err = c.chase(ctx, from, etag, take)
		}
		refused, _ := errors.AsType[*refusal](err)
		renewed = renewed || fresh
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case refused != nil && refused.status == http.StatusUnauthorized && c.accessToken != "" && !renewed:
			c.accessToken, renewed = "", true
			continue
		case !fault.IsTransient(err):
			return err
		}
		// The errors below are final, because a retry of the whole batch would not heed the server's wait.
		failures, renewed = failures+1, false
		wait := backoff.Wait(failures)
		if refused != nil {
			wait = max(wait, refused.wait.after(failures, c.options.MaxWait))
		}
		if errors.Is(err, errSilent) {
			silences++
		}
		switch {
		case failures > c.options.MaxRetries:
			return fault.Final(fmt.Errorf("%w (after %d retries, which is options.max_retries)", err, failures-1))
		case silences == mostSilences:
			return fault.Final(fmt.Errorf("%w, and again on a second try; raise that if it is only slow", err))
		case wait > c.options.MaxWait:
			wait = wait.Round(time.Second)
			return fault.Final(fmt.Errorf("%w; it asks for a wait of %s, which is more than options.max_wait, so sync later", err, wait))
		}
		if err := fault.Sleep(ctx, wait); err != nil {
			return err
		}
	}
}

// chase makes one try, through its redirects.
func (c *client) chase(ctx context.Context, to *call, etag string, take func(*http.Response) error) error {
	for range mostRedirects + 1 {
		request, err := c.request(ctx, to.url)
		if err == nil {
			err = c.attach(request, to)
		}
		if err != nil {
			return err
		}
		if etag != "" {
			request.Header.Set("If-None-Match", etag)
		}
		asked := to
		to = nil
		err = c.send(request, func(response *http.Response) error {
			switch status, location := response.StatusCode, response.Header.Get("Location"); {
			case status == http.StatusOK, status == http.StatusNonAuthoritativeInfo, status == http.StatusNoContent,
				status == http.StatusNotModified && etag != "", status == http.StatusCreated && asked.body != nil:
				return take(response)
			case status/100 != 3 || location == "":
				return c.refusal(response, c.remedy(response))
			default:
				next, err := follow(request.URL, location)
				if err != nil {
					return fmt.Errorf("a redirect cannot be followed: %w", err)
				}
				to = asked.redirected(status, next)
				return nil
			}
		})
		if err != nil || to == nil {
			return err
		}
	}
	return fmt.Errorf("it redirects more than %d times", mostRedirects)
}

func (c *client) remedy(response *http.Response) string {
	switch status, to := response.StatusCode, response.Request.URL; {
	case (status == http.StatusUnauthorized || status == http.StatusForbidden) && !isOwn(c.address, to):
		return fmt.Sprintf("the request was sent on to %s, and credentials go only to the stream's own origin; "+
			"if you trust it, make it the source", origin(to))
	case status == http.StatusUnauthorized:
		return "check the credentials: options.token, username and password, headers, or token_url"
	case status == http.StatusNotFound:
		return "check the source's URL"
	case status == http.StatusMethodNotAllowed && response.Request.Method == http.MethodGet:
		return "if it wants a POST, set options.body"
	case status == http.StatusPartialContent || status == http.StatusAccepted:
		return "that is not the whole result, so it was not loaded"
	}
	return ""
}

var errSilent = errors.New("the server was silent")

// send makes one request, and gives up whenever the server is silent for options.timeout.
func (c *client) send(request *http.Request, take func(*http.Response) error) error {
	ctx, cancel := context.WithCancelCause(request.Context())
	defer cancel(nil)
	silence := time.AfterFunc(c.options.Timeout, func() { cancel(errSilent) })
	defer silence.Stop()
	transport := c.foreign
	if request.Method == http.MethodPost || isOwn(c.address, request.URL) {
		transport = c.own
	}
	response, err := transport.RoundTrip(request.WithContext(ctx))
	if err != nil {
		err = c.unreachable(err)
	} else {
		defer response.Body.Close()
		response.Body = &body{response.Body, func() { silence.Reset(c.options.Timeout) }, silence}
		err = take(response)
	}
	if err != nil && errors.Is(context.Cause(ctx), errSilent) {
		return fault.Transient(fmt.Errorf("%w for %s, which is options.timeout", errSilent, c.options.Timeout))
	}
	return err
}

func (c *client) unreachable(err error) error {
	if explained := c.tls.Explain(err); explained != nil {
		return fault.Final(explained)
	}
	if lookup, ok := errors.AsType[*net.DNSError](err); ok && lookup.IsNotFound {
		return fault.Final(fmt.Errorf("there is no host named %s", lookup.Name))
	}
	return fault.Transient(fmt.Errorf("the server cannot be reached: %w", err))
}

// body times each wait for bytes, and tells a broken connection from the reader's own faults.
type body struct {
	io.ReadCloser
	restart func()
	silence *time.Timer
}

func (b *body) Read(into []byte) (int, error) {
	b.restart()
	n, err := b.ReadCloser.Read(into)
	b.silence.Stop()
	if err != nil && !errors.Is(err, io.EOF) {
		err = fault.Transient(fmt.Errorf("the response was cut short: %w", err))
	}
	return n, err
}

// refusal is a response that has no data.
type refusal struct {
	status         int
	wait           askedWait
	answer, remedy string
}

func (r *refusal) Error() string { return strings.TrimSuffix(r.answer+"; "+r.remedy, "; ") }

func (c *client) refusal(response *http.Response, remedy string) error {
	const read = 64 << 10
	status := response.StatusCode
	r := &refusal{status: status, remedy: remedy}
	r.answer = strings.TrimSpace(fmt.Sprintf("the server answered %d %s", status, http.StatusText(status)))
	if said, _ := io.ReadAll(io.LimitReader(response.Body, read)); len(said) > 0 && !isHTML(said) {
		r.answer += ": " + c.excerpt(said)
	}
	var asked bool
	r.wait, asked = readWait(response.Header)
	if status == http.StatusRequestTimeout || status == http.StatusTooManyRequests || status == http.StatusForbidden && asked ||
		status >= 500 && status != http.StatusNotImplemented {
		return fault.Transient(r)
	}
	return fault.Final(r)
}

// excerpt shortens what a server said. It is scrubbed first, or half a secret would slip through.
func (c *client) excerpt(said []byte) string {
	const longest = 300
	text := []rune(strings.Join(strings.Fields(c.scrub(string(said))), " "))
	if len(text) > longest {
		text = append(text[:longest], '…')
	}
	return string(text)
}
