package lake

import (
	"context"
	"maps"
	"slices"

	"ingest/internal/engine"
	"ingest/internal/engine/sqlb"
	"ingest/internal/lake/delta"
)

// retractionTag marks the change data of a commit that takes back rows which should never have been there.
const retractionTag = "ingest.retraction"

const retractPlace = "__ingest_place"

// Retract takes back single rows. For each row of a query it deletes the table's last one that meets a condition
// and is equal in some columns, and it returns how many it found. The deletion is a Delta commit of its own with a
// change feed, so that readers take neither the rows' neighbours nor what the batch appends next for changed.
func (d *Draft) Retract(ctx context.Context, s *Session, rows sqlb.SQL, columns []string, condition sqlb.SQL) (found int64, err error) {
	files := d.Files()
	if len(files) == 0 {
		return 0, nil
	}
	kinds, err := s.Stage(ctx, sqlb.F("SELECT $1, count(*) AS __ingest_copies FROM ($2) AS retracted GROUP BY $1",
		sqlb.Idents(columns...), rows))
	if err != nil {
		return 0, err
	}
	wanted, err := engine.One(ctx, s, sqlb.F("SELECT sum(__ingest_copies) FROM ($1) AS kinds", kinds))
	if err != nil {
		return 0, err
	}
	// The rows are nearly always among the last to have come.
	recent := files[max(len(files)-2, 0):]
	matches, err := d.lastCopies(ctx, s, recent, kinds, columns, condition)
	if err == nil && int64(len(matches)) < wanted.Int(0) && len(recent) < len(files) {
		recent = files
		matches, err = d.lastCopies(ctx, s, recent, kinds, columns, condition)
	}
	if err != nil || len(matches) == 0 {
		return 0, err
	}
	places := map[int64][]sqlb.SQL{}
	for _, row := range matches {
		places[row.Int(0)] = append(places[row.Int(0)], sqlb.Int(row.Int(1)))
	}
	d.seal(true)
	for _, i := range slices.Sorted(maps.Keys(places)) {
		if err := d.deleteAt(ctx, s, recent[i], RowsIn(recent[:i]), places[i]); err != nil {
			return 0, err
		}
	}
	for i := range d.feed {
		d.feed[i].Tags = map[string]string{retractionTag: "true"}
	}
	d.ChangeFeed = true
	d.seal(true)
	return int64(len(matches)), nil
}

// lastCopies returns the index of the file and the place among the files' rows of the last copies of each kind of row.
func (d *Draft) lastCopies(
	ctx context.Context, s *Session, files []delta.File, kinds sqlb.SQL, columns []string, condition sqlb.SQL,
) ([]engine.Row, error) {
	stored, err := d.QueryFiles(ctx, s, files, Read{Hidden: true, Ordinal: retractPlace, FileIndex: "__ingest_file"})
	if err != nil {
		return nil, err
	}
	value := func(name string) sqlb.SQL { return sqlb.F("a.$1", sqlb.Ident(name)) }
	equal := sqlb.Each(columns, func(name string) sqlb.SQL { return sqlb.Same(value(name), sqlb.F("b.$1", sqlb.Ident(name))) })
	place := sqlb.Ident(retractPlace)
	candidates := sqlb.F("SELECT * FROM ($1) AS stored WHERE $2", stored, condition)
	matches := sqlb.F("($1) AS a JOIN ($2) AS b ON $3", candidates, kinds, sqlb.And(equal...))
	fromLast := sqlb.F("row_number() OVER (PARTITION BY $1 ORDER BY $2 DESC)", sqlb.List(sqlb.Each(columns, value)...), place)
	copies := sqlb.F("SELECT __ingest_file, $1, __ingest_copies, $2 AS __ingest_copy FROM $3", place, fromLast, matches)
	return s.Rows(ctx, sqlb.F("SELECT __ingest_file, $1 FROM ($2) AS copies WHERE __ingest_copy <= __ingest_copies", place, copies))
}

// deleteAt rewrites a file, whose rows are numbered from first, without those at some places.
func (d *Draft) deleteAt(ctx context.Context, s *Session, file delta.File, first int64, places []sqlb.SQL) error {
	all, place := slices.Concat(d.Schema, d.Hidden), sqlb.Ident(retractPlace)
	rows, err := d.QueryFiles(ctx, s, []delta.File{file}, Read{Hidden: true, Ordinal: retractPlace, First: first})
	if err != nil {
		return err
	}
	names, isGone := sqlb.Idents(all.Names()...), sqlb.F("$1 IN ($2)", place, sqlb.List(places...))
	gone := sqlb.F("SELECT $1, $2 FROM ($3) AS stored WHERE $4", names, sqlb.As(sqlb.String(delta.Delete), delta.ChangeType), rows, isGone)
	if err := d.RecordChanges(ctx, s, gone, all); err != nil {
		return err
	}
	// An engine may make a join of a long list, which keeps no order.
	_, err = d.replace(ctx, s, []delta.File{file},
		sqlb.F("SELECT $1 FROM ($2) AS stored WHERE NOT $3 ORDER BY $4", names, rows, isGone, place))
	return err
}

// IsRetraction reports whether Retract made the commit.
func (s Step) IsRetraction() bool { return len(s.Feed) > 0 && s.Feed[0].Tags[retractionTag] != "" }

// Retracted splits changes that start with retractions, and then only add rows. The first part gives the rows
// that were taken back as if they had been added. It is nil for any other changes.
func (c *Changes) Retracted() (taken, rest *Changes) {
	taken, rest = &Changes{Table: c.Table}, new(*c)
	for len(rest.Steps) > 0 && rest.Steps[0].IsRetraction() {
		step := rest.Steps[0]
		step.Added, step.Removed, step.Feed = step.Feed, nil, nil
		taken.Steps, rest.Steps = append(taken.Steps, step), rest.Steps[1:]
	}
	if taken.Empty() || !rest.AppendOnly() {
		return nil, c
	}
	return taken, rest
}
