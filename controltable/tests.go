package controltable

import (
	"bytes"
	"path"
	"slices"
	"strings"

	"ingest/internal/metadata"
)

// testsSection is never applied or stored, so a mistake in a test stops no stream.
const testsSection = "tests"

var stepFields = []Field{
	{Name: "given", Type: Map, Doc: "For a stream, its source's records; for a table, its rows. A list of rows, or the path of a file."},
	{Name: "expect", Type: Map, Doc: "For each table, all the rows that it then has, in any order. Only the columns named are compared."},
	{Name: "fails", Type: List, Doc: "The rules or checks that must stop their flow."},
	{Name: "error", Type: Text, Doc: "Part of the message with which a flow must stop, for any other cause."},
}

var testFields = slices.Concat([]Field{
	{Name: "name", Type: Text, Required: true, Doc: "The test's name, unique ignoring case."},
	{Name: "comment", Type: Text, Doc: "What the test shows."},
}, stepFields, []Field{
	{Name: "then", Type: Objects, Members: stepFields, Doc: "Further batches, each with its own `given`, `expect`, `fails` and `error`."},
})

// WrittenTests returns the `tests` of each YAML file that has any, by the file's name. The type is for ingest's own commands.
// A file that cannot be parsed is left out: applying the YAML reports it.
func WrittenTests(dir string) (map[string]metadata.Value, error) {
	files, _, err := readFiles(dir)
	written := map[string]metadata.Value{}
	for _, file := range files {
		isYAML := slices.Contains([]string{".yaml", ".yml"}, strings.ToLower(path.Ext(file.name)))
		mayHaveTests := bytes.Contains(file.data, []byte(testsSection)) || bytes.IndexByte(file.data, 0) >= 0 // as in UTF-16
		if !isYAML || !mayHaveTests {
			continue
		}
		root, _ := metadata.ParseYAML(file.data)
		if tests := root.Get(testsSection); !tests.IsEmpty() {
			written[file.name] = tests
		}
	}
	return written, err
}
