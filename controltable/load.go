package controltable

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"ingest/internal/fault"
	"ingest/internal/metadata"
	"ingest/internal/metadata/controldb"
)

// ErrUnknownEnvironment is returned for an environment that no file declares.
var ErrUnknownEnvironment = errors.New("unknown environment")

// Metadata is the control table as one environment sees it.
type Metadata struct {
	// Environment is its name, or empty for none.
	Environment string
	// Streams are in name order, and include the disabled and the invalid.
	Streams   []Stream
	Settings  Settings
	Templates map[string]Template
	Grants    []Grant
	// Problems are those of the settings. Nothing should run while there is one.
	Problems []Problem
}

// Settings apply to the whole workspace. They may refer to secrets.
type Settings struct {
	Lake        string `json:"lake,omitempty"`
	Spark       string `json:"spark,omitempty"`
	SparkShared string `json:"spark_shared,omitempty"`
	Webhook     string `json:"webhook,omitempty"`
	OpenLineage string `json:"openlineage,omitempty"`
}

// Grant gives a principal the tables of one layer, pipeline or tag.
type Grant struct {
	Principal string `json:"principal"`
	Role      string `json:"role,omitempty"`
	Layer     string `json:"layer,omitempty"`
	Pipeline  string `json:"pipeline,omitempty"`
	Tag       string `json:"tag,omitempty"`
	// Sources are the places from which the grant's stewards may add streams to its pipeline.
	Sources []string `json:"sources,omitempty"`
}

// Stream is a loaded row. Its variables are filled in, and Template, Pipeline and Enabled are always set.
type Stream struct {
	Row
	// File is the YAML file that declares the row, if one does.
	File string
	// Problems make the row invalid.
	Problems []Problem
	Warnings []Problem

	stored cells
	origin origin
	masker masker
}

// Find returns the stream with a name, ignoring case, or nil.
func (m *Metadata) Find(name string) *Stream {
	if i := slices.IndexFunc(m.Streams, func(s Stream) bool { return strings.EqualFold(s.Name, name) }); i >= 0 {
		return &m.Streams[i]
	}
	return nil
}

// Written returns the row as it is stored: variables unresolved, passwords masked.
func (s Stream) Written() Fields { return s.masker.fields(s.stored) }

// Locate returns where a field was written: "metadata.yaml:12:5", or "control.db, row users".
// The field is a dotted path such as expectations.0.expr, or "" for the row itself.
func (s Stream) Locate(field string) string { return s.locate(field, "") }

// blamedName finds the table, column or function that a message about SQL speaks of. A .sql file records where each name stands.
var blamedName = regexp.MustCompile(`(?:"|\x60|with name | reads (?:\w+\.)?|column named )([\pL_][\pL\d_-]*)`)

func (s Stream) locate(field, message string) string {
	field = strings.NewReplacer("[", ".", "]", "").Replace(field)
	column, _, _ := strings.Cut(field, ".")
	if f := findField(rowFields, column); s.File == "" || f != nil && !sameCell(f, s.stored[column], s.origin.said(s.stored)[column]) {
		return placeInTable(s.Name)
	}
	var places map[string][2]int
	_ = json.Unmarshal([]byte(s.origin.places), &places) // written by placesOf
	for _, found := range blamedName.FindAllStringSubmatch(message, -1) {
		if path := field + ".@" + strings.ToLower(found[1]); places[path][0] > 0 {
			field = path
			break
		}
	}
	for field != "" && places[field][0] == 0 {
		field = field[:max(strings.LastIndexByte(field, '.'), 0)]
	}
	return placeInFile(s.File, metadata.Position{Line: places[field][0], Column: places[field][1]})
}

// Problem places a message about one of the stream's fields.
func (s Stream) Problem(field, message string) Problem {
	return Problem{s.locate(field, message), s.Name, field, message}
}

func (s *state) load(env string) (*Metadata, error) {
	m := &Metadata{Environment: env, Templates: map[string]Template{}}
	files, parts := s.sharedByFile()
	vars, settings, err := chooseEnvironment(parts, env)
	if err != nil {
		return nil, err
	}
	vars.masker = s.masker()
	var c checker
	settings = shaper{checker: &c}.object(settingFields, "", vars.resolve(&c, settings, nil))
	c.decode(settingFields, "", settings, reflect.ValueOf(&m.Settings).Elem())
	for _, found := range c.errors {
		m.Problems = append(m.Problems, Problem{Place: fileDefining(found.path, env, files, parts), Field: found.path, Message: found.message})
	}
	for _, part := range parts {
		// Both were checked when their file was applied.
		m.Grants = append(m.Grants, new(checker).grants(part.Get("grants"))...)
		for _, definition := range part.Get("templates").Items {
			m.Templates[definition.Key] = vars.inTemplate(new(checker).template(definition))
		}
	}
	m.Streams = make([]Stream, 0, len(s.rows))
	for _, key := range slices.Sorted(maps.Keys(s.rows)) {
		m.Streams = append(m.Streams, loadStream(s.rows[key], s.origins[key], vars))
	}
	for _, row := range s.twins {
		twin := loadStream(row, origin{}, vars)
		twin.Problems = append(twin.Problems, twin.Problem("name", "another stream has this name, ignoring case; rename one"))
		m.Streams = append(m.Streams, twin)
	}
	return m, nil
}

func fileDefining(setting, env string, files []string, parts []metadata.Value) string {
	for i, part := range parts {
		if part.Index(setting) >= 0 || part.Get("environments").Get(env).Index(setting) >= 0 {
			return files[i]
		}
	}
	return controldb.FileName
}

// chooseEnvironment lays an environment over the files' variables and settings.
func chooseEnvironment(parts []metadata.Value, env string) (*variables, metadata.Value, error) {
	vars := &variables{written: map[string]metadata.Value{}, resolved: map[string]metadata.Value{}, elsewhere: map[string]string{}}
	settings := metadata.Value{Kind: metadata.Map}
	var environments []metadata.Value
	for _, part := range parts {
		for _, v := range part.Get("vars").Items {
			vars.written[v.Key] = v
		}
		for _, setting := range part.Without(sections...).Items {
			settings = settings.With(setting.Key, setting)
		}
		environments = append(environments, part.Get("environments").Items...)
	}
	var names []string
	for _, environment := range environments {
		names = append(names, environment.Key)
		flat, nested := environment.Without("vars"), environment.Get("vars")
		for _, v := range slices.Concat(flat.Items, nested.Items) {
			_, isVariable := vars.written[v.Key]
			switch {
			case environment.Key != env:
				vars.elsewhere[v.Key] = environment.Key
			case findField(settingFields, v.Key) == nil || flat.Index(v.Key) < 0:
				vars.written[v.Key] = v
			case isVariable && nested.Index(v.Key) < 0:
				vars.written[v.Key] = v
				fallthrough
			default:
				settings = settings.With(v.Key, flat.Get(v.Key))
			}
		}
	}
	if env != "" && !slices.Contains(names, env) {
		return nil, settings, fmt.Errorf("%w %q%s", ErrUnknownEnvironment, env,
			cmp.Or(fault.DidYouMean(env, names), "; declare it under `environments` in metadata.yaml"))
	}
	return vars, settings, nil
}

// inTemplate fills in a template's variables, and leaves every other reference for its expansion.
func (vars *variables) inTemplate(t Template) Template {
	leave := func(name string) bool {
		_, err := vars.lookup(name)
		return err != nil || name == "name" || name == "item" ||
			slices.ContainsFunc(t.Params, func(p Parameter) bool { return p.Name == name })
	}
	fill := func(data json.RawMessage) metadata.Value {
		v, _ := metadata.ParseJSON(string(data)) // written by Value.JSON
		var c checker
		if filled := vars.resolve(&c, v, leave); c.errors == nil {
			return filled
		}
		return v // expansion reports the reference that is left
	}
	for _, entries := range [][]json.RawMessage{t.Streams, t.Flows} {
		for i, entry := range entries {
			entries[i] = fill(entry).JSON()
		}
	}
	for i, p := range t.Params {
		if p.Default != nil {
			t.Params[i].Default = fill([]byte(`{"default":` + string(p.Default) + `}`)).Get("default").JSON()
		}
	}
	return t
}

func loadStream(stored cells, from origin, vars *variables) Stream {
	s := Stream{stored: stored, origin: from, masker: vars.masker}
	if !from.removed {
		s.File = from.file
	}
	c := checker{masker: vars.masker}
	s.Row = c.row(vars.resolve(&c, stored.value(&c), nil))
	if s.Name != stored["name"] && s.Name != "" {
		c.fail("name", metadata.Position{}, "%q has spaces around it; remove them", stored["name"])
	}
	s.Name = stored["name"]
	s.Template, s.Pipeline = cmp.Or(s.Template, "medallion"), cmp.Or(s.Pipeline, "default")
	if s.Enabled == nil {
		s.Enabled = new(true)
	}
	for _, found := range c.errors {
		s.Problems = append(s.Problems, s.Problem(found.path, found.message))
	}
	for _, found := range c.warnings {
		s.Warnings = append(s.Warnings, s.Problem(found.path, found.message))
	}
	return s
}
