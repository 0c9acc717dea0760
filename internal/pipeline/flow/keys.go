package flow

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"ingest/internal/decode/infer"
	"ingest/internal/decode/record"
	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlparse"
	"ingest/internal/pipeline"
)

// originOf returns the input columns that a flow's `columns` makes a column from, and whether it only renames one.
func originOf(ctx context.Context, parser *sqlparse.Parser, f *pipeline.Flow, name string) (inputs []string, isPlain bool) {
	for _, text := range f.Rules().Columns {
		item, err := parser.Item(ctx, text, f.Dialect())
		switch {
		case err != nil: // the flow itself reports it
		case item.Star != nil:
			for _, renaming := range item.Star.Rename {
				if strings.EqualFold(renaming.To, name) {
					return []string{renaming.From}, true
				}
			}
			for _, replacement := range item.Star.Replace {
				if strings.EqualFold(replacement.Column, name) {
					return replacement.Expr.Columns(), false
				}
			}
		case strings.EqualFold(item.Name, name) && item.Column != "":
			return []string{item.Column}, true
		case strings.EqualFold(item.Name, name):
			return item.Columns(), false
		}
	}
	return []string{name}, true
}

// sourceKeys returns the stream's cdc_keys under the names that they have before `columns` renames them.
// Tombstones and changed keys are told by those.
func (l *load) sourceKeys(ctx context.Context) []string {
	keys := slices.Clone(l.Keys)
	for _, reader := range l.flow.KeyedReaders() {
		for i, key := range l.Keys {
			if inputs, isPlain := originOf(ctx, l.env.Parser, reader, key); isPlain {
				keys[i] = inputs[0]
			}
		}
	}
	return keys
}

// A type that is guessed from values must not merge keys or misorder a sequence. So a load flow is told which of
// its columns play those parts downstream, and a key whose exact text was lost before it played one is refused.

var memberPath = regexp.MustCompile(`\w+(\.\w+)+`)

// pathsBehind returns the columns and members of a flow's input from which some of its output columns are made.
// With plainOnly, it leaves out those that an expression reads, which may need them as they are.
func (e *Env) pathsBehind(ctx context.Context, f *pipeline.Flow, outputs []string, plainOnly bool) (paths []string) {
	for _, output := range outputs {
		inputs, isPlain := originOf(ctx, e.Parser, f, output)
		if isPlain || !plainOnly {
			paths = append(paths, inputs...)
		}
		for _, text := range f.Rules().Columns {
			if item, err := e.Parser.Item(ctx, text, f.Dialect()); err == nil && strings.EqualFold(item.Name, output) {
				members := memberPath.FindAllString(text, -1)
				paths = append(paths, slices.DeleteFunc(members, func(path string) bool { return plainOnly && !strings.HasPrefix(text, path) })...)
			}
		}
	}
	return paths
}

// keysAndSequences returns the paths in a table by which any table downstream tells rows apart, and orders them.
func (e *Env) keysAndSequences(ctx context.Context, node *pipeline.Node, above ...*pipeline.Node) (keys, sequences []string) {
	if slices.Contains(above, node) {
		return nil, nil
	}
	for _, reader := range node.Readers {
		if reader.From.Node != node {
			continue
		}
		laterKeys, laterSequences := e.keysAndSequences(ctx, reader.Node, append(above, node)...)
		keys = append(keys, e.pathsBehind(ctx, reader, slices.Concat(reader.Merge().Keys, reader.Merge().DedupeKeys, laterKeys), false)...)
		sequences = append(sequences, e.pathsBehind(ctx, reader, slices.Concat(reader.Merge().SequenceBy, laterSequences), true)...)
	}
	return keys, sequences
}

// checkKeys refuses a key that bronze stored as fractions before it was a key.
func (r *refine) checkKeys(ctx context.Context, columns schema.Schema) error {
	keys := slices.DeleteFunc(slices.Concat(r.Merge.Keys, r.Merge.DedupeKeys), func(key string) bool {
		f, _ := columns.Find(key)
		return f.Type.IsInteger()
	})
	return r.env.checkKeyText(ctx, r.flow, keys)
}

func (e *Env) checkKeyText(ctx context.Context, f *pipeline.Flow, keys []string) error {
	if f.From.Node == nil || len(keys) == 0 {
		return nil
	}
	paths := e.pathsBehind(ctx, f, keys, false)
	for _, feed := range f.From.Node.Flows {
		check := e.checkKeyText
		if feed.Load != nil {
			check = e.checkStoredText
		}
		if err := check(ctx, feed, paths); err != nil {
			return err
		}
	}
	return nil
}

func (e *Env) checkStoredText(ctx context.Context, load *pipeline.Flow, paths []string) error {
	head, err := e.Head(ctx, load.Node)
	if err != nil {
		return err
	}
	memory, err := infer.ReadMemory(head.Flows[load.ID()].Memory)
	if err != nil {
		return err
	}
	for hinted := range load.Load.Hints {
		delete(memory.Forms, record.FoldName(record.CleanName(hinted)))
	}
	for _, path := range paths {
		if folded := record.FoldName(path); memory.Forms[folded].MayMerge() {
			stored, _ := memory.Digits[folded].Type()
			return fmt.Errorf("in the stream %s, %w", load.Name, infer.MergeError(path, stored))
		}
	}
	return nil
}
