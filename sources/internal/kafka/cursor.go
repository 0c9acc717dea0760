package kafka

import (
	"encoding/json"
	"fmt"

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
	}
	return c, nil
}

func (c cursor) next(p kafkaconn.Partition) int64 { return c.Topics[p.Topic].Next[p.Index] }

func (c cursor) move(p kafkaconn.Partition, next int64) { c.Topics[p.Topic].Next[p.Index] = next }

// differs reports whether a topic is another than the one that was read under its name.
func (t topicCursor) differs(topic kafkaconn.Topic) bool {
	return t.ID != "" && topic.ID != "" && t.ID != topic.ID
}
