package flow

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"ingest/internal/engine"
	"ingest/internal/engine/spark"
	"ingest/internal/engine/sqlb"
	"ingest/internal/lake"
	"ingest/internal/pipeline"
)

func (e *Env) sparkSession() *lake.Session {
	var session *lake.Session
	session = e.Lake.Session(e.Spark.Session(spark.Host{
		TempDir: e.Lake.TempDir,
		Local:   func() engine.Session { return e.Duck.Session() },
		Warn: func(message string) {
			if session.Warn != nil {
				session.Warn(message)
			}
		},
	}))
	return session
}

// noteDuckDB reports that a sink's rows are read on this machine, since they leave from here.
func noteDuckDB(f *pipeline.Flow, b *Batch) {
	if f.Dialect() != sqlb.Spark {
		return
	}
	b.Report.Engine = pipeline.LocalEngine
	if f.Rules().Filter != "" || len(f.Rules().Columns) > 0 {
		b.Report.Warnings = append(b.Report.Warnings, "a sink always runs on DuckDB, its filter and columns too; remove engine: spark from its row")
	}
}

// mixedViews names the views of another engine that a flow reads. Their SQL runs on the flow's.
func mixedViews(f *pipeline.Flow) (warnings []string) {
	for _, node := range f.Reads {
		if view := node.View(); view != nil && view.Dialect() != f.Dialect() {
			warnings = append(warnings, fmt.Sprintf("the view %s has engine: %s, but here its SQL runs on %s; give both rows one engine", node, view.Engine, f.Engine))
		}
	}
	return warnings
}

// mixing is a flow that reads such views.
type mixing struct {
	Stepper
	warnings []string
}

func (m mixing) Step(ctx context.Context, b *Batch) error {
	err := m.Stepper.Step(ctx, b)
	if b.Report.Read > 0 {
		b.Report.Warnings = append(b.Report.Warnings, m.warnings...)
	}
	return err
}

// acrossEngines adds to a stepper what a workspace with two engines needs.
func acrossEngines(stepper Stepper, f *pipeline.Flow) Stepper {
	if l, ok := stepper.(*load); ok && f.Dialect() == sqlb.Spark {
		return orOnDuckDB{l}
	}
	if warnings := mixedViews(f); len(warnings) > 0 {
		return mixing{stepper, warnings}
	}
	return stepper
}

// warnOnce is warn, for what all the flows of a row would say.
func (p *probe) warnOnce(f *pipeline.Flow, field string, err error) {
	p.warn(f, field, err)
	p.Warnings = slices.Compact(p.Warnings)
}

// orOnDuckDB is a load on Spark. It runs no SQL of the user's, so DuckDB gives the same rows
// where Spark cannot see the files or read a value in them.
type orOnDuckDB struct{ *load }

func (o orOnDuckDB) Step(ctx context.Context, b *Batch) error {
	undo := b.Tx.Savepoint()
	err := o.load.Step(ctx, b)
	if _, onAValue := errors.AsType[engine.ValueError](err); !onAValue && !errors.Is(err, spark.ErrUnseen) {
		return err
	}
	undo()
	onSpark, local := b.Session, o.env.LocalSession()
	defer func() { b.Session = onSpark; _ = local.Close() }()
	b.Session, local.Warn = local, onSpark.Warn
	b.Report = Report{Engine: pipeline.LocalEngine, Warnings: []string{"DuckDB loaded this batch, because Spark could not: " + err.Error()}}
	return o.load.Step(ctx, b)
}
