package decode

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"maps"
	"os"
	"slices"
	"strings"

	"ingest/internal/decode/infer"
	"ingest/internal/decode/unpack"
	"ingest/internal/engine"
)

// A file that has grown is decoded twice, as it was and as it is. The records that both readings start with are
// in the table already. The rest of the old reading was cut short, and the rest of the new one takes its place.
// So no reader has to know where a record may be cut.

// overlap is how much of a large file is decoded again at its start, which tells its dialect and its header,
// and before its old end. Tests lower it.
var overlap int64 = 2 * headBytes

// gap is a range of whole lines that both readings leave out, so that the work follows the growth.
type gap struct{ from, to, lines int64 }

func (b *Batch) scanGrown(ctx context.Context, f *file) error {
	source, err := os.Open(f.Path)
	if err != nil {
		return err
	}
	defer source.Close()
	skipped, err := b.findGap(f, source)
	if err != nil {
		return err
	}
	err = b.scanAround(ctx, f, source, skipped)
	if err != nil && skipped.lines > 0 {
		return b.scanAround(ctx, f, source, gap{}) // only the whole file can say what is wrong, and on which line
	}
	return err
}

func (b *Batch) scanAround(ctx context.Context, f *file, source *os.File, skipped gap) error {
	info, err := source.Stat()
	if err != nil {
		return err
	}
	reading := func(end int64) (*file, error) {
		part := &file{File: f.File, share: f.share}
		var err error
		if end < info.Size() || skipped.lines > 0 {
			part.Path, err = b.spoolAll(func(out *bufio.Writer) error {
				kept := io.MultiReader(io.NewSectionReader(source, 0, skipped.from), io.NewSectionReader(source, skipped.to, end-skipped.to))
				_, err := io.Copy(out, kept)
				return err
			})
		}
		if err == nil {
			err = b.scan(ctx, part)
		}
		for _, in := range part.inputs {
			in.inPlace, in.skippedLines = nil, skipped.lines
		}
		return part, err
	}
	now, err := reading(info.Size())
	if err != nil {
		return err
	}
	before, err := reading(f.Loaded)
	f.inputs, f.earlier = now.inputs, before.inputs
	return err
}

// findGap returns no gap unless the file is plain lines. In CSV a gap has an even number of quotes,
// so that what follows it is within a quoted value only if it was before.
func (b *Batch) findGap(f *file, source *os.File) (gap, error) {
	whole, err := openContent(f.Path)
	if err != nil || f.Loaded < 3*overlap || strings.Contains(whole.head, "\x00") || unpack.Packed(whole.head, f.Name) {
		return gap{}, err
	}
	format, err := b.formatOf(&input{file: f, name: f.Name, content: whole})
	if err != nil || !format.isText {
		return gap{}, nil //nolint:nilerr // the scan reports it
	}
	from, err := nextLine(source, overlap, f.Loaded)
	if err != nil {
		return gap{}, err
	}
	var found gap
	var lines, quotes int
	block := make([]byte, overlap/2)
	for at := from; at+int64(len(block)) < f.Loaded-overlap; at += int64(len(block)) {
		if _, err := source.ReadAt(block, at); err != nil {
			return gap{}, err
		}
		lines += bytes.Count(block, []byte{'\n'})
		if format.quotesLines {
			quotes += bytes.Count(block, []byte{'"'})
		}
		end := bytes.LastIndexByte(block, '\n') + 1
		if end > 0 && (!format.quotesLines || (quotes-bytes.Count(block[end:], []byte{'"'}))%2 == 0) {
			found = gap{from, at + int64(end), int64(lines)}
		}
	}
	return found, nil
}

// planEarlier returns the jobs that write the old readings of grown files as the new ones are written.
func (b *Batch) planEarlier(t *table) (jobs []func(context.Context) error) {
	for _, f := range b.files {
		for _, in := range f.earlier {
			_ = in.tree.Resolve(in.delimiter, &in.findings) // a doubt is in the new reading too, which reports it
			jobs = append(jobs, b.plan(in, t)...)
		}
	}
	return jobs
}

// side is one kind of a piece's records, rows or malformed ones: the parts that have them, and their number.
type side func(*piece) (*[]engine.Part, *int64)

func rowsSide(p *piece) (*[]engine.Part, *int64)      { return &p.parts, &p.first.rows }
func malformedSide(p *piece) (*[]engine.Part, *int64) { return &p.rejects, &p.first.malformed }

func piecesOf(inputs []*input) (pieces []*piece) {
	for _, in := range inputs {
		pieces = append(pieces, in.pieces...)
	}
	return pieces
}

func (s side) parts(inputs []*input) (all []engine.Part) {
	for _, piece := range piecesOf(inputs) {
		parts, _ := s(piece)
		all = append(all, *parts...)
	}
	return all
}

// dropShared takes the records that both readings of a grown file start with out of both.
func (b *Batch) dropShared(f *file) error {
	if len(f.earlier) == 0 || len(f.inputs) == 0 {
		return nil
	}
	for _, s := range []side{rowsSide, malformedSide} {
		shared, err := sharedLines(s.parts(f.earlier), s.parts(f.inputs))
		if err == nil {
			err = errors.Join(b.dropFirst(s, f.earlier, shared), b.dropFirst(s, f.inputs, shared))
		}
		if err != nil {
			return own(err)
		}
	}
	forgetReported(f)
	return nil
}

// forgetReported leaves out what was said of a grown file's old records when they were read.
func forgetReported(f *file) {
	var old, fresh infer.Tally
	for _, piece := range piecesOf(f.earlier) {
		old.Add(piece.rescued)
	}
	for _, piece := range piecesOf(f.inputs) {
		fresh.Add(piece.rescued)
		piece.rescued = infer.Tally{}
	}
	for path := range fresh.Columns {
		fresh.Columns[path] -= old.Columns[path]
	}
	maps.DeleteFunc(fresh.Columns, func(_ string, values int64) bool { return values <= 0 })
	fresh.Rows = max(fresh.Rows-old.Rows, 0)
	f.inputs[0].pieces[0].rescued = fresh
	for _, in := range f.inputs {
		in.findings.Warnings = slices.DeleteFunc(in.findings.Warnings, func(warning string) bool {
			return slices.Contains(f.earlier[0].findings.Warnings, warning)
		})
	}
}

// withLines reads parts as one text.
func withLines(parts []engine.Part, use func(*bufio.Reader) error) error {
	readers := make([]io.Reader, len(parts))
	for i, part := range parts {
		file, err := os.Open(part.Path)
		if err != nil {
			return err
		}
		defer file.Close()
		readers[i] = file
	}
	return use(bufio.NewReader(io.MultiReader(readers...)))
}

func sharedLines(a, b []engine.Part) (shared int64, err error) {
	err = withLines(a, func(left *bufio.Reader) error {
		return withLines(b, func(right *bufio.Reader) error {
			for ; ; shared++ {
				one, leftErr := left.ReadBytes('\n')
				other, rightErr := right.ReadBytes('\n')
				if err := errors.Join(leftErr, rightErr); err != nil || !bytes.Equal(one, other) {
					return err
				}
			}
		})
	})
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return shared, err
}

// dropFirst takes a number of records off the start of rewritten inputs, whose pieces have at most one part a side.
func (b *Batch) dropFirst(s side, inputs []*input, records int64) error {
	for _, piece := range piecesOf(inputs) {
		parts, count := s(piece)
		dropped := min(records, *count)
		records, *count = records-dropped, *count-dropped
		if *count == 0 {
			*parts = nil
		} else if dropped > 0 {
			return withLines(*parts, func(lines *bufio.Reader) error { return b.keepAfter(&(*parts)[0], lines, dropped) })
		}
	}
	return nil
}

func (b *Batch) keepAfter(part *engine.Part, lines *bufio.Reader, dropped int64) (err error) {
	for range dropped {
		line, err := lines.ReadBytes('\n')
		if err != nil {
			return err
		}
		part.Rows, part.Bytes = part.Rows-1, part.Bytes-int64(len(line))
	}
	part.Path, err = b.spoolAll(func(out *bufio.Writer) error {
		_, err := io.Copy(out, lines)
		return err
	})
	return err
}
