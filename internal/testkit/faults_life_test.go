package testkit

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"ingest/generic"
	"ingest/internal/engine"
	"ingest/internal/ops/catalog"
)

const lifeMetadata = `
streams:
  - name: events
    source: %s
    format: csv
    options: {on_change: %s, max_files: 2}
    expectations: [{name: small, expr: n < %d, action: quarantine}]
    gold: [{name: totals, sql: "SELECT k, sum(n) AS total FROM silver.events GROUP BY k"}]
  - {name: history, source: bronze.events, cdc_keys: [k], sequence_by: [id], scd_type: 2}
`

type event struct {
	id, k, n int
	note     string
}

func (e event) line() string { return fmt.Sprintf("%d,%d,\"%s\",%d\n", e.id, e.k, e.note, e.n) }

// life is a workspace, and a model of it: the tables are a function of the events in its files.
type life struct {
	*testing.T
	random *rand.Rand
	dir    string

	files            map[string][]event
	source, onChange string
	limit, serial    int
	// backups has a folder for each layer that may be put back.
	backups map[string]string
	story   []string
}

// After each step of a workspace's life, a sync leaves the tables equal to the model's. Only after a step
// that leaves room for doubt may it fail instead, and then the way out must lead there.
func TestAWorkspacesLife(t *testing.T) {
	lives, steps := 2, 10
	if Thorough() {
		lives, steps = 8, 25
	}
	for i := range lives {
		t.Run(fmt.Sprint(i), func(t *testing.T) {
			t.Parallel()
			l := &life{
				T: t, random: Random(t), dir: t.TempDir(),
				files: map[string][]event{}, backups: map[string]string{}, source: "landing", onChange: "fail", limit: 80,
			}
			l.writeRow()
			l.land()
			l.settle()
			l.backUp()
			kinds := []func(){
				l.land, l.grow, l.growWithAPause, l.move, l.rotate, l.moveFolder,
				l.rewrite, l.editRule, l.backUp, l.restore, l.maintain, l.crash,
			}
			for range steps {
				kinds[l.random.IntN(len(kinds))]()
				if l.random.IntN(4) > 0 { // or several things happen between two syncs
					l.settle()
				}
			}
			l.settle()
		})
	}
}

func (l *life) must(err error) {
	l.Helper()
	if err != nil {
		l.Fatalf("%v\nafter:\n%s", err, strings.Join(l.story, "\n"))
	}
}

func (l *life) tell(words ...any) {
	l.story = append(l.story, strings.TrimSpace(fmt.Sprintln(words...)))
}

func (l *life) path(name string) string { return filepath.Join(l.dir, l.source, name) }

func (l *life) writeRow() {
	l.must(os.WriteFile(filepath.Join(l.dir, "metadata.yaml"), fmt.Appendf(nil, lifeMetadata, l.source, l.onChange, l.limit), 0o666))
}

func (l *life) newName() string {
	l.serial++
	return fmt.Sprintf("%c%d.csv", 'a'+l.random.IntN(26), l.serial)
}

func (l *life) anyFile() string {
	return slices.Sorted(maps.Keys(l.files))[l.random.IntN(len(l.files))]
}

// extend adds events to a file of the model, and returns its text.
func (l *life) extend(name string) string {
	notes := []string{"plain", "Łódź, Kraków", "two\nlines"}
	for range 1 + l.random.IntN(4) {
		l.serial++
		l.files[name] = append(l.files[name], event{l.serial, l.random.IntN(4), l.random.IntN(100), notes[l.random.IntN(len(notes))]})
	}
	text := "id,k,note,n\n"
	for _, e := range l.files[name] {
		text += e.line()
	}
	return text
}

func (l *life) write(name, text string) {
	l.must(os.MkdirAll(l.path(""), 0o777))
	l.must(os.WriteFile(l.path(name), []byte(text), 0o666))
}

func (l *life) land() {
	name := l.newName()
	l.tell("land", name)
	l.write(name, l.extend(name))
}

func (l *life) grow() {
	name := l.anyFile()
	l.tell("grow", name)
	l.write(name, l.extend(name))
}

func (l *life) growWithAPause() {
	name := l.anyFile()
	info, err := os.Stat(l.path(name))
	l.must(err)
	text := l.extend(name)
	cut := int(info.Size()) + l.random.IntN(len(text)-int(info.Size()))
	l.write(name, text[:cut])
	// The file may be held as cut short, and what is loaded of its last record is yet to be corrected.
	l.tell("grow", name, "with a pause after", fmt.Sprintf("%q:", text[info.Size():cut]), l.sync(generic.SyncOptions{}))
	l.write(name, text)
}

func (l *life) rename(from string) {
	to := l.newName()
	l.tell("move", from, "to", to)
	l.must(os.Rename(l.path(from), l.path(to)))
	l.files[to] = l.files[from]
	delete(l.files, from)
}

func (l *life) move() { l.rename(l.anyFile()) }

func (l *life) rotate() {
	name := l.anyFile()
	l.rename(name)
	l.tell("begin", name, "anew")
	l.write(name, l.extend(name))
}

func (l *life) moveFolder() {
	from := l.path("")
	l.source = "in_" + strings.TrimSuffix(l.newName(), ".csv")
	l.tell("move the folder to", l.source)
	l.must(os.Rename(from, l.path("")))
	l.writeRow()
}

func (l *life) rewrite() {
	l.settle()
	name := l.anyFile()
	l.tell("rewrite", name)
	l.files[name] = nil
	l.write(name, l.extend(name))
	if l.sync(generic.SyncOptions{}) == nil {
		l.must(errors.New("a rewritten file did not fail the run"))
	}
	l.onChange = "replace"
	l.writeRow()
	l.settleOrRecover()
	l.onChange = "fail"
	l.writeRow()
	// Once the file moves too, nothing tells an older bronze that its rows are those of a file that was rewritten.
	delete(l.backups, "bronze")
}

func (l *life) editRule() {
	l.limit = 50 + l.random.IntN(50)
	l.tell("set the rule's limit to", l.limit, "and refresh")
	l.writeRow()
	l.must(l.sync(generic.SyncOptions{FullRefresh: true}))
	delete(l.backups, "silver") // its rows were judged by the old rule, which is no fault
}

var layers = []string{"bronze", "silver", "gold", "quarantine"}

func (l *life) backUp() {
	l.tell("back up")
	for _, layer := range layers {
		l.backups[layer] = copyOf(l.T, filepath.Join(l.dir, "lake", layer))
	}
}

func (l *life) restore() {
	layer := slices.Sorted(maps.Keys(l.backups))[l.random.IntN(len(l.backups))]
	l.tell("restore", layer)
	l.must(os.RemoveAll(filepath.Join(l.dir, "lake", layer)))
	l.must(os.CopyFS(filepath.Join(l.dir, "lake", layer), os.DirFS(l.backups[layer])))
	l.settleOrRecover()
}

// crash completes a cut record and moves a file, in a run whose storage stops at some write.
func (l *life) crash() {
	l.growWithAPause()
	l.move()
	last := int64(l.random.IntN(30))
	l.tell("crash after write", last)
	var written atomic.Int64
	_ = attempt(l.T, l.dir, Step{Args: []string{"sync"}}, wrapWith(func(writes bool, do func() error) error {
		if writes && written.Add(1) > last {
			return syscall.EIO
		}
		return do()
	}))
}

func (l *life) maintain() {
	l.settle()
	l.tell("maintain")
	w := open(l.T, l.dir, nil)
	defer w.Close()
	l.must(perform(l.Context(), w, Step{Args: []string{"maintain"}}))
}

func (l *life) sync(options generic.SyncOptions) error {
	w := open(l.T, l.dir, nil)
	defer w.Close()
	result, err := w.Sync(l.Context(), options)
	l.must(err)
	for _, flow := range result.Flows {
		if flow.Status != generic.OK {
			err = errors.Join(err, errors.New(flow.Target+": "+flow.Error))
		}
	}
	return err
}

func (l *life) settle() {
	l.tell("sync")
	l.must(l.sync(generic.SyncOptions{}))
	l.must(l.check())
}

func (l *life) settleOrRecover() {
	var err error
	remedies := []generic.SyncOptions{{}, {FullRefresh: true, AllowLoss: true}, {FullRefresh: true, Reread: true, AllowLoss: true}}
	for _, options := range remedies {
		err = l.sync(options)
		l.tell("sync, refresh", options.FullRefresh, "reread", options.Reread, "gives", err)
		if err == nil {
			err = l.check()
		}
		if err == nil {
			break
		}
	}
	l.must(err)
}

// check ends the test if a table differs from the model. Its error is that of a table which refuses to be read.
func (l *life) check() error {
	var rows []string
	for _, events := range l.files {
		for _, e := range events {
			rows = append(rows, fmt.Sprintf("(%d, %d, '%s', %d)", e.id, e.k, e.note, e.n))
		}
	}
	var checks []string
	for got, want := range map[string]string{
		"id, k, note, n FROM bronze.events":              "FROM model",
		"id, k, note, n FROM silver.events":              fmt.Sprint("FROM model WHERE n < ", l.limit),
		"id, k, note, n FROM quarantine.events":          fmt.Sprint("FROM model WHERE n >= ", l.limit),
		"k, total FROM gold.totals":                      fmt.Sprint("SELECT k, sum(n) FROM model WHERE n < ", l.limit, " GROUP BY k"),
		"k, n, __START_AT, __END_AT FROM silver.history": "SELECT k, n, id, lead(id) OVER (PARTITION BY k ORDER BY id) FROM model",
	} {
		const differ = "SELECT '%[1]s' WHERE EXISTS (SELECT %[1]s EXCEPT ALL (%[2]s)) OR EXISTS ((%[2]s) EXCEPT ALL SELECT %[1]s)"
		checks = append(checks, fmt.Sprintf(differ, got, want))
	}
	w := open(l.T, l.dir, nil)
	defer w.Close()
	env, _, err := w.Preview(l.Context())
	l.must(err)
	session := catalog.NewQuerySession(env)
	defer session.Close()
	text := "WITH model(id, k, note, n) AS (VALUES " + strings.Join(rows, ", ") + ") " + strings.Join(checks, " UNION ALL ")
	result, err := session.Prepare(l.Context(), text, catalog.AsOf{})
	if err != nil {
		return err
	}
	l.must(result.Each(l.Context(), func(row engine.Row) error { return errors.New("these differ from the model: " + row[0].String) }))
	return nil
}
