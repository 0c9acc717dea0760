package storage

import (
	"crypto/rand"
	"encoding/base64"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"gocloud.dev/blob"
	"gocloud.dev/blob/azureblob"
	"gocloud.dev/blob/s3blob"

	"ingest/internal/testkit"
)

// azureStandIn answers the few requests of the Blob service that a driver makes. Its pages have two entries.
type azureStandIn struct {
	mu     sync.Mutex
	blobs  map[string]azureBlob
	blocks map[string][]byte
}

type azureBlob struct {
	content      []byte
	etag, writer string
}

func (a *azureStandIn) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	content, _ := io.ReadAll(r.Body)
	a.mu.Lock()
	defer a.mu.Unlock()
	refuse := func(status int, code string) {
		w.Header().Set("X-Ms-Error-Code", code)
		w.WriteHeader(status)
	}
	name := strings.TrimPrefix(r.URL.Path, "/account/container/")
	stored, exists := a.blobs[name]
	if r.URL.Query().Get("comp") == "blocklist" {
		var list struct{ Latest []string }
		_ = xml.Unmarshal(content, &list)
		content = nil
		for _, id := range list.Latest {
			content = append(content, a.blocks[id]...)
		}
	}
	switch match := r.Header.Get("If-Match"); {
	case r.URL.Query().Get("comp") == "list":
		a.list(w, r)
	case r.URL.Query().Get("comp") == "block":
		a.blocks[r.URL.Query().Get("blockid")] = content
		w.WriteHeader(http.StatusCreated)
	case r.Method == http.MethodPut && exists && r.Header.Get("If-None-Match") == "*":
		refuse(http.StatusConflict, "BlobAlreadyExists")
	case r.Method == http.MethodPut:
		a.blobs[name] = azureBlob{content, rand.Text(), r.Header.Get("X-Ms-Meta-" + writerKey)}
		w.WriteHeader(http.StatusCreated)
	case !exists:
		refuse(http.StatusNotFound, "BlobNotFound")
	case match != "" && match != `"`+stored.etag+`"`:
		refuse(http.StatusPreconditionFailed, "ConditionNotMet")
	case r.Method == http.MethodDelete:
		delete(a.blobs, name)
		w.WriteHeader(http.StatusAccepted)
	default:
		w.Header().Set("ETag", `"`+stored.etag+`"`)
		w.Header().Set("X-Ms-Meta-"+writerKey, stored.writer)
		http.ServeContent(w, r, "", time.Now(), strings.NewReader(string(stored.content)))
	}
}

func (a *azureStandIn) list(w http.ResponseWriter, r *http.Request) {
	query, entries := r.URL.Query(), map[string]string{}
	element := func(name string) string {
		var escaped strings.Builder
		_ = xml.EscapeText(&escaped, []byte(name))
		return "<Name>" + escaped.String() + "</Name>"
	}
	for name, stored := range a.blobs {
		rest, isBeneath := strings.CutPrefix(name, query.Get("prefix"))
		folder, _, isNested := strings.Cut(rest, "/")
		if isBeneath && isNested && query.Get("delimiter") == "/" {
			name = query.Get("prefix") + folder + "/"
			entries[name] = "<BlobPrefix>" + element(name) + "</BlobPrefix>"
		} else if isBeneath {
			const entry = "<Blob>%s<Properties><Last-Modified>%s</Last-Modified><Etag>%s</Etag>" +
				"<Content-Length>%d</Content-Length></Properties></Blob>"
			entries[name] = fmt.Sprintf(entry, element(name), time.Now().UTC().Format(http.TimeFormat), stored.etag, len(stored.content))
		}
	}
	first, _ := base64.URLEncoding.DecodeString(query.Get("marker"))
	names := slices.DeleteFunc(slices.Sorted(maps.Keys(entries)), func(name string) bool { return name < string(first) })
	var page, next string
	for _, name := range names[:min(len(names), 2)] {
		page += entries[name]
	}
	if len(names) > 2 {
		next = base64.URLEncoding.EncodeToString([]byte(names[2]))
	}
	w.Header().Set("Content-Type", "application/xml")
	fmt.Fprintf(w, "<EnumerationResults><Blobs>%s</Blobs><NextMarker>%s</NextMarker></EnumerationResults>", page, next)
}

var awkwardKeys = []string{"p=a%20b/1.parquet", "#2.csv", "what?.csv", `"q".csv`, "p=etc../3.parquet", "a__0x41__.csv", "Icon\r", "é +.csv"}

func TestAzure(t *testing.T) {
	standIn := &azureStandIn{blobs: map[string]azureBlob{}, blocks: map[string][]byte{}}
	server := httptest.NewServer(standIn)
	defer server.Close()
	t.Setenv("AZURE_STORAGE_ACCOUNT", "account")
	t.Setenv("AZURE_STORAGE_KEY", "a2V5IG9mIHRoZSBzdGFuZC1pbg==") // with a key, no identity service is asked
	params := "?localemu=true&protocol=http&domain=" + server.Listener.Addr().String()
	open := func(t *testing.T, folder string) *bucketStore {
		return must(OpenStore("azblob://container/"+folder+params, StoreConfig{Dir: t.TempDir()})).(*bucketStore)
	}
	t.Run("Conforms", func(t *testing.T) { runConformance(t, func(t *testing.T) Store { return open(t, rand.Text()) }) })
	t.Run("Tags", func(t *testing.T) { testTags(t, rig{Store: open(t, "tags")}) })
	t.Run("ExactKeys", func(t *testing.T) {
		testExactKeys(t, open(t, "exact"))
		noError(t, open(t, "exact").Put(t.Context(), "p=a%20b/#?", nil))
		if _, found := standIn.blobs["exact/p=a%20b/#?"]; !found {
			t.Errorf("the server has %q", slices.Sorted(maps.Keys(standIn.blobs)))
		}
	})
	for _, root := range []string{"former", "lake#1"} {
		t.Run("FormerKeys", func(t *testing.T) {
			s := open(t, root)
			client := must(s.bucket.client(t.Context())).(azureDriver).container
			testFormerKeys(t, s, must(azureblob.OpenBucket(t.Context(), client, nil)))
		})
	}
}

func testS3Keys(t *testing.T) {
	open := func() *bucketStore {
		return must(OpenStore(testkit.S3Folder(), StoreConfig{Dir: t.TempDir()})).(*bucketStore)
	}
	testExactKeys(t, open())
	s := open()
	client := must(s.bucket.client(t.Context())).(s3Driver).client
	testFormerKeys(t, s, must(s3blob.OpenBucket(t.Context(), client, s.bucket.Bucket, &s3blob.Options{
		RequestChecksumCalculation: client.Options().RequestChecksumCalculation,
	})))
}

// testExactKeys does what a source of files does.
func testExactKeys(t *testing.T, s *bucketStore) {
	b := s.bucket
	for _, key := range awkwardKeys {
		noError(t, b.Create(t.Context(), s.root+key, strings.NewReader(key)))
	}
	var listed []string
	for _, object := range must(b.List(t.Context(), s.root, true)) {
		content := must(os.ReadFile(must(b.Download(t.Context(), object.Key, object.Tag, t.TempDir()))))
		if s.root+string(content) != object.Key {
			t.Errorf("%q has %q", object.Key, content)
		}
		listed = append(listed, string(content))
		noError(t, b.Delete(t.Context(), object.Key, object.Tag))
		noError(t, b.Vacant(t.Context(), object.Key))
	}
	if !slices.Equal(listed, slices.Sorted(slices.Values(awkwardKeys))) {
		t.Errorf("listed %q", listed)
	}
}

// testFormerKeys opens what was written through the library that the first release used.
func testFormerKeys(t *testing.T, s *bucketStore, former *blob.Bucket) {
	for _, key := range awkwardKeys {
		noError(t, former.WriteAll(t.Context(), s.root+"t/"+key, []byte(key), nil))
	}
	noError(t, s.Put(t.Context(), "t/p=a%20b/new", nil))
	var walked []string
	for _, object := range must(s.Walk(t.Context(), "t")) {
		walked = append(walked, strings.TrimPrefix(object.Key, "t/"))
	}
	if want := slices.Sorted(slices.Values(append([]string{"p=a%20b/new"}, awkwardKeys...))); !slices.Equal(walked, want) {
		t.Errorf("walked %q", walked)
	}
	for _, name := range awkwardKeys {
		key := "t/" + name
		local, release, err := s.Local(t.Context(), key)
		noError(t, err)
		size := int(must(s.Stat(t.Context(), key)).Size)
		if string(must(s.Get(t.Context(), key))) != name || string(must(os.ReadFile(local))) != name || size != len(name) {
			t.Errorf("%q is not as it was written", key)
		}
		release()
		if err := s.Create(t.Context(), key, nil); !errors.Is(err, fs.ErrExist) {
			t.Errorf("creating %q again gave %v", key, err)
		}
		noError(t, s.Delete(t.Context(), key))
	}
	if left := must(s.Walk(t.Context(), "t")); len(left) != 1 {
		t.Errorf("left %v", left)
	}
}

func TestGoogleIsSentExactKeys(t *testing.T) {
	var asked []string
	b := googleStandIn(t, func(w http.ResponseWriter, r *http.Request) {
		_, key, isObject := strings.Cut(r.URL.Path, "/o/")
		if isObject {
			asked = append(asked, key)
		} else {
			fmt.Fprint(w, `{"prefixes":["f/"],"items":[{"name":"a__0x41__","generation":"7","size":"3"}]}`)
		}
	})
	for _, key := range awkwardKeys {
		must(b.Download(t.Context(), key, "", t.TempDir()))
	}
	want := []BucketObject{{Key: "a__0x41__", Size: 3, Tag: "7"}, {Key: "f/"}}
	if listed := must(b.List(t.Context(), "", false)); !slices.Equal(asked, awkwardKeys) || !slices.Equal(listed, want) {
		t.Errorf("asked for %q, and listed %v", asked, listed)
	}
}

func TestPlainFoldersAreNeverTakenForFormerKeys(t *testing.T) {
	if name := PlainFolder("p=__0x25__"); providers["azblob"].trueKey(name) != name {
		t.Errorf("%s would be listed under another key", name)
	}
}
