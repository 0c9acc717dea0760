package flow

import (
	"context"
	"sync"
	"time"

	"ingest/internal/engine"
	"ingest/internal/engine/duck"
	"ingest/internal/engine/spark"
	"ingest/internal/engine/sqlb"
	"ingest/internal/engine/sqlparse"
	"ingest/internal/lake"
	"ingest/internal/metadata/secret"
	"ingest/internal/pipeline"
)

// Env is what the flows of one run share. It is safe for concurrent use.
type Env struct {
	Dir     string
	Graph   *pipeline.Graph
	Lake    *lake.Lake
	Duck    *duck.DB
	Spark   *spark.Cluster
	Parser  *sqlparse.Parser
	Secrets *secret.Vault

	// Wait, if set, keeps sources open for a continuous stream: see sources.Config.
	Wait time.Duration
	// StandIn, if set, gives each load flow what to read in place of its source.
	StandIn func(*pipeline.Flow) *pipeline.Source

	heads         sync.Map // lake.Name to *lake.Head
	interleavings sync.Map // lake.Name to *interleaving
	gone          pipeline.Departures
}

// Over returns an Env like this one for a graph. It looks at the lake afresh.
func (e *Env) Over(g *pipeline.Graph) *Env {
	return &Env{Dir: e.Dir, Graph: g, Lake: e.Lake, Duck: e.Duck, Spark: e.Spark, Parser: e.Parser, Secrets: e.Secrets}
}

// Fresh returns an Env for another run of the same graph.
func (e *Env) Fresh() *Env { return e.Over(e.Graph) }

func (e *Env) sourceOf(f *pipeline.Flow) (*pipeline.Source, error) {
	if e.StandIn != nil {
		return e.StandIn(f), nil
	}
	return f.Source()
}

// Head returns a node's head. It stays the same until this run changes the node,
// so that every flow sees one consistent set of versions.
func (e *Env) Head(ctx context.Context, node *pipeline.Node) (*lake.Head, error) {
	if head, ok := e.heads.Load(node.Name); ok {
		return head.(*lake.Head), nil
	}
	head, err := e.Lake.Open(ctx, node.Name)
	if err != nil {
		return nil, err
	}
	kept, _ := e.heads.LoadOrStore(node.Name, head)
	return kept.(*lake.Head), nil
}

// Publish makes a new head the one that flows downstream see.
func (e *Env) Publish(head *lake.Head) { e.heads.Store(head.Name(), head) }

// Forget makes Head look at the lake again, after a commit whose outcome is unknown.
func (e *Env) Forget(node *pipeline.Node) { e.heads.Delete(node.Name) }

// ForgetInputs is Forget for all that a flow reads, after another host has written.
func (e *Env) ForgetInputs(f *pipeline.Flow) {
	for _, read := range f.Reads {
		e.Forget(read)
		if view := read.View(); view != nil && len(view.Problems) == 0 {
			e.ForgetInputs(view)
		}
	}
}

// Session returns a session on a flow's engine. It costs nothing until it is used.
func (e *Env) Session(f *pipeline.Flow) *lake.Session {
	if f.Dialect() != sqlb.Spark {
		return e.LocalSession()
	}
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

// LocalSession returns a session on DuckDB.
func (e *Env) LocalSession() *lake.Session { return e.Lake.Session(e.Duck.Session()) }

// Table loads a table at its head. The error is Waiting if it has no columns yet.
func (e *Env) Table(ctx context.Context, of pipeline.Table) (*lake.Table, error) {
	head, err := e.Head(ctx, of.Node)
	if err != nil {
		return nil, err
	}
	table, err := head.Table(ctx, of.Role)
	if err == nil && !table.Exists() {
		return nil, Waiting{of.String()}
	}
	return table, err
}

// Stamp records with a flow's progress which definitions it ran under.
func (e *Env) Stamp(tx *lake.Tx, f *pipeline.Flow) {
	if progress, known := tx.Flows[f.ID()]; known {
		progress.Stamps, progress.Logic = f.Stamps(), f.Logic()
		tx.Flows[f.ID()] = progress
	}
}

// CheckStamp is Flow.CheckStamps at the head that this run sees.
func (e *Env) CheckStamp(ctx context.Context, f *pipeline.Flow) error {
	head, err := e.Head(ctx, f.Node)
	if err != nil {
		return err
	}
	return f.CheckStamps(ctx, head)
}
