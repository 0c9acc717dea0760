package pipeline

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"ingest/controltable"
	"ingest/internal/decode"
	"ingest/internal/metadata"
	"ingest/internal/metadata/secret"
	"ingest/templates"
)

// A sealed graph is for tests. It has no sinks, names no secret, and runs on the local engine. Its loads keep what says
// how their records are understood, and whoever runs them gives the records: see flow.Env.StandIn.

// unread takes the place of a secret of which only the presence matters.
const unread = "unread"

func (b Builder) seal(flows []*Flow) []*Flow {
	flows = slices.DeleteFunc(flows, func(f *Flow) bool { return f.Kind == templates.Deliver })
	for _, f := range flows {
		row := &f.Definition
		f.Engine, row.MaxDuration = LocalEngine, ""
		if f.Load != nil && secret.In(row.Source) {
			row.Source = b.sealedAddress(*row)
		}
		row.Options = sealedOptions(f)
	}
	return flows
}

// sealedAddress keeps an address's kind. Where that is secret too, it is the first kind that has the stream's options.
func (b Builder) sealedAddress(row controltable.Row) string {
	if scheme, _, isURL := strings.Cut(row.Source, "://"); isURL && !secret.In(scheme) {
		return scheme + "://" + unread
	}
	row.Options = maps.Clone(row.Options)
	for name := range row.Options {
		row.Options[name] = json.RawMessage("null")
	}
	for _, start := range []string{"", "postgres://", "kafka://", "https://", "s3://", "sftp://"} {
		row.Source = start + unread
		if _, problems := draftSource(row, b.Dir, b.Secrets); len(problems) == 0 {
			return row.Source
		}
	}
	return unread
}

// sealedOptions leaves out the secrets and the schema registry. A secret that decides what becomes of the records is refused.
func sealedOptions(f *Flow) metadata.Options {
	deciding := []string{"mode", "on_change", "allow_empty"}
	for _, spec := range metadata.OptionSpecs(decode.DefaultOptions()) {
		deciding = append(deciding, spec.Name)
	}
	options := metadata.Options{}
	for _, name := range slices.Sorted(maps.Keys(f.Definition.Options)) {
		switch raw := f.Definition.Options[name]; {
		case strings.HasPrefix(name, "schema_registry"):
		case !secret.In(string(raw)):
			options[name] = raw
		case name == "cursor" || name == "query":
			options[name] = metadata.String(unread).JSON()
		case slices.Contains(deciding, name):
			f.refuse("options."+name, "a test reads no secret, and this one decides what becomes of the records; make it a variable under `vars`")
		}
	}
	return options
}

// source is NewSource. In a sealed graph it leaves out the connector's own checks, which may read its keys and certificates.
func (b Builder) source(row controltable.Row) (*Source, []FieldError) {
	if b.Sealed {
		return draftSource(row, b.Dir, b.Secrets)
	}
	return NewSource(row, b.Dir, b.Secrets)
}
