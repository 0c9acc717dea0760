package lake

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"ingest/internal/engine"
	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/lake/delta"
)

// hiddenKey is the Delta setting that lists the hidden columns.
const hiddenKey = "ingest.hiddenColumns"

// Table is a Delta table at one version.
type Table struct {
	// Version is -1 for a table that does not exist yet.
	Version int64
	Schema  schema.Schema
	// Hidden are columns that the files hold but the Delta schema does not name, so no other reader sees them.
	Hidden      schema.Schema
	PartitionBy []string
	Comment     string

	lake          *Lake
	root          string
	files         map[string]delta.File
	withholdsRows bool
	sieve         *engine.Sieve // see Sifted
}

func (l *Lake) newTable(root string, snapshot *delta.Snapshot) (*Table, error) {
	columns, hidden, err := columnsOf(snapshot.Metadata)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", l.store.Locate(root), err)
	}
	return &Table{
		Version: snapshot.Version, Schema: columns, Hidden: hidden, PartitionBy: snapshot.Metadata.PartitionColumns,
		Comment: snapshot.Metadata.Description, lake: l, root: root, files: snapshot.Files,
	}, nil
}

func columnsOf(metadata delta.Metadata) (columns, hidden schema.Schema, err error) {
	if columns, err = metadata.Schema(); err != nil || metadata.Configuration[hiddenKey] == "" {
		return columns, nil, err
	}
	parsed, err := schema.Parse(metadata.Configuration[hiddenKey])
	return columns, parsed.Fields, err
}

// Load reads a table from its Delta log alone, at a version or delta.Latest. Flows use a Head instead.
func (l *Lake) Load(ctx context.Context, name Name, version int64) (*Table, error) {
	if err := name.check(); err != nil {
		return nil, err
	}
	return l.holder(ctx, name).load(ctx, name.root(), version)
}

// LoadAsOf reads a table as it was at a time.
func (l *Lake) LoadAsOf(ctx context.Context, name Name, at time.Time) (*Table, error) {
	version, err := l.holder(ctx, name).log(name.root()).VersionAt(ctx, at)
	if err != nil {
		return nil, err
	}
	if version < 0 {
		return nil, fmt.Errorf("%s has no version as old as %s", name, at.UTC().Format(time.RFC3339Nano))
	}
	return l.Load(ctx, name, version)
}

func (l *Lake) load(ctx context.Context, root string, version int64) (*Table, error) {
	snapshot, err := l.log(root).Snapshot(ctx, version)
	if err != nil {
		return nil, err
	}
	if err := snapshot.CheckReadable(); err != nil {
		return nil, fmt.Errorf("%s: %w", l.store.Locate(root), err)
	}
	return l.newTable(root, snapshot)
}

// Exists reports whether the table has columns.
func (t *Table) Exists() bool { return len(t.Schema) > 0 }

// Files returns the data files, in the order in which their rows arrived.
func (t *Table) Files() []delta.File { return inArrivalOrder(slices.Collect(maps.Values(t.files))) }

// A file's name starts with its batch and its place in it; a rewritten file keeps that start.
func inArrivalOrder(files []delta.File) []delta.File {
	slices.SortFunc(files, func(a, b delta.File) int {
		return cmp.Or(cmp.Compare(path.Base(a.Path), path.Base(b.Path)), cmp.Compare(a.Path, b.Path))
	})
	return files
}

// Rows returns how many rows the table has.
func (t *Table) Rows() int64 { return RowsIn(slices.Collect(maps.Values(t.files))) }

// RowsIn returns how many rows some files have.
func RowsIn(files []delta.File) (rows int64) {
	for _, file := range files {
		rows += file.Rows()
	}
	return rows
}

// Read says which columns a query gives beside the table's own.
type Read struct {
	Hidden bool
	// Ordinal, if set, names a BIGINT column that numbers the rows from First, in their order of arrival.
	// With Hidden or FileIndex, which are for changing files, it goes by where they lie in the files.
	Ordinal string
	First   int64
	// FileIndex, if set, names a BIGINT column with the position of the row's file among those read.
	FileIndex string
	// AnyOrder is for a reader that does not need the rows in their order of arrival.
	AnyOrder bool
}

// Query returns a SELECT of all rows, in any order, with the columns that users see.
func (t *Table) Query(ctx context.Context, s *Session) (sqlb.SQL, error) {
	return t.QueryFiles(ctx, s, t.Files(), Read{AnyOrder: true})
}

// QueryFiles returns a SELECT of the rows of some of the table's files.
func (t *Table) QueryFiles(ctx context.Context, s *Session, files []delta.File, read Read) (sqlb.SQL, error) {
	if t.withholdsRows {
		return sqlb.SQL{}, ErrIncomplete
	}
	columns := t.Schema
	if read.Hidden {
		columns = slices.Concat(columns, t.Hidden)
	}
	return t.scan(ctx, s, files, columns, read)
}

// Paths returns where some of the table's files are on this machine, until the session closes.
func (t *Table) Paths(ctx context.Context, s *Session, files []delta.File) ([]string, error) {
	defer t.prefetch(ctx, files)()
	paths := make([]string, len(files))
	for i, file := range files {
		var err error
		if paths[i], err = s.local(ctx, t.lake, t.root+"/"+file.Key()); err != nil {
			return nil, err
		}
	}
	return paths, nil
}

func (t *Table) scan(ctx context.Context, s *Session, files []delta.File, columns schema.Schema, read Read) (sqlb.SQL, error) {
	if read.Ordinal != "" && !read.Hidden && read.FileIndex == "" && slices.ContainsFunc(files, hasPlaces) {
		return t.scanByPlace(ctx, s, files, columns, read)
	}
	return t.scanFiles(ctx, s, files, columns, read)
}

func (t *Table) scanFiles(ctx context.Context, s *Session, files []delta.File, columns schema.Schema, read Read) (sqlb.SQL, error) {
	if slices.ContainsFunc(files, isMarked) {
		return t.scanMarked(ctx, s, files, columns, read)
	}
	firsts := make([]int64, len(files))
	for i, file := range files {
		firsts[i], read.First = read.First, read.First+file.Rows()
	}
	scan := engine.Scan{Columns: columns, Ordinal: read.Ordinal, FileIndex: read.FileIndex, AnyOrder: read.AnyOrder}
	return t.scanFrom(ctx, s, scan, files, func(i int) int64 { return firsts[i] })
}

// scanFrom completes a scan with its files. first gives the ordinal of each one's first row.
func (t *Table) scanFrom(ctx context.Context, s *Session, scan engine.Scan, files []delta.File, first func(int) int64) (sqlb.SQL, error) {
	paths, err := t.Paths(ctx, s, files)
	if err != nil {
		return sqlb.SQL{}, err
	}
	for i, path := range paths {
		scan.Files = append(scan.Files, engine.ScanFile{Path: path, First: first(i)})
	}
	if len(t.PartitionBy) > 0 && slices.ContainsFunc(files, isForeign) {
		return t.scanWithPartitions(ctx, s, scan, files)
	}
	scan.Sieve = t.sieve
	return s.Scan(ctx, scan)
}

// isForeign reports whether another tool wrote a file. Such a file does not hold the partition columns.
func isForeign(file delta.File) bool { return !strings.Contains(path.Base(file.Key()), "~") }

// scanWithPartitions takes the partition values of other tools' files from the log.
func (t *Table) scanWithPartitions(ctx context.Context, s *Session, scan engine.Scan, files []delta.File) (sqlb.SQL, error) {
	output := scan.Output()
	scan.FileIndex = cmp.Or(scan.FileIndex, "__ingest_file")
	rows, err := s.Scan(ctx, scan)
	columns := sqlb.Each(output, func(f schema.Field) sqlb.SQL {
		var cases []sqlb.SQL
		for i, file := range files {
			if value := file.PartitionValues[f.Name]; isForeign(file) && value != nil && *value != "" {
				cases = append(cases, sqlb.F("WHEN $1 THEN $2", sqlb.Int(i), sqlb.Cast(sqlb.String(*value), f.Type.Stored())))
			}
		}
		if len(cases) == 0 {
			return sqlb.Ident(f.Name)
		}
		return sqlb.As(sqlb.F("CASE $1 $2 ELSE $3 END", sqlb.Ident(scan.FileIndex), sqlb.Join(" ", cases...), sqlb.Ident(f.Name)), f.Name)
	})
	return sqlb.F("SELECT $1 FROM ($2) AS scanned", sqlb.List(columns...), rows), err
}
