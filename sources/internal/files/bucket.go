package files

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"

	"ingest/internal/lake"
	"ingest/internal/lake/storage"
	"ingest/internal/metadata"
	"ingest/sources"
)

// Access lets two structs named Options be embedded together.
type Access = storage.BucketOptions

// bucketOptions are those of any source of files, and those that reach a bucket.
type bucketOptions struct {
	Options
	Access
}

// Check reports a URL or an option that cannot work.
func (o *bucketOptions) Check(config sources.Config) error {
	if _, err := open(config, o); err != nil {
		return err
	}
	return o.Options.Check(config)
}

// BucketConnector opens folders, objects and globs in buckets.
func BucketConnector() sources.Connector {
	return sources.Connector{
		Kind: "files", MarksFiles: true, Retract: retractMarks,
		Options: func() any { return &bucketOptions{Options: *defaultOptions()} },
		Open: func(ctx context.Context, config sources.Config) (sources.Source, error) {
			options := config.Options.(*bucketOptions)
			s, err := open(config, options)
			if err != nil {
				return nil, err
			}
			return newSource(ctx, s, config, &options.Options)
		},
	}
}

// bucketStore implements fileStore.
type bucketStore struct {
	bucket, archive *storage.Bucket
	// root is the source's folder, and lead how every key that the pattern matches starts.
	root, lead string
	pattern    pathPattern
	// single is the key of the source if it turns out to be one object, and not a folder.
	single string
	warn   func(string)
}

func open(config sources.Config, options *bucketOptions) (*bucketStore, error) {
	location, err := storage.ParseLocation(config.URL, options.Access)
	if err != nil {
		return nil, err
	}
	s := &bucketStore{bucket: location.Open(), root: location.Folder(), lead: location.Folder(), warn: config.Warn}
	if at := strings.IndexAny(location.Path, `*?[{\`); at >= 0 {
		s.lead = location.Path[:at]
		s.root, _ = path.Split(s.lead)
		if s.pattern, err = newPattern(strings.TrimSuffix(location.Path[len(s.root):], "/")); err != nil {
			return nil, err
		}
	} else if !strings.HasSuffix(location.Path, "/") {
		s.single = location.Path
	}
	if options.Archive == "" {
		return s, nil
	}
	archive, err := location.Near(options.Archive)
	if err != nil {
		return nil, metadata.OptionError{Name: "archive", Message: err.Error()}
	}
	if strings.HasPrefix(location.URL(s.root), archive.URL(archive.Folder())) {
		return nil, metadata.OptionError{Name: "archive", Message: "must be the URL of a folder that does not contain the source"}
	}
	s.archive = archive.Open()
	return s, nil
}

func (s *bucketStore) List(ctx context.Context) ([]fileEntry, error) {
	listed, err := s.bucket.List(ctx, s.lead, true)
	if err != nil {
		return nil, err
	}
	if len(listed) == 0 {
		return s.listSingle(ctx)
	}
	var entries []fileEntry
	for _, object := range withoutLakes(listed, s.root) {
		relative := object.Key[len(s.root):]
		if strings.HasPrefix(relative, "_delta_log/") {
			return nil, fmt.Errorf("the source %s is a Delta table, whose files also hold deleted rows; set format: delta", s.bucket)
		}
		// Consoles make empty objects that stand for folders.
		if relative != "" && !strings.HasSuffix(relative, "/") && s.pattern.Wants(relative) && !s.inArchive(object) {
			entries = append(entries, s.entry(object, relative))
		}
	}
	return entries, nil
}

// withoutLakes leaves out the lakes beneath a folder, or a source around one would feed on its own tables.
func withoutLakes(listed []storage.BucketObject, root string) []storage.BucketObject {
	var lakes []string
	for _, object := range listed {
		if lake, found := strings.CutSuffix(object.Key, "/_ingest/lake.json"); found && len(lake) >= len(root) {
			lakes = append(lakes, lake+"/")
		}
	}
	return slices.DeleteFunc(listed, func(object storage.BucketObject) bool {
		return slices.ContainsFunc(lakes, func(lake string) bool { return strings.HasPrefix(object.Key, lake) })
	})
}

func (s *bucketStore) listSingle(ctx context.Context) ([]fileEntry, error) {
	if s.single != "" {
		listed, err := s.bucket.List(ctx, s.single, false)
		if err != nil {
			return nil, err
		}
		if i := slices.IndexFunc(listed, func(o storage.BucketObject) bool { return o.Key == s.single }); i >= 0 {
			return []fileEntry{s.entry(listed[i], path.Base(s.single))}, nil
		}
	}
	// A bucket has no empty folders, so a mistyped source cannot be told from one that waits for data.
	if s.archive == nil && s.warn != nil {
		s.warn(fmt.Sprintf("there is nothing at %s; if there should be, correct the stream's source", s.bucket))
		s.warn = nil
	}
	return nil, nil
}

func (s *bucketStore) inArchive(object storage.BucketObject) bool {
	return s.archive != nil && strings.HasPrefix(s.bucket.URL(object.Key), s.archive.URL(s.archive.Folder()))
}

// The time is part of a version, so that the same content, uploaded again, is looked at again.
func (s *bucketStore) entry(object storage.BucketObject, relative string) fileEntry {
	return fileEntry{
		Name: s.bucket.URL(object.Key), Path: relative, Size: object.Size, Modified: object.Modified,
		Version: fmt.Sprint(object.Modified.UnixMilli(), " ", object.Size, " ", object.Tag),
	}
}

func (s *bucketStore) keyAndTag(entry fileEntry) (key, tag string) {
	return strings.TrimPrefix(entry.Name, s.bucket.URL("")), strings.SplitN(entry.Version, " ", 3)[2]
}

func (s *bucketStore) Fetch(ctx context.Context, entry fileEntry, scratch func() (string, error)) (string, error) {
	dir, err := scratch()
	if err != nil {
		return "", err
	}
	key, tag := s.keyAndTag(entry)
	local, err := s.bucket.Download(ctx, key, tag, dir)
	return local, translate(err)
}

func translate(err error) error {
	if errors.Is(err, storage.ErrChanged) {
		return errChanged
	}
	return err
}

func (s *bucketStore) Intact(fileEntry) bool { return true }

// Archive copies through this machine, which alone keeps both conditions on every kind of server.
func (s *bucketStore) Archive(ctx context.Context, entry fileEntry, to string) error {
	to = s.archive.Folder() + to
	if err := s.archive.Vacant(ctx, to); err != nil {
		return err
	}
	dir, remove, err := lake.TempFolder("")
	if err != nil {
		return err
	}
	defer remove()
	local, err := s.Fetch(ctx, entry, func() (string, error) { return dir, nil })
	if err != nil {
		return err
	}
	if err := storage.Upload(ctx, local, to, s.archive.Create); err != nil {
		return err
	}
	key, tag := s.keyAndTag(entry)
	return translate(s.bucket.Delete(ctx, key, tag))
}

func (s *bucketStore) Archived(ctx context.Context, path string, size int64) (digest string, err error) {
	err = s.archive.Read(ctx, s.archive.Folder()+path, "", func(content io.Reader) (err error) {
		digest, err = digestOf(io.LimitReader(content, size))
		return err
	})
	return digest, err
}

func (s *bucketStore) Close() error { return nil }
