package server

import (
	"context"
	"encoding/json"
	"errors"
	"math"
	"net/http"
	"time"

	"ingest/generic"
	"ingest/internal/engine"
	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/lake"
	"ingest/internal/ops/access"
	"ingest/internal/ops/catalog"
	"ingest/internal/pipeline"
	"ingest/internal/pipeline/flow"
	"ingest/internal/workspace"
	"ingest/quarantine"
	"ingest/templates"
)

// holding is one table of the quarantine layer.
type holding struct {
	Name     string    `json:"name"`
	Table    string    `json:"table,omitempty"`
	Streams  []string  `json:"streams"`
	Rows     int64     `json:"rows"`
	LastData time.Time `json:"last_data,omitzero"`
	// MayReplay and MayDiscard are false for a view, whose quarantine only mirrors the rows that fail now.
	MayReplay  bool `json:"may_replay"`
	MayDiscard bool `json:"may_discard"`
}

func (c *call) holding(env *flow.Env, of pipeline.Table) (holding, error) {
	h := holding{Name: of.String(), MayDiscard: of.Node.Kind == templates.Refine && c.scope.On(of) >= access.Steward}
	h.MayReplay = h.MayDiscard && c.scope.On(of.Node.Target()) >= access.Steward
	if c.scope.Sees(of.Node.Target()) {
		h.Table = of.Node.String()
	}
	for _, f := range of.Node.Flows {
		h.Streams = append(h.Streams, f.Name)
	}
	head, err := env.Head(c.ctx, of.Node)
	if err == nil {
		h.Rows, h.LastData = head.Tables[of.Role].Rows, head.Tables[of.Role].ChangedAt
	}
	return h, err
}

func (c *call) quarantines() error {
	now, err := c.state.survey(c.ctx, c.env)
	if err != nil {
		return err
	}
	holdings := []holding{}
	for _, table := range c.scope.Tables() {
		if table.Role == lake.Target {
			continue
		}
		// A table that cannot be opened shows as failed in the graph.
		if h, err := c.holding(now.env, table); err == nil && h.Rows > 0 {
			holdings = append(holdings, h)
		}
	}
	return c.ok("quarantines", holdings)
}

func (c *call) namedQuarantine() (pipeline.Table, error) {
	table, err := c.namedTable()
	if err == nil && table.Role == lake.Target {
		err = refuse(http.StatusNotFound, "%s is not a quarantine; those are named quarantine.TABLE", table)
	}
	return table, err
}

// rejected returns the rows that the parameters rule, column and value pick, with _id first.
func (c *call) rejected(session *catalog.QuerySession, of pipeline.Table) (sqlb.SQL, error) {
	rows, columns, err := flow.RejectedRows(c.ctx, c.env, session.Session, of.Node.Flows, flow.Choice{Rule: c.param("rule")})
	if err == nil {
		rows, err = c.matching(session, rows)
	}
	id := sqlb.Ident(flow.Arrival.Name)
	return sqlb.F("SELECT $1 AS _id, $2 FROM ($3) AS picked ORDER BY $1 DESC", id, sqlb.Idents(columns.Names()...), rows), err
}

type ruleCount struct {
	Name string `json:"name"`
	Rows int64  `json:"rows"`
}

type rejectedPage struct {
	holding
	Rules []ruleCount `json:"rules"`
	// Matching counts the rows that the parameters pick, of which Page is a part.
	Matching int64 `json:"matching"`
	Page     grid  `json:"page"`
}

func (c *call) rejectedRows() error {
	table, err := c.namedQuarantine()
	limit, badLimit := c.number("limit", 50, 1, 1000)
	offset, badOffset := c.number("offset", 0, 0, math.MaxInt32)
	if err := errors.Join(err, badLimit, badOffset); err != nil {
		return err
	}
	page := rejectedPage{Rules: []ruleCount{}, Page: emptyGrid()}
	if page.holding, err = c.holding(c.env, table); err == nil && page.Rows > 0 {
		err = c.fill(&page, table, limit, offset)
	}
	if err != nil {
		return err
	}
	return c.reply(http.StatusOK, page)
}

func (c *call) fill(page *rejectedPage, table pipeline.Table, limit, offset int) error {
	session := catalog.NewQuerySession(c.env)
	defer session.Close()
	all, _, err := flow.RejectedRows(c.ctx, c.env, session.Session, table.Node.Flows, flow.Choice{})
	if err != nil {
		return err
	}
	failed := sqlb.Ident(schema.FailedRules)
	failures := sqlb.F("SELECT unnest($1) AS rule FROM ($2)", failed, all)
	counts, err := session.Rows(c.ctx, sqlb.F("SELECT rule, count(*) FROM ($1) GROUP BY 1 ORDER BY 2 DESC, 1", failures))
	if err != nil {
		return err
	}
	for _, count := range counts {
		page.Rules = append(page.Rules, ruleCount{count[0].String, count.Int(1)})
	}
	rows, err := c.rejected(session, table)
	if err != nil {
		return err
	}
	if page.Matching, err = engine.Count(c.ctx, session, rows); err != nil {
		return err
	}
	rows = sqlb.F("$1 LIMIT $2 OFFSET $3", rows, sqlb.Int(limit), sqlb.Int(offset))
	page.Page, err = c.gridOf(session, sqlb.F("SELECT * REPLACE ($1 AS $2) FROM ($3)", sqlb.JSON(failed), failed, rows))
	return err
}

func (c *call) replay() error { return c.act(quarantine.Replay, true) }

func (c *call) discard() error { return c.act(quarantine.Discard, false) }

// choice reads which rows to act on. All of them must be asked for in so many words.
func (c *call) choice(table pipeline.Table) (quarantine.Request, error) {
	var body struct {
		All  bool          `json:"all"`
		Rule string        `json:"rule"`
		IDs  []json.Number `json:"ids"`
	}
	if err := c.read(&body); err != nil {
		return quarantine.Request{}, err
	}
	request := quarantine.Request{Name: table.String(), Rule: body.Rule, Actor: c.scope.Name}
	if body.All == (body.Rule != "" || len(body.IDs) > 0) {
		return request, refuse(http.StatusBadRequest, `say which rows: either "all": true, or "rule" or "ids"`)
	}
	for _, text := range body.IDs {
		id, err := text.Int64()
		if err != nil {
			return request, refuse(http.StatusBadRequest, "%q is not a row's _id", text)
		}
		request.IDs = append(request.IDs, id)
	}
	return request, nil
}

func (c *call) act(do func(context.Context, *generic.Workspace, quarantine.Request) (quarantine.Outcome, error), writesTarget bool) error {
	table, err := c.namedQuarantine()
	if err != nil {
		return err
	}
	if c.scope.On(table) < access.Steward || writesTarget && c.scope.On(table.Node.Target()) < access.Steward {
		return refuse(http.StatusForbidden, "this takes a steward of %s, and for a replay also of the table that it guards", table)
	}
	request, err := c.choice(table)
	if err != nil {
		return err
	}
	// The YAML that changed goes in under the server's name, so that the history does not give it to the caller.
	if _, err := c.Workspace.ApplyYAML(c.ctx, workspace.Actor()); err != nil {
		return err
	}
	// Once begun, it is finished and logged even if the caller leaves.
	outcome, err := do(context.WithoutCancel(c.ctx), c.Workspace, request)
	if errors.Is(err, workspace.ErrBusy) {
		return refuse(http.StatusConflict, "a run is writing to this table; try again when it has finished")
	} else if err != nil {
		return refuse(http.StatusConflict, "%s", c.scope.Message(table.Node.Flows[0], c.Workspace.Scrub(err.Error())))
	}
	if !c.scope.IsAdmin() && len(outcome.Warnings) > 0 { // they may be about the YAML of any stream
		outcome.Warnings = []string{"There were warnings, which only an admin can read."}
	}
	return c.reply(http.StatusOK, outcome)
}
