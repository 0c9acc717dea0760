package main

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"ingest/internal/testkit"
)

// TestMain puts this program on PATH as ingest, so tests run it as a real process.
func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){"ingest": main, "notraces": noTraces})
}

func TestScripts(t *testing.T) {
	for _, tool := range []string{"sqlite3", "jq", "sed", "iconv"} {
		testkit.Program(t, tool)
	}
	areas, err := os.ReadDir("testdata/script")
	if err != nil {
		t.Fatal(err)
	}
	for _, area := range areas {
		t.Run(area.Name(), func(t *testing.T) {
			testscript.Run(t, testscript.Params{Dir: filepath.Join("testdata/script", area.Name()), RequireExplicitExec: true})
		})
	}
}
