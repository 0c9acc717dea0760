package decode

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"ingest/internal/decode/debezium"
	"ingest/internal/decode/infer"
	"ingest/internal/decode/record"
	"ingest/internal/engine"
	"ingest/internal/engine/schema"
)

// Batch takes one batch's files or messages. It is a sources.Writer.
//
// Each input is read at most twice. The first pass profiles it. Finish merges the schema from all
// the profiles, and only inputs that an engine could misread get a second pass, which rewrites them.
type Batch struct {
	config  Config
	options *Options
	terms   infer.Terms
	// changeContext is for change events, in which the _change_ names are not reserved.
	changeContext *infer.Context
	// history is nil until the stream has had Debezium's events.
	history *debezium.History

	files    []*file
	messages *messageLog
	// alwaysRewrite lets tests compare the two paths.
	alwaysRewrite bool

	mu      sync.Mutex
	scratch string
	// sessionMu is held while the session is in use: it runs one statement at a time.
	sessionMu sync.Mutex
	session   engine.Session
}

var (
	fileColumns = schema.Schema{{Name: schema.SourceFile, Type: text, Meta: true}}
	rescued     = schema.Field{Name: schema.RescuedData, Type: text, Meta: true}
	text        = schema.Of(schema.String)

	changeNames = map[string]bool{
		schema.ChangeOp: true, schema.ChangeSequence: true, schema.ChangeUnchanged: true, schema.ChangeTable: true, schema.ChangeTime: true,
	}
	ownNames = map[string]bool{
		schema.SourceFile: true, schema.IngestedAt: true, schema.RescuedData: true,
		schema.FailedRules: true, schema.Error: true, schema.Raw: true,
	}
	ownAndChangeNames = union(ownNames, changeNames)
)

func union(a, b map[string]bool) map[string]bool {
	both := maps.Clone(a)
	maps.Copy(both, b)
	return both
}

// New starts a batch.
func New(config Config) (*Batch, error) {
	b := &Batch{config: config, options: cmp.Or(config.Options, DefaultOptions())}
	if b.config.Warn == nil {
		b.config.Warn = func(string) {}
	}
	locale, err := b.options.locale()
	if err != nil {
		return nil, err
	}
	memory, err := infer.ReadMemory(config.Memory)
	if err != nil {
		return nil, err
	}
	if b.history, err = readHistory(config.Memory); err != nil {
		return nil, err
	}
	// Whether a _change_ name is reserved differs from input to input, so its column is never taken from memory.
	columnFor := map[string]string{}
	for name := range changeNames {
		columnFor[name] = name
	}
	maps.Copy(columnFor, b.options.ColumnFor)
	context := &infer.Context{
		Locale: locale, Reserved: ownAndChangeNames, Spellings: memory.Spellings, ColumnFor: columnFor,
		Marks: memory.Marks, Keys: config.KeyColumns, Sequences: config.SequenceColumns,
		Stored: config.Schema.Where(func(f schema.Field) bool { return !f.Meta || changeNames[f.Name] }),
	}
	b.terms = infer.Terms{
		Context: context, Always: changeNames, Before: memory,
		Frozen: (config.Evolution == Rescue || config.Evolution == Fail) && len(config.Schema.Data()) > 0,
	}
	if context.Hints, b.terms.HintNames, err = parseHints(config.Hints); err != nil {
		return nil, err
	}
	changes := *context
	changes.Reserved, b.changeContext = ownNames, &changes
	return b, nil
}

func parseHints(hints map[string]string) (types map[string]schema.Type, typed map[string]string, err error) {
	types, typed = map[string]schema.Type{}, map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(hints)) {
		key := infer.HintKey(name)
		t, problem := schema.Parse(hints[name])
		if other, twice := typed[key]; twice {
			problem = fmt.Errorf("it is the same column as %s", other)
		}
		if problem != nil {
			err = errors.Join(err, fmt.Errorf("schema.%s: %w", name, problem))
		}
		types[key], typed[key] = withCleanNames(t), name
	}
	return types, typed, err
}

func withCleanNames(t schema.Type) schema.Type {
	if t.Elem != nil {
		t.Elem = new(withCleanNames(*t.Elem))
	}
	t.Fields = slices.Clone(t.Fields)
	for i, f := range t.Fields {
		t.Fields[i] = schema.Field{Name: record.CleanName(f.Name), Type: withCleanNames(f.Type)}
	}
	return t
}

// isKnown reports whether the table has a column, or a hint, of this name.
func (b *Batch) isKnown(name string) bool {
	_, hinted := b.terms.Hints[infer.HintKey(name)]
	return hinted || b.terms.Stored.Has(record.CleanName(name))
}

// Scratch returns a folder that lasts until the batch ends.
func (b *Batch) Scratch() (_ string, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.scratch == "" {
		b.scratch, err = b.config.Scratch()
	}
	return b.scratch, own(err)
}

// Close releases what the batch holds. Call it whether or not Finish was called.
func (b *Batch) Close() error {
	b.files, b.messages = nil, nil
	return nil
}
