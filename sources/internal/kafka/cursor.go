package kafka

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"ingest/internal/connector/kafkaconn"
	"ingest/sources"
)

const cursorVersion = 1

// cursor is the position that commits with the rows. It keeps a topic that is no longer read,
// so that nothing repeats if the topic is read again.
type cursor struct {
	Version int                    `json:"version"`
	Topics  map[string]topicCursor `json:"topics"`
}

type topicCursor struct {
	ID string `json:"id,omitempty"`
	// Next holds the first offset not yet read, for each partition.
	Next []int64 `json:"next"`
	// Epochs holds the leader epoch that goes with each of Next. Like what follows, it is absent from the first release's cursors.
	Epochs []kafkaconn.Epoch `json:"epochs,omitempty"`
	// Since holds a time for each partition, in milliseconds since 1970, or 0 if none is known.
	// No unread tombstone of a stored key had begun its retention by then.
	Since []int64 `json:"since,omitempty"`
	// Last is kept for each partition of a topic that has no ID.
	Last []fingerprint `json:"last,omitempty"`
	// TombstoneRetention is the topic's delete.retention.ms at the last commit, if it is compacted and the stream applies deletes.
	TombstoneRetention *int64 `json:"tombstone_retention,omitempty"`
}

func parseCursor(at sources.Position) (cursor, error) {
	c := cursor{Version: cursorVersion, Topics: map[string]topicCursor{}}
	if at.Cursor != nil {
		var stored cursor
		if err := json.Unmarshal(at.Cursor, &stored); err != nil || stored.Version != cursorVersion || stored.Topics == nil {
			return c, fmt.Errorf("this stream's position %.80s was not written by this version's Kafka source; "+
				"upgrade ingest, or if the source changed, run sync --full-refresh --reread", at.Cursor)
		}
		c = stored
		for name, topic := range c.Topics {
			c.Topics[name] = topic.grown(0)
		}
	}
	return c, nil
}

func (c cursor) next(p kafkaconn.Partition) int64 { return c.Topics[p.Topic].Next[p.Index] }

func (c cursor) position(p kafkaconn.Partition) kafkaconn.Position {
	return kafkaconn.Position{Offset: c.next(p), Epoch: c.Topics[p.Topic].Epochs[p.Index]}
}

func (c cursor) move(p kafkaconn.Partition, to kafkaconn.Position) {
	topic := c.Topics[p.Topic]
	topic.Next[p.Index], topic.Epochs[p.Index] = to.Offset, to.Epoch
}

// remember keeps the fingerprint of a partition's last message, if the topic has them.
func (t topicCursor) remember(partition int32, last fingerprint) {
	if t.Last != nil {
		t.Last[partition] = last
	}
}

// samePositions reports whether two cursors differ in nothing but times.
func (c cursor) samePositions(other cursor) bool {
	return maps.EqualFunc(c.Topics, other.Topics, func(a, b topicCursor) bool {
		return a.ID == b.ID && slices.Equal(a.Next, b.Next) && slices.Equal(a.Epochs, b.Epochs)
	})
}

var unknownEpoch = kafkaconn.Epoch{Number: kafkaconn.NoEpoch}

// grown returns a cursor whose lists all have a place for at least some number of partitions.
func (t topicCursor) grown(partitions int) topicCursor {
	partitions = max(partitions, len(t.Next))
	t.Next, t.Epochs, t.Since = padded(t.Next, partitions, 0), padded(t.Epochs, partitions, unknownEpoch), padded(t.Since, partitions, 0)
	if t.ID == "" {
		t.Last = padded(t.Last, partitions, fingerprint{})
	} else {
		t.Last = nil
	}
	return t
}

func padded[T any](list []T, length int, filler T) []T {
	return append(list, slices.Repeat([]T{filler}, max(0, length-len(list)))...)
}

// differs reports whether a topic is another than the one that was read under its name.
func (t topicCursor) differs(topic kafkaconn.Topic) bool {
	return t.ID != "" && topic.ID != "" && t.ID != topic.ID
}
