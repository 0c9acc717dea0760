package pipeline

import (
	"cmp"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/zeebo/xxh3"

	"ingest/controltable"
	"ingest/internal/engine/sqlparse"
	"ingest/internal/lake"
	"ingest/templates"
)

// rebuildFields are the fields whose change needs a full refresh, but for those in which the flows of one table may differ.
var rebuildFields = slices.DeleteFunc(controltable.RowFields(), func(field controltable.Field) bool {
	return field.Class != controltable.FullRefresh || field.Name == "template" || field.Name == "cdc_from"
})

// SharedShape returns the settings on which the rows of a table depend, whichever flow wrote them.
// The flows of one table must agree on them, and they change only with a full refresh.
func (f *Flow) SharedShape() Shape {
	shape := Shape{"kind": string(f.Kind)}
	for _, field := range rebuildFields {
		applies := f.Load != nil && field.Name == "partition_by" || f.Refine != nil && (f.Refine.Merge.IsCDC() || !field.NeedsKeys)
		if !applies {
			continue
		}
		switch value := f.Definition.Get(field.Name).(type) {
		case []string:
			shape[field.Name] = columnList(value, field.Ordered)
		default:
			shape[field.Name] = fmt.Sprint(value)
		}
	}
	return shape
}

func columnList(names []string, ordered bool) string {
	if !ordered {
		names = slices.SortedFunc(slices.Values(names), func(a, b string) int { return cmp.Compare(strings.ToLower(a), strings.ToLower(b)) })
	}
	return strings.ToLower(strings.Join(names, ", "))
}

// checkAgreement refuses the streams of one table that would keep it in different ways.
func checkAgreement(node *Node) {
	flows := slices.DeleteFunc(slices.Clone(node.Flows), func(f *Flow) bool { return !f.IsEnabled() || len(f.Stream.Problems) > 0 })
	if len(flows) < 2 {
		return
	}
	// One stream may set the layout for all.
	if i := slices.IndexFunc(flows, func(f *Flow) bool { return len(f.PartitionBy) > 0 }); i >= 0 {
		for _, flow := range node.Flows {
			if len(flow.PartitionBy) == 0 {
				flow.PartitionBy, flow.Definition.PartitionBy = flows[i].PartitionBy, flows[i].PartitionBy
			}
		}
	}
	first := flows[0].SharedShape()
	for _, other := range flows[1:] {
		shape := other.SharedShape()
		if field := firstDifference(first, shape); field != "" {
			message := fmt.Sprintf("%s and %s both write %s but disagree about %s (%s and %s); make them agree",
				flows[0].Name, other.Name, node, field, orNone(first[field]), orNone(shape[field]))
			flows[0].refuse(field, message)
			other.refuse(field, message)
		}
	}
}

// firstDifference returns a field that two shapes both have and differ in, or "".
func firstDifference(a, b Shape) (first string) {
	for field, value := range a {
		if other, ok := b[field]; ok && other != value && (first == "" || field < first) {
			first = field
		}
	}
	return first
}

func orNone(value string) string { return cmp.Or(value, "none") }

// Digest stands for the flow's definition in its stored shape.
func (f *Flow) Digest() string { return f.digestOf(f.Definition, (*sqlparse.Query).Text) }

func (f *Flow) digestOf(row controltable.Row, textOf func(*sqlparse.Query) string) string {
	row.Source, row.Options, row.Params = "", nil, nil // a digest of a password would help to guess it
	row.Retain, row.DeletionVectors = nil, false
	row.Checks, row.Contract, row.Private = nil, nil, false // they change no row
	text, _ := json.Marshal(row)
	digest := shortDigest(text)
	if f.From.Node != nil && f.Query != nil {
		for _, query := range f.Queries()[1:] {
			digest += " " + shortDigest([]byte(textOf(query)))
		}
	}
	return digest
}

// IsEdited reports whether a flow has run, but not as it is defined now.
func (f *Flow) IsEdited(head *lake.Head) bool {
	stored, hasRun := head.Flows[f.ID()]
	return hasRun && stored.Shape[DefinitionKey] != f.Digest()
}

// HasGroupsByBatch reports whether the first release stored an aggregate, with a row for each group of each batch.
// Its digests left out the named views.
func (f *Flow) HasGroupsByBatch(tx *lake.Tx) bool {
	stored := tx.Flows[f.ID()].Shape
	return f.Aggregates() && len(tx.Flows) == 1 && stored["kind"] == string(templates.Refine) &&
		stored[DefinitionKey] == strings.Fields(f.Digest())[0]
}

// Shape returns as much of a flow's shape as can be told without running it.
func (f *Flow) Shape() Shape {
	var own Shape
	switch {
	case f.Load != nil:
		if source, _ := draftSource(f.Definition, f.builder.Dir, f.builder.Secrets); source != nil {
			own = Shape{sourceKindKey: source.Connector.Kind, positionKey: source.follows()}
		}
	case f.Deliver != nil && f.From.Node != nil:
		if sink, _ := draftSink(f.Definition, f.builder.Dir, f.builder.Secrets); sink != nil {
			return f.attach(sink).Shape
		}
	case f.Refine != nil && f.From.Node != nil && f.Unresolved == nil:
		own = Shape{"source": f.From.String(), "cdc_from": f.Definition.CDCFrom}
	}
	return f.shapeWith(own)
}

// shapeWith adds the settings that a flow does not share with the other flows of its table.
func (f *Flow) shapeWith(own Shape) Shape {
	shape := f.SharedShape()
	maps.Copy(shape, own)
	shape["template"], shape[DefinitionKey] = f.Template, f.Digest()
	return shape
}

// CheckShape holds the flow's shape against those under which it and the other flows of its table have run. Its error is Outdated.
func (f *Flow) CheckShape(tx *lake.Tx, shape Shape) error {
	if outdated := Classify(f, tx.Flows[f.ID()].Shape, shape); outdated != nil {
		return outdated
	}
	for _, id := range slices.Sorted(maps.Keys(tx.Flows)) {
		if outdated := Classify(f, tx.Flows[id].Shape, f.SharedShape()); outdated != nil {
			return outdated
		}
	}
	return nil
}

func shortDigest(text []byte) string {
	digest := xxh3.Hash128(text).Bytes()
	return hex.EncodeToString(digest[:8])
}
