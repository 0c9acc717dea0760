package lake

import (
	"context"
	"maps"
	"slices"

	"ingest/internal/delta"
	"ingest/internal/sqlb"
)

// Retract takes back single rows. For each row of a query it deletes the table's last one that meets a condition
// and is equal in some columns, and it returns how many it found. The deletion is a Delta commit of its own with a
// change feed, so that readers take neither the rows' neighbours nor what the batch appends next for changed.
func (d *Draft) Retract(ctx context.Context, s *Session, rows sqlb.SQL, columns []string, condition sqlb.SQL) (int64, error) {
	const place, index = "__ingest_place", "__ingest_file"
	files := d.Files()
	if len(files) == 0 {
		return 0, nil
	}
	stored, err := d.QueryFiles(ctx, s, files, Read{Ordinal: place, FileIndex: index})
	if err != nil {
		return 0, err
	}
	kinds, err := s.Stage(ctx, sqlb.F("SELECT $1, count(*) AS __ingest_copies FROM ($2) AS retracted GROUP BY $1", sqlb.Idents(columns...), rows))
	if err != nil {
		return 0, err
	}
	values := sqlb.List(sqlb.Each(columns, func(name string) sqlb.SQL { return sqlb.F("a.$1", sqlb.Ident(name)) })...)
	equal := sqlb.Each(columns, func(name string) sqlb.SQL {
		return sqlb.Same(sqlb.F("a.$1", sqlb.Ident(name)), sqlb.F("b.$1", sqlb.Ident(name)))
	})
	found, err := s.Rows(ctx, sqlb.F(`SELECT $1, $2 FROM (
		SELECT $1, $2, __ingest_copies, row_number() OVER (PARTITION BY $3 ORDER BY $2 DESC) AS __ingest_copy
		FROM (SELECT * FROM ($4) AS stored WHERE $5) AS a JOIN ($6) AS b ON $7
	) AS copies WHERE __ingest_copy <= __ingest_copies`,
		sqlb.Ident(index), sqlb.Ident(place), values, stored, condition, kinds, sqlb.And(equal...)))
	if err != nil || len(found) == 0 {
		return 0, err
	}
	places := map[int64][]sqlb.SQL{}
	for _, row := range found {
		places[row.Int(0)] = append(places[row.Int(0)], sqlb.Int(row.Int(1)))
	}
	all := slices.Concat(d.Schema, d.Hidden)
	d.seal(true)
	for _, i := range slices.Sorted(maps.Keys(places)) {
		file, err := d.QueryFiles(ctx, s, files[i:i+1], Read{Hidden: true, Ordinal: place, First: RowsIn(files[:i])})
		if err != nil {
			return 0, err
		}
		isGone := sqlb.F("$1 IN ($2)", sqlb.Ident(place), sqlb.List(places[i]...))
		gone := sqlb.F("SELECT $1, $2 FROM ($3) AS stored WHERE $4",
			sqlb.Idents(all.Names()...), sqlb.As(sqlb.String(delta.Delete), delta.ChangeType), file, isGone)
		if err := d.RecordChanges(ctx, s, gone, all); err != nil {
			return 0, err
		}
		// An engine may make a join of a long list, which keeps no order.
		kept := sqlb.F("SELECT $1 FROM ($2) AS stored WHERE NOT $3 ORDER BY $4", sqlb.Idents(all.Names()...), file, isGone, sqlb.Ident(place))
		if _, err := d.replace(ctx, s, files[i:i+1], kept); err != nil {
			return 0, err
		}
	}
	d.ChangeFeed = true
	d.seal(true)
	return int64(len(found)), nil
}
