package metadata

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	"gopkg.in/yaml.v3"
)

// Limits on one file. The last two count what aliases expand to.
const (
	MaxBytes         = 16 << 20
	maxDepth         = 64
	maxValues        = 2_000_000
	maxExpandedBytes = 4 * MaxBytes
)

// ParseYAML reads one YAML document, with aliases and merge keys expanded. It reports everything that
// YAML would read differently from how it looks. After a syntax error the value is null.
func ParseYAML(data []byte) (Value, []Error) {
	if len(data) > MaxBytes {
		return Value{}, []Error{errTooLarge}
	}
	text := toUTF8(data)
	r := yamlReader{lines: strings.Split(text, "\n"), open: map[*yaml.Node]bool{}, seen: map[Error]bool{}}
	r.checkCharacters()
	if r.errors != nil {
		return Value{}, r.errors
	}
	documents, err := parseDocuments(shield(text))
	if err != nil {
		return Value{}, []Error{r.syntaxError(err)}
	}
	if len(documents) == 0 {
		return Value{}, nil
	}
	for _, extra := range documents[1:] {
		r.fail(extra, "a second YAML document starts here; remove the --- line and join the two, or move this one to a file under metadata/")
	}
	root := r.value(documents[0].Content[0], false, 0)
	if r.overflowed {
		root = Value{}
	}
	return root, r.errors
}

func parseDocuments(text string) (documents []*yaml.Node, err error) {
	defer func() {
		if failure := recover(); failure != nil {
			err = fmt.Errorf("%v", failure)
		}
	}()
	for decoder := yaml.NewDecoder(strings.NewReader(text)); ; {
		next := new(yaml.Node)
		if err := decoder.Decode(next); errors.Is(err, io.EOF) {
			return documents, nil
		} else if err != nil {
			return nil, err
		}
		if len(next.Content) > 0 && next.Content[0].Tag != "!!null" {
			documents = append(documents, next)
		}
	}
}

// The braces of ${name} and {{ name }} would be YAML syntax in an unquoted value. While the text is
// parsed, private-use characters stand in for them.
var (
	reference = regexp.MustCompile(`\$\{[^{}\s,\[\]'"#]+\}|\{\{ *[\w.|]+ *\}\}`)
	hide      = strings.NewReplacer("{", "\uf8e0", "}", "\uf8e1")
	reveal    = strings.NewReplacer("\uf8e0", "{", "\uf8e1", "}")
)

func shield(text string) string {
	if !strings.Contains(text, "${") && !strings.Contains(text, "{{") {
		return text
	}
	return reference.ReplaceAllStringFunc(text, hide.Replace)
}

func unshield(text string) string {
	if !strings.Contains(text, "\uf8e0") {
		return text
	}
	return reveal.Replace(text)
}

type yamlReader struct {
	lines  []string
	errors []Error
	seen   map[Error]bool
	// open holds the anchors being expanded, to catch one that contains itself.
	open          map[*yaml.Node]bool
	values, bytes int
	overflowed    bool
}

func positionOf(node *yaml.Node) Position { return Position{node.Line, node.Column} }

func (r *yamlReader) fail(node *yaml.Node, format string, args ...any) {
	e := Error{positionOf(node), unshield(fmt.Sprintf(format, args...))}
	if !r.seen[e] {
		r.seen[e] = true
		r.errors = append(r.errors, e)
	}
}

func (r *yamlReader) withinLimits(node *yaml.Node, depth int) bool {
	r.values++
	r.bytes += len(node.Value)
	switch {
	case r.overflowed:
	case depth > maxDepth:
		r.fail(node, "nested more than %d levels deep", maxDepth)
	case r.values > maxValues || r.bytes > maxExpandedBytes:
		r.fail(node, "with its aliases expanded the file has more than %d values or %d MiB; use fewer aliases, or split it",
			maxValues, maxExpandedBytes>>20)
	case r.open[node]:
		r.fail(node, "the anchor &%s contains itself", node.Anchor)
	default:
		return true
	}
	r.overflowed = true
	return false
}

func (r *yamlReader) value(node *yaml.Node, inFlow bool, depth int) Value {
	if !r.withinLimits(node, depth) {
		return Value{}
	}
	if node.Kind == yaml.AliasNode {
		return r.value(node.Alias, false, depth)
	}
	if node.Anchor != "" {
		r.open[node] = true
		defer delete(r.open, node)
	}
	r.checkTag(node)
	v := Value{At: positionOf(node)}
	switch node.Kind {
	case yaml.SequenceNode:
		v.Kind = List
		for _, item := range node.Content {
			v.Items = append(v.Items, r.value(item, node.Style&yaml.FlowStyle != 0, depth+1))
		}
	case yaml.MappingNode:
		v.Kind, v.Items = Map, r.members(node, depth)
	default:
		v.Kind, v.Text = scalarKind(node), unshield(node.Value)
		if node.Style == 0 {
			r.checkPlain(node, inFlow)
		}
	}
	return v
}

// scalarKind leaves as text whatever JSON would write differently, such as 007, 0x1F or a date.
func scalarKind(node *yaml.Node) Kind {
	switch tag := node.ShortTag(); {
	case tag == "!!null":
		return Null
	case tag == "!!bool" && (strings.EqualFold(node.Value, "true") || strings.EqualFold(node.Value, "false")):
		return Bool
	case (tag == "!!int" || tag == "!!float") && IsNumber(node.Value):
		return Number
	}
	return Text
}

func (r *yamlReader) members(node *yaml.Node, depth int) []Value {
	var members, merged []Value
	lineOf := map[string]int{}
	for i := 0; i < len(node.Content); i += 2 {
		key, before := node.Content[i], len(r.errors)
		member := r.value(node.Content[i+1], node.Style&yaml.FlowStyle != 0, depth+1)
		if key.Tag == "!!merge" {
			merged = append(merged, r.mergedMembers(key, member)...)
			continue
		}
		name := r.value(key, false, depth+1)
		member.Key, member.KeyAt = name.Text, positionOf(key)
		switch first, repeated := lineOf[name.Text]; {
		case r.overflowed:
			return nil
		case name.Kind == List || name.Kind == Map:
			r.fail(key, "a key must be plain text; put a value that starts with { or [ in quotes")
		case repeated:
			r.fail(key, "the key %q is already on line %d; keep one (or is a - missing before a new item?)", name.Text, first)
		default:
			lineOf[name.Text] = key.Line
			members = append(members, member)
		}
		// The pieces of a value that a comma cut would each be reported as an unknown key.
		for len(r.errors) > before && node.Style&yaml.FlowStyle != 0 && i+3 < len(node.Content) && isAbsent(node.Content[i+3]) {
			i += 2
		}
	}
	for _, member := range merged {
		if _, overridden := lineOf[member.Key]; !overridden {
			lineOf[member.Key] = member.KeyAt.Line
			members = append(members, member)
		}
	}
	return members
}

func isAbsent(node *yaml.Node) bool { return node.Tag == "!!null" && node.Value == "" }

func (r *yamlReader) mergedMembers(key *yaml.Node, from Value) (members []Value) {
	sources := []Value{from}
	if from.Kind == List {
		sources = from.Items
	}
	for _, source := range sources {
		if source.Kind != Map && !r.overflowed {
			r.fail(key, "<< merges maps, and this is %s", source.Describe())
			continue
		}
		members = append(members, source.Items...)
	}
	return members
}
