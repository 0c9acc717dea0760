package server

import (
	"errors"
	"math"
	"net/http"
	"time"

	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/lake"
	"ingest/internal/ops/access"
	"ingest/internal/ops/catalog"
	"ingest/internal/pipeline"
	"ingest/internal/pipeline/flow"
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

// rejected returns the chosen rows that the parameters column and value pick, with _id first.
func (c *call) rejected(session *catalog.QuerySession, of pipeline.Table, choice flow.Choice) (sqlb.SQL, error) {
	rows, columns, err := flow.RejectedRows(c.ctx, c.env, session.Session, of.Node.Flows, choice)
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
	// Shown stands for those rows, so that an action can leave out any that arrive later.
	Shown string `json:"shown,omitempty"`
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
	rows, err := c.rejected(session, table, flow.Choice{Rule: c.param("rule")})
	if err != nil {
		return err
	}
	seen, err := c.look(session, table, rows)
	if err != nil {
		return err
	}
	page.Matching, page.Shown = seen.rows, seen.String()
	rows = sqlb.F("$1 LIMIT $2 OFFSET $3", rows, sqlb.Int(limit), sqlb.Int(offset))
	page.Page, err = c.gridOf(session, sqlb.F("SELECT * REPLACE ($1 AS $2) FROM ($3)", sqlb.JSON(failed), failed, rows))
	return err
}
