package flow

import (
	"context"
	"fmt"
	"os"
	"time"

	"ingest/internal/decode"
	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/lake"
	"ingest/internal/pipeline"
	"ingest/sources"
)

// sample finds bronze's columns.
func (p *probe) sample(ctx context.Context, f *pipeline.Flow, b *Batch) error {
	head, err := p.env.Head(ctx, f.Node)
	if err != nil {
		return err
	}
	b.Tx = head.Begin()
	bronze, err := head.Table(ctx, lake.Target)
	if err != nil {
		return err
	}
	target := f.Node.Target()
	p.Columns[target] = bronze.Schema
	if f.IsRemote() || !f.IsEnabled() || f.Share == pipeline.Sampled {
		return nil
	}
	l := newLoad(p.env, f)
	if l.source, l.connection, err = OpenSource(ctx, p.env, f, func(string) {}); err != nil {
		p.warn(f, "source", err)
		return nil
	}
	defer l.Close()
	result, err := l.sample(ctx, b, head, func(decode.Result) error { return nil })
	if err != nil {
		p.warn(f, "source", err)
	} else if result != nil {
		if p.Memories == nil {
			p.Memories = map[*pipeline.Flow][]byte{}
		}
		p.Columns[target], p.Memories[f] = withIngestedAt(result.Schema), result.Memory
	}
	return nil
}

// WaitingRows returns the rows that a load would land from the local files that wait, as bronze would have them.
// It changes nothing. The error is Waiting if there are none, or if the source is on a server.
func WaitingRows(ctx context.Context, env *Env, s *lake.Session, f *pipeline.Flow) (rows sqlb.SQL, columns schema.Schema, err error) {
	if f.IsRemote() || f.Share == pipeline.Sampled || len(f.Problems) > 0 || s.Dialect() == sqlb.Spark {
		return rows, nil, Waiting{f.Node.String()}
	}
	head, err := env.Head(ctx, f.Node)
	if err != nil {
		return rows, nil, err
	}
	l := newLoad(env, f)
	if l.source, l.connection, err = OpenSource(ctx, env, f, func(string) {}); err != nil {
		return rows, nil, err
	}
	defer l.Close()
	_, err = l.sample(ctx, &Batch{Tx: head.Begin(), Session: s}, head, func(result decode.Result) (err error) {
		if result.Rows == 0 {
			return nil
		}
		if rows, err = s.Read(ctx, result.Parts, result.Schema); err == nil {
			columns = withIngestedAt(result.Schema)
			rows, err = s.Stage(ctx, sqlb.Extend(rows, sqlb.As(sqlb.Time(time.Now()), schema.IngestedAt)))
		}
		return err
	})
	if err == nil && columns == nil {
		err = Waiting{f.Node.String()}
	}
	return rows, columns, err
}

// sample decodes the next batch, and calls use while its parts can still be read.
func (l *load) sample(ctx context.Context, b *Batch, head *lake.Head, use func(decode.Result) error) (*decode.Result, error) {
	at, err := PositionOf(ctx, head, l.flow)
	if err != nil {
		return nil, err
	}
	progress := head.Flows[l.flow.ID()]
	writer := &sampler{lazyDecoder: lazyDecoder{open: func() (*decode.Batch, error) { return l.decoder(ctx, b, &progress) }}}
	defer writer.close()
	if _, err := l.source.Read(ctx, at, writer); err != nil || writer.batch == nil {
		return nil, err
	}
	result, err := writer.batch.Finish(ctx)
	if err != nil || len(result.Files) == 0 {
		return nil, err
	}
	return &result, use(result)
}

const sampleBytes = 256 << 20

var errTooMuchToSample = fmt.Errorf("more than %d MiB of files wait to be read, so their columns were not checked", sampleBytes>>20)

// sampler gives up when it is handed more than a quick check can read.
type sampler struct {
	lazyDecoder
	bytes int64
}

func (s *sampler) Files(ctx context.Context, files []sources.File) ([]sources.FileResult, error) {
	for _, file := range files {
		if info, err := os.Stat(file.Path); err == nil {
			s.bytes += info.Size()
		}
	}
	if s.bytes > sampleBytes {
		return nil, errTooMuchToSample
	}
	return s.lazyDecoder.Files(ctx, files)
}
