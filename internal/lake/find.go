package lake

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"ingest/internal/engine"
	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/lake/delta"
)

var foundPlace = sqlb.Ident(Address.Name)

// Found are some of a table's rows, by where they lie. It holds until the table changes.
type Found struct {
	// Sought is how many rows FindCopies looked for.
	Count, Sought int64
	// HasTwins is set if rows that equal some of these were not picked.
	HasTwins bool

	table Table
	// places selects the Address of each row among the files.
	files  []delta.File
	places sqlb.SQL
	hits   []hit
}

// hit is a file with found rows. Its rows have the addresses from first on, and the found ones lie from low to high.
type hit struct {
	file                    delta.File
	first, count, low, high int64
}

// Find returns the rows for which a condition is TRUE. It is evaluated once for each row.
func (t *Table) Find(ctx context.Context, s *Session, condition sqlb.SQL) (*Found, error) {
	return t.find(ctx, s, t.Files(), func(stored sqlb.SQL) sqlb.SQL {
		return sqlb.Select(sqlb.Where(stored, condition), foundPlace, sqlb.F("0 AS __ingest_twins"))
	})
}

// Copies describes rows by their values.
type Copies struct {
	// Rows has Columns, in the table's types. Each stands for one row of the table that is equal in them.
	Rows    sqlb.SQL
	Columns schema.Schema
	// Among, unless it is zero, is a condition that those meet. Computed adds what Columns has and the table lacks.
	Among, Computed sqlb.SQL
	// NeedsTwins asks for Found.HasTwins.
	NeedsTwins bool
}

// FindCopies returns the rows that some others stand for. Of equal rows it picks the last.
func (t *Table) FindCopies(ctx context.Context, s *Session, of Copies) (*Found, error) {
	files, names := t.Files(), of.Columns.Names()
	kinds := sqlb.F("SELECT $1, count(*) AS __ingest_copies FROM ($2) AS q GROUP BY $1", sqlb.Idents(names...), of.Rows)
	number := sqlb.Either("row_number() OVER ()", "monotonically_increasing_id()") // it sorts quicker than all the columns
	kinds, err := s.Stage(ctx, sqlb.Extend(kinds, sqlb.As(number, "__ingest_kind")))
	if err != nil {
		return nil, err
	}
	wanted, bounds, err := boundsOf(ctx, s, kinds, of.Columns, t.Rows())
	if err != nil || wanted == 0 {
		return &Found{}, err
	}
	pick := func(stored sqlb.SQL) sqlb.SQL {
		candidates := sqlb.Where(sqlb.Extend(stored, of.Computed), sqlb.And(of.Among, bounds))
		kind := sqlb.F("PARTITION BY __ingest_kind")
		copies := sqlb.F("SELECT $1, __ingest_copies, row_number() OVER ($2 ORDER BY $1 DESC) AS __ingest_copy, "+
			"count(*) OVER ($2 ORDER BY $1 DESC ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING) AS __ingest_left "+
			"FROM ($3) AS a JOIN ($4) AS b ON $5", foundPlace, kind, candidates, kinds, sqlb.Agree(names))
		twins := sqlb.F("CASE WHEN __ingest_copy + __ingest_left - 1 > __ingest_copies THEN 1 ELSE 0 END AS __ingest_twins")
		return sqlb.Select(sqlb.Where(copies, sqlb.F("__ingest_copy <= __ingest_copies")), foundPlace, twins)
	}
	// A few rows are nearly always records that were cut, and so among the last to have come.
	const few, recent = 100, 2
	found := &Found{}
	if wanted <= few && len(files) > recent && !of.NeedsTwins {
		found, err = t.find(ctx, s, files[len(files)-recent:], pick)
	}
	if err == nil && found.Count < wanted {
		found, err = t.find(ctx, s, files, pick)
	}
	if err != nil {
		return nil, err
	}
	found.Sought = wanted
	return found, nil
}

// boundsOf counts the rows that some kinds stand for. Its condition has their ranges as literals, by which an engine skips the rest.
func boundsOf(ctx context.Context, s *Session, kinds sqlb.SQL, columns schema.Schema, among int64) (int64, sqlb.SQL, error) {
	ranged := columns.Where(func(f schema.Field) bool {
		return f.Type.IsInteger() || f.Type.Kind == schema.Date || f.Type.Kind == schema.Timestamp || f.Type.Kind == schema.String
	})
	ranges := sqlb.Each(ranged, func(f schema.Field) sqlb.SQL {
		return sqlb.F("min($1), max($1), count(*) - count($1)", sqlb.Ident(f.Name))
	})
	row, err := engine.One(ctx, s, sqlb.Select(kinds, sqlb.F("sum(__ingest_copies)"), sqlb.List(ranges...)))
	if err != nil {
		return 0, sqlb.SQL{}, err
	}
	var bounds []sqlb.SQL
	const rowsPerListed = 200 // planning for one listed value takes as long as reading so many rows
	canList := row.Int(0) <= min(mostListed, among/rowsPerListed) && s.Dialect() == sqlb.DuckDB
	for i, f := range ranged {
		low, high, nulls := row[1+3*i], row[2+3*i], row.Int(3+3*i)
		if low.Valid && nulls == 0 && canList && f.Type.IsInteger() && low != high {
			listed, err := isListed(ctx, s, sqlb.Ident(f.Name), kinds)
			if err != nil {
				return 0, listed, err
			}
			bounds, canList = append(bounds, listed), false
		}
		if low.Valid && nulls == 0 {
			bounds = append(bounds, sqlb.F("$1 BETWEEN $2 AND $3",
				sqlb.Ident(f.Name), sqlb.Cast(sqlb.String(low.String), f.Type), sqlb.Cast(sqlb.String(high.String), f.Type)))
		}
	}
	return row.Int(0), sqlb.And(bounds...), nil
}

// find has pick select foundPlace and __ingest_twins from the rows of some files.
func (t *Table) find(ctx context.Context, s *Session, files []delta.File, pick func(stored sqlb.SQL) sqlb.SQL) (*Found, error) {
	found := &Found{table: *t, files: files}
	if len(files) == 0 {
		return found, nil
	}
	stored, err := t.scanAddressed(ctx, s, files, slices.Concat(t.Schema, t.Hidden), "")
	if err != nil {
		return nil, err
	}
	if found.places, err = s.Stage(ctx, pick(stored)); err != nil {
		return nil, err
	}
	rows, err := s.Rows(ctx, sqlb.F("SELECT $1, count(*), min($2), max($2), max(__ingest_twins) FROM ($3) AS q GROUP BY $1",
		FileOf(foundPlace), foundPlace, found.places))
	for _, row := range rows {
		found.hits = append(found.hits, hit{files[row.Int(0)], row.Int(0) * fileSpan, row.Int(1), row.Int(2), row.Int(3)})
		found.Count, found.HasTwins = found.Count+row.Int(1), found.HasTwins || row.Int(4) > 0
	}
	slices.SortFunc(found.hits, func(a, b hit) int { return cmp.Compare(a.first, b.first) })
	return found, err
}

// Query returns a SELECT of the rows, with the table's hidden columns.
func (f *Found) Query(ctx context.Context, s *Session) (sqlb.SQL, error) {
	var queries []sqlb.SQL
	var whole []delta.File
	for _, h := range f.hits {
		if h.count == h.file.Rows() {
			whole = append(whole, h.file)
			continue
		}
		rows, err := f.part(ctx, s, h, true, sqlb.SQL{})
		if err != nil {
			return rows, err
		}
		queries = append(queries, rows)
	}
	rows, err := f.table.QueryFiles(ctx, s, whole, Read{Hidden: true, AnyOrder: true})
	return sqlb.Select(sqlb.UnionAll(append(queries, rows)...), sqlb.F("*")), err
}

// part selects a file's found rows, or in their order the others that meet a condition.
func (f *Found) part(ctx context.Context, s *Session, h hit, isFound bool, among sqlb.SQL) (sqlb.SQL, error) {
	rows, err := f.rowsOf(ctx, s, h)
	columns := sqlb.Idents(slices.Concat(f.table.Schema, f.table.Hidden).Names()...)
	inRange := placedFrom(h.low, h.high)
	places, hasGaps := sqlb.Where(f.places, inRange), h.count <= h.high-h.low
	switch {
	case isFound && hasGaps:
		return sqlb.Select(sqlb.Matching(sqlb.Where(rows, inRange), places, []string{Address.Name}), columns), err
	case isFound:
		return sqlb.Select(sqlb.Where(rows, inRange), columns), err
	case hasGaps && !isMarked(h.file) && h.count <= mostListed && s.Dialect() == sqlb.DuckDB && err == nil:
		isGone, err := isListed(ctx, s, foundPlace, places)
		return sqlb.Select(sqlb.Where(rows, sqlb.And(among, sqlb.F("NOT ($1)", isGone))), columns), err
	case hasGaps || isMarked(h.file): // a join keeps no order
		others := sqlb.Lacking(sqlb.Where(rows, sqlb.And(among)), places, []string{Address.Name})
		return sqlb.F("$1 ORDER BY $2", sqlb.Select(others, columns), foundPlace), err
	}
	return sqlb.Select(sqlb.Where(rows, sqlb.And(among, sqlb.F("NOT $1", inRange))), columns), err
}

// rowsOf selects a file's rows with their addresses. They are in order unless some are marked.
func (f *Found) rowsOf(ctx context.Context, s *Session, h hit) (sqlb.SQL, error) {
	if !isMarked(h.file) {
		return f.table.QueryFiles(ctx, s, []delta.File{h.file}, Read{Hidden: true, Ordinal: Address.Name, First: h.first})
	}
	columns := slices.Concat(f.table.Schema, f.table.Hidden)
	rows, err := f.table.scanAddressed(ctx, s, []delta.File{h.file}, columns, "")
	return sqlb.Select(rows, sqlb.Idents(columns.Names()...), sqlb.F("$1 + $2 AS $1", foundPlace, sqlb.Int(h.first))), err
}

func placedFrom(low, high int64) sqlb.SQL {
	return sqlb.F("$1 BETWEEN $2 AND $3", foundPlace, sqlb.Int(low), sqlb.Int(high))
}

// Delete removes the rows that were found. With DeletionVectors it marks them, so that they stay in their files until
// RewriteMarked. Otherwise it rewrites the files that hold one, each in its place in the order.
func (d *Draft) Delete(ctx context.Context, s *Session, found *Found) error {
	if d.DeletionVectors && found.Count > 0 {
		_, err := d.Mark(ctx, s, found.files, found.places)
		return err
	}
	for _, h := range found.hits {
		if h.count == h.file.Rows() {
			d.Remove(h.file)
			continue
		}
		written, err := d.patched(ctx, s, found, h)
		if err == nil && written == nil {
			written, err = d.writeRest(ctx, s, found, h, sqlb.SQL{})
		}
		if err != nil {
			return err
		}
		left, err := d.swap(ctx, s, []delta.File{h.file}, written)
		if err != nil {
			return err
		}
		if want := h.file.Rows() - h.count; left != want {
			return fmt.Errorf("%s: a file that should keep %d rows gave %d; run ingest verify", d.lake.store.Locate(d.root), want, left)
		}
	}
	return nil
}

func (d *Draft) writeRest(ctx context.Context, s *Session, found *Found, h hit, among sqlb.SQL) ([]engine.File, error) {
	rest, err := found.part(ctx, s, h, false, among)
	if err != nil {
		return nil, err
	}
	return d.writeInOrder(ctx, s, rest)
}

// patched writes a file without its found rows by copying the row groups that have none. It gives nil where that is not worth it,
// or cannot be done.
func (d *Draft) patched(ctx context.Context, s *Session, found *Found, h hit) ([]engine.File, error) {
	if isForeign(h.file) || isMarked(h.file) || s.Dialect() != sqlb.DuckDB {
		return nil, nil
	}
	paths, err := d.Paths(ctx, s, []delta.File{h.file})
	if err != nil {
		return nil, err
	}
	patch, err := delta.PatchOf(paths[0], h.low-h.first, h.high-h.first)
	if err != nil || 2*(patch.End-patch.First) > h.file.Rows() {
		return nil, err
	}
	written, err := d.writeRest(ctx, s, found, h, placedFrom(h.first+patch.First, h.first+patch.End-1))
	if err != nil {
		return nil, err
	}
	var inserted []string
	for _, file := range written {
		inserted = append(inserted, file.Path)
	}
	dir, err := s.TempDir()
	if err != nil {
		return nil, err
	}
	whole := engine.File{Path: filepath.Join(dir, "patched.parquet")}
	if err = patch.Apply(ctx, whole.Path, inserted...); errors.Is(err, delta.ErrOtherColumns) {
		return nil, nil
	}
	return []engine.File{whole}, err
}

// DeleteWhere removes the rows for which a condition is TRUE, and returns how many that was.
func (d *Draft) DeleteWhere(ctx context.Context, s *Session, condition sqlb.SQL) (int64, error) {
	found, err := d.Find(ctx, s, condition)
	if err != nil {
		return 0, err
	}
	return found.Count, d.Delete(ctx, s, found)
}
