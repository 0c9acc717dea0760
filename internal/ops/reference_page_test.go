package ops

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"ingest/controltable"
	"ingest/internal/metadata"
	"ingest/templates"
)

const pageIntroduction = `# Fields

<!-- Generated from the declarations in the code: go test ./internal/ops -update -->

Every key that the [metadata](metadata.md) accepts, with its type and, in brackets, its default.
`

type page struct{ strings.Builder }

func (p *page) heading(level int, title, text string) {
	fmt.Fprintf(p, "\n%s %s\n", strings.Repeat("#", level), title)
	if text != "" {
		fmt.Fprintf(p, "\n%s\n", text)
	}
}

func (p *page) header(columns ...string) {
	p.WriteString("\n")
	p.row(columns...)
	p.WriteString(strings.Repeat("|---", len(columns)) + "|\n")
}

func (p *page) row(cells ...string) {
	for _, cell := range cells {
		p.WriteString("| " + strings.NewReplacer("|", `\|`, "\n", " ").Replace(cell) + " ")
	}
	p.WriteString("|\n")
}

func code(text string) string {
	if text == "" {
		return ""
	}
	return "`" + text + "`"
}

// keyCells returns the row of a field, a parameter or an option.
func keyCells(name, typeName string, choices []string, required bool, byDefault, doc string) []string {
	if choices != nil {
		typeName = codeList(choices)
	}
	if required {
		typeName += ", required"
	} else if byDefault != "" {
		typeName += " (" + code(byDefault) + ")"
	}
	return []string{code(name), typeName, doc}
}

func codeList(names []string) string { return code(strings.Join(names, "`, `")) }

func (p *page) fields(fields []controltable.Field) {
	p.header("key", "type", "meaning")
	for _, f := range fields {
		p.row(keyCells(f.Name, string(f.Type), f.Choices, f.Required, f.Default, f.Doc)...)
	}
}

// classes lists the fields by what a change to them costs.
func (p *page) classes(fields []controltable.Field) {
	names := map[controltable.Class][]string{}
	for _, f := range fields {
		names[f.Class] = append(names[f.Class], f.Name)
	}
	delete(names, controltable.Cosmetic)
	p.WriteString("\nThe [class of a change](metadata.md#seeing-a-change-first) is *cosmetic*, except for these keys:\n\n")
	for _, class := range slices.Sorted(maps.Keys(names)) {
		fmt.Fprintf(p, "- *%s*: %s\n", class, codeList(names[class]))
	}
}

// fieldsPage returns docs/reference/fields.md.
func fieldsPage() string {
	var p page
	file, row := controltable.FileFields(), controltable.RowFields()
	p.WriteString(pageIntroduction)
	p.heading(2, "A stream", "Each key in YAML is also a column of `streams` in `control.db`.")
	p.fields(row)
	p.classes(row)
	p.heading(3, "An item of `expectations`", "")
	p.fields(membersOf(row, "expectations"))
	p.heading(3, "An item of `gold`", "")
	p.fields(membersOf(row, "gold"))
	p.classes(membersOf(row, "gold"))
	p.heading(2, "A file", "Top-level keys that start with `x-` or `_` are ignored, and may hold anchors.")
	p.fields(file)
	p.heading(3, "An item of `grants`", "It names one of `layer`, `pipeline` and `tag`.")
	p.fields(membersOf(file, "grants"))
	p.heading(3, "An item of `tests`", "See [Tests](prove.md#tests).")
	p.fields(membersOf(file, "tests"))
	p.heading(3, "A template", "See [Templates](templates.md).")
	p.fields(membersOf(file, "templates"))
	p.builtins()
	p.options()
	return p.String()
}

func (p *page) builtins() {
	all := templates.All(nil)
	names := slices.Sorted(maps.Keys(all))
	p.heading(2, "Built-in templates", "")
	p.header("template", "needs", "does")
	for _, name := range names {
		p.row(code(name), codeList(all[name].Requires), all[name].Doc)
	}
	for _, name := range names {
		if len(all[name].Params) == 0 {
			continue
		}
		p.heading(3, "Parameters of "+code(name), "")
		p.header("parameter", "type", "meaning")
		for _, param := range all[name].Params {
			if param.List {
				param.Type = "list of " + param.Type
			}
			p.row(keyCells(param.Name, param.Type, param.Choices, param.Required, string(param.Default), param.Doc)...)
		}
	}
}

func (p *page) options() {
	p.heading(2, "Options", "A stream's `options` are those of its source or sink, together with the common ones. Any other is an error.")
	groups := slices.DeleteFunc(optionGroups(), func(g group) bool { return len(g.specs) == 0 })
	for i, g := range groups {
		shared, own := sharedOptions(g.specs, groups[:i])
		p.heading(3, g.title, shared)
		if len(own) > 0 {
			p.header("option", "type", "meaning")
		}
		for _, spec := range own {
			p.row(optionCells(spec)...)
		}
	}
}

func optionCells(spec metadata.OptionSpec) []string {
	if spec.Secret {
		spec.Type = "secret"
	}
	typeName, _, _ := strings.Cut(strings.TrimPrefix(spec.Type, "a "), " such as")
	return keyCells(spec.Name, strings.Replace(typeName, "true or false", "boolean", 1), spec.Choices, false, spec.Default, spec.Doc)
}

// sharedOptions names the options that earlier groups have described already, and returns the others.
func sharedOptions(specs []metadata.OptionSpec, earlier []group) (text string, own []metadata.OptionSpec) {
	const worthAReference = 3
	var sentences []string
	own = specs
	for _, g := range earlier {
		var names []string
		rest := slices.DeleteFunc(slices.Clone(own), func(spec metadata.OptionSpec) bool {
			same := slices.ContainsFunc(g.specs, func(other metadata.OptionSpec) bool {
				return slices.Equal(optionCells(other), optionCells(spec))
			})
			if same {
				names = append(names, code(spec.Name))
			}
			return same
		})
		if len(names) >= worthAReference {
			own = rest
			sentences = append(sentences, fmt.Sprintf("It takes %s from *%s*.", strings.Join(names, ", "), g.title))
		}
	}
	return strings.Join(sentences, "\n"), own
}
