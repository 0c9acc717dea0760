package decode

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"ingest/internal/decode/infer"
	"ingest/internal/decode/jsontext"
	"ingest/internal/decode/record"
	"ingest/internal/engine/schema"
)

// addConstants adds the file's constants to the profile, but for those that the records have themselves.
func (in *input) addConstants() error {
	if len(in.file.Constants) == 0 {
		return nil
	}
	for _, constant := range in.file.Constants {
		if in.hasColumn(constant.Name) {
			continue
		}
		var value record.Value
		if constant.Value != nil {
			value = record.Value{Kind: record.Cell, Text: in.unpadded(constant.Name, *constant.Value)}
		}
		if constant.Type != "" {
			t, err := schema.Parse(constant.Type)
			if err != nil {
				return fmt.Errorf("column %s: %w", constant.Name, err)
			}
			infer.Typer{Bytes: func(text string) (string, bool) { return text, true }}.Apply(&value, &t)
		}
		in.constants = append(in.constants, record.Field{Name: constant.Name, Value: value})
	}
	return in.tree.Record(&record.Value{Kind: record.Object, Fields: in.constants})
}

// unpadded lets month=01 follow month=12 into a column of whole numbers. _source_file keeps the zero.
func (in *input) unpadded(key, value string) string {
	name := in.columnName(key)
	f, _ := in.context.Stored.Find(name)
	if hint, hinted := in.context.Hints[infer.HintKey(name)]; hinted {
		f.Type = hint
	}
	if !f.Type.IsInteger() || value == "" || record.SkipDigits(value, 0) < len(value) {
		return value
	}
	return cmp.Or(strings.TrimLeft(value, "0"), "0")
}

func (in *input) hasColumn(key string) bool {
	if in.has != nil {
		return in.has(key)
	}
	return in.tree.Root.Member(in.columnName(key)) != nil
}

func (in *input) isConstant(node *infer.Node) bool {
	return slices.ContainsFunc(in.constants, func(f record.Field) bool { return in.tree.Root.Member(in.columnName(f.Name)) == node })
}

// cleanConstants returns a part's constants, or nil if one of them must be reformatted or rescued.
func (in *input) cleanConstants(t *table) map[string]string {
	constants, proof := in.origin(), infer.Proof{Locale: in.context.Locale}
	for _, constant := range in.constants {
		node := in.tree.Root.Member(in.columnName(constant.Name))
		f, inTable := t.find(in.columnName(constant.Name))
		if constant.Value.Kind == record.Null {
			continue
		}
		if _, twice := constants[f.Name]; twice || !inTable || f.Type.Kind == schema.Binary || !proof.Clean(node, f.Type) {
			return nil
		}
		constants[f.Name] = jsontext.Printable(constant.Value.Text)
	}
	return constants
}
