package ops

import (
	"encoding/json"
	"flag"
	"os"
	"strings"
	"testing"

	"ingest/controltable"
)

var update = flag.Bool("update", false, "rewrite docs/reference/fields.md")

func TestThePageIsCurrent(t *testing.T) {
	const path = "../../docs/reference/fields.md"
	if *update {
		if err := os.WriteFile(path, []byte(fieldsPage()), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if saved, err := os.ReadFile(path); err != nil || string(saved) != fieldsPage() {
		t.Errorf("docs/reference/fields.md is out of date (%v); run: go test ./internal/ops -update", err)
	}
}

func TestTheSchemaHasEveryFieldAndOption(t *testing.T) {
	data, err := JSONSchema()
	if err != nil || !json.Valid(data) {
		t.Fatal(err)
	}
	has := func(name, doc string) {
		if !strings.Contains(string(data), `"`+name+`": {`) || doc == "" {
			t.Errorf("%s is missing or undocumented", name)
		}
	}
	for _, f := range append(controltable.RowFields(), controltable.FileFields()...) {
		has(f.Name, f.Doc)
	}
	for _, g := range optionGroups() {
		for _, spec := range g.specs {
			has(spec.Name, spec.Doc)
		}
	}
}
