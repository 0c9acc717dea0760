package controltable

import (
	"reflect"
	"slices"
	"strings"
)

// Class is what a change to a field costs. The classes are in order of cost.
type Class int

// The classes of change.
const (
	// Cosmetic changes touch no data.
	Cosmetic Class = iota
	// NewRows changes apply to the rows that arrive from now on.
	NewRows
	// Recompute changes rebuild a view at the next sync.
	Recompute
	// FullRefresh changes would make stored rows wrong, so the stream stops until it is rebuilt.
	// Such fields are stored with each flow's progress, for the next sync to compare.
	FullRefresh
)

func (c Class) String() string {
	return [...]string{"cosmetic", "new rows", "recompute", "needs full refresh"}[c]
}

// MarshalText writes the class as one word.
func (c Class) MarshalText() ([]byte, error) {
	return []byte([...]string{"cosmetic", "new_rows", "recompute", "full_refresh"}[c]), nil
}

// Type is the shape of a field's value.
type Type string

// The types of field.
const (
	Text    Type = "text"
	Boolean Type = "boolean"
	Integer Type = "integer"
	Number  Type = "number"
	List    Type = "list"
	TextMap Type = "map of text"
	Map     Type = "map"
	Objects Type = "list of objects"
)

func (t Type) isScalar() bool { return t == Text || t == Boolean || t == Integer || t == Number }

// Field declares a column of the control table, or a member of one. Validation, plans,
// the JSON Schema and the reference page all come from these declarations.
type Field struct {
	Name     string
	Type     Type
	Doc      string
	Default  string
	Required bool
	Choices  []string
	Class    Class
	// SQL is set if the value, or each item of a list, is SQL.
	SQL bool
	// Secrets is set if the value may refer to one.
	Secrets bool
	// NeedsKeys is set if the field has no effect without cdc_keys.
	NeedsKeys bool
	// Ordered is set for a list of columns whose order matters.
	Ordered bool
	// Members are the fields of each object in a list.
	Members []Field

	// check judges one value: the field's, a list's item, or a map's member.
	check func(string) error
	// index is the field's place in its Go struct.
	index int
}

// RowFields returns the declarations of a row's fields, in column order.
func RowFields() []Field { return slices.Clone(rowFields) }

var settingFields = bind[Settings]([]Field{
	{Name: "lake", Type: Text, Secrets: true, Default: "lake", Doc: "Where the tables are: a folder, or a URL such as `s3://bucket/lake`."},
	{Name: "spark", Type: Text, Secrets: true, Doc: "The Spark Connect address, such as `sc://host:15002`."},
	{Name: "spark_shared", Type: Text, Secrets: true, Doc: "A folder that both ingest and Spark's workers can read and write."},
	{Name: "webhook", Type: Text, Secrets: true, check: checkWebAddress, Doc: "The URL to which `serve` and `sync` post alerts."},
	{Name: "openlineage", Type: Text, Secrets: true, check: checkWebAddress, Doc: "The URL to which runs are posted as OpenLineage events."},
})

var grantFields = bind[Grant]([]Field{
	{Name: "principal", Type: Text, Required: true, Doc: "The name of a token."},
	{Name: "role", Type: Text, Choices: []string{"viewer", "steward", "admin"},
		Doc: "The role within this grant. Without it, the token's own."},
	{Name: "layer", Type: Text, Choices: append(slices.Clone(layers), "system"), Doc: "Every table of this layer."},
	{Name: "pipeline", Type: Text, Doc: "Every table of this pipeline's streams."},
	{Name: "tag", Type: Text, Doc: "Every table of the streams with this tag."},
	{Name: "sources", Type: List, Doc: "Folders, also in a bucket, and Kafka topics from which a steward may add streams to the pipeline."},
})

// FileFields returns the declarations of a YAML file's top-level keys.
// The Members of a map are those of each of its values.
func FileFields() []Field {
	return append([]Field{
		{Name: "streams", Type: Objects, Members: rowFields, Doc: "The streams."},
		{Name: "vars", Type: Map, Doc: "Values by name, for `${name}`."},
		{Name: "environments", Type: Map, Doc: "For each name that `--env` may choose, the `vars` and settings that differ there."},
		{Name: "templates", Type: Map, Members: templateFields, Doc: "Your own templates, by name."},
		{Name: "grants", Type: Objects, Members: grantFields, Doc: "Who may see and change what in `serve`."},
		{Name: testsSection, Type: Objects, Members: testFields, Doc: "What `ingest test` runs."},
	}, settingFields...)
}

// bind ties each declaration to the member of T that has its name.
func bind[T any](fields []Field) []Field {
	for member := range reflect.TypeFor[T]().Fields() {
		name, _, _ := strings.Cut(member.Tag.Get("json"), ",")
		findField(fields, name).index = member.Index[0]
	}
	return fields
}

func findField(fields []Field, name string) *Field {
	for i := range fields {
		if fields[i].Name == name {
			return &fields[i]
		}
	}
	return nil
}

func fieldNames(fields []Field) []string {
	names := make([]string, len(fields))
	for i, f := range fields {
		names[i] = f.Name
	}
	return names
}

// FieldAt returns the declaration that governs a path within a row, such as gold.0.sql.
func FieldAt(path string) (found Field) {
	fields := rowFields
	for step := range strings.SplitSeq(path, ".") {
		if f := findField(fields, step); f != nil {
			found, fields = *f, f.Members
		} else if found.Name == "" {
			break
		}
	}
	return found
}
