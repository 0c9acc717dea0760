package controltable_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"ingest/controltable"
)

func (w workspace) history(name string) string {
	w.Helper()
	revisions, err := w.History(w.Context(), name)
	w.must(err)
	var lines []string
	for _, r := range revisions {
		if time.Since(r.At).Abs() > time.Hour {
			w.Errorf("version %d is dated %s", r.Version, r.At)
		}
		line := fmt.Sprintf("%s %d %s %s", r.Stream, r.Version, r.Actor, r.Action)
		for _, d := range r.Changes {
			line += fmt.Sprintf(" %s:%s>%s", d.Field, d.Old, d.New)
		}
		lines = append(lines, line)
	}
	return strings.Join(lines, "\n")
}

func (w workspace) export() string {
	w.Helper()
	yaml, err := controltable.Export(w.Context(), w.dir)
	w.must(err)
	return string(yaml)
}

func TestEveryChangeIsAudited(t *testing.T) {
	w := newWorkspace(t)
	w.must(w.Insert(t.Context(), "ana", controltable.Row{Name: "a", Source: "in"}))
	w.sql(`UPDATE streams SET owner = 'x'; UPDATE streams SET owner = 'x';
	  INSERT OR REPLACE INTO streams (name, source) VALUES ('a', 'other');
	  INSERT INTO streams (name) VALUES ('a') ON CONFLICT DO UPDATE SET once = 1;`)
	w.must(w.Update(t.Context(), "bo", "A", controltable.Fields{"once": []byte("null"), "tags": []byte(`"p, q"`)}))
	w.sql("UPDATE streams SET name = 'b'")
	w.must(w.Delete(t.Context(), "cy", "b"))
	w.equal(w.history("a"), `a 1 ana insert name:>"a" source:>"in"
a 2 sql update owner:>"x"
a 3 sql update source:"in">"other" owner:"x">
a 4 sql update once:>true
a 5 bo update once:true> tags:>["p","q"]
a 6 sql delete name:"a"> source:"other"> tags:["p","q"]>`)
	w.contains(w.history(""), "b 1 sql insert", "b 2 cy delete")

	_, err := w.Rollback(t.Context(), "ana", "a", 6)
	w.contains(err, "choose version 5")
	_, err = w.Rollback(t.Context(), "ana", "a", 9)
	w.contains(err, "only 1 to 6")
	_, err = w.Rollback(t.Context(), "ana", "a", 2)
	w.must(err)
	w.contains(w.history("a"), `a 7 ana insert name:>"a" source:>"in" owner:>"x"`)
}

func TestEditsAreChecked(t *testing.T) {
	w := newWorkspace(t)
	ctx := t.Context()
	w.must(w.Insert(ctx, "ana", controltable.Row{Name: "users", Source: "${root}/u"}))
	if err := w.Insert(ctx, "ana", controltable.Row{Name: "USERS"}); !errors.Is(err, controltable.ErrExists) {
		t.Errorf("got %v", err)
	}
	if err := w.Delete(ctx, "ana", "user"); !errors.Is(err, controltable.ErrNotFound) || !strings.Contains(err.Error(), `"users"`) {
		t.Errorf("got %v", err)
	}
	w.contains(w.Insert(ctx, "ana", controltable.Row{Name: "a/b"}), "not a valid name")
	w.contains(w.Insert(ctx, "ana", controltable.Row{}), `"name" is missing`)
	w.contains(w.Update(ctx, "ana", "users", controltable.Fields{"scd_type": []byte("2"), "filtr": []byte(`"x"`), "name": []byte(`"b"`)}),
		"without cdc_keys", `did you mean "filter"`, "identity")
	w.equal(w.history(""), `users 1 ana insert name:>"users" source:>"${root}/u"`)
}

func TestExportRoundTrips(t *testing.T) {
	w := newWorkspace(t)
	w.write("metadata/more.yaml", "vars: {b: 2}\nenvironments: {prod: {b: 3}}\ngrants: [{principal: bo, tag: pii}]")
	w.yaml(`
lake: there
vars: {a: "007"}
environments: {prod: {vars: {a: x}}}
grants: [{principal: ana, role: viewer, layer: gold}]
templates: {mine: {params: {p: sql}, streams: [{filter: "${p}"}]}}
streams:
  - {name: a, source: "${a}/${b}", options: {null_values: [NULL, "", "no"], n: 1.50}, max_rejected: 0, enabled: false}
  - name: v
    template: view
    sql: |
      SELECT 'x #1', "a: b"
      FROM silver.a
`)
	w.sql(`INSERT INTO streams (name, source, columns, filter, schema, once, owner)
		VALUES ('s', 'in', '*, f(a, b) AS c', '! x', '{"d": "decimal(12,2)"}', 'false', 'null')`)
	exported := w.export()
	w.contains(exported, `null_values: ["NULL", "", "no"]`, "sql: |")

	fresh := newWorkspace(t)
	fresh.equal(fresh.yaml(exported), "insert a\ninsert s\ninsert v")
	fresh.equal(fresh.export(), exported)
	for _, env := range []string{"", "prod"} {
		want, got := w.load(env), fresh.load(env)
		want.Find("s").File = "metadata.yaml"
		w.equal(encode(got), encode(want))
	}
	w.write("metadata/more.yaml", "# moved")
	w.equal(w.yaml(exported), "")
}

func TestLiteralPasswordsAreNeverShown(t *testing.T) {
	w := newWorkspace(t)
	w.yaml(`streams:
  - {name: a, source: "postgres://u:hun@ter/2@h:5432/d", options: {password: hunter2, headers: {Authorization: Bearer hunter2}, table: t}}
  - {name: b, source: "sqlserver://h?user id=u&password=hunter2"}
  - {name: c, source: "https://h:8080/x?mail=a@b", options: {token: "${env:T}", token_url: "https://${env:U}:${env:P}@h"}}`)
	w.sql(`UPDATE streams SET options = '{"password": "hunter2",}' WHERE name = 'b'`)
	m := w.load("")
	w.contains(m.Find("a").Source, "hun@ter/2")
	w.equal(fmt.Sprint(len(m.Find("a").Warnings), len(m.Find("b").Warnings), len(m.Find("c").Warnings)), "3 1 0")
	revisions, err := w.History(t.Context(), "")
	w.must(err)
	a, b := m.Find("a"), m.Find("b")
	shown := encode([]any{w.export(), revisions, a.Written(), a.Warnings, b.Problems, controltable.Compare(a.Row, b.Row)})
	w.contains(shown, "postgres://u:****@h:5432/d", "8080/x?mail=a@b")
	if strings.Contains(shown, "hun") || strings.Contains(shown, "ter/2") {
		t.Errorf("a password is in %s", shown)
	}

	w.sql(`UPDATE streams SET options = NULL WHERE name = 'b'`)
	exported := w.export()
	w.equal(w.yaml(exported), "")
	fresh := newWorkspace(t)
	fresh.yaml(exported)
	w.contains(fresh.load("").Find("a").Problems, "was masked")
}
