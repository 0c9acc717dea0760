// Package kafka reads topics. Its offsets commit with the rows, so it joins no consumer group.
package kafka

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"time"

	"ingest/internal/connector/kafkaconn"
	"ingest/internal/fault"
	"ingest/sources"
)

// Connector serves kafka:// sources.
func Connector() sources.Connector {
	return sources.Connector{Options: func() any { return defaults() }, Open: open, Inspect: inspect, HasOffsets: true}
}

type source struct {
	config  sources.Config
	options *options
	client  *kafkaconn.Client
	start   start
	subscription

	// matched holds the topics that the pattern found at matchedAt.
	matched   []string
	matchedAt time.Time
	now       survey
	// emptyTails holds the partitions whose last offsets were compacted away.
	emptyTails map[kafkaconn.Partition]emptyTail
	// recognized holds the partitions whose fingerprint has been checked.
	recognized map[kafkaconn.Partition]bool
	cleanups   cleanups
	// opened is when the first survey began.
	opened time.Time
	turn   int
	acked  kafkaconn.Offsets
	warned map[string]bool
}

func open(ctx context.Context, config sources.Config) (sources.Source, error) {
	s := &source{
		config: config, options: config.Options.(*options),
		emptyTails: map[kafkaconn.Partition]emptyTail{}, recognized: map[kafkaconn.Partition]bool{}, warned: map[string]bool{},
	}
	address, err := kafkaconn.Parse(config.URL)
	if err != nil {
		return nil, err
	}
	var badTopics, badStart, badClient error
	s.subscription, badTopics = subscribe(address, s.options)
	s.start, badStart = parseStart(s.options)
	s.client, badClient = kafkaconn.New(address, s.options.Options, config.Dir)
	if err := errors.Join(badTopics, badStart, badClient); err != nil {
		return nil, err
	}
	if s.now, err = s.takeSurvey(ctx); err != nil {
		return nil, errors.Join(err, s.client.Close())
	}
	s.opened = s.now.began
	if len(s.now.topics) == 0 {
		s.warn("no topic matches this stream's pattern yet")
	}
	return s, nil
}

func (s *source) Close() error { return s.client.Close() }

// warn says a thing once, however long the source stays open.
func (s *source) warn(message string) {
	if s.config.Warn != nil && !s.warned[message] {
		s.warned[message] = true
		s.config.Warn(message)
	}
}

func (s *source) Read(ctx context.Context, at sources.Position, out sources.Writer) (sources.Advance, error) {
	c, err := parseCursor(at)
	if err != nil {
		return sources.Advance{}, err
	}
	before, _ := parseCursor(at)
	if err := s.findWork(ctx, c, at.Cursor == nil); err != nil {
		return sources.Advance{}, err
	}
	more, err := s.copy(ctx, c, out)
	if err != nil {
		return sources.Advance{}, err
	}
	// With start: latest, even a cursor with no topics matters: those found later are read from their start.
	isFirst := at.Cursor == nil && s.start.time == kafkaconn.Latest
	if c.samePositions(before) && !isFirst && !s.needsRenewal(before) {
		return sources.Advance{}, nil
	}
	s.renew(ctx, c)
	after, err := json.Marshal(c)
	return sources.Advance{Cursor: after, More: more}, err
}

// findWork decides what this Read is to take, waiting for it if the stream is continuous.
func (s *source) findWork(ctx context.Context, c cursor, isNew bool) error {
	if s.config.Wait == 0 {
		return s.align(ctx, c, s.now, isNew)
	}
	deadline := time.Now().Add(s.config.Wait)
	for {
		// A new stream starts from what Open saw, so that "latest" loses nothing since.
		if !isNew {
			now, err := s.takeSurvey(ctx)
			if err != nil {
				return err
			}
			s.now = now
		}
		if err := s.align(ctx, c, s.now, isNew); err != nil {
			return err
		}
		isNew = false
		left := time.Until(deadline)
		if len(s.behind(c)) > 0 || left <= 0 {
			return nil
		}
		if err := s.await(ctx, c, min(left, time.Second)); err != nil {
			return err
		}
	}
}

// await returns when some broker has a new message, or after about wait.
func (s *source) await(ctx context.Context, c cursor, wait time.Duration) error {
	byBroker := map[string][]kafkaconn.From{}
	for _, p := range sorted(s.now.ends) {
		broker := s.now.topics[p.Topic].Leaders[p.Index]
		from := kafkaconn.From{Partition: p, Offset: max(c.next(p), s.now.ends[p]), LeaderEpoch: kafkaconn.NoEpoch}
		byBroker[broker] = append(byBroker[broker], from)
	}
	// The requests that lose the race run out by themselves, which keeps their connections.
	arrived := make(chan struct{}, len(byBroker))
	for broker, from := range byBroker {
		go func() {
			fetched, _ := s.client.Fetch(ctx, broker, from, 1, wait)
			for _, f := range fetched {
				if !f.Empty() {
					arrived <- struct{}{}
					return
				}
			}
		}()
	}
	select {
	case <-ctx.Done():
	case <-arrived:
	case <-time.After(wait):
	}
	return ctx.Err()
}

// Ack tells the consumer group. Nothing depends on that but other people's monitors, so a failure is a warning.
func (s *source) Ack(ctx context.Context, at sources.Position) error {
	group := cmp.Or(s.options.Group, "ingest."+s.config.Stream)
	c, err := parseCursor(at)
	if err != nil || group == "none" {
		return err
	}
	offsets := kafkaconn.Offsets{}
	for p := range s.now.ends {
		if read := c.Topics[p.Topic]; int(p.Index) < len(read.Next) && !read.differs(s.now.topics[p.Topic]) {
			offsets[p] = c.next(p)
		}
	}
	if maps.Equal(offsets, s.acked) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, ackTimeout)
	defer cancel()
	if err := ackTries.Do(ctx, func() error { return s.client.Commit(ctx, group, offsets) }); err != nil {
		s.warn(fmt.Sprintf("the rows are stored, but consumer group %s did not take their offsets: %v; "+
			"options.group must be a group that no consumer has joined, or none", group, err))
		return nil
	}
	s.acked = offsets
	return nil
}

const ackTimeout = 5 * time.Second

// ackTries outlasts the creation of a new cluster's offsets topic.
var ackTries = fault.Backoff{Tries: 6, First: 50 * time.Millisecond, Longest: time.Second}

// Lag counts offsets, so it includes transaction markers and what compaction removed.
func (s *source) Lag(ctx context.Context, at sources.Position) (int64, string, error) {
	c, err := parseCursor(at)
	if err != nil {
		return 0, "", err
	}
	now, err := s.takeSurvey(ctx)
	if err == nil {
		err = s.align(ctx, c, now, at.Cursor == nil)
	}
	if err != nil {
		return 0, "", err
	}
	var lag int64
	for p, end := range now.ends {
		lag += max(0, end-c.next(p))
	}
	return lag, "messages", nil
}
