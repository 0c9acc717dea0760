package delivery

import (
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"strings"
	"syscall"

	"ingest/internal/lake/storage"
	"ingest/sinks"
)

// Place is an open target.
type Place struct {
	Store   storage.Store
	prefix  string
	scratch string
}

// CheckPlace is the part of validation that both sinks share.
func CheckPlace(config sinks.Config, options storage.BucketOptions) error {
	if strings.Contains(config.URL, "${") {
		return nil
	}
	_, err := locate(config, options)
	return err
}

// OpenPlace makes no request and no file.
func OpenPlace(config sinks.Config, options storage.BucketOptions) (*Place, error) {
	p, err := locate(config, options)
	if err != nil || storage.IsBucketURL(config.URL) {
		return p, err
	}
	if _, err := os.Stat(p.scratch); errors.Is(err, syscall.ENOTDIR) {
		return nil, fmt.Errorf("the target must be a folder, but a file is in the way of %s", p.Store.Locate(""))
	}
	return p, nil
}

func locate(config sinks.Config, options storage.BucketOptions) (*Place, error) {
	store, err := storage.OpenStore(config.URL, storage.StoreConfig{Dir: config.Dir, Options: options})
	if err != nil {
		return nil, err
	}
	tag := fmt.Sprintf("%.8s", config.Identity)
	p := &Place{Store: store, prefix: NameOf(config) + "-" + tag + "-", scratch: filepath.Join(store.Scratch(), "sink-"+tag)}
	if storage.IsBucketURL(config.URL) {
		return p, nil
	}
	root := store.Locate("")
	if strings.HasPrefix(root+string(filepath.Separator), filepath.Join(config.Dir, "lake")+string(filepath.Separator)) {
		return nil, errors.New("a sink writes outside the lake; for a table in it, use the template medallion or materialized_view")
	}
	// On the target's own disk, so that publishing is a rename, and under a name that readers skip.
	p.scratch = filepath.Join(root, ".ingest-"+tag+".tmp")
	return p, nil
}

// Name returns the start of the names of a batch's files. In name order, a sink's files are in commit order.
func (p *Place) Name(batch sinks.Batch) string {
	return fmt.Sprintf("%s%010d-%.8s", p.prefix, batch.Number, batch.ID)
}

// Owns reports whether this sink wrote a file.
func (p *Place) Owns(key string) bool {
	return strings.HasPrefix(path.Base(key), p.prefix) && !strings.HasSuffix(key, "/")
}

// WithScratch lends an empty folder for files on their way to Import. It clears what a killed run left there.
func (p *Place) WithScratch(use func(dir string) error) error {
	if err := errors.Join(os.RemoveAll(p.scratch), os.MkdirAll(p.scratch, 0o777)); err != nil {
		return fmt.Errorf("the target must be a folder that can be written: %w", err)
	}
	return errors.Join(use(p.scratch), os.RemoveAll(p.scratch))
}

// Close implements sinks.Sink.
func (p *Place) Close() error { return nil }
