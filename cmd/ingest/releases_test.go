package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func TestEveryReleasesWorkspaceOpensWholeAndCarriesOn(t *testing.T) {
	t.Parallel()
	fixtures, _ := filepath.Glob("testdata/releases/*.tar.gz")
	if len(fixtures) == 0 {
		t.Fatal("there is no fixture; see scripts/release-fixture")
	}
	for _, fixture := range fixtures {
		t.Run(filepath.Base(fixture), func(t *testing.T) {
			dir := t.TempDir()
			if output, err := exec.Command("tar", "-C", dir, "-xzf", fixture).CombinedOutput(); err != nil {
				t.Fatalf("%v: %s", err, output)
			}
			query := func(sql string) string { return mustRun(t, dir, "query", "--format", "csv", sql) }
			mustRun(t, dir, "verify", "--deep")
			mustRun(t, dir, "sync")
			tables, _ := os.ReadDir(filepath.Join(dir, "expected"))
			if len(tables) < 10 {
				t.Fatalf("only %d tables are recorded", len(tables))
			}
			for _, table := range tables {
				want, _ := os.ReadFile(filepath.Join(dir, "expected", table.Name()))
				if got := query("FROM " + table.Name() + " ORDER BY ALL"); got != string(want) {
					t.Errorf("%s is\n%s\nbut was\n%s", table.Name(), got, want)
				}
			}
			got := mustRun(t, dir, "history", "by_sql") + mustRun(t, dir, "token", "list")
			if !strings.Contains(got, "insert") || !strings.Contains(got, "reader") {
				t.Errorf("the history or the token is lost:\n%s", got)
			}

			// A late event, a repeated key and a new snapshot use every kind of stored state.
			place(t, dir, "landing/100.json", `{"id":7,"k":1,"n":3,"never":"now"}`+"\n")
			place(t, dir, "people/3.csv", "k,name,day\n1,Bo,3\n3,Di,3\n")
			mustRun(t, dir, "sync")
			mustRun(t, dir, "verify")
			got = query("SELECT count(*) = (SELECT count(*) FROM silver.events), count(*) = count(DISTINCT id) FROM 'out/**/*.json'")
			if !strings.HasSuffix(got, "\ntrue,true\n") {
				t.Errorf("the sink lost or repeated rows: %s", got)
			}
			carried := map[string]string{}
			for _, table := range tables {
				if name := table.Name(); strings.HasPrefix(name, "silver.") || strings.HasPrefix(name, "gold.") {
					carried[name] = query("FROM " + name + " ORDER BY ALL")
				}
			}
			// What was retracted or forgotten is still in the landing files, and must stay out.
			mustRun(t, dir, "sync", "--full-refresh", "--reread")
			for name, got := range carried {
				if want := query("FROM " + name + " ORDER BY ALL"); got != want {
					t.Errorf("%s carried on to\n%s\nbut from nothing it is\n%s", name, got, want)
				}
			}
		})
	}
}
