package pipeline

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"ingest/templates"
)

// SharedShape returns the settings on which the rows of a table depend, whichever flow wrote them.
// The flows of one table must agree on them, and they change only with a full refresh.
func (f *Flow) SharedShape() map[string]string {
	shape := map[string]string{"kind": string(f.Kind)}
	list := func(field string, names []string, ordered bool) {
		names = strings.Split(strings.ToLower(strings.Join(names, "\x00")), "\x00")
		if !ordered {
			slices.Sort(names)
		}
		shape[field] = strings.Join(names, ", ")
	}
	if f.Kind == templates.Load || f.Kind == templates.Refine {
		list("partition_by", f.PartitionBy, true)
	}
	if f.Kind != templates.Refine {
		return shape
	}
	list("dedupe_keys", f.DedupeKeys, false)
	list("cdc_keys", f.CDCKeys, false)
	if len(f.CDCKeys) > 0 {
		list("sequence_by", f.SequenceBy, true)
		list("track_history_columns", f.TrackHistoryColumns, false)
		list("track_history_except_columns", f.TrackHistoryExceptColumns, false)
		shape["scd_type"], shape["ignore_null_updates"] = strconv.Itoa(max(f.SCDType, 1)), strconv.FormatBool(f.IgnoreNullUpdates)
	}
	return shape
}

// checkAgreement refuses the rows of one table that would keep it in different ways.
func checkAgreement(node *Node) {
	flows := slices.DeleteFunc(slices.Clone(node.Flows), func(f *Flow) bool { return !f.IsEnabled() || len(f.Stream.Problems) > 0 })
	if len(flows) < 2 {
		return
	}
	// One row may set the layout for all.
	if i := slices.IndexFunc(flows, func(f *Flow) bool { return len(f.PartitionBy) > 0 }); i >= 0 {
		for _, flow := range node.Flows {
			if len(flow.PartitionBy) == 0 {
				flow.PartitionBy = flows[i].PartitionBy
			}
		}
	}
	first := flows[0].SharedShape()
	for _, other := range flows[1:] {
		shape := other.SharedShape()
		if field := FirstDifference(first, shape); field != "" {
			message := fmt.Sprintf("%s and %s both write %s but disagree about %s (%s and %s); make them agree",
				flows[0].Name, other.Name, node, field, OrNone(first[field]), OrNone(shape[field]))
			flows[0].refuse(field, message)
			other.refuse(field, message)
		}
	}
}

// FirstDifference returns a field that two shapes both have and differ in, or "".
func FirstDifference(a, b map[string]string) (first string) {
	for field, value := range a {
		if other, ok := b[field]; ok && other != value && (first == "" || field < first) {
			first = field
		}
	}
	return first
}

// OrNone shows a shape's value in a message.
func OrNone(value string) string {
	if value == "" {
		return "none"
	}
	return value
}
