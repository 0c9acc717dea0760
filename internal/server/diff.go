package server

import (
	"net/http"
	"slices"

	"ingest/controltable"
	"ingest/internal/ops"
	"ingest/internal/ops/access"
)

// diffEdit shows which stored rows an edit would alter. It builds the tables in a branch, so it is no part of the plan's own answer.
func (c *call) diffEdit() error {
	p, err := c.propose(false)
	if err != nil {
		return err
	}
	after := access.NewScope(p.after.Graph, c.scope.Principal)
	for _, f := range p.after.Graph.FlowsOf(p.name) {
		if !after.SeesInputs(f) { // without a rule, the table would show the rows that this keeps out
			return refuse(http.StatusForbidden, "this rebuilds the stream's tables, so it takes a grant on all that they are made from")
		}
	}
	edit := controltable.Proposal{Rows: []controltable.Fields{p.fields}}
	diff, err := ops.DiffPlan(c.ctx, c.Workspace, p.after, p.outcome, edit, ops.DiffOptions{})
	if err != nil {
		return err
	}
	isHidden := func(name string) bool {
		_, isGranted := after.Find(name)
		return !isGranted
	}
	all := len(diff.Tables)
	diff.Tables = slices.DeleteFunc(diff.Tables, func(t ops.TableDiff) bool { return isHidden(t.Table) })
	diff.Same = slices.DeleteFunc(diff.Same, isHidden)
	for _, texts := range [][]string{diff.Failures, diff.Untried} {
		for i, text := range texts {
			if texts[i] = c.Workspace.Scrub(text); !after.IsAdmin() { // they may quote any table
				texts[i] = "A table could not be compared; only an admin is shown why."
			}
		}
	}
	for _, table := range diff.Tables {
		for i, note := range table.Notes {
			table.Notes[i] = after.Redact(note)
		}
	}
	return c.reply(http.StatusOK, struct {
		*ops.Diff
		HiddenTables int `json:"hidden_tables"`
	}{diff, all - len(diff.Tables)})
}
