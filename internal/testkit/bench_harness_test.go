package testkit

import (
	"database/sql"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	_ "github.com/duckdb/duckdb-go/v2"
)

var (
	binary = flag.String("ingest", "", "the binary to measure")
	scale  = flag.Float64("scale", 1, "the share of each workload's usual size")
	rounds = flag.Int("rounds", 3, "how many times to take each timing; the median counts")
)

type benchWorkspace struct {
	*testing.B
	dir string
	// peak is the most memory that a sync has used, in MiB.
	peak float64
}

func newBenchWorkspace(b *testing.B, metadata string) *benchWorkspace {
	if *binary == "" {
		b.Skip("SKIPPED: run scripts/bench, which builds the binary to measure")
	}
	w := &benchWorkspace{B: b, dir: b.TempDir()}
	w.write("metadata.yaml", metadata)
	b.ReportMetric(0, "ns/op")
	return w
}

func (w *benchWorkspace) must(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

func (w *benchWorkspace) write(name, text string) {
	path := filepath.Join(w.dir, name)
	w.must(os.MkdirAll(filepath.Dir(path), 0o777))
	w.must(os.WriteFile(path, []byte(text), 0o666))
}

func (w *benchWorkspace) remove(patterns ...string) {
	for _, pattern := range patterns {
		paths, _ := filepath.Glob(filepath.Join(w.dir, pattern))
		for _, path := range paths {
			w.must(os.RemoveAll(path))
		}
	}
}

// duckdb runs statements in a new DuckDB, in the workspace's folder, and returns the last one's first value.
func (w *benchWorkspace) duckdb(statements ...string) (value string, seconds float64) {
	w.Chdir(w.dir)
	start := time.Now()
	db, err := sql.Open("duckdb", "?preserve_insertion_order=false")
	w.must(err)
	defer db.Close()
	_, err = db.Exec("SET GLOBAL TimeZone = 'UTC'")
	w.must(err)
	for _, statement := range statements {
		w.must(db.QueryRow(statement).Scan(&value))
	}
	return value, time.Since(start).Seconds()
}

func (w *benchWorkspace) ingest(args ...string) (output string, seconds float64) {
	var stderr strings.Builder
	command := exec.Command(*binary, args...)
	command.Dir, command.Stderr = w.dir, &stderr
	start := time.Now()
	stdout, err := command.Output()
	seconds = time.Since(start).Seconds()
	if err != nil {
		w.Fatalf("ingest %v: %v\n%s", args, err, stderr.String())
	}
	return string(stdout), seconds
}

// sync returns the seconds that one took. Its memory is read through GNU time, because a child of
// this process would count this process's own.
func (w *benchWorkspace) sync(args ...string) float64 {
	syscall.Sync() // what an earlier step left unwritten is not this one's cost
	report := filepath.Join(w.dir, ".peak")
	command := exec.Command("/usr/bin/time", append([]string{"-f", "%M", "-o", report, *binary, "sync"}, args...)...)
	command.Dir = w.dir
	start := time.Now()
	output, err := command.CombinedOutput()
	seconds := time.Since(start).Seconds()
	if err != nil {
		w.Fatalf("sync: %v\n%s", err, output)
	}
	var kib float64
	text, _ := os.ReadFile(report)
	_, err = fmt.Sscan(string(text), &kib)
	w.must(err)
	w.peak = max(w.peak, kib/1024)
	return seconds
}

func (w *benchWorkspace) want(query, want string) {
	w.Helper()
	if got, _ := w.ingest("query", "--format", "csv", query); !strings.HasSuffix(got, "\n"+want+"\n") {
		w.Fatalf("%s gave %q, want %s", query, got, want)
	}
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

func repeat(measure func(round int) float64) float64 {
	values := make([]float64, *rounds)
	for round := range values {
		values[round] = measure(round)
	}
	return median(values)
}

func scaled(n int) int { return max(1, int(float64(n)**scale)) }
