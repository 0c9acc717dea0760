package testkit

import (
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// A package may import from its own layer and from those below it. The first pattern that matches gives its layer.
var importLayers = []string{
	`^cmd/`,
	`/conformance$`,
	`^internal/testkit$`,
	`^internal/server$`,
	`^internal/ops`,
	`^(generic|quarantine)$`,
	`^internal/workspace`,
	`^internal/pipeline`,
	`^(templates|controltable)$`,
	`^(sources|sinks)/`,
	`^internal/decode`,
	`^internal/connector`,
	`^(sources|sinks)$`,
	`^internal/engine/(duck|spark)$`,
	`^internal/lake`,
	`^internal/engine`,
	`^internal/metadata`,
	`^internal/fault$`,
}

// Each ban says that no package matching `from` may import one matching `to`. A leading ! turns `from` round.
var bans = []struct{ from, to, why string }{
	{`^generic`, `^(database/sql|github.com/|internal/(engine/|decode)|sources|sinks)`, "the loop knows no SQL, driver or kind of source"},
	{`^(controltable|templates)`, `^(sources|sinks|internal/(lake|decode|engine/duck))`, "metadata knows nothing of running"},
	{`^internal/lake/`, `^internal/(lake|engine|engine/sqlb|engine/duck)$`, "the log and the store know nothing of rows"},
	{`^internal/engine/`, `^internal/lake(/storage)?$`, "engines write files and never commit"},
	{`^internal/pipeline/(rules|cdc|refresh)$`, `^internal/engine/(duck|spark)$`, "what builds SQL is free of any one engine"},
	{`^internal/pipeline/(rules|cdc|refresh)$`, `^internal/pipeline(/flow)?$`, "what builds SQL knows nothing of the graph"},
	{`^internal/pipeline/`, `^(controltable|templates|internal/metadata$)`, "flows run from typed specs, never from raw metadata"},
	{`!^internal/engine/duck$`, `^github.com/duckdb/`, "one package talks to DuckDB"},
	{`!^(cmd/|internal/testkit)|conformance$`, `^(github.com/spf13/|testing$|internal/testkit)`, "flags and test helpers stay at the top"},
}

// imports maps each of the project's packages to what it imports, without the module's name.
func imports(t *testing.T) map[string][]string {
	listing, err := exec.Command("go", "list", "-f", `{{.ImportPath}} {{join .Imports " "}}`, "ingest/...").Output()
	if err != nil {
		t.Fatal(err)
	}
	all := map[string][]string{}
	for line := range strings.Lines(string(listing)) {
		paths := strings.Fields(strings.ReplaceAll(" "+line, " ingest/", " "))
		all[paths[0]] = paths[1:]
	}
	return all
}

func layerOf(path string) int {
	return slices.IndexFunc(importLayers, func(pattern string) bool { return regexp.MustCompile(pattern).MatchString(path) })
}

func TestImportsGoDownThroughTheLayers(t *testing.T) {
	all := imports(t)
	for path, imported := range all {
		if layerOf(path) < 0 {
			t.Errorf("%s is in no layer", path)
		}
		for _, other := range imported {
			if _, ours := all[other]; ours && layerOf(other) < layerOf(path) {
				t.Errorf("%s imports %s, which is in a layer above it", path, other)
			}
		}
	}
}

func TestNoImportIsBanned(t *testing.T) {
	all := imports(t)
	for _, ban := range bans {
		from, negated := strings.CutPrefix(ban.from, "!")
		matched := false
		for path, imported := range all {
			if regexp.MustCompile(from).MatchString(path) == negated {
				continue
			}
			matched = true
			if i := slices.IndexFunc(imported, regexp.MustCompile(ban.to).MatchString); i >= 0 {
				t.Errorf("%s imports %s, but %s", path, imported[i], ban.why)
			}
		}
		if !matched {
			t.Errorf("no package matches %s", ban.from)
		}
	}
}

func TestEachInternalFolderSaysWhatItIsFor(t *testing.T) {
	folders, err := os.ReadDir("..")
	if err != nil {
		t.Fatal(err)
	}
	for _, folder := range folders {
		if _, err := os.Stat("../" + folder.Name() + "/doc.go"); err != nil {
			t.Error(err)
		}
	}
}
