package decode

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"ingest/internal/decode/infer"
	"ingest/internal/decode/jsontext"
	"ingest/internal/decode/record"
	"ingest/internal/engine"
	"ingest/internal/engine/schema"
)

var jsonFormat = register(format{
	name:        "json",
	extensions:  []string{".json", ".jsonl", ".ndjson", ".geojson"},
	openers:     "{[",
	scanFile:    (*Batch).scanJSON,
	readMessage: (*messageReader).json,
	isText:      true,
	isPlainJSON: true,
})

var _ = register(format{
	name:            "debezium",
	extensions:      jsonFormat.extensions,
	scanFile:        (*Batch).scanJSON,
	readMessage:     (*messageReader).json,
	isText:          true,
	hasChangeEvents: true,
})

// smallestPiece is the least that is worth a core of its own. Tests lower it.
var smallestPiece int64 = 16 << 20

func (b *Batch) scanJSON(ctx context.Context, in *input) error {
	columns, err := infer.DeclaredColumns(in.file.Columns)
	if err != nil {
		return err
	}
	unit, isFile := "line", in.file.Columns == nil
	mayWrap := isFile && in.format.isPlainJSON && b.options.RecordsPath == "" && !strings.HasPrefix(strings.TrimSpace(in.head), "[")
	if isFile && (b.options.RecordsPath != "" || !jsontext.IsLines(in.head, in.isAll())) {
		if err := b.flatten(ctx, in); err != nil {
			return err
		}
		unit = "record"
	}
	if err := in.split(); err != nil {
		return err
	}
	in.read = func(ctx context.Context, piece *piece, p *pass) error {
		lines := b.jsonLines(in, p, unit, columns)
		err := in.withWindow(ctx, piece, lines.Read)
		p.rows, p.lines, p.needsRewrite = p.rows+lines.Skipped, lines.Line, p.needsRewrite || lines.NeedsRewrite
		if errors.Is(err, record.ErrTooLarge) {
			return jsontext.ErrLongRecord
		}
		if err == nil && mayWrap && p.rows == 1 && piece.start == 0 && p.encoder == nil {
			return b.checkUnwrapped(lines.Wrapped)
		}
		return err
	}
	in.inPlace = in.jsonInPlace
	return in.profile(ctx)
}

func (b *Batch) jsonLines(in *input, p *pass, unit string, columns schema.Schema) *jsontext.Lines {
	lines, malformed := &jsontext.Lines{Record: p.record}, p.malformedAt(unit)
	lines.Malformed = func(raw string, line int64, reason string) error {
		switch {
		case b.holdsFile(in, reason):
			return errNotUTF8
		case in.format.hasChangeEvents && strings.TrimSpace(raw) == "null": // a tombstone
			return b.changeEvents(p).Malformed(raw, reason)
		}
		return malformed(raw, line, reason)
	}
	switch {
	case in.format.hasChangeEvents:
		lines.Record, p.needsRewrite = b.sink(in.format, p), true
	case in.file.Columns != nil:
		lines.Record, p.needsRewrite = declaredRecords(p, columns), true
	case p.encoder == nil:
		lines.Skip = p.tree.SkipLines
	}
	return lines
}

// checkUnwrapped holds a file whose only record wraps a list of others at a path, unless the table has that as a column.
func (b *Batch) checkUnwrapped(path string) error {
	if column, _, _ := strings.Cut(path, "."); path == "" || b.isKnown(column) {
		return nil
	}
	return record.Doubt{Option: "records_path", Likely: path, Message: fmt.Sprintf("it is one document whose records seem to be the list %q; "+
		"set options.records_path to %[1]s, or to $ if the document is one row", path)}
}

// flatten turns documents into lines, which are then read as any others.
func (b *Batch) flatten(ctx context.Context, in *input) error {
	return b.replaceContent(in, func(out *bufio.Writer) error {
		return in.withWindow(ctx, &piece{end: in.size}, func(w *record.Window) error {
			return jsontext.Flatten(w, b.options.RecordsPath, out)
		})
	})
}

func declaredRecords(p *pass, columns schema.Schema) func(*record.Value) error {
	t := schema.StructOf(columns...)
	if p.tree != nil {
		p.tree.Root.Declare(&t)
	}
	return func(v *record.Value) error {
		infer.Typer{Bytes: infer.FromHex}.Apply(v, &t)
		return p.record(v)
	}
}

// split cuts a large file of lines into pieces for several cores.
func (in *input) split() error {
	count := min(int64(in.file.share), in.size/smallestPiece)
	if count < 2 {
		return nil
	}
	return in.withFile(func(file *os.File) error {
		start := int64(0)
		for i := int64(1); i <= count && start < in.size; i++ {
			end, err := nextLine(file, max(start, in.size*i/count), in.size)
			if err != nil {
				return err
			}
			in.pieces, start = append(in.pieces, &piece{start: start, end: end}), end
		}
		return nil
	})
}

func nextLine(file *os.File, from, size int64) (int64, error) {
	lines := bufio.NewReader(io.NewSectionReader(file, from, size-from))
	for {
		part, err := lines.ReadSlice('\n')
		from += int64(len(part))
		switch {
		case err == nil || errors.Is(err, io.EOF):
			return from, nil
		case !errors.Is(err, bufio.ErrBufferFull):
			return 0, err
		}
	}
}

// jsonInPlace names all the table's columns, so that files which lack different ones can still be read as one.
func (in *input) jsonInPlace(t *table) (engine.Part, bool) {
	proof := infer.Proof{Locale: in.context.Locale, JSON: true}
	part := engine.Part{Format: engine.JSONLines, LongestLine: record.LongestCleanLine}
	for _, member := range in.tree.Root.Members {
		_, inTable := t.find(member.Name)
		if !inTable && member.Seen != 0 || in.context.Reserved[record.FoldName(record.CleanName(member.Key))] {
			return part, false
		}
	}
	for _, column := range t.rewritten {
		node := in.tree.Root.Member(column.Name)
		if node != nil && in.isConstant(node) {
			continue
		}
		if node != nil {
			column.InFile = node.Key
		}
		if !proof.Clean(node, column.Type) || column.InFile == "" || strings.Contains(column.InFile, "\x00") {
			return part, false
		}
		part.Columns = append(part.Columns, column)
	}
	return part, true
}

// json takes an object, an array of them, or a document that has them at records_path.
func (r *messageReader) json(p *pass, raw, body string) error {
	var value record.Value
	r.parser.Reset(body)
	syntax, path := r.parser.Next(&value), r.batch.options.RecordsPath
	switch {
	case syntax != nil:
		return p.Malformed(raw, syntax.Error())
	case !r.parser.Done(): // several documents
	case len(value.Fields) > record.MaxColumns:
		return p.Malformed(raw, infer.ErrTooManyColumns.Error())
	case value.Kind == record.Object && path == "":
		return r.batch.sink(r.format, p)(&value)
	case value.Kind == record.Null && r.format.hasChangeEvents:
		return r.batch.changeEvents(p).Malformed(body, jsontext.NotAnObject)
	case value.Kind != record.Object && value.Kind != record.Array:
		return p.Malformed(raw, jsontext.NotAnObject)
	}
	var flat bytes.Buffer
	out := bufio.NewWriter(&flat)
	if err := errors.Join(jsontext.Flatten(record.WindowOf(body), path, out), out.Flush()); err != nil {
		return p.Malformed(raw, err.Error())
	}
	// A message is taken whole or not at all, so that its quarantined copy has all its bytes.
	problem := ""
	check := jsontext.Lines{
		Record:    func(*record.Value) error { return nil },
		Malformed: func(_ string, _ int64, reason string) error { problem = reason; return nil },
	}
	if err := check.Read(record.WindowOf(flat.String())); err != nil || problem != "" {
		return p.Malformed(raw, cmp.Or(problem, jsontext.NotAnObject))
	}
	lines := jsontext.Lines{Record: r.batch.sink(r.format, p), Malformed: p.malformedAt("record")}
	return lines.Read(record.WindowOf(flat.String()))
}
