package kafka

import (
	"testing"

	"ingest/internal/testkit"
	"ingest/sources/internal/conformance"
)

func TestConformance(t *testing.T) {
	conformance.Run(t, func(t *testing.T) conformance.Fixture {
		broker := testkit.StartKafka(t)
		topic := broker.Topic("t", 2)
		return conformance.Fixture{
			Connector: Connector(), Config: newStream(t, broker.URL(topic), `"max_batch_messages": 5`).config, Limit: 5, Unordered: true,
			Missing: newStream(t, broker.URL("absent"), "").config, MissingName: "absent",
			Produce: func(records []string) {
				for i, record := range records {
					broker.Produce(topic, int32(i%2), record)
				}
			},
		}
	})
}
