package ops

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"ingest/internal/engine/schema"
	"ingest/internal/metadata"
	"ingest/internal/pipeline"
	"ingest/sources"
)

// messageValue is the member of a given row that holds a message's whole value, or null for a tombstone.
const messageValue = "_value"

var messageMembers = []string{
	schema.Topic, schema.Partition, schema.Offset, schema.MessageKey, schema.MessageTime, schema.Headers, messageValue,
}

// asMessages makes each row, or each line of a text, a message.
func (r *testRun) asMessages(ctx context.Context, load *pipeline.Flow, source *pipeline.Source, given *testRows) (reader, error) {
	var rows []metadata.Value
	var err error
	if slices.Contains([]string{"csv", "tsv", "text"}, source.Config.Format) && given.rows == nil {
		rows, err = given.lines()
	} else {
		rows, err = r.rowsOf(ctx, given, load.Load.Hints)
	}
	if err != nil {
		return nil, err
	}
	topic := load.Step
	if _, named, found := strings.Cut(strings.TrimPrefix(load.Definition.Source, "kafka://"), "/"); found && named != "" {
		topic, _, _ = strings.Cut(strings.ReplaceAll(named, "?", ","), ",")
	}
	messages := make([]sources.Message, len(rows))
	for i, row := range rows {
		if messages[i], err = messageOf(load, row, topic); err != nil {
			return nil, fmt.Errorf("record %d: %w", i+1, err)
		}
		if isMap(row) && !row.Get(messageValue).IsScalar() || slices.Contains([]string{"avro", "protobuf"}, source.Config.Format) {
			source.Config.Format, source.Decoding.RecordsPath = jsonFor(load), ""
		}
	}
	return func(ctx context.Context, at *standInPosition, out sources.Writer) error {
		for _, message := range messages {
			if message.Offset < 0 {
				message.Offset = at.Records
			}
			if message.Time.IsZero() {
				message.Time = time.Now()
			}
			at.Records = max(at.Records, message.Offset+1)
			if err := out.Message(ctx, message); err != nil {
				return err
			}
		}
		return nil
	}, nil
}

// messageOf takes a message's own columns out of a row, and makes the rest its value. Without an offset, that is -1.
func messageOf(load *pipeline.Flow, row metadata.Value, topic string) (sources.Message, error) {
	message := sources.Message{Topic: cmp.Or(row.Get(schema.Topic).Text, topic), Key: rawOf(row.Get(schema.MessageKey))}
	partition, badPartition := strconv.ParseInt(cmp.Or(row.Get(schema.Partition).Text, "0"), 10, 32)
	offset, badOffset := strconv.ParseInt(cmp.Or(row.Get(schema.Offset).Text, "-1"), 10, 64)
	if badPartition != nil || badOffset != nil {
		return message, fmt.Errorf("%s and %s are whole numbers", schema.Partition, schema.Offset)
	}
	message.Partition, message.Offset = int32(partition), offset
	if written := row.Get(schema.MessageTime); written.IsScalar() {
		var isTime bool
		if message.Time, isTime = parseInstant(written.Text); !isTime {
			return message, fmt.Errorf("%s is a time such as 2026-03-01T10:00:00Z, not %s", schema.MessageTime, written.Describe())
		}
	}
	for _, header := range row.Get(schema.Headers).Items {
		message.Headers = append(message.Headers, sources.Header{Key: header.Key, Value: rawOf(header)})
	}
	value := row.Without(messageMembers...)
	if row.Index(messageValue) >= 0 {
		value = row.Get(messageValue)
	}
	op, err := opOf(value)
	if err != nil {
		return message, err
	}
	if !load.Load.IsChangeLog {
		value = value.Without(schema.ChangeOp)
		if op == schema.OpTruncate {
			return message, fmt.Errorf("a topic has no %s, unless its format is debezium", op)
		}
		if op == schema.OpDelete && message.Key == nil {
			message.Key = rawOf(value)
		}
		if op == schema.OpDelete {
			return message, nil
		}
	}
	records, err := asRecords(load, []metadata.Value{value})
	if err == nil {
		message.Value = rawOf(records[0])
	}
	return message, err
}
