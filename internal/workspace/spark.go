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
func (r *Resources) cluster(setting string) *spark.Cluster {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.clusters[setting] == nil {
		r.clusters[setting] = spark.New(func() (string, error) {
			address, err := r.secrets.Resolve(setting)
			return cmp.Or(address, os.Getenv("SPARK_REMOTE")), err
		})
	}
	return r.clusters[setting]
}

// SharedFolder resolves the `spark_shared` setting, which may be empty.
func (r *Resources) SharedFolder(setting string) (string, error) {
	dir, err := r.secrets.Resolve(setting)
	dir = strings.TrimPrefix(dir, "file://")
	switch {
	case err != nil:
		return "", fmt.Errorf("spark_shared: %w", err)
	case strings.Contains(dir, "://"):
		return "", fmt.Errorf("%w: spark_shared must be a folder that this machine and Spark both mount, not a URL", ErrSettings)
	case dir == "" || filepath.IsAbs(dir):
		return dir, nil
	}
	return filepath.Join(r.config.Dir, dir), nil
}
