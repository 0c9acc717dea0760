package server

import (
	"cmp"
	"net/http"
	"slices"
	"strings"

	"ingest/generic"
	"ingest/internal/ops/access"
	"ingest/internal/ops/catalog"
	"ingest/internal/pipeline"
	"ingest/internal/workspace/eventlog"
)

// checkState is a check that is declared, and how it last fared. One that has never been judged has no status.
type checkState struct {
	eventlog.CheckOutcome
	// Detail is the failure, while it holds a batch.
	Detail    string `json:"detail,omitempty"`
	MayAccept bool   `json:"may_accept"`
}

func (c *call) checksOf(node *pipeline.Node, statuses map[string]eventlog.Status) (states []checkState, err error) {
	outcomes, err := c.events.LastChecks(c.ctx, node.String())
	for _, check := range node.Checks {
		isJudged := false
		for _, outcome := range outcomes {
			f := catalog.Flow(c.env.Graph, outcome.Stream, outcome.Table)
			if f == nil || outcome.Name != check.Name {
				continue
			}
			state := checkState{CheckOutcome: outcome, MayAccept: outcome.Holds && c.scope.On(node.Target()) >= access.Steward}
			if outcome.Holds {
				state.Detail = c.scope.Message(f, statuses[eventlog.StatusKey(outcome.Stream, outcome.Table)].Error)
			}
			states, isJudged = append(states, state), true
		}
		if !isJudged {
			states = append(states, checkState{CheckOutcome: eventlog.CheckOutcome{
				Stream: check.Flow.Name, Table: node.String(), Name: check.Name, Action: cmp.Or(check.Action, "fail"),
			}})
		}
	}
	return states, err
}

func (c *call) checks() error {
	statuses, err := c.events.Statuses(c.ctx)
	if err != nil {
		return err
	}
	all := []checkState{}
	for _, node := range c.env.Graph.Nodes {
		if len(node.Checks) == 0 || !c.scope.Sees(node.Target()) {
			continue
		}
		states, err := c.checksOf(node, statuses)
		if err != nil {
			return err
		}
		all = append(all, states...)
	}
	return c.ok("checks", all)
}

// accept queues a run that lets a held batch through. The run loads nothing, so the batch does not grow by it.
func (c *call) accept() error {
	table, err := c.namedTable()
	if err != nil {
		return err
	}
	if c.scope.On(table.Node.Target()) < access.Steward {
		return refuse(http.StatusForbidden, "this takes a steward of %s", table)
	}
	var body struct {
		// Checks has, for each check, the count of offenders that the caller saw.
		Checks map[string]int64 `json:"checks"`
	}
	if err := c.read(&body); err != nil {
		return err
	}
	if len(body.Checks) == 0 {
		return refuse(http.StatusBadRequest, `name each check with its "offending" from /checks, as {"checks": {"one_per_order": 2}}`)
	}
	states, err := c.checksOf(table.Node, nil)
	if err != nil {
		return err
	}
	request := generic.Request{Actor: c.scope.Name, Table: table.Node.String()}
	for name, offending := range body.Checks {
		i := slices.IndexFunc(states, func(s checkState) bool { return s.Holds && strings.EqualFold(s.Name, name) && s.Offending == offending })
		if i < 0 {
			return refuse(http.StatusConflict, "%q holds no such batch of %s now; look at the checks again", name, table)
		}
		request.Streams, request.Accept = append(request.Streams, states[i].Stream), append(request.Accept, states[i].Name)
	}
	request.Streams = slices.Compact(slices.Sorted(slices.Values(request.Streams)))
	if err := c.RunNow(request); err != nil {
		return refuse(http.StatusServiceUnavailable, "%v", err)
	}
	return c.reply(http.StatusAccepted, map[string][]string{"streams": request.Streams})
}
