package kafka

import (
	"errors"
	"fmt"
	"strings"

	"ingest/internal/connector/kafkaconn"
	"ingest/sinks"
)

type options struct {
	kafkaconn.Options
	KeyFormat   string   `option:"key_format" choices:"auto|json" doc:"json sends even one key column as an object, not as its bare value."`
	Headers     []string `option:"headers" doc:"Columns to send as headers too."`
	Value       string   `option:"value" doc:"A column to send as the whole value, in place of the row."`
	Timestamp   string   `option:"timestamp" doc:"A timestamp column to send as the message's time. The time of sending by default."`
	Compression string   `option:"compression" choices:"none|gzip|snappy|lz4|zstd" doc:"How to compress record batches."`
}

func defaults() *options {
	return &options{Options: kafkaconn.Defaults(), KeyFormat: "auto", Compression: "none"}
}

// Check is called by validation, when secrets may not be filled in.
func (o *options) Check(config sinks.Config) error {
	switch config.Format {
	case "", "json", "csv":
	case "text":
		if o.Value == "" {
			return errors.New("format text needs options.value, the column to send")
		}
	default:
		return fmt.Errorf("a Kafka sink writes json, csv or text, not %s", config.Format)
	}
	if err := o.Options.Check(); err != nil || strings.Contains(config.URL, "${") {
		return err
	}
	_, err := parseTarget(config.URL)
	return err
}

func parseTarget(url string) (kafkaconn.Address, error) {
	address, err := kafkaconn.Parse(url)
	if err != nil {
		return address, err
	}
	if len(address.Topics) != 1 {
		return address, errors.New("a Kafka sink writes to one topic, as in kafka://host:9092/topic")
	}
	return address, kafkaconn.CheckTopic(address.Topics[0])
}
