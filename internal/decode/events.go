package decode

import (
	"context"
	"encoding/json"
	"fmt"

	"ingest/internal/decode/debezium"
	"ingest/internal/decode/infer"
)

// StoredEvents describes the change events that a table has.
type StoredEvents = debezium.Stored

// memory is Result.Memory.
type memory struct {
	infer.Memory
	Events *debezium.History `json:"debezium,omitempty"`
}

func readHistory(stored json.RawMessage) (*debezium.History, error) {
	var m struct {
		Events *debezium.History `json:"debezium"`
	}
	if len(stored) == 0 {
		return nil, nil
	}
	if err := json.Unmarshal(stored, &m); err != nil {
		return nil, fmt.Errorf("the stream's record of its events is damaged: %w", err)
	}
	return m.Events, nil
}

// changeEvents returns what takes Debezium's envelopes, and hands their rows to the pass.
func (b *Batch) changeEvents(p *pass) *debezium.Sink {
	if p.events == nil {
		options := debezium.Options{
			Keys: b.config.Keys, Hints: b.terms.Hints, Unavailable: b.options.Unavailable, DecimalHandling: b.options.DecimalHandling,
		}
		if b.history != nil {
			options.History = *b.history
		}
		p.events = debezium.NewSink(p, options)
	}
	return p.events
}

// learnFromEvents brings the history up to date, for the second pass to read events by.
func (b *Batch) learnFromEvents(ctx context.Context, inputs []*input) (err error) {
	var sinks []*debezium.Sink
	for _, in := range inputs {
		for _, piece := range in.pieces {
			if piece.first != nil && piece.first.events != nil {
				sinks = append(sinks, piece.first.events)
			}
		}
	}
	if sinks == nil {
		return nil
	}
	var last debezium.History
	var stored *StoredEvents
	if b.history != nil {
		last = *b.history
	} else if b.config.StoredEvents != nil {
		if stored, err = b.config.StoredEvents(ctx); err != nil {
			return err
		}
	}
	next, again := last.Learn(stored, sinks)
	b.history = &next
	if len(next.Failovers) > len(last.Failovers) {
		b.config.Warn("the source's positions have started lower, as after a failover to another server; " +
			"its events from then on are ordered after the earlier ones")
	}
	if again {
		return b.profileAgain(ctx, inputs)
	}
	return nil
}
