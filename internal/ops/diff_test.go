package ops_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"ingest/controltable"
	"ingest/generic"
	"ingest/internal/ops"
	"ingest/internal/testkit"
)

func syncedWorkspace(t testing.TB, dir string, files map[string]string) *generic.Workspace {
	for name, text := range files {
		must(0, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	w := must(generic.Open(generic.Config{Dir: dir}))
	t.Cleanup(func() { _ = w.Close() })
	if result := must(w.Sync(t.Context(), generic.SyncOptions{})); result.Status != generic.OK {
		t.Fatalf("%+v", result)
	}
	return w
}

// diffOfViews returns the added, removed and changed rows between each view's two queries, by a plan that the workbench might make.
func diffOfViews(t *testing.T, views [][2]string, options ops.DiffOptions) []string {
	yaml, proposal := "streams:\n", controltable.Proposal{}
	for i, queries := range views {
		yaml += fmt.Sprintf("- {name: v%d, template: materialized_view, sql: %q}\n", i, queries[0])
		proposal.Rows = append(proposal.Rows, controltable.Fields{"name": fmt.Appendf(nil, `"v%d"`, i), "sql": must(json.Marshal(queries[1]))})
	}
	w, ctx := syncedWorkspace(t, t.TempDir(), map[string]string{"metadata.yaml": yaml}), t.Context()
	outcome := must(controltable.Preview(ctx, w.Config().Dir, proposal))
	d := must(ops.DiffPlan(ctx, w, must(w.Env(ctx, outcome.After)), outcome, proposal, options))
	if len(d.Failures) > 0 {
		t.Fatal(d.Failures)
	}
	counts := make([]string, len(views))
	for i := range views {
		counts[i] = "0 0 0"
		for _, table := range d.Tables {
			if table.Table == fmt.Sprint("gold.v", i) {
				counts[i] = fmt.Sprint(table.Added, table.Removed, table.Changed)
			}
		}
	}
	return counts
}

// Keys and values repeat, are NULL, and are nested.
func TestDiffAgreesWithAModel(t *testing.T) {
	random := testkit.Random(t)
	keys := []string{"NULL::INT", "1", "2", "3"}
	values := []string{"NULL", "[]", "[NULL]", "[{'a': NULL}]", "[{'a': ''}]", "[{'a': 'NULL'}]"}
	var views [][2]string
	var asBags, byKeys []string
	for range 6 {
		var queries [2]string
		surplus := map[[2]string]int{}
		for side := range queries {
			var rows []string
			for range 1 + random.IntN(25) {
				row := [2]string{keys[random.IntN(len(keys))], values[random.IntN(len(values))]}
				surplus[row] += 2*side - 1
				rows = append(rows, fmt.Sprintf("(%s, (%s)::STRUCT(a TEXT)[])", row[0], row[1]))
			}
			queries[side] = "FROM (VALUES " + strings.Join(rows, ", ") + ") t(k, was)"
		}
		gained, lost := map[string]int{}, map[string]int{}
		for row, n := range surplus {
			gained[row[0]], lost[row[0]] = gained[row[0]]+max(n, 0), lost[row[0]]+max(-n, 0)
		}
		var added, removed, changed int
		for _, key := range keys {
			added, removed, changed = added+gained[key], removed+lost[key], changed+min(gained[key], lost[key])
		}
		views = append(views, queries)
		asBags, byKeys = append(asBags, fmt.Sprint(added, removed, 0)), append(byKeys, fmt.Sprint(added-changed, removed-changed, changed))
	}
	for key, want := range map[string][]string{"": asBags, "K": byKeys} {
		got := diffOfViews(t, views, ops.DiffOptions{Keys: strings.Fields(key)})
		for i := range views {
			if got[i] != want[i] {
				t.Errorf("keys %q: got %s, want %s between\n%s\n%s", key, got[i], want[i], views[i][0], views[i][1])
			}
		}
	}
}

func TestDiffOfValuesOfOtherTypes(t *testing.T) {
	cases := []struct {
		before, after string
		isChanged     bool
	}{
		{"1.50", "1.5::DOUBLE", false},
		{"10000000000000000", "1e16", false},
		{"9007199254740993", "9007199254740993::DOUBLE", true},
		{"'01234'", "1234", true},
		{"NULL", "NULL::DATE", false},
		{"DATE '2026-01-01'", "TIMESTAMPTZ '2026-01-01 00:00:00+00'", false},
		{"{'a': 1}", "{'a': 1.0, 'b': NULL::INT}", false},
		{"{'a': 1}", "{'a': 1, 'b': 2}", true},
		{"0.1::DOUBLE + 0.2::DOUBLE", "0.3::DOUBLE", false},
		{"1000000000.01::DOUBLE", "1000000000.02::DOUBLE", true},
		{"'inf'::DOUBLE", "1::DOUBLE", true},
		{"1::DOUBLE", "'nan'::DOUBLE", true},
	}
	var views [][2]string
	for _, c := range cases {
		const query = "SELECT %s AS v, count(*) AS n FROM range(1)"
		views = append(views, [2]string{fmt.Sprintf(query, c.before), fmt.Sprintf(query, c.after)})
	}
	for i, got := range diffOfViews(t, views, ops.DiffOptions{}) {
		if want := map[bool]string{true: "0 0 1", false: "0 0 0"}[cases[i].isChanged]; got != want {
			t.Errorf("%+v: got %s", cases[i], got)
		}
	}
}

func TestBranchesDiscardWhatTheyBuiltBeforeAnErasure(t *testing.T) {
	const yaml = "streams: [{name: s, source: in.csv, filter: id > %d}]"
	parent := syncedWorkspace(t, t.TempDir(), map[string]string{"metadata.yaml": fmt.Sprintf(yaml, 0), "in.csv": "id\n1\n2\n"})
	ctx, dir := t.Context(), t.TempDir()
	hasTable := func(name string) bool {
		_, err := os.Stat(filepath.Join(dir, name, "lake/silver/s"))
		return err == nil
	}
	for _, name := range []string{"known", "moving"} {
		must(ops.MakeBranch(ctx, parent, filepath.Join(dir, name), 0))
		must(0, syncedWorkspace(t, filepath.Join(dir, name), map[string]string{"metadata.yaml": fmt.Sprintf(yaml, 1)}).Close())
	}
	must(0, os.Rename(filepath.Join(dir, "moving"), filepath.Join(dir, "moved")))
	cleaned := must(parent.ForgetInBranches(ctx, must(parent.Current(ctx))))
	if len(cleaned) != 1 || hasTable("known") || !hasTable("moved") {
		t.Fatalf("cleaned %v", cleaned)
	}
	moved := must(generic.Open(generic.Config{Dir: filepath.Join(dir, "moved")}))
	defer moved.Close()
	must(moved.Current(ctx))
	if hasTable("moved") {
		t.Fatal("a branch that the parent could not find kept its table")
	}
	must(moved.Sync(ctx, generic.SyncOptions{}))
	must(moved.Current(ctx))
	if !hasTable("moved") {
		t.Fatal("a table that was built after the erasure was discarded")
	}
}
