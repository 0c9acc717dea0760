package pipeline

import (
	"errors"
	"slices"
	"strings"

	"ingest/controltable"
	"ingest/internal/lake"
	"ingest/internal/lake/storage"
	"ingest/internal/metadata/secret"
	"ingest/internal/pipeline/cdc"
	"ingest/sinks"
	_ "ingest/sinks/builtin" // registers the connectors
)

// Sink is a stream's target, with its secrets filled in.
type Sink struct {
	Connector sinks.Connector
	Config    sinks.Config
	Delivery  Delivery

	// Keys identify a row, and Unique is set if the source is sure to have each key once.
	Keys   []string
	Unique bool
	// SendsChanges is set if the target gets updates and deletes too.
	SendsChanges bool
	// Shape is that of the flow which writes it.
	Shape Shape
}

// Delivery holds the options that every sink has.
type Delivery struct {
	Mode string `option:"mode" choices:"auto|append|changes|upsert" doc:"Whether to send only new rows, or updates and deletes too."`

	Keys   []string `option:"keys" doc:"The columns that identify a row. By default, the source table's cdc_keys."`
	Key    []string `option:"key" doc:"Another name for keys."`
	Shared bool     `option:"shared" doc:"Write to the target although another lake's sink, of another name, does too."`
}

// Sink reads a deliver flow's target, with its secrets as they are now.
func (f *Flow) Sink() (*Sink, error) {
	if err := f.checkMayConnect(); err != nil {
		return nil, err
	}
	sink, problems := newSink(f.Definition, f.builder.Dir, f.builder.Secrets)
	if len(problems) > 0 {
		return nil, JoinFieldErrors(problems)
	}
	return f.attach(sink), nil
}

// attach fills in what depends on the table that a sink reads.
func (f *Flow) attach(sink *Sink) *Sink {
	sink.Keys = sink.Delivery.Keys
	writer := f.From.Node.Flows[0].Refine
	if len(sink.Keys) == 0 && writer != nil && f.From.Role == lake.Target {
		sink.Keys, sink.Unique = writer.Merge.Keys, len(f.Deliver.Rules.Columns) == 0
		if writer.Merge.IsCDC() && writer.Merge.History {
			sink.Keys = append(slices.Clone(sink.Keys), cdc.StartAt)
		}
	}
	sink.SendsChanges = sink.Delivery.Mode != "append"
	if sink.Delivery.IsAuto() {
		sink.SendsChanges = len(sink.Keys) > 0 || sink.Connector.Table
	}
	own := Shape{"source": f.From.String(), "options.keys": strings.ToLower(strings.Join(sink.Keys, ", "))}
	// A table knows for itself whether it is the one that was written.
	if !sink.Connector.Table && !strings.Contains(f.Definition.Target, "${") {
		own["target"] = lastingPart(f.Definition.Target)
	}
	sink.Shape = f.shapeWith(own)
	return sink
}

// lastingPart is a target without its server, since servers may move and logins change.
func lastingPart(target string) string {
	scheme, rest, isURL := strings.Cut(target, "://")
	if isURL && scheme != "file" && !storage.IsBucketURL(target) {
		target = rest[strings.LastIndex(rest, "/")+1:]
	}
	target, _, _ = strings.Cut(target, "?")
	return strings.TrimSuffix(strings.TrimPrefix(target, "./"), "/")
}

// IsAuto reports whether the stream leaves the mode open.
func (d Delivery) IsAuto() bool { return d.Mode == "auto" }

// newSink reads a stream's target and options, and returns every problem with them.
func newSink(row controltable.Row, dir string, vault *secret.Vault) (*Sink, []FieldError) {
	sink, problems := draftSink(row, dir, vault)
	if len(problems) > 0 {
		return nil, problems
	}
	if checker, ok := sink.Config.Options.(interface{ Check(sinks.Config) error }); ok {
		problems = fieldErrors("target", checker.Check(sink.Config))
	}
	return sink, problems
}

// draftSink is to newSink as draftSource is to NewSource.
func draftSink(row controltable.Row, dir string, vault *secret.Vault) (*Sink, []FieldError) {
	url, problems := ResolveAddress("target", row.Target, vault)
	if len(problems) > 0 && strings.HasPrefix(row.Target, "${") {
		return nil, problems // not even its kind is known
	}
	connector, err := sinks.Lookup(url, row.Format)
	if err != nil {
		return nil, []FieldError{{"target", err}}
	}
	if len(row.PartitionBy) > 0 && !connector.Partitions {
		err := errors.New("among the sinks, only a Delta table can be partitioned; remove it, or set format: delta")
		problems = append(problems, FieldError{"partition_by", err})
	}
	sink := &Sink{Connector: connector, Delivery: Delivery{Mode: "auto"}, Config: sinks.Config{
		Stream: row.Name, Source: row.Source, URL: url, Dir: dir, Format: row.Format, PartitionBy: row.PartitionBy, Warn: func(string) {},
	}}
	if connector.Options != nil {
		sink.Config.Options = connector.Options()
	}
	problems = append(problems, decodeOptions(row.Options, vault, sink.Config.Options, &sink.Delivery)...)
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
