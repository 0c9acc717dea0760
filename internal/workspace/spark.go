package workspace

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"ingest/internal/engine/spark"
)

// cluster returns the cluster that the `spark` setting names. Only a flow that runs there resolves it.
func (w *Workspace) cluster(setting string) *spark.Cluster {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.clusters[setting] == nil {
		w.clusters[setting] = spark.New(func() (string, error) {
			address, err := w.secrets.Resolve(setting)
			return cmp.Or(address, os.Getenv("SPARK_REMOTE")), err
		})
	}
	return w.clusters[setting]
}

// sharedFolder resolves the `spark_shared` setting, which may be empty.
func (w *Workspace) sharedFolder(setting string) (string, error) {
	dir, err := w.secrets.Resolve(setting)
	dir = strings.TrimPrefix(dir, "file://")
	switch {
	case err != nil:
		return "", fmt.Errorf("spark_shared: %w", err)
	case strings.Contains(dir, "://"):
		return "", fmt.Errorf("%w: spark_shared must be a folder that this machine and Spark both mount, not a URL", ErrSettings)
	case dir == "" || filepath.IsAbs(dir):
		return dir, nil
	}
	return filepath.Join(w.config.Dir, dir), nil
}
