package pipeline

import (
	"errors"
	"strings"

	"ingest/controltable"
	"ingest/internal/metadata/secret"
	"ingest/sinks"
	_ "ingest/sinks/builtin" // registers the connectors
)

// Sink is a row's target, with its secrets filled in.
type Sink struct {
	Connector sinks.Connector
	Config    sinks.Config
	Delivery  Delivery
}

// Delivery holds the options that every sink has.
type Delivery struct {
	Mode   string   `option:"mode" choices:"auto|append|changes|upsert" doc:"append sends new rows only. changes, or upsert, sends updates and deletes too. auto is changes for a table, or when there are keys."`
	Keys   []string `option:"keys" doc:"The columns that identify a row. By default, the source table's cdc_keys."`
	Key    []string `option:"key" doc:"Another name for keys."`
	Shared bool     `option:"shared" doc:"Write to the target although another lake's sink, of another name, does too."`
}

// NewSink reads a row's target and options, and returns every problem with them.
func NewSink(row controltable.Row, dir string, vault *secret.Vault) (*Sink, []FieldError) {
	sink, problems := DraftSink(row, dir, vault)
	if len(problems) > 0 {
		return nil, problems
	}
	if checker, ok := sink.Config.Options.(interface{ Check(sinks.Config) error }); ok {
		problems = FieldErrors("target", checker.Check(sink.Config))
	}
	return sink, problems
}

// DraftSink is to NewSink as DraftSource is to NewSource.
func DraftSink(row controltable.Row, dir string, vault *secret.Vault) (*Sink, []FieldError) {
	url, problems := ResolveAddress("target", row.Target, vault)
	if len(problems) > 0 && strings.HasPrefix(row.Target, "${") {
		return nil, problems // not even its kind is known
	}
	connector, err := sinks.Lookup(url, row.Format)
	if err != nil {
		return nil, []FieldError{{"target", err}}
	}
	if len(row.PartitionBy) > 0 && !connector.Partitions {
		problems = append(problems, FieldError{"partition_by", errors.New("among the sinks, only a Delta table can be partitioned; remove it, or set format: delta")})
	}
	sink := &Sink{Connector: connector, Delivery: Delivery{Mode: "auto"}, Config: sinks.Config{
		Stream: row.Name, Source: row.Source, URL: url, Dir: dir, Format: row.Format, PartitionBy: row.PartitionBy, Warn: func(string) {},
	}}
	if connector.Options != nil {
		sink.Config.Options = connector.Options()
	}
	problems = append(problems, DecodeOptions(row.Options, vault, sink.Config.Options, &sink.Delivery)...)
	keys := sink.Delivery.Keys
	for _, others := range [][]string{sink.Delivery.Key, row.CDCKeys} {
		if len(keys) > 0 && len(others) > 0 {
			return sink, append(problems, FieldError{"options.keys", errors.New("name the keys once: in options.keys, options.key or cdc_keys")})
		}
		keys = append(keys, others...)
	}
	sink.Delivery.Keys = keys
	return sink, problems
}
