package spark

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"ingest/internal/engine"
	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
)

// literally adds the options that keep Spark from taking folders for columns,
// and Hadoop from checksum files, which it cannot name where a path has a colon.
func literally(options map[string]string) map[string]string {
	all := map[string]string{
		"recursiveFileLookup": "true",
		"fs.file.impl":        "org.apache.hadoop.fs.RawLocalFileSystem", "fs.file.impl.disable.cache": "true",
	}
	maps.Copy(all, options)
	return all
}

// link is a file under a name that Spark cannot misread. It skips names that start with _ or a dot
// without a word, takes an extension for a compression, and a colon for a scheme.
type link struct {
	url  string
	size int64
}

const indexDigits = 8

var globEscapes = strings.NewReplacer(`\`, `\\`, "[", `\[`, "]", `\]`, "{", `\{`, "}", `\}`, "*", `\*`, "?", `\?`)

// link names files by their positions.
func (s *Session) link(paths []string) ([]link, error) {
	dir, err := s.tempDir()
	if err != nil {
		return nil, err
	}
	links := make([]link, len(paths))
	for i, path := range paths {
		info, err := os.Stat(path)
		if err != nil {
			return nil, err
		}
		target, err := filepath.Abs(path)
		if err != nil {
			return nil, err
		}
		name := filepath.Join(dir, fmt.Sprintf("%0*d", indexDigits, i))
		if err := os.Symlink(target, name); err != nil {
			return nil, err
		}
		links[i] = link{"file:" + globEscapes.Replace(name), info.Size()}
	}
	return links, nil
}

// source is files that are read in the same way.
type source struct {
	format  string
	options map[string]string
	columns schema.Schema
	links   []link
	// output returns the columns to give, for the rows of some of the files.
	output func(branch) []sqlb.SQL
}

// branch is some neighbouring files of a source.
type branch struct {
	first, count int
	// file is the position of a row's file, and metadata is Spark's hidden column.
	file, metadata sqlb.SQL
}

// choose returns the value for a row's file.
func (b branch) choose(valueFor func(file int) sqlb.SQL) sqlb.SQL {
	values := make([]sqlb.SQL, b.count)
	for i := range values {
		values[i] = valueFor(b.first + i)
	}
	if !slices.ContainsFunc(values, func(value sqlb.SQL) bool { return value != values[0] }) {
		return values[0]
	}
	return sqlb.F("$1[$2 - $3]", sqlb.Array(values...), b.file, sqlb.Int(b.first))
}

// Spark reads a list of files largest first, but the branches of a union, and the pieces of one
// file, in order. So each large file is a branch, and each run of small ones is a branch that one task
// reads and sorts. Where that would make too large a plan, all is one branch, sorted by a shuffle.
// Sorting costs as much as reading, so runs start small, and grow only to keep the plan within bounds.
type limits struct {
	taskBytes    int64
	mostBranches int
}

var plans = limits{taskBytes: 1 << 20, mostBranches: 128}

func runsOf(links []link, taskBytes int64) (runs [][]link) {
	for rest := links; len(rest) > 0; rest = rest[len(runs[len(runs)-1]):] {
		count, size := 1, rest[0].size
		for ; count < len(rest) && size+rest[count].size <= taskBytes; count++ {
			size += rest[count].size
		}
		runs = append(runs, rest[:count])
	}
	return runs
}

func (src source) branches() []planRelation {
	runs := runsOf(src.links, plans.taskBytes)
	for size := 4 * plans.taskBytes; len(runs) > plans.mostBranches && size <= 64*plans.taskBytes; size *= 4 {
		runs = runsOf(src.links, size)
	}
	if len(runs) > plans.mostBranches {
		return []planRelation{src.branch(0, src.links, true)}
	}
	var branches []planRelation
	first := 0
	for _, run := range runs {
		branches, first = append(branches, src.branch(first, run, false)), first+len(run)
	}
	return branches
}

// open returns some neighbouring files' rows, as they are in the files.
func (src source) open(first int, links []link) (planRelation, branch) {
	urls := make([]string, len(links))
	for i, l := range links {
		urls[i] = l.url
	}
	hidden := "_metadata"
	for src.columns.Has(hidden) {
		hidden = "_" + hidden
	}
	b := branch{first: first, count: len(links), file: sqlb.Int(first), metadata: sqlb.Ident(hidden)}
	if len(links) > 1 {
		b.file = sqlb.F("CAST($1.file_name AS INT)", b.metadata)
	}
	return filesRelation(src.format, src.columns, literally(src.options), urls), b
}

// unsorted reads files in Spark's own order, which for one file is the file's.
func (src source) unsorted(first int, links []link) planRelation {
	rows, b := src.open(first, links)
	return rows.Select(src.output(b)...)
}

func (src source) branch(first int, links []link, shuffled bool) planRelation {
	if len(links) == 1 {
		return src.unsorted(first, links)
	}
	rows, b := src.open(first, links)
	order := []sqlb.SQL{b.file, sqlb.F("$1.row_index", b.metadata)}
	if src.format != "parquet" {
		order = []sqlb.SQL{b.file, sqlb.F("$1.file_block_start", b.metadata), sqlb.F("monotonically_increasing_id()")}
	}
	output := src.output(b)
	names := make([]string, len(output)+len(order))
	for i := range names {
		names[i] = fmt.Sprint("c", i)
	}
	rows = rows.Select(slices.Concat(output, order)...).Rename(names...)
	if !shuffled {
		rows = rows.InOneTask()
	}
	columns := sqlb.Each(names, sqlb.Ident)
	return rows.Sort(shuffled, columns[len(output):]...).Select(columns[:len(output)]...)
}

// Scan implements engine.Session.
func (s *Session) Scan(ctx context.Context, scan engine.Scan) (sqlb.SQL, error) {
	if len(scan.Files) == 0 {
		return sqlb.Empty(scan.Output()), nil
	}
	src, err := s.scanSource(scan)
	if err != nil {
		return sqlb.SQL{}, err
	}
	// Each branch is planned and compiled anew in every statement. A few small files stay in order, which costs little.
	if scan.AnyOrder && len(runsOf(src.links, plans.taskBytes)) > 1 {
		return s.name(ctx, src.unsorted(0, src.links).Rename(scan.Output().Names()...))
	}
	return s.name(ctx, unionRelation(src.branches()).Rename(scan.Output().Names()...))
}

func (s *Session) scanSource(scan engine.Scan) (source, error) {
	paths := make([]string, len(scan.Files))
	for i, file := range scan.Files {
		paths[i] = file.Path
	}
	links, err := s.link(paths)
	if err != nil {
		return source{}, err
	}
	long := schema.Of(schema.Int64)
	src := source{format: "parquet", columns: schema.StructOf(scan.Columns...).Stored().Fields, links: links}
	src.output = func(b branch) []sqlb.SQL {
		output := sqlb.Each(scan.Columns, func(f schema.Field) sqlb.SQL { return sqlb.Untype(sqlb.Ident(f.Name), f.Type) })
		if scan.Ordinal != "" {
			first := b.choose(func(file int) sqlb.SQL { return sqlb.Cast(sqlb.Int(scan.Files[file].First), long) })
			output = append(output, sqlb.F("$1 + $2.row_index", first, b.metadata))
		}
		if scan.FileIndex != "" {
			output = append(output, sqlb.Cast(b.file, long))
		}
		return output
	}
	return src, nil
}
