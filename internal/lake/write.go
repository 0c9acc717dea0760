package lake

import (
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"net/url"
	"path"
	"slices"
	"strings"

	"ingest/internal/engine"
	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/lake/delta"
	"ingest/internal/lake/storage"
)

// Layout says how Append lays rows out in files.
type Layout struct {
	// Ordered keeps the query's order as the rows' arrival order.
	Ordered bool
	// Places, if set, names a column of the query that gives the order of arrival instead, also among the table's other rows.
	Places string
	// OrderLost records that the rows had an order of arrival, and that it is not kept.
	OrderLost bool
	// ClusterBy sorts the rows, so that statistics let readers skip more.
	ClusterBy []string
	// Small is for a table whose rows will change: see engine.Output.
	Small bool
	// Rows is about how many there are, if that is known: see engine.Output.
	Rows int64
	// From has the parts that the query reads: see engine.Output.
	From []engine.Part
	// Tags label the files. Compaction merges only files with equal tags.
	Tags map[string]string
}

// Append adds a query's rows, and returns the new files. The query has the given columns; they
// are matched by name to the draft's, hidden ones too, so call Evolve first.
func (d *Draft) Append(ctx context.Context, s *Session, query sqlb.SQL, columns schema.Schema, layout Layout) ([]delta.File, error) {
	add, err := d.Prepare(ctx, s, query, columns, layout)
	if err != nil {
		return nil, err
	}
	return add()
}

// Addition stores files that an engine has written, and returns them.
type Addition func() ([]delta.File, error)

// Prepare is the engine's part of Append. Unless the table HasPlaces, the next Prepare may run beside this one's Addition.
func (d *Draft) Prepare(ctx context.Context, s *Session, query sqlb.SQL, columns schema.Schema, layout Layout) (Addition, error) {
	query, tagOf, err := d.keepOrder(ctx, s, query, layout)
	if err != nil {
		return nil, err
	}
	if tagOf != nil && !layout.OrderLost {
		columns = append(slices.Clip(columns), Place)
	}
	stored := slices.Concat(d.Schema, d.Hidden)
	if !columns.Equal(stored) || layout.Places != "" {
		query = sqlb.Conform(query, columns, stored)
	}
	if err := d.checkColumns("cluster_by", layout.ClusterBy); err != nil {
		return nil, err
	}
	if len(layout.ClusterBy) > 0 {
		query, layout.Ordered = sqlb.F("SELECT * FROM ($1) AS clustered ORDER BY $2", query, sqlb.Idents(layout.ClusterBy...)), true
	}
	output := engine.Output{
		Columns: stored, Ordered: layout.Ordered, Small: layout.Small, Searched: d.DeletionVectors, Rows: layout.Rows, From: layout.From,
	}
	written, err := d.write(ctx, s, query, output)
	return func() ([]delta.File, error) {
		files, err := d.adopt(ctx, s, written, "", d.tx.nextName)
		var order string
		if tagOf != nil {
			order = tagOf(files)
		}
		for i := range files {
			maps.Copy(files[i].Tags, layout.Tags)
			if order != "" {
				files[i].Tags[orderTag] = order
			}
			d.files[files[i].Key()] = files[i]
		}
		return files, err
	}, err
}

// RecordChanges writes the batch's change data feed. The query has the given columns, and
// delta.ChangeType. A batch that records any of its changes must record all of them.
// It does nothing in a batch that creates or rebuilds the table, whose files say it all. rows is as in Layout.
func (d *Draft) RecordChanges(ctx context.Context, s *Session, query sqlb.SQL, columns schema.Schema, rows int64) error {
	if d.tx.reset || d.last.Version < 0 || d.Schema.Has(delta.ChangeType) {
		return nil
	}
	change := FeedColumns[:1]
	stored := slices.Concat(d.Schema, d.Hidden, change)
	query = sqlb.Conform(query, slices.Concat(columns, change), stored)
	written, err := d.write(ctx, s, query, engine.Output{Columns: stored, Rows: rows})
	if err != nil {
		return err
	}
	files, err := d.adopt(ctx, s, written, "_change_data/", d.tx.nextName)
	d.feed = append(d.feed, files...)
	return err
}

// replace swaps neighbouring files of one partition for a query's rows, which take their place in the order.
func (d *Draft) replace(ctx context.Context, s *Session, old []delta.File, query sqlb.SQL) (int64, error) {
	written, err := d.writeInOrder(ctx, s, query)
	if err != nil {
		return 0, err
	}
	return d.swap(ctx, s, old, written)
}

func (d *Draft) writeInOrder(ctx context.Context, s *Session, query sqlb.SQL) ([]engine.File, error) {
	dir, err := s.TempDir()
	if err != nil {
		return nil, err
	}
	stored := slices.Concat(d.Schema, d.Hidden)
	return s.Write(ctx, query, engine.Output{Dir: dir, Columns: stored, Ordered: true, Searched: d.DeletionVectors})
}

// swap is replace for rows that have been written.
func (d *Draft) swap(ctx context.Context, s *Session, old []delta.File, written []engine.File) (int64, error) {
	first := old[0]
	stem := path.Base(first.Key())
	if end := strings.LastIndexByte(stem, '~'); end >= 0 {
		stem = stem[:end]
	}
	next := 0
	name := func() string {
		// An engine that writes several files needs room for them before the next stem.
		next++
		if next > 1 {
			return fmt.Sprintf("%s~~%05d", stem, next)
		}
		return stem
	}
	unpartitioned := *d.Table
	unpartitioned.PartitionBy = nil
	files, err := unpartitioned.adopt(ctx, s, written, strings.TrimSuffix(first.Key(), path.Base(first.Key())), name)
	if err != nil {
		return 0, err
	}
	d.Remove(old...)
	for _, file := range files {
		file.PartitionValues = first.PartitionValues
		maps.Copy(file.Tags, labelsOf(first))
		if order := orderOf(old); order != "" {
			file.Tags[orderTag] = order
		}
		d.files[file.Key()] = file
	}
	return RowsIn(files), nil
}

func (tx *Tx) nextName() string {
	tx.written++
	return fmt.Sprintf("part-%012d-%07d", tx.base.Batch+1, tx.written)
}

func (t *Table) checkColumns(setting string, names []string) error {
	for _, name := range names {
		if !t.Schema.Has(name) {
			return fmt.Errorf("%s names %q, but the table's columns are %s", setting, name, strings.Join(t.Schema.Names(), ", "))
		}
	}
	return nil
}

// write has the engine write a query's rows, for adopt.
func (t *Table) write(ctx context.Context, s *Session, query sqlb.SQL, out engine.Output) ([]engine.File, error) {
	var err error
	if out.Dir, err = s.TempDir(); err != nil {
		return nil, err
	}
	out.PartitionBy = t.PartitionBy
	stop := storage.FlushAhead(out.Dir)
	written, err := s.Write(ctx, query, out)
	stop()
	if err != nil {
		return nil, err
	}
	return written, out.ReadLongValues(ctx, s, written)
}

// adopt moves files that have been written into the table's folder.
func (t *Table) adopt(ctx context.Context, s *Session, written []engine.File, folder string, stem func() string) ([]delta.File, error) {
	var files []delta.File
	for _, local := range written {
		file, err := delta.Describe(local.Path, t.Schema)
		if err != nil {
			return nil, err
		}
		if file.Rows() == 0 {
			continue
		}
		sum, err := checksumOf(local.Path)
		if err != nil {
			return nil, err
		}
		file.Tags = map[string]string{checksumTag: sum}
		key := folder + t.placeInPartition(s, &file, local) + stem() + "~" + strings.ToLower(rand.Text()[:12]) + ".parquet"
		if err := t.lake.store.Import(ctx, local.Path, t.root+"/"+key); err != nil {
			return nil, err
		}
		file.Path = delta.EncodePath(key)
		files = append(files, file)
	}
	return files, nil
}

// placeInPartition sets a file's partition values, and returns its folder.
func (t *Table) placeInPartition(s *Session, file *delta.File, local engine.File) (folder string) {
	file.PartitionValues = map[string]*string{}
	for i, column := range t.PartitionBy {
		value, encoded := local.Partition[i], "__HIVE_DEFAULT_PARTITION__"
		file.PartitionValues[column] = nil
		if value.String != "" {
			file.PartitionValues[column] = &value.String
			encoded = folderName(value.String)
		} else if value.Valid && s.Warn != nil {
			s.Warn(fmt.Sprintf("the partition column %s holds empty text, which other Delta readers see as NULL; "+
				"ingest keeps it. Use nullif(%s, '') in columns to make all agree", column, column))
		}
		folder += folderName(column) + "=" + encoded + "/"
	}
	return folder
}

// folderName encodes a partition's column or value. Folder names are limited, and readers take both from the log.
func folderName(text string) string {
	const longest = 120
	encoded := storage.PlainFolder(strings.ReplaceAll(url.QueryEscape(text), "+", "%20"))
	if len(encoded) > longest {
		return strings.ReplaceAll(encoded[:longest], "%", "_")
	}
	return encoded
}
