// Package quarantine acts on the rows that a stream's rules rejected.
//
// They are kept in the table quarantine.<target>: each row as it arrived, with the list _failed_rules,
// the text _error, and, for a record that could not be parsed, its text in _raw.
package quarantine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"ingest/controltable"
	"ingest/generic"
	"ingest/internal/lake"
	"ingest/internal/pipeline"
	"ingest/internal/pipeline/flow"
	"ingest/internal/workspace"
	"ingest/internal/workspace/eventlog"
)

// Request picks rows. With only Name, it picks all of that quarantine.
type Request struct {
	// Name is a stream, or a table that several streams feed.
	Name string
	// Rule picks the rows that failed a rule, or have a built-in reason such as "malformed".
	Rule string
	// Where is a SQL condition over the quarantine's columns.
	Where string
	// IDs pick rows by the id that `ingest quarantine list` shows.
	IDs []int64
	// Seen, if set, keeps the request to rows that the caller has looked at.
	Seen *Seen
	// MaxRemoved, if set, is how many rows a replay may drop or filter. Beyond it, the error is a RemovalError.
	MaxRemoved *int64
	// SkipYAML goes by the control table as it is, without applying the YAML first.
	SkipYAML bool
	// Accept names checks whose failure does not hold a replay back.
	Accept []string
	// Wait waits for a run that holds the table.
	Wait bool
	// Actor is who asked, for the event log. The default is the system's user.
	Actor string
}

// Seen is a quarantine at one moment. Ids rise within an epoch, and a full refresh starts the next epoch.
type Seen struct {
	Epoch  string
	LastID int64
}

// ErrRebuilt is the error for a quarantine whose rows have new ids since they were Seen.
var ErrRebuilt = errors.New("the quarantine was rebuilt since these rows were shown, so nothing was changed; look at it again")

// RemovalError is the error for a replay that would remove more than MaxRemoved rows.
type RemovalError struct{ Rows int64 }

func (e RemovalError) Error() string {
	return fmt.Sprintf("today's filter or a drop rule would remove %d of these rows: they would leave the quarantine, "+
		"and not reach the table", e.Rows)
}

// check refuses a batch that goes beyond what the caller agreed to. Some rows may have been removed before it.
func (r Request) check(batch *flow.Batch, before lake.Counts) error {
	if r.Seen != nil && r.Seen.Epoch != batch.Tx.Base().Epoch {
		return ErrRebuilt
	}
	removed := batch.Report.Dropped + batch.Report.Filtered
	if r.MaxRemoved != nil && removed > 0 && removed+before.Dropped+before.Filtered > *r.MaxRemoved {
		return RemovalError{removed}
	}
	return nil
}

func (r Request) choice() flow.Choice {
	choice := flow.Choice{Rule: r.Rule, Where: r.Where, IDs: r.IDs}
	if r.Seen != nil {
		choice.Through = r.Seen.LastID
	}
	return choice
}

func (r Request) env(ctx context.Context, w *generic.Workspace, actor string) (*flow.Env, controltable.Report, error) {
	if !r.SkipYAML {
		return w.Apply(ctx, actor)
	}
	env, err := w.Current(ctx)
	return env, controltable.Report{}, err
}

// Outcome says what became of the rows picked: Read = Written + Dropped + Quarantined + Filtered.
type Outcome struct {
	Read    int64 `json:"read"`
	Written int64 `json:"written"`
	Dropped int64 `json:"dropped"`
	// Quarantined counts those that stay.
	Quarantined int64    `json:"quarantined"`
	Filtered    int64    `json:"filtered"`
	Warnings    []string `json:"warnings,omitempty"`
}

// Replay runs today's filter, columns and rules over the rows. Those that pass move to the target, once;
// what depends on it follows at the next sync. Malformed records stay.
func Replay(ctx context.Context, w *generic.Workspace, request Request) (Outcome, error) {
	return act(ctx, w, request, "replay", flow.Replay)
}

// Discard deletes the rows from the quarantine. Bronze keeps them, so a full refresh judges them again.
func Discard(ctx context.Context, w *generic.Workspace, request Request) (Outcome, error) {
	return act(ctx, w, request, "discard", flow.Discard)
}

type action func(context.Context, *flow.Env, *pipeline.Flow, *flow.Batch, flow.Choice) error

func act(ctx context.Context, w *generic.Workspace, request Request, verb string, do action) (Outcome, error) {
	actor := cmp.Or(request.Actor, workspace.Actor())
	env, applied, err := request.env(ctx, w, actor)
	if err != nil {
		return Outcome{}, err
	}
	flows, err := flow.Quarantined(env.Graph, request.Name)
	if err != nil {
		return Outcome{}, err
	}
	accepted := flow.Acceptance{Checks: request.Accept, Flows: flows, By: actor}
	if err := accepted.Validate(); err != nil {
		return Outcome{}, fmt.Errorf("%w: %w", generic.ErrOptions, err)
	}
	var names []lake.Name
	for _, f := range flows {
		if err := flow.CheckReplayable(f); err != nil {
			return Outcome{}, err
		}
		names = append(names, f.Node.Name)
	}
	unlock, err := w.LockAll(ctx, slices.Compact(names), request.Wait)
	if err != nil {
		return Outcome{}, err
	}
	defer unlock()
	var total flow.Report
	for _, problem := range slices.Concat(applied.Refusals, applied.Conflicts) {
		total.Warnings = append(total.Warnings, "the last good rules were used, because of "+problem.Error())
	}
	run, err := w.StartRun(env, "quarantine "+verb+" "+request.Name, actor, false)
	if err != nil {
		return Outcome{}, err
	}
	run.Accepted = accepted
	choice, status := request.choice(), eventlog.OK
	for _, f := range flows {
		var report flow.Report
		err = run.Transact(ctx, f.Node, func(tx *lake.Tx) error {
			batch := &flow.Batch{Tx: tx, Session: env.Session(f)}
			defer batch.Session.Close()
			if err := do(ctx, env, f, batch, choice); err != nil {
				return err
			}
			if err := request.check(batch, total.Counts); err != nil {
				tx.Discard(ctx)
				return err
			}
			reports := map[*pipeline.Flow]*flow.Report{}
			if batch.Report.Written > 0 { // otherwise the table stays as it is
				reports[f] = &batch.Report
			}
			_, warnings, err := run.Publish(ctx, batch.Tx, "QUARANTINE", reports)
			report = batch.Report
			report.Warnings = append(report.Warnings, warnings...)
			return err
		})
		if _, isQuestion := errors.AsType[RemovalError](err); isQuestion {
			status = eventlog.Canceled
			break
		}
		event := eventlog.Event{Stream: f.Name, Target: f.Node.String(), Level: eventlog.Info, Kind: verb}
		if err != nil {
			err, status = fmt.Errorf("%s: %w", f.Name, flow.Place(f, err)), eventlog.Failed
			event.Level, event.Message = eventlog.Error, err.Error()
			run.Event(event)
			break
		}
		total.Add(report)
		run.Checks(eventlog.Flow{Stream: f.Name, Target: f.Node.String(), Started: time.Now(), Checks: report.Checks})
		event.Message = fmt.Sprintf("%s by %s: %s", verb, actor, eventlog.Summary(report.Counts))
		run.Event(event)
	}
	if doubt := choice.DoubtOfRule(flows); status == eventlog.OK && total.Read == 0 && doubt != "" {
		total.Warnings = append(total.Warnings, doubt)
	}
	if err := run.Finish(status); err != nil {
		total.Warnings = append(total.Warnings, "the event log lacks this: "+err.Error())
	}
	return Outcome{total.Read, total.Written, total.Dropped, total.Quarantined, total.Filtered, total.Warnings}, err
}
