package decode

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"slices"

	"github.com/zeebo/xxh3"
	"golang.org/x/sync/errgroup"

	"ingest/internal/decode/infer"
	"ingest/internal/decode/record"
	"ingest/internal/decode/unpack"
	"ingest/internal/decode/xml"
	"ingest/internal/engine"
	"ingest/internal/engine/schema"
	"ingest/sources"
)

// file is a source's file. An archive has several inputs, and an empty file none.
type file struct {
	sources.File
	inputs []*input
	// earlier are the inputs of a grown file as it was.
	earlier  []*input
	warnings []string
	digest   string
	// share is how many cores the file deserves, by its part of the batch's bytes.
	share int
}

// input is one run of records in one format.
type input struct {
	file *file
	// label names it in messages, and name gives its format.
	label, name string
	format      *format
	content

	context *infer.Context
	// read makes a pass over a piece. Pieces are read at the same time.
	read     func(ctx context.Context, piece *piece, p *pass) error
	pieces   []*piece
	tree     *infer.Tree
	findings infer.Findings
	// inPlace returns the part that reads the content where it is, if the table's columns allow it.
	inPlace func(table *table) (engine.Part, bool)
	// has reports whether the records have a column; if nil, the profile tells.
	has       func(name string) bool
	constants []record.Field
	delimiter byte
	document  *xml.Document
	changes   bool
	// skippedLines counts the lines that were left out of a grown file, and unended is set if the last has no break.
	skippedLines int64
	unended      bool
}

// piece is a range of an input's bytes, and what its passes found.
type piece struct {
	start, end int64
	first      *pass
	output
}

func (in *input) count() (rows, malformed int64, needsRewrite bool) {
	for _, piece := range in.pieces {
		rows, malformed, needsRewrite = rows+piece.first.rows, malformed+piece.first.malformed, needsRewrite || piece.first.needsRewrite
	}
	return rows, malformed, needsRewrite
}

// Files implements sources.Writer.
func (b *Batch) Files(ctx context.Context, list []sources.File) ([]sources.FileResult, error) {
	files, results := b.share(list), make([]sources.FileResult, len(list))
	err := inParallel(ctx, len(files), func(ctx context.Context, i int) error {
		f := files[i]
		err := b.scanFile(ctx, f)
		if failsBatch(err) {
			return fmt.Errorf("%s: %w", f.Name, err)
		}
		if f.digest == "" {
			f.digest, _ = digestOf(ctx, f.Path) // an unreadable file has none
		}
		results[i] = (sources.FileResult{Digest: f.digest, Err: err})
		if err != nil {
			return ctx.Err()
		}
		rows, _ := recordsIn(f.inputs)
		earlier, _ := recordsIn(f.earlier)
		results[i].Rows, results[i].Unended = max(rows-earlier, 0), f.isUnended()
		return nil
	})
	if err != nil {
		return nil, err
	}
	for i, f := range files {
		if results[i].Err == nil {
			b.files = append(b.files, f)
		}
	}
	return results, nil
}

func (b *Batch) share(list []sources.File) []*file {
	files, sizes, total := make([]*file, len(list)), make([]int64, len(list)), int64(1)
	for i, f := range list {
		if info, err := os.Stat(f.Path); err == nil { // the scan reports the error
			sizes[i], total = info.Size(), total+info.Size()
		}
	}
	for i, f := range list {
		files[i] = &file{File: f, share: 1 + int(sizes[i]*int64(runtime.GOMAXPROCS(0))/total)}
	}
	return files
}

func inParallel(ctx context.Context, n int, do func(ctx context.Context, i int) error) error {
	if n == 1 {
		return do(ctx, 0)
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(runtime.GOMAXPROCS(0))
	for i := range n {
		group.Go(func() error { return do(ctx, i) })
	}
	return group.Wait()
}

// scanFile makes the first pass over a file, and judges what it has as a whole.
func (b *Batch) scanFile(ctx context.Context, f *file) error {
	if f.Loaded > 0 {
		return b.scanGrown(ctx, f)
	}
	// A source that gives the format knows it, and cannot bring the same file again.
	if err := b.scan(ctx, f); err != nil || f.Format != "" || f.Columns != nil {
		return err
	}
	rows, malformed := recordsIn(f.inputs)
	if rows == 0 && malformed > 0 {
		in := f.inputs[slices.IndexFunc(f.inputs, func(in *input) bool { _, bad, _ := in.count(); return bad > 0 })]
		return fmt.Errorf("none of its %d record(s) can be read as %s (%s); correct the stream's format or options, or repair or remove the file",
			malformed, in.format.name, in.pieces[0].first.firstReason)
	}
	if rows == 0 && f.isUnended() {
		f.inputs[0].tree = infer.NewTree(f.inputs[0].context) // its header may be cut, and half a name must not become a column
	}
	return nil
}

func recordsIn(inputs []*input) (rows, malformed int64) {
	for _, in := range inputs {
		good, bad, _ := in.count()
		rows, malformed = rows+good, malformed+bad
	}
	return rows, malformed
}

func (f *file) isUnended() bool { return len(f.inputs) == 1 && f.inputs[0].unended }

// scan makes the first pass over a file.
func (b *Batch) scan(ctx context.Context, f *file) error {
	whole, err := openContent(f.Path)
	if err != nil {
		return err
	}
	if whole.isAll() {
		f.digest = formatDigest(xxh3.HashString128(whole.head))
	}
	members := []unpack.Member{{Path: f.Path, Name: f.Name}}
	if f.Columns == nil && unpack.Packed(whole.head, f.Name) {
		options := unpack.Options{Scratch: b.Scratch, MaxBytes: int64(b.options.MaxUnpacked)}
		if members, err = unpack.Open(ctx, f.Path, f.Name, options); err != nil {
			return err
		}
	}
	for _, member := range b.wanted(f, members) {
		in := &input{file: f, label: f.Name, name: member.Name, content: whole, context: b.terms.Context}
		if member.Archived {
			in.label = member.Name
		}
		if member.Path != f.Path {
			in.content, err = openContent(member.Path)
		}
		if err == nil {
			in.path, err = b.nameable(in.path)
		}
		if err == nil && (in.size > 0 || f.Columns != nil) {
			err = b.scanInput(ctx, in)
			f.inputs = append(f.inputs, in)
		}
		if err != nil && member.Archived {
			return fmt.Errorf("%s: %w", member.Name, err)
		} else if err != nil {
			return err
		}
	}
	return nil
}

func (b *Batch) scanInput(ctx context.Context, in *input) (err error) {
	if in.format, err = b.formatOf(in); err != nil {
		return err
	}
	in.changes = in.format.hasChangeEvents || declaresChanges(in)
	if in.changes {
		in.context = b.changeContext
	}
	scan := in.format.scanFile
	if in.format.isText && in.file.Columns == nil {
		scan = (*Batch).scanAsUTF8
	}
	if err = scan(b, ctx, in); err != nil {
		return err
	}
	in.unended = in.lacksLastBreak()
	in.head = "" // a batch may have many files
	if err := in.addConstants(); err != nil {
		return err
	}
	return in.tree.Check(in.delimiter) // a value with two meanings must hold back its own file, not the batch
}

// declaresChanges reports whether a source's own file may be change events. Another table's file must say so.
func declaresChanges(in *input) bool {
	isOp := func(c sources.Column) bool { return c.Name == schema.ChangeOp }
	return in.file.Columns != nil && (!in.format.isTableFile || slices.ContainsFunc(in.file.Columns, isOp))
}

// profile makes the first pass over each piece, and joins what they found.
func (in *input) profile(ctx context.Context) error {
	if in.pieces == nil {
		in.pieces = []*piece{{end: in.size}}
	}
	err := inParallel(ctx, len(in.pieces), func(ctx context.Context, i int) error {
		piece := in.pieces[i]
		piece.first = &pass{tree: infer.NewTree(in.context)}
		return in.read(ctx, piece, piece.first)
	})
	if err != nil {
		return err
	}
	first := in.pieces[0].first
	in.tree = first.tree
	for _, piece := range in.pieces[1:] {
		in.tree.Merge(piece.first.tree)
	}
	in.findings.Warnings = append(in.findings.Warnings, first.findings.Warnings...)
	for option, value := range first.findings.Guesses {
		in.findings.Guess(option, value)
	}
	return in.tree.Err()
}

// profileAgain repeats the first pass, whose findings are known.
func (in *input) profileAgain(ctx context.Context) error {
	findings := in.findings
	in.constants, in.findings = nil, infer.Findings{}
	err := in.profile(ctx)
	in.findings = findings
	if err != nil || in.file == nil {
		return err
	}
	return in.addConstants()
}
