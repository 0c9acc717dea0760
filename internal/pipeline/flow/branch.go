package flow

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"strings"

	"ingest/internal/engine"
	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/fault"
	"ingest/internal/lake"
	"ingest/internal/pipeline"
)

// builtFromKey, in the stored shape of a branch's flow, has what builtFrom gave when the flow last ran.
const builtFromKey = "built from"

// stepInBranch keeps a branch's table as a full refresh would make it. It holds no only copy, and the parent's vacuum
// does not wait for it. So it is rebuilt when its definition changes, and whenever it cannot go on from where it is.
func stepInBranch(ctx context.Context, env *Env, f *pipeline.Flow, stepper Stepper, b *Batch) error {
	b.Consent.AllowLoss = true
	inputs, err := builtFrom(ctx, env, f)
	if err == nil && !b.Tx.IsReset() && f.Share == pipeline.Built {
		err = checkBuilt(ctx, env, f, b.Tx.Base(), inputs)
	}
	if err != nil {
		return err
	}
	if err := step(ctx, env, f, stepper, b); err != nil {
		if b.Tx.IsReset() || b.Tx.Base().Batch == 0 || ctx.Err() != nil || !mayRebuildCure(err) {
			return err
		}
		return Rebuild{env.Secrets.Scrub(err.Error())}
	}
	if progress := b.Tx.Flows[f.ID()]; progress.Shape != nil && inputs != "" {
		progress.Shape = maps.Clone(progress.Shape)
		progress.Shape[builtFromKey] = inputs
		b.Tx.Flows[f.ID()] = progress
	}
	return nil
}

func mayRebuildCure(err error) bool {
	_, isWaiting := errors.AsType[Waiting](err)
	_, outOfMemory := errors.AsType[engine.MemoryError](err)
	return !isWaiting && !outOfMemory && !fault.IsTransient(err)
}

// checkBuilt returns Rebuild if a branch's table was made under another definition, or from other tables.
func checkBuilt(ctx context.Context, env *Env, f *pipeline.Flow, head *lake.Head, inputs string) error {
	departs, err := f.Node.Departs(ctx, head, env.Head)
	last, hasRun := head.Flows[f.ID()]
	switch {
	case err != nil:
		return err
	case departs:
		return Rebuild{"the branch's edits apply to all its rows"}
	case hasRun && last.Shape[builtFromKey] != inputs:
		return Rebuild{"a table that it reads was rebuilt, or one that it looks values up in has changed"}
	}
	return nil
}

// builtFrom identifies what a flow would not follow by itself: the tables that it looks values up in, and for one that
// runs once, a rebuild of its source.
func builtFrom(ctx context.Context, env *Env, f *pipeline.Flow) (string, error) {
	if f.Refine == nil && !f.Once {
		return "", nil
	}
	var inputs []string
	for _, table := range storedInputs(f) {
		head, err := env.Head(ctx, table.Node)
		switch {
		case err != nil:
			return "", err
		case f.Once:
			inputs = append(inputs, head.Epoch)
		case table != f.From:
			inputs = append(inputs, fmt.Sprint(head.Epoch, "@", head.Tables[table.Role].Changed))
		}
	}
	return strings.Join(inputs, " "), nil
}

// sample keeps a branch's bronze table equal to the first records of the parent's.
type sample struct {
	env  *Env
	flow *pipeline.Flow
}

func (s sample) step(ctx context.Context, b *Batch) error {
	source, err := s.env.Lake.Parent().Open(ctx, s.flow.Node.Name)
	if err != nil {
		return err
	}
	progress, isTaken := b.Tx.Flows[s.flow.ID()]
	switch {
	case isTaken:
		err = s.checkStands(ctx, source, progress)
	case source.Has(lake.Target):
		progress, err = s.take(ctx, b, source)
	default:
		return Waiting{s.flow.Node.String()}
	}
	if err == nil {
		progress.Cursor, err = json.Marshal(source.Bookmark(lake.Target))
		b.Tx.Flows[s.flow.ID()] = progress
	}
	return err
}

// checkStands returns Rebuild if the parent's first records are no longer those that were taken.
func (s sample) checkStands(ctx context.Context, source *lake.Head, progress lake.Progress) error {
	var taken lake.Bookmark
	if err := json.Unmarshal(progress.Cursor, &taken); err != nil || !source.Changed(lake.Target, taken) {
		return err
	}
	changes, err := source.Since(ctx, lake.Target, taken, 0)
	if err == nil && (!changes.AppendOnly() || progress.Totals.Written < s.env.Graph.Branch.Sample) {
		return Rebuild{"the parent's table has changed"}
	}
	return err
}

func (s sample) take(ctx context.Context, b *Batch, source *lake.Head) (lake.Progress, error) {
	size, session := s.env.Graph.Branch.Sample, s.env.LocalSession()
	defer session.Close()
	first, err := source.Since(ctx, lake.Target, lake.Bookmark{}, size)
	if err != nil {
		return lake.Progress{}, err
	}
	rows, err := first.Inserts(ctx, session, lake.Read{Ordinal: Arrival.Name})
	if err != nil {
		return lake.Progress{}, err
	}
	columns := first.Table.Schema
	rows = inArrivalOrder(sqlb.Where(rows, sqlb.F("$1 < $2", sqlb.Ident(Arrival.Name), sqlb.Int(size))), columns)
	taken, err := copyInto(ctx, session, b.Tx, lake.Target, rows, columns)
	if err == nil && source.Has(lake.Snapshots) {
		err = copySnapshots(ctx, session, b.Tx, source, rows)
	}
	b.Report.Technique, b.Report.Counts = "sample", lake.Counts{Read: taken, Written: taken}
	return lake.Progress{Shape: s.flow.Shape(), Totals: b.Report.Counts}, err
}

// copySnapshots lists the snapshots that some records are from.
func copySnapshots(ctx context.Context, s *lake.Session, tx *lake.Tx, source *lake.Head, records sqlb.SQL) error {
	table, err := source.Table(ctx, lake.Snapshots)
	if err != nil {
		return err
	}
	listed, err := table.QueryFiles(ctx, s, table.Files(), lake.Read{Ordinal: Arrival.Name})
	if err != nil {
		return err
	}
	listed = sqlb.Matching(listed, records, []string{schema.SourceFile, schema.IngestedAt})
	_, err = copyInto(ctx, s, tx, lake.Snapshots, inArrivalOrder(listed, table.Schema), table.Schema)
	return err
}

func inArrivalOrder(rows sqlb.SQL, columns schema.Schema) sqlb.SQL {
	return sqlb.F("SELECT $1 FROM ($2) AS q ORDER BY $3", sqlb.Idents(columns.Names()...), rows, sqlb.Ident(Arrival.Name))
}

func copyInto(ctx context.Context, s *lake.Session, tx *lake.Tx, role lake.Role, rows sqlb.SQL, columns schema.Schema) (int64, error) {
	table, err := tx.Table(ctx, role)
	if err != nil {
		return 0, err
	}
	if _, err := table.Evolve(ctx, s, lake.Incoming{Columns: columns, Exact: true}); err != nil {
		return 0, err
	}
	files, err := table.Append(ctx, s, rows, columns, lake.Layout{Ordered: true})
	return lake.RowsIn(files), err
}
