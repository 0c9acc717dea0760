package kafka

import (
	"database/sql"
	"encoding/base64"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/segmentio/kafka-go/protocol"

	"ingest/internal/connector/delivery"
	"ingest/internal/engine/schema"
	"ingest/internal/fault"
	"ingest/sinks"
)

// idHeader is the same when a message is sent again, so that consumers can drop the repeat.
const idHeader = "ingest-id"

type message struct {
	key, value []byte
	headers    []protocol.Header
	time       time.Time
}

// size is at least what the message takes in a record batch.
func (m message) size() int {
	const recordOverhead, headerOverhead = 32, 10
	size := recordOverhead + len(m.key) + len(m.value)
	for _, header := range m.headers {
		size += headerOverhead + len(header.Key) + len(header.Value)
	}
	return size
}

// layout says which columns make which part of a message. Each slice holds positions in columns.
type layout struct {
	batchID                         string
	columns, keyColumns             schema.Schema
	keys, headers, value, timestamp []int
	keyIsJSON, valueIsCSV           bool
	lastSize                        int
}

func newLayout(batch sinks.Batch, o *options, format string) (*layout, error) {
	if batch.Changes && len(batch.Keys) == 0 {
		return nil, errors.New("a tombstone needs a key; set options.keys, or options.mode: append")
	}
	columns, err := delivery.Schema(batch.Columns)
	find := func(option string, names ...string) (found []int) {
		for _, name := range names {
			if i := columns.Index(name); i >= 0 {
				found = append(found, i)
			} else if name != "" {
				err = errors.Join(err, fmt.Errorf("options.%s: the sink has no column %q%s", option, name, fault.DidYouMean(name, columns.Names())))
			}
		}
		return found
	}
	l := &layout{
		batchID: batch.ID, columns: columns, valueIsCSV: format == "csv", keyIsJSON: len(batch.Keys) > 1 || o.KeyFormat == "json",
		keys: find("keys", batch.Keys...), headers: find("headers", o.Headers...),
		value: find("value", o.Value), timestamp: find("timestamp", o.Timestamp),
	}
	for _, i := range l.keys {
		l.keyColumns = append(l.keyColumns, columns[i])
	}
	for _, i := range l.timestamp {
		if t := columns[i].Type; t.Kind != schema.Timestamp && t.Kind != schema.Null {
			return nil, fmt.Errorf("options.timestamp: column %s is %s, not a timestamp", o.Timestamp, t)
		}
	}
	return l, err
}

func (l *layout) message(row sinks.Row, index int64) (message, error) {
	id := strconv.AppendInt(append(append(make([]byte, 0, len(l.batchID)+12), l.batchID...), '-'), index, 10)
	m := message{key: l.key(row), headers: append(make([]protocol.Header, 0, 1+len(l.headers)), protocol.Header{Key: idHeader, Value: id})}
	for _, i := range l.headers {
		m.headers = append(m.headers, protocol.Header{Key: l.columns[i].Name, Value: l.bare(row, i)})
	}
	switch {
	case row.Deleted && m.key == nil:
		return m, fmt.Errorf("a deleted row has NULL for its key %s, and a tombstone needs a key; set options.key_format: json",
			l.keyColumns[0].Name)
	case row.Deleted:
		return m, nil
	case l.value != nil:
		m.value = l.bare(row, l.value[0])
		if m.value == nil {
			return m, fmt.Errorf("column %s is NULL in a row, which Kafka would take for a delete; "+
				"leave such rows out with filter, or give them a value in columns", l.columns[l.value[0]].Name)
		}
	case l.valueIsCSV:
		m.value = delivery.CSV([]byte{}, ",", row.Values)
	default:
		m.value = delivery.JSON(make([]byte, 0, l.lastSize+l.lastSize/8), l.columns, row.Values)
		l.lastSize = len(m.value)
	}
	for _, i := range l.timestamp {
		if value := row.Values[i]; value.Valid {
			var err error
			if m.time, err = time.Parse(time.RFC3339Nano, value.String); err != nil || m.time.UnixMilli() <= 0 || m.time.Year() > 2261 {
				return m, fmt.Errorf("options.timestamp: a message cannot have the time %s; it must be from 1970 to 2261", value.String)
			}
		}
	}
	return m, nil
}

func (l *layout) key(row sinks.Row) []byte {
	if l.keys == nil {
		return nil
	}
	if !l.keyIsJSON {
		return l.bare(row, l.keys[0])
	}
	values := make([]sql.NullString, len(l.keys))
	for k, i := range l.keys {
		values[k] = row.Values[i]
	}
	return delivery.JSON(nil, l.keyColumns, values)
}

// bare returns a value's text, or a blob's own bytes, and nil only for NULL.
func (l *layout) bare(row sinks.Row, column int) []byte {
	value := row.Values[column]
	if !value.Valid {
		return nil
	}
	if l.columns[column].Type.Kind == schema.Binary {
		decoded, _ := base64.StdEncoding.AppendDecode([]byte{}, []byte(value.String))
		return decoded
	}
	return append([]byte{}, value.String...)
}
