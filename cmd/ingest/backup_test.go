package main

import (
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

const backedUp = `streams:
  - name: s
    source: landing
    options: {max_files: 1}
    expectations: [{name: positive, expr: id > 0, action: quarantine}]
    gold:
      - {name: z_first, sql: "SELECT id FROM silver.s"}
      - {name: a_second, sql: "SELECT count(*) AS n, sum(id) AS total FROM gold.z_first"}
`

const everyLayer = "SELECT (SELECT count(*) FROM bronze.s), (SELECT sum(id) FROM silver.s), (SELECT sum(id) FROM quarantine.s), * " +
	"FROM gold.a_second"

func (r *rig) land(i int) {
	place(r, r.dir, fmt.Sprintf("landing/%d.csv", i), fmt.Sprintf("id\n%d\n-%[1]d\n", i))
}

// layersOf is the answer to everyLayer once so many files are loaded.
func layersOf(files int) string {
	return fmt.Sprintf("%d,%d,-%[2]d,%d,%[2]d", 2*files, files*(files+1)/2, files)
}

func (r *rig) shell(script string, args ...string) {
	r.Helper()
	command := exec.CommandContext(r.Context(), "sh", append([]string{"-ec", script, "sh"}, args...)...)
	command.Dir = r.dir
	if output, err := command.CombinedOutput(); err != nil {
		r.Fatalf("%s: %v\n%s", script, err, output)
	}
}

// documented returns the guide's commands from the one that starts with first to the next that starts with last, for another folder.
func documented(t *testing.T, first, last, folder string) (script string) {
	page, _ := os.ReadFile("../../docs/guides/back-up-and-restore.md")
	for _, step := range guideSteps(string(page)) {
		if script == "" && !strings.HasPrefix(step.command, first) {
			continue
		}
		script += step.command + "\n"
		if strings.HasPrefix(step.command, last) {
			return strings.ReplaceAll(script, "../backups/monday", folder)
		}
	}
	t.Fatalf("no commands from %q to %q are documented", first, last)
	return ""
}

func TestTheDocumentedBackupOfALiveWorkspaceCarriesOn(t *testing.T) {
	t.Parallel()
	r, backups := newRig(t, backedUp), t.TempDir()
	r.land(1)
	r.run(0, "sync")
	r.shell(`sqlite3 control.db "INSERT INTO streams (name, source) VALUES ('by_sql', 'landing')"`)
	files := 1
	var folders []string
	for i := range 2 {
		folders = append(folders, filepath.Join(backups, fmt.Sprint(i)))
		backup := exec.CommandContext(t.Context(), "sh", "-ec", documented(t, "ingest backup", "ingest backup", folders[i]))
		backup.Dir, backup.Stderr = r.dir, os.Stderr
		// With one file a batch, the run commits all through the backup.
		for range 8 {
			files++
			r.land(files)
		}
		running := r.command("sync")
		r.must(running.Start())
		await(t, answer(r.dir, fmt.Sprintf("SELECT count(*) > %d FROM bronze.s", 2*(files-8))), "true")
		r.must(errors.Join(backup.Run(), running.Wait()))
	}
	r.run(exitFailed, "backup", folders[0])
	r.run(exitFailed, "backup", r.path("lake/copy"))
	for _, folder := range folders {
		r.must(os.RemoveAll(r.path("before-restore")))
		r.shell(documented(t, "mkdir before-restore", "ingest sync", folder))
		r.want(everyLayer, layersOf(files))
		r.want("SELECT count(*) FROM silver.by_sql", fmt.Sprint(2*files))
	}
}

// A slow tar takes each folder at another moment: a table's data files, its log and its journal too.
func TestASlowCopyEndsRightOrStoppedWithTheWayOut(t *testing.T) {
	t.Parallel()
	const moments, trials = 4, 6
	r, random := newRig(t, backedUp), rand.New(rand.NewPCG(13, 1))
	at := func(moment int, folder string) string { return r.path(filepath.Join(fmt.Sprint("at", moment), folder)) }
	for moment := range moments {
		r.land(moment + 1)
		r.run(0, "sync")
		r.must(os.CopyFS(at(moment, ""), os.DirFS(r.path("lake"))))
	}
	r.land(moments + 1)
	for trial := range trials {
		r.must(os.RemoveAll(r.path("lake")))
		moment, taken := 0, ""
		r.must(fs.WalkDir(os.DirFS(at(moments-1, "")), ".", func(folder string, entry fs.DirEntry, err error) error {
			if err != nil || !entry.IsDir() {
				return err
			}
			// Every other trial keeps each table's folder whole.
			if trial%2 == 0 || strings.Count(folder, "/") < 2 {
				moment = random.IntN(moments)
			}
			taken += fmt.Sprintf(" %s@%d", folder, moment)
			entries, _ := os.ReadDir(at(moment, folder))
			for _, file := range entries {
				if content, err := os.ReadFile(at(moment, filepath.Join(folder, file.Name()))); err == nil {
					r.write(filepath.Join("lake", folder, file.Name()), string(content))
				}
			}
			return nil
		}))
		said, err := r.command("sync").CombinedOutput()
		if err == nil {
			said, err = r.command("query", "--format", "csv", everyLayer).CombinedOutput()
		}
		t.Logf("%s\n%s", taken, said)
		if err != nil && strings.Contains(string(said), "--full-refresh") {
			r.run(0, "sync", "--full-refresh", "--reread")
			r.run(0, "verify", "--deep")
		}
		r.want(everyLayer, layersOf(moments+1))
	}
}

func TestTheReleasesBookmarksNoticeThatBronzeWentBack(t *testing.T) {
	t.Parallel()
	r := &rig{t, t.TempDir()}
	fixture, _ := filepath.Abs("testdata/releases/1.tar.gz")
	r.shell(`tar -xzf "$1"; rm people/2.csv; cd lake/bronze/people
		rm _ingest/journal/*2.json _delta_log/*1.json _ingest/snapshots/_delta_log/*1.json`, fixture)
	before := r.rows("FROM silver.people")
	for day := 3; day <= 4; day++ { // to the bookmark's version, and past it
		r.write(fmt.Sprintf("people/%d.csv", day), fmt.Sprintf("k,name,day\n1,Bo,%d\n", day))
		r.syncFails("--full-refresh")
		r.equal("silver.people", r.rows("FROM silver.people"), before)
	}
	r.run(exitFailed, "verify", "silver.people")
}
