package metadata

import (
	"bytes"
	"errors"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"gopkg.in/yaml.v3"
)

// YAML writes the tree so that ParseYAML, and any other YAML reader, reads it back.
func (v Value) YAML() ([]byte, error) {
	var out bytes.Buffer
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	err := errors.Join(encoder.Encode(v.node(false)), encoder.Close())
	return out.Bytes(), err
}

var (
	// blockSafe is text that the library's | style keeps: it mangles other leading white space.
	blockSafe = regexp.MustCompile(`^[!-~][\n -~\pL]*$`)
	// oldBoolean is what YAML 1.1 readers take for true or false.
	oldBoolean = regexp.MustCompile(`^(?i:y|n|yes|no|on|off|<<)$`)
)

func isInvisible(c rune) bool { return !unicode.IsPrint(c) }

func (v Value) node(inFlow bool) *yaml.Node {
	switch v.Kind {
	case Null:
		return &yaml.Node{Kind: yaml.ScalarNode, Value: "null"}
	case Number, Bool:
		return &yaml.Node{Kind: yaml.ScalarNode, Value: v.Text}
	case Text:
		node := &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: strings.ToValidUTF8(v.Text, "?")}
		if strings.ContainsFunc(v.Text, isInvisible) && !blockSafe.MatchString(v.Text) || oldBoolean.MatchString(v.Text) ||
			inFlow && strings.ContainsAny(v.Text, `'"(`) {
			node.Style = yaml.DoubleQuotedStyle
		}
		return node
	}
	node := &yaml.Node{Kind: yaml.MappingNode}
	if v.Kind == List {
		node.Kind = yaml.SequenceNode
		inFlow = !slices.ContainsFunc(v.Items, func(item Value) bool { return !item.IsScalar() || strings.ContainsAny(item.Text, " \n") })
	}
	if inFlow {
		node.Style = yaml.FlowStyle
	}
	for _, item := range v.Items {
		if v.Kind == Map {
			node.Content = append(node.Content, String(item.Key).node(inFlow))
		}
		node.Content = append(node.Content, item.node(inFlow))
	}
	return node
}
