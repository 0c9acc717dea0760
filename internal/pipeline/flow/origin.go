package flow

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"ingest/internal/lake"
	"ingest/internal/pipeline"
)

// originOf returns the names by which a flow is known outside the lake.
func (e *Env) originOf(ctx context.Context, f *pipeline.Flow) (lake.Origin, error) {
	head, err := e.Head(ctx, f.Node)
	if err != nil {
		return lake.Origin{}, err
	}
	origin := head.Origins[f.ID()]
	if !writes(head, f.ID()) && origin == (lake.Origin{}) {
		origin, _, err = e.newOrigin(ctx, f)
	}
	origin.Stream, origin.Table = cmp.Or(origin.Stream, f.Step), cmp.Or(origin.Table, f.Node.String())
	return origin, err
}

// newOrigin sets a new flow apart from those that had its name before, and kept it as their origin. It returns their new names.
func (e *Env) newOrigin(ctx context.Context, f *pipeline.Flow) (lake.Origin, []string, error) {
	heirs, err := e.Lake.RenamesOf(ctx, f.Step)
	if err != nil || len(heirs) == 0 {
		return lake.Origin{}, nil, err
	}
	suffix := fmt.Sprintf("~%d", len(heirs)+1)
	return lake.Origin{Stream: f.Step + suffix, Table: f.Node.String() + suffix}, heirs, nil
}

// firstSource returns the name that a sink's source had when the sink began.
func firstSource(origin lake.Origin, source string) string {
	if strings.EqualFold(origin.SourceNow, source) {
		return origin.Source
	}
	return source
}

// admit looks at a flow that has never run. It holds one that may be another under a new name, and would start over.
func (e *Env) admit(ctx context.Context, f *pipeline.Flow, tx *lake.Tx) error {
	if _, begun := tx.Flows[f.ID()]; begun || writes(tx.Base(), f.ID()) || f.Materialize != nil || f.Share != 0 {
		return nil
	}
	origin, heirs, err := e.newOrigin(ctx, f)
	if err != nil {
		return err
	}
	for _, heir := range heirs {
		if err := e.checkHeir(ctx, f, tx.Base(), heir); err != nil {
			return err
		}
	}
	if _, known := tx.Origins[f.ID()]; !known && len(heirs) > 0 {
		tx.Origins[f.ID()] = origin
	}
	if f.Load == nil {
		return nil
	}
	return e.checkPredecessor(ctx, f)
}

func (e *Env) checkPredecessor(ctx context.Context, f *pipeline.Flow) error {
	former, err := e.Predecessor(ctx, f)
	if err != nil || former == "" {
		return err
	}
	// A table that it only feeds is not rebuilt, and sees to it that no row is repeated.
	feedsOnly := func(reader *pipeline.Flow) bool {
		return reader.Step == f.Step && reader.Refine != nil && e.mayHaveRun(ctx, reader)
	}
	readers := slices.DeleteFunc(slices.Clone(f.Node.Readers), feedsOnly)
	if !slices.ContainsFunc(e.Graph.WithDownstream(readers), func(reader *pipeline.Flow) bool { return e.mayHaveRun(ctx, reader) }) {
		return nil
	}
	return fmt.Errorf("%s is new and has the source of %s, which is gone, so it is held: it would read only what the source still has. "+
		"To carry on with the tables and progress of %[2]s, give it renamed_from: %[2]s. To start afresh, run: ingest drop %[2]s", f.Name, former)
}

// mayHaveRun is false if a flow's table or sink is known to have had no batch.
func (e *Env) mayHaveRun(ctx context.Context, f *pipeline.Flow) bool {
	if f.Node.View() != nil {
		return false
	}
	head, err := e.Head(ctx, f.Node)
	return err != nil || head.Batch > 0
}

// checkHeir holds a flow whose data has another name by now, unless the metadata knows of that one.
// The run may have begun before the rename.
func (e *Env) checkHeir(ctx context.Context, f *pipeline.Flow, head *lake.Head, heir string) error {
	if len(e.Graph.Flows(func(other *pipeline.Flow) bool { return other.Step == heir && !other.Stream.IsRemoved() })) > 0 {
		return nil
	}
	id := strings.ToLower(heir)
	moved, err := e.Lake.Open(ctx, lake.Name{Layer: f.Node.Name.Layer, Table: heir})
	if err != nil || !writes(head, id) && !writes(moved, id) {
		return err
	}
	return fmt.Errorf("%s was renamed to %s, so it is held. Use the new name; to go back to the old one, "+
		"give the stream renamed_from: %[2]s; or to start afresh, run: ingest drop %[2]s", f.Step, heir)
}

// Predecessor names a stream that is gone, had the same source as a flow that has never run, and left its data.
func (e *Env) Predecessor(ctx context.Context, f *pipeline.Flow) (string, error) {
	gone, err := e.gone.Streams(ctx, e.Graph, e.Dir)
	for _, stream := range gone {
		if !stream.ReadsLike(*f.Stream) || f.Materialize != nil || f.Deliver != nil && stream.Target != f.Stream.Target {
			continue
		}
		for name, id := range e.Graph.GroupsOf(stream.Row, f.Kind) {
			head, err := e.Lake.Open(ctx, name)
			if err != nil {
				return "", err
			}
			if writes(head, id) {
				return stream.Name, nil
			}
		}
	}
	return "", err
}
