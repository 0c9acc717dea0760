package metadata

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
)

// ParseJSON reads JSON, and refuses a key that an object has twice.
func ParseJSON(text string) (Value, error) {
	if !json.Valid([]byte(text)) {
		err := json.Unmarshal([]byte(text), new(json.RawMessage))
		if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
			err = fmt.Errorf("%w, at character %d", err, syntax.Offset)
		}
		return Value{}, fmt.Errorf("invalid JSON: %w", err)
	}
	w := jsonWalker{rest: text}
	return w.value(0), w.err
}

// jsonWalker builds the tree of JSON that is known to be valid.
type jsonWalker struct {
	rest string
	err  error
}

func (w *jsonWalker) peek() byte {
	for w.rest[0] <= ' ' || w.rest[0] == ',' || w.rest[0] == ':' {
		w.rest = w.rest[1:]
	}
	return w.rest[0]
}

func (w *jsonWalker) value(depth int) Value {
	switch w.peek() {
	case '"':
		return String(w.text())
	case '[':
		return w.container(List, ']', depth)
	case '{':
		return w.container(Map, '}', depth)
	}
	end := strings.IndexAny(w.rest, ",]} \t\r\n")
	if end < 0 {
		end = len(w.rest)
	}
	word := w.rest[:end]
	w.rest = w.rest[end:]
	switch word {
	case "null":
		return Value{}
	case "true", "false":
		return Value{Kind: Bool, Text: word}
	}
	return Value{Kind: Number, Text: word}
}

func (w *jsonWalker) container(kind Kind, closer byte, depth int) Value {
	if depth > maxDepth {
		w.err = fmt.Errorf("the JSON is nested more than %d levels deep", maxDepth)
	}
	v, seen := Value{Kind: kind}, map[string]bool{}
	for w.rest = w.rest[1:]; w.peek() != closer; {
		var key string
		if kind == Map {
			key = w.text()
			if seen[key] {
				w.err = fmt.Errorf("the JSON has the key %q twice; keep one", key)
			}
			seen[key] = true
		}
		item := w.value(depth + 1)
		item.Key = key
		v.Items = append(v.Items, item)
	}
	w.rest = w.rest[1:]
	return v
}

func (w *jsonWalker) text() string {
	end, escaped := 1, false
	for ; w.rest[end] != '"'; end++ {
		if w.rest[end] == '\\' {
			end, escaped = end+1, true
		}
	}
	quoted := w.rest[:end+1]
	w.rest = w.rest[end+1:]
	if !escaped {
		return quoted[1:end]
	}
	var text string
	_ = json.Unmarshal([]byte(quoted), &text) // known to be valid
	return text
}

// JSON writes the tree compactly, in its own order.
func (v Value) JSON() []byte { return v.appendJSON(make([]byte, 0, 64)) }

func (v Value) appendJSON(out []byte) []byte {
	switch v.Kind {
	case Null:
		return append(out, "null"...)
	case Text:
		return appendQuoted(out, v.Text)
	case Number, Bool:
		if v.Kind == Bool {
			return append(out, strings.ToLower(v.Text)...)
		}
		return append(out, v.Text...)
	}
	brackets := "[]"
	if v.Kind == Map {
		brackets = "{}"
	}
	out = append(out, brackets[0])
	for i, item := range v.Items {
		if i > 0 {
			out = append(out, ',')
		}
		if v.Kind == Map {
			out = append(appendQuoted(out, item.Key), ':')
		}
		out = item.appendJSON(out)
	}
	return append(out, brackets[1])
}

// appendQuoted leaves < and > alone, so that stored SQL can be read and edited with SQL's replace().
func appendQuoted(out []byte, text string) []byte {
	out = append(out, '"')
	for i := range len(text) {
		switch c := text[i]; {
		case c == '"' || c == '\\':
			out = append(out, '\\', c)
		case c == '\n':
			out = append(out, `\n`...)
		case c < ' ':
			out = fmt.Appendf(out, `\u%04x`, c)
		default:
			out = append(out, c)
		}
	}
	return append(out, '"')
}

// IsNumber reports whether text is a number as JSON writes it.
func IsNumber(text string) bool {
	isDigit := func(c byte) bool { return c >= '0' && c <= '9' }
	return text != "" && (text[0] == '-' || isDigit(text[0])) && isDigit(text[len(text)-1]) && json.Valid([]byte(text))
}
