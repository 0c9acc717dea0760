package controltable_test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"ingest/controltable"
	"ingest/internal/metadata/secret"
)

// stored returns every byte of control.db and its log.
func (w workspace) stored() string {
	// Closing the file in this process would drop SQLite's locks.
	files, _ := filepath.Glob(filepath.Join(w.dir, "control.db*"))
	content, err := exec.Command("cat", files...).Output()
	w.must(err)
	return string(content)
}

func (w workspace) shown() string {
	revisions, err := w.History(w.Context(), "")
	w.must(err)
	all := []any{w.export(), revisions, w.sql("SELECT * FROM streams_history; SELECT * FROM yaml_rows")}
	for _, stream := range w.load("").Streams {
		all = append(all, stream.Written(), stream.Problems, stream.Warnings, stream.ChangesFrom(controltable.Row{}))
	}
	return encode(all)
}

func (w workspace) lacks(text, unwanted string) {
	w.Helper()
	if at := strings.Index(text, unwanted); at >= 0 {
		w.Errorf("found %q", text[max(at-80, 0):min(at+40, len(text))])
	}
}

func TestASecretIsNeverShownAndGoesWithItsLastUse(t *testing.T) {
	secret.DeclareOptions(func() any {
		return &struct {
			Seal string `option:"seal" secret:"true"`
		}{}
	})
	const row, api = "streams:\n  - name: a\n    ", "source: https://h/x\n    "
	for name, yaml := range map[string]string{
		"URL":                row + "source: postgres://u:70517051@h/d",
		"login":              row + "source: https://70517051@h/x",
		"query":              row + "source: https://h/x?a=1&consumer_key=70517051",
		"target":             row + "template: sink\n    source: silver.b\n    target: kafka://u:70517051@h/t",
		"number":             row + api + "options: {password: 70517051}",
		"misspelt":           row + api + "options: {pasword: 70517051, tokn: 70517051, pass: 70517051, client_secrte: 70517051}",
		"plug-in":            row + api + "options: {seal: 70517051}",
		"private key":        row + api + "options: {tls_key: -----BEGIN PRIVATE KEY-----70517051}",
		"header":             row + api + "options: {headers: {X-Shop: 70517051}, header: {X-Shop: 70517051}}",
		"curl's header":      row + api + "options: {headers: ['X-Shop: 70517051']}",
		"map of headers":     "vars: {h: {X-Shop: 70517051}, o: {headers: {X-Shop: 70517051}}}\n" + row + api + "options: {headers: '${h}'}",
		"misspelt parameter": row + api + "template: salesforce\n    params: {client_secrte: 70517051}",
		"connection string":  row + "source: AccountName=a;AccountKey=70517051;EndpointSuffix=x",
		"variable":           "vars:\n  x: 70517051\n  y: ${x}\n" + row + api + "options: {token: '${y}'}",
		"environment":        "vars: {x: '${env:X}'}\nenvironments: {prod: {x: 70517051}}\n" + row + "source: postgres://u:${x}@h/d",
		"parameter": "templates: {t: {params: {p: {default: 70517051}}, streams: [{source: 'https://h/?key={{ p | url }}'}]}}\n" +
			row + "template: t\n    params: {p: 70517051}",
		"webhook": "webhook: https://h/services/70517051\n" + row + api,
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorkspace(t)
			w.lacks(w.yaml(yaml), "70517051")
			w.lacks(w.shown(), "70517051")
			w.contains(w.stored(), "70517051")
			before := encode(w.load(""))
			w.lacks(w.yaml(w.export()), "masked")
			w.equal(fmt.Sprint(strings.Count(encode(w.load("")), "70517051")), fmt.Sprint(strings.Count(before, "70517051")))
			w.yaml(row + "source: landing")
			w.lacks(w.stored(), "70517051")
		})
	}
}

func TestWhatIsNoSecretIsShown(t *testing.T) {
	w := newWorkspace(t)
	w.equal(w.yaml(`vars: {port: 5432, host: shop.test, stars: "****"}
streams:
  - {name: a, source: "postgres://u:${env:P}@${host}:${port}/d", filter: "card <> '${stars}'", options: {tls_key: key.pem, key: id}}
  - {name: b, source: x, options: {headers: {Accept: text/csv, Api-Version: 2, Authorization: "Token token=${env:T}"}, token_url: u}}
  - {name: c, source: x, options: {headers: [region], header: "true", parameters: {page_token: first}}}`), "insert a\ninsert b\ninsert c")
	w.lacks(strings.ReplaceAll(strings.Replace(w.shown(), "****", "", 1), "'****'", ""), "****")
}

func TestASecretThatSQLWroteOrTookOutIsErased(t *testing.T) {
	w := newWorkspace(t)
	yaml := `streams: [{name: a, source: "postgres://u:hunter2@h/d"}]`
	w.yaml(yaml)
	w.sql(`PRAGMA secure_delete = off; UPDATE streams SET comment = comment`)
	w.equal(w.sql(`SELECT count(*) FROM streams_history`), "1")
	w.sql(`PRAGMA secure_delete = off;
		UPDATE streams SET source = 'postgres://u:hunter3@h/d'; UPDATE streams SET source = 'postgres://u:${env:P}@h/d';
		INSERT INTO streams (name, options) VALUES ('b', '{"token": "hunter4",');
		UPDATE streams SET options = 'token=hunter4' WHERE name = 'b'`)
	w.lacks(w.shown(), "hunter")
	w.sql(`DELETE FROM streams WHERE name = 'b'`)
	w.apply(false)
	w.lacks(w.stored(), "hunter")
	revisions, err := w.History(t.Context(), "a")
	w.must(err)
	w.contains(encode(revisions[1].Changes), `"field":"source"`)

	// ingest still knows whether the YAML's password changes.
	w.equal(w.yaml(yaml+"\n# edited"), "")
	w.contains(w.yaml(strings.Replace(yaml, "hunter2", "hunter5", 1)), "conflict")
}

func TestRollbackKeepsThePresentSecretOrIsRefused(t *testing.T) {
	w := newWorkspace(t)
	w.yaml(`streams: [{name: a, source: "postgres://u:hunter2@h/d", options: {table: old, password: hunter2}}]`)
	w.yaml(`streams: [{name: a, source: "postgres://u:${env:P}@h/d", options: {table: new, password: hunter3}}]`)
	_, err := w.Rollback(t.Context(), "tester", "a", 1)
	w.must(err)
	a := w.load("").Find("a")
	w.equal(a.Source+" "+encode(a.Options), `postgres://u:${env:P}@h/d {"password":"hunter3","table":"old"}`)

	w.sql(`UPDATE streams SET source = 'postgres://u:hunter4@other/d'`)
	_, err = w.Rollback(t.Context(), "tester", "a", 1)
	if !errors.Is(err, controltable.ErrNoVersion) {
		t.Errorf("got %v", err)
	}
	w.contains(w.load("").Find("a").Source, "@other")

	w.must(w.Delete(t.Context(), "tester", "a"))
	w.lacks(w.stored(), "hunter")
	_, err = w.Rollback(t.Context(), "tester", "a", 1)
	w.must(err)
	w.contains(w.load("").Find("a").Problems, "was masked")
}

func TestVersion1LosesItsOldSecretsAndNothingElse(t *testing.T) {
	w := workspace{TB: t, dir: t.TempDir()}
	scripts, _ := filepath.Glob("../internal/metadata/controldb/migrations/001_*")
	for _, script := range scripts {
		text, err := os.ReadFile(script)
		w.must(err)
		w.sql(string(text))
	}
	w.sql(`PRAGMA journal_mode = WAL; PRAGMA user_version = 1; PRAGMA secure_delete = off;
		INSERT INTO streams (name, source) VALUES ('a', 'mysql://u:hunter2@h/d'), ('b', 'mysql://u:in-use@h/d');
		UPDATE streams SET source = 'landing' WHERE name = 'a';
		INSERT INTO yaml_files VALUES ('gone.yaml', '{"vars":{"password":"hunter3"}}'); DELETE FROM yaml_files`)
	path := filepath.Join(w.dir, "control.db")
	w.must(os.Chmod(path, 0o644))
	exported := w.export()
	w.equal(w.sql("PRAGMA user_version"), "1")

	var err error
	w.Table, err = controltable.Open(w.dir)
	w.must(err)
	defer w.Close()
	w.lacks(w.stored(), "hunter")
	w.equal(w.export(), exported)
	w.equal(w.load("").Find("b").Source, "mysql://u:in-use@h/d")
	w.sql(`UPDATE streams SET comment = comment`)
	w.equal(w.sql(`SELECT group_concat(name || version || action, ' ') FROM streams_history`), "a1insert b1insert a2update")
	for _, suffix := range []string{"", "-wal", "-shm"} {
		info, err := os.Stat(path + suffix)
		w.must(err)
		w.equal(fmt.Sprint(info.Mode()), "-rw-------")
	}
}

func TestAPasswordJoinedToItsKeyIsRefusedUnquoted(t *testing.T) {
	w := newWorkspace(t)
	report := w.yaml("streams: [{name: a, source: x, options: {password:hunter2, headers: {X-Key:hunter2}}}]")
	w.contains(report, `after the colon of "password"`, `after the colon of "X-Key"`)
	w.lacks(report+w.stored(), "hunter")
}
