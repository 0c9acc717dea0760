package controltable_test

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"ingest/controltable"
)

func TestASQLEditStandsUntilYAMLChangesThatField(t *testing.T) {
	w := newWorkspace(t)
	w.equal(w.yaml("streams: [{name: a, source: in, filter: x > 1, cdc_keys: [id]}]"), "insert a")
	w.sql("UPDATE streams SET filter = 'x > 2', cdc_keys = 'id'; INSERT INTO streams (name, source) VALUES ('mine', 'in');")
	w.equal(w.apply(true), "")
	w.equal(w.yaml("streams: [{name: a, source: other, filter: x > 1, cdc_keys: [id, k]}]"), "update a")
	w.equal(w.sql("SELECT source, filter, cdc_keys, enabled FROM streams ORDER BY name"), "other|x > 2|[\"id\",\"k\"]|1\nin|||1")
	stream := w.load("").Find("A")
	w.equal(stream.Locate("filter")+"; "+stream.Locate("cdc_keys[1]"), "control.db, row a; metadata.yaml:1:66")

	const clash = "streams: [{name: a, source: third, filter: x > 3}, {name: b, source: in}]"
	w.contains(w.yaml(clash), "insert b", `metadata.yaml:1:44: stream a: filter: conflict`, `"x > 2" where the YAML has "x > 3"`, "--force")
	w.contains(w.apply(false), "conflict")
	w.equal(w.load("").Find("a").Source, "third")
	w.equal(w.apply(true), "update a")
	w.equal(w.sql("SELECT source, filter FROM streams WHERE name = 'a'"), "third|x > 3")

	w.sql("UPDATE streams SET owner = 'ana', max_rejected = 0.5 WHERE name = 'b'")
	w.equal(w.yaml("streams: [{name: a, source: third, filter: x > 3}, {name: b, source: in, owner: ana, max_rejected: 0.50}]"), "")
}

func TestYAMLTakesOverASQLRowOnlyIfTheyAgreeOrByForce(t *testing.T) {
	w := newWorkspace(t)
	w.sql(`INSERT INTO streams (name, source, cdc_keys, once, expectations) VALUES
	  ('same', 'in', 'a, b', 'true', '[{"expr": "x", "name": "r", "action": "warn"}]'), ('other', 'in', NULL, NULL, NULL)`)
	w.contains(w.yaml("streams: [{name: same, source: in, cdc_keys: [a, b], once: yes, expectations: [{name: r, expr: x}]}, "+
		"{name: other, source: in, owner: x}]"),
		"stream other: owner: conflict", "inserted into control.db")
	w.equal(w.yaml("streams: []"), "disable same")
}

func TestARowThatLeavesTheYAMLIsDisabledUntilItReturns(t *testing.T) {
	w := newWorkspace(t)
	const both = "streams: [{name: a, source: in}, {name: b, source: in}]"
	w.yaml(both)
	w.sql("UPDATE streams SET enabled = 0 WHERE name = 'b'")
	w.must(os.Remove(filepath.Join(w.dir, "metadata.yaml")))
	w.equal(w.apply(false), "disable a")
	w.equal(w.yaml(both), "update a")
	w.equal(w.sql("SELECT name FROM streams WHERE enabled"), "a")

	w.yaml("")
	w.sql("UPDATE streams SET enabled = 1")
	w.equal(w.yaml("# still empty"), "")
}

func TestARowDeletedBySQLStaysDeleted(t *testing.T) {
	w := newWorkspace(t)
	w.yaml("streams: [{name: a, source: in}]")
	w.sql("DELETE FROM streams")
	w.contains(w.yaml("streams: [{name: a, source: in}] # touched"), "was deleted")
	w.contains(w.yaml("streams: [{name: a, source: other}]"), "conflict")
	w.equal(w.apply(true), "insert a")
}

func TestARowMovesBetweenFiles(t *testing.T) {
	w := newWorkspace(t)
	w.yaml("streams: [{name: a, source: in}, {name: b, source: in}]")
	w.sql("UPDATE streams SET owner = 'ana'")
	w.write("metadata/sales.yml", "streams: [{name: A, source: in}]")
	w.contains(w.apply(false), "metadata/sales.yml:1:18: stream A: name: duplicate name: metadata.yaml:1:18")

	w.write("metadata/sales.yml", "streams: [{name: a, source: in")
	w.contains(w.yaml(""), "disable b\nmetadata/sales.yml:1:1: invalid YAML")
	w.write("metadata/sales.yml", "streams: [{name: a, source: in}]")
	w.write("metadata/.#sales.yml", "an editor's lock")
	w.equal(w.apply(false), "")
	moved := w.load("").Find("a")
	w.equal(encode([]any{moved.File, moved.Owner, moved.Enabled}), `["metadata/sales.yml","ana",true]`)
}

func TestARefusedFileChangesNothing(t *testing.T) {
	w := newWorkspace(t)
	const good = "lake: here\nvars: {root: in}\ngrants: [{principal: ana, layer: gold}]\nstreams:\n  - name: a\n    source: ${root}\n"
	w.yaml(good)
	before := encode(w.load(""))
	report := w.yaml(`lak: there
vars: {root: elsewhere}
streams:
  - name: a
    sorce: x
    scd_type: 1.9
    expectations: [{name: r, exp: x, action: quarntin}]
    filter: [a]
  - source: x
grants: [{principal: ana}]
`)
	w.equal(report, `metadata.yaml:1:1: unknown key "lak"; did you mean "lake"?
metadata.yaml:5:5: stream a: unknown key "sorce"; did you mean "source"?
metadata.yaml:6:15: stream a: scd_type: unknown value "1.9"; choose from 1, 2
metadata.yaml:7:30: stream a: expectations[0]: unknown key "exp"; did you mean "expr"?
metadata.yaml:7:46: stream a: expectations[0].action: unknown value "quarntin"; did you mean "quarantine"?
metadata.yaml:8:13: stream a: filter: want one piece of text, got a list
metadata.yaml:9:5: this stream has no name; add `+"`name:`"+`, or remove a stray -
metadata.yaml:10:10: grants[0]: a grant names exactly one of layer, pipeline and tag`)
	w.equal(w.apply(false), report)
	w.equal(encode(w.load("")), before)
	w.equal(w.yaml(good), "")
}

func TestFilesMayNotDisagreeAboutADefinition(t *testing.T) {
	w := newWorkspace(t)
	w.write("metadata/z.yaml", "vars: {root: in, same: 1}")
	w.apply(false)
	w.equal(w.yaml("vars: {root: other, same: 1}"), "metadata.yaml:1:8: vars.root: metadata/z.yaml gives this another value; keep one")
}

func TestAFileCaughtEmptyKeepsTheLakeWhereItIs(t *testing.T) {
	w := newWorkspace(t)
	w.yaml("lake: there\ngrants: [{principal: ann, layer: gold}]")
	w.contains(w.yaml(""), "the file is empty")
	w.equal(encode(w.load("").Grants), "null")
	w.equal(w.load("").Settings.Lake, "there")
}

func TestDefinitionsSurviveAMoveToARefusedFile(t *testing.T) {
	w := newWorkspace(t)
	w.yaml("lake: ${root}/lake\nspark: sc://h\nvars: {root: there}")
	w.write("metadata/settings.yaml", "lake: ${root}/lake\nvars: {root: there")
	w.contains(w.yaml("streams: []"), "invalid YAML")
	w.equal(encode(w.load("").Settings), `{"lake":"there/lake"}`)
	w.write("metadata/settings.yaml", "lake: ${root}/lake\nvars: {root: here}")
	w.equal(w.apply(false), "")
	w.equal(w.load("").Settings.Lake, "here/lake")
}

func TestPreviewCreatesNothing(t *testing.T) {
	w := workspace{TB: t, dir: t.TempDir()}
	w.write("metadata.yaml", "streams: [{name: a, source: in}]")
	outcome, err := controltable.Preview(t.Context(), w.dir, controltable.Proposal{
		Rows: []controltable.Fields{{"name": []byte(`"a"`), "filter": []byte(`"x"`)}},
	})
	w.must(err)
	w.equal(encode(outcome.Changes[1].Fields), `[{"field":"filter","old":null,"new":"x","class":"new_rows"}]`)
	if files, _ := os.ReadDir(w.dir); len(files) != 1 || len(outcome.Before.Streams) != 0 || outcome.After.Find("a").Filter != "x" {
		t.Errorf("files %v, outcome %s", files, encode(outcome))
	}
}

func TestRulesMergeByNameAndAConflictHoldsBackOnlyItself(t *testing.T) {
	w := newWorkspace(t)
	w.yaml("streams: [{name: a, source: in, expectations: [{name: both, expr: x}, {name: gone, expr: x}, {name: ours, expr: x}]}]")
	w.sql(`UPDATE streams SET owner = 'ana', expectations =
	  '[{"name":"both","expr":"y"},{"name":"gone","expr":"x"},{"name":"ours","expr":"y"},{"name":"added","expr":"y"}]'`)
	const clash = `streams: [{name: a, source: in, pipeline: hr, owner: bob,
	  expectations: [{name: both, expr: z}, {name: ours, expr: x}, {name: strict, expr: z, action: fail}]}]`
	w.contains(w.yaml(clash), "update a", "conflict: both was also changed", "owner: conflict")
	const rest = `{"name":"ours","expr":"y"},{"name":"strict","expr":"z","action":"fail"},{"name":"added","expr":"y"}]`
	w.equal(w.sql("SELECT pipeline, owner, expectations FROM streams"), `hr|ana|[{"name":"both","expr":"y"},`+rest)

	// A conflict does not keep a row disabled that was gone for a moment.
	w.equal(w.yaml("streams: []"), "disable a")
	w.contains(w.yaml(clash), "owner: conflict")
	w.equal(w.sql("SELECT enabled FROM streams"), "1")

	report, err := w.Unapplied(t.Context())
	w.must(err)
	rule, owner := report.Disputes[0], report.Disputes[1]
	w.equal(encode([]any{rule.Item, rule.Written, owner.Stored, owner.Written}), `["both",{"name":"both","expr":"z"},"ana","bob"]`)
	w.must(w.Settle(t.Context(), "ana", rule.ID(), controltable.FileSide))
	w.contains(w.Settle(t.Context(), "ana", rule.ID(), controltable.StoredSide), "settled already")
	w.must(w.Settle(t.Context(), "ana", owner.ID(), controltable.StoredSide))
	w.equal(w.yaml(clash+" # touched"), "")
	w.equal(w.sql("SELECT owner, expectations FROM streams"), `ana|[{"name":"both","expr":"z"},`+rest)
}

func TestAWatcherLeavesAFileInTheMiddleOfASave(t *testing.T) {
	w := newWorkspace(t)
	var watcher controltable.Watcher
	now := time.Now()
	look := func(text string, after time.Duration) string {
		w.write("metadata.yaml", text)
		now = now.Add(after)
		_, err := watcher.Apply(t.Context(), w.Table, "serve", now)
		w.must(err)
		return w.sql("SELECT group_concat(name || source) FROM streams WHERE enabled")
	}
	const first, second = "streams:\n- {name: a, source: x}\n", "- {name: b, source: x}\n"
	w.equal(look(first+second, 0), "ax,bx")
	for _, part := range []string{"", "", first, first, first + second} {
		w.equal(look(part, 3*time.Second), "ax,bx")
	}
	w.equal(w.sql("SELECT count(*) FROM streams_history"), "2")
	const edited = first + "- {name: b, source: y}\n"
	w.equal(look(edited, time.Second), "ax,bx")
	w.equal(look(edited, time.Second), "ax,by")
	w.equal(look(first, time.Second), "ax,by")
	w.equal(look(first, 6*time.Second), "ax")
}
