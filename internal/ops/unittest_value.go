package ops

import (
	"math"
	"math/big"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"ingest/internal/decode/infer"
	"ingest/internal/engine/schema"
	"ingest/internal/metadata"
)

// matches reports whether a value that a test wrote is one that a table holds, read as the table's type.
// Of a struct, as of a row, only the members that it names are compared.
func matches(want, got metadata.Value, t schema.Type) bool {
	switch {
	case want.Kind == metadata.Null || got.Kind == metadata.Null:
		return want.Kind == got.Kind
	case t.IsNested() && want.IsScalar(): // a CSV file has nested values as JSON
		parsed, err := metadata.ParseJSON(want.Text)
		return err == nil && !parsed.IsScalar() && matches(parsed, got, t)
	case t.Kind == schema.String && !want.IsScalar(): // and so does a column such as _rescued_data
		parsed, err := metadata.ParseJSON(got.Text)
		return err == nil && slices.Equal(parsed.Sorted().JSON(), want.Sorted().JSON())
	case t.IsNested():
		return want.Kind == got.Kind && matchesItems(want, got, t)
	case !want.IsScalar():
		return false
	case !isExact(t):
		return isNear(want.Text, got.Text, t)
	}
	return canonical(want, t) == canonical(got, t)
}

func matchesItems(want, got metadata.Value, t schema.Type) bool {
	if t.Kind == schema.List {
		return slices.EqualFunc(want.Items, got.Items, func(a, b metadata.Value) bool { return matches(a, b, *t.Elem) })
	}
	for _, member := range want.Items {
		if t.Kind == schema.Struct {
			i := t.Fields.Index(member.Key)
			if i < 0 || !matches(member, got.Items[i], t.Fields[i].Type) {
				return false
			}
		} else if !slices.ContainsFunc(got.Items, func(entry metadata.Value) bool {
			return matches(metadata.String(member.Key), metadata.String(entry.Key), *t.Key) && matches(member, entry, *t.Elem)
		}) {
			return false
		}
	}
	return t.Kind == schema.Struct || len(want.Items) == len(got.Items)
}

// memberOf returns a row's value for a column, whose name ignores case.
func memberOf(row metadata.Value, name string) (metadata.Value, bool) {
	if i := slices.IndexFunc(row.Items, func(member metadata.Value) bool { return strings.EqualFold(member.Key, name) }); i >= 0 {
		return row.Items[i], true
	}
	return metadata.Value{}, false
}

// isExact reports whether a type's values are equal just when their canonical texts are.
func isExact(t schema.Type) bool {
	return !t.IsNested() && t.Kind != schema.Float32 && t.Kind != schema.Float64
}

var plainNumber = regexp.MustCompile(`^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,3})?$`)

// canonical spells a scalar in the one way that its value has. What is no value of the type keeps its own spelling.
func canonical(v metadata.Value, t schema.Type) string {
	switch {
	case v.Kind == metadata.Null:
		return "null"
	case t.IsNumber() && plainNumber.MatchString(v.Text):
		number, _ := new(big.Rat).SetString(v.Text)
		return number.RatString()
	case t.Kind == schema.Bool:
		if truth, ok := v.Truth(); ok {
			return strconv.FormatBool(truth)
		}
	case t.Kind == schema.Date || t.Kind == schema.Timestamp:
		if instant, ok := parseInstant(v.Text); ok {
			return instant.UTC().Format(time.RFC3339Nano)
		}
	case t.Kind == schema.Binary:
		bytes, ok := infer.FromHex(v.Text)
		if !ok {
			bytes, ok = infer.FromEscapes(v.Text)
		}
		if ok {
			return strconv.Quote(bytes)
		}
	}
	return strconv.Quote(v.Text)
}

// isNear compares floats to 6 or 14 digits, since the last digits of a sum depend on the order of its terms.
func isNear(want, got string, t schema.Type) bool {
	yamlWords := strings.NewReplacer(".inf", "inf", ".nan", "nan")
	a, errA := strconv.ParseFloat(yamlWords.Replace(strings.ToLower(want)), 64)
	b, errB := strconv.ParseFloat(strings.Replace(got, "-nan", "nan", 1), 64)
	tolerance := 1e-14
	if t.Kind == schema.Float32 {
		tolerance = 1e-6
	}
	isClose := math.Abs(a-b) <= tolerance*min(math.Abs(a), math.Abs(b))
	return errA == nil && errB == nil && (a == b || math.IsNaN(a) && math.IsNaN(b) || isClose && !math.IsInf(a, 0))
}

// parseInstant reads an ISO date or time. One without an offset is in UTC.
func parseInstant(text string) (time.Time, bool) {
	text = strings.TrimSuffix(strings.ToUpper(strings.TrimSpace(text)), " UTC")
	text = strings.ReplaceAll(strings.Replace(text, " ", "T", 1), " ", "")
	for _, clock := range []string{"T15:04:05", "T15:04", ""} {
		for _, zone := range []string{"Z07", "Z07:00", "", "Z0700"} {
			if instant, err := time.Parse(time.DateOnly+clock+zone, text); err == nil {
				return instant, true
			}
		}
	}
	return time.Time{}, false
}
