package flow

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/zeebo/xxh3"

	"ingest/internal/decode"
	"ingest/internal/engine"
	"ingest/internal/engine/spark"
	"ingest/internal/engine/sqlb"
	"ingest/internal/lake"
	"ingest/internal/pipeline"
	"ingest/sources"
)

// load reads an outside source into bronze.
type load struct {
	*pipeline.Load
	env  *Env
	flow *pipeline.Flow

	connection *pipeline.Source
	source     sources.Source
	warnings   warnings

	// marks are those of the head marksAt, kept because loading them is slow when there are many.
	marks   map[string]string
	marksAt *lake.Head
	// pending are the changes to them in the last step.
	pending map[string]string
	acked   *lake.Head
}

func newLoad(env *Env, f *pipeline.Flow) *load { return &load{Load: f.Load, env: env, flow: f} }

// OpenSource connects to a load flow's source.
func OpenSource(ctx context.Context, env *Env, f *pipeline.Flow, warn func(string)) (sources.Source, *pipeline.Source, error) {
	defer timed(ctx, engine.Source)()
	connection, err := env.sourceOf(f)
	if err != nil {
		return nil, nil, err
	}
	id, err := env.Lake.ID(ctx)
	if err != nil {
		return nil, nil, err
	}
	first, err := env.originOf(ctx, f)
	if err != nil {
		return nil, nil, err
	}
	config := &connection.Config
	config.Stream, config.Identity, config.Warn = f.Step, id+"/"+first.Table, warn
	config.Home = env.Lake.Store().Locate("")
	decoding, err := json.Marshal(connection.Decoding)
	if err != nil {
		return nil, nil, err
	}
	config.Wait, config.Settings = env.Wait, fmt.Sprintf("%s %x", f.Load.Format, xxh3.Hash(decoding))
	config.Sequenced = slices.ContainsFunc(f.Node.Readers, func(reader *pipeline.Flow) bool { return len(reader.Merge().SequenceBy) > 0 })
	source, err := connection.Connector.Open(ctx, *config)
	return source, connection, err
}

// PositionOf returns how far a load flow has got.
func PositionOf(ctx context.Context, head *lake.Head, f *pipeline.Flow) (sources.Position, error) {
	marks, err := head.Marks(ctx)
	return sources.Position{Cursor: head.Flows[f.ID()].Cursor, Marks: marks}, err
}

// Step falls back on DuckDB where Spark cannot see the files or read a value in them.
// A load runs no SQL of the user's, so both give the same rows.
func (l *load) Step(ctx context.Context, b *Batch) error {
	if l.flow.Dialect() != sqlb.Spark {
		return l.step(ctx, b)
	}
	undo := b.Tx.Savepoint()
	err := l.step(ctx, b)
	_, onAValue := errors.AsType[engine.ValueError](err)
	if !onAValue && !errors.Is(err, spark.ErrUnseen) && !errors.Is(err, errOwnersOnDuckDB) {
		return err
	}
	undo()
	onSpark, local := b.Session, l.env.LocalSession()
	defer func() { b.Session = onSpark; _ = local.Close() }()
	b.Session, local.Warn = local, onSpark.Warn
	b.Report = Report{Engine: pipeline.LocalEngine, Warnings: []string{"DuckDB loaded this batch, because Spark could not: " + err.Error()}}
	return l.step(ctx, b)
}

func (l *load) step(ctx context.Context, b *Batch) (err error) {
	defer func() { b.Report.Warnings = append(b.Report.Warnings, l.warnings.take()...) }()
	b.Report.Technique, l.pending = Append, nil
	id := l.flow.ID()
	progress, known := b.Tx.Flows[id]
	if known && b.FullRefresh {
		// Bronze holds the same rows under any template, so it need not be read again for a new one.
		progress.Shape = maps.Clone(progress.Shape)
		progress.Shape["template"] = l.flow.Template
		b.Tx.Flows[id] = progress
	}
	if progress.Done && l.flow.Once {
		return nil
	}
	if l.source == nil {
		if l.source, l.connection, err = OpenSource(ctx, l.env, l.flow, l.warnings.add); err != nil {
			l.source = nil
			return err
		}
		if err := passOn(b.Consent, l.source); err != nil {
			return err
		}
	}
	shape := l.connection.Shape
	if err := l.flow.CheckShape(b.Tx, shape); err != nil {
		return err
	}
	at := sources.Position{Cursor: progress.Cursor}
	if at.Marks, err = l.marksFor(ctx, b.Tx); err != nil {
		return err
	}
	advance, err := l.read(ctx, b, at, &progress, progress.Shape[pipeline.DefinitionKey] != shape[pipeline.DefinitionKey])
	if err != nil {
		return err
	}
	b.More, b.Unreadable, l.pending = advance.More, advance.Unreadable, advance.Marks
	if advance.Cursor != nil {
		progress.Cursor = advance.Cursor
	}
	b.Tx.SetMarks(advance.Marks)
	if known || advance.Cursor != nil || len(advance.Marks) > 0 || b.Report.Read > 0 {
		progress.Shape, progress.Done = shape, l.flow.Once && !advance.More && len(advance.Unreadable) == 0
		progress.Totals.Add(b.Report.Counts)
		progress.Subjects = pipeline.SubjectKinds(l.flow.Node)
		b.Tx.Flows[id] = progress
	}
	return nil
}

func (l *load) marksFor(ctx context.Context, tx *lake.Tx) (map[string]string, error) {
	if tx.IsReset() {
		l.marksAt = nil
		if err := l.keepRetractedMarks(ctx, tx); err != nil {
			return nil, err
		}
		return tx.Marks(ctx)
	}
	if err := l.acknowledge(ctx, tx.Base()); err != nil {
		return nil, err
	}
	return l.marks, nil
}

func sameHead(a, b *lake.Head) bool { return a != nil && a.Epoch == b.Epoch && a.Batch == b.Batch }

// acknowledge tells the source what the lake holds. If it will not listen, nothing is lost: it is told again.
func (l *load) acknowledge(ctx context.Context, head *lake.Head) (err error) {
	if !sameHead(l.marksAt, head) {
		if l.marks, err = head.Marks(ctx); err != nil {
			l.marksAt = nil
			return err
		}
		l.marksAt = head
	}
	if sameHead(l.acked, head) || head.Batch == 0 {
		return nil
	}
	if err := l.source.Ack(ctx, sources.Position{Cursor: head.Flows[l.flow.ID()].Cursor, Marks: l.marks}); err != nil && ctx.Err() == nil {
		l.warnings.add("the rows are safe in the lake, but the source could not be told so: " + err.Error())
	}
	l.acked = head
	return nil
}

func (l *load) read(ctx context.Context, b *Batch, at sources.Position, progress *lake.Progress, redefined bool) (sources.Advance, error) {
	for {
		undo := b.Tx.Savepoint()
		writer := &lazyDecoder{open: func() (*decode.Batch, error) { return l.decoder(ctx, b, progress) }}
		advance, err := timedRead(ctx, l.source, at, writer)
		if err == nil {
			err = l.store(ctx, b, writer.batch, progress, redefined)
		}
		writer.close()
		if !errors.Is(err, sources.ErrAgain) {
			return advance, err
		}
		undo()
		b.Report = Report{Technique: Append}
	}
}

func (l *load) decoder(ctx context.Context, b *Batch, progress *lake.Progress) (*decode.Batch, error) {
	bronze, err := b.Tx.Table(ctx, lake.Target)
	if err != nil {
		return nil, err
	}
	keys, sequences := l.env.keysAndSequences(ctx, l.flow.Node)
	return decode.New(decode.Config{
		KeyColumns: keys, SequenceColumns: sequences,
		Format: l.connection.Config.Format, Options: l.connection.Decoding, Hints: l.Hints, Evolution: l.Evolution,
		Schema: bronze.Schema, Memory: progress.Memory, Keys: l.sourceKeys(ctx), Warn: l.warnings.add,
		StoredEvents: func(ctx context.Context) (*decode.StoredEvents, error) { return storedEvents(ctx, b.Session, bronze) },
		Dir:          l.connection.Config.Dir, Scratch: sync.OnceValues(b.Session.TempDir),
		Session: func() (engine.Session, error) { return b.Session.Own(l.env.Duck.Session()), nil },
	})
}

func (l *load) Committed(ctx context.Context, head *lake.Head) error {
	if l.source == nil {
		return nil
	}
	if l.marksAt != nil && l.marksAt.Epoch == head.Epoch && l.marksAt.Batch+1 == head.Batch {
		l.marks, l.marksAt = lake.ApplyMarks(l.marks, l.pending), head
	}
	if err := l.acknowledge(ctx, head); err != nil {
		return err
	}
	if messages := l.warnings.take(); len(messages) > 0 {
		return errors.New(strings.Join(messages, "; "))
	}
	return nil
}

func (l *load) Close() error {
	if l.source == nil {
		return nil
	}
	return l.source.Close()
}

// lazyDecoder starts decoding only when the source has something, so an idle run loads no table.
type lazyDecoder struct {
	open  func() (*decode.Batch, error)
	batch *decode.Batch
}

func (d *lazyDecoder) start() (err error) {
	if d.batch == nil {
		d.batch, err = d.open()
	}
	return err
}

func (d *lazyDecoder) close() {
	if d.batch != nil {
		_ = d.batch.Close() // it only has scratch files open
	}
}

func (d *lazyDecoder) Files(ctx context.Context, files []sources.File) ([]sources.FileResult, error) {
	if err := d.start(); err != nil {
		return nil, err
	}
	return d.batch.Files(ctx, files)
}

func (d *lazyDecoder) Message(ctx context.Context, message sources.Message) error {
	if err := d.start(); err != nil {
		return err
	}
	return d.batch.Message(ctx, message)
}

func (d *lazyDecoder) Scratch() (string, error) {
	if err := d.start(); err != nil {
		return "", err
	}
	return d.batch.Scratch()
}
