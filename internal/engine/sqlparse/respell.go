package sqlparse

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	"ingest/internal/engine/sqlb"
)

var plainName = regexp.MustCompile(`^[\pL_][\pL\pM\d_]*$`)

// Respell returns the query's text with some tables under other names, also where those qualify a column.
// The keys of names are as TableRef.String gives them, and the values are the new names without their layer.
func (q *Query) Respell(names map[string]string) string {
	spellings := map[int]string{}
	for _, ref := range q.refs {
		name, ok := names[ref.String()]
		if !ok {
			continue
		}
		spellings[ref.name.to-1] = name
		for i, t := range q.tokens {
			isQualifier := t.isName() && strings.EqualFold(t.value, ref.alias) && q.tokens.at(i+1).is(".")
			if isQualifier && !slices.ContainsFunc(q.refs, func(other reference) bool { return other.name.holds(i) }) {
				spellings[i] = name
			}
		}
	}
	quote, text := `"`, q.text
	if q.dialect == sqlb.Spark {
		quote = "`"
	}
	for _, i := range slices.Backward(slices.Sorted(maps.Keys(spellings))) {
		t, name := q.tokens[i], spellings[i]
		end := t.offset + len(t.value)
		if t.kind == quotedName {
			end += 2 // a table's name has no quote in it
		}
		if !plainName.MatchString(name) || t.kind == quotedName && plainName.MatchString(t.value) {
			name = quote + name + quote
		}
		text = text[:t.offset] + name + text[end:]
	}
	return text
}
