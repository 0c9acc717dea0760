package server

import (
	"net/http"
	"slices"

	"ingest/controltable"
	"ingest/internal/ops"
	"ingest/internal/ops/access"
	"ingest/internal/ops/catalog"
	"ingest/internal/pipeline/flow"
)

// preview is the plan for one stream.
type preview struct {
	ops.PlannedStream
	// Columns are those that each of its tables would have, where they can be told.
	Columns map[string][]catalog.Column `json:"columns"`
	// Problems keep the change from being saved.
	Problems []controltable.Problem `json:"problems"`
	Warnings []controltable.Problem `json:"warnings"`
	// HiddenTables counts the tables that are affected, but not granted to the caller.
	HiddenTables int `json:"hidden_tables"`
}

func (c *call) planNew() error { return c.plan(true) }

func (c *call) planEdit() error { return c.plan(false) }

func (c *call) plan(isNew bool) error {
	p, err := c.propose(isNew)
	if err != nil {
		return err
	}
	found, err := c.try(p)
	if err != nil {
		return err
	}
	whole, err := ops.MakePlan(c.ctx, p.after, p.outcome)
	if err != nil {
		return err
	}
	answer := preview{
		PlannedStream: ops.PlannedStream{Name: p.name, Action: "none"}, Problems: append([]controltable.Problem{}, found.Problems...),
	}
	if i := slices.IndexFunc(whole.Streams, func(s ops.PlannedStream) bool { return s.Name == p.name }); i >= 0 {
		answer.PlannedStream = whole.Streams[i]
	}
	answer.Warnings = c.vetted(p, slices.DeleteFunc(whole.Warnings, func(w controltable.Problem) bool { return w.Stream != p.name }))
	after := access.NewScope(p.after.Graph, c.scope.Principal)
	answer.confine(after, c.scope)
	answer.Columns = columnsWithin(after, p.name, found)
	return c.reply(http.StatusOK, answer)
}

// confine takes out what lies outside the caller's grants, as they would be and as they are.
func (a *preview) confine(after, before *access.Scope) {
	a.Fields = shown(after, after.Graph.Metadata.Find(a.Name), a.Fields)
	for _, tables := range []*[]ops.PlannedTable{&a.Tables, &a.Downstream} {
		kept := []ops.PlannedTable{}
		for _, table := range *tables {
			_, will := after.Find(table.Name)
			if _, does := before.Find(table.Name); !will && !does {
				a.HiddenTables++
				continue
			}
			if f := catalog.Flow(after.Graph, table.Stream, table.Name); f == nil || !after.SeesInputs(f) {
				table.InputRows = 0
			}
			if !after.IsAdmin() { // these are resolved, so they show sources and variables
				table.Fields = nil
			}
			kept = append(kept, table)
		}
		*tables = kept
	}
	rules := []ops.PlannedRule{}
	for _, rule := range a.Rules {
		// The examples are rows as they arrived, and a note may quote one.
		if f := catalog.Flow(after.Graph, a.Name, rule.Table); f == nil || !after.SeesInputs(f) {
			rule.Examples, rule.Source = []string{}, after.Redact(rule.Source)
			if rule.Failed > 0 || rule.Note != "" {
				rule.Note = "Examples and errors are withheld, because they quote a table that you have no grant for."
			}
		}
		rules = append(rules, rule)
	}
	a.Rules = rules
	// A filter sees rows that its table does not get.
	a.Filters = slices.DeleteFunc(a.Filters, func(filter ops.PlannedFilter) bool {
		f := catalog.Flow(after.Graph, a.Name, filter.Table)
		return f == nil || !after.SeesInputs(f)
	})
}

func columnsWithin(scope *access.Scope, stream string, found *flow.Findings) map[string][]catalog.Column {
	columns := map[string][]catalog.Column{}
	for _, f := range scope.Graph.FlowsOf(stream) {
		if table := f.Node.Target(); scope.Sees(table) && columns[table.String()] == nil {
			for _, field := range found.Columns[table].Data() {
				columns[table.String()] = append(columns[table.String()], catalog.Column{Name: field.Name, Type: field.Type.String()})
			}
		}
	}
	return columns
}
