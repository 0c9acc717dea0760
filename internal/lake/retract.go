package lake

import (
	"context"
	"slices"

	"ingest/internal/engine"
	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/lake/delta"
)

// Rows leave a table in three ways. A delete is a change like any other. A retraction takes back rows that should
// never have been there, and readers undo what they made of them. An expiry is no change at all to a reader.

// retractionTag marks the change data of a retraction.
const retractionTag = "ingest.retraction"

// IsRetraction reports whether the commit took back rows that should never have been there.
func (s Step) IsRetraction() bool { return len(s.Feed) > 0 && s.Feed[0].Tags[retractionTag] != "" }

// AsRetraction makes a retraction of what a function changes and records. It is a Delta commit
// of its own, so that readers do not take what the batch does before or after for a part of it.
func (d *Draft) AsRetraction(change func() error) error {
	d.seal(true)
	if err := change(); err != nil {
		return err
	}
	for i := range d.feed {
		d.feed[i].Tags[retractionTag], d.ChangeFeed = "true", true
	}
	d.seal(true)
	return nil
}

// RetractFound takes back the rows that were found. Their neighbours are no change to a reader.
func (d *Draft) RetractFound(ctx context.Context, s *Session, found *Found) error {
	if found.Count == 0 {
		return nil
	}
	return d.AsRetraction(func() error {
		gone, err := found.Query(ctx, s)
		if err != nil {
			return err
		}
		gone = sqlb.Extend(gone, sqlb.As(sqlb.String(delta.Delete), delta.ChangeType))
		if err := d.RecordChanges(ctx, s, gone, slices.Concat(d.Schema, d.Hidden), found.Count); err != nil {
			return err
		}
		return d.Delete(ctx, s, found)
	})
}

// Retract takes back, for each row of a query, the table's last one that meets a condition and is equal in some columns.
// It returns how many it found.
func (d *Draft) Retract(ctx context.Context, s *Session, rows sqlb.SQL, columns []string, condition sqlb.SQL) (int64, error) {
	if d.Rows() == 0 {
		return 0, nil
	}
	compared := d.Schema.Where(func(f schema.Field) bool { return slices.Contains(columns, f.Name) })
	found, err := d.FindCopies(ctx, s, Copies{Rows: rows, Columns: compared, Among: condition})
	if err != nil {
		return 0, err
	}
	return found.Count, d.RetractFound(ctx, s, found)
}

// RetractWhere takes back the rows for which a condition is TRUE, and returns how many that was.
func (d *Draft) RetractWhere(ctx context.Context, s *Session, condition sqlb.SQL) (int64, error) {
	found, err := d.Find(ctx, s, condition)
	if err != nil {
		return 0, err
	}
	return found.Count, d.RetractFound(ctx, s, found)
}

// Expire removes the rows for which a condition is TRUE, unseen by flows that have read them. It returns how many that was.
func (d *Draft) Expire(ctx context.Context, s *Session, condition sqlb.SQL) (int64, error) {
	d.seal(true)
	expired, err := d.DeleteWhere(ctx, s, condition)
	d.seal(false)
	return expired, err
}

var (
	netOrder = schema.Field{Name: schema.HelperPrefix + "net_order", Type: schema.Of(schema.Int64)}
	netSign  = sqlb.Ident(schema.HelperPrefix + "sign")
)

// Net splits changes into the rows that a reader had and must give up, and those that are new to it. Both only add rows.
// A row that came and went within them is in neither. With insertsOnly, the reader has left out updates and plain deletes.
func (c *Changes) Net(ctx context.Context, s *Session, insertsOnly bool) (went, came *Changes, err error) {
	went, came = &Changes{Table: c.Table, areGone: true}, new(*c)
	last := len(c.Steps)
	for last > 0 && len(c.Steps[last-1].Removed) == 0 {
		last--
	}
	came.Steps = c.Steps[last:]
	if last == 0 {
		return went, came, nil
	}
	signed, err := c.signed(ctx, s, c.Steps[:last], insertsOnly)
	if err != nil {
		return nil, nil, err
	}
	count := func(rows sqlb.SQL) error {
		bySign := sqlb.F("count(CASE WHEN $1 < 0 THEN 1 END), count(CASE WHEN $1 > 0 THEN 1 END)", netSign)
		counts, err := engine.One(ctx, s, sqlb.Select(rows, bySign))
		if err == nil {
			went.netted, went.nettedRows = sqlb.Where(rows, sqlb.F("$1 < 0", netSign)), counts.Int(0)
			came.netted, came.nettedRows = sqlb.Where(rows, sqlb.F("$1 > 0", netSign)), counts.Int(1)
		}
		return err
	}
	if err := count(signed); err != nil || came.nettedRows == 0 {
		return went, came, err
	}
	if signed, err = s.Stage(ctx, cancelled(signed, c.Table.Schema)); err != nil {
		return nil, nil, err
	}
	return went, came, count(signed)
}

// signed selects the rows of some steps with netSign, which is 1 for one that came and -1 for one that went, and netOrder.
func (c *Changes) signed(ctx context.Context, s *Session, steps []Step, insertsOnly bool) (sqlb.SQL, error) {
	columns := append(slices.Clone(c.Table.Schema), netOrder)
	queries := []sqlb.SQL{sqlb.Extend(sqlb.Empty(columns), sqlb.F("0 AS $1", netSign))}
	read := Read{Ordinal: netOrder.Name, AnyOrder: true}
	add := func(sign sqlb.SQL, from source, feed bool) error {
		rows, err := c.query(ctx, s, []source{from}, read, feed)
		queries, read.First = append(queries, sqlb.Select(rows, sqlb.Idents(columns.Names()...), sign)), read.First+RowsIn(from.files)
		return err
	}
	for _, step := range steps {
		hasFeed := len(step.Feed) > 0 && len(step.Removed) > 0 && !c.Table.Schema.Has(delta.CommitVersion)
		var err error
		switch {
		case hasFeed:
			comes, goes := sqlb.OneOf(delta.ChangeType, delta.Insert, delta.UpdatePostimage), sqlb.F("TRUE")
			if insertsOnly {
				comes, goes = sqlb.OneOf(delta.ChangeType, delta.Insert), sqlb.F("FALSE")
			}
			if insertsOnly && step.IsRetraction() {
				goes = sqlb.OneOf(delta.ChangeType, delta.Delete)
			}
			err = add(sqlb.F("CASE WHEN $1 THEN 1 WHEN $2 THEN -1 ELSE 0 END", comes, goes), step.feed(), true)
		case len(step.Removed) == 0 || !insertsOnly:
			// The new copy of a row that was only rewritten comes first, so that the old one's going cancels it.
			err = add(sqlb.Int(1), source{files: step.Added, columns: step.after}, false)
			if err == nil && len(step.Removed) > 0 {
				err = add(sqlb.Int(-1), source{files: step.Removed, columns: step.before}, false)
			}
		}
		if err != nil {
			return sqlb.SQL{}, err
		}
	}
	return sqlb.UnionAll(queries...), nil
}

// cancelled leaves out each row that went, if an equal one came before it, together with the last such.
// The level counts a row's copies: one that came stays if the level never falls below its own.
func cancelled(signed sqlb.SQL, columns schema.Schema) sqlb.SQL {
	over := sqlb.F("PARTITION BY $1 ORDER BY $2 ROWS BETWEEN", sqlb.Idents(columns.Names()...), sqlb.Ident(netOrder.Name))
	levels := sqlb.Extend(signed, sqlb.F("sum($1) OVER ($2 UNBOUNDED PRECEDING AND CURRENT ROW) AS __ingest_level", netSign, over))
	lowest := sqlb.Extend(levels, sqlb.F("min(__ingest_level) OVER ($1 CURRENT ROW AND UNBOUNDED FOLLOWING) AS __ingest_later, "+
		"min(__ingest_level) OVER ($1 UNBOUNDED PRECEDING AND 1 PRECEDING) AS __ingest_earlier", over))
	return sqlb.Where(lowest,
		sqlb.F("$1 > 0 AND __ingest_later >= __ingest_level OR $1 < 0 AND __ingest_level < least(0, __ingest_earlier)", netSign))
}

// nettedInserts is Inserts for changes that Net has made.
func (c *Changes) nettedInserts(ctx context.Context, s *Session, read Read) (sqlb.SQL, error) {
	later, columns, order := *c, sqlb.Idents(c.Table.Schema.Names()...), sqlb.Ident(netOrder.Name)
	if c.areGone && read.Ordinal != "" {
		return sqlb.Select(c.netted, columns, sqlb.As(sqlb.F("$1 + $2", order, sqlb.Int(read.First)), read.Ordinal)), nil
	}
	later.nettedRows = 0
	rest, err := later.Inserts(ctx, s, Read{Ordinal: netOrder.Name, First: read.First + c.nettedRows, AnyOrder: true})
	number := sqlb.F("$1 + $2", sqlb.Cast(sqlb.F("row_number() OVER (ORDER BY $1)", order), netOrder.Type), sqlb.Int(read.First-1))
	rows := sqlb.UnionAll(sqlb.Select(c.netted, columns, sqlb.As(number, netOrder.Name)), rest)
	if read.Ordinal != "" {
		columns = sqlb.List(columns, sqlb.As(order, read.Ordinal))
	}
	return sqlb.F("$1 ORDER BY $2", sqlb.Select(rows, columns), order), err
}

// Unordered is Inserts in any order, and without their numbers, which spares changes that Net has made a sort.
func (c *Changes) Unordered(ctx context.Context, s *Session) (sqlb.SQL, error) {
	if c.nettedRows > 0 && len(c.Steps) == 0 {
		return sqlb.Select(c.netted, sqlb.Idents(c.Table.Schema.Names()...)), nil
	}
	return c.Inserts(ctx, s, Read{AnyOrder: true})
}
