package flow

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"ingest/internal/engine/sqlparse"
	"ingest/internal/lake"
	"ingest/internal/pipeline"
	"ingest/internal/pipeline/refresh"
)

// materialize keeps a table equal to its SQL.
type materialize struct {
	env  *Env
	flow *pipeline.Flow
}

func (m *materialize) step(ctx context.Context, b *Batch) error {
	if m.flow.Once && b.Tx.Flows[m.flow.ID()].Done {
		return b.Tx.UseVectors(ctx, b.Session, m.flow.Node.HasVectors())
	}
	if m.flow.Aggregates() {
		if err := m.checkAggregate(ctx, b); err != nil {
			return err
		}
	}
	shape := m.flow.Shape()
	if err := m.flow.CheckShape(b.Tx, shape); err != nil {
		return err
	}
	view, err := m.env.View(ctx, m.flow)
	if err != nil {
		return err
	}
	view.Reset, view.Vectors = b.Tx.IsReset(), m.flow.Node.HasVectors()
	result, err := runView(ctx, m.flow, view, b)
	b.Report.Add(Report{
		Technique: result.Technique, Reason: result.Reason, Counts: result.Counts, Rules: result.Rules, Reasons: result.Reasons,
		SchemaChanges: result.SchemaChanges,
	})
	if err != nil {
		return err
	}
	if result.Tx != nil { // a technique that gives way to another leaves its transaction behind
		*b.Tx = *result.Tx
	} else if err := b.Tx.UseVectors(ctx, b.Session, view.Vectors); err != nil {
		return err
	}
	progress := b.Tx.Flows[m.flow.ID()]
	if maps.Equal(progress.Shape, shape) && len(result.SchemaChanges) == 0 && result.Technique != Full {
		return nil
	}
	progress.Shape, progress.Done = shape, m.flow.Once
	b.Tx.Flows[m.flow.ID()] = progress
	table, err := b.Tx.Table(ctx, lake.Target)
	if err == nil {
		table.Annotate(m.flow.Comment, m.flow.ColumnComments)
	}
	return err
}

// checkAggregate holds an aggregate in a streaming table to what a streaming table promises.
func (m *materialize) checkAggregate(ctx context.Context, b *Batch) error {
	if m.flow.Unresolved != nil {
		return m.flow.Unresolved
	}
	if err := m.checkSource(ctx, b); err != nil {
		return err
	}
	if m.flow.HasGroupsByBatch(b.Tx) {
		return Rebuild{"it held a row for each group of each batch"}
	}
	return nil
}

// checkSource stops when rows have left the source, other than by a retraction, a corrected file or a rebuild: the groups would lose them.
func (m *materialize) checkSource(ctx context.Context, b *Batch) error {
	f, before := m.flow, b.Tx.Base()
	source, err := m.env.Head(ctx, f.From.Node)
	if err != nil {
		return err
	}
	read := before.Flows[f.ID()].Inputs[source.InputKey(f.From.Role)]
	if read.Epoch == "" || b.Consent.AllowLoss || !b.Tx.IsReset() && !source.Changed(f.From.Role, read) {
		return nil
	}
	isRebuilt := b.Tx.IsReset() || source.Rebuilt(read)
	if !isRebuilt {
		changes, err := changesSince(ctx, source, f.From.Role, read, 0)
		if err != nil || changes.AppendOnly() || isRetraction(f, before.Flows[f.ID()], source, changes.Steps) {
			return err
		}
	}
	passage, err := source.PassageSince(ctx, f.From.Role, read, before.Time)
	switch {
	case err != nil:
		return err
	case passage.Broken:
		return Loss{f, fmt.Sprintf("what its groups hold of earlier rows (its source %s was started again, or put back from a backup)", f.From)}
	case passage.Edited:
		return Loss{f, fmt.Sprintf("what its groups hold of the rows that another tool deleted or changed in its source %s", f.From)}
	case isRebuilt || holdsFiles(f.From):
		return nil
	}
	return fmt.Errorf("its source %s had updates or deletes, but a streaming table reads each row once; "+
		"make this a materialized_view, or start again with: ingest sync --full-refresh %s", f.From, f.Name)
}

// View returns a materialized view with all that it reads, at the heads that this run sees.
func (e *Env) View(ctx context.Context, f *pipeline.Flow) (*refresh.View, error) {
	view := &refresh.View{
		Key: f.ID(), Spec: *f.Materialize, Quarantine: f.Node.Quarantine, Unread: len(f.Node.Readers) == 0,
		Parser: e.Parser, Dialect: f.Dialect(), Named: map[string]*sqlparse.Query{}, Inputs: map[string]refresh.Input{},
	}
	inputs := f.Inputs
	for _, named := range f.Views() {
		if len(named.Problems) > 0 {
			return nil, invalidView(named)
		}
		view.Named[strings.ToLower(named.Node.String())], inputs = named.Query, slices.Concat(inputs, named.Inputs)
	}
	for _, table := range inputs {
		if table.Node.View() != nil {
			continue
		}
		head, err := e.Head(ctx, table.Node)
		if err != nil {
			return nil, err
		}
		if !head.Has(table.Role) {
			return nil, Waiting{table.String()}
		}
		view.Inputs[strings.ToLower(table.String())] = refresh.Input{Head: head, Role: table.Role}
	}
	return view, nil
}
