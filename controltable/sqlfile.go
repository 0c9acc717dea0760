package controltable

import (
	"path"
	"slices"
	"strings"

	"ingest/internal/engine/sqlparse"
	"ingest/internal/fault"
	"ingest/internal/metadata"
)

// A .sql file's statements become rows as a YAML file has them, and go the same way from there.
// This file joins the statements of all files: a flow to its table, and a STREAM to the view that it names.

func isSQLFile(name string) bool { return strings.EqualFold(path.Ext(name), ".sql") }

// declared is a statement, and the file that has it.
type declared struct {
	*sqlparse.Declaration
	script *sqlparse.Script
	file   *yamlFile
	// pipeline is what the file's SET pipeline says.
	pipeline metadata.Value
}

func (d *declared) fail(at metadata.Position, format string, args ...any) {
	d.file.fail("", at, format, args...)
}

// layer is that of a table's name, and "" for a view or a flow.
func (d *declared) layer() string {
	switch {
	case d.Name.Layer != "":
		return d.Name.Layer
	case d.Kind == sqlparse.StreamingTable:
		return "silver"
	case d.Kind == sqlparse.MaterializedView:
		return "gold"
	}
	return ""
}

// checkAlone finds the mistakes of a table that only flows write, so that they refuse its file and not theirs.
func (d *declared) checkAlone() {
	b := &rowBuilder{declared: d, table: d, name: d.Name.Name}
	b.start("")
	b.clauses()
	b.properties()
	alone := yamlFile{}
	alone.rows = []metadata.Value{shaper{&alone.checker, true}.object(rowFields, "", b.row)}
	alone.checkValues()
	d.file.errors = append(d.file.errors, alone.errors...)
}

// linker has the statements of all files.
type linker struct {
	*merger
	// named has the tables and views, by keyOf their names without a layer.
	named map[string][]*declared
	// written has the tables that a flow writes.
	written map[*declared]bool
}

// readSQL gives each .sql file its rows and variables.
func (m *merger) readSQL() {
	var files []*yamlFile
	var texts [][]byte
	for _, file := range m.files {
		if isSQLFile(file.name) && file.err == nil {
			files, texts = append(files, file), append(texts, file.data)
		}
	}
	l := linker{m, map[string][]*declared{}, map[*declared]bool{}}
	var all []*declared
	for i, script := range sqlparse.ParseScripts(texts...) {
		for _, mistake := range script.Mistakes {
			files[i].fail("", mistake.At, "%s", mistake.Message)
		}
		pipeline := files[i].settings(script)
		for _, statement := range script.Declarations {
			all = append(all, &declared{statement, script, files[i], pipeline})
		}
	}
	for _, d := range all {
		l.declare(d)
		if !d.IsBroken && d.Query == nil {
			d.checkAlone()
		}
	}
	for _, d := range all {
		if !d.IsBroken && d.Query != nil {
			l.addRows(d)
		}
	}
	for _, d := range all {
		if d.Query == nil && !l.written[d] && !d.file.refused() && !m.mayHaveMoved(d.Name.Name) {
			m.Warnings = append(m.Warnings, Problem{
				Place:   placeInFile(d.file.name, d.Name.At),
				Message: "no flow writes the streaming table " + d.Name.String() + "; give it AS and a query, or a CREATE FLOW",
			})
		}
	}
	for _, file := range files {
		file.checkValues()
	}
}

// settings makes a variable of each SET but that of the pipeline, which it returns.
func (f *yamlFile) settings(script *sqlparse.Script) (pipeline metadata.Value) {
	var vars metadata.Value
	for _, v := range script.Settings {
		switch isPipeline := strings.EqualFold(v.Key, "pipeline"); {
		case isPipeline && !pipeline.IsEmpty(), vars.Index(v.Key) >= 0:
			f.fail("", v.KeyAt, "SET %s is given twice, and holds for the whole file; keep one", v.Key)
		case isPipeline:
			pipeline = v
		case !script.Uses(v.Key):
			f.fail("", v.KeyAt, "SET %s is not supported: SET gives the engine, the pipeline, or a variable that this file uses as ${%[1]s}", v.Key)
		default:
			f.variable("", v)
			vars = vars.With(v.Key, v)
		}
	}
	if !vars.IsEmpty() {
		f.shared = f.shared.With("vars", vars)
	}
	return pipeline
}

func (l *linker) declare(d *declared) {
	if d.Kind == sqlparse.NamedFlow {
		return
	}
	key := keyOf(d.Name.Name)
	for _, other := range l.named[key] {
		// Between files, statements that make rows are told apart as rows are, so that the one that had the name keeps it.
		isSame := other.layer() == d.layer() || other.Name.Layer == "" && d.Name.Layer == ""
		if !isSame || other.file != d.file && other.Query != nil && d.Query != nil {
			continue
		}
		first, second := other, d
		if l.origins[key].file == d.file.name && other.file != d.file {
			first, second = d, other
		}
		second.fail(second.Name.At, "duplicate name: %s has %s too, and names ignore case; rename one",
			placeInFile(first.file.name, first.Name.At), d.Name)
	}
	l.named[key] = append(l.named[key], d)
}

// find returns the statement that a name means, of one kind if there is a choice, or nil.
func (l *linker) find(name sqlparse.TableName, kind sqlparse.DeclarationKind) (found *declared) {
	rank := func(d *declared) (n int) {
		for _, isBetter := range []bool{d.Kind == kind, d.layer() == "silver", !d.file.refused()} {
			n *= 2
			if isBetter {
				n++
			}
		}
		return n
	}
	for _, d := range l.named[keyOf(name.Name)] {
		if (name.Layer == "" || name.Layer == d.layer()) && (found == nil || rank(d) > rank(found)) {
			found = d
		}
	}
	return found
}

// otherRow returns the row of a name that YAML has, or that was inserted into the table, or nil.
func (l *linker) otherRow(name string) cells {
	for _, file := range l.files {
		i := slices.IndexFunc(file.rows, func(row metadata.Value) bool { return keyOf(row.Get("name").Text) == keyOf(name) })
		if i >= 0 && !isSQLFile(file.name) && !file.refused() {
			return cellsOf(file.rows[i])
		}
	}
	was, known := l.origins[keyOf(name)]
	if file := l.file(was.file); !known || file != nil && file.refused() && !isSQLFile(was.file) {
		return l.rows[keyOf(name)]
	}
	return nil
}

// targetOf returns the table that a flow writes, or nil. One that YAML declares gives the flow only its name.
func (l *linker) targetOf(b *rowBuilder) *declared {
	name := b.Target
	table, row := l.find(name, sqlparse.StreamingTable), l.otherRow(name.Name)
	switch {
	case table != nil && table.Kind != sqlparse.StreamingTable:
		b.fail(name.At, "a flow writes a streaming table, and %s is a %s", name, table.Kind)
		return nil
	case table != nil:
		l.written[table], b.needs = true, append(b.needs, table.file)
		return table
	case row != nil:
		if row["target"] != "" && name.Layer == "" {
			name.Name = row["target"]
		}
		return &declared{Declaration: &sqlparse.Declaration{Name: name}, script: b.script, file: b.file}
	case !l.awaits(b, name.Name):
		var known []string
		for _, each := range l.named {
			known = append(known, each[0].Name.Name)
		}
		slices.Sort(known)
		b.fail(name.At, "there is no streaming table %s%s; declare it with CREATE STREAMING TABLE %[1]s;", name,
			strings.TrimSuffix(fault.DidYouMean(name.Name, known), "?"))
	}
	return nil
}

// awaits reports whether a name that no statement has may be in another file that is refused. The row then needs that file.
func (l *linker) awaits(b *rowBuilder, name string) bool {
	i := slices.IndexFunc(l.files, func(f *yamlFile) bool { return f != b.file && f.refused() && f.mentions(name) })
	if i >= 0 {
		b.needs = append(b.needs, l.files[i])
	}
	return i >= 0
}

// followViews goes from the name that a query reads, through the views that SQL declares, to a stored table.
func (l *linker) followViews(b *rowBuilder) (ok bool) {
	b.source, b.skipsChanges = b.Query.Source, b.Query.SkipsChanges
	for at, seen := b.source.At, map[*declared]bool{}; ; {
		view := l.find(b.source, sqlparse.NamedView)
		if view == nil && l.rows[keyOf(b.source.Name)]["template"] == "view" && l.otherRow(b.source.Name) == nil {
			return !l.awaits(b, b.source.Name)
		}
		if view == nil || view.Kind != sqlparse.NamedView || seen[view] {
			b.source.At = at
			return true
		}
		seen[view], b.needs, b.readsView = true, append(b.needs, view.file), true
		if view.IsBroken {
			return false
		}
		reader := view.Query.Reader
		if b.Query.Streams && !view.Query.Streams && (reader == nil || !reader.Streams) {
			b.fail(at, "the view %s has no new rows of its own; write STREAM before the table that it reads", view.Name)
			return false
		}
		b.source, b.skipsChanges = view.Query.Source, b.skipsChanges || view.Query.SkipsChanges
		if reader != nil && !view.Query.Streams {
			b.source = sqlparse.TableName{Layer: "bronze", Name: view.Name.Name}
		}
	}
}

// rowName is the statement's name. A layer in it stays, where a table of another layer may have the same name.
func (l *linker) rowName(d *declared) string {
	name := d.Name.Name
	isShared := slices.ContainsFunc(l.named[keyOf(name)], func(other *declared) bool { return other.layer() != d.layer() })
	if row := l.otherRow(name); row != nil && row["template"] != "materialized_view" {
		isShared = true
	}
	if d.Name.Layer == "" || d.Kind == sqlparse.StreamingTable && d.Name.Layer == "silver" || d.Kind != sqlparse.StreamingTable && !isShared {
		return name
	}
	return d.Name.Layer + "_" + name
}

// addRows gives a statement's file its row, and one more for what its query only looks up outside the lake.
func (l *linker) addRows(d *declared) {
	b := &rowBuilder{declared: d, table: d, name: l.rowName(d)}
	if d.Kind == sqlparse.NamedFlow {
		b.table = l.targetOf(b)
	}
	var rows []metadata.Value
	isSound := b.table != nil && !b.table.IsBroken && (b.table.file == d.file || !b.table.file.refused())
	if isSound && (!b.isStreaming() || b.loadsItself() || l.followViews(b)) {
		rows = b.build()
	} else {
		// The name alone keeps the row as it was.
		named := func(name string) metadata.Value {
			return metadata.Value{At: d.Name.At}.With("name", textAt(d.Name.At, name))
		}
		rows = append(rows, named(b.name))
		if d.Query.Reader != nil && !b.loadsItself() {
			rows = append(rows, named(b.lookupName()))
		}
	}
	for _, row := range rows {
		name := row.Get("name")
		if d.file.needs == nil {
			d.file.needs = map[string][]*yamlFile{}
		}
		if _, repeated := d.file.needs[keyOf(name.Text)]; repeated {
			if d.Kind == sqlparse.NamedFlow || !d.file.refused() {
				d.fail(name.At, "duplicate name: two statements make a stream named %s; give each flow a name, with CREATE FLOW name AS", name.Text)
			}
			continue
		}
		d.file.needs[keyOf(name.Text)] = b.needs
		d.file.rows = append(d.file.rows, shaper{&d.file.checker, true}.object(rowFields, "", row))
	}
}

// isHeld reports whether a row is made in part from a file that is refused, and so stays as it was.
func (m *merger) isHeld(file *yamlFile, row metadata.Value) bool {
	name := row.Get("name")
	needs := file.needs[keyOf(name.Text)]
	i := slices.IndexFunc(needs, (*yamlFile).refused)
	if i >= 0 {
		m.Warnings = append(m.Warnings, Problem{
			Place: placeInFile(file.name, name.At), Stream: name.Text,
			Message: "is not applied while " + needs[i].name + " is refused, since it needs a table or a view from there",
		})
	}
	return i >= 0
}

func textAt(at metadata.Position, text string) metadata.Value {
	return metadata.Value{Kind: metadata.Text, Text: text, At: at}
}
