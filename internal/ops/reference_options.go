package ops

import (
	"reflect"
	"slices"
	"strings"

	"ingest/internal/decode"
	"ingest/internal/metadata"
	"ingest/internal/pipeline"
	"ingest/sinks"
	"ingest/sources"
)

// group is the options that one struct declares.
type group struct {
	title string
	// field is source or target: the one that names what the options are for.
	field string
	// schemes are nil if the options are common to all.
	schemes []string
	specs   []metadata.OptionSpec
}

func optionGroups() []group {
	return slices.Concat(
		[]group{
			{
				title: "Formats: common to all sources", field: "source",
				specs: metadata.OptionSpecs(decode.DefaultOptions(), &pipeline.SnapshotOptions{}),
			},
			{title: "Source: a table", field: "source", schemes: []string{}, specs: metadata.OptionSpecs(&pipeline.RefineOptions{})},
		},
		connectorGroups("Source", "source", sources.Schemes(), func(scheme string) func() any {
			connector, _ := sources.Lookup(scheme+"://", "") // just listed
			return connector.Options
		}),
		[]group{{title: "Common to all sinks", field: "target", specs: metadata.OptionSpecs(&pipeline.Delivery{Mode: "auto"})}},
		connectorGroups("Sink", "target", sinks.Schemes(), func(scheme string) func() any {
			connector, _ := sinks.Lookup(scheme+"://", "") // just listed
			return connector.Options
		}),
	)
}

// connectorGroups makes one group of the schemes whose options are the same.
func connectorGroups(kind, field string, schemes []string, optionsOf func(scheme string) func() any) []group {
	var groups []group
	var defaults []any
	// Plain files come first, since the page describes a shared option where it first occurs.
	if i := slices.Index(schemes, "file"); i > 0 {
		schemes = slices.Concat(schemes[i:i+1], schemes[:i], schemes[i+1:])
	}
	for _, scheme := range schemes {
		newOptions := optionsOf(scheme)
		if newOptions == nil {
			continue
		}
		options := newOptions()
		i := slices.IndexFunc(defaults, func(other any) bool { return reflect.DeepEqual(other, options) })
		if i < 0 {
			i, defaults, groups = len(groups), append(defaults, options), append(groups, group{field: field, specs: metadata.OptionSpecs(options)})
		}
		groups[i].schemes = append(groups[i].schemes, scheme)
	}
	titles := strings.NewReplacer("`file://`", "files and folders", "`delta://`", "`format: delta`")
	for i, g := range groups {
		groups[i].title = kind + ": " + titles.Replace("`"+strings.Join(g.schemes, "://`, `")+"://`")
	}
	return groups
}
