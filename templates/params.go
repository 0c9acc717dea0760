package templates

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"ingest/controltable"
	"ingest/internal/fault"
	"ingest/internal/metadata"
)

// binding is what a reference stands for.
type binding struct {
	metadata.Value
	// kind is a parameter's type, which decides how the value goes into SQL. It is "" for a stream's field.
	kind string
	// origin is the path in the stream that the value came from.
	origin string
}

var identifier = regexp.MustCompile(`^[\pL_][\pL\d_]*(\.[\pL_][\pL\d_]*)*$`)

func bindParams(t template, given metadata.Value, fail func(field, message string)) map[string]binding {
	params := make(map[string]binding, len(t.Params))
	var names []string
	for _, p := range t.Params {
		names = append(names, p.Name)
		v, path := given.Get(p.Name), "params."+p.Name
		if v.Kind == metadata.Null {
			v, _ = metadata.ParseJSON(string(p.Default)) // null if there is none
		}
		if v.Kind == metadata.Null && p.Required {
			fail("params", strings.TrimSuffix(fmt.Sprintf("the template %s needs the parameter %q: %s", t.Name, p.Name, p.Doc), ": "))
		}
		v, err := convert(p, v)
		if err != nil {
			fail(path, err.Error())
		}
		params[p.Name] = binding{v, p.Type, path}
	}
	for _, member := range given.Without(names...).Items {
		fail("params."+member.Key, fmt.Sprintf("the template %s has no such parameter%s", t.Name, fault.DidYouMean(member.Key, names)))
	}
	return params
}

// convert checks a value against its parameter's type.
func convert(p controltable.Parameter, v metadata.Value) (metadata.Value, error) {
	switch {
	case v.Kind == metadata.Null:
		return v, nil
	case !p.List:
		return convertOne(p, v)
	case v.IsScalar():
		v = metadata.SplitList(v.Text)
	case v.Kind != metadata.List:
		return v, fmt.Errorf("want a list, got %s", v.Describe())
	}
	list := metadata.Value{Kind: metadata.List}
	for _, item := range v.Items {
		item, err := convertOne(p, item)
		if err != nil {
			return v, err
		}
		list.Items = append(list.Items, item)
	}
	return list, nil
}

func convertOne(p controltable.Parameter, v metadata.Value) (metadata.Value, error) {
	truth, isTruth := v.Truth()
	want := "one piece of text"
	switch {
	case p.Choices != nil && !slices.Contains(p.Choices, v.Text):
		return v, fmt.Errorf("unknown value %s%s", v.Describe(), fault.DidYouMean(v.Text, p.Choices))
	case p.Type == "any", p.Type == "map" && v.Kind == metadata.Map:
		return v, nil
	case p.Type == "map":
		want = "a map"
	case p.Type == "boolean" && isTruth:
		return metadata.Boolean(truth), nil
	case p.Type == "boolean":
		want = "true or false"
	case p.Type == "number" && metadata.IsNumber(v.Text):
		return metadata.Value{Kind: metadata.Number, Text: v.Text}, nil
	case p.Type == "number":
		want = "a number"
	case p.Type == "identifier" && !identifier.MatchString(v.Text):
		want = "an identifier: letters, digits and _"
	case p.Type == "sql" && !isSelfContained(v.Text):
		want = "SQL that closes its quotes, comments and parentheses, with no ;"
	case v.IsScalar():
		return metadata.String(v.Text), nil
	}
	return v, fmt.Errorf("want %s, got %s", want, v.Describe())
}

// isSelfContained reports whether SQL can be put inside other SQL without changing what follows it.
func isSelfContained(sql string) bool {
	bare, closed := strings.CutSuffix(metadata.Unquoted(sql+" ."), ".")
	depth := 0
	for _, c := range bare {
		switch c {
		case '(':
			depth++
		case ')':
			depth--
		}
		if depth < 0 || c == ';' {
			return false
		}
	}
	return closed && depth == 0
}

var (
	hasOperator = regexp.MustCompile(`(?i)[\w)\s]\s*[-+*/%|<>=]+\s*[\w(\s]|\s(and|or|is|in|like|between)\s|^not\s`)
	// isFragment matches SQL that is not one expression, such as `a, b`, `x + 1 AS y` or `AND a > 1`.
	isFragment = regexp.MustCompile(`(?i)^([<>=!*,]|(and|or|where|select|with|from|join|is|in|like|between|not in)\b)|,|\s(as|asc|desc)\b`)
	bracketed  = regexp.MustCompile(`\([^()]*\)|\[[^\[\]]*\]`)
)

// isCompound reports whether SQL is an expression that needs parentheses to keep its meaning.
func isCompound(sql string) bool {
	bare := metadata.Unquoted(sql)
	for bracketed.MatchString(bare) {
		bare = bracketed.ReplaceAllString(bare, "_")
	}
	return hasOperator.MatchString(" "+bare+" ") && !isFragment.MatchString(strings.TrimSpace(bare))
}

// asSQL writes a single value for the place in a query that follows before.
func asSQL(v metadata.Value, kind, before string, partOfName bool) string {
	text := v.Text
	switch {
	case metadata.OpenQuote(before) != 0:
	case kind == "sql" && isCompound(text), v.Kind == metadata.Number && text[0] == '-' && strings.HasSuffix(before, "-"):
		text = "(" + text + ")"
	case v.Kind == metadata.Text && (kind == "text" || kind == "any") && (!partOfName || !identifier.MatchString("_"+text)):
		text = metadata.Quoted(text)
	}
	return metadata.Spliced(before, text)
}
