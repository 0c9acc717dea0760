package storage

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"ingest/internal/fault"
	"ingest/internal/testkit"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func noError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, words string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), words) || errors.Is(err, fs.ErrNotExist) {
		t.Fatalf("got %v, want an error with %q", err, words)
	}
}

// rig is a store behind a proxy.
type rig struct {
	Store
	*testkit.S3Proxy
	url string
}

func (r rig) again(t *testing.T, params string) Store {
	return must(OpenStore(r.url+params, StoreConfig{Dir: t.TempDir()}))
}

func TestS3(t *testing.T) {
	server := testkit.StartS3(t)
	server.Use(t)
	t.Run("Conforms", func(t *testing.T) {
		runConformance(t, func(t *testing.T) Store { return must(OpenStore(testkit.S3Folder(), StoreConfig{Dir: t.TempDir()})) })
	})
	t.Run("Keys", testS3Keys)
	for name, test := range map[string]func(*testing.T, rig){
		"Probe": testProbe, "IgnoredCondition": testIgnoredCondition, "Pages": testPages, "Throttling": testThrottling,
		"LostAnswer": testLostAnswer, "Timeout": testTimeout, "CutDownload": testCutDownload, "Refusals": testRefusals,
		"CacheSparesRequests": testCacheSparesRequests, "Tags": testTags,
	} {
		t.Run(name, func(t *testing.T) {
			r := rig{S3Proxy: server.Proxy(t)}
			r.url = testkit.S3Folder() + "?endpoint=" + r.URL
			r.Store = r.again(t, "")
			test(t, r)
		})
	}
}

// INGEST_TEST_BUCKET is the URL of a bucket of any kind, in which this test may leave objects.
func TestAnotherBucket(t *testing.T) {
	place, params, _ := strings.Cut(os.Getenv("INGEST_TEST_BUCKET"), "?")
	if place == "" {
		t.Skip("INGEST_TEST_BUCKET is not set")
	}
	open := func(t *testing.T) Store {
		return must(OpenStore(strings.TrimSuffix(place+"/"+rand.Text()+"?"+params, "?"), StoreConfig{Dir: t.TempDir()}))
	}
	runConformance(t, open)
	testTags(t, rig{Store: open(t)})
	testExactKeys(t, open(t).(*bucketStore))
}

func testTags(t *testing.T, r rig) {
	b, key := r.Store.(*bucketStore).bucket, r.Store.(*bucketStore).whole("a")
	tagOf := func(content string) string {
		noError(t, r.Put(t.Context(), "a", []byte(content)))
		return must(b.List(t.Context(), key, true))[0].Tag
	}
	old, current := tagOf("old"), tagOf("new")
	_, err := b.Download(t.Context(), key, old, t.TempDir())
	if deleteErr := b.Delete(t.Context(), key, old); !errors.Is(err, ErrChanged) || !errors.Is(deleteErr, ErrChanged) {
		t.Errorf("an old tag gave %v and %v", err, deleteErr)
	}
	must(b.Download(t.Context(), key, current, t.TempDir()))
	noError(t, b.Delete(t.Context(), key, current))
	noError(t, b.Vacant(t.Context(), key))
}

func testProbe(t *testing.T, r rig) {
	must(r.List(t.Context(), "t"))
	if requests := r.Take(); len(requests) != 1 {
		t.Errorf("a listing took %q", requests)
	}
	noError(t, r.Create(t.Context(), "a", nil))
	r.Take()
	noError(t, r.Create(t.Context(), "b", nil))
	if requests := r.Take(); len(requests) != 1 {
		t.Errorf("a later write took %q", requests)
	}
}

func testIgnoredCondition(t *testing.T, r rig) {
	r.Set(func(w http.ResponseWriter, request *http.Request, _ http.Handler) {
		_, _ = io.Copy(io.Discard, request.Body)
	})
	wantError(t, r.Create(t.Context(), "commit", nil), "does not honour conditional writes")
	r.Set(func(w http.ResponseWriter, request *http.Request, _ http.Handler) {
		testkit.Refuse(w, request, http.StatusNotImplemented, "NotImplemented", "If-None-Match")
	})
	wantError(t, r.Put(t.Context(), "commit", nil), "does not honour conditional writes")
	if requests := strings.Join(r.Take(), "\n"); strings.Contains(requests, "commit") {
		t.Errorf("it wrote all the same:\n%s", requests)
	}
}

func testPages(t *testing.T, r rig) {
	const count = pageSize + 20
	var group errgroup.Group
	group.SetLimit(4)
	for i := range count {
		group.Go(func() error { return r.Put(t.Context(), fmt.Sprintf("t/%04d", i), nil) })
	}
	noError(t, group.Wait())
	throttled := false
	r.Set(testkit.When(func(request *http.Request) bool {
		first := !throttled && request.URL.Query().Has("continuation-token")
		throttled = throttled || first
		return first
	}, testkit.Throttle))
	names, objects := must(r.List(t.Context(), "t")), must(r.Walk(t.Context(), ""))
	if len(names) != count || len(objects) != count || names[count-1] != fmt.Sprint(count-1) || !throttled {
		t.Errorf("%d names and %d objects of %d; second page throttled: %v", len(names), len(objects), count, throttled)
	}
}

func first(count int, method string) func(*http.Request) bool {
	return func(r *http.Request) bool {
		if r.Method == method {
			count--
		}
		return r.Method == method && count >= 0
	}
}

func testThrottling(t *testing.T, r rig) {
	r.Set(testkit.When(first(5, http.MethodPut), testkit.Throttle))
	noError(t, r.Create(t.Context(), "a", []byte("x")))
	r.Set(testkit.Throttle)
	_, err := r.Get(t.Context(), "a")
	wantError(t, err, "SlowDown")
	if !fault.IsTransient(err) {
		t.Errorf("%v is final", err)
	}
}

func testLostAnswer(t *testing.T, r rig) {
	noError(t, r.Create(t.Context(), "theirs", []byte("same")))
	for _, lost := range []int{1, 1000} {
		key := fmt.Sprint("ours", lost)
		r.Set(testkit.When(first(lost, http.MethodPut), testkit.LoseAnswer))
		noError(t, r.Create(t.Context(), key, []byte("same")))
		r.Set(testkit.When(first(lost, http.MethodPut), testkit.LoseAnswer))
		if err := r.Create(t.Context(), "theirs", []byte("same")); !errors.Is(err, fs.ErrExist) {
			t.Errorf("with %d answers lost, a taken key gave %v", lost, err)
		}
	}
}

func testTimeout(t *testing.T, r rig) {
	s := r.again(t, "&timeout=1s")
	noError(t, s.Create(t.Context(), "warm", nil))
	r.Set(testkit.When(first(1, http.MethodPut), func(_ http.ResponseWriter, request *http.Request, server http.Handler) {
		server.ServeHTTP(httptest.NewRecorder(), request)
		<-request.Context().Done()
	}))
	noError(t, s.Create(t.Context(), "late", []byte("x")))
	if got := string(must(s.Get(t.Context(), "late"))); got != "x" {
		t.Errorf("got %q", got)
	}
}

func testCutDownload(t *testing.T, r rig) {
	content := strings.Repeat("0123456789", 10_000)
	noError(t, r.Put(t.Context(), "a", []byte(content)))
	r.Set(testkit.When(first(1, http.MethodGet), func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
		w.Header().Set("Content-Length", fmt.Sprint(len(content)))
		_, _ = io.WriteString(w, content[:50_000])
	}))
	if got := readLocal(t, r.Store, "a"); got != content {
		t.Errorf("got %d bytes of %d", len(got), len(content))
	}
}

func testCacheSparesRequests(t *testing.T, r rig) {
	noError(t, r.Put(t.Context(), "a", []byte("x")))
	r.Take()
	if got := readLocal(t, r.Store, "a") + readLocal(t, r.Store, "a"); got != "xx" {
		t.Errorf("got %q", got)
	}
	if requests := r.Take(); len(requests) != 1 {
		t.Errorf("two reads took %q", requests)
	}
}

func testRefusals(t *testing.T, r rig) {
	const id, secret = "AKIAWRONGKEY", "wrong-secret"
	wrong := must(OpenStore(r.url, StoreConfig{Dir: t.TempDir(), Options: BucketOptions{AccessKeyID: id, SecretAccessKey: secret}}))
	_, err := wrong.Get(t.Context(), "a")
	wantError(t, err, "access was refused")

	r.Set(func(w http.ResponseWriter, request *http.Request, _ http.Handler) {
		testkit.Refuse(w, request, http.StatusForbidden, "SignatureDoesNotMatch", secret+" "+request.Header.Get("Authorization"))
	})
	_, err = wrong.Get(t.Context(), "a")
	if strings.Contains(err.Error(), id) || strings.Contains(err.Error(), secret) || fault.IsTransient(err) {
		t.Errorf("got %v", err)
	}
	r.Set(nil)

	absent := must(OpenStore("s3://absent/lake?endpoint="+r.URL, StoreConfig{Dir: t.TempDir()}))
	_, err = absent.List(t.Context(), "t")
	wantError(t, err, "the bucket absent does not exist")

	r.Set(func(http.ResponseWriter, *http.Request, http.Handler) { panic(http.ErrAbortHandler) })
	_, err = r.Get(t.Context(), "a")
	wantError(t, err, "check the endpoint")
	if !fault.IsTransient(err) {
		t.Errorf("%v is final", err)
	}
	r.Set(nil)

	t.Setenv("AWS_ACCESS_KEY_ID", "")
	t.Setenv("AWS_SECRET_ACCESS_KEY", "")
	_, err = r.again(t, "&region=eu-west-1").Get(t.Context(), "a")
	wantError(t, err, "no usable credentials")
}
