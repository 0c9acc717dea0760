package decode

import (
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"slices"
	"strings"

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
	format      string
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

func (in *input) count() (rows, malformed int64, odd bool) {
	for _, piece := range in.pieces {
		rows, malformed, odd = rows+piece.first.rows, malformed+piece.first.malformed, odd || piece.first.odd
	}
	return rows, malformed, odd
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
	if f.Columns == nil && unpack.Packed([]byte(whole.head[:min(len(whole.head), unpack.HeadBytes)]), f.Name) {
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
	in.changes = in.format == formatDebezium || declaresChanges(in)
	if in.changes {
		in.context = b.changeContext
	}
	if err = formats[in.format](b, ctx, in); err != nil {
		return err
	}
	in.unended = in.lacksLastBreak()
	in.head = "" // a batch may have many files
	if err := in.addConstants(); err != nil {
		return err
	}
	// A value with two meanings must hold back its own file, so that is tried now, on a copy.
	trial := infer.NewTree(in.context)
	trial.Merge(in.tree)
	return trial.Resolve(in.delimiter, &infer.Findings{})
}

// declaresChanges reports whether a source's own file may be change events. Parquet is another table's, so it must say.
func declaresChanges(in *input) bool {
	isOp := func(c sources.Column) bool { return c.Name == schema.ChangeOp }
	return in.file.Columns != nil && (in.format != formatParquet || slices.ContainsFunc(in.file.Columns, isOp))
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

// unpadded lets month=01 follow month=12 into a column of whole numbers. _source_file keeps the spelling.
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

func formatDigest(sum xxh3.Uint128) string {
	bytes := sum.Bytes()
	return hex.EncodeToString(bytes[:])
}

func digestOf(ctx context.Context, path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	hash := xxh3.New()
	w := record.OpenWindow(ctx, io.TeeReader(file, hash), headBytes)
	defer w.Close()
	for !w.EOF && err == nil {
		w.Text = ""
		err = w.More()
	}
	if err != nil {
		return "", err
	}
	return formatDigest(hash.Sum128()), nil
}

const headBytes = 64 << 10

// content is a file on disk, and its first bytes.
type content struct {
	path string
	size int64
	head string
}

func (c *content) isAll() bool { return int64(len(c.head)) == c.size }

func openContent(path string) (content, error) {
	file, err := os.Open(path)
	if err != nil {
		return content{}, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return content{}, err
	}
	head := make([]byte, min(info.Size(), headBytes))
	if _, err := io.ReadFull(file, head); errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.EOF) {
		return content{}, errChanged
	} else if err != nil {
		return content{}, err
	}
	return content{path, info.Size(), record.View(head)}, nil
}

var errChanged = errors.New("it changed while it was being read")

// withFile opens the content for a reader that seeks.
func (c *content) withFile(use func(*os.File) error) error {
	file, err := os.Open(c.path)
	if err != nil {
		return err
	}
	defer file.Close()
	return use(file)
}

// withWindow opens a piece. A first pass over the whole of the source's own file also gives its digest.
func (in *input) withWindow(ctx context.Context, piece *piece, use func(*record.Window) error) error {
	isWhole := piece.end-piece.start == in.size
	if isWhole && in.isAll() {
		return use(record.WindowOf(in.head))
	}
	return in.withFile(func(file *os.File) error {
		var source io.Reader = io.NewSectionReader(file, piece.start, piece.end-piece.start)
		var hash *xxh3.Hasher
		if isWhole && in.path == in.file.Path && in.file.digest == "" {
			hash = xxh3.New()
			source = io.TeeReader(source, hash)
		}
		w := record.OpenWindow(ctx, source, piece.end-piece.start)
		defer w.Close()
		err := use(w)
		if hash != nil && err == nil && w.EOF {
			in.file.digest = formatDigest(hash.Sum128())
		}
		return err
	})
}
