package deltasink

import (
	"context"
	"crypto/rand"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"ingest/internal/connector/delivery"
	"ingest/internal/engine"
	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/lake/delta"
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
			return slices.ContainsFunc(c.batch.Keys, func(key string) bool { return strings.EqualFold(key, f.Name) })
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
	added, all := incoming(sqlb.F("NOT $1", deleted), c.columns), sqlb.Idents(c.columns.Names()...)
	kept := sqlb.F("SELECT $1 FROM ($2) AS t ANTI JOIN ($3) AS s ON $4", all, old, gone, same(by))
	switch {
	case !keyed:
		numbered := func(rows sqlb.SQL) sqlb.SQL {
			return sqlb.F("SELECT *, row_number() OVER (PARTITION BY $1) AS __ingest_copy FROM ($2) AS copies", sqlb.Idents(by.Names()...), rows)
		}
		const unmatched = "SELECT $1 FROM ($2) AS t ANTI JOIN ($3) AS s ON $4 AND t.__ingest_copy = s.__ingest_copy"
		kept = sqlb.F(unmatched, all, numbered(old), numbered(gone), same(by))
		if err := c.checkFound(ctx, sqlb.F(unmatched, sqlb.Int(1), numbered(gone), numbered(old), same(by))); err != nil {
			return err
		}
	case len(sent) < len(c.columns):
		added = c.keepingOtherColumns(added, old, by)
	}
	if err := c.checkRequired(ctx, added); err != nil {
		return err
	}
	c.removed = append(c.removed, touched...)
	if len(touched) > 0 {
		added = sqlb.UnionAll(kept, added)
	}
	return c.write(ctx, added, scratch)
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
	found, err := c.rows.Session.Rows(ctx, sqlb.F("SELECT DISTINCT $1 FROM ($2) AS t SEMI JOIN ($3) AS s ON $4", fileIndex, stored, others, same(by)))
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

func (c *commit) write(ctx context.Context, rows sqlb.SQL, scratch string) error {
	out := engine.Output{Dir: scratch, Columns: c.columns, PartitionBy: c.metadata.PartitionColumns}
	written, err := c.rows.Session.Write(ctx, rows, out)
	if err != nil {
		return err
	}
	if err := out.ReadLongValues(ctx, c.rows.Session, written); err != nil {
		return err
	}
	for _, local := range written {
		file, err := delta.Describe(local.Path, c.columns)
		if err != nil {
			return err
		}
		folder, err := c.placeInPartition(&file, local)
		if err != nil {
			return err
		}
		key := folder + c.Name(c.batch) + "-" + strings.ToLower(rand.Text()[:12]) + ".parquet"
		if err := c.Store.Import(ctx, local.Path, key); err != nil {
			return err
		}
		file.Path, file.DataChange = delta.EncodePath(key), true
		c.added = append(c.added, file)
	}
	return nil
}

func (c *commit) placeInPartition(file *delta.File, local engine.File) (folder string, err error) {
	file.PartitionValues = map[string]*string{}
	for i, column := range c.metadata.PartitionColumns {
		value, spelled := local.Partition[i], "__HIVE_DEFAULT_PARTITION__"
		file.PartitionValues[column] = nil
		if value.Valid && value.String == "" {
			return "", fmt.Errorf("the partition column %s has empty text, which Delta would turn into NULL; use nullif(%[1]s, '') in the sink's columns", column)
		} else if value.Valid { // readers take the value from the log, so the folder's name may be cut short
			file.PartitionValues[column], spelled = &value.String, fmt.Sprintf("%.20s", value.String)
		}
		folder += url.PathEscape(column) + "=" + url.PathEscape(spelled) + "/"
	}
	return folder, nil
}
