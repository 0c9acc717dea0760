package engine

import (
	"context"
	"database/sql"
	"encoding/hex"
	"io/fs"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
)

// Engines escape partition folders each in their own way, and confuse NULL with 'NULL'.
// So they partition by helper columns that hold "n" for NULL, or "v" and the value in hex.
// A value that is too long for a folder's name is "h" and its hash, and is read back from the file.
const partitionPrefix = "__ingest_partition"

const longestInName = 64 // bytes

// PartitionKeys names the helper columns that Storable adds.
func (o Output) PartitionKeys() []string {
	keys := make([]string, len(o.PartitionBy))
	for i := range keys {
		keys[i] = partitionPrefix + strconv.Itoa(i)
	}
	return keys
}

// Storable casts a query's columns to the types that Delta stores, and adds the PartitionKeys.
func (o Output) Storable(query sqlb.SQL) sqlb.SQL {
	stored := func(f schema.Field) sqlb.SQL { return sqlb.Cast(sqlb.Ident(f.Name), f.Type.Stored()) }
	columns := sqlb.Each(o.Columns, func(f schema.Field) sqlb.SQL { return sqlb.As(stored(f), f.Name) })
	for i, key := range o.PartitionKeys() {
		f, _ := o.Columns.Find(o.PartitionBy[i])
		text := sqlb.Text(stored(f))
		if f.Type.Kind == schema.Timestamp {
			text = sqlb.Either("strftime($1, '%Y-%m-%d %H:%M:%S.%f')", "date_format($1, 'yyyy-MM-dd HH:mm:ss.SSSSSS')", stored(f))
		}
		name := sqlb.Either("CASE WHEN strlen($1) > $2 THEN 'h' || sha256($1) ELSE 'v' || hex($1) END",
			"CASE WHEN octet_length($1) > $2 THEN 'h' || sha2($1, 256) ELSE 'v' || hex($1) END", text, sqlb.Int(longestInName))
		columns = append(columns, sqlb.As(sqlb.F("coalesce($1, 'n')", name), key))
	}
	return sqlb.F("SELECT $1 FROM ($2) AS stored", sqlb.List(columns...), query)
}

// Collect lists the files that an engine wrote into Dir, in name order.
func (o Output) Collect() ([]File, error) {
	var files []File
	err := filepath.WalkDir(o.Dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() || filepath.Ext(path) != ".parquet" {
			return err
		}
		file := File{Path: path}
		for folder := range strings.SplitSeq(filepath.Dir(path[len(o.Dir):]), string(filepath.Separator)) {
			if _, value, isPartition := strings.Cut(folder, "="); isPartition {
				text, err := hex.DecodeString(value[1:])
				if err != nil {
					return err
				}
				if value[0] == 'h' {
					file.hashed = append(file.hashed, len(file.Partition))
				}
				file.Partition = append(file.Partition, sql.NullString{String: string(text), Valid: value[0] == 'v'})
			}
		}
		files = append(files, file)
		return nil
	})
	return files, err
}

// ReadLongValues fills in the partition values that the files' folders could not write. Only text is that long.
func (o Output) ReadLongValues(ctx context.Context, s Session, files []File) error {
	const index = schema.HelperPrefix + "file"
	for i, name := range o.PartitionBy {
		column, _ := o.Columns.Find(name)
		scan := Scan{Columns: schema.Schema{column}, FileIndex: index, AnyOrder: true}
		var lacking []File
		for _, file := range files {
			if slices.Contains(file.hashed, i) {
				scan.Files, lacking = append(scan.Files, ScanFile{Path: file.Path}), append(lacking, file)
			}
		}
		if len(lacking) == 0 {
			continue
		}
		rows, err := s.Scan(ctx, scan)
		if err != nil {
			return err
		}
		values, err := s.Rows(ctx, sqlb.F("SELECT DISTINCT $1 FROM ($2) AS written", sqlb.Idents(index, column.Name), rows))
		if err != nil {
			return err
		}
		for _, row := range values {
			lacking[row.Int(0)].Partition[i] = row[1]
		}
	}
	return nil
}
