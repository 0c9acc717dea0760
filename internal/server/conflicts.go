package server

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"ingest/controltable"
	"ingest/internal/ops/access"
	"ingest/internal/pipeline"
	"ingest/internal/workspace/eventlog"
)

// conflict is a dispute between the YAML and the control table, as the caller may see it.
type conflict struct {
	ID string `json:"id"`
	controltable.Dispute
	MaySettle bool `json:"may_settle"`
}

func (c *call) conflictsIn(report controltable.Report) []conflict {
	conflicts := []conflict{}
	for _, d := range report.Disputes {
		one := conflict{ID: d.ID(), Dispute: d, MaySettle: c.scope.IsAdmin()}
		if !c.scope.IsAdmin() {
			stream, err := c.namedStream(d.Stream, access.Viewer)
			if err != nil {
				continue
			}
			if d.Field != "" && c.scope.SeesField(stream, d.Field, d.Stored) && c.scope.SeesField(stream, d.Field, d.Written) {
				isOthers := func(f *pipeline.Flow) bool { return f.Load == nil && c.scope.On(f.Node.Target()) < access.Steward }
				one.MaySettle = slices.Contains(c.scope.Editable(stream), d.Field) && !slices.ContainsFunc(c.env.Graph.FlowsOf(d.Stream), isOthers)
			} else {
				one.ID, one.Stored, one.Written = "", hiddenValue, hiddenValue
			}
		}
		conflicts = append(conflicts, one)
	}
	return conflicts
}

func (c *call) conflicts() error {
	report, err := c.table.Unapplied(c.ctx)
	if err != nil {
		return err
	}
	return c.ok("conflicts", c.conflictsIn(report))
}

func (c *call) settle() error {
	var body struct {
		Keep controltable.Side `json:"keep"`
	}
	if err := c.read(&body); err != nil {
		return err
	}
	if body.Keep != controltable.StoredSide && body.Keep != controltable.FileSide {
		return refuse(http.StatusBadRequest, `say which value to keep: {"keep": "stored"} or {"keep": "written"}`)
	}
	c.editing.Lock()
	defer c.editing.Unlock()
	report, err := c.table.Unapplied(c.ctx)
	if err != nil {
		return err
	}
	conflicts, id := c.conflictsIn(report), c.r.PathValue("id")
	i := slices.IndexFunc(conflicts, func(one conflict) bool { return one.ID == id })
	switch {
	case i < 0:
		err = controltable.ErrDisputeChanged
	case !conflicts[i].MaySettle:
		return refuse(http.StatusForbidden, "only someone who may edit this field of %s can settle it", conflicts[i].Stream)
	default:
		err = c.table.Settle(c.ctx, c.scope.Name, id, body.Keep)
	}
	if errors.Is(err, controltable.ErrDisputeChanged) {
		return refuse(http.StatusConflict, "%v", err)
	} else if err != nil {
		return err
	}
	if err := c.auditSettling(conflicts[i].Dispute, body.Keep); err != nil {
		return err
	}
	return c.ok("stream", conflicts[i].Stream)
}

// auditSettling records who chose, since keeping the stored value leaves nothing in the stream's history.
func (c *call) auditSettling(d controltable.Dispute, kept controltable.Side) error {
	what := strings.TrimSpace(cmp.Or(d.Field, "the stream") + " " + d.Item)
	message := fmt.Sprintf("%s settled the conflict over %s, and kept the %s value", c.scope.Name, what, kept)
	return c.events.Add(c.ctx, eventlog.Event{Stream: d.Stream, Level: eventlog.Info, Kind: requestKind, Message: message})
}
