package server

import (
	"errors"
	"math"
	"net/http"
	"slices"
	"time"

	"ingest/internal/ops/access"
	"ingest/internal/ops/catalog"
	"ingest/internal/workspace/eventlog"
)

// requestKind is the kind of the events that say who asked for a run.
const requestKind = "request"

func (c *call) describeTable() error {
	table, err := c.namedTable()
	if err != nil {
		return err
	}
	known := catalog.New(c.env, c.scope)
	subject, err := known.Resolve(c.ctx, table.String())
	if err != nil {
		return err
	}
	described, err := known.Describe(c.ctx, subject)
	if err != nil {
		return err
	}
	now, err := c.state.survey(c.ctx, c.env)
	if err != nil {
		return err
	}
	conflicts := slices.DeleteFunc(c.conflictsIn(now.unapplied), func(one conflict) bool {
		return catalog.Flow(c.env.Graph, one.Stream, table.Node.String()) == nil
	})
	return c.reply(http.StatusOK, struct {
		catalog.Table
		Role      access.Role `json:"role"`
		Conflicts []conflict  `json:"conflicts"`
	}{described[0], c.scope.On(table), conflicts})
}

func (c *call) tableRuns() error {
	table, err := c.namedTable()
	limit, badLimit := c.number("limit", 50, 1, 1000)
	offset, badOffset := c.number("offset", 0, 0, math.MaxInt32)
	if err := errors.Join(err, badLimit, badOffset); err != nil {
		return err
	}
	runs, err := c.events.FlowRuns(c.ctx, table.String(), time.Time{}, offset+limit+1)
	if err != nil {
		return err
	}
	more := len(runs) > offset+limit
	runs = runs[min(offset, len(runs)):min(offset+limit, len(runs))]
	for i, run := range runs {
		runs[i].Error, runs[i].Reason = c.scope.Message(catalog.Flow(c.env.Graph, run.Stream, run.Target), run.Error), c.scope.Redact(run.Reason)
	}
	return c.reply(http.StatusOK, struct {
		Runs []eventlog.FlowRun `json:"runs"`
		More bool               `json:"more"`
	}{runs, more})
}

func (c *call) lineage() error {
	sides := []string{catalog.Upstream, catalog.Downstream}
	if side := c.param("side"); slices.Contains(sides, side) {
		sides = []string{side}
	} else if side != "" {
		return refuse(http.StatusBadRequest, "side must be upstream or downstream")
	}
	name := c.r.PathValue("name")
	if column := c.param("column"); column != "" {
		name += "." + column
	}
	known := catalog.New(c.env, c.scope)
	subject, err := known.Resolve(c.ctx, name)
	if err != nil {
		return err
	}
	lineage, err := known.Trace(c.ctx, subject, sides...)
	if err != nil {
		return err
	}
	return c.reply(http.StatusOK, lineage)
}

func (c *call) search() error {
	limit, err := c.number("limit", 100, 1, 1000)
	if err != nil {
		return err
	}
	now, err := c.state.survey(c.ctx, c.env)
	if err != nil {
		return err
	}
	hits, err := catalog.New(now.env, c.scope).Search(c.ctx, c.param("q"))
	if err != nil {
		return err
	}
	return c.reply(http.StatusOK, struct {
		Hits  []catalog.Hit `json:"hits"`
		Total int           `json:"total"`
	}{hits[:min(limit, len(hits))], len(hits)})
}

func (c *call) eventLog() error {
	limit, err := c.number("limit", 100, 1, 1000)
	before, badBefore := c.number("before", 0, 1, math.MaxInt)
	if err := errors.Join(err, badBefore); err != nil {
		return err
	}
	filter := eventlog.Filter{
		Stream: c.param("stream"), Target: c.param("table"), Level: c.param("level"), Before: int64(before), Limit: limit,
	}
	if !slices.Contains([]string{"", eventlog.Info, eventlog.Warning, eventlog.Error}, filter.Level) {
		return refuse(http.StatusBadRequest, "level must be info, warning or error")
	}
	seen := map[[2]string]bool{}
	events, err := c.events.Earlier(c.ctx, filter, func(e eventlog.Event) bool {
		about := [2]string{e.Stream, e.Target}
		if _, judged := seen[about]; !judged {
			seen[about] = c.seesEvent(e)
		}
		return seen[about]
	})
	if err != nil {
		return err
	}
	for i, e := range events {
		events[i].Message = c.message(e)
	}
	return c.ok("events", events)
}

func (c *call) seesEvent(e eventlog.Event) bool {
	switch {
	case c.scope.IsAdmin():
		return true
	case e.Target != "":
		_, granted := c.scope.Find(e.Target)
		return granted
	case e.Stream != "":
		_, err := c.namedStream(e.Stream, access.Viewer)
		return err == nil
	}
	return c.scope.SeesSystem()
}

// message passes the events that are known to hold only names and counts. Any other may quote a row.
func (c *call) message(e eventlog.Event) string {
	plain := slices.Contains([]string{"expectation", "replay", "discard", requestKind}, e.Kind)
	if (plain || e.IsSummary()) && e.Level != eventlog.Error {
		return c.scope.Redact(e.Message)
	}
	return c.scope.Message(catalog.Flow(c.env.Graph, e.Stream, e.Target), e.Message)
}
