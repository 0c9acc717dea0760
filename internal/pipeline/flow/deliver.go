package flow

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"ingest/internal/connector/delivery"
	"ingest/internal/engine"
	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/fault"
	"ingest/internal/lake"
	"ingest/internal/pipeline"
	"ingest/sinks"
)

// deliveryRows bounds a batch of a backlog. One commit or file upstream is never split.
const deliveryRows = 1_000_000

// deliver sends a table's rows or changes to a sink. A batch takes two commits: the first fixes its
// range and its id, and the second says that the sink has it. Between them, every try sends the same.
type deliver struct {
	env  *Env
	flow *pipeline.Flow

	connection *pipeline.Sink
	sink       sinks.Sink
	// firstName is the stream's, by which its target knows it. It is set with sink.
	firstName string
	warnings  warnings
	// columns lists those of the last batch, if the target is a table.
	columns string
}

const deliveriesVersion = 1

// deliveries is a sink's Progress.Cursor.
type deliveries struct {
	Version int `json:"version"`
	// Sent is the number of the last batch that the sink took, or that a restart gave up on.
	Sent    int64   `json:"sent"`
	Pending *intent `json:"pending,omitempty"`
	// Table is the source's Delta id, and Columns those that it had at the last batch.
	Table   string                 `json:"table,omitempty"`
	Columns map[string]schema.Type `json:"columns,omitempty"`
	// Home is where the lake was when the sink last sent a batch.
	Home *home `json:"home,omitempty"`
	// RebuiltBy is a version of the source by which it had been rebuilt.
	RebuiltBy int64 `json:"rebuilt_by,omitempty"`
}

// intent is the next batch: from the flow's bookmark, up to a version and a number of rows.
type intent struct {
	ID      string `json:"id"`
	Through int64  `json:"through"`
	MaxRows int64  `json:"max_rows"`
	Restart bool   `json:"restart,omitempty"`
	// End tells the version Through from another of that number, with which the id would stand for other rows.
	End lake.Bookmark `json:"end,omitzero"`
	// Earlier are the versions of the source whose rows the target may have had before a restart.
	Earlier []int64 `json:"earlier,omitempty"`
	// Anew is set if those were versions of another table, and AtMost bounds the rows that the sink has sent of them.
	Anew   bool  `json:"anew,omitempty"`
	AtMost int64 `json:"at_most,omitempty"`
	Consent
}

func (d *deliver) Step(ctx context.Context, b *Batch) (err error) {
	defer func() { b.Report.Warnings = append(b.Report.Warnings, d.warnings.take()...) }()
	f, id := d.flow, d.flow.ID()
	b.Report.Technique = Noop
	progress := b.Tx.Flows[id]
	if progress.Done && f.Once {
		return nil
	}
	if d.connection == nil {
		if d.connection, err = f.Sink(); err != nil {
			return err
		}
	}
	shape := maps.Clone(d.connection.Shape)
	if err := f.CheckShape(b.Tx, shape); err != nil {
		return err
	}
	source, err := d.env.Head(ctx, f.From.Node)
	if err != nil {
		return err
	}
	// A full refresh empties the progress, but batches must go on counting.
	state, stored := deliveries{Version: deliveriesVersion}, b.Tx.Base().Flows[id]
	if stored.Cursor != nil && (json.Unmarshal(stored.Cursor, &state) != nil || state.Version != deliveriesVersion) {
		return errors.New("this sink's progress was written by a newer ingest; upgrade ingest")
	}
	key := source.InputKey(f.From.Role)
	at := progress.Inputs[key]
	switch {
	case !source.Has(f.From.Role) && at.Epoch != "":
		return sourceGone(f)
	case !source.Has(f.From.Role):
		return Waiting{f.From.String()}
	case source.Rebuilt(at) && (state.Table != source.Tables[f.From.Role].ID || state.Columns == nil):
		return Rebuild{f.From.String() + " was made anew"}
	case source.Rebuilt(at):
		// A rebuild is one more commit in the table's log, so only the rows that it changed need be sent.
		at.Epoch, state.RebuiltBy = source.Epoch, source.Tables[f.From.Role].Version
		b.More, b.CommitNow = true, true
	case b.Tx.IsReset():
		if at, err = d.restart(ctx, b, source, &state); err != nil {
			return err
		}
		b.More, b.CommitNow = true, true
	case state.Pending != nil:
		acrossRebuild := at.Version < state.RebuiltBy
		if at, err = d.send(ctx, b, source, &state, at); err != nil {
			return d.explain(err, acrossRebuild)
		}
		b.More, b.CommitNow = source.Changed(f.From.Role, at), true
		if d.columns != "" {
			shape[pipeline.ColumnsKey] = d.columns
		}
		progress.Shape, progress.Done = shape, f.Once && !b.More
		progress.Totals.Add(b.Report.Counts)
	case source.Changed(f.From.Role, at):
		at = state.intend(source, f.From.Role, at)
		b.More, b.CommitNow = true, true
	default:
		return nil
	}
	progress.Inputs = map[string]lake.Bookmark{key: at}
	progress.Cursor, err = json.Marshal(state)
	b.Tx.Flows[id] = progress
	return err
}

// intend fixes the next batch, and returns the bookmark that it starts from, which keeps vacuum from its files.
func (s *deliveries) intend(source *lake.Head, role lake.Role, at lake.Bookmark) lake.Bookmark {
	head := source.Bookmark(role)
	s.Table = source.Tables[role].ID
	s.Pending = &intent{ID: strings.ToLower(rand.Text()), Through: head.Version, MaxRows: deliveryRows, End: head}
	if at.Epoch == "" {
		at, at.Files = head, lake.NoFiles
	}
	return at
}

// restart intends the whole table again, unless the target shows at once that it may not be sent.
func (d *deliver) restart(ctx context.Context, b *Batch, source *lake.Head, state *deliveries) (lake.Bookmark, error) {
	role, stored := d.flow.From.Role, b.Tx.Base().Flows[d.flow.ID()]
	was, atMost := stored.Inputs[source.InputKey(role)], stored.Totals.Written
	anew := state.Sent > 0 && state.Table != source.Tables[role].ID
	var outlived int64 // rows that were appended to the target, and have left the source since
	if state.Pending != nil {
		anew, atMost = anew || state.Pending.Anew, atMost+state.Pending.AtMost
	}
	if table, err := source.TableAt(ctx, role, was.Version); err == nil && !anew && was.Epoch != "" {
		if !d.connection.SendsChanges {
			outlived = stored.Totals.Read - table.Rows()
		} else if state.Pending == nil {
			atMost = min(atMost, table.Rows())
		}
	}
	at := state.restart(source, role, was)
	state.Pending.Anew, state.Pending.AtMost, state.Pending.Consent = anew, atMost, b.Consent
	cleared, err := d.checkTarget(ctx, state)
	switch {
	case fault.IsTransient(err) && (outlived <= 0 || b.Consent.AllowLoss): // a target that is down is looked at when it is up
		return at, nil
	case err == nil && outlived > 0 && cleared.empties && !b.Consent.AllowLoss:
		return at, Loss{d.flow, fmt.Sprintf("%d of the %d rows that it has taken for good (%s no longer has them)",
			outlived, stored.Totals.Read, d.flow.From)}
	}
	return at, err
}

// restart intends the whole table again. A batch that was pending keeps its number: the sink may have it.
func (s *deliveries) restart(source *lake.Head, role lake.Role, was lake.Bookmark) lake.Bookmark {
	var earlier []int64
	if was.Epoch != "" {
		earlier = append(earlier, was.Version)
	}
	if s.Pending != nil {
		s.Sent++
		earlier = slices.Compact(slices.Concat(s.Pending.Earlier, earlier, []int64{s.Pending.Through}))
	}
	at := s.intend(source, role, lake.Bookmark{})
	s.Pending.Restart, s.Pending.Earlier, s.Columns, s.RebuiltBy = true, earlier, nil, 0
	return at
}

// send delivers the pending batch, and returns the bookmark after it.
func (d *deliver) send(ctx context.Context, b *Batch, source *lake.Head, state *deliveries, at lake.Bookmark) (lake.Bookmark, error) {
	pending := state.Pending
	if err := source.CheckBookmark(ctx, d.flow.From.Role, pending.End); err != nil {
		return at, err
	}
	changes, err := source.Between(ctx, d.flow.From.Role, at, pending.Through, pending.MaxRows)
	if err != nil {
		return at, err
	}
	if len(changes.Table.Schema.Data()) == 0 {
		return at, Waiting{d.flow.From.String()}
	}
	// Only a view or a rebuild can change a column so that old rows and new cannot be compared.
	if !state.followColumns(changes.Table.Schema) && (d.flow.From.Node.Flows[0].Materialize != nil || at.Version < state.RebuiltBy) {
		return at, Rebuild{fmt.Sprintf("the columns of %s changed", d.flow.From)}
	}
	var cleared clearance
	if pending.Restart || state.Sent == 0 || d.isCopy(state) {
		if cleared, err = d.checkTarget(ctx, state); err != nil {
			return at, err
		}
	}
	d.noteEngine(b)
	duck := d.env.Duck.Session()
	out := outgoing{
		Sink: d.connection, env: d.env, flow: d.flow, session: d.env.Lake.Session(duck),
		source: source, changes: changes, pending: pending, cleared: cleared,
	}
	defer out.session.Close()
	query, err := out.query(ctx)
	if err == nil && d.connection.Connector.Table {
		d.columns, err = checkSinkColumns(d.flow, b.Tx.Flows[d.flow.ID()], out.columns)
	}
	if err != nil {
		return at, err
	}
	b.Report.Counts, b.Report.Technique = out.counts, Append
	if d.connection.SendsChanges {
		b.Report.Technique = "changes"
	}
	if pending.Restart {
		b.Report.Technique, b.Report.Reason = Full, "the whole table is sent again"
	}
	// Even with no rows, the first batch makes the target and a restart empties it.
	if out.counts.Written > 0 || pending.Restart || state.Sent == 0 {
		state.Sent++
		if err := d.open(ctx); err != nil {
			return at, err
		}
		stop := timed(ctx, engine.Sink)
		err = d.sink.Deliver(ctx, sinks.Batch{
			Number: state.Sent, ID: pending.ID, Restart: pending.Restart, Succeeds: cleared.succeeds,
			Columns: delivery.Describe(out.columns), Changes: d.connection.SendsChanges, Keys: d.connection.Keys,
			Rows: delivery.Rows{Session: duck, Query: query, Columns: out.columns, Changes: d.connection.SendsChanges},
		})
		stop()
	}
	state.Pending, state.Home = nil, d.home()
	return changes.Next, err
}

// followColumns records the source's columns, and reports whether the earlier ones are all there, at most wider.
func (s *deliveries) followColumns(columns schema.Schema) bool {
	follows := true
	for name, was := range s.Columns {
		now, kept := columns.Find(name)
		wider, widens := schema.Widen(was, now.Type)
		follows = follows && kept && widens && wider.Equal(now.Type)
	}
	s.Columns = map[string]schema.Type{}
	for _, f := range columns.Data() {
		s.Columns[f.Name] = f.Type
	}
	return follows
}

// explain names the remedy when the source's history is gone. Vacuum does not spare it across a rebuild.
func (d *deliver) explain(err error, acrossRebuild bool) error {
	switch gone := errors.Is(err, lake.ErrHistoryGone); {
	case errors.Is(err, lake.ErrDiverged):
		return sinkDiverged(d.flow, err)
	case acrossRebuild && (gone || errors.Is(err, lake.ErrMissingFile)):
		return Rebuild{d.flow.From.String() + " was rebuilt, and its earlier rows are gone"}
	case gone:
		return fmt.Errorf("%w; to send the whole table again, run: ingest sync --full-refresh %s", err, d.flow.Name)
	}
	return err
}

func (d *deliver) Committed(context.Context, *lake.Head) error { return nil }

func (d *deliver) Close() error {
	if d.sink == nil {
		return nil
	}
	return d.sink.Close()
}

// noteEngine reports that a sink's rows are read on this machine, since they leave from here.
func (d *deliver) noteEngine(b *Batch) {
	f := d.flow
	if f.Dialect() != sqlb.Spark {
		return
	}
	b.Report.Engine = pipeline.LocalEngine
	if f.Rules().Filter != "" || len(f.Rules().Columns) > 0 {
		b.Report.warn("a sink always runs on DuckDB, its filter and columns too; remove engine: spark from its stream")
	}
}
