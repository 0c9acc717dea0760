package templates

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"ingest/controltable"
	"ingest/internal/fault"
	"ingest/internal/metadata"
)

// mostEntries bounds what one stream may expand to.
const mostEntries = 10_000

var (
	// ownFields belong to the stream, whatever its template.
	ownFields = []string{"name", "template", "params", "pipeline", "enabled", "schedule", "renamed_from"}
	// commonFields pass to everything that a stream makes, unless an entry sets them.
	commonFields = []string{
		"engine", "protected", "private", "owner", "comment", "column_comments", "tags", "freshness", "max_duration", "retain",
	}
)

// Expand returns a stream's flows, each after those of the stream that it reads. If there are problems,
// there are no flows. A problem's Field is a path within the stream, and it has no Place.
func Expand(row controltable.Row, user map[string]controltable.Template) ([]Flow, []controltable.Problem) {
	row.Template = cmp.Or(row.Template, "medallion")
	e := expansion{root: row, user: user}
	data, err := json.Marshal(row)
	if err != nil {
		return nil, []controltable.Problem{{Stream: row.Name, Message: err.Error()}}
	}
	v, _ := metadata.ParseJSON(string(data)) // just encoded
	e.expand(v, nil, nil)
	if len(e.problems) == 0 && len(e.flows) == 0 {
		e.fail("template", fmt.Sprintf("with these params the template %s makes nothing", row.Template))
	}
	if len(e.problems) > 0 {
		return nil, e.problems
	}
	return e.flows, nil
}

type expansion struct {
	root     controltable.Row
	user     map[string]controltable.Template
	flows    []Flow
	entries  int
	problems []controltable.Problem
}

func (e *expansion) fail(field, message string) {
	if p := (controltable.Problem{Stream: e.root.Name, Field: field, Message: message}); !slices.Contains(e.problems, p) {
		e.problems = append(e.problems, p)
	}
}

// failIn reports a problem with a field of something that a template made.
func (e *expansion) failIn(templateName string, from origins, field, message string) {
	at := from.of(field)
	if from != nil && (at == "template" || at == "" || strings.HasPrefix(at, "params")) {
		message = fmt.Sprintf("in the template %s: %s", templateName, controltable.Problem{Field: field, Message: message})
	}
	e.fail(at, message)
}

// find looks a template up. One that replaces a built-in may itself use that built-in.
func (e *expansion) find(name string, stack []string) (template, error) {
	own, isOwn := e.user[name]
	builtin, isBuiltin := builtins()[name]
	switch recursive := slices.Contains(stack, name); {
	case isOwn && !recursive:
		return compile(own), nil
	case isBuiltin:
		return builtin, nil
	case isOwn:
		return template{}, fmt.Errorf("a template cannot use itself, and this is a cycle: %s -> %s", strings.Join(stack, " -> "), name)
	}
	return template{}, fmt.Errorf("unknown template %q%s", name, fault.DidYouMean(name, slices.Sorted(maps.Keys(All(e.user)))))
}

// expand adds the flows of a stream. The stack holds the templates that led to it.
func (e *expansion) expand(row metadata.Value, from origins, stack []string) {
	parent, before := e.root.Template, len(e.problems)
	if len(stack) > 0 {
		parent = stack[len(stack)-1]
	}
	fail := func(field, message string) { e.failIn(parent, from, field, message) }
	t, err := e.find(cmp.Or(row.Get("template").Text, "medallion"), stack)
	if err != nil {
		fail("template", err.Error())
		return
	}
	for _, field := range t.Requires {
		if row.Get(field).IsEmpty() {
			fail("", fmt.Sprintf("the template %s needs `%s`", t.Name, field))
		}
	}
	s := &scope{template: t, row: row, from: from, used: map[string]bool{}, params: bindParams(t, row.Get("params"), fail)}
	s.fail = func(field, message string) { e.failIn(t.Name, origins{}, field, message) }
	if len(e.problems) > before {
		return
	}
	streams, flows := e.stamp(s, t.streams), e.stamp(s, t.flows)
	if len(e.problems) > before {
		return
	}
	for _, field := range s.passOn(streams) {
		fail(field, unusedMessage(t, row, field))
	}
	for _, made := range streams {
		if _, ok := e.parse(t.Name, made, made.Without("inherit")); ok {
			e.expand(made.Without("inherit"), made.from, append(slices.Clip(stack), t.Name))
		}
	}
	for _, made := range flows {
		e.addFlow(t.Name, made)
	}
}

func unusedMessage(t template, row metadata.Value, field string) string {
	if t.Name == "medallion" && field != "sql" && field != "refresh" && isTable(row.Get("source").Text) {
		return "has no effect when the source is a table; set it on the stream that loads that table"
	}
	var users []string
	uses := func(entry json.RawMessage) bool { return strings.Contains(string(entry), "${row."+field+"}") }
	for _, name := range slices.Sorted(maps.Keys(builtins())) {
		if slices.ContainsFunc(builtins()[name].Flows, uses) {
			users = append(users, name)
		}
	}
	return fmt.Sprintf("the template %s does not use this field; remove it, or set `template` to one that does: %s",
		t.Name, strings.Join(users, ", "))
}

// entry is one of a template's streams or flows, filled in.
type entry struct {
	metadata.Value
	from origins
}

func (e *expansion) stamp(s *scope, definitions []metadata.Value) (made []entry) {
	for _, definition := range definitions {
		for _, item := range s.items(definition.Get("for_each")) {
			e.entries++
			if e.entries > mostEntries {
				e.fail("template", fmt.Sprintf("the stream expands to more than %d streams and flows; split it", mostEntries))
				return nil
			}
			s.item = item
			if s.holds(definition, "when", true) && s.holds(definition, "unless", false) {
				made = append(made, s.entry(definition))
			}
		}
	}
	return made
}

func (e *expansion) parse(templateName string, made entry, row metadata.Value) (controltable.Row, bool) {
	parsed, problems := controltable.ParseRow(row.JSON())
	for _, p := range problems {
		e.failIn(templateName, made.from, p.Field, p.Message)
	}
	return parsed, len(problems) == 0
}

func (e *expansion) addFlow(templateName string, made entry) {
	row, ok := e.parse(templateName, made, made.Without("kind", "template"))
	if !ok {
		return
	}
	f := Flow{Kind: Kind(strings.ToLower(made.Get("kind").Text)), Step: row.Name, Row: row, origins: made.from}
	f.Name, f.Template, f.Pipeline = e.root.Name, e.root.Template, cmp.Or(e.root.Pipeline, "default")
	f.Enabled, f.Schedule = cmp.Or(e.root.Enabled, new(true)), e.root.Schedule
	fail := func(field, message string) { e.failIn(templateName, made.from, field, message) }
	f.complete(fail)
	if slices.ContainsFunc(e.flows, func(other Flow) bool {
		return strings.EqualFold(other.Target, f.Target) && strings.EqualFold(other.Step, f.Step)
	}) {
		fail("target", fmt.Sprintf("two steps named %s write %s; give each its own name or target", f.Step, f.Target))
	}
	e.flows = append(e.flows, f)
}

// passOn gives the stream's fields that the template did not refer to, to the streams that inherit them.
// It returns those that nothing takes.
func (s *scope) passOn(streams []entry) (unused []string) {
	for _, member := range s.row.Items {
		field := member.Key
		if s.used[field] || slices.Contains(ownFields, field) || slices.Contains(commonFields, field) || isDefault(member) {
			continue
		}
		taken := false
		for i, made := range streams {
			inherit, said := made.Get("inherit").Truth()
			if inherit || !said && len(s.template.streams) == 1 {
				streams[i].Value = made.With(field, overlay(made.Get(field), member))
				made.from[field], taken = s.from.of(field), true
			}
		}
		if !taken {
			unused = append(unused, field)
		}
	}
	return unused
}

func isDefault(member metadata.Value) bool {
	if member.Kind == metadata.List && len(member.Items) == 1 {
		member.Text = member.Items[0].Text
	}
	return member.Text != "" && member.Text == controltable.FieldAt(member.Key).Default
}

// overlay lays a stream's field over a template's. Maps are merged by key, rules and views by name,
// and both filters hold; anything else is replaced.
func overlay(under, over metadata.Value) metadata.Value {
	switch field := controltable.FieldAt(over.Key); {
	case under.IsEmpty():
	case field.Name == "filter":
		return metadata.String("(" + under.Text + "\n) AND (" + over.Text + "\n)")
	case under.Kind == metadata.Map && over.Kind == metadata.Map:
		for _, member := range over.Items {
			under = under.With(member.Key, member)
		}
		return under
	case field.Type == controltable.Objects:
		// The stream's come first, so that their numbers are the same in messages.
		for _, item := range under.Items {
			if !slices.ContainsFunc(over.Items, func(own metadata.Value) bool { return own.Get("name").Text == item.Get("name").Text }) {
				over.Items = append(slices.Clip(over.Items), item)
			}
		}
	}
	return over
}
