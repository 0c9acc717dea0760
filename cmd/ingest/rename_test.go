package main

import (
	"fmt"
	"strings"
	"testing"

	"ingest/internal/testkit"
)

func TestRenameKeepsKafkaOffsets(t *testing.T) {
	t.Parallel()
	broker := testkit.StartFakeKafka(t)
	broker.Produce(broker.Topic("t", 1), 0, `{"id":1}`)
	r := newRig(t, fmt.Sprintf("streams: [{name: first, source: '%s', options: {start: earliest}}]", broker.URL("t")))
	r.run(0, "sync")
	broker.Produce("t", 0, `{"id":2}`)
	const renamed = "streams: [{name: next, renamed_from: first, source: '%s', options: {start: latest}}]"
	r.write("metadata.yaml", fmt.Sprintf(renamed, broker.URL("t")))
	r.run(0, "sync")
	r.want("SELECT id FROM silver.next", "1", "2")
}

func testRenamedInBucket(s *site) {
	r, metadata := s.host(), fmt.Sprintf(bucketMetadata, s.url)
	r.write("metadata.yaml", strings.NewReplacer("name: events", "name: former", "silver.events", "silver.former").Replace(metadata))
	s.land(2)
	r.run(0, "sync")
	r.write("metadata.yaml", strings.Replace(metadata, "name: events", "name: events\n    renamed_from: former\n    retain: {bronze: 9d}", 1))
	s.land(1)
	if _, messages := r.run(0, "sync"); strings.Contains(messages, "full") || !strings.Contains(messages, "read 10,") {
		s.Errorf("the rename did more than go on:\n%s", messages)
	}
	s.check()
}
