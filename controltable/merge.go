package controltable

import (
	"cmp"
	"maps"
	"slices"

	"ingest/internal/metadata"
)

// Report is what applying the YAML did, or would do.
type Report struct {
	Changes []Change `json:"changes"`
	// Definitions are the changes to settings, variables, environments, templates and grants.
	Definitions []Difference `json:"definitions,omitempty"`
	// Conflicts are fields that both SQL and YAML changed. They stay as they were, and the rest of their rows is applied.
	Conflicts []Problem `json:"conflicts,omitempty"`
	// Disputes are the same conflicts, with both values, for Settle.
	Disputes []Dispute `json:"-"`
	// Refusals are mistakes that keep a whole file out. All that it declared stays as it was.
	Refusals []Problem `json:"refusals,omitempty"`
	Warnings []Problem `json:"warnings,omitempty"`
}

// OK reports whether all of the YAML is applied.
func (r Report) OK() bool { return len(r.Conflicts)+len(r.Refusals) == 0 }

// Change is one action on the control table.
type Change struct {
	Stream string `json:"stream"`
	// Action is insert, update, or disable for a row that has left the YAML.
	Action string       `json:"action"`
	File   string       `json:"file,omitempty"`
	Fields []Difference `json:"fields"`
}

// merger brings a state in line with the YAML. Each field is merged three ways: what the YAML said
// last time, what it says now, and what the table holds.
type merger struct {
	*state
	Report
	files  []*yamlFile
	force  bool
	masker masker
	// ruling settles one dispute.
	ruling *ruling
}

func merge(old *state, raw []rawFile, fingerprint string, force bool) (*state, Report) {
	return (&merger{force: force}).merge(old, raw, fingerprint)
}

func (m *merger) merge(old *state, raw []rawFile, fingerprint string) (*state, Report) {
	m.state = old.clone()
	if fingerprint == old.fingerprint && !m.force {
		m.warnOfDeleted()
		return m.state, m.Report
	}
	for _, file := range raw {
		parsed := &yamlFile{rawFile: file, shared: metadata.Value{Kind: metadata.Map}}
		if file.err != nil {
			parsed.fail("", metadata.Position{}, "cannot be read: %v", file.err)
		} else if !isSQLFile(file.name) {
			parsed = parseFile(file.name, file.data)
		}
		m.files = append(m.files, parsed)
	}
	m.readSQL()
	var written []metadata.Value
	for _, file := range m.files {
		written = append(append(written, file.shared), file.rows...)
	}
	m.masker = old.masker(written...)
	stored := old.definitions()
	for _, file := range m.files {
		file.shared = m.masker.unmask("", file.shared, stored)
	}
	m.refuseRepeatedRows()
	m.refuseRepeatedDefinitions()
	present := map[string]bool{}
	for name := range old.shared {
		if m.file(name) == nil {
			m.define(name, metadata.Value{Kind: metadata.Map})
		}
	}
	for _, file := range m.files {
		m.mergeFile(file, present)
	}
	for _, key := range slices.Sorted(maps.Keys(m.origins)) {
		if !present[key] {
			m.remove(key)
		}
	}
	m.Definitions = m.masker.definitionChanges(old, m.state)
	m.fingerprint = ""
	if m.OK() {
		m.fingerprint = fingerprint
	}
	return m.state, m.Report
}

const deletedBySQL = "was deleted from control.db and does not run; `ingest apply --force` puts it back"

// warnOfDeleted names the rows that the table has lost since the YAML was applied.
func (m *merger) warnOfDeleted() {
	for _, key := range slices.Sorted(maps.Keys(m.origins)) {
		if was := m.origins[key]; !was.removed && m.rows[key] == nil {
			m.Warnings = append(m.Warnings, Problem{Place: was.file, Stream: was.name, Message: deletedBySQL})
		}
	}
}

func (m *merger) file(name string) *yamlFile {
	if i := slices.IndexFunc(m.files, func(f *yamlFile) bool { return f.name == name }); i >= 0 {
		return m.files[i]
	}
	return nil
}

// mayHaveMoved reports whether something that has left its file may now be in one that is refused.
func (m *merger) mayHaveMoved(name string) bool {
	return slices.ContainsFunc(m.files, func(f *yamlFile) bool { return f.refused() && f.mentions(name) })
}

// refuseRepeatedRows refuses each file that repeats a row of another. The file that had it first keeps it.
func (m *merger) refuseRepeatedRows() {
	places := map[string]string{}
	for _, owned := range []bool{true, false} {
		for _, file := range m.files {
			for _, row := range file.rows {
				name := row.Get("name")
				key := keyOf(name.Text)
				if (m.origins[key].file == file.name) != owned {
					continue
				}
				if first, repeated := places[key]; repeated {
					message := "duplicate name: " + first + " has it too, and names ignore case; rename one"
					file.errors = append(file.errors, finding{name.Text, "name", message, name.At, false})
				} else {
					places[key] = placeInFile(file.name, name.At)
				}
			}
		}
	}
}

func (m *merger) mergeFile(file *yamlFile, present map[string]bool) {
	if file.refused() {
		file.checkValues()
		m.Refusals = append(m.Refusals, inFile(file.name, file.errors)...)
		return
	}
	if len(file.data) == 0 && m.shared[file.name] != "" {
		// An editor or a > may be half-way through writing it. Forgetting `lake` would send data elsewhere.
		kept, _ := metadata.ParseJSON(m.shared[file.name]) // written by Value.JSON
		m.define(file.name, kept.Without("grants"))
		if m.shared[file.name] != "" {
			m.Warnings = append(m.Warnings, Problem{
				Place:   file.name,
				Message: "the file is empty, so its last variables, templates and settings are kept; delete it to drop them",
			})
		}
		return
	}
	m.define(file.name, file.shared)
	m.Warnings = append(m.Warnings, m.masker.passwordsIn(file)...)
	for _, row := range file.rows {
		present[keyOf(row.Get("name").Text)] = true
		if !m.isHeld(file, row) {
			m.mergeRow(file.name, row)
		}
	}
}

// change replaces a row and reports it. The action, unless given, is insert or update.
func (m *merger) change(key string, next cells, file, action string) {
	current := m.rows[key]
	if next == nil || maps.Equal(current, next) {
		return
	}
	if current == nil {
		action = "insert"
	}
	m.rows[key] = next
	m.Changes = append(m.Changes, Change{next["name"], cmp.Or(action, "update"), file, m.masker.differences(current, next)})
}

// remove disables a row that has left the YAML. It may instead have moved to a file that is refused.
func (m *merger) remove(key string) {
	was, current := m.origins[key], m.rows[key]
	if own := m.file(was.file); own != nil && own.refused() {
		return
	}
	if current == nil {
		delete(m.origins, key)
		return
	}
	if was.removed || m.mayHaveMoved(was.name) {
		return
	}
	was.removed = true
	if enabled, ok := metadata.String(current["enabled"]).Truth(); enabled || !ok {
		// As if the YAML had said so: the row's return is then a change like any other.
		was.cells = parseCells(was.cells).with("enabled", "0").json()
		m.change(key, current.with("enabled", "0"), was.file, "disable")
	}
	m.origins[key] = was
}
