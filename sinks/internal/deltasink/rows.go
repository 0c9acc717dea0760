package deltasink

import (
	"context"
	"crypto/rand"
	"fmt"
	"net/url"
	"os"
	"slices"
	"strings"

	"ingest/internal/connector/delivery"
	"ingest/internal/engine"
	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/lake/delta"
	"ingest/internal/lake/storage"
)

var (
	fileIndex = sqlb.Ident(fileColumn)
	deleted   = sqlb.Ident(delivery.Deleted)
)

const fileColumn = "__ingest_file"

// change writes the batch's rows, and again the files that hold rows which it replaces or deletes.
func (c *commit) change(ctx context.Context, scratch string) error {
	rewrite, err := c.evolve(ctx)
	if err != nil {
		return err
	}
	// sent are the batch's columns, in the table's types.
	sent := c.columns.Where(func(f schema.Field) bool { return c.rows.Columns.Has(f.Name) })
	incoming := func(where sqlb.SQL, as schema.Schema) sqlb.SQL {
		return sqlb.Conform(sqlb.F("SELECT * FROM ($1) AS batch WHERE $2", c.rows.Query, where), c.rows.Columns, as)
	}
	// gone holds what identifies the stored rows that must go.
	by, gone := sent, incoming(deleted, sent)
	keyed := c.batch.Changes && len(c.batch.Keys) > 0
	if keyed {
		by = sent.Where(func(f schema.Field) bool {
			return schema.HasName(c.batch.Keys, f.Name)
		})
		gone = incoming(sqlb.F("TRUE"), by)
	}
	touched := c.live
	if !rewrite {
		if touched, err = c.holding(ctx, gone, by); err != nil {
			return err
		}
	}
	old, err := c.conformed(ctx, touched)
	if err != nil {
		return err
	}
	m := merge{columns: c.columns, by: by, keyed: keyed, old: old, gone: gone, added: incoming(sqlb.F("NOT $1", deleted), c.columns)}
	if !keyed {
		err = c.checkFound(ctx, m.unmatched())
	} else if len(sent) < len(c.columns) {
		m.added = c.keepingOtherColumns(m.added, old, by)
	}
	if err != nil {
		return err
	}
	if err := c.checkRequired(ctx, m.added); err != nil {
		return err
	}
	return c.writeMerge(ctx, m, touched, scratch)
}

// writeMerge writes the files that take the place of some others.
func (c *commit) writeMerge(ctx context.Context, m merge, touched []delta.File, scratch string) (err error) {
	hasFeed := c.hasFeed()
	if i := slices.IndexFunc(feedColumns, c.columns.Has); hasFeed && i >= 0 {
		return fmt.Errorf("its change data feed is on, which reserves the column name %s; rename it with AS in the sink's columns",
			feedColumns[i])
	}
	rows := m.added
	if len(touched) > 0 {
		rows = sqlb.UnionAll(m.kept(), m.added)
	}
	c.removed = append(c.removed, touched...)
	c.added, err = c.write(ctx, rows, c.columns, "", scratch)
	// Where whole files come or go, readers take the changes from those.
	if err != nil || !hasFeed || len(touched) == 0 {
		return err
	}
	if scratch, err = os.MkdirTemp(scratch, "feed-"); err != nil {
		return err
	}
	withType := append(slices.Clone(c.columns), schema.Field{Name: delta.ChangeType, Type: schema.Of(schema.String)})
	c.feed, err = c.write(ctx, m.changes(), withType, "_change_data/", scratch)
	c.sameRows = len(c.feed) == 0
	return err
}

var feedColumns = []string{delta.ChangeType, delta.CommitVersion, "_commit_timestamp"}

func (c *commit) hasFeed() bool {
	protocol := c.base.Protocol
	supported := protocol.MinWriterVersion == 4 || slices.Contains(protocol.WriterFeatures, "changeDataFeed")
	return supported && strings.EqualFold(c.metadata.Configuration[delta.ChangeFeedKey], "true")
}

// checkFound refuses a batch without keys that deletes rows which match none in the table.
func (c *commit) checkFound(ctx context.Context, unmatched sqlb.SQL) error {
	rows, err := engine.Count(ctx, c.rows.Session, unmatched)
	if rows > 0 {
		return delivery.NotFound(c.config, rows)
	}
	return err
}

func same(columns schema.Schema) sqlb.SQL {
	return sqlb.And(sqlb.Each(columns, func(f schema.Field) sqlb.SQL {
		return sqlb.Same(sqlb.F("t.$1", sqlb.Ident(f.Name)), sqlb.F("s.$1", sqlb.Ident(f.Name)))
	})...)
}

// keepingOtherColumns gives an updated row the values that it had in the columns that the sink does not send.
func (c *commit) keepingOtherColumns(added, old sqlb.SQL, keys schema.Schema) sqlb.SQL {
	return sqlb.F("SELECT $1 FROM ($2) AS s LEFT JOIN ($3) AS t ON $4", sqlb.List(sqlb.Each(c.columns, func(f schema.Field) sqlb.SQL {
		if c.rows.Columns.Has(f.Name) {
			return sqlb.F("s.$1", sqlb.Ident(f.Name))
		}
		return sqlb.F("t.$1", sqlb.Ident(f.Name))
	})...), added, old, same(keys))
}

// holding returns the files that have a row which matches one of some others.
func (c *commit) holding(ctx context.Context, others sqlb.SQL, by schema.Schema) (files []delta.File, err error) {
	if len(c.live) == 0 {
		return nil, nil
	}
	if n, err := engine.Count(ctx, c.rows.Session, sqlb.F("SELECT 1 FROM ($1) AS others LIMIT 1", others)); err != nil || n == 0 {
		return nil, err
	}
	stored, err := c.conformed(ctx, c.live)
	if err != nil {
		return nil, err
	}
	matching := sqlb.F("SELECT DISTINCT $1 FROM ($2) AS t SEMI JOIN ($3) AS s ON $4", fileIndex, stored, others, same(by))
	found, err := c.rows.Session.Rows(ctx, matching)
	for _, row := range found {
		files = append(files, c.live[row.Int(0)])
	}
	return files, err
}

// conformed is scan, with the table's new columns.
func (c *commit) conformed(ctx context.Context, files []delta.File) (sqlb.SQL, error) {
	index := schema.Schema{{Name: fileColumn, Type: schema.Of(schema.Int64)}}
	stored, err := c.scan(ctx, files)
	return sqlb.Conform(stored, slices.Concat(c.stored, index), slices.Concat(c.columns, index)), err
}

// scan reads some of the table's files, with the position of each row's file among them.
func (c *commit) scan(ctx context.Context, files []delta.File) (sqlb.SQL, error) {
	isPartition := func(f schema.Field) bool { return slices.Contains(c.metadata.PartitionColumns, f.Name) }
	scan := engine.Scan{Columns: c.stored, FileIndex: fileColumn}
	if len(files) == 0 {
		return c.rows.Session.Scan(ctx, scan)
	}
	for _, file := range files {
		if strings.Contains(file.Path, ":/") {
			return sqlb.SQL{}, fmt.Errorf("its file %s is outside its folder, as in a shallow clone", file.Path)
		}
		path, release, err := c.Store.Local(ctx, file.Key())
		if err != nil {
			return sqlb.SQL{}, err
		}
		scan.Files, c.releases = append(scan.Files, engine.ScanFile{Path: path}), append(c.releases, release)
	}
	// Other writers keep a partition's values in the log alone.
	scan.Columns = c.stored.Where(func(f schema.Field) bool { return !isPartition(f) })
	selected := []sqlb.SQL{sqlb.F("*")}
	for _, f := range c.stored.Where(isPartition) {
		values := sqlb.Each(files, func(file delta.File) sqlb.SQL {
			if value := file.PartitionValues[f.Name]; value != nil && *value != "" {
				return sqlb.String(*value)
			}
			return sqlb.Null(schema.Of(schema.String))
		})
		selected = append(selected, sqlb.As(sqlb.Cast(sqlb.F("$1[$2 + 1]", sqlb.Array(values...), fileIndex), f.Type.Stored()), f.Name))
	}
	rows, err := c.rows.Session.Scan(ctx, scan)
	return sqlb.F("SELECT $1 FROM ($2) AS scanned", sqlb.List(selected...), rows), err
}

// write stores rows as files beneath a folder of the table.
func (c *commit) write(ctx context.Context, rows sqlb.SQL, columns schema.Schema, within, scratch string) (files []delta.File, err error) {
	out := engine.Output{Dir: scratch, Columns: columns, PartitionBy: c.metadata.PartitionColumns}
	written, err := c.rows.Session.Write(ctx, rows, out)
	if err != nil {
		return nil, err
	}
	if err := out.ReadLongValues(ctx, c.rows.Session, written); err != nil {
		return nil, err
	}
	for _, local := range written {
		file, err := delta.Describe(local.Path, columns)
		if err != nil {
			return nil, err
		}
		if file.Rows() == 0 {
			continue
		}
		folder, err := c.placeInPartition(&file, local)
		if err != nil {
			return nil, err
		}
		key := within + folder + c.Name(c.batch) + "-" + strings.ToLower(rand.Text()[:12]) + ".parquet"
		if err := c.Store.Import(ctx, local.Path, key); err != nil {
			return nil, err
		}
		file.Path = delta.EncodePath(key)
		files = append(files, file)
	}
	return files, nil
}

func (c *commit) placeInPartition(file *delta.File, local engine.File) (folder string, err error) {
	file.PartitionValues = map[string]*string{}
	for i, column := range c.metadata.PartitionColumns {
		value, name := local.Partition[i], "__HIVE_DEFAULT_PARTITION__"
		file.PartitionValues[column] = nil
		if value.Valid && value.String == "" {
			return "", fmt.Errorf("the partition column %s has empty text, which Delta would turn into NULL; "+
				"use nullif(%[1]s, '') in the sink's columns", column)
		} else if value.Valid { // readers take the value from the log, so the folder's name may be cut short
			file.PartitionValues[column], name = &value.String, fmt.Sprintf("%.20s", value.String)
		}
		folder += storage.PlainFolder(url.PathEscape(column)+"="+url.PathEscape(name)) + "/"
	}
	return folder, nil
}
