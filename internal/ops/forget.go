package ops

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"ingest/generic"
	"ingest/internal/lake"
	"ingest/internal/pipeline"
	"ingest/internal/pipeline/flow"
	"ingest/internal/workspace"
	"ingest/internal/workspace/eventlog"
)

// An erasure remembers its subjects, retracts their records from bronze, has all that reads bronze follow, and then
// deletes the past of each table. Any step can be repeated, and the lake keeps what the later ones need to know.

// Erased says what an erasure did, or would do. It holds no value of a subject, except perhaps in the causes of NotCleaned.
type Erased struct {
	Kind     string `json:"kind"`
	Subjects int    `json:"subjects"`
	DryRun   bool   `json:"dry_run"`
	// Records counts what was taken out of bronze.
	Records int64         `json:"records"`
	Tables  []ErasedTable `json:"tables"`
	// Files counts the old files that were deleted.
	Files    int      `json:"files"`
	Branches []string `json:"branches,omitempty"`
	// OutOfReach are the places that may hold the subjects' values, and that ingest does not change.
	OutOfReach []string    `json:"out_of_reach"`
	NotCleaned []Uncleaned `json:"not_cleaned"`
	// Unmatched has the places, from 1, of the given values that no record has.
	Unmatched []int `json:"unmatched,omitempty"`
}

// ErasedTable is a table that may have held the subjects. Rows is how many it has lost, or nil where a dry run cannot tell.
type ErasedTable struct {
	Table string `json:"table"`
	Rows  *int64 `json:"rows"`
}

// Uncleaned is a table, or another part of the workspace, that may still hold the subjects.
type Uncleaned struct {
	Table string `json:"table"`
	Cause string `json:"cause"`
}

// erasure is one run of Forget.
type erasure struct {
	flow.Erasure
	Erased
	workspace *generic.Workspace
	run       *workspace.Run
	// origins are the bronze tables that have the kind of subject, and nodes are those and all that is made from them.
	origins, nodes []*pipeline.Node
	// failures are the last errors of the flows that followed, by target.
	failures map[string]string
}

func newErasure(env *flow.Env, subjects Subjects) *erasure {
	e := &erasure{Erasure: flow.Erasure{Env: env, Kind: subjects.Kind, Found: map[string]bool{}}, failures: map[string]string{}}
	e.Erased = Erased{Kind: subjects.Kind, Subjects: len(subjects.Values), Tables: []ErasedTable{}, NotCleaned: []Uncleaned{}}
	loads := env.Graph.Flows(func(f *pipeline.Flow) bool { return f.Load != nil && len(f.Node.SubjectPaths(subjects.Kind)) > 0 })
	for _, f := range loads {
		e.origins = append(e.origins, f.Node)
	}
	for _, f := range env.Graph.WithDownstream(loads) {
		e.nodes = append(e.nodes, f.Node)
	}
	e.nodes = slices.Compact(e.nodes)
	for _, node := range env.Graph.Nodes {
		if len(node.SubjectPaths(subjects.Kind)) > 0 && !slices.Contains(e.nodes, node) {
			e.fail(node.String(), "a stream that reads it has these subjects, but no stream that loads its records does; add them there")
		}
	}
	return e
}

func (e *erasure) fail(table, cause string) {
	if !e.hasFailed(table) {
		e.NotCleaned = append(e.NotCleaned, Uncleaned{table, e.Env.Secrets.Scrub(cause)})
	}
}

func (e *erasure) hasFailed(table string) bool {
	return slices.ContainsFunc(e.NotCleaned, func(u Uncleaned) bool { return u.Table == table })
}

// Forget erases some subjects. It waits for the runs that hold their tables. What it could not clean is in the result.
func Forget(ctx context.Context, w *generic.Workspace, env *flow.Env, subjects Subjects, actor string) (Erased, error) {
	e := newErasure(env, subjects)
	var names []lake.Name
	for _, node := range e.nodes {
		if node.IsStored() {
			names = append(names, node.Name)
		}
	}
	unlock, err := w.LockAll(ctx, names, true)
	if err != nil {
		return e.Erased, err
	}
	defer unlock()
	e.workspace = w
	if e.run, err = w.StartRun(env, "forget "+subjects.Kind, actor, false); err != nil {
		return e.Erased, err
	}
	err = e.cleanLake(ctx, subjects)
	e.noteUnmatched(subjects)
	status := eventlog.OK
	if err != nil || len(e.NotCleaned) > 0 {
		status = eventlog.Failed
	}
	if err = errors.Join(err, e.run.Finish(status)); err != nil {
		return e.Erased, fmt.Errorf("the erasure is not finished; run it again: %w", err)
	}
	return e.Erased, e.finish(ctx, actor)
}

func (e *erasure) noteUnmatched(subjects Subjects) {
	for i, value := range subjects.given {
		if !e.Found[value] {
			e.Unmatched = append(e.Unmatched, i+1)
		}
	}
}

func (e *erasure) cleanLake(ctx context.Context, subjects Subjects) error {
	// A join is corrected by what its inputs lose from here on, which should be nothing but the subjects' rows.
	if slices.ContainsFunc(e.nodes, func(node *pipeline.Node) bool { return slices.ContainsFunc(node.Flows, flow.Joins) }) {
		e.follow(ctx, e.origins...)
	}
	before, err := e.begin(ctx, subjects)
	if err != nil {
		return err
	}
	counted := e.countWhereBehind(ctx)
	for _, node := range e.origins {
		if err := e.takeOut(ctx, node); err != nil {
			e.fail(node.String(), err.Error())
		}
	}
	e.follow(ctx, e.origins...)
	for _, node := range e.nodes {
		if err := e.cleanRows(ctx, node); err != nil {
			e.fail(node.String(), err.Error())
		}
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	e.countRows(ctx, before, counted)
	e.listOutOfReach(ctx)
	for _, node := range e.nodes {
		if err := e.purge(ctx, node); err != nil {
			e.fail(node.String(), err.Error())
		}
	}
	return errors.Join(e.checkAbandoned(ctx), ctx.Err())
}

// begin remembers the subjects, and where the tables stand. From then on no load takes their records.
func (e *erasure) begin(ctx context.Context, subjects Subjects) (heads map[*pipeline.Node]*lake.Head, err error) {
	heads = map[*pipeline.Node]*lake.Head{}
	begun := lake.Erasure{Since: map[string]time.Time{}, Before: map[string]lake.Bookmark{}}
	for _, node := range e.nodes {
		if !node.IsStored() {
			continue
		}
		if head, err := e.Env.Head(ctx, node); err == nil { // the step that needs the table names it
			heads[node] = head
			for role := range head.Tables {
				begun.Before[head.InputKey(role)] = head.Bookmark(role)
			}
		}
	}
	e.Forgotten, err = e.Env.Lake.ChangeForgotten(ctx, func(f *lake.Suppressed) {
		known := len(f.Hashes[subjects.Kind])
		f.Add(subjects.Kind, subjects.Values)
		current, isBegun := f.Unfinished[subjects.Kind]
		if !isBegun {
			current = begun
		}
		if !isBegun || len(f.Hashes[subjects.Kind]) > known {
			current.Latest = begun.Before
		}
		f.Unfinished[subjects.Kind] = current
	})
	return heads, err
}

// takeOut retracts the subjects' records from a bronze table.
func (e *erasure) takeOut(ctx context.Context, node *pipeline.Node) error {
	if err := e.Env.Lake.Fence(ctx, node.Name); err != nil { // a load on another host may not know of the subjects yet
		return err
	}
	e.Env.Forget(node)
	var held flow.Holding
	err := e.transact(ctx, node, func(b *flow.Batch) (err error) {
		if held, err = e.InBronze(ctx, b.Session, node.Load(), b.Tx.Base()); err != nil {
			return err
		}
		if err := e.noteSince(ctx, b.Tx.Base(), held); err != nil {
			return err
		}
		if held.Unsafe != nil {
			return held.Unsafe
		}
		if err := held.TakeOut(ctx, node.Load(), b); err != nil {
			return err
		}
		if err := flow.EraseConditions(ctx, b, eventlog.Redacted); err != nil {
			return err
		}
		return e.UnmarkFiles(ctx, b)
	})
	if err == nil {
		e.report(node, held)
	}
	return err
}

// transact commits one change to a node's tables. It runs on DuckDB, as it has no SQL of the user's.
func (e *erasure) transact(ctx context.Context, node *pipeline.Node, change func(*flow.Batch) error) error {
	return e.run.Transact(ctx, node, func(tx *lake.Tx) error {
		b := &flow.Batch{Tx: tx, Session: e.Env.LocalSession()}
		defer b.Session.Close()
		if err := change(b); err != nil {
			return err
		}
		_, _, err := e.run.Commit(ctx, tx, lake.Forget)
		return err
	})
}

// heldSince says since when a bronze table may have held the subjects, if it ever has.
func heldSince(ctx context.Context, head *lake.Head, held flow.Holding) (since time.Time, ever bool, err error) {
	for _, role := range []lake.Role{lake.Target, lake.Malformed} {
		if lost, err := head.HasLostRows(ctx, role); lost || err != nil {
			return time.Time{}, true, err
		}
	}
	return held.Earliest, held.Count > 0, nil
}

// noteSince stores that before the records go, which alone tell it.
func (e *erasure) noteSince(ctx context.Context, head *lake.Head, held flow.Holding) error {
	since, ever, err := heldSince(ctx, head, held)
	if err != nil || !ever {
		return err
	}
	kind, name := e.Erasure.Kind, head.Name().String()
	changed, err := e.Env.Lake.ChangeForgotten(ctx, func(f *lake.Suppressed) {
		begun := f.Unfinished[kind]
		if begun.Since == nil { // a rival has finished meanwhile
			begun.Since = map[string]time.Time{}
		}
		if known, isKnown := begun.Since[name]; !isKnown || since.Before(known) {
			begun.Since[name] = since
		}
		f.Unfinished[kind] = begun
	})
	if err == nil {
		e.Forgotten = changed
	}
	return err
}

func (e *erasure) report(node *pipeline.Node, held flow.Holding) {
	e.Records += held.Count
	if err := cmp.Or(held.Unknown, held.Unsafe); err != nil {
		e.fail(node.String(), err.Error())
	}
	if held.Doubtful+held.Unparsed > 0 {
		e.OutOfReach = append(e.OutOfReach, fmt.Sprintf("%d malformed record(s) of %s may be theirs, and %d of those have a subject's value "+
			"somewhere in their text; see: ingest quarantine %s", held.Doubtful+held.Unparsed, node, held.Doubtful, node.Load().Name))
	}
}

func (e *erasure) follow(ctx context.Context, changed ...*pipeline.Node) {
	outcomes := e.workspace.Follow(ctx, e.Env, e.run, changed)
	for _, outcome := range outcomes {
		delete(e.failures, outcome.Target)
	}
	for _, outcome := range outcomes {
		if outcome.Error != "" {
			e.failures[outcome.Target] = outcome.Error
		}
	}
}

// countWhereBehind counts the subjects' rows in the tables that are about to take other changes too, so that their size will not tell.
func (e *erasure) countWhereBehind(ctx context.Context) map[pipeline.Table]*int64 {
	behind := e.Env.Graph.WithDownstream(e.Env.Graph.Flows(func(f *pipeline.Flow) bool {
		if f.Load != nil || !slices.Contains(e.nodes, f.Node) {
			return false
		}
		unread, _ := e.Env.Unread(ctx, f) // the step that needs the table names it
		return len(unread) > 0
	}))
	session, counted := e.Env.LocalSession(), map[pipeline.Table]*int64{}
	defer session.Close()
	for _, table := range e.tables() {
		if !slices.ContainsFunc(behind, func(f *pipeline.Flow) bool { return f.Node == table.Node }) {
			continue
		}
		if rows, err := e.Count(ctx, session, table); err == nil {
			counted[table] = rows
		}
	}
	return counted
}

func (e *erasure) countRows(ctx context.Context, before map[*pipeline.Node]*lake.Head, counted map[pipeline.Table]*int64) {
	for _, table := range e.tables() {
		head, err := e.Env.Head(ctx, table.Node)
		was := before[table.Node]
		if err != nil || was == nil || !was.Has(table.Role) {
			continue
		}
		lost := max(0, was.Tables[table.Role].Rows-head.Tables[table.Role].Rows)
		if load := table.Node.Load(); load != nil && table.Role == lake.Target { // which may have gained deletes
			lost = head.Flows[load.ID()].Withdrawn.Written - was.Flows[load.ID()].Withdrawn.Written
		} else if counted[table] != nil {
			lost = *counted[table]
		}
		if lost > 0 || table.Role == lake.Target {
			e.Tables = append(e.Tables, ErasedTable{table.String(), &lost})
		}
	}
}

func (e *erasure) tables() (tables []pipeline.Table) {
	for _, node := range e.nodes {
		if node.IsStored() {
			tables = append(tables, node.Target())
		}
		if rejected, has := node.Rejected(); has {
			tables = append(tables, rejected)
		}
	}
	return tables
}

// finish cleans what lies outside the lake, and leaves the receipt.
func (e *erasure) finish(ctx context.Context, actor string) (err error) {
	log, err := e.workspace.Events()
	if err != nil {
		return err
	}
	if err := log.Redact(ctx, e.bystanders()); err != nil {
		e.fail("control.db", err.Error())
	}
	e.workspace.ClearLeftovers(e.Env)
	if e.Branches, err = e.workspace.ForgetInBranches(ctx, e.Env); err != nil {
		e.fail("branches", err.Error())
	}
	receipt := eventlog.Event{RunID: e.run.ID, Level: eventlog.Info, Kind: "forget", Message: e.receipt(actor)}
	if len(e.NotCleaned) > 0 {
		receipt.Level = eventlog.Error
		return log.Add(ctx, receipt)
	}
	if err := log.Add(ctx, receipt); err != nil {
		return err
	}
	_, err = e.Env.Lake.ChangeForgotten(ctx, func(f *lake.Suppressed) { f.Finish(e.Erasure.Kind, e.Forgotten) })
	return err
}

// bystanders returns the streams whose messages cannot quote the subjects' rows.
func (e *erasure) bystanders() (streams []string) {
	isSubjects := func(table pipeline.Table) bool { return slices.Contains(e.nodes, table.Node) }
	mayQuote := func(f *pipeline.Flow) bool {
		checksThem := func(check *pipeline.Check) bool { return slices.ContainsFunc(check.Reads, isSubjects) }
		return isSubjects(f.Node.Target()) || slices.ContainsFunc(f.Node.Checks, checksThem)
	}
	for _, stream := range e.Env.Graph.Metadata.Streams {
		if flows := e.Env.Graph.FlowsOf(stream.Name); len(flows) > 0 && !slices.ContainsFunc(flows, mayQuote) {
			streams = append(streams, stream.Name)
		}
	}
	return streams
}

func (e *erasure) receipt(actor string) string {
	text := fmt.Sprintf("%d subject(s) of the kind %s forgotten by %s: %d record(s), %d old file(s)",
		e.Subjects, e.Erased.Kind, actor, e.Records, e.Files)
	for _, table := range e.Tables {
		text += fmt.Sprintf("; %s %d", table.Table, *table.Rows)
	}
	for _, uncleaned := range e.NotCleaned {
		text += "; NOT cleaned: " + uncleaned.Table
	}
	return text
}
