package sqlparse

import (
	"slices"
	"strings"

	"ingest/internal/engine/sqlb"
)

// liveSchema is the schema of Lakeflow's older pipelines. LIVE.x means what x alone does, but no WITH query hides it.
const liveSchema = "live"

// WithFullNames returns the text with the full name in place of each bare or LIVE one.
// tableOf gives layer.table, or a named view's own name, or "" for a name that means nothing.
func (c *checked) WithFullNames(tableOf func(name string) string) string {
	type change struct {
		span
		text string
	}
	var changes []change
	for _, ref := range c.refs {
		if ref.Layer != "" && ref.Layer != liveSchema {
			continue
		}
		layer, table, isStored := strings.Cut(tableOf(ref.Name), ".")
		text := c.written(ref.name.to - 1)
		switch {
		case !isStored && (layer == "" || ref.Layer == "" || c.definesCTE(ref.Name)):
			continue
		case !isStored:
		case strings.EqualFold(table, ref.Name):
			text = layer + "." + text
		case ref.alias == "":
			text = layer + "." + sqlb.Ident(table).In(c.dialect)
		default:
			text = layer + "." + sqlb.Ident(table).In(c.dialect) + " AS " + text
		}
		changes = append(changes, change{ref.name, text})
		for _, start := range c.qualifiers(liveSchema, ref.Name) {
			changes = append(changes, change{span{start, start + 2}, ""})
		}
	}
	slices.SortFunc(changes, func(a, b change) int { return b.from - a.from })
	text := c.text
	for _, each := range slices.Compact(changes) {
		text = text[:c.tokens[each.from].offset] + each.text + text[c.tokens[each.to-1].offset+len(c.written(each.to-1)):]
	}
	return text
}

func (s *source) written(i int) string {
	if s.spark() {
		return s.tokens[i].spark
	}
	return s.tokens[i].duckdb
}
