package kafka

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"ingest/internal/connector/kafkaconn"
	"ingest/internal/fault"
)

// patternInterval is how often an open source looks for new topics. Listing them all is costly in a large cluster.
const patternInterval = 3 * time.Second

// survey is the subscribed topics at one moment.
type survey struct {
	topics       map[string]kafkaconn.Topic
	starts, ends kafkaconn.Offsets
	// began is before the ends were asked for.
	began time.Time
}

func (s *source) takeSurvey(ctx context.Context) (survey, error) {
	now := survey{began: time.Now()}
	err := s.client.Retry(ctx, func() (err error) {
		if now.topics, err = s.subscribedTopics(ctx); err != nil {
			return err
		}
		if now.starts, err = s.client.ListOffsets(ctx, now.topics, kafkaconn.Earliest); err != nil {
			return err
		}
		now.ends, err = s.client.ListOffsets(ctx, now.topics, kafkaconn.Latest)
		return err
	})
	return now, err
}

func (s *source) subscribedTopics(ctx context.Context) (map[string]kafkaconn.Topic, error) {
	if s.pattern != nil && time.Since(s.matchedAt) > patternInterval {
		all, err := s.client.Topics(ctx, nil, false)
		if err != nil {
			return nil, err
		}
		s.matched, s.matchedAt = nil, time.Now()
		for name, topic := range all {
			if !topic.Internal && s.pattern.MatchString(name) && !slices.Contains(s.names, name) {
				s.matched = append(s.matched, name)
			}
		}
	}
	topics, err := s.client.Topics(ctx, append(append([]string{}, s.names...), s.matched...), false)
	if err != nil {
		return nil, err
	}
	for name, topic := range topics {
		_, seen := s.now.topics[name]
		switch {
		case topic.Missing() && !slices.Contains(s.names, name):
			delete(topics, name)
		case topic.Missing() && !seen:
			return nil, s.client.NoSuchTopic(ctx, name)
		case topic.Err != nil: // a broker that has just started may not know its topics yet
			return nil, fmt.Errorf("topic %s: %w", name, topic.Err)
		}
	}
	return topics, nil
}

// align gives the cursor every partition of a survey, and checks that none has lost what it had yet to read.
func (s *source) align(ctx context.Context, c cursor, now survey, isNew bool) error {
	if isNew {
		if err := s.checkStartOffsets(now); err != nil {
			return err
		}
	}
	if err := s.checkEpochs(ctx, c, now); err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(now.topics)) {
		topic := now.topics[name]
		read, known := c.Topics[name]
		var err error
		if known {
			read, err = s.resume(ctx, read, topic, now)
		} else {
			read.Next, err = s.begin(ctx, topic, now, isNew)
			read.Since = padded(nil, len(read.Next), now.began.UnixMilli())
		}
		if err != nil {
			return err
		}
		if topic.ID != "" {
			read.ID = topic.ID
		}
		read = read.grown(0)
		for i := range int32(len(topic.Leaders)) {
			if read.Epochs[i] == unknownEpoch && read.Next[i] > 0 {
				read.Epochs[i].Number = topic.LeaderEpoch(i)
			}
		}
		c.Topics[name] = read
	}
	return nil
}

func (s *source) checkStartOffsets(now survey) error {
	for wanted := range s.start.offsets {
		found := false
		for p := range now.ends {
			found = found || p.Index == wanted.Index && (wanted.Topic == "" || wanted.Topic == p.Topic)
		}
		if !found {
			return fmt.Errorf("options.start_offsets names a partition that this stream does not read: %s:%d", wanted.Topic, wanted.Index)
		}
	}
	return nil
}

// begin returns where to start in a topic that has not been read.
func (s *source) begin(ctx context.Context, topic kafkaconn.Topic, now survey, isNew bool) ([]int64, error) {
	// A topic that a pattern finds later was made later, so "latest" must not skip its first messages.
	foundLater := !isNew && !slices.Contains(s.names, topic.Name)
	offsets := now.starts
	switch {
	case s.start.time == kafkaconn.Latest && !foundLater:
		offsets = now.ends
	case s.start.time >= 0:
		err := s.client.Retry(ctx, func() error {
			current, err := s.client.Topics(ctx, []string{topic.Name}, false)
			if err == nil {
				offsets, err = s.client.ListOffsets(ctx, current, s.start.time)
			}
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	next := make([]int64, len(topic.Leaders))
	for i := range next {
		p := kafkaconn.Partition{Topic: topic.Name, Index: int32(i)}
		next[i] = offsets[p]
		if next[i] < 0 { // nothing is that recent
			next[i] = now.ends[p]
		}
		if given, isGiven := s.start.offsetOf(p); isGiven && !foundLater {
			if given < now.starts[p] || given > now.ends[p] {
				return nil, fmt.Errorf("options.start_offsets: %s has no offset %d; choose one from %d to %d", p, given, now.starts[p], now.ends[p])
			}
			next[i] = given
		}
	}
	return next, nil
}

// resume returns where to go on in a topic that has been read. A partition that was added since starts at 0.
func (s *source) resume(ctx context.Context, read topicCursor, topic kafkaconn.Topic, now survey) (topicCursor, error) {
	sign, err := s.signOfRecreation(ctx, read, topic, now)
	if err != nil {
		return read, err
	}
	if sign != "" {
		what, from := "was cut back", "from its new end"
		if read.ID == "" || read.ID != topic.ID {
			what, from, read = "was deleted and recreated", "from its start", topicCursor{}
		}
		if err := s.lost(fmt.Sprintf("topic %s %s: %s", topic.Name, what, sign), from); err != nil {
			return read, err
		}
	}
	read = read.grown(len(topic.Leaders))
	for i := range topic.Leaders {
		p, next := kafkaconn.Partition{Topic: topic.Name, Index: int32(i)}, read.Next[i]
		if next == 0 { // no key of the partition is stored
			read.Since[i] = now.began.UnixMilli()
		}
		if sign != "" {
			next = min(next, now.ends[p])
		} else if next < now.starts[p] {
			if err := s.checkMovedStart(ctx, read, p, now.starts[p]); err != nil {
				return read, err
			}
		}
		if next = max(next, now.starts[p]); next != read.Next[i] {
			read.Next[i], read.Epochs[i] = next, unknownEpoch
		}
	}
	return read, nil
}

// checkMovedStart judges a partition that now starts after its first unread offset.
func (s *source) checkMovedStart(ctx context.Context, read topicCursor, p kafkaconn.Partition, start int64) error {
	next := read.Next[p.Index]
	// Compaction moves the start on some brokers, and loses no key's last value.
	if s.cleanup(ctx, p.Topic).OnlyCompacts() {
		return s.checkGap(ctx, read, p, next)
	}
	what := fmt.Sprintf("%s: offsets %d to %d were deleted, by retention or by hand, before they were read", p, next, start-1)
	return s.lost(what, "from the oldest message that is left")
}

// checkEpochs notices a log that a new leader has truncated, even if it has since grown past the cursor.
func (s *source) checkEpochs(ctx context.Context, c cursor, now survey) error {
	positions := map[kafkaconn.Partition]kafkaconn.Position{}
	for p := range now.ends {
		if read := c.Topics[p.Topic]; int(p.Index) < len(read.Next) && !read.differs(now.topics[p.Topic]) {
			positions[p] = c.position(p)
		}
	}
	var truncated kafkaconn.Offsets
	topics, stale := now.topics, false
	err := s.client.Retry(ctx, func() (err error) {
		if stale {
			if topics, err = s.client.Topics(ctx, slices.Collect(maps.Keys(now.topics)), false); err != nil {
				return err
			}
		}
		stale = true
		truncated, err = s.client.Truncated(ctx, topics, positions)
		return err
	})
	if err != nil {
		return err
	}
	for _, p := range sorted(truncated) {
		next, from := c.next(p), truncated[p]
		what := fmt.Sprintf("%s was cut back, as after an unclean leader election or a restore: it was read up to offset %d, ", p, next)
		if from < next {
			what += fmt.Sprintf("but the messages from offset %d on were lost or replaced", from)
		} else {
			what += fmt.Sprintf("but its log no longer has the messages of leader epoch %d", positions[p].Epoch.Number)
		}
		if err := s.lost(what, fmt.Sprintf("from offset %d", min(from, now.ends[p]))); err != nil {
			return err
		}
		c.move(p, kafkaconn.Position{Offset: from, Epoch: unknownEpoch})
		c.Topics[p.Topic].remember(p.Index, fingerprint{})
	}
	return nil
}

// signOfRecreation says why a topic cannot be the one that was read, or returns "".
func (s *source) signOfRecreation(ctx context.Context, read topicCursor, topic kafkaconn.Topic, now survey) (string, error) {
	if read.differs(topic) {
		return fmt.Sprintf("its id was %s and is now %s", read.ID, topic.ID), nil
	}
	if read.shrunk(topic, now.ends) == "" {
		return s.replacedMessage(ctx, read, topic, now)
	}
	// The survey may be older than the cursor, and a new leader's end may lag for a moment. Look again.
	if err := fault.Sleep(ctx, 200*time.Millisecond); err != nil {
		return "", err
	}
	again, err := s.takeSurvey(ctx)
	if current, exists := again.topics[topic.Name]; err == nil && exists {
		return read.shrunk(current, again.ends), nil
	}
	return "", err
}

func (t topicCursor) shrunk(topic kafkaconn.Topic, ends kafkaconn.Offsets) string {
	if len(t.Next) > len(topic.Leaders) {
		return fmt.Sprintf("it had %d partitions and now has %d", len(t.Next), len(topic.Leaders))
	}
	for i, next := range t.Next {
		if end := ends[kafkaconn.Partition{Topic: topic.Name, Index: int32(i)}]; next > end {
			return fmt.Sprintf("partition %d was read up to offset %d, and now ends at %d", i, next, end)
		}
	}
	return ""
}

// lost stops the stream, unless its options accept the loss.
func (s *source) lost(what, from string) error {
	if s.options.OnDataLoss == "continue" {
		s.warn(what + "; going on, because options.on_data_loss is continue")
		return nil
	}
	return fault.Final(fmt.Errorf("%s. To keep the stored rows and go on %s, set options.on_data_loss: continue for one run. "+
		"To replace them with what Kafka holds now, run: ingest sync --full-refresh --reread --allow-loss %s", what, from, s.config.Stream))
}
