package access

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"ingest/controltable"
	"ingest/internal/engine/sqlparse"
	"ingest/internal/pipeline"
	"ingest/templates"
)

// ErrDenied marks a change that the principal may not make.
var ErrDenied = errors.New("not allowed")

// ErrInvalid is the error for a stream with problems, which only an admin may leave in the table.
var ErrInvalid = fmt.Errorf("%w: the stream would be invalid", ErrDenied)

func deny(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrDenied, fmt.Sprintf(format, args...))
}

var (
	// outsideFields say where data comes from or goes, and may hold secrets. Only admins read them.
	outsideFields = []string{"source", "target", "options", "params"}
	// stewardFields are those that a steward may change. Pipeline and tags are not, since grants go by them.
	stewardFields = []string{
		"expectations", "filter", "columns", "max_rejected", "gold", "sql", "refresh", "checks", "contract",
		"enabled", "schedule", "owner", "comment", "column_comments", "freshness", "max_duration",
	}
	// Any steward may add a stream that has no source, and then also sets these.
	stewardTemplates = []string{"materialized_view", "view"}
	newRowFields     = []string{"template", "pipeline", "tags"}

	mayReadRescued = regexp.MustCompile(`(?i)_rescued_data|\bcolumns\b|#\d`)

	reference = regexp.MustCompile(`\$*\$\{[^}]*\}?`)
)

// SeesField reports whether the principal may read a field of a stream, or any past value of it.
func (s *Scope) SeesField(row *controltable.Stream, field string, value json.RawMessage) bool {
	field, _, _ = strings.Cut(field, ".")
	if s.IsAdmin() {
		return true
	}
	if text := strings.ReplaceAll(string(value), `\"`, `"`); slices.Contains(outsideFields, field) || s.Redact(text) != text {
		return false
	}
	// A field that shapes a table belongs to that table.
	return !slices.ContainsFunc(s.Graph.FlowsOf(row.Name), func(f *pipeline.Flow) bool {
		shaping := []string{"sql", "filter", "columns", "expectations", "schema", "checks", "contract"}
		return !s.Sees(f.Node.Target()) && slices.ContainsFunc(shaping, func(own string) bool {
			return strings.HasPrefix(f.Origin(own)+".", field+".")
		})
	})
}

// Editable returns the fields that the principal may set in a stream; in a new one if row is nil.
func (s *Scope) Editable(row *controltable.Stream) []string {
	editable := []string{}
	var written controltable.Fields
	if row != nil {
		written = row.Written()
		if s.OnStream(row) < Steward {
			return editable
		}
	}
	ofNewRow := newRowFields
	if len(s.SourceGrants()) > 0 {
		ofNewRow = slices.Concat(newRowFields, sourceFields)
	}
	for _, field := range controltable.RowFields() {
		allowed := s.IsAdmin() || slices.Contains(stewardFields, field.Name) || row == nil && slices.Contains(ofNewRow, field.Name)
		if allowed && field.Name != "name" && (row == nil || s.SeesField(row, field.Name, written[field.Name])) {
			editable = append(editable, field.Name)
		}
	}
	return editable
}

// MayUse reports whether the principal may add a stream of a template.
func (s *Scope) MayUse(template string) bool {
	_, redefined := s.Graph.Metadata.Templates[template]
	isOpen := slices.Contains(stewardTemplates, template) || slices.Contains(sourceTemplates, template) && len(s.SourceGrants()) > 0
	return s.IsAdmin() || isOpen && !redefined
}

// CheckFields judges an edit by its text alone, before anything in it is resolved. The stream is nil if it is new,
// and its fields may then gain an option that confines its source.
func (s *Scope) CheckFields(row *controltable.Stream, fields controltable.Fields) error {
	if s.IsAdmin() {
		return nil
	}
	editable := s.Editable(row)
	var written controltable.Fields
	if row != nil {
		written = row.Written()
	}
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		if name != "name" && !slices.Contains(editable, name) {
			return deny("only an admin can set %s here", name)
		}
		// A variable may hold a password or an address, which SQL would then show.
		known := referencesIn(written[name])
		for _, used := range referencesIn(fields[name]) {
			if !slices.Contains(known, used) {
				return deny("only an admin can bring a variable or a secret such as %s into %s", used, name)
			}
		}
	}
	if row != nil {
		return nil
	}
	template := "medallion"
	if fields["template"] != nil && json.Unmarshal(fields["template"], &template) != nil || !s.MayUse(template) {
		return deny("only an admin can add such a stream; a steward can use the templates %s, and with a grant that has sources, %s",
			strings.Join(stewardTemplates, " and "), strings.Join(sourceTemplates, " and "))
	}
	if slices.Contains(sourceTemplates, template) {
		return s.confineSource(fields)
	}
	return nil
}

// referencesIn finds each ${…} in a value. Tokens are read one by one, so that neither an escape nor a repeated key hides one.
func referencesIn(value json.RawMessage) (found []string) {
	decoder := json.NewDecoder(strings.NewReader(string(value)))
	for decoder.UseNumber(); ; {
		token, err := decoder.Token()
		if err != nil {
			return found
		}
		if text, ok := token.(string); ok {
			if inner := json.RawMessage(text); strings.Contains(text, `\`) && json.Valid(inner) { // a list may be written as JSON text
				found = append(found, referencesIn(inner)...)
			}
			found = append(found, reference.FindAllString(text, -1)...)
		}
	}
}

// CheckChange judges what an edit of one stream makes of the graph. It must pass before any of the new SQL runs.
func (s *Scope) CheckChange(ctx context.Context, parser *sqlparse.Parser, name string, after *pipeline.Graph) error {
	if s.IsAdmin() {
		return nil
	}
	c := change{before: s, after: NewScope(after, s.Principal), parser: parser}
	row := after.Metadata.Find(name)
	if c.after.OnStream(row) < Steward {
		return deny("%s would be outside your grants; give it a pipeline or a tag of which you are a steward", name)
	}
	// SQL that is not in the graph cannot be judged, and might come to run later.
	old, flows := s.Graph.FlowsOf(name), after.FlowsOf(name)
	if len(row.Problems)+len(after.Invalid[name]) > 0 {
		return ErrInvalid
	}
	if steps, _ := templates.Expand(row.Row, after.Metadata.Templates); len(steps) != len(flows) {
		return deny("another stream has the name of one of the tables of %s; choose another", name)
	}
	for _, f := range flows {
		was := &pipeline.Flow{}
		if i := slices.IndexFunc(old, func(o *pipeline.Flow) bool { return o.ID() == f.ID() && o.Node.Name == f.Node.Name }); i >= 0 {
			was = old[i]
			old = slices.Delete(old, i, i+1)
		}
		if err := c.checkFlow(ctx, was, f); err != nil {
			return err
		}
	}
	for _, gone := range old {
		if s.On(gone.Node.Target()) < Steward {
			return deny("this would stop a table of which you are not a steward")
		}
	}
	return nil
}

type change struct {
	before, after *Scope
	parser        *sqlparse.Parser
}

// roleOn goes by today's graph wherever that has the table, so that a stream cannot gain one by claiming its name.
func (c change) roleOn(name string) Role {
	if table, ok := c.before.Graph.Find(name); ok {
		return c.before.On(table)
	}
	if table, ok := c.after.Graph.Find(name); ok {
		return c.after.On(table)
	}
	return Nobody
}

func withoutCatalog(row controltable.Row) controltable.Row {
	row.Owner, row.Comment, row.ColumnComments, row.Freshness, row.MaxDuration = "", "", nil, "", ""
	return row
}

func (c change) checkFlow(ctx context.Context, was, f *pipeline.Flow) error {
	if reflect.DeepEqual(withoutCatalog(was.Definition), withoutCatalog(f.Definition)) {
		return nil
	}
	if c.roleOn(f.Node.String()) < Steward {
		return deny("this would change %s, of which you are not a steward", c.before.Redact(f.Node.String()))
	}
	// A template may pass any field on to a source.
	outside := f.Kind == templates.Load || f.Kind == templates.Deliver
	before, after := was.Definition, f.Definition
	moves := before.Source != after.Source || outside && (before.Target != after.Target || !reflect.DeepEqual(before.Options, after.Options))
	if moves && !c.before.onboards(f) {
		return deny("only an admin can change a source or a sink, or read a table or a Delta folder as a source")
	}
	if was.Node != nil && before.Private != after.Private {
		return deny("only an admin can change whether %s is private", f.Node)
	}
	reads := readByNewChecks(was, f)
	if was.SQL != f.SQL || before.Filter != after.Filter || !slices.Equal(before.Columns, after.Columns) || addsRuleOnUnstored(was, f) {
		// These choose which rows and columns of the input come out.
		if f.From.Node != nil {
			reads = append(reads, f.From.String())
		}
		if f.Query != nil {
			reads = append(reads, f.Query.Tables()...)
		}
	}
	if !was.IsEnabled() && f.IsEnabled() { // what its names mean may have changed while it was off
		for _, input := range f.Inputs {
			reads = append(reads, input.String())
		}
	}
	known := was.Expressions()
	for field, text := range f.Expressions() {
		if sqlparse.MayReadTables(text) && !kept(known, field, text) {
			if item, err := c.parser.Item(ctx, text, f.Dialect()); err == nil { // if not, the flow is invalid and never runs
				reads = append(reads, item.Tables()...)
			}
		}
	}
	for _, name := range reads {
		if c.roleOn(name) < Viewer {
			if slices.ContainsFunc(was.Inputs, func(input pipeline.Table) bool { return strings.EqualFold(input.String(), name) }) {
				name = "an input" // the caller did not write this name, and may not know it
			}
			return deny("%s would read %s, which does not exist or is not granted to you", f.Node, name)
		}
	}
	return nil
}

// readByNewChecks lists the tables whose rows a check that is new, or switched on again, could quote.
func readByNewChecks(was, f *pipeline.Flow) (reads []string) {
	for _, check := range f.Checks {
		isKept := slices.ContainsFunc(was.Checks, func(old *pipeline.Check) bool { return old.SQL == check.SQL })
		if !isKept || !was.IsEnabled() && f.IsEnabled() {
			reads = append(reads, check.Names...)
		}
	}
	return reads
}

// addsRuleOnUnstored reports whether a new rule may see values that the table does not store, which its counts would give away.
func addsRuleOnUnstored(was, f *pipeline.Flow) bool {
	return slices.ContainsFunc(f.Definition.Expectations, func(rule controltable.Expectation) bool {
		isNew := !slices.ContainsFunc(was.Definition.Expectations, func(old controltable.Expectation) bool { return old.Expr == rule.Expr })
		return isNew && (len(f.Definition.ExceptColumns) > 0 || mayReadRescued.MatchString(rule.Expr))
	})
}

// kept reports whether an expression was already there in the same kind of field, though perhaps at another index.
func kept(known map[string]string, field, text string) bool {
	kind, _, _ := strings.Cut(field, ".")
	for other, old := range known {
		if old == text && strings.HasPrefix(other, kind) {
			return true
		}
	}
	return false
}
