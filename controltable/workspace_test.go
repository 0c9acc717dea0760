package controltable_test

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"ingest/controltable"
	"ingest/internal/testkit"
)

// workspace is a folder with an open control table. Its methods fail the test on an error.
type workspace struct {
	testing.TB
	*controltable.Table
	dir string
}

func newWorkspace(t testing.TB) workspace {
	dir := t.TempDir()
	table, err := controltable.Open(dir)
	w := workspace{t, table, dir}
	w.must(err)
	t.Cleanup(func() { table.Close() })
	return w
}

func (w workspace) must(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

func (w workspace) write(name, text string) {
	w.Helper()
	path := filepath.Join(w.dir, name)
	w.must(os.MkdirAll(filepath.Dir(path), 0o700))
	w.must(os.WriteFile(path, []byte(text), 0o600))
}

// sql runs statements in the stock shell.
func (w workspace) sql(statements string) string {
	w.Helper()
	shell := exec.Command(testkit.Program(w, "sqlite3"), "-bail", "control.db")
	shell.Dir, shell.Stdin = w.dir, strings.NewReader(statements)
	output, err := shell.CombinedOutput()
	if err != nil {
		w.Fatalf("%v: %s", err, output)
	}
	return strings.TrimSpace(string(output))
}

// apply previews and applies the YAML, checks that the two agree, and returns the report as text.
func (w workspace) apply(force bool) string {
	w.Helper()
	outcome, err := controltable.Preview(w.Context(), w.dir, controltable.Proposal{Force: force})
	w.must(err)
	report, err := w.Apply(w.Context(), "tester", force)
	w.must(err)
	w.equal(encode(report), encode(outcome.Report))
	w.equal(encode(w.load("")), encode(outcome.After))
	var lines []string
	for _, change := range report.Changes {
		lines = append(lines, change.Action+" "+change.Stream)
	}
	for _, problems := range [][]controltable.Problem{report.Conflicts, report.Refusals, report.Warnings} {
		for _, p := range problems {
			lines = append(lines, p.Error())
		}
	}
	return strings.Join(lines, "\n")
}

// yaml replaces metadata.yaml and applies it.
func (w workspace) yaml(text string) string {
	w.Helper()
	w.write("metadata.yaml", text)
	return w.apply(false)
}

func (w workspace) load(env string) *controltable.Metadata {
	w.Helper()
	metadata, err := w.Load(w.Context(), env)
	w.must(err)
	return metadata
}

func (w workspace) equal(got, want string) {
	w.Helper()
	if got != want {
		w.Errorf("\n got %s\nwant %s", got, want)
	}
}

func (w workspace) contains(got any, wants ...string) {
	w.Helper()
	for _, want := range wants {
		if text := fmt.Sprint(got); !strings.Contains(text, want) {
			w.Errorf("%q is not in:\n%s", want, text)
		}
	}
}

func encode(v any) string {
	var out strings.Builder
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(v); err != nil {
		return err.Error()
	}
	return strings.TrimSpace(out.String())
}
