package kafka

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"ingest/internal/connector/kafkaconn"
	"ingest/sources"
)

// Compaction removes a key's old values when it first meets its tombstone, and the tombstone itself delete.retention.ms
// later. All that a reader then finds is a gap in the offsets, as it does where a newer value replaced an older one.
// So a gap is safe only while the retention has not passed since the cursor's time for the partition.

const (
	// runAllowance is the least retention that is assumed within one run, or a topic with none could never be loaded.
	runAllowance = time.Hour
	// shortestRenewal bounds how often an idle stream commits.
	shortestRenewal = 10 * time.Minute
	// cleanupInterval is how long an open source goes by a topic's settings.
	cleanupInterval = time.Minute
)

// cleanups remembers topics' settings. The zero value is ready, and safe for concurrent use.
type cleanups struct {
	mu      sync.Mutex
	byTopic map[string]kafkaconn.Cleanup
	askedAt time.Time
}

func (s *source) cleanup(ctx context.Context, topic string) kafkaconn.Cleanup {
	known := &s.cleanups
	known.mu.Lock()
	defer known.mu.Unlock()
	if time.Since(known.askedAt) > cleanupInterval {
		known.byTopic, known.askedAt = map[string]kafkaconn.Cleanup{}, time.Now()
	}
	cleanup, found := known.byTopic[topic]
	if !found {
		cleanup = s.client.Cleanup(ctx, topic)
	}
	if ctx.Err() == nil {
		known.byTopic[topic] = cleanup
	}
	return cleanup
}

// tombstoneRetention returns milliseconds, or nil if the topic keeps its tombstones or the stream has no use for them.
func (s *source) tombstoneRetention(ctx context.Context, topic string) *int64 {
	// Debezium's delete event is compacted away by the tombstone that follows it.
	if len(s.config.Keys) == 0 && s.config.Format != "debezium" {
		return nil
	}
	cleanup := s.cleanup(ctx, topic)
	if cleanup.Known && !cleanup.Compacts {
		return nil
	}
	return new(cleanup.TombstoneRetention.Milliseconds())
}

// checkGap stops the stream if the record that is missing at an offset may have been a tombstone of a stored key.
func (s *source) checkGap(ctx context.Context, read topicCursor, p kafkaconn.Partition, offset int64) error {
	millis := s.tombstoneRetention(ctx, p.Topic)
	// A longer retention that was set since brings no tombstone back.
	if stored := read.TombstoneRetention; millis == nil || stored != nil && *stored < *millis {
		millis = stored
	}
	if millis == nil {
		return nil
	}
	retention, since := time.Duration(*millis)*time.Millisecond, read.Since[p.Index]
	pause := time.Since(time.UnixMilli(since))
	if pause < retention || since >= s.opened.UnixMilli() && pause < runAllowance {
		return nil
	}
	when := "since a time that is not recorded"
	if since > 0 {
		when = "since " + time.UnixMilli(since).UTC().Format(time.RFC3339)
	}
	what := fmt.Sprintf("%s may have dropped tombstones, so deleted keys would stay: it was compacted from offset %d, is unread %s, "+
		"and keeps tombstones for %s (delete.retention.ms)", p, offset, when, retention)
	if err := s.lost(what, "without those deletes"); err != nil {
		return err
	}
	read.Since[p.Index] = s.now.began.UnixMilli() // the loss is accepted
	return nil
}

// raiseSince takes the time of a chunk's last message before an offset, since all that follows was written later.
func (t topicCursor) raiseSince(c chunk, offset int64) {
	byOffset := func(m sources.Message, offset int64) int { return cmp.Compare(m.Offset, offset) }
	after, _ := slices.BinarySearchFunc(c.Messages, offset, byOffset)
	if after > 0 && c.Messages[after-1].Time.Before(time.Now()) {
		t.Since[c.partition.Index] = max(t.Since[c.partition.Index], c.Messages[after-1].Time.UnixMilli())
	}
}

// needsRenewal reports whether an idle stream should commit, so that a quiet time is not later taken for a pause.
func (s *source) needsRenewal(stored cursor) bool {
	for p := range s.now.ends {
		read := stored.Topics[p.Topic]
		if read.TombstoneRetention == nil || !s.isCaughtUp(stored, p) {
			continue
		}
		interval := max(time.Duration(*read.TombstoneRetention)*time.Millisecond/4, shortestRenewal)
		if s.now.began.Sub(time.UnixMilli(read.Since[p.Index])) > interval {
			return true
		}
	}
	return false
}

// renew records that the partitions which were read to their ends had no unread tombstone at the survey.
func (s *source) renew(ctx context.Context, c cursor) {
	for p := range s.now.ends {
		if s.isCaughtUp(c, p) {
			c.Topics[p.Topic].Since[p.Index] = s.now.began.UnixMilli()
		}
	}
	for name := range s.now.topics {
		read := c.Topics[name]
		read.TombstoneRetention = s.tombstoneRetention(ctx, name)
		c.Topics[name] = read
	}
}

func (s *source) isCaughtUp(c cursor, p kafkaconn.Partition) bool {
	return c.next(p) >= s.now.ends[p] || s.emptyTails[p].end == s.now.ends[p]
}
