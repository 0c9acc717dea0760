package access

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"ingest/controltable"
	"ingest/internal/pipeline"
)

var (
	// A steward whose grant names places may add streams of these templates, and then also sets these fields.
	sourceTemplates = []string{"medallion", "raw"}
	sourceFields    = []string{
		"source", "format", "options", "schema", "schema_evolution", "dedupe_keys", "cdc_keys", "sequence_by", "scd_type", "apply_as_deletes",
		"apply_as_truncates", "ignore_null_updates", "except_columns", "track_history_columns", "track_history_except_columns", "cdc_from",
		"partition_by", "cluster_by",
	}
	// plainOptions only say how to read what the source holds. None names a file, a server, a topic, a group or a login.
	plainOptions = []string{
		"encoding", "delimiter", "quote", "escape", "comment", "header", "column_names", "column_for", "skip_rows", "header_row", "keep_footer",
		"decimal", "thousands", "date_format", "timestamp_format", "timezone", "null_values", "records_path", "sheet", "row_tag",
		"unavailable_value", "decimal_handling", "allow_empty", "min_age", "on_change", "max_files",
		"start", "start_offsets", "on_data_loss", "tls",
	}
)

// SourceGrants returns the grants under which the principal may add a stream with a source.
func (s *Scope) SourceGrants() []controltable.Grant {
	return slices.DeleteFunc(append([]controltable.Grant{}, s.grants...), func(grant controltable.Grant) bool {
		return len(grant.Sources) == 0 || s.roleIn(grant) < Steward
	})
}

// placeOf returns the granted place that holds a source for a pipeline.
func (s *Scope) placeOf(pipeline, source string) (string, controltable.Place, error) {
	var granted []string
	for _, grant := range s.SourceGrants() {
		for _, text := range grant.Sources {
			place, err := controltable.ParsePlace(text)
			if err == nil && strings.EqualFold(grant.Pipeline, pipeline) && place.Holds(source) {
				return text, place, nil
			}
			granted = append(granted, text+" (pipeline "+grant.Pipeline+")")
		}
	}
	return "", controltable.Place{}, deny("%q is not in a place from which you may add a stream to the pipeline %s; "+
		"write it plainly, without .., as a path or topic in %s", source, pipeline, strings.Join(granted, ", "))
}

// confineSource checks a new stream's source and options. To those of a local source it adds `within`,
// which holds the stream to its place at every run, also against a link that is made later.
func (s *Scope) confineSource(fields controltable.Fields) error {
	text := func(name string) (value string) {
		_ = json.Unmarshal(fields[name], &value) // anything but text stays ""
		return value
	}
	folder, place, err := s.placeOf(cmp.Or(text("pipeline"), "default"), text("source"))
	if err != nil {
		return err
	}
	var written map[string]json.RawMessage
	if fields["options"] != nil && json.Unmarshal(fields["options"], &written) != nil {
		return deny("options must be a JSON object")
	}
	options := map[string]json.RawMessage{}
	for _, name := range slices.Sorted(maps.Keys(written)) {
		if options[name] = written[name]; !slices.Contains(plainOptions, name) {
			return deny("only an admin can set the option %s", name)
		}
	}
	if place.IsLocal() {
		options["within"], _ = json.Marshal(folder) // text always can be
	}
	if len(options) > 0 {
		fields["options"], err = json.Marshal(options)
	}
	return err
}

// onboards reports whether a flow of a new stream reads a granted place, or what the stream lands from there.
func (s *Scope) onboards(f *pipeline.Flow) bool {
	if load := f.FromLoad(); load != nil && load.Stream == f.Stream {
		f = load
	}
	_, _, err := s.placeOf(f.Pipeline, f.Definition.Source)
	// A Delta log may name files anywhere.
	return err == nil && f.Load != nil && !strings.EqualFold(f.Definition.Format, "delta") && s.Graph.Metadata.Find(f.Name) == nil
}
