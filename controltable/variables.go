package controltable

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"ingest/internal/fault"
	"ingest/internal/metadata"
)

const largestVariable = 1 << 20

var (
	// A reference, or one escaped with a second $. In ${env:${x}} it matches the inner one.
	variableReference = regexp.MustCompile(`\$?\$\{\s*([\pL_][^{}\s'"]*|file:[^{}]+)\s*\}`)
	variableName      = regexp.MustCompile(`^[\pL_][\pL\d_.-]*$`)
)

// variables fills in ${name}. A variable may refer to others.
type variables struct {
	written  map[string]metadata.Value
	resolved map[string]metadata.Value
	open     []string
	// elsewhere maps the variables that only another environment sets to that environment.
	elsewhere map[string]string
	masker    masker
}

func (vars *variables) lookup(name string) (metadata.Value, error) {
	if _, found := vars.written[name]; !found {
		name = strings.TrimPrefix(strings.TrimPrefix(name, "vars."), "var.")
	}
	if v, done := vars.resolved[name]; done {
		return v, nil
	}
	v, found := vars.written[name]
	switch {
	case !found:
		return v, vars.unknown(name)
	case slices.Contains(vars.open, name):
		return v, fmt.Errorf("the variable %s refers to itself: %s -> %s", name, strings.Join(vars.open, " -> "), name)
	}
	vars.open = append(vars.open, name)
	defer func() { vars.open = vars.open[:len(vars.open)-1] }()
	var failure error
	size := 0
	v = v.Rewrite("vars."+name, func(path string, text metadata.Value) metadata.Value {
		if vars.masker.isMasked(path, text.Text) {
			failure = fmt.Errorf("the variable ${%s}: %s", name, maskedInExport)
		}
		if failure == nil {
			text, failure = vars.fill(text, false, nil)
		}
		size += len(text.JSON())
		if size > largestVariable && failure == nil {
			failure = fmt.Errorf("the variable %s expands to more than 1 MiB", name)
		}
		return text
	})
	if failure == nil {
		vars.resolved[name] = v
	}
	return v, failure
}

func (vars *variables) unknown(name string) error {
	if env, found := vars.elsewhere[name]; found {
		return fmt.Errorf("the variable ${%s} is not set in this environment; pass --env %s, or give it a value under `vars`", name, env)
	}
	if strings.Contains(name, ":") {
		return fmt.Errorf("${%s} is not a reference; write ${name}, ${env:NAME} or ${file:PATH}", name)
	}
	if near := fault.Nearest(name, slices.Sorted(maps.Keys(vars.written))); near != "" {
		return fmt.Errorf("unknown variable ${%s}; did you mean ${%s}?", name, near)
	}
	return fmt.Errorf("unknown variable ${%s}; set it under `vars`, or write ${env:%[1]s} to read the environment, "+
		"or $${%[1]s} for the text itself", name)
}

// fill replaces the references in one text. A text that is just one reference becomes the variable's
// value, of any shape. In a template, leave picks the references that are the template's own.
func (vars *variables) fill(v metadata.Value, isSQL bool, leave func(name string) bool) (metadata.Value, error) {
	if !strings.Contains(v.Text, "${") {
		return v, nil
	}
	var out strings.Builder
	done := 0
	for _, at := range variableReference.FindAllStringSubmatchIndex(v.Text, -1) {
		reference, name := v.Text[at[0]:at[1]], v.Text[at[2]:at[3]]
		out.WriteString(v.Text[done:at[0]])
		done = at[1]
		escaped := reference[1] == '$'
		if secretReference.MatchString(reference) || leave != nil && (escaped || leave(name)) {
			out.WriteString(reference)
			continue
		} else if escaped {
			out.WriteString(reference[1:])
			continue
		}
		value, err := vars.lookup(name)
		switch {
		case err != nil:
			return v, err
		case reference == strings.TrimSpace(v.Text):
			return v.Become(value), nil
		case value.Kind == metadata.List || value.Kind == metadata.Map:
			return v, fmt.Errorf("the variable ${%s} is %s, so it cannot be part of a text", name, value.Describe())
		case out.Len() > largestVariable:
			return v, fmt.Errorf("with ${%s} this expands to more than 1 MiB", name)
		case value.Kind == metadata.Null:
		case isSQL:
			out.WriteString(metadata.Spliced(out.String(), value.Text))
		default:
			out.WriteString(value.Text)
		}
	}
	v.Text = out.String() + v.Text[done:]
	return v, nil
}

// resolve fills in a row or a setting. A member that cannot be filled in is reported and left out.
func (vars *variables) resolve(c *checker, v metadata.Value, leave func(string) bool) metadata.Value {
	out := v.Become(metadata.Value{Kind: metadata.Map, Items: make([]metadata.Value, 0, len(v.Items))})
	for _, member := range v.Items {
		before := len(c.errors)
		if hasReference(member) && (member.Key != "name" || leave != nil) {
			member = member.Rewrite(member.Key, func(path string, text metadata.Value) metadata.Value {
				filled, err := vars.fill(text, FieldAt(path).SQL, leave)
				if err != nil {
					c.fail(path, text.At, "%v", err)
				}
				return filled
			})
		}
		if len(c.errors) == before {
			out.Items = append(out.Items, member)
		}
	}
	return out
}

func hasReference(v metadata.Value) bool {
	return strings.Contains(v.Text, "${") || slices.ContainsFunc(v.Items, hasReference)
}
