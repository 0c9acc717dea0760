package storage

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"ingest/internal/fault"
)

func googleStandIn(t *testing.T, handle http.HandlerFunc) *Bucket {
	server := httptest.NewServer(handle)
	t.Cleanup(server.Close)
	t.Setenv("GCE_METADATA_HOST", server.Listener.Addr().String())
	return must(ParseLocation("gs://bucket?anonymous=true&endpoint="+server.URL, BucketOptions{})).Open()
}

func TestGoogleRefusalsAreNamed(t *testing.T) {
	for _, c := range []struct {
		status        int
		message, want string
	}{
		{http.StatusNotFound, "The specified bucket does not exist.", "the bucket bucket does not exist"},
		{http.StatusForbidden, "No.", "access was refused"},
		{http.StatusServiceUnavailable, "Later.", "busy or failing"},
	} {
		var requests atomic.Int32
		b := googleStandIn(t, func(w http.ResponseWriter, r *http.Request) {
			requests.Add(1)
			_, _ = io.Copy(io.Discard, r.Body)
			http.Error(w, fmt.Sprintf(`{"error":{"code":%d,"message":%q}}`, c.status, c.message), c.status)
		})
		_, listed := b.List(t.Context(), "", true)
		_, read := b.Download(t.Context(), "a", "", t.TempDir())
		failures := []error{
			listed, read, b.Vacant(t.Context(), "a"), b.Put(t.Context(), "a", strings.NewReader("x")), b.Delete(t.Context(), "a", ""),
		}
		passing, tries := c.status >= 500, 1
		if passing {
			tries = patience.Tries
		}
		for i, err := range failures {
			if err == nil || errors.Is(err, fs.ErrNotExist) || fault.IsTransient(err) != passing || !strings.Contains(err.Error(), c.want) {
				t.Errorf("call %d, answered %d: got %v", i, c.status, err)
			}
		}
		if got := int(requests.Load()); got != tries*len(failures) {
			t.Errorf("answered %d: %d calls made %d requests", c.status, len(failures), got)
		}
	}
}

func TestGoogleIsToldTheConditions(t *testing.T) {
	b := googleStandIn(t, func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		switch match := r.URL.Query().Get("ifGenerationMatch"); {
		case r.Method == http.MethodPost && match == "0", r.Method == http.MethodDelete && match == "7":
			w.WriteHeader(http.StatusPreconditionFailed)
		case strings.HasSuffix(r.URL.Path, "/gone"):
			w.WriteHeader(http.StatusNotFound)
		default:
			w.Header().Set("X-Goog-Generation", "7")
			fmt.Fprint(w, `{"name":"a","generation":"7"}`)
		}
	})
	if err := b.Create(t.Context(), "a", strings.NewReader("x")); !errors.Is(err, fs.ErrExist) {
		t.Errorf("creating a taken key gave %v", err)
	}
	must(b.Download(t.Context(), "a", "7", t.TempDir()))
	if err := b.Delete(t.Context(), "a", "7"); !errors.Is(err, ErrChanged) {
		t.Errorf("deleting an object that has just changed gave %v", err)
	}
	if _, err := b.Download(t.Context(), "gone", "", t.TempDir()); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("reading a missing object gave %v", err)
	}
}
