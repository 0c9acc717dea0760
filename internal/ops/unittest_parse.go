package ops

import (
	"cmp"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"ingest/controltable"
	"ingest/internal/engine/schema"
	"ingest/internal/fault"
	"ingest/internal/metadata"
	"ingest/internal/pipeline"
)

// unitTest is one item of `tests`.
type unitTest struct {
	name, file, place string
	steps             []testStep
	problems          []TestFailure
	// flows are those that lie between what it gives and what it expects.
	flows []*pipeline.Flow
}

// testStep is one batch: the test's own keys, or an item of `then`.
type testStep struct {
	place         string
	given, expect []*testRows
	fails         []string
	errorText     string
}

// testRows is a member of `given` or `expect`. It has rows, text or paths.
type testRows struct {
	name, place string
	// rows are maps. Among a source's records, a text is a line or a message as it arrives.
	rows  []metadata.Value
	text  string
	paths []string
	// fileName is the name under which a source has the rows or the text.
	fileName string
	// types and keys describe a table that is given.
	types map[string]string
	keys  []string

	table pipeline.Table
	files []fixture
}

// load returns the flow that reads these rows from its source, or nil if they are a table's.
func (r *testRows) load() *pipeline.Flow {
	if r.table != r.table.Node.Target() {
		return nil
	}
	return r.table.Node.Load()
}

func (t *unitTest) placeOf(at metadata.Position) string {
	return fmt.Sprintf("%s:%d:%d", t.file, max(at.Line, 1), max(at.Column, 1))
}

func (t *unitTest) reject(place, format string, args ...any) {
	t.problems = append(t.problems, TestFailure{Place: place, Message: fmt.Sprintf(format, args...)})
}

func parseTests(written map[string]metadata.Value) (tests []*unitTest) {
	first := map[string]*unitTest{}
	for _, file := range slices.Sorted(maps.Keys(written)) {
		for _, item := range itemsOf(written[file]) {
			test := parseTest(file, item)
			if other := first[strings.ToLower(test.name)]; other != nil {
				test.reject(test.place, "duplicate name: %s has it too, and names ignore case; rename one", other.place)
			} else {
				first[strings.ToLower(test.name)] = test
			}
			tests = append(tests, test)
		}
	}
	return tests
}

// itemsOf returns a list's items, with those of the lists in it, which aliases bring. Anything else is a list of one.
func itemsOf(v metadata.Value) (items []metadata.Value) {
	if v.Kind != metadata.List {
		return []metadata.Value{v}
	}
	for _, item := range v.Items {
		items = append(items, itemsOf(item)...)
	}
	return items
}

func parseTest(file string, v metadata.Value) *unitTest {
	t := &unitTest{file: file, name: strings.TrimSpace(v.Get("name").Text)}
	t.place = t.placeOf(v.At)
	if t.name == "" {
		t.name = "(" + t.place + ")"
		t.reject(t.place, "want a list of tests, each starting with `- name:`")
		return t
	}
	fields := membersOf(controltable.FileFields(), "tests")
	t.parseStep(v, fields)
	if then := v.Get("then"); !then.IsEmpty() {
		for _, item := range itemsOf(then) {
			t.parseStep(item, membersOf(fields, "then"))
		}
	}
	expects := func(step testStep) bool { return len(step.expect)+len(step.fails) > 0 || step.errorText != "" }
	if len(t.problems) == 0 && !slices.ContainsFunc(t.steps, expects) {
		t.reject(t.place, "it expects nothing, so it could never fail; add `expect`, `fails` or `error`")
	}
	return t
}

// hasKeys reports whether v is a map with none but some keys, and rejects it if not.
func (t *unitTest) hasKeys(v metadata.Value, keys ...string) bool {
	if v.Kind != metadata.Map {
		t.reject(t.placeOf(v.At), "want a map with keys among %s, got %s", strings.Join(keys, ", "), v.Describe())
		return false
	}
	unknown := v.Without(keys...).Items
	for _, member := range unknown {
		t.reject(t.placeOf(member.KeyAt), "unknown key %q%s", member.Key, fault.DidYouMean(member.Key, keys))
	}
	return len(unknown) == 0
}

func (t *unitTest) parseStep(v metadata.Value, fields []controltable.Field) {
	var keys []string
	for _, field := range fields {
		keys = append(keys, field.Name)
	}
	if !t.hasKeys(v, keys...) {
		return
	}
	t.steps = append(t.steps, testStep{
		place: t.placeOf(v.At), fails: t.texts(v.Get("fails")), errorText: t.text(v.Get("error")),
		given:  t.parseTables(v.Get("given"), "rows", "file", "text", "name", "schema", "keys"),
		expect: t.parseTables(v.Get("expect"), "rows", "file", "text"),
	})
	for _, key := range []string{"expect", "fails", "error"} {
		if member := v.Get(key); member.Key != "" && member.IsEmpty() {
			t.reject(t.placeOf(member.KeyAt), "`%s` is empty; fill it in or remove it", key)
		}
	}
}

func (t *unitTest) text(v metadata.Value) string {
	if v.Kind == metadata.List || v.Kind == metadata.Map {
		t.reject(t.placeOf(v.At), "want text, got %s", v.Describe())
	}
	if !v.IsScalar() {
		return ""
	}
	return v.Text
}

func (t *unitTest) texts(v metadata.Value) (texts []string) {
	for _, item := range itemsOf(v) {
		if text := t.text(item); text != "" {
			texts = append(texts, text)
		}
	}
	return texts
}

func (t *unitTest) parseTables(v metadata.Value, keys ...string) (tables []*testRows) {
	if v.Kind != metadata.Map && v.Kind != metadata.Null {
		t.reject(t.placeOf(v.At), "`%s` maps names to rows, as in {silver.orders: [{id: 1}]}; got %s", v.Key, v.Describe())
		return nil
	}
	for _, member := range v.Items {
		tables = append(tables, t.parseRows(member, keys))
	}
	return tables
}

// parseRows reads the long form, a map. A list is short for `rows`, a line for `file`, and several lines for `text`.
func (t *unitTest) parseRows(v metadata.Value, keys []string) *testRows {
	r := &testRows{name: v.Key, place: t.placeOf(v.KeyAt), types: map[string]string{}}
	switch {
	case v.Kind == metadata.List:
		v = metadata.Value{}.With("rows", v)
	case v.Kind == metadata.Text && strings.Contains(v.Text, "\n"):
		v = metadata.Value{}.With("text", v)
	case v.Kind == metadata.Text:
		v = metadata.Value{}.With("file", v)
	}
	r.text, r.paths, r.fileName, r.keys = t.text(v.Get("text")), t.texts(v.Get("file")), t.text(v.Get("name")), t.texts(v.Get("keys"))
	hasRows := v.Get("rows").Kind == metadata.List
	forms := len(v.Items) - len(v.Without("rows", "file", "text").Items)
	if forms != 1 || !hasRows && r.text == "" && r.paths == nil {
		t.reject(r.place, "%s: want a list of rows, such as [{id: 1}] or [] for none, or one of {file: PATH} and {text: …}", r.name)
		return r
	}
	t.hasKeys(v, keys...)
	if hasRows {
		r.rows = itemsOf(v.Get("rows"))
	}
	for _, row := range r.rows {
		t.checkRow(row)
	}
	if r.fileName != "" && !filepath.IsLocal(r.fileName) {
		t.reject(t.placeOf(v.Get("name").At), "want the name of a file within the source, such as 2026-03-01.csv")
	}
	if types := v.Get("schema"); types.Kind != metadata.Map && types.Kind != metadata.Null {
		t.reject(t.placeOf(types.At), "want types by column, such as {id: bigint}, got %s", types.Describe())
	}
	for _, column := range v.Get("schema").Items {
		r.types[column.Key] = column.Text
		if _, err := schema.Parse(column.Text); err != nil {
			t.reject(t.placeOf(column.At), "%v", err)
		}
	}
	return r
}

// checkRow finds what YAML reads as a key without a value: {id:1}, or the rest of a value that has a comma.
func (t *unitTest) checkRow(row metadata.Value) {
	if row.Kind == metadata.Null {
		t.reject(t.placeOf(row.At), "this row is empty; fill it in, or remove a stray -")
	}
	for _, member := range row.Items {
		if member.Kind == metadata.Null && member.Text == "" && strings.Contains(member.Key, ":") {
			t.reject(t.placeOf(cmp.Or(member.KeyAt, member.At)), "put a space after the colon in %q", member.Key)
		}
		if member.Kind != metadata.Null {
			t.checkRow(member)
		}
	}
}

func membersOf(fields []controltable.Field, name string) []controltable.Field {
	return fields[slices.IndexFunc(fields, func(f controltable.Field) bool { return f.Name == name })].Members
}
