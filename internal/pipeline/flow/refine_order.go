package flow

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/lake"
	"ingest/internal/pipeline"
	"ingest/internal/pipeline/cdc"
	"ingest/internal/pipeline/rules"
)

// interleaving is how the rebuild of a shared table numbers its rows. It runs one flow after the
// other, but gives each row the Arrival that it would have if they took turns, as they once did.
type interleaving struct {
	tx *lake.Tx
	// turns are those of each flow that has fed the table, in order. They are nil if unknown is set.
	turns map[*pipeline.Flow][]turn
	rows  int64
	// unknown says why the turns cannot be told.
	unknown string
}

// turn is a run of a flow's rows between those of others.
type turn struct {
	// skipped counts the flow's rows before it, and first is the Arrival of its first.
	skipped, first int64
}

// landed is the rows that one batch put into a flow's bronze table.
type landed struct {
	flow *pipeline.Flow
	rows int64
	at   time.Time
	// version is the one that the shared table had then. Rows that share it were taken in one run, in the flows' order.
	version int64
}

// hasSequence reports whether something other than their arrival orders a CDC flow's events.
func (r *refine) hasSequence(source schema.Schema) bool {
	return len(r.Merge.SequenceBy) > 0 || r.Merge.FromSnapshots || source.Has(schema.ChangeSequence) || r.OnChange == pipeline.ReadChanges
}

func isKeyed(f *pipeline.Flow) bool {
	return f.Refine != nil && f.Merge().IsKeyed() && !f.Merge().FromSnapshots
}

// arrivalMatters reports whether a table's order of arrival can decide between rows, in it or downstream.
func arrivalMatters(node *pipeline.Node) bool {
	return slices.ContainsFunc(node.Flows, isKeyed) || isOrderRead(node)
}

// isOrderRead is arrivalMatters for the tables downstream alone.
func isOrderRead(node *pipeline.Node) bool {
	return slices.ContainsFunc(node.Readers, func(reader *pipeline.Flow) bool {
		return reader.Refine != nil && reader.From.Node == node && len(reader.Problems) == 0 && arrivalMatters(reader.Node)
	})
}

// planTurns returns nil unless the batch rebuilds a table that several flows have fed.
func (r *refine) planTurns(ctx context.Context) (*interleaving, error) {
	node, base := r.flow.Node, r.Tx.Base()
	if !r.Tx.IsReset() {
		return nil, nil
	}
	feeds := slices.DeleteFunc(slices.Clone(node.Flows), func(f *pipeline.Flow) bool { return base.Flows[f.ID()].Totals.Read == 0 })
	if len(feeds) < 2 || r.Merge.FromSnapshots || !arrivalMatters(node) {
		return nil, nil
	}
	if known, ok := r.env.interleavings.Load(node.Name); ok && known.(*interleaving).tx == r.Tx {
		return known.(*interleaving), nil
	}
	m := &interleaving{tx: r.Tx}
	var batches, tails []landed
	for _, f := range feeds {
		source, err := r.env.Head(ctx, f.From.Node)
		if err != nil {
			return nil, err
		}
		m.unknown = whyUntimed(f, source, base)
		if m.unknown != "" {
			break
		}
		more, err := r.landings(ctx, f, source)
		if err != nil {
			return nil, err
		}
		batches, tails = append(batches, more...), append(tails, landed{flow: f, rows: source.Tables[lake.Malformed].Rows})
	}
	if m.unknown != "" && base.Batch <= int64(len(feeds)) { // each has had one turn
		return nil, nil
	}
	if m.unknown == "" {
		if err := sortAsTaken(ctx, base, feeds, batches); err != nil {
			return nil, err
		}
		m.takeTurns(append(batches, tails...))
	}
	r.env.interleavings.Store(node.Name, m)
	return m, nil
}

// whyUntimed says why it cannot be told when a flow's rows reached a table, or is "".
func whyUntimed(f *pipeline.Flow, source, table *lake.Head) string {
	switch {
	case f.FromLoad() == nil || f.SQL != "" || f.OnChange() == pipeline.ReadChanges:
		return f.Name + " does not take them straight from bronze, which alone records it"
	case source.Rebuilt(table.Flows[f.ID()].Inputs[source.InputKey(lake.Target)]):
		return f.From.String() + " was read again"
	}
	return ""
}

func (r *refine) landings(ctx context.Context, f *pipeline.Flow, source *lake.Head) ([]landed, error) {
	table, err := source.Table(ctx, lake.Target)
	if err != nil || table.Rows() == 0 {
		return nil, err
	}
	session := r.env.LocalSession()
	defer session.Close()
	rows, err := table.Query(ctx, session)
	if err != nil {
		return nil, err
	}
	byBatch := sqlb.F("SELECT epoch_us($1), count(*) FROM ($2) GROUP BY 1 ORDER BY 1", sqlb.Ident(schema.IngestedAt), rows)
	counts, err := session.Rows(ctx, byBatch)
	var batches []landed
	for _, row := range counts {
		batches = append(batches, landed{flow: f, at: time.UnixMicro(row.Int(0)), rows: row.Int(1)})
	}
	return batches, err
}

// sortAsTaken goes by time alone where the table's log no longer tells its runs apart.
func sortAsTaken(ctx context.Context, table *lake.Head, feeds []*pipeline.Flow, batches []landed) (err error) {
	role := lake.Target
	if table.Has(cdc.Events) { // it has a commit even for events that changed nothing
		role = cdc.Events
	}
	versionAt := table.Clock(ctx, role)
	for i := range batches {
		if batches[i].version, err = versionAt(batches[i].at); err != nil {
			return err
		}
	}
	slices.SortStableFunc(batches, func(a, b landed) int {
		if a.version == lake.Forgotten && b.version == lake.Forgotten {
			return a.at.Compare(b.at)
		}
		return cmp.Or(cmp.Compare(a.version, b.version), cmp.Compare(slices.Index(feeds, a.flow), slices.Index(feeds, b.flow)))
	})
	return nil
}

func (m *interleaving) takeTurns(batches []landed) {
	m.turns = map[*pipeline.Flow][]turn{}
	taken := map[*pipeline.Flow]int64{}
	for i, batch := range batches {
		if i == 0 || batches[i-1].flow != batch.flow {
			m.turns[batch.flow] = append(m.turns[batch.flow], turn{taken[batch.flow], m.rows + 1})
		}
		taken[batch.flow] += batch.rows
		m.rows += batch.rows
	}
}

// arrival turns the number that a flow's row was given into its own. A flow that is new to the table comes last.
func (m *interleaving) arrival(f *pipeline.Flow, given sqlb.SQL) sqlb.SQL {
	if m == nil || m.turns == nil {
		return given
	}
	turns, start := m.turns[f], nextArrival(m.tx)-m.tx.Flows[f.ID()].Totals.Read
	if turns == nil {
		ahead := m.rows
		for other := range m.turns {
			ahead -= m.tx.Flows[other.ID()].Totals.Read
		}
		return sqlb.F("$1 + $2", given, sqlb.Int(ahead))
	}
	var shift func([]turn) sqlb.SQL
	shift = func(turns []turn) sqlb.SQL {
		half := len(turns) / 2
		if half == 0 {
			return sqlb.Int(turns[0].first - turns[0].skipped - start)
		}
		middle := sqlb.Int(start + turns[half].skipped)
		return sqlb.F("CASE WHEN $1 < $2 THEN $3 ELSE $4 END", given, middle, shift(turns[:half]), shift(turns[half:]))
	}
	return sqlb.F("$1 + $2", given, shift(turns))
}

// renumber applies arrival to rows that have some columns and Arrival.
func (m *interleaving) renumber(f *pipeline.Flow, rows sqlb.SQL, columns schema.Schema) sqlb.SQL {
	if m == nil || m.turns == nil {
		return rows
	}
	others := columns.Where(func(c schema.Field) bool { return c.Name != Arrival.Name })
	arrival := sqlb.As(m.arrival(f, sqlb.Ident(Arrival.Name)), Arrival.Name)
	return sqlb.Select(rows, sqlb.Idents(others.Names()...), arrival)
}

// describeOrder tells CDC how the batch's rows stand in the order of arrival.
func (r *refine) describeOrder(verdict *rules.Verdict) cdc.Order {
	f := r.flow
	order := cdc.Order{Shuffled: r.isShuffled(), Merged: r.turns != nil}
	if r.changes == nil || r.Consent.AllowLoss || len(r.Merge.DedupeKeys) == 0 && r.hasSequence(slices.Concat(verdict.Columns, verdict.Meta)) {
		return order
	}
	accept := "accept another order with: ingest sync --full-refresh --allow-loss " + f.Name
	if r.turns != nil && r.turns.unknown != "" {
		order.Rivals = &cdc.Doubt{Before: sqlb.Int(nextArrival(r.Tx) - r.Tx.Flows[f.ID()].Totals.Read),
			Cause: fmt.Sprintf("%s; use cdc_keys with sequence_by, or %s", r.turns.unknown, accept)}
	}
	upstream := f.From.Node.Flows
	if f.From.Role != lake.Target || upstream[0].Materialize != nil || upstream[0].Merge().IsCDC() {
		return order // such rows have no order but that of their commits
	}
	clustered := slices.ContainsFunc(upstream, func(other *pipeline.Flow) bool { return len(other.ClusterBy) > 0 })
	if doubtful := r.changes.RowsOutOfOrder(clustered); doubtful > 0 {
		again := "--full-refresh"
		if f.From.Node.Load() != nil {
			again += " --reread"
		}
		order.Unordered = &cdc.Doubt{Cause: fmt.Sprintf("the files of %s do not record it; write them again with: ingest sync %s %s; "+
			"or use cdc_keys with sequence_by; or %s", f.From, again, upstream[0].Name, accept)}
		if f.SQL == "" && r.changes.AppendOnly() {
			order.Unordered.Before = r.turns.arrival(f, sqlb.Int(nextArrival(r.Tx)+doubtful))
		}
	}
	return order
}

func (r *refine) isShuffled() bool { return r.changes != nil && r.changes.Table.HasPlaces() }

// mostRowsInOrder bounds the batches whose order is kept although no flow reads the table yet. For larger ones that takes time.
const mostRowsInOrder = 100_000

// appendLayout keeps the order of a batch's rows, which is their arrival in the tables that they go on to.
func (r *refine) appendLayout(target *lake.Draft, rows int64) lake.Layout {
	f := r.flow
	layout := lake.Layout{ClusterBy: f.ClusterBy}
	feedsOthers := slices.ContainsFunc(f.Node.Readers, func(reader *pipeline.Flow) bool { return reader.From.Node == f.Node })
	switch {
	case r.turns != nil && r.turns.unknown != "":
		layout.OrderLost = true
	case r.turns != nil:
		layout.Places = Arrival.Name
	case feedsOthers || rows <= mostRowsInOrder || target.HasPlaces() || len(f.ClusterBy)+len(target.PartitionBy) > 0:
		layout.Ordered = true
	default:
		layout.OrderLost = true
	}
	return layout
}
