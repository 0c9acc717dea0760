package controltable

import (
	"encoding/json"
	"maps"
	"slices"

	"ingest/internal/metadata"
)

// Definitions are what YAML declares besides rows. All files share them.

// definitions returns those of all files as one.
func (s *state) definitions() metadata.Value {
	file := metadata.Value{Kind: metadata.Map}
	_, parts := s.sharedByFile()
	for _, part := range parts {
		for _, section := range part.Items {
			file = file.With(section.Key, joinSections(section.Key, file.Get(section.Key), section))
		}
	}
	return file
}

// joinSections adds one file's section to another's. Where both define a name, they agree.
func joinSections(key string, first, second metadata.Value) metadata.Value {
	switch {
	case key == "grants":
		return metadata.Value{Kind: metadata.List, Items: flatten(append(slices.Clip(first.Items), second))}
	case first.Kind != metadata.Map:
		return second
	}
	for _, member := range second.Items {
		first = first.With(member.Key, joinSections("", first.Get(member.Key), member))
	}
	return first
}

// definitionsOf lists what a file defines besides rows and grants, by path.
func definitionsOf(shared metadata.Value) map[string]metadata.Value {
	found := map[string]metadata.Value{}
	for _, section := range shared.Items {
		for _, member := range section.Items {
			switch path := section.Key + "." + member.Key; section.Key {
			case "environments":
				for _, item := range slices.Concat(member.Without("vars").Items, member.Get("vars").Items) {
					found[path+"."+item.Key] = item
				}
			case "vars", "templates":
				found[path] = member
			}
		}
		if section.IsScalar() {
			found[section.Key] = section
		}
	}
	return found
}

// refuseRepeatedDefinitions refuses each file that gives another file's variable, template or setting
// a different value. A definition that is already applied wins.
func (m *merger) refuseRepeatedDefinitions() {
	type definition struct{ file, json string }
	first := map[string]definition{}
	for _, applied := range []bool{true, false} {
		for _, file := range m.files {
			stored, _ := metadata.ParseJSON(m.shared[file.name]) // null for a new file
			before := definitionsOf(stored)
			for path, v := range definitionsOf(file.shared) {
				text := string(v.JSON())
				if (text == string(before[path].JSON())) != applied {
					continue
				}
				if other, repeated := first[path]; !repeated {
					first[path] = definition{file.name, text}
				} else if other.json != text && other.file != file.name {
					file.fail(path, v.KeyAt, "%s gives this another value; keep one", other.file)
				}
			}
		}
	}
}

// define replaces a file's definitions. It keeps those that may have moved to a refused file,
// because forgetting one, such as `lake`, would send data elsewhere. A grant ends at once.
func (m *merger) define(file string, shared metadata.Value) {
	old, _ := metadata.ParseJSON(m.shared[file]) // null for a new file
	for _, section := range old.Without("grants").Items {
		if section.IsScalar() && shared.Index(section.Key) < 0 && m.mayHaveMoved(section.Key) {
			shared = shared.With(section.Key, section)
		}
		for _, member := range section.Items {
			if now := shared.Get(section.Key); now.Index(member.Key) < 0 && m.mayHaveMoved(member.Key) {
				shared = shared.With(section.Key, now.With(member.Key, member))
			}
		}
	}
	m.shared[file] = string(shared.JSON())
	if shared.IsEmpty() {
		delete(m.shared, file)
	}
}

func (m masker) definitionChanges(old, next *state) (found []Difference) {
	byPath := func(s *state) map[string]metadata.Value {
		all := s.definitions()
		paths := definitionsOf(all)
		paths["grants"] = all.Get("grants")
		return paths
	}
	shown := func(path string, v metadata.Value) json.RawMessage {
		if v.Kind == metadata.Null {
			return nil
		}
		return m.mask(path, v).JSON()
	}
	before, after := byPath(old), byPath(next)
	paths := slices.AppendSeq(slices.Collect(maps.Keys(before)), maps.Keys(after))
	slices.Sort(paths)
	for _, path := range slices.Compact(paths) {
		if was, is := before[path], after[path]; string(was.JSON()) != string(is.JSON()) {
			found = append(found, Difference{Field: path, Old: shown(path, was), New: shown(path, is)})
		}
	}
	return found
}
