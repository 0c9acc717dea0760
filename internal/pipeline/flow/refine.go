package flow

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/lake"
	"ingest/internal/pipeline"
	"ingest/internal/pipeline/rules"
)

// batchRows bounds a batch of a backlog. One commit upstream is never split.
const batchRows = 8_000_000

// Arrival numbers the rows that reach a table, over all its flows and batches.
var Arrival = schema.Field{Name: "__ingest_arrival", Type: schema.Of(schema.Int64)}

// refine takes a table's new rows through a row's rules into another table.
type refine struct {
	stateless
	*pipeline.Refine
	env  *Env
	flow *pipeline.Flow
	// columns lists those of the last rows that were judged.
	columns string
	// merge is set while a shared table is rebuilt.
	merge *merge
}

func newRefine(env *Env, f *pipeline.Flow) *refine {
	return &refine{Refine: f.Refine, env: env, flow: f}
}

func (r *refine) Step(ctx context.Context, b *Batch) error {
	f := r.flow
	b.Report.Technique = r.technique()
	if f.Unresolved != nil {
		return f.Unresolved
	}
	shape := f.Shape()
	if err := f.CheckShape(b.Tx, shape); err != nil {
		return err
	}
	source, err := r.env.Head(ctx, f.From.Node)
	if err != nil {
		return err
	}
	progress := b.Tx.Flows[f.ID()]
	progress.Inputs = maps.Clone(progress.Inputs)
	if progress.Inputs == nil {
		progress.Inputs = map[string]lake.Bookmark{}
	}
	if done, err := r.upToDate(source, progress, shape); done || err != nil {
		return err
	}
	set, err := r.env.parseRules(ctx, f)
	if err != nil {
		return err
	}
	if !source.Has(f.From.Role) {
		return Waiting{f.From.String()}
	}
	if err := r.checkNewFeed(ctx, b, source); err != nil {
		return err
	}
	if r.merge, err = r.planMerge(ctx, b); err != nil {
		return err
	}
	if hasSoleDefinition(f, progress) {
		shape[soleDefinitionKey] = shape[pipeline.DefinitionKey]
	}
	r.columns = progress.Shape[pipeline.ColumnsKey]
	if err := r.take(ctx, b, set, source, &progress); err != nil {
		return err
	}
	if r.columns != "" {
		shape[pipeline.ColumnsKey] = r.columns
	}
	progress.Shape, progress.Done = shape, r.runsOnce() && !b.More
	tally(f, &progress, b.Report.Counts)
	b.Tx.Flows[f.ID()] = progress
	return nil
}

// runsOnce leaves `once` to the load flow of a row that has one, which may need several runs to finish.
func (r *refine) runsOnce() bool {
	upstream := r.flow.From.Node.Flows[0]
	return r.flow.Once && (upstream.Load == nil || upstream.Step != r.flow.Step)
}

// inputs are the source's tables that the flow follows.
func (r *refine) inputs() []lake.Role {
	roles := []lake.Role{r.flow.From.Role}
	if r.flow.FromLoad() != nil && r.flow.SQL == "" {
		roles = append(roles, lake.Malformed)
	}
	if r.Merge.FromSnapshots {
		roles = append(roles, lake.Snapshots)
	}
	return roles
}

func (r *refine) upToDate(source *lake.Head, progress lake.Progress, shape map[string]string) (bool, error) {
	if progress.Done && r.flow.Once {
		return true, nil
	}
	if source.Rebuilt(progress.Inputs[source.InputKey(r.flow.From.Role)]) {
		return false, r.sourceRebuilt(source)
	}
	return progress.Shape[pipeline.DefinitionKey] == shape[pipeline.DefinitionKey] && !slices.ContainsFunc(r.inputs(), func(role lake.Role) bool {
		return source.Changed(role, progress.Inputs[source.InputKey(role)])
	}), nil
}

// sourceRebuilt asks for a rebuild, which is refused if the table proves to hold rows that its source no longer does.
func (r *refine) sourceRebuilt(source *lake.Head) error {
	if source.Batch == 0 {
		return fmt.Errorf("its source %s is gone from the lake; restore that, or drop this stream", r.flow.From)
	}
	return Rebuild{r.flow.From.String() + " was rebuilt"}
}

// nextArrival returns the number of the next row to reach the table.
func nextArrival(tx *lake.Tx) int64 {
	next := int64(1)
	for _, progress := range tx.Flows {
		next += progress.Totals.Read
	}
	return next
}

func hasWritten(tx *lake.Tx) bool {
	for _, progress := range tx.Flows {
		if progress.Totals.Written > 0 {
			return true
		}
	}
	return false
}

// changesOf returns the news of one of the source's tables, and moves the flow's bookmark past them.
func changesOf(ctx context.Context, source *lake.Head, role lake.Role, progress *lake.Progress, maxRows int64) (*lake.Changes, error) {
	changes, err := source.Since(ctx, role, progress.Inputs[source.InputKey(role)], maxRows)
	if errors.Is(err, lake.ErrHistoryGone) {
		return nil, fmt.Errorf("%w; rebuild this table with sync --full-refresh", err)
	}
	if err == nil && source.Has(role) {
		progress.Inputs[source.InputKey(role)] = changes.Next
	}
	return changes, err
}

func (r *refine) take(ctx context.Context, b *Batch, set *rules.Set, source *lake.Head, progress *lake.Progress) error {
	limit := int64(batchRows)
	if r.Merge.FromSnapshots {
		limit = 0 // a snapshot is judged whole
	} else if r.Merge.IsCDC() {
		limit *= 8 // each batch may rewrite every open version, which costs more than spilling one sort
	}
	start := maps.Clone(progress.Inputs)
	changes, err := changesOf(ctx, source, r.flow.From.Role, progress, limit)
	if err != nil {
		return err
	}
	b.More = changes.More
	// Records that could not be parsed come with the last batch, and count towards its max_rejected.
	malformed := &lake.Changes{}
	if slices.Contains(r.inputs(), lake.Malformed) && !b.More {
		if malformed, err = changesOf(ctx, source, lake.Malformed, progress, 0); err != nil {
			return err
		}
	}
	if err := r.withdrawCut(ctx, b, set, changes, malformed, progress); err != nil {
		return err
	}
	if (!changes.AppendOnly() || !malformed.AppendOnly()) && isTraced(r.flow) && progress.Traced == progress.Totals.Written {
		progress.Inputs = start
		return r.swap(ctx, b, set, source, progress)
	}
	bad, err := r.unparsedIn(ctx, b, malformed)
	if err != nil {
		return err
	}
	rows, err := r.input(ctx, b, changes, nextArrival(b.Tx))
	if err != nil {
		return err
	}
	if err := r.checkLateValues(ctx, b, rows); err != nil {
		return err
	}
	if rows, err = FillUnchanged(ctx, r.env, b.Session, r.flow, rows); err != nil {
		return err
	}
	var in *rules.Input
	if len(rows.Columns.Data()) > 0 || !changes.Empty() {
		in = &rows
	}
	return r.admit(ctx, b, set, in, bad, news{source, progress, malformed, changes})
}

// unparsed are a batch's malformed records.
type unparsed struct {
	count int64
	// rows numbers them from first, in Arrival.
	rows func(first int64) (sqlb.SQL, schema.Schema, error)
}

func (r *refine) unparsedIn(ctx context.Context, b *Batch, malformed *lake.Changes) (unparsed, error) {
	switch {
	case malformed.AppendOnly():
		return unparsed{count: malformed.Rows(), rows: func(first int64) (sqlb.SQL, schema.Schema, error) {
			rows, err := malformed.Inserts(ctx, b.Session, lake.Read{Ordinal: Arrival.Name, First: first})
			return rows, malformed.Table.Schema, err
		}}, nil
	case r.flow.KeepsHistory(): // so the replaced records stay too
		found, err := r.readingsIn(ctx, b, malformed)
		return found.unparsed(ctx, b.Session), err
	}
	return unparsed{}, r.replaced()
}

// admit judges and stores a batch's rows, if it has any, and sets its malformed records aside.
func (r *refine) admit(ctx context.Context, b *Batch, set *rules.Set, in *rules.Input, bad unparsed, from news) (err error) {
	var verdict *rules.Verdict
	if in != nil {
		in.Rows = r.merge.renumber(r.flow, in.Rows, slices.Concat(in.Columns, in.Carry))
		if verdict, err = r.judge(ctx, b, set, *in); err != nil {
			return err
		}
	}
	first := nextArrival(b.Tx) + b.Report.Read
	b.Report.Add(Report{Counts: lake.Counts{Read: bad.count, Quarantined: bad.count}})
	if err := r.Rules.CheckShare(b.Report.Counts); err != nil {
		return err
	}
	if verdict != nil {
		err = r.store(ctx, b, verdict, from)
	}
	if err != nil || bad.count == 0 {
		return err
	}
	rows, columns, err := bad.rows(first)
	if err != nil {
		return err
	}
	rows, columns = WithMalformedReason(r.merge.renumber(r.flow, rows, columns), columns)
	return quarantine(ctx, b, r.flow, rows, columns, bad.count)
}

func (r *refine) judge(ctx context.Context, b *Batch, set *rules.Set, in rules.Input) (*rules.Verdict, error) {
	if isTraced(r.flow) {
		in = withTrace(in)
	}
	in, err := r.describeEvents(ctx, in)
	if err != nil {
		return nil, err
	}
	verdict, err := Judge(ctx, b, set, in)
	if err != nil && !hasWritten(b.Tx) && set.Premature(ctx, b.Session, in, err) {
		return nil, Waiting{r.flow.From.String()}
	}
	if err == nil && len(verdict.Columns) == 0 {
		return nil, fmt.Errorf("the records of %s have no columns; see ingest query 'FROM %[1]s'", r.flow.From)
	}
	if err != nil {
		return nil, err
	}
	var warning string
	if r.columns, warning, err = checkColumns(ctx, r.flow, b.Tx, verdict); err != nil {
		return nil, err
	}
	if warning != "" {
		b.Report.Warnings = append(b.Report.Warnings, warning)
	}
	return verdict, r.checkDeletesOrdered(ctx, b, verdict)
}

// Judge evaluates a row's rules and adds the outcome to the batch's report. A broken `fail` rule is its error.
func Judge(ctx context.Context, b *Batch, set *rules.Set, in rules.Input) (*rules.Verdict, error) {
	verdict, err := set.Judge(ctx, b.Session, in)
	if err != nil {
		return nil, err
	}
	b.Report.Add(Report{Counts: verdict.Counts, Rules: verdict.Rules})
	if verdict.Warning != "" {
		b.Report.Warnings = append(b.Report.Warnings, verdict.Warning)
	}
	return verdict, verdict.Failure
}

func (r *refine) replaced() error {
	return Rebuild{"rows of " + r.flow.From.String() + " were replaced"}
}

// inputOf returns an input that lacks only its rows and their columns.
func (r *refine) inputOf(ctx context.Context, b *Batch) rules.Input {
	return rules.Input{Name: r.flow.From.Node.Name.Table, Carry: schema.Schema{Arrival}, Resolve: r.env.Resolver(ctx, b.Session)}
}

// input returns the source's new rows, after the row's SQL if it has any, numbered from first.
func (r *refine) input(ctx context.Context, b *Batch, changes *lake.Changes, first int64) (rules.Input, error) {
	in := r.inputOf(ctx, b)
	read := lake.Read{Ordinal: Arrival.Name, First: first, AnyOrder: true}
	if r.flow.SQL != "" {
		read = lake.Read{}
	}
	var err error
	if in.Rows, in.Columns, err = r.newRows(ctx, b, changes, read); err != nil || r.flow.SQL == "" {
		return in, err
	}
	query, columns, err := r.env.bindQuery(ctx, b.Session, r.flow, func(of pipeline.Table) (sqlb.SQL, schema.Schema, error) {
		if of == r.flow.From {
			return in.Rows, in.Columns, nil
		}
		return r.env.rowsOf(ctx, b.Session, of)
	})
	in.Columns = columns
	if err != nil {
		return in, err
	}
	if changes.Empty() {
		in.Rows = sqlb.Empty(append(slices.Clone(in.Columns), Arrival)) // an aggregate gives a row even of no rows
		return in, nil
	}
	// Staged, because the numbers must stay with their rows from one reading to the next.
	number := sqlb.Either("row_number() OVER ()", "row_number() OVER (ORDER BY monotonically_increasing_id())")
	number = sqlb.F("$1 + $2", sqlb.Cast(number, Arrival.Type), sqlb.Int(first-1))
	in.Rows, err = b.Session.Stage(ctx, sqlb.F("SELECT *, $1 FROM ($2) AS streamed", sqlb.As(number, Arrival.Name), query))
	return in, sqlError(r.flow, err)
}
