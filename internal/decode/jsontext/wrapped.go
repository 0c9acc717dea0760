package jsontext

import (
	"slices"
	"strings"

	"ingest/internal/decode/record"
)

// wrapperNames are those of lists that an envelope has and a record has not. An order has items, too.
var wrapperNames = []string{"data", "features", "results", "records", "rows", "hits"}

// Wrapped returns the path of the list of records that a document is only the envelope of, or "" if it is a record itself.
// That is a list under an envelope's name, or one that has most of the values of a document that has no key of its own.
func Wrapped(document *record.Value) string { return wrapped(document, countValues(document)) }

func wrapped(object *record.Value, all int) string {
	hasKey := slices.ContainsFunc(object.Fields, func(f record.Field) bool {
		return strings.EqualFold(f.Name, "id") || strings.HasSuffix(f.Name, "Id") || strings.HasSuffix(strings.ToLower(f.Name), "_id")
	})
	var lists, longest int
	var path string
	for i := range object.Fields {
		name, member := object.Fields[i].Name, &object.Fields[i].Value
		values, isWrapperName := countValues(member), slices.Contains(wrapperNames, strings.ToLower(name))
		isList := member.Kind == record.Array && (len(member.Items) == 0 || member.Items[0].Kind == record.Object)
		switch {
		case hasKey && (!isWrapperName || 2*values <= all):
		case isList && (isWrapperName || len(object.Fields) == 1):
			return name
		case isList && (len(member.Items) > 1 || slices.Contains(usualNames, strings.ToLower(name))):
			lists += values
			if values > longest {
				path, longest = name, values
			}
		case member.Kind == record.Object && (isWrapperName || 2*values > all):
			if inner := wrapped(member, all); inner != "" {
				return name + "." + inner
			}
		}
	}
	if 2*lists <= all {
		return ""
	}
	return path
}

// countValues counts the scalars in a value.
func countValues(v *record.Value) (count int) {
	if v.Kind != record.Object && v.Kind != record.Array {
		return 1
	}
	for i := range v.Fields {
		count += countValues(&v.Fields[i].Value)
	}
	for i := range v.Items {
		count += countValues(&v.Items[i])
	}
	return count
}
