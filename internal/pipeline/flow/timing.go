package flow

import (
	"context"
	"time"

	"ingest/internal/decode"
	"ingest/internal/engine"
	"ingest/sources"
)

// timed counts the time until stop is called for a phase of the context's flow.
func timed(ctx context.Context, phase engine.Phase) (stop func()) {
	return engine.StopwatchOf(ctx).Start(phase)
}

// timedRead reads a batch, and divides the time between the source and the decoder.
func timedRead(ctx context.Context, source sources.Source, at sources.Position, to *lazyDecoder) (sources.Advance, error) {
	writer := &timedDecoder{lazyDecoder: to, watch: engine.StopwatchOf(ctx)}
	stop := writer.watch.Start(engine.Source)
	advance, err := source.Read(ctx, at, writer)
	stop()
	writer.watch.Move(engine.Source, engine.Decode, writer.decoding)
	return advance, err
}

func timedFinish(ctx context.Context, batch *decode.Batch) (decode.Result, error) {
	defer timed(ctx, engine.Decode)()
	return batch.Finish(ctx)
}

// sampleEvery is how many messages one timed message stands for: reading the clock for each would slow a stream.
// It is a prime, so that it keeps in step with no buffer's size.
const sampleEvery = 61

type timedDecoder struct {
	*lazyDecoder
	watch    *engine.Stopwatch
	messages int
	// decoding is the estimated time in Message.
	decoding time.Duration
}

func (d *timedDecoder) Files(ctx context.Context, files []sources.File) ([]sources.FileResult, error) {
	defer d.watch.Start(engine.Decode)()
	return d.lazyDecoder.Files(ctx, files)
}

func (d *timedDecoder) Message(ctx context.Context, message sources.Message) error {
	d.messages++
	if d.messages%sampleEvery != 0 {
		return d.lazyDecoder.Message(ctx, message)
	}
	began := time.Now()
	err := d.lazyDecoder.Message(ctx, message)
	d.decoding += sampleEvery * time.Since(began)
	return err
}
