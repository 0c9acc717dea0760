package controltable

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"github.com/zeebo/xxh3"

	"ingest/internal/metadata"
)

// rawFile is a metadata file as it was read. Its name is relative to the workspace.
type rawFile struct {
	name string
	data []byte
	err  error
}

// readFiles returns the workspace's YAML and SQL in name order, and a hash of it all.
func readFiles(dir string) (files []rawFile, fingerprint string, err error) {
	names := []string{"metadata.yaml", "metadata.yml"}
	if info, err := os.Stat(filepath.Join(dir, "metadata")); err == nil && info.IsDir() {
		err := fs.WalkDir(os.DirFS(dir), "metadata", func(name string, entry fs.DirEntry, err error) error {
			switch extension := strings.ToLower(path.Ext(name)); {
			case err != nil:
				return err
			case strings.ContainsAny(entry.Name()[:1], ".~#"): // editors' and git's files
				if entry.IsDir() {
					return fs.SkipDir
				}
			case !entry.IsDir() && (extension == ".yaml" || extension == ".yml" || extension == ".sql"):
				names = append(names, name)
			}
			return nil
		})
		if err != nil {
			return nil, "", fmt.Errorf("list the YAML files: %w", err)
		}
	}
	hash := xxh3.New()
	for _, name := range names {
		full := filepath.Join(dir, name)
		if _, err := os.Lstat(full); errors.Is(err, fs.ErrNotExist) {
			continue
		}
		data, err := readLimited(full)
		files = append(files, rawFile{name, data, err})
		fmt.Fprintf(hash, "%q %d %v\n", name, len(data), err)
		_, _ = hash.Write(data) // a hash takes everything
	}
	return files, fmt.Sprintf("%x", hash.Sum128().Bytes()), nil
}

func readLimited(path string) ([]byte, error) {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, errors.New("it is not a plain file")
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, metadata.MaxBytes+1))
}

// yamlFile is a parsed metadata file. It is refused if it has errors.
type yamlFile struct {
	checker
	rawFile
	rows []metadata.Value
	// shared is everything but the rows: vars, environments, templates, grants and settings.
	shared metadata.Value
	words  map[string]bool
	// needs has, by the key of each row of a .sql file, the files whose statements have a part in it.
	needs map[string][]*yamlFile
}

func (f *yamlFile) refused() bool { return len(f.errors) > 0 }

// mentions reports whether a refused file may hold a name, as far as its text can tell.
func (f *yamlFile) mentions(name string) bool {
	if f.words == nil {
		f.words = map[string]bool{}
		text := strings.ReplaceAll(string(f.data), "\x00", "") // in case it is UTF-16
		separators := " \t\r\n,{}:\"'#\ufeff\ufffd"
		if isSQLFile(f.name) {
			separators += "();.=`"
		}
		for word := range strings.FieldsFuncSeq(text, func(c rune) bool { return strings.ContainsRune(separators, c) }) {
			f.words[keyOf(word)] = true
		}
	}
	return f.words[keyOf(name)]
}

var sections = []string{"streams", "vars", "environments", "templates", "grants", testsSection}

func parseFile(name string, data []byte) *yamlFile {
	f := &yamlFile{rawFile: rawFile{name: name, data: data}, shared: metadata.Value{Kind: metadata.Map}}
	root, mistakes := metadata.ParseYAML(data)
	for _, mistake := range mistakes {
		f.fail("", mistake.At, "%s", mistake.Message)
	}
	if root.Kind != metadata.Map && root.Kind != metadata.Null {
		f.fail("", root.At, "want `streams:` with the list of rows beneath it, got %s", root.Describe())
		return f
	}
	for _, section := range root.Items {
		f.section(section)
	}
	return f
}

func (f *yamlFile) section(v metadata.Value) {
	setting := findField(settingFields, v.Key)
	switch {
	case strings.HasPrefix(v.Key, "x-"), strings.HasPrefix(v.Key, "_"), v.Key == "$schema":
		return
	case setting != nil:
		f.setting(setting, v.Key, v)
	case !slices.Contains(sections, v.Key):
		f.unknownSection(v)
		return
	case v.IsEmpty(), v.Key == testsSection:
		return
	case v.Key == "streams":
		f.streams(v)
		return
	case v.Key == "grants":
		f.grants(v)
	default:
		if v.Key == "templates" {
			v = byName(v)
		}
		f.definitions(v)
	}
	f.shared.Items = append(f.shared.Items, v)
}

func (f *yamlFile) unknownSection(v metadata.Value) {
	message := unknownKey(v.Key, append(fieldNames(settingFields), sections...))
	if findField(rowFields, v.Key) != nil && v.Key != "template" {
		message = fmt.Sprintf("%q belongs in a stream; indent it under `streams:`", v.Key)
	} else if !strings.HasSuffix(message, "?") {
		message += "; a key that only holds anchors starts with x-"
	}
	f.fail("", v.KeyAt, "%s", message)
}

// setting checks one as far as its file can. Variables and masked secrets are filled in later.
func (c *checker) setting(f *Field, path string, v metadata.Value) {
	v = (shaper{c, true}).value(f, path, v)
	if !v.IsEmpty() && !isDeferred(v) && !strings.Contains(v.Text, hidden) {
		c.text(f, path, v)
	}
}

// isMap reports whether v is a map or nothing, and fails if not.
func (c *checker) isMap(path string, v metadata.Value) bool {
	if v.Kind != metadata.Map && v.Kind != metadata.Null {
		c.fail(path, v.At, "want a map of names, got %s", v.Describe())
		return false
	}
	return true
}

func (c *checker) definitions(section metadata.Value) {
	if !c.isMap(section.Key, section) {
		return
	}
	for _, member := range section.Items {
		switch section.Key {
		case "templates":
			c.template(member)
		case "environments":
			c.environment(member)
		default:
			c.variable("vars", member)
		}
	}
}

func (c *checker) variable(path string, v metadata.Value) {
	if !variableName.MatchString(v.Key) {
		c.fail(path, v.KeyAt, "%q is not a variable's name; use letters, digits and _", v.Key)
	}
}

func (c *checker) environment(env metadata.Value) {
	path := "environments." + env.Key
	if !c.isMap(path, env) {
		return
	}
	for _, member := range env.Items {
		switch setting := findField(settingFields, member.Key); {
		case setting != nil:
			c.setting(setting, path+"."+member.Key, member)
		case member.Key == "vars":
			c.definitions(member)
		case slices.Contains(sections, member.Key), member.Key == "var", member.Key == "variables":
			c.fail(path, member.KeyAt, "an environment holds `vars` and settings, not %q", member.Key)
		default:
			c.variable(path, member)
		}
	}
}

func (c *checker) grants(list metadata.Value) (grants []Grant) {
	list = shaper{checker: c}.value(&Field{Type: Objects, Members: grantFields}, "grants", list)
	for i, item := range list.Items {
		var grant Grant
		path := "grants." + list.Step(i)
		c.decode(grantFields, path, item, reflect.ValueOf(&grant).Elem())
		if len(item.Without("principal", "role", "sources").Items) != 1 {
			c.fail(path, item.At, "a grant names exactly one of layer, pipeline and tag")
		}
		if len(grant.Sources) > 0 && grant.Pipeline == "" {
			c.fail(path, item.At, "sources goes with pipeline, to which the new streams are added")
		}
		for _, source := range grant.Sources {
			if _, err := ParsePlace(source); err != nil {
				c.fail(path+".sources", item.Get("sources").At, "%v", err)
			}
		}
		grants = append(grants, grant)
	}
	return grants
}

func (f *yamlFile) streams(list metadata.Value) {
	if list.Kind != metadata.List {
		f.fail("streams", list.At, "want a list of rows, each starting with `- name:`, got %s", list.Describe())
		return
	}
	lineOf := map[string]int{}
	for _, item := range flatten(list.Items) {
		name := item.Get("name")
		f.stream = strings.TrimSpace(name.Text)
		row := shaper{&f.checker, true}.object(rowFields, "", item)
		first, repeated := lineOf[keyOf(f.stream)]
		switch {
		case item.Kind != metadata.Map:
		case f.stream == "":
			f.fail("", item.At, "this stream has no name; add `name:`, or remove a stray -")
		case repeated:
			f.fail("name", name.At, "duplicate name: line %d has it too, and names ignore case; rename one", first)
		default:
			lineOf[keyOf(f.stream)] = name.At.Line
			name.Text = f.stream
			f.rows = append(f.rows, row.With("name", name))
		}
	}
	f.stream = ""
}

// checkValues adds the mistakes that would otherwise be found on load, which a refused file never reaches.
func (f *yamlFile) checkValues() {
	for _, row := range f.rows {
		c := checker{stream: row.Get("name").Text}
		c.row(row)
		for _, found := range withoutDeferred(c.errors, row) {
			// A key that is missing may be one that is already reported as misspelt.
			if !found.lacksKey {
				f.errors = append(f.errors, found)
			}
		}
	}
}

// withoutDeferred drops the findings about fields that have variables in them.
func withoutDeferred(findings []finding, row metadata.Value) []finding {
	return slices.DeleteFunc(findings, func(found finding) bool {
		field, _, _ := strings.Cut(found.path, ".")
		return field != "name" && hasReference(row.Get(field)) ||
			strings.HasPrefix(field, "track_") && hasReference(row.Get("scd_type"))
	})
}

// placesOf returns, as JSON, the line and column of each path in a row.
func placesOf(row metadata.Value) string {
	places := map[string][2]int{}
	var visit func(path string, v metadata.Value)
	visit = func(path string, v metadata.Value) {
		at := v.KeyAt
		if at.Line == 0 || path == "" {
			at = v.At
		}
		places[path] = [2]int{at.Line, at.Column}
		for i, item := range v.Items {
			if v.IsScalar() { // the names in SQL from a .sql file
				visit(path+".@"+item.Key, item)
			} else {
				visit(metadata.Path(path, v.Step(i)), item)
			}
		}
	}
	visit("", row)
	text, _ := json.Marshal(places) // numbers always encode
	return string(text)
}
