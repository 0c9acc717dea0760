package decode

import (
	"cmp"
	"slices"
	"strconv"

	"ingest/internal/decode/debezium"
	"ingest/internal/decode/infer"
	"ingest/internal/decode/jsontext"
	"ingest/internal/decode/record"
	"ingest/internal/engine"
	"ingest/internal/engine/schema"
)

// pass is one reading of some records: into a profile, or through an encoder into parts. It is a record.Sink.
type pass struct {
	// tree is set in the first pass, and encoder and table in the second.
	tree    *infer.Tree
	encoder *infer.Encoder
	table   *table

	rows, malformed, lines int64
	// firstReason says what is wrong with the first malformed record.
	firstReason string
	// needsRewrite is set if an engine could not read the records where they are.
	needsRewrite bool
	findings     infer.Findings

	// changes is the input, if it has change events.
	changes *input
	events  *debezium.Sink
	// firstLine counts the file's lines before this pass's.
	firstLine int64
	// envelope has members that each line starts with, and constants fields that each record ends with.
	envelope     []byte
	constants    []record.Field
	fields       []record.Field
	out, rejects lineFile
}

// Record implements record.Sink.
func (p *pass) Record(v record.Value) error { return p.record(&v) }

func (p *pass) record(v *record.Value) error {
	p.rows++
	if p.encoder == nil {
		return p.tree.Record(v)
	}
	fields := v.Fields
	if len(p.constants) > 0 {
		p.fields = append(append(p.fields[:0], fields...), p.constants...)
		fields = p.fields
	}
	if p.changes != nil {
		p.cleanUnchanged(fields)
	}
	return p.out.add(p.encoder.AppendRecord(append(p.out.begin(), p.envelope...), fields))
}

// sink returns what takes the records of a format.
func (b *Batch) sink(f *format, p *pass) func(*record.Value) error {
	if !f.hasChangeEvents {
		return p.record
	}
	events := b.changeEvents(p)
	return func(v *record.Value) error { return events.Record(*v) }
}

// cleanUnchanged makes a change event's list of columns use the table's names.
func (p *pass) cleanUnchanged(fields []record.Field) {
	at := slices.IndexFunc(fields, func(f record.Field) bool { return f.Name == schema.ChangeUnchanged })
	if at < 0 {
		return
	}
	for i, item := range fields[at].Value.Items {
		fields[at].Value.Items[i].Text = p.changes.columnName(item.Text)
	}
}

// Malformed implements record.Sink.
func (p *pass) Malformed(raw, reason string) error {
	p.malformed++
	if p.malformed == 1 {
		p.firstReason = reason
	}
	if p.encoder == nil {
		return nil
	}
	line := append(p.rejects.begin(), p.envelope...)
	line = jsontext.AppendString(append(jsontext.Separate(line), `"`+schema.Error+`":`...), jsontext.Printable(reason))
	line = jsontext.AppendString(append(line, `,"`+schema.Raw+`":`...), jsontext.Printable(raw))
	return p.rejects.add(append(line, '}', '\n'))
}

// malformedAt returns a function that takes malformed records by their number, in a unit such as "line".
func (p *pass) malformedAt(unit string) func(raw string, number int64, reason string) error {
	return func(raw string, number int64, reason string) error {
		return p.Malformed(raw, unit+" "+strconv.FormatInt(p.firstLine+number, 10)+": "+reason)
	}
}

// output is what a second pass made.
type output struct {
	parts, rejects []engine.Part
	rescued        infer.Tally
}

func (p *pass) finish() (output, error) {
	parts, partsErr := p.out.finish()
	rejects, rejectsErr := p.rejects.finish()
	return output{parts, rejects, p.encoder.Rescued}, cmp.Or(partsErr, rejectsErr)
}
