package jsontext

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"
)

// EnvelopeValue is JSON text with no white space around it. It is empty if there is no such value.
type EnvelopeValue json.RawMessage

// UnmarshalJSON keeps the bytes.
func (v *EnvelopeValue) UnmarshalJSON(raw []byte) error {
	*v = slices.Clone(raw)
	return nil
}

func (v EnvelopeValue) starts(c byte) bool { return len(v) > 0 && v[0] == c }

// IsList reports whether the value is an array.
func (v EnvelopeValue) IsList() bool { return v.starts('[') }

// IsObject reports whether the value is an object.
func (v EnvelopeValue) IsObject() bool { return v.starts('{') }

// IsNull reports whether the value is null, or missing.
func (v EnvelopeValue) IsNull() bool { return len(v) == 0 || v.starts('n') }

// Items returns an array's items.
func (v EnvelopeValue) Items() (items []EnvelopeValue) {
	if v.IsList() {
		_ = json.Unmarshal(v, &items) // the whole document was checked
	}
	return items
}

// Members returns an object's members.
func (v EnvelopeValue) Members() (members EnvelopeObject) {
	if v.IsObject() {
		_ = json.Unmarshal(v, &members) // the whole document was checked
	}
	return members
}

// Text returns a string's content, or a number or a boolean as written. For anything else it is "".
func (v EnvelopeValue) Text() (text string) {
	switch {
	case v.starts('"'):
		_ = json.Unmarshal(v, &text) // the whole document was checked
	case !v.IsNull() && !v.IsList() && !v.IsObject():
		text = string(v)
	}
	return text
}

// EnvelopeObject is a JSON object.
type EnvelopeObject map[string]EnvelopeValue

// Names lists the members in order of name.
func (o EnvelopeObject) Names() []string { return slices.Sorted(maps.Keys(o)) }

// CleanEnvelope takes JSONPath's marks off a dotted path, as options.records_path allows them.
func CleanEnvelope(path string) string {
	return strings.Trim(strings.NewReplacer("[*]", "", "[]", "").Replace(strings.TrimPrefix(path, "$")), ".")
}

// step returns the member that a path starts with. A name may itself have dots, as @odata.nextLink has.
func (o EnvelopeObject) step(path string) (member EnvelopeValue, rest string) {
	for end := len(path); end > 0; end = strings.LastIndexByte(path[:end], '.') {
		if member, found := o[path[:end]]; found {
			return member, strings.TrimPrefix(path[end:], ".")
		}
	}
	return nil, ""
}

// At returns the value at a dotted path.
func (o EnvelopeObject) At(path string) EnvelopeValue {
	member, rest := o.step(CleanEnvelope(path))
	if rest == "" || member.IsNull() {
		return member
	}
	return member.Members().At(rest)
}

// Records returns what lies under a clean path, looking into every item of the lists on the way.
// Found is false if the path leads nowhere; a null or an empty list on it only means no records.
func (v EnvelopeValue) Records(path string) (records []EnvelopeValue, found bool) {
	switch {
	case v.IsNull():
		return nil, len(v) > 0
	case path == "" && v.IsList():
		return v.Items(), true
	case path == "":
		return []EnvelopeValue{v}, true
	case v.IsList():
		items := v.Items()
		for _, item := range items {
			some, has := item.Records(path)
			records, found = append(records, some...), found || has
		}
		return records, found || len(items) == 0
	}
	return v.Members().Records(path)
}

// Records is EnvelopeValue.Records for a path that is not empty.
func (o EnvelopeObject) Records(path string) (records []EnvelopeValue, found bool) {
	member, rest := o.step(path)
	return member.Records(rest)
}

var usualNames = []string{
	"data", "items", "results", "records", "value", "values", "rows", "entries", "elements", "features", "hits", "result",
}

// GuessRecords returns the path of the list that a document seems to wrap, or "" if it looks like a record itself.
func (o EnvelopeObject) GuessRecords() string {
	const deepest = 3
	return o.guess(deepest)
}

func (o EnvelopeObject) guess(depth int) (path string) {
	if depth == 0 || o["id"] != nil {
		return ""
	}
	best := 0
	for _, name := range o.Names() {
		items, score := o[name].Items(), 0
		switch usual := slices.Contains(usualNames, strings.ToLower(name)); {
		case name == "errors" || name == "links" || name == "warnings":
		case len(items) > 0 && !items[0].IsObject():
		case o[name].IsList() && usual:
			return name
		case len(items) > 0:
			score = len(o[name])
		case o[name].IsObject():
			if inner := o[name].Members().guess(depth - 1); inner != "" {
				name, score = name+"."+inner, len(o[name])
			}
		}
		if score > best {
			path, best = name, score
		}
	}
	return path
}
