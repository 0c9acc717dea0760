package testkit

import (
	"os"
	"os/exec"
	"testing"
)

// Missing skips a test that lacks something, or fails it under CI.
func Missing(t testing.TB, what string) {
	t.Helper()
	if os.Getenv("CI") != "" {
		t.Fatalf("%s is missing; scripts/install-tools installs it", what)
	}
	t.Skipf("SKIPPED: %s is missing; scripts/install-tools installs it", what)
}

// Program returns the path of a program: from the tools folder that scripts/install-tools
// fills, from PATH, or else from one of the other paths given.
func Program(t testing.TB, name string, elsewhere ...string) string {
	t.Helper()
	for _, candidate := range append([]string{Tools() + "/bin/" + name, name}, elsewhere...) {
		if path, err := exec.LookPath(candidate); err == nil {
			return path
		}
	}
	Missing(t, name)
	return ""
}

// Python returns an interpreter that has deltalake, duckdb, pyarrow and pyspark.
func Python(t testing.TB) string {
	t.Helper()
	path, err := exec.LookPath(Tools() + "/bin/python")
	if err != nil {
		Missing(t, "Python with deltalake")
	}
	return path
}

// The cache folder is read at start-up, because script tests change HOME.
var cacheDir, _ = os.UserCacheDir()

// Tools returns the folder of the conda-forge programs.
func Tools() string {
	if dir := os.Getenv("INGEST_TEST_TOOLS"); dir != "" {
		return dir
	}
	return cacheDir + "/ingest-tools"
}
