package flow

import (
	"context"
	"fmt"
	"os"

	"ingest/internal/decode"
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
	result, err := l.sample(ctx, b, head)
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

func (l *load) sample(ctx context.Context, b *Batch, head *lake.Head) (*decode.Result, error) {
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
	return &result, nil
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
