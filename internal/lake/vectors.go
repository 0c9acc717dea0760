package lake

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"ingest/internal/engine"
	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/lake/delta"
)

// A deletion vector marks some rows of a file as gone, so that changing a row does not rewrite its neighbours.

// Address is the index of a row's file among those read, times fileSpan, plus the row's position in the file.
var Address = schema.Field{Name: schema.HelperPrefix + "address", Type: schema.Of(schema.Int64)}

const fileSpan = 1 << 40

// FileOf returns the index of the file that an Address is in.
func FileOf(address sqlb.SQL) sqlb.SQL {
	return sqlb.Either("($1 // $2)", "($1 DIV $2)", address, sqlb.Int(fileSpan))
}

// QueryAddressed returns a SELECT of the rows of some files, in any order, with their Address. The first file has the index first.
func (t *Table) QueryAddressed(ctx context.Context, s *Session, files []delta.File, first int) (sqlb.SQL, error) {
	rows, err := t.scanAddressed(ctx, s, files, t.Schema, "")
	address := sqlb.F("$1 + $2 AS $1", sqlb.Ident(Address.Name), sqlb.Int(int64(first)*fileSpan))
	return sqlb.Select(rows, sqlb.Idents(t.Schema.Names()...), address), err
}

func isMarked(file delta.File) bool { return file.DeletionVector != nil }

func isMostlyMarked(file delta.File) bool { return 2*file.Rows() < file.StoredRows() }

// scanMarked is scanFiles for files of which some have marked rows.
func (t *Table) scanMarked(ctx context.Context, s *Session, files []delta.File, columns schema.Schema, read Read) (sqlb.SQL, error) {
	rows, err := t.scanAddressed(ctx, s, files, columns, read.FileIndex)
	selected, order := sqlb.Each(columns.Names(), sqlb.Ident), sqlb.Ident(Address.Name)
	if read.Ordinal != "" {
		number := sqlb.Cast(sqlb.F("row_number() OVER (ORDER BY $1)", order), Address.Type)
		selected = append(selected, sqlb.As(sqlb.F("$1 + $2", number, sqlb.Int(read.First-1)), read.Ordinal))
	}
	if read.FileIndex != "" {
		selected = append(selected, sqlb.Ident(read.FileIndex))
	}
	if read.AnyOrder {
		return sqlb.Select(rows, selected...), err
	}
	return sqlb.F("SELECT * FROM ($1 ORDER BY $2) AS unmarked", sqlb.Select(rows, selected...), order), err
}

// scanAddressed selects the rows that are not marked, in any order, with their address.
func (t *Table) scanAddressed(
	ctx context.Context, s *Session, files []delta.File, columns schema.Schema, fileIndex string,
) (sqlb.SQL, error) {
	scan := engine.Scan{Columns: columns, Ordinal: Address.Name, FileIndex: fileIndex, AnyOrder: true}
	rows, err := t.scanFrom(ctx, s, scan, files, func(i int) int64 { return int64(i) * fileSpan })
	if err != nil || !slices.ContainsFunc(files, isMarked) {
		return rows, err
	}
	marked, err := t.readMarks(ctx, s, files)
	return sqlb.F("SELECT a.* FROM ($1) AS a ANTI JOIN ($2) AS b ON a.$3 = b.$3", rows, marked, sqlb.Ident(Address.Name)), err
}

// readMarks selects the addresses of some files' marked rows. A session reads the same vectors once.
func (t *Table) readMarks(ctx context.Context, s *Session, files []delta.File) (sqlb.SQL, error) {
	vectors := []string{t.lake.store.Locate(t.root)}
	for i, file := range files {
		if isMarked(file) {
			vectors = append(vectors, strconv.Itoa(i), file.DeletionVector.ID())
		}
	}
	key := strings.Join(vectors, "\n")
	if known, ok := s.marks.Load(key); ok {
		return known.(sqlb.SQL), nil
	}
	deleted, err := t.lake.log(t.root).DeletedRows(ctx, files...)
	if err != nil {
		return sqlb.SQL{}, err
	}
	marked, err := s.readAddresses(ctx, deleted)
	if err == nil {
		s.marks.Store(key, marked)
	}
	return marked, err
}

// readAddresses hands the engine the positions of each file's marked rows, as addresses.
func (s *Session) readAddresses(ctx context.Context, positions []*roaring64.Bitmap) (sqlb.SQL, error) {
	dir, err := s.TempDir()
	if err != nil {
		return sqlb.SQL{}, err
	}
	part := engine.Part{
		Path: filepath.Join(dir, "marked.csv"), Format: engine.CSV, Delimiter: ',', LongestLine: 32,
		Columns: []engine.PartColumn{{InFile: Address.Name, Name: Address.Name, Type: Address.Type}},
	}
	file, err := os.Create(part.Path)
	if err != nil {
		return sqlb.SQL{}, err
	}
	out := bufio.NewWriter(file)
	for i, bitmap := range positions {
		for position := range roaring64.Values(bitmap) {
			size, _ := out.Write(append(strconv.AppendUint(out.AvailableBuffer(), uint64(i)*fileSpan+position, 10), '\n')) // Flush reports
			part.Rows, part.Bytes = part.Rows+1, part.Bytes+int64(size)
		}
	}
	if err := errors.Join(out.Flush(), file.Close()); err != nil {
		return sqlb.SQL{}, err
	}
	return s.Read(ctx, []engine.Part{part}, schema.Schema{Address})
}

// MarkRows deletes rows of some files without rewriting them, and returns how many. It is for a draft with DeletionVectors.
// pick narrows a query of the files' rows to those that go, and keeps all its columns.
func (d *Draft) MarkRows(ctx context.Context, s *Session, files []delta.File, pick func(rows sqlb.SQL) sqlb.SQL) (int64, error) {
	rows, err := d.scanAddressed(ctx, s, files, slices.Concat(d.Schema, d.Hidden), "")
	if err != nil {
		return 0, err
	}
	return d.Mark(ctx, s, files, sqlb.Select(pick(rows), sqlb.Ident(Address.Name)))
}

// Mark is MarkRows for a query of each row's Address among the files.
func (d *Draft) Mark(ctx context.Context, s *Session, files []delta.File, addresses sqlb.SQL) (count int64, err error) {
	address := sqlb.Ident(Address.Name)
	position := sqlb.Text(sqlb.F("$1 % $2", address, sqlb.Int(fileSpan)))
	list := sqlb.Either("string_agg($1, ' ')", "concat_ws(' ', collect_list($1))", position)
	hits, err := s.Rows(ctx, sqlb.F("SELECT $1, $2 FROM ($3) AS gone GROUP BY $1", FileOf(address), list, addresses))
	if err != nil {
		return 0, err
	}
	hit := make([]delta.File, len(hits))
	for i, row := range hits {
		hit[i] = files[row.Int(0)]
	}
	log := d.lake.log(d.root)
	deleted, err := log.DeletedRows(ctx, hit...)
	if err != nil || len(hit) == 0 {
		return 0, err
	}
	for i, row := range hits {
		for text := range strings.FieldsSeq(row[1].String) {
			position, _ := strconv.ParseUint(text, 10, 64)
			deleted[i].Add(position)
		}
	}
	vectors, err := log.WriteVectors(ctx, deleted)
	if err != nil {
		return 0, err
	}
	for i, file := range hit {
		marked := file.WithVector(vectors[i])
		d.files[file.Key()], count = marked, count+file.Rows()-marked.Rows()
		if marked.Rows() == 0 {
			d.Remove(file)
		}
	}
	return count, nil
}

// RewriteMarked rewrites each file that has marked rows without them. That changes no data.
func (d *Draft) RewriteMarked(ctx context.Context, s *Session) error {
	return d.rewriteEach(ctx, s, isMarked)
}

func (d *Draft) rewriteEach(ctx context.Context, s *Session, isDue func(delta.File) bool) error {
	var runs [][]delta.File
	for _, file := range d.Files() {
		if isDue(file) {
			runs = append(runs, []delta.File{file})
		}
	}
	return d.rewrite(ctx, s, new(*d.Table), runs, d.Schema, d.Hidden)
}

// CheckVectors reads the files' deletion vectors, which have checksums.
func (t *Table) CheckVectors(ctx context.Context, files ...delta.File) error {
	_, err := t.lake.log(t.root).DeletedRows(ctx, files...)
	return err
}

// AdviseVectors returns advice for a batch that rewrites some files to change a few rows, or "".
func (d *Draft) AdviseVectors(rewritten []delta.File, changed int64) string {
	const factor, worthMentioning = 100, 50_000
	rows := RowsIn(rewritten)
	if d.DeletionVectors || rows < max(factor*changed, worthMentioning) {
		return ""
	}
	return fmt.Sprintf("%d rows were rewritten to change %d; deletion_vectors: true would write only those, "+
		"but some other Delta readers refuse such a table", rows, changed)
}

// UseVectors says whether the target may have deletion vectors from this batch on. It reads nothing unless that is a change.
func (tx *Tx) UseVectors(ctx context.Context, s *Session, use bool) error {
	tx.vectors = &use
	_, isDrafted := tx.drafts[Target]
	if !isDrafted && (!tx.base.Has(Target) || tx.base.Tables[Target].Vectors == use) {
		return nil
	}
	draft, err := tx.Table(ctx, Target)
	if err != nil {
		return err
	}
	draft.DeletionVectors = use
	if use || !draft.last.Protocol.HasVectors() {
		return nil
	}
	// Not only the marked files: a reader that refuses vectors may not know the others' compression either.
	return draft.rewriteEach(ctx, s, func(delta.File) bool { return true })
}
