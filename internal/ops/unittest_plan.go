package ops

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"ingest/internal/engine/schema"
	"ingest/internal/fault"
	"ingest/internal/metadata"
	"ingest/internal/pipeline"
	"ingest/internal/pipeline/rules"
)

// fixture is a file that a test names. Its name is relative to the folder that was named, if one was.
type fixture struct{ path, name string }

// route finds the flows that lead from what a test gives to what it expects.
type route struct {
	given map[*pipeline.Node]bool
	// lacking holds, for each node that was looked at, a table that it needs and that nothing given leads to, or nil.
	lacking map[*pipeline.Node]*pipeline.Node
	taken   map[*pipeline.Flow]bool
}

// plan resolves a test's names and files, and chooses its flows.
func (t *unitTest) plan(g *pipeline.Graph, folders []string) {
	r := route{map[*pipeline.Node]bool{}, map[*pipeline.Node]*pipeline.Node{}, map[*pipeline.Flow]bool{}}
	for _, step := range t.steps {
		for i, given := range step.given {
			err := errors.Join(given.resolveGiven(g), given.findFiles(folders))
			if err == nil && slices.ContainsFunc(step.given[:i], func(other *testRows) bool { return other.table == given.table }) {
				err = fmt.Errorf("%s is given twice in one batch; keep one, or move one under `then`", given.table)
			}
			if err != nil {
				t.reject(given.place, "%v", err)
			}
			r.given[given.table.Node] = true
		}
	}
	if len(t.problems) > 0 {
		return
	}
	for _, step := range t.steps {
		for _, expected := range step.expect {
			if err := errors.Join(r.expect(g, expected), expected.findFiles(folders)); err != nil {
				t.reject(expected.place, "%v", err)
			}
		}
		for _, name := range step.fails {
			if err := r.expectStop(g, name); err != nil {
				t.reject(step.place, "fails: %v", err)
			}
		}
		if step.errorText != "" && !slices.ContainsFunc(t.steps, func(step testStep) bool { return len(step.expect) > 0 }) {
			r.takeAllDownstream(g)
		}
	}
	t.flows = g.Flows(func(f *pipeline.Flow) bool { return r.taken[f] })
}

// concerns reports whether a test runs a stream, or names it or one of its tables.
func (t *unitTest) concerns(stream string) bool {
	isOfStream := func(f *pipeline.Flow) bool { return strings.EqualFold(f.Name, stream) }
	names := func(rows *testRows) bool {
		return strings.EqualFold(rows.name, stream) || rows.table.Node != nil && slices.ContainsFunc(rows.table.Node.Flows, isOfStream)
	}
	return slices.ContainsFunc(t.flows, isOfStream) ||
		slices.ContainsFunc(t.steps, func(step testStep) bool { return slices.ContainsFunc(slices.Concat(step.given, step.expect), names) })
}

func (r *testRows) resolveGiven(g *pipeline.Graph) (err error) {
	r.table, err = findGiven(g, r.name)
	switch {
	case err != nil:
		return err
	case !r.table.Node.IsStored():
		return fmt.Errorf("%s is a view, which stores no rows; give the tables that it reads", r.name)
	case r.load() != nil && len(r.types)+len(r.keys) > 0:
		return errors.New("`schema` and `keys` describe a table in mid-graph; a source's records take those of their stream")
	case r.load() != nil && slices.ContainsFunc(r.rows, hasLoadColumn):
		return errors.New("a load sets _source_file and _ingested_at itself; name the file as in {rows: […], name: a.csv}, " +
			"and put later records under `then`")
	case r.load() != nil:
		return nil
	case r.fileName != "":
		return errors.New("`name` is for a source's file, and this is a table in mid-graph")
	}
	return r.checkMaps()
}

func hasLoadColumn(row metadata.Value) bool {
	return row.Index(schema.SourceFile) >= 0 || row.Index(schema.IngestedAt) >= 0
}

func (r *testRows) checkMaps() error {
	if i := slices.IndexFunc(r.rows, func(row metadata.Value) bool { return row.Kind != metadata.Map }); i >= 0 {
		return fmt.Errorf("a table's row is a map, such as {id: 1}, and line %d has %s", r.rows[i].At.Line, r.rows[i].Describe())
	}
	return nil
}

// findGiven returns the table with a name, or the one into which the records of the stream with that name go.
func findGiven(g *pipeline.Graph, name string) (pipeline.Table, error) {
	var entries []pipeline.Table
	for _, f := range g.Flows(func(f *pipeline.Flow) bool { return strings.EqualFold(f.Name, name) || strings.EqualFold(f.Step, name) }) {
		entry := f.From
		if f.Load != nil {
			entry = f.Node.Target()
		} else if entry.Node != nil && slices.ContainsFunc(entry.Node.Flows, func(feed *pipeline.Flow) bool { return feed.Stream == f.Stream }) {
			continue
		}
		if entry.Node != nil && !slices.Contains(entries, entry) {
			entries = append(entries, entry)
		}
	}
	switch len(entries) {
	case 0:
		return findTable(g, name, true)
	case 1:
		return entries[0], nil
	}
	return pipeline.Table{}, fmt.Errorf("the stream %s has several sources; give each of its tables, such as %s", name, entries[0])
}

func findTable(g *pipeline.Graph, name string, orStream bool) (pipeline.Table, error) {
	if table, found := g.Find(name); found {
		return table, nil
	}
	_, bare, _ := strings.Cut(name, ".")
	if err := cmp.Or(g.WhyInvalid(name), g.WhyInvalid(bare)); err != nil {
		return pipeline.Table{}, fmt.Errorf("its stream is invalid: %w", err)
	}
	known, what := g.TableNames(), "table"
	if orStream {
		what = "table, or stream with a source,"
		for _, f := range g.Flows(func(f *pipeline.Flow) bool { return f.Load != nil }) {
			known = append(known, f.Step)
		}
	}
	hint := g.DidYouMean(name, known)
	if strings.HasPrefix(name, "sink.") {
		hint = "; a test delivers to no sink, so name the table that it reads"
	}
	return pipeline.Table{}, fmt.Errorf("there is no %s named %q%s", what, name, hint)
}

// findFiles lists the files of the paths, each of which is a file, a folder or a pattern.
func (r *testRows) findFiles(folders []string) error {
	for _, written := range r.paths {
		before := len(r.files)
		for _, match := range matchesIn(folders, written) {
			if err := r.addFiles(match); err != nil {
				return err
			}
		}
		if len(r.files) == before {
			return fmt.Errorf("there is no file at %s; a path starts at the workspace's folder", written)
		}
	}
	if r.fileName != "" && len(r.files) > 1 {
		return fmt.Errorf("`name` is for one file, and there are %d", len(r.files))
	}
	return nil
}

// matchesIn returns what a path matches in the first folder where it matches anything.
func matchesIn(folders []string, written string) []string {
	for _, dir := range folders {
		path := written
		if !filepath.IsAbs(path) {
			path = filepath.Join(dir, path)
		}
		if _, err := os.Stat(path); err == nil {
			return []string{path}
		}
		if matches, _ := filepath.Glob(path); len(matches) > 0 { // a bad pattern matches nothing
			return matches
		}
	}
	return nil
}

func (r *testRows) addFiles(path string) error {
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return err
	case info.Mode().IsRegular():
		r.files = append(r.files, fixture{path, filepath.Base(path)})
		return nil
	}
	return fs.WalkDir(os.DirFS(path), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && !strings.HasPrefix(entry.Name(), ".") {
			r.files = append(r.files, fixture{filepath.Join(path, name), name})
		}
		return err
	})
}

func (r route) expect(g *pipeline.Graph, expected *testRows) (err error) {
	expected.table, err = findTable(g, expected.name, false)
	if err != nil {
		return err
	}
	if node := expected.table.Node; r.given[node] && node.Load() == nil {
		return fmt.Errorf("%s is given, so its flows do not run, and nothing would be tested; "+
			"give what it reads, or expect a table after it", node)
	}
	return errors.Join(r.take(expected.table.Node), expected.checkMaps())
}

// expectStop takes the flows that have a rule or a check of some name.
func (r route) expectStop(g *pipeline.Graph, name string) error {
	var known []string
	owners := g.Flows(func(f *pipeline.Flow) bool {
		stoppers := stoppersOf(f)
		known = append(known, stoppers...)
		return schema.HasName(stoppers, name)
	})
	slices.Sort(known)
	problem := fmt.Errorf("no rule or check with the action fail is named %q%s", name, fault.DidYouMean(name, slices.Compact(known)))
	found := false
	for _, f := range owners {
		if r.given[f.Node] && f.Load == nil {
			problem = fmt.Errorf("%s is given, so its rules and checks do not run; give what it reads", f.Node)
		} else if problem = r.takeStopper(f, name); problem == nil {
			found = true
		}
	}
	if found {
		return nil
	}
	return problem
}

// stoppersOf names the rules and checks that can stop a flow.
func stoppersOf(f *pipeline.Flow) (names []string) {
	for _, rule := range f.Rules().Expectations {
		if rule.Action == rules.Fail {
			names = append(names, rule.Name)
		}
	}
	for _, check := range f.Definition.Checks {
		if check.Action != rules.Warn {
			names = append(names, check.Name)
		}
	}
	return names
}

func (r route) takeAllDownstream(g *pipeline.Graph) {
	for _, f := range g.WithDownstream(g.Flows(func(f *pipeline.Flow) bool { return r.given[f.Node] })) {
		_ = r.take(f.Node) // one that needs more than is given is left out
	}
}

// take adds the flows that make a node from what is given. Of a table that several streams feed, some may be left out.
func (r route) take(node *pipeline.Node) error {
	lacking := r.lacks(node)
	switch {
	case lacking == node:
		return fmt.Errorf("nothing is given for %s; add it to `given`", node.Load().Step)
	case lacking != nil:
		return fmt.Errorf("%s needs rows from the stream %s; add that, or a table between the two, to `given`", node, lacking.Load().Step)
	}
	for _, f := range node.Flows {
		if r.taken[f] || r.given[node] && f.Load == nil || r.lacksFor(f) != nil {
			continue
		}
		r.taken[f] = true
		for _, read := range f.Reads {
			_ = r.take(read) // it lacks nothing
		}
		for _, check := range node.Checks {
			_ = r.takeReads(check) // without them the check fails, and says so
		}
	}
	return nil
}

// takeReads adds the flows that make the other tables which a check reads.
func (r route) takeReads(check *pipeline.Check) (problem error) {
	for _, read := range check.Reads {
		problem = cmp.Or(problem, r.take(read.Node))
	}
	return problem
}

// takeStopper adds the flows that a flow's rule or check needs. A check that lacked a table would fail on any rows.
func (r route) takeStopper(f *pipeline.Flow, name string) error {
	problem := r.take(f.Node)
	for _, check := range f.Checks {
		if strings.EqualFold(check.Name, name) {
			problem = cmp.Or(problem, r.takeReads(check))
		}
	}
	return problem
}

// lacks returns a bronze table that a node cannot do without, and for which nothing is given, or nil.
func (r route) lacks(node *pipeline.Node) *pipeline.Node {
	if lacking, seen := r.lacking[node]; seen || r.given[node] {
		return lacking
	}
	if node.Load() != nil {
		return node
	}
	r.lacking[node] = nil // the flows of a cycle report it themselves
	var lacking *pipeline.Node
	for _, f := range node.Flows {
		if lacking = r.lacksFor(f); lacking == nil {
			break
		}
	}
	r.lacking[node] = lacking
	return lacking
}

func (r route) lacksFor(f *pipeline.Flow) *pipeline.Node {
	for _, read := range f.Reads {
		if lacking := r.lacks(read); lacking != nil {
			return lacking
		}
	}
	return nil
}
