package metadata

import (
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"ingest/internal/fault"
)

// Options are options as a stream holds them.
type Options = map[string]json.RawMessage

// OptionSpec describes one option.
type OptionSpec struct {
	Name    string
	Type    string
	Default string
	Doc     string
	Choices []string
	Secret  bool

	field reflect.Value
}

// OptionError is a problem with one option.
type OptionError struct {
	Name    string
	Message string
}

func (e OptionError) Error() string { return "options." + e.Name + ": " + e.Message }

// Narrower is a struct that serves several connectors, not all of which take each of its options and choices.
type Narrower interface {
	// Narrow returns an option as this connector takes it, or false if it does not.
	Narrow(OptionSpec) (OptionSpec, bool)
}

// OptionSpecs lists the options of some pointers to structs, whose current values are the defaults.
func OptionSpecs(structs ...any) []OptionSpec {
	var specs []OptionSpec
	for _, pointer := range structs {
		if pointer == nil {
			continue
		}
		value := reflect.ValueOf(pointer).Elem()
		for _, f := range reflect.VisibleFields(value.Type()) {
			name := f.Tag.Get("option")
			if name == "" {
				continue
			}
			spec := OptionSpec{
				Name: name, Type: typeName(f.Type), Doc: f.Tag.Get("doc"),
				Secret: f.Tag.Get("secret") == "true", field: value.FieldByIndex(f.Index),
			}
			if choices := f.Tag.Get("choices"); choices != "" {
				spec.Choices = strings.Split(choices, "|")
			}
			if !spec.field.IsZero() {
				spec.Default = fmt.Sprint(reflect.Indirect(spec.field).Interface())
			}
			applies := true
			if narrower, ok := pointer.(Narrower); ok {
				spec, applies = narrower.Narrow(spec)
			}
			if applies {
				specs = append(specs, spec)
			}
		}
	}
	return specs
}

// DecodeOptions sets the structs' fields from values, and returns every problem.
// A name that several structs declare is set in each.
func DecodeOptions(values Options, structs ...any) []OptionError {
	specs := OptionSpecs(structs...)
	var problems []OptionError
	for _, name := range slices.Sorted(maps.Keys(values)) {
		known := false
		for _, spec := range specs {
			if spec.Name != name {
				continue
			}
			known = true
			if err := spec.set(values[name]); err != nil {
				problems = append(problems, OptionError{name, err.Error()})
				break
			}
		}
		if !known {
			names := make([]string, len(specs))
			for i, spec := range specs {
				names[i] = spec.Name
			}
			problems = append(problems, OptionError{name, "unknown option" + fault.DidYouMean(name, names)})
		}
	}
	return problems
}

func (s OptionSpec) set(raw json.RawMessage) error {
	if string(raw) == "null" {
		return nil
	}
	if err := assign(s.field, raw); err != nil {
		if s.Secret || s.Type == "a map" { // headers, parameters and bodies may hold secrets
			return fmt.Errorf("want %s", s.Type)
		}
		return fmt.Errorf("want %s, got %s", s.Type, raw)
	}
	if s.Choices != nil && !slices.Contains(s.Choices, s.field.String()) {
		return fmt.Errorf("unknown value %q%s", s.field.String(), fault.DidYouMean(s.field.String(), s.Choices))
	}
	return nil
}

func typeName(t reflect.Type) string {
	switch t {
	case reflect.TypeFor[time.Duration]():
		return "a duration such as 30s, 5m or 2d"
	case reflect.TypeFor[Size]():
		return "a size such as 500MB"
	case reflect.TypeFor[Value]():
		return "a map"
	}
	switch t.Kind() {
	case reflect.Pointer:
		return typeName(t.Elem())
	case reflect.Bool:
		return "true or false"
	case reflect.Int, reflect.Int64:
		return "a whole number"
	case reflect.Float64:
		return "a number"
	case reflect.Slice:
		return "a list"
	case reflect.Map:
		return "a map"
	default:
		return "text"
	}
}
