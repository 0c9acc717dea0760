package kafka

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"ingest/internal/connector/kafkaconn"
	"ingest/internal/metadata"
	"ingest/sources"
)

type options struct {
	kafkaconn.Options
	Topics       []string          `option:"topics" doc:"Topics to read, besides those in the URL."`
	TopicPattern string            `option:"topic_pattern" doc:"A regular expression that a whole topic name must match."`
	Start        string            `option:"start" doc:"Where a new stream starts: earliest, latest, or a time like 2026-01-31T12:00:00Z."`
	StartOffsets map[string]string `option:"start_offsets" doc:"Exceptions by partition, as {0: 120} or {\"orders:0\": 120}."`
	Group        string            `option:"group" doc:"The consumer group that is told the offsets: ingest.<stream> by default, or none."`
	OnDataLoss   string            `option:"on_data_loss" choices:"fail|continue" doc:"What to do when Kafka has lost or replaced messages."`
	MaxMessages  int64             `option:"max_batch_messages" doc:"The most messages in one commit."`
	MaxBytes     metadata.Size     `option:"max_batch_bytes" doc:"The most bytes of keys and values in one commit."`
}

func defaults() *options {
	return &options{Options: kafkaconn.Defaults(), Start: "earliest", OnDataLoss: "fail", MaxMessages: 2_000_000, MaxBytes: 256e6}
}

// Check is called by validation, when secrets may not be filled in.
func (o *options) Check(config sources.Config) error {
	if config.Snapshots {
		return errors.New("a topic holds changes, not snapshots; remove cdc_from")
	}
	if o.MaxMessages < 1 || o.MaxBytes < 1 {
		return errors.New("options.max_batch_messages and options.max_batch_bytes must be more than 0")
	}
	_, err := parseStart(o)
	if err := errors.Join(err, o.Options.Check()); err != nil || strings.Contains(config.URL, "${") {
		return err
	}
	address, err := kafkaconn.Parse(config.URL)
	if err == nil {
		_, err = subscribe(address, o)
	}
	return err
}

// subscription is the topics that a stream asks for.
type subscription struct {
	names []string
	// pattern is nil if there are only names.
	pattern *regexp.Regexp
}

func subscribe(address kafkaconn.Address, o *options) (subscription, error) {
	var s subscription
	var patterns []string
	for _, name := range slices.Concat(address.Topics, o.Topics) {
		if err := kafkaconn.CheckTopic(strings.NewReplacer("*", "_", "?", "_").Replace(name)); err != nil {
			return s, fmt.Errorf("%w; a regular expression goes in options.topic_pattern", err)
		}
		if strings.ContainsAny(name, "*?") {
			patterns = append(patterns, strings.NewReplacer(".", `\.`, "*", ".*", "?", ".").Replace(name))
		} else if !slices.Contains(s.names, name) {
			s.names = append(s.names, name)
		}
	}
	if o.TopicPattern != "" {
		if _, err := regexp.Compile(o.TopicPattern); err != nil {
			return s, fmt.Errorf("options.topic_pattern: %w", err)
		}
		patterns = append(patterns, o.TopicPattern)
	}
	if patterns == nil && s.names == nil {
		return s, errors.New("the source names no topic; write kafka://host:9092/topic, or set options.topics or options.topic_pattern")
	}
	var err error
	if patterns != nil {
		s.pattern, err = regexp.Compile("^(?:(?:" + strings.Join(patterns, ")|(?:") + "))$")
	}
	return s, err
}

// start is where a stream begins in a topic that it has not read before.
type start struct {
	// time is kafkaconn.Earliest, kafkaconn.Latest, or milliseconds since 1970.
	time int64
	// offsets are the exceptions. An empty topic stands for any.
	offsets kafkaconn.Offsets
}

func parseStart(o *options) (start, error) {
	s := start{offsets: kafkaconn.Offsets{}}
	for name, value := range o.StartOffsets {
		colon := strings.LastIndex(name, ":")
		index, badIndex := strconv.ParseUint(name[colon+1:], 10, 31)
		offset, badOffset := strconv.ParseUint(value, 10, 63)
		if badIndex != nil || badOffset != nil {
			return s, fmt.Errorf(`options.start_offsets: cannot read %s: %s; write {0: 120} or {"orders:0": 120}`, name, value)
		}
		s.offsets[kafkaconn.Partition{Topic: name[:max(colon, 0)], Index: int32(index)}] = int64(offset)
	}
	switch strings.ToLower(o.Start) {
	case "earliest":
		s.time = kafkaconn.Earliest
		return s, nil
	case "latest":
		s.time = kafkaconn.Latest
		return s, nil
	}
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05", "2006-01-02T15:04Z07:00", "2006-01-02T15:04", time.DateOnly} {
		if t, err := time.Parse(layout, strings.Replace(o.Start, " ", "T", 1)); err == nil {
			s.time = max(0, t.Add(time.Millisecond-1).UnixMilli())
			return s, nil
		}
	}
	return s, fmt.Errorf("options.start: want earliest, latest or a time such as 2026-01-31T12:00:00Z, got %q; "+
		"offsets go in options.start_offsets", o.Start)
}

func (s start) offsetOf(p kafkaconn.Partition) (int64, bool) {
	if offset, given := s.offsets[p]; given {
		return offset, true
	}
	offset, given := s.offsets[kafkaconn.Partition{Index: p.Index}]
	return offset, given
}
