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
	"time"

	"ingest/generic"
	"ingest/internal/engine"
	"ingest/internal/lake/storage"
	"ingest/internal/ops"
	"ingest/internal/ops/catalog"
)

// retractable is a kind of stream, fed by the folders a and, if it has two, b.
type retractable struct {
	streams string
	// tables are compared with those of a fresh workspace. Each is a table or a query.
	tables []string
	// mayRebuild is set where a retraction cannot always be followed by difference.
	mayRebuild, hasTwo, snapshots bool
}

const (
	typed      = "schema: {n: bigint, k: bigint, v: bigint, seq: bigint, op: varchar}, options: {delimiter: \",\", header: true}"
	streamA    = "  - {name: a, source: a, " + typed + ", "
	streamB    = "  - {name: b, source: b, " + typed + ", "
	judged     = "expectations: [{name: some, expr: v > 0, action: quarantine}, {name: few, expr: v < 4, action: drop}]"
	changes    = "cdc_keys: [k], apply_as_deletes: op = 'd', except_columns: [op, n], " + judged
	summed     = ", gold: [{name: sums, sql: 'SELECT k, sum(v) AS v, count(*) AS n FROM silver.a GROUP BY k'}]}\n"
	setAside   = "SELECT n, _failed_rules, _raw, _source_file FROM quarantine.a"
	streaming  = "  - {template: streaming_table, "
	byArrival2 = "SELECT k, v, rank() OVER (PARTITION BY k ORDER BY __START_AT), __END_AT IS NULL FROM "
)

var retractables = map[string]retractable{
	"append": {
		streams: streamA + "filter: op <> 'd', columns: [k, v, 'now() AS seen'], " + judged + summed,
		tables:  []string{"SELECT k, v FROM silver.a", setAside, "gold.sums"},
	},
	"partitioned": {streams: streamA + "partition_by: [op], cluster_by: [v]" + summed, tables: []string{"silver.a", "gold.sums"}},
	"dedupe": {
		streams: streamA + "dedupe_keys: [k], columns: [k, v], " + judged + summed, tables: []string{"silver.a", setAside, "gold.sums"},
	},
	"scd1": {
		streams: streamA + changes + ", sequence_by: [seq], ignore_null_updates: true" + summed, tables: []string{"silver.a", "gold.sums"},
	},
	"scd2 with truncates": {
		streams: streamA + changes + ", sequence_by: [seq], scd_type: 2, apply_as_truncates: op = 't'" + summed,
		tables:  []string{"silver.a", setAside, "gold.sums"},
	},
	"scd2 by arrival": {
		streams: streamA + "cdc_keys: [k], scd_type: 2, columns: [k, v]}\n", tables: []string{byArrival2 + "silver.a"}, mayRebuild: true,
	},
	"scd2 with dedupe": {
		streams: streamA + changes + ", sequence_by: [seq, n], scd_type: 2, dedupe_keys: [k, v]}\n", tables: []string{"silver.a"},
	},
	"snapshots": {
		streams: streamA + "cdc_keys: [k], cdc_from: snapshots, scd_type: 2, columns: [k, v], " + judged + summed,
		tables:  []string{"silver.a", setAside, "gold.sums"}, snapshots: true, mayRebuild: true,
	},
	"shared append": {
		streams: streamA + "columns: [k, v], " + judged + "}\n" + streamB + "target: a, columns: [k, v], " + judged + "}\n",
		tables:  []string{"silver.a", setAside}, hasTwo: true,
	},
	"shared scd2": {
		streams: streamA + changes + ", sequence_by: [seq, n], scd_type: 2}\n" +
			streamB + "target: a, " + changes + ", sequence_by: [seq, n], scd_type: 2}\n",
		tables: []string{"silver.a", setAside}, hasTwo: true,
	},
	"streaming tables": {
		streams: streamA + judged + "}\n" +
			streaming + "name: twice, source: silver.a, sql: 'SELECT n, k, seq, unnest([v, v * 2]) AS v FROM silver.a', " + judged + "}\n" +
			streaming + "name: groups, source: silver.a, sql: 'SELECT k, max(v) AS v FROM silver.a GROUP BY k'}\n" +
			streaming + "name: history, source: silver.a, cdc_keys: [k], sequence_by: [seq, n], scd_type: 2}\n" +
			streaming + "name: inserts, source: silver.a, options: {on_change: skip}}\n",
		tables: []string{"silver.twice", "SELECT n, v FROM quarantine.twice", "silver.groups", "silver.history", "silver.inserts"},
	},
	"order further on": {
		streams: streamA + "columns: [k, v], dedupe_keys: [k, v]}\n" + streaming + "name: last, source: silver.a, cdc_keys: [k]}\n" +
			streaming + "name: first, source: silver.a, dedupe_keys: [k]}\n",
		tables: []string{"silver.a", "silver.last", "silver.first"}, mayRebuild: true,
	},
}

// modelRecord is a line of a file. One without an op is malformed.
type modelRecord struct {
	n, k, v, seq int
	op           string
}

func (r modelRecord) line() string {
	if r.op == "" {
		return fmt.Sprintf("%d,has,too,many,fields,here\n", r.n)
	}
	return fmt.Sprintf("%d,%d,%d,%d,%s\n", r.n, r.k, r.v, r.seq, r.op)
}

// model is a workspace, and the records that it should be made of.
type model struct {
	retractable
	t       *testing.T
	random  *rand.Rand
	dir     string
	files   map[string][]modelRecord
	records int
	story   []string
}

func newModel(t *testing.T, kind retractable, random *rand.Rand) *model {
	m := &model{retractable: kind, t: t, random: random, dir: t.TempDir(), files: map[string][]modelRecord{}}
	m.write(m.dir, "metadata.yaml", "streams:\n"+kind.streams)
	return m
}

func (m *model) must(err error) {
	m.t.Helper()
	if err != nil {
		m.t.Fatalf("%v\nafter:\n%s", err, strings.Join(m.story, "\n"))
	}
}

func (m *model) write(dir, name, text string) {
	m.must(os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o777))
	m.must(os.WriteFile(filepath.Join(dir, name), []byte(text), 0o666))
}

// save gives a file the time that its name says, which orders snapshots.
func (m *model) save(dir, name string) {
	text := "n,k,v,seq,op\n"
	for _, r := range m.files[name] {
		text += r.line()
	}
	m.write(dir, name, text)
	var number int64
	_, err := fmt.Sscanf(name[2:], "%d", &number)
	at := time.Unix(1_700_000_000+number, 0)
	m.must(errors.Join(err, os.Chtimes(filepath.Join(dir, name), at, at)))
}

// land adds a file. The first of a folder has a record that is never retracted, so that every table exists.
func (m *model) land(folder string) {
	name := fmt.Sprintf("%s/%04d.csv", folder, m.records)
	keys := m.random.Perm(5)
	for i := range 2 + m.random.IntN(4) {
		m.records++
		kinds := []string{"u", "u", "u", "u", "d", "t", ""}
		r := modelRecord{m.records, m.random.IntN(5), m.random.IntN(5), m.random.IntN(12), kinds[m.random.IntN(len(kinds))]}
		if m.snapshots {
			r.k = keys[i]
		}
		m.files[name] = append(m.files[name], r)
	}
	if slices.ContainsFunc(m.files[name], func(r modelRecord) bool { return r.op == "" }) { // a file of nothing else is refused
		m.files[name] = append(m.files[name], modelRecord{-m.records, 8, 1, m.records, "u"})
	}
	if _, err := os.Stat(filepath.Join(m.dir, folder)); err != nil {
		m.files[name] = []modelRecord{{-m.records, 9, 1, 0, "u"}}
	}
	m.story = append(m.story, fmt.Sprint("land ", name, m.files[name]))
	m.save(m.dir, name)
}

func (m *model) folder() string {
	if m.hasTwo && m.random.IntN(2) == 0 {
		return "b"
	}
	return "a"
}

// sync fails if a flow does, or if a table is rebuilt that need not be.
func (m *model) sync(w *generic.Workspace, options generic.SyncOptions) error {
	m.story = append(m.story, fmt.Sprintf("sync, reread %v", options.Reread))
	result, err := w.Sync(m.t.Context(), options)
	if err != nil {
		return err
	}
	for _, flow := range result.Flows {
		if flow.Status != generic.OK {
			err = errors.Join(err, errors.New(flow.Target+": "+flow.Error))
		}
		if strings.Contains(flow.Reason, "taken back, and") && !m.mayRebuild {
			err = errors.Join(err, errors.New(flow.Target+" was rebuilt: "+flow.Reason))
		}
	}
	return err
}

// pick chooses a retraction of loaded records, and takes them out of the model. It reports whether it has any.
func (m *model) pick() (r ops.Retraction, matches bool) {
	names := slices.Sorted(maps.Keys(m.files))
	name := names[m.random.IntN(len(names))]
	r = ops.Retraction{Name: name[:1], Actor: "ann"}
	var isPicked func(file string, of modelRecord) bool
	switch value := m.random.IntN(5); {
	case m.files[name][0].n > 0 && m.random.IntN(2) == 0:
		r.Files, isPicked = []string{name}, func(file string, _ modelRecord) bool { return file == name }
	case m.random.IntN(2) == 0:
		r.Where, isPicked = fmt.Sprint("k = ", value), func(_ string, of modelRecord) bool { return of.op != "" && of.k == value }
	default:
		r.Where, isPicked = fmt.Sprint("n > 0 AND n % 5 = ", value), func(_ string, of modelRecord) bool {
			return of.op != "" && of.n > 0 && of.n%5 == value
		}
	}
	for _, file := range names {
		left := slices.DeleteFunc(slices.Clone(m.files[file]), func(of modelRecord) bool { return file[0] == name[0] && isPicked(file, of) })
		matches = matches || len(left) < len(m.files[file])
		if m.files[file] = left; len(left) == 0 {
			delete(m.files, file)
		}
	}
	m.story = append(m.story, fmt.Sprint("retract ", r.Name, r.Files, r.Where))
	return r, matches
}

func (m *model) retract(w *generic.Workspace, r ops.Retraction) error {
	env, _, err := w.Preview(m.t.Context())
	if err == nil {
		_, err = ops.Retract(m.t.Context(), w, env, r)
	}
	return err
}

// contents returns the rows of the tables, after verifying the lake.
func (m *model) contents(w *generic.Workspace) (rows []string) {
	ctx := m.t.Context()
	env, _, err := w.Preview(ctx)
	m.must(err)
	groups, err := ops.Groups(ctx, env, nil)
	m.must(err)
	for _, group := range groups {
		for _, problem := range ops.Verify(ctx, env, group, false).Problems {
			m.must(errors.New(group.String() + ": " + problem))
		}
	}
	session := catalog.NewQuerySession(env)
	defer session.Close()
	for _, table := range append([]string{"SELECT n FROM bronze.a"}, m.tables...) {
		if !strings.HasPrefix(table, "SELECT") {
			table = "FROM " + table
		}
		result, err := session.Prepare(ctx, "SELECT CAST(found AS VARCHAR) FROM ("+table+") AS found ORDER BY 1", catalog.AsOf{})
		m.must(err)
		m.must(result.Each(ctx, func(row engine.Row) error {
			rows = append(rows, table+": "+row[0].String)
			return nil
		}))
	}
	return rows
}

// expected returns the contents of a workspace that has only ever had the records which are left.
func (m *model) expected() []string {
	dir := m.t.TempDir()
	m.write(dir, "metadata.yaml", "streams:\n"+m.streams)
	for name := range m.files {
		m.save(dir, name)
	}
	w := open(m.t, dir, nil)
	defer w.Close()
	m.must(m.sync(w, generic.SyncOptions{}))
	return m.contents(w)
}

func (m *model) check(w *generic.Workspace, want []string) {
	m.t.Helper()
	if got := m.contents(w); !slices.Equal(got, want) {
		m.must(fmt.Errorf("the tables have\n%s\nbut a fresh workspace has\n%s", strings.Join(got, "\n"), strings.Join(want, "\n")))
	}
}

// load brings bronze up to date, and leaves the other tables as they are.
func (m *model) load(w *generic.Workspace) {
	env, _, err := w.Preview(m.t.Context())
	m.must(err)
	groups, err := ops.Groups(m.t.Context(), env, []string{"silver.a"})
	m.must(err)
	unlock, err := w.LockAll(m.t.Context(), groups, false)
	m.must(err)
	defer unlock()
	m.story = append(m.story, "load")
	_, err = w.Sync(m.t.Context(), generic.SyncOptions{})
	m.must(err)
}

func (m *model) begin() *generic.Workspace {
	m.land("a")
	if m.hasTwo {
		m.land("b")
	}
	m.land(m.folder())
	m.land(m.folder())
	w := open(m.t, m.dir, nil)
	m.must(m.sync(w, generic.SyncOptions{}))
	return w
}

func (m *model) live(rounds int) {
	w := m.begin()
	defer w.Close()
	for round := range rounds {
		for range 1 + m.random.IntN(3) {
			if m.random.IntN(3) > 0 {
				m.land(m.folder())
				m.load(w)
			}
			r, matches := m.pick()
			if err := m.retract(w, r); matches || !errors.Is(err, ops.ErrNoMatch) {
				m.must(err)
			}
		}
		m.land(m.folder())
		m.must(m.sync(w, generic.SyncOptions{}))
		if round == rounds-1 || Thorough() {
			m.check(w, m.expected())
		} else if m.random.IntN(2) == 0 {
			m.story = append(m.story, "maintain")
			m.must(perform(m.t.Context(), w, Step{Args: []string{"maintain"}}))
		}
	}
	if Thorough() || m.random.IntN(4) == 0 {
		m.must(m.sync(w, generic.SyncOptions{FullRefresh: true, Reread: true, AllowLoss: true}))
		m.check(w, m.expected())
	}
}

func TestRetractionsLeaveWhatAFreshWorkspaceWouldHave(t *testing.T) {
	rounds := 2
	if Thorough() {
		rounds = 5
	}
	for name, kind := range retractables {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			newModel(t, kind, Random(t)).live(rounds)
		})
	}
}

// A process that is killed does nothing more, so every operation from the Nth on fails.
func TestARetractionAndItsSyncMayBeKilledAtAnyOperation(t *testing.T) {
	t.Parallel()
	m := newModel(t, retractables["scd2 with truncates"], Random(t))
	m.must(m.begin().Close())
	r, matches := m.pick()
	for !matches {
		r, matches = m.pick()
	}
	want := m.expected()
	first, stride := Stride(t, faultDistance)
	for n, isKilled := int64(first), true; isKilled; n += int64(stride) {
		var seen atomic.Int64
		dir := copyOf(t, m.dir)
		w := open(t, dir, func(store storage.Store) storage.Store {
			return faulty{store, func(_ bool, do func() error) error {
				if seen.Add(1) > n {
					return syscall.EIO
				}
				return do()
			}}
		})
		wasDone := m.retract(w, r) == nil
		_ = m.sync(w, generic.SyncOptions{})
		m.must(w.Close())
		isKilled, m.story = seen.Load() > n, []string{fmt.Sprint("a kill at operation ", n)}
		w = open(t, dir, nil)
		if err := m.retract(w, r); !errors.Is(err, ops.ErrNoMatch) && (wasDone || err != nil) {
			m.must(fmt.Errorf("the retraction, run again, gave: %w", err))
		}
		m.must(m.sync(w, generic.SyncOptions{}))
		m.check(w, want)
		m.must(errors.Join(w.Close(), os.RemoveAll(dir)))
	}
}
