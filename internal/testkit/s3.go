package testkit

import (
	"crypto/rand"
	"fmt"
	"io"
	"log"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"sync"
	"testing"
)

// S3Server is SeaweedFS.
type S3Server struct{ env map[string]string }

// StartS3 runs a server until the test ends.
func StartS3(t testing.TB) *S3Server {
	t.Helper()
	if _, err := os.Stat(Tools() + "/bin/weed"); err != nil {
		Missing(t, "SeaweedFS")
	}
	return &S3Server{startServices(t, "s3").Env}
}

// Env returns the variables that lead a client to this server and to no other.
func (s *S3Server) Env() map[string]string {
	env := map[string]string{
		"AWS_CONFIG_FILE": os.DevNull, "AWS_SHARED_CREDENTIALS_FILE": os.DevNull,
		"AWS_PROFILE": "", "AWS_SESSION_TOKEN": "", "AWS_ENDPOINT_URL_S3": "",
	}
	maps.Copy(env, s.env)
	return env
}

// Use sets Env in this process, until the test ends.
func (s *S3Server) Use(t testing.TB) {
	for name, value := range s.Env() {
		t.Setenv(name, value)
	}
}

// S3Folder returns the URL of a new, empty folder.
func S3Folder() string { return "s3://ingest/" + rand.Text() }

// S3Fault may answer a request itself, or call the server, or both.
type S3Fault func(w http.ResponseWriter, r *http.Request, server http.Handler)

// S3Proxy stands before the server.
type S3Proxy struct {
	URL string

	mu       sync.Mutex
	fault    S3Fault
	requests []string
}

// Proxy starts a proxy that lasts for the test.
func (s *S3Server) Proxy(t testing.TB) *S3Proxy {
	target, _ := url.Parse(s.env["AWS_ENDPOINT_URL"])
	server := httputil.NewSingleHostReverseProxy(target) // it keeps the Host header, which is signed
	server.ErrorLog = log.New(io.Discard, "", 0)
	p := &S3Proxy{}
	listener := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		p.mu.Lock()
		p.requests = append(p.requests, r.Method+" "+r.URL.Path+r.URL.Query().Get("prefix"))
		fault := p.fault
		p.mu.Unlock()
		if fault == nil {
			server.ServeHTTP(w, r)
		} else {
			fault(w, r, server)
		}
	}))
	t.Cleanup(listener.Close)
	p.URL = listener.URL
	return p
}

// Set puts a fault in the way of all requests; nil takes it away.
func (p *S3Proxy) Set(fault S3Fault) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.fault = fault
}

// Take returns the requests since it was last called.
func (p *S3Proxy) Take() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	requests := p.requests
	p.requests = nil
	return requests
}

// Refuse answers with an S3 error.
func Refuse(w http.ResponseWriter, r *http.Request, status int, code, message string) {
	_, _ = io.Copy(io.Discard, r.Body)
	w.WriteHeader(status)
	fmt.Fprintf(w, "<Error><Code>%s</Code><Message>%s</Message></Error>", code, message)
}

// Throttle refuses a request as a busy server does.
func Throttle(w http.ResponseWriter, r *http.Request, _ http.Handler) {
	Refuse(w, r, http.StatusServiceUnavailable, "SlowDown", "Reduce your request rate.")
}

// LoseAnswer lets a request take effect, and drops the connection.
func LoseAnswer(_ http.ResponseWriter, r *http.Request, server http.Handler) {
	server.ServeHTTP(httptest.NewRecorder(), r)
	panic(http.ErrAbortHandler)
}

// When applies a fault to the requests that a function picks, which is called for one at a time.
func When(pick func(*http.Request) bool, fault S3Fault) S3Fault {
	var mu sync.Mutex
	return func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		mu.Lock()
		picked := pick(r)
		mu.Unlock()
		if picked {
			fault(w, r, server)
		} else {
			server.ServeHTTP(w, r)
		}
	}
}
