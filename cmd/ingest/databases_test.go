package main

import (
	"bytes"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"ingest/internal/testkit"
)

type newDatabase func(testing.TB) (url string, db *sql.DB)

// TestDatabases runs the scripts named after a server, and those for any, with $DB set to an empty
// database and a command `sql STATEMENT…`.
func TestDatabases(t *testing.T) {
	for name, start := range map[string]func(*testing.T) newDatabase{
		"postgres": func(t *testing.T) newDatabase { return testkit.Postgres(t).Database },
		"mariadb":  func(t *testing.T) newDatabase { return testkit.MySQL(t).Database },
	} {
		t.Run(name, func(t *testing.T) {
			database := start(t)
			t.Run("killed at random", func(t *testing.T) { followWhileKilled(t, database) })
			own, _ := filepath.Glob("testdata/databases/" + name + "_*.txtar")
			common, _ := filepath.Glob("testdata/databases/any_*.txtar")
			testscript.Run(t, testscript.Params{
				Files: append(own, common...), RequireExplicitExec: true,
				Setup: func(env *testscript.Env) error {
					url, db := database(t)
					env.Setenv("DB", url)
					env.Values["db"] = db
					return nil
				},
				Cmds: map[string]func(*testscript.TestScript, bool, []string){"sql": scriptSQL},
			})
		})
	}
}

// scriptSQL runs statements, and prints the first value of each row.
func scriptSQL(script *testscript.TestScript, _ bool, statements []string) {
	for _, statement := range statements {
		values, err := firstValues(script.Value("db").(*sql.DB), statement)
		script.Check(err)
		fmt.Fprint(script.Stdout(), values)
	}
}

func firstValues(db *sql.DB, statement string) (lines string, err error) {
	rows, err := db.Query(statement)
	if err != nil {
		return "", err
	}
	defer rows.Close()
	for rows.Next() {
		var value string
		if err := rows.Scan(&value); err != nil {
			return "", err
		}
		lines += value + "\n"
	}
	return lines, rows.Err()
}

// databaseWorkspace is a folder with a metadata.yaml.
type databaseWorkspace struct {
	testing.TB
	dir string
}

func newDatabaseWorkspace(t testing.TB, metadata string) databaseWorkspace {
	w := databaseWorkspace{t, t.TempDir()}
	if err := os.WriteFile(filepath.Join(w.dir, "metadata.yaml"), []byte(metadata), 0o644); err != nil {
		t.Fatal(err)
	}
	return w
}

func (w databaseWorkspace) command(args ...string) (*exec.Cmd, *bytes.Buffer) {
	command, messages := exec.Command("ingest", args...), new(bytes.Buffer)
	command.Dir, command.Stderr = w.dir, messages
	return command, messages
}

func (w databaseWorkspace) run(args ...string) string {
	w.Helper()
	command, messages := w.command(args...)
	output, err := command.Output()
	if err != nil {
		w.Fatalf("ingest %s: %v\n%s", args, err, messages)
	}
	return string(output)
}

// syncFor kills a sync that lasts longer than a limit. Otherwise it returns how long it took.
func (w databaseWorkspace) syncFor(limit time.Duration, names ...string) (took time.Duration, killed bool) {
	command, messages := w.command(append([]string{"sync"}, names...)...)
	began := time.Now()
	if err := command.Start(); err != nil {
		w.Fatal(err)
	}
	defer time.AfterFunc(limit, func() { _ = command.Process.Kill() }).Stop()
	if err := command.Wait(); err != nil && command.ProcessState.Exited() {
		w.Fatalf("ingest sync: %v\n%s", err, messages)
	}
	return time.Since(began), !command.ProcessState.Exited()
}

// followWhileKilled takes another seed from INGEST_TEST_SEED.
func followWhileKilled(t *testing.T, database newDatabase) {
	url, db := database(t)
	seed := uint64(7)
	_, _ = fmt.Sscan(os.Getenv("INGEST_TEST_SEED"), &seed)
	tables, metadata := []string{"a", "b"}, "streams:\n"
	for i, table := range tables {
		if _, err := db.Exec(fmt.Sprintf("CREATE TABLE %s (%s)", table, testkit.ChurnColumns)); err != nil {
			t.Fatal(err)
		}
		metadata += fmt.Sprintf("  - {name: %s, source: '${env:SHOP}', options: {table: %[1]s}, cdc_keys: [id], scd_type: %d}\n", table, i+1)
	}
	t.Setenv("SHOP", url)
	w, random := newDatabaseWorkspace(t, metadata), rand.New(rand.NewPCG(seed, 0))
	stop := testkit.StartChurn(db, seed, true, tables...)
	defer stop()

	// The limit follows how long a run takes, so that on any machine the kills fall all over one.
	kills, usual := 0, 100*time.Millisecond
	for round, finished := 0, 0; kills < 15 || finished < 3; round++ {
		names := [][]string{nil, nil, {"a"}, {"b"}}[random.IntN(4)]
		if took, killed := w.syncFor(time.Duration(random.Float64()*1.2*float64(usual)), names...); killed {
			kills, usual = kills+1, usual+usual/6
		} else {
			finished, usual = finished+1, took
		}
		if round == 10 { // the lake alone knows how far each stream has got
			files, _ := filepath.Glob(filepath.Join(w.dir, "control.db*"))
			for _, file := range files {
				_ = os.Remove(file)
			}
		}
	}
	commits := stop()
	w.run("sync")

	const line = "SELECT concat(id, ' ', n, ' ', coalesce(md5(body), 'null')) AS line FROM "
	for table, silver := range map[string]string{"a": "silver.a", "b": "silver.b WHERE __END_AT IS NULL"} {
		want, err := firstValues(db, line+table+" ORDER BY id")
		if got := w.run("query", "--format", "csv", line+silver+" ORDER BY id"); err != nil || got != "line\n"+want {
			t.Errorf("%s has\n%s\nand the source (%v)\n%s", silver, got, err, want)
		}
		repeats := w.run("query", "--format", "csv", "SELECT count(*) - count(DISTINCT (id, _change_sequence)) AS n FROM bronze."+table)
		if repeats != "n\n0\n" {
			t.Errorf("bronze.%s repeats events: %s", table, repeats)
		}
	}
	t.Logf("%d kills during %d transactions", kills, commits)
	if commits < 50 {
		t.Error("the writers did too little for this to show anything")
	}
	err := filepath.WalkDir(w.dir, func(path string, entry fs.DirEntry, err error) error {
		if content, _ := os.ReadFile(path); strings.Contains(string(content), "s3cret") {
			return errors.New(path + " holds the password")
		}
		return err
	})
	if err != nil {
		t.Error(err)
	}
}
