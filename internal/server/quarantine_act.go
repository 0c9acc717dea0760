package server

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"

	"ingest/generic"
	"ingest/internal/engine"
	"ingest/internal/engine/sqlb"
	"ingest/internal/ops/access"
	"ingest/internal/ops/catalog"
	"ingest/internal/pipeline"
	"ingest/internal/pipeline/flow"
	"ingest/internal/workspace"
	"ingest/quarantine"
)

// sight is what a page of a quarantine stood for: how many rows matched, and up to which id.
type sight struct {
	quarantine.Seen
	rows int64
}

func (s sight) String() string { return fmt.Sprintf("%s:%d:%d", s.Epoch, s.LastID, s.rows) }

func (c *call) look(session *catalog.QuerySession, of pipeline.Table, rows sqlb.SQL) (sight, error) {
	head, err := c.env.Head(c.ctx, of.Node)
	if err != nil {
		return sight{}, err
	}
	row, err := engine.One(c.ctx, session, sqlb.F("SELECT coalesce(max(_id), 0), count(*) FROM ($1) AS seen", rows))
	if err != nil {
		return sight{}, err
	}
	return sight{quarantine.Seen{Epoch: head.Epoch, LastID: row.Int(0)}, row.Int(1)}, nil
}

// choose reads a choice of rows. The sight is nil if the caller does not say what was shown.
func (c *call) choose(of pipeline.Table, rule string, ids []string, shown string) (flow.Choice, *sight, error) {
	choice := flow.Choice{Rule: rule}
	for _, text := range ids {
		id, err := strconv.ParseInt(text, 10, 64)
		if err != nil {
			return choice, nil, refuse(http.StatusBadRequest, "%q is not a row's _id", text)
		}
		choice.IDs = append(choice.IDs, id)
	}
	if shown == "" {
		return choice, nil, nil
	}
	var seen sight
	if _, err := fmt.Sscan(strings.ReplaceAll(shown, ":", " "), &seen.Epoch, &seen.LastID, &seen.rows); err != nil {
		return choice, nil, refuse(http.StatusBadRequest, "shown must be the text that the quarantine's page gave")
	}
	head, err := c.env.Head(c.ctx, of.Node)
	if err == nil && head.Epoch != seen.Epoch {
		err = refuse(http.StatusConflict, "%v", quarantine.ErrRebuilt)
	}
	if len(ids) == 0 {
		choice.Through = seen.LastID
	}
	return choice, &seen, err
}

// request reads which rows to act on. All of them must be asked for in so many words. It is nil if there is none.
func (c *call) request(table pipeline.Table, isReplay bool) (*quarantine.Request, error) {
	var body struct {
		All        bool          `json:"all"`
		Rule       string        `json:"rule"`
		IDs        []json.Number `json:"ids"`
		Shown      string        `json:"shown"`
		MaxRemoved *int64        `json:"max_removed"`
	}
	if err := c.read(&body); err != nil {
		return nil, err
	}
	if body.All == (body.Rule != "" || len(body.IDs) > 0) {
		return nil, refuse(http.StatusBadRequest, `say which rows: either "all": true, or "rule" or "ids"`)
	}
	var ids []string
	for _, id := range body.IDs {
		ids = append(ids, id.String())
	}
	choice, seen, err := c.choose(table, cmp.Or(body.Rule, c.param("rule")), ids, body.Shown)
	if err != nil {
		return nil, err
	}
	// The service applies the YAML: a file may be half saved now, and its changes are not the caller's.
	request := &quarantine.Request{Name: table.String(), Rule: choice.Rule, IDs: choice.IDs, Actor: c.scope.Name, SkipYAML: true}
	if isReplay {
		request.MaxRemoved = body.MaxRemoved
	}
	if seen != nil {
		request.Seen = &quarantine.Seen{Epoch: seen.Epoch, LastID: choice.Through}
	}
	if len(ids) > 0 || seen == nil && c.param("value") == "" {
		return request, nil
	}
	return c.narrow(request, table, choice, seen)
}

// narrow keeps a request to the rows that a search finds, and to no more of them than were shown.
func (c *call) narrow(request *quarantine.Request, table pipeline.Table, choice flow.Choice, seen *sight) (*quarantine.Request, error) {
	session := catalog.NewQuerySession(c.env)
	defer session.Close()
	rows, err := c.rejected(session, table, choice)
	if _, none := errors.AsType[flow.Waiting](err); none {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	now, err := c.look(session, table, rows)
	if err != nil || now.rows == 0 {
		return nil, err
	}
	if seen != nil && now.rows > seen.rows {
		return nil, refuse(http.StatusConflict, "%d rows match now, and %d were shown, so nothing was changed; look again", now.rows, seen.rows)
	}
	request.Seen = &now.Seen
	if c.param("value") == "" {
		return request, nil
	}
	found, err := session.Rows(c.ctx, sqlb.F("SELECT _id FROM ($1) AS found", rows))
	for _, row := range found {
		request.IDs = append(request.IDs, row.Int(0))
	}
	return request, err
}

func (c *call) replay() error { return c.act(quarantine.Replay, true) }

func (c *call) discard() error { return c.act(quarantine.Discard, false) }

func (c *call) act(do func(context.Context, *generic.Workspace, quarantine.Request) (quarantine.Outcome, error), isReplay bool) error {
	table, err := c.namedQuarantine()
	if err != nil {
		return err
	}
	if c.scope.On(table) < access.Steward || isReplay && c.scope.On(table.Node.Target()) < access.Steward {
		return refuse(http.StatusForbidden, "this takes a steward of %s, and for a replay also of the table that it guards", table)
	}
	request, err := c.request(table, isReplay)
	if err != nil {
		return err
	}
	var outcome quarantine.Outcome
	if request != nil { // once begun, it is finished and logged even if the caller leaves
		outcome, err = do(context.WithoutCancel(c.ctx), c.Workspace, *request)
	}
	if removal, ok := errors.AsType[quarantine.RemovalError](err); ok {
		return &failure{status: http.StatusConflict, Message: removal.Error(), Removes: removal.Rows}
	}
	if errors.Is(err, workspace.ErrBusy) {
		return refuse(http.StatusConflict, "a run is writing to this table; try again when it has finished")
	} else if err != nil {
		return refuse(http.StatusConflict, "%s", c.scope.Message(table.Node.Flows[0], c.Workspace.Scrub(err.Error())))
	}
	if !c.scope.IsAdmin() && len(outcome.Warnings) > 0 { // they may quote any table
		outcome.Warnings = []string{"There were warnings, which only an admin can read."}
	}
	return c.reply(http.StatusOK, outcome)
}
