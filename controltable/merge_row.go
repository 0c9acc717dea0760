package controltable

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"ingest/internal/metadata"
)

// rowMerge merges one row three ways.
type rowMerge struct {
	*merger
	file string
	row  metadata.Value
	// written is what the file says, base what it said last time, and current what the table holds.
	written, base, current cells
}

func (m *merger) mergeRow(file string, row metadata.Value) {
	r := rowMerge{merger: m, file: file, row: row, written: cellsOf(row)}
	name, key := r.written["name"], keyOf(r.written["name"])
	r.current = m.rows[key]
	was, known := m.origins[key]
	for name, cell := range r.written {
		r.written[name] = m.masker.unmasked(findField(rowFields, name), cell, r.current[name])
	}
	r.base = was.said(r.written, r.current)
	// A part that is in conflict keeps its base, so that the next merge finds the conflict again.
	next, base, isMerged := r.written, r.written, true
	switch {
	case r.current != nil && known:
		next, base = r.mergeFields()
	case r.current != nil:
		next, isMerged = r.takeOver()
	case !known || was.removed || m.force:
	case len(m.masker.differences(r.base, r.written)) == 0:
		m.Warnings = append(m.Warnings, r.problem("", deletedBySQL))
		next = nil
	default:
		next, isMerged = r.putBack()
	}
	if isMerged {
		m.origins[key] = origin{name, file, base.json(), placesOf(row), false}
		m.change(key, next, file, "")
	} else if known {
		m.origins[key] = origin{was.name, file, was.cells, placesOf(row), was.removed}
	}
}

func (r rowMerge) problem(field, message string) Problem {
	if isSQLFile(r.file) {
		message = strings.ReplaceAll(message, "the YAML", "the file")
	}
	return Problem{placeInFile(r.file, positionAt(r.row, field)), r.written["name"], field, message}
}

// dispute returns the side that wins. If none does yet, it reports the dispute and its problems.
func (r rowMerge) dispute(d Dispute, problems ...Problem) Side {
	d.Stream, d.Place = r.written["name"], problems[0].Place
	switch {
	case r.force:
		return FileSide
	case r.ruling != nil && r.ruling.id == d.ID():
		r.ruling.isUsed = true
		return r.ruling.side
	}
	r.Disputes, r.Conflicts = append(r.Disputes, d), append(r.Conflicts, problems...)
	return ""
}

// disputeOver is dispute for a field, or for one item of it.
func (r rowMerge) disputeOver(field, item string, stored, written metadata.Value) Side {
	d, what := Dispute{Field: field, Item: item, Stored: jsonOrNil(stored), Written: jsonOrNil(written)}, "this"
	if item != "" {
		what = item
	}
	return r.dispute(d, r.problem(field, conflictMessage(what+" was also changed in control.db", d.Stored, d.Written)))
}

func jsonOrNil(v metadata.Value) json.RawMessage {
	if v.IsEmpty() {
		return nil
	}
	return v.JSON()
}

func conflictMessage(cause string, stored, written json.RawMessage) string {
	show := func(value json.RawMessage) string {
		if value == nil {
			return "nothing"
		}
		return fmt.Sprintf("%.200s", value)
	}
	return fmt.Sprintf("conflict: %s, which has %s where the YAML has %s; "+
		"`ingest apply --force` takes the YAML's, or settle it in the workbench, or make the two agree", cause, show(stored), show(written))
}

// takeOver merges a row that was inserted directly. With no base to go by, the two must agree as a whole.
func (r rowMerge) takeOver() (next cells, isMerged bool) {
	var problems []Problem
	next = r.current
	stored, written := Fields{}, Fields{}
	for _, d := range r.masker.differences(r.current, r.written) {
		next, stored[d.Field], written[d.Field] = next.with(d.Field, r.written[d.Field]), d.Old, d.New
		message := conflictMessage("this belongs to a row that was inserted into control.db directly", d.Old, d.New)
		problems = append(problems, r.problem(d.Field, message))
	}
	if problems == nil {
		return next, true
	}
	var d Dispute
	d.Stored, _ = json.Marshal(stored) // each value is JSON
	d.Written, _ = json.Marshal(written)
	side := r.dispute(d, problems...)
	if side == StoredSide {
		next = r.current
	}
	return next, side != ""
}

// putBack merges a row that was deleted from the table, and that the file has changed since.
func (r rowMerge) putBack() (next cells, isMerged bool) {
	side := r.dispute(Dispute{Written: r.masker.shown(r.written).JSON()}, r.problem("",
		"conflict: the YAML changes a row that was deleted from control.db; `ingest apply --force` puts it back, or remove it from the YAML"))
	if side == FileSide {
		next = r.written
	}
	return next, side != ""
}

func (r rowMerge) mergeFields() (next, base cells) {
	next, base = r.current, r.written
	for i := range rowFields {
		f := &rowFields[i]
		written, stored, old := r.written[f.Name], r.current[f.Name], r.base[f.Name]
		if sameCell(f, written, stored) || sameCell(f, written, old) {
			continue
		}
		if !sameCell(f, stored, old) {
			stored, old = r.mergeCell(f, old, stored, written)
			base, written = base.with(f.Name, old), stored
		}
		next = next.with(f.Name, written)
	}
	return next, base
}

// mergeCell merges a field that both sides changed, and returns its cell and its next base.
func (r rowMerge) mergeCell(f *Field, old, stored, written string) (next, base string) {
	if lists, ok := namedLists(f, old, stored, written); ok {
		return r.mergeItems(f, lists[0], lists[1], lists[2])
	}
	switch r.disputeOver(f.Name, "", r.masker.shownCell(f, stored), r.masker.shownCell(f, written)) {
	case FileSide:
		return written, written
	case StoredSide:
		return stored, written
	default:
		return stored, old
	}
}

// namedLists reads some cells as maps of their items by name. It fails if one is not a list of items with distinct names.
func namedLists(f *Field, texts ...string) (lists []metadata.Value, ok bool) {
	if f.Type != Objects {
		return nil, false
	}
	for _, cell := range texts {
		var c checker
		list, err := cellValue(f, cell)
		list = shaper{&c, true}.value(f, f.Name, list)
		if err != nil || c.errors != nil || !list.IsEmpty() && list.Kind != metadata.List {
			return nil, false
		}
		byName := metadata.Value{Kind: metadata.Map}
		for _, item := range list.Items {
			name := keyOf(item.Get("name").Text)
			if name == "" || byName.Index(name) >= 0 {
				return nil, false
			}
			byName = byName.With(name, item)
		}
		lists = append(lists, byName)
	}
	return lists, true
}

// mergeItems merges rules, checks or gold views by name. The file's come first.
func (r rowMerge) mergeItems(f *Field, old, stored, written metadata.Value) (next, base string) {
	same := func(a, b metadata.Value) bool { return sameValue(f, itemList(a), itemList(b)) }
	var kept, bases []metadata.Value
	for _, name := range slices.Concat(written.Keys(), stored.Without(written.Keys()...).Keys()) {
		was, item, said := old.Get(name), stored.Get(name), written.Get(name)
		switch {
		case same(said, item), same(said, was):
		case same(item, was):
			item = said
		default:
			switch r.disputeOver(f.Name, name, item, said) {
			case FileSide:
				item = said
			case StoredSide:
			default:
				said = was
			}
		}
		kept, bases = append(kept, item), append(bases, said)
	}
	return string(jsonOrNil(itemList(kept...))), string(jsonOrNil(itemList(bases...)))
}

// itemList leaves out the items that are not there.
func itemList(items ...metadata.Value) metadata.Value {
	return metadata.Value{Kind: metadata.List, Items: slices.DeleteFunc(items, metadata.Value.IsEmpty)}
}
