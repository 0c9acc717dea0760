package controltable

import (
	"encoding/json"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"ingest/internal/fault"
	"ingest/internal/metadata"
)

// ParseRow reads and checks one row, written as a JSON object with its variables filled in.
func ParseRow(data []byte) (Row, []Problem) {
	v, err := metadata.ParseJSON(string(data))
	if err != nil {
		return Row{}, []Problem{{Message: err.Error()}}
	}
	var c checker
	row := c.row(v)
	var problems []Problem
	for _, f := range c.errors {
		problems = append(problems, Problem{Stream: row.Name, Field: f.path, Message: f.message})
	}
	return row, problems
}

func (c *checker) row(v metadata.Value) (row Row) {
	v = shaper{checker: c}.object(rowFields, "", v)
	c.decode(rowFields, "", v, reflect.ValueOf(&row).Elem())
	c.checkTogether(&row, v)
	return row
}

// decode checks the values of a map that is in shape, and sets them in a struct.
func (c *checker) decode(fields []Field, path string, v metadata.Value, into reflect.Value) {
	for i := range fields {
		if fields[i].Required && v.Index(fields[i].Name) < 0 {
			c.lacks(path, v.At, `the key "`+fields[i].Name+`" is missing or empty`)
		}
	}
	for _, member := range v.Items {
		f := findField(fields, member.Key)
		c.set(f, metadata.Path(path, f.Name), member, into.Field(f.index))
	}
}

func (c *checker) set(f *Field, path string, v metadata.Value, into reflect.Value) {
	switch f.Type {
	case Objects:
		into.Set(reflect.MakeSlice(into.Type(), len(v.Items), len(v.Items)))
		for i, item := range v.Items {
			c.decode(f.Members, metadata.Path(path, v.Step(i)), item, into.Index(i))
		}
	case List:
		items := make([]string, len(v.Items))
		for i, item := range v.Items {
			items[i], _ = c.text(f, metadata.Path(path, v.Step(i)), item)
			if !f.SQL {
				items[i] = unquote(items[i])
			}
		}
		into.Set(reflect.ValueOf(items))
	case TextMap:
		members := make(map[string]string, len(v.Items))
		for _, member := range v.Items {
			members[member.Key], _ = c.text(f, metadata.Path(path, member.Key), member)
		}
		into.Set(reflect.ValueOf(members))
	case Map:
		members := make(map[string]json.RawMessage, len(v.Items))
		for _, member := range v.Items {
			members[member.Key] = member.JSON()
		}
		into.Set(reflect.ValueOf(members))
		v.Rewrite(path, func(path string, text metadata.Value) metadata.Value {
			c.checkSecrets(f, path, text)
			return text
		})
	default:
		c.setScalar(f, path, v, into)
	}
}

func (c *checker) setScalar(f *Field, path string, v metadata.Value, into reflect.Value) {
	text, ok := c.text(f, path, v)
	if !ok && f.Type != Text {
		return
	}
	if into.Kind() == reflect.Pointer {
		into.Set(reflect.New(into.Type().Elem()))
		into = into.Elem()
	}
	switch f.Type {
	case Boolean:
		truth, ok := v.Truth()
		if !ok {
			c.fail(path, v.At, "want true or false, got %s", v.Describe())
			truth = f.Default == "true" // a row that looks disabled would hide its own problem
		}
		into.SetBool(truth)
	case Integer:
		n, _ := strconv.ParseInt(text, 10, 64) // one of the field's choices
		into.SetInt(n)
	case Number:
		n, _ := strconv.ParseFloat(text, 64) // the field's check has read it
		into.SetFloat(n)
	default:
		into.SetString(text)
	}
}

var choiceAliases = map[string]string{"jsonl": "json", "ndjson": "json", "excel": "xlsx", "txt": "text", "snapshot": "snapshots"}

// text checks a single value, and returns it in its usual form.
func (c *checker) text(f *Field, path string, v metadata.Value) (text string, ok bool) {
	text, before := strings.TrimSpace(v.Text), len(c.errors)
	c.checkSecrets(f, path, v)
	switch {
	case len(c.errors) > before:
	case hasCurlyQuotes(f, text):
		c.fail(path, v.At, "curly quotes, as a word processor types them, are not quotes; retype them as ' or \"")
	case f.Choices != nil:
		text = strings.ToLower(text)
		if slices.Contains(f.Choices, choiceAliases[text]) {
			text = choiceAliases[text]
		}
		if slices.Contains(f.Choices, text) {
			break
		}
		hint := fault.DidYouMean(text, f.Choices)
		if f.Type == Integer {
			hint = "; choose from " + strings.Join(f.Choices, ", ")
		}
		c.fail(path, v.At, "unknown value %s%s", v.Describe(), hint)
	case f.check != nil:
		if err := f.check(text); err != nil {
			c.fail(path, v.At, "%v", err)
		}
	}
	return text, len(c.errors) == before
}

func hasCurlyQuotes(f *Field, text string) bool {
	const curly = "“”‘’„"
	if !strings.ContainsAny(text, curly) || strings.Contains(f.Name, "comment") || f.Name == "owner" {
		return false
	}
	if f.SQL {
		return strings.ContainsAny(metadata.Unquoted(text), curly)
	}
	return strings.IndexAny(text, curly) == 0
}

// unquote takes SQL's quotes off a column's name.
func unquote(name string) string {
	if n := len(name); n > 2 && name[0] == name[n-1] && strings.IndexByte("\"'`", name[0]) >= 0 {
		return strings.ReplaceAll(name[1:n-1], name[:1]+name[:1], name[:1])
	}
	return name
}
