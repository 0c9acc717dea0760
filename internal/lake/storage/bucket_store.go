package storage

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
)

// WorkDir is the folder in a workspace for a bucket's cache and scratch files. All of it may be deleted between runs.
const WorkDir = ".ingest"

// StoreConfig says what OpenStore needs beside the location.
type StoreConfig struct {
	// Dir is the workspace, as an absolute path.
	Dir string
	// Work, if set, takes the place of the workspace's WorkDir.
	Work    string
	Options BucketOptions
}

// OpenStore returns the store at a path or at a bucket's URL. It makes no request and no file.
func OpenStore(location string, config StoreConfig) (Store, error) {
	location = strings.TrimPrefix(location, "file://")
	if !strings.Contains(location, "://") {
		if !filepath.IsAbs(location) {
			location = filepath.Join(config.Dir, location)
		}
		return NewFolder(location), nil
	}
	l, err := ParseLocation(location, config.Options)
	if err != nil {
		return nil, err
	}
	if config.Work == "" {
		config.Work = filepath.Join(config.Dir, WorkDir)
	}
	limit, _ := l.cacheSize()
	return &bucketStore{
		bucket: l.Open(), root: l.Folder(), work: config.Work,
		cache: &cache{dir: filepath.Join(config.Work, "cache"), limit: limit},
	}, nil
}

// bucketStore is a storage.Store in a folder of a bucket.
type bucketStore struct {
	bucket *Bucket
	root   string
	work   string
	cache  *cache

	probing sync.Mutex
	probed  bool
}

// whole returns the bucket's key for one of the store's. No key leads out of the root.
func (s *bucketStore) whole(key string) string { return s.root + path.Clean("/" + key)[1:] }

// Locate implements storage.Store.
func (s *bucketStore) Locate(key string) string {
	return strings.TrimSuffix(s.bucket.URL(s.whole(key)), "/")
}

// Scratch implements storage.Store. It is beside the cache, so that an imported file is cached by a rename.
func (s *bucketStore) Scratch() string { return filepath.Join(s.work, "scratch") }

// Get implements storage.Store.
func (s *bucketStore) Get(ctx context.Context, key string) (data []byte, err error) {
	err = s.underEitherKey(key, func(whole string) error {
		return s.bucket.Read(ctx, whole, "", func(content io.Reader) (err error) {
			data, err = io.ReadAll(content)
			return err
		})
	})
	return data, err
}

// Stat implements storage.Store.
func (s *bucketStore) Stat(ctx context.Context, key string) (Object, error) {
	var found attributes
	err := s.underEitherKey(key, func(whole string) (err error) {
		found, err = s.bucket.attributes(ctx, whole)
		return err
	})
	if err != nil {
		return Object{}, err
	}
	return Object{Key: key, Size: found.size, Modified: found.modified}, nil
}

// probeKey stays in the store, so that a later process needs only one write to see the condition hold.
const probeKey = "_ingest_probe"

// probe refuses a server that would let two writers both create one key.
func (s *bucketStore) probe(ctx context.Context) error {
	s.probing.Lock()
	defer s.probing.Unlock()
	if s.probed {
		return nil
	}
	var err error
	for tries := 0; tries < 2 && err == nil; tries++ {
		err = s.bucket.Create(ctx, s.whole(probeKey), strings.NewReader("ingest checks with this object that conditional writes work.\n"))
	}
	switch {
	case errors.Is(err, fs.ErrExist):
		s.probed = true
		return nil
	case err == nil, errors.Is(err, errUnsupported):
		return fmt.Errorf("%s is on a server that does not honour conditional writes (If-None-Match: *), so two writers could "+
			"overwrite each other's commits; upgrade the server, or use another store", s.Locate(""))
	}
	return err
}

// Create implements storage.Store.
func (s *bucketStore) Create(ctx context.Context, key string, data []byte) error {
	if err := s.probe(ctx); err != nil {
		return err
	}
	if former := s.bucket.provider.formerKey(s.whole(key)); former != s.whole(key) {
		if err := s.bucket.Vacant(ctx, former); err != nil {
			return err
		}
	}
	return s.bucket.Create(ctx, s.whole(key), bytes.NewReader(data))
}

// Put implements storage.Store.
func (s *bucketStore) Put(ctx context.Context, key string, data []byte) error {
	if err := s.probe(ctx); err != nil {
		return err
	}
	return s.bucket.Put(ctx, s.whole(key), bytes.NewReader(data))
}

// Import implements storage.Store. The file goes into the cache, since the next flow will read it.
func (s *bucketStore) Import(ctx context.Context, path, key string) error {
	if err := s.probe(ctx); err != nil {
		return err
	}
	if err := Upload(ctx, path, s.whole(key), s.bucket.Put); err != nil {
		return err
	}
	if err := s.cache.adopt(s.identity(key), path); err != nil {
		_ = os.Remove(path) // the object is stored, so a cache that cannot take it costs only a download
	}
	return nil
}

// Delete implements storage.Store.
func (s *bucketStore) Delete(ctx context.Context, key string) error {
	s.cache.forget(s.identity(key))
	if former := s.bucket.provider.formerKey(s.whole(key)); former != s.whole(key) {
		if err := s.bucket.Delete(ctx, former, ""); err != nil {
			return err
		}
	}
	return s.bucket.Delete(ctx, s.whole(key), "")
}

// list returns a folder's objects under keys relative to the store, and the folder's own such key.
func (s *bucketStore) list(ctx context.Context, dir string, deep bool) ([]BucketObject, string, error) {
	folder := strings.TrimPrefix(strings.TrimSuffix(s.whole(dir), "/")+"/", "/")
	objects, err := s.bucket.List(ctx, folder, deep)
	if former := s.bucket.provider.formerKey(folder); former != folder && err == nil {
		var more []BucketObject
		more, err = s.bucket.List(ctx, former, deep)
		objects = append(objects, more...)
	}
	for i := range objects {
		if key := s.bucket.provider.trueKey(objects[i].Key); strings.HasPrefix(key, folder) {
			objects[i].Key = key
		}
	}
	objects = slices.DeleteFunc(byKey(objects), func(o BucketObject) bool {
		// Consoles make empty objects that stand for folders.
		return o.Key == s.root+probeKey || o.Key == folder || deep && strings.HasSuffix(o.Key, "/")
	})
	for i := range objects {
		objects[i].Key = strings.TrimPrefix(objects[i].Key, s.root)
	}
	return objects, folder[len(s.root):], err
}

// List implements storage.Store.
func (s *bucketStore) List(ctx context.Context, dir string) ([]string, error) {
	objects, folder, err := s.list(ctx, dir, false)
	var names []string
	for _, object := range objects {
		names = append(names, strings.TrimPrefix(object.Key, folder))
	}
	return names, err
}

// Walk implements storage.Store.
func (s *bucketStore) Walk(ctx context.Context, dir string) ([]Object, error) {
	listed, _, err := s.list(ctx, dir, true)
	var objects []Object
	for _, object := range listed {
		objects = append(objects, Object{Key: object.Key, Size: object.Size, Modified: object.Modified})
	}
	return objects, err
}

// Local implements storage.Store.
func (s *bucketStore) Local(ctx context.Context, key string) (string, func(), error) {
	return s.cache.hold(s.identity(key), func(dir string) (local string, err error) {
		err = s.underEitherKey(key, func(whole string) (err error) {
			local, err = s.bucket.Download(ctx, whole, "", dir)
			return err
		})
		return local, err
	})
}

// identity tells apart the objects of all the stores that share a cache.
func (s *bucketStore) identity(key string) string {
	server := []string{s.bucket.params.Get("endpoint"), os.Getenv("AWS_ENDPOINT_URL"), os.Getenv("AWS_ENDPOINT_URL_S3"), s.Locate(key)}
	return strings.Join(server, "\n")
}

// Recall implements storage.Remote.
func (s *bucketStore) Recall(name string) []byte {
	data, _ := os.ReadFile(s.cache.path(s.identity(name) + "\nmemo"))
	return data
}

// Remember implements storage.Remote.
func (s *bucketStore) Remember(name string, data []byte) {
	_ = s.cache.put(s.identity(name)+"\nmemo", data)
}
