package server

import (
	"errors"
	"net/http"
	"slices"
	"strings"
	"time"

	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/ops"
	"ingest/internal/pipeline"
	"ingest/internal/workspace/eventlog"
)

type load struct {
	ops.Load
	// Table is the bronze table that has it.
	Table  string `json:"table"`
	Stream string `json:"stream"`
}

// heldInput is a file, or anything else, that the last run of a load left in its source.
type heldInput struct {
	Stream  string `json:"stream"`
	Message string `json:"message"`
}

// loadersOf returns the flows that load a bronze table, or the bronze tables that a table is refined from.
func (c *call) loadersOf(table pipeline.Table) (loaders []*pipeline.Flow) {
	for _, f := range table.Node.Flows {
		if f.Load == nil && f.From.Node != nil {
			f = f.From.Node.Load()
		}
		if f != nil && f.Load != nil && c.scope.Sees(f.Node.Target()) && !slices.Contains(loaders, f) {
			loaders = append(loaders, f)
		}
	}
	return loaders
}

func (c *call) loadsOf(bronze *pipeline.Node) ([]ops.Load, error) {
	head, err := c.env.Head(c.ctx, bronze)
	if err != nil {
		return nil, err
	}
	session := c.env.LocalSession()
	defer session.Close()
	return ops.Loads(c.ctx, session, head)
}

func (c *call) loads() error {
	table, err := c.namedTable()
	limit, badLimit := c.number("limit", 50, 1, 1000)
	if err := errors.Join(err, badLimit); err != nil {
		return err
	}
	statuses, err := c.events.Statuses(c.ctx)
	if err != nil {
		return err
	}
	loads, held := []load{}, []heldInput{}
	for _, f := range c.loadersOf(table) {
		found, err := c.loadsOf(f.Node)
		if err != nil {
			return err
		}
		for _, one := range slices.Backward(found) {
			if strings.Contains(one.File, c.param("file")) {
				loads = append(loads, load{one, f.Node.String(), f.Name})
			}
		}
		if status := statuses[eventlog.StatusKey(f.Name, f.Node.String())]; status.Status == eventlog.Failed {
			for line := range strings.Lines(c.scope.Message(f, status.Error)) {
				held = append(held, heldInput{f.Name, strings.TrimSpace(line)})
			}
		}
	}
	slices.SortStableFunc(loads, func(a, b load) int { return b.Time.Compare(a.Time) })
	return c.reply(http.StatusOK, struct {
		Loads []load      `json:"loads"`
		Total int         `json:"total"`
		Held  []heldInput `json:"held"`
	}{loads[:min(limit, len(loads))], len(loads), held})
}

// retract takes one load back. Its file and time name it, so a later reading of the same file stays.
func (c *call) retract() error {
	table, err := c.namedTable()
	if err != nil {
		return err
	}
	var body struct {
		File   string    `json:"file"`
		Time   time.Time `json:"time"`
		DryRun bool      `json:"dry_run"`
	}
	if err := c.read(&body); err != nil {
		return err
	}
	if table.Node.Load() == nil || body.Time.IsZero() {
		return refuse(http.StatusBadRequest, "name a load by its table, file and time, as /loads gives them")
	}
	loads, err := c.loadsOf(table.Node)
	if err != nil {
		return err
	}
	i := slices.IndexFunc(loads, func(l ops.Load) bool { return l.File == body.File && l.Time.Equal(body.Time) })
	if i < 0 {
		return refuse(http.StatusConflict, "%s has no such load; it may have been retracted or replaced", table)
	}
	request := ops.Retraction{Name: table.Node.String(), DryRun: body.DryRun, Wait: true, Actor: c.scope.Name}
	request.Where = schema.IngestedAt + " = " + sqlb.Time(body.Time).In(sqlb.DuckDB)
	if isEmpty := loads[i].Records+loads[i].Malformed == 0; isEmpty { // a snapshot, which no condition picks
		request.Where, request.Files = "", []string{body.File}
	} else if body.File != "" {
		request.Where = schema.SourceFile + " = " + sqlb.String(body.File).In(sqlb.DuckDB) + " AND " + request.Where
	}
	done, err := ops.Retract(c.ctx, c.Workspace, c.env, request)
	if err != nil {
		return refuse(http.StatusConflict, "%v", err)
	}
	return c.reply(http.StatusOK, done)
}
