package eventlog

import (
	"context"
	"database/sql"
	"fmt"
	"maps"
	"slices"
	"time"

	"ingest/internal/pipeline/rules"
)

// rules records how a flow's rules fared, so that each row counts once: a try replaces the try that failed before it,
// and a rebuild moves aside all that came before it.
func (w *writer) rules(runID string, f Flow) {
	const ofFlow = ` FROM expectation_runs WHERE target = ? AND stream = ?`
	if f.Status == OK || len(f.Rules)+len(f.Tried) > 0 {
		w.Exec(`DELETE`+ofFlow+` AND committed = 0`, f.Target, f.Stream)
	}
	if f.Rebuilt {
		w.Exec(`INSERT INTO expectation_runs_replaced SELECT *`+ofFlow, f.Target, f.Stream)
		w.Exec(`DELETE`+ofFlow, f.Target, f.Stream)
	}
	insert := func(rule rules.Count, isCommitted bool) {
		w.insert("expectation_runs", runID, f.Stream, f.Target, stamp(f.Started), rule.Name, rule.Action, rule.Passed, rule.Failed, isCommitted)
	}
	for i, rule := range slices.Concat(f.Rules, f.Tried) {
		insert(rule, i < len(f.Rules))
		if rule.Failed > 0 {
			message := fmt.Sprintf("rule %s (%s) failed on %d of %d rows", rule.Name, rule.Action, rule.Failed, rule.Passed+rule.Failed)
			w.event(Event{RunID: runID, Stream: f.Stream, Target: f.Target, Level: Warning, Kind: "expectation", Message: message})
		}
	}
	for _, name := range slices.Sorted(maps.Keys(f.Reasons)) {
		if rows := f.Reasons[name]; rows > 0 {
			insert(rules.Count{Name: name, Action: rules.Quarantine, Passed: f.Read - rows, Failed: rows}, true)
		}
	}
}

// RuleRun is how one rule fared in one run. A built-in reason has one only for a run in which it applied.
type RuleRun struct {
	RunID, Stream, Target string
	Started               time.Time
	// Replaced means that a later rebuild counted the same rows again.
	Replaced bool
	rules.Count
}

// RuleRuns returns the counts of every rule since a time. Those of one flow come oldest first.
func (l *Log) RuleRuns(ctx context.Context, since time.Time) (runs []RuleRun, err error) {
	for _, table := range []string{"expectation_runs_replaced", "expectation_runs"} {
		err = l.each(ctx, func(rows *sql.Rows) error {
			r := RuleRun{Replaced: table != "expectation_runs"}
			var at string
			err := rows.Scan(&r.RunID, &r.Stream, &r.Target, &at, &r.Name, &r.Action, &r.Passed, &r.Failed)
			r.Started = parseTime(at)
			runs = append(runs, r)
			return err
		}, `SELECT run_id, stream, target, started_at, name, action, passed, failed FROM `+table+`
			WHERE started_at >= ? ORDER BY rowid`, stamp(since))
		if err != nil {
			return nil, err
		}
	}
	return runs, nil
}
