package cdc

import (
	"context"
	"strconv"

	"ingest/internal/engine/sqlb"
	"ingest/internal/lake"
	"ingest/internal/lake/delta"
)

// write replaces the touched keys' old versions, marking those that differ or rewriting only their files.
func (r *run) write(ctx context.Context, touched reach, versions sqlb.SQL) error {
	s := r.shape
	if touched.old.IsZero() {
		count := lake.RowsIn(r.added)
		if err := r.place(ctx, versions, count, nil, sqlb.SQL{}); err != nil {
			return err
		}
		return r.target.RecordChanges(ctx, r.s, sqlb.Extend(versions, sqlb.As(sqlb.String(delta.Insert), delta.ChangeType)), s.version, count)
	}
	address := sqlb.Ident(lake.Address.Name)
	changes, err := r.s.Stage(ctx, s.compare(touched.old, versions))
	if err != nil {
		return err
	}
	hit, err := r.s.Rows(ctx, sqlb.F("SELECT $1, count(*) FROM ($2) AS changes GROUP BY $1", lake.FileOf(address), changes))
	if err != nil || len(hit) == 0 {
		return err
	}
	var stale []delta.File
	var changed int64
	for _, row := range hit {
		changed += row.Int(1)
		if row[0].Valid {
			stale = append(stale, touched.files[row.Int(0)])
		}
	}
	if advice := r.target.AdviseVectors(stale, changed); advice != "" {
		r.result.warn("%s", advice)
	}
	had, has := sqlb.F("$1 IS NOT NULL", address), sqlb.F("$1 IS NOT NULL", sqlb.Ident(present))
	side := func(name func(int) string, exists sqlb.SQL, more ...sqlb.SQL) sqlb.SQL {
		columns := make([]sqlb.SQL, len(s.version))
		for i, f := range s.version {
			columns[i] = sqlb.As(sqlb.Ident(name(i)), f.Name)
		}
		return sqlb.Select(sqlb.Where(changes, exists), append(columns, more...)...)
	}
	if r.target.DeletionVectors {
		if _, err := r.target.Mark(ctx, r.s, touched.files, sqlb.Where(changes, had)); err != nil {
			return err
		}
		stale = nil
	}
	gone := sqlb.Select(sqlb.Where(changes, had), sqlb.Each(s.identity.Names(), func(name string) sqlb.SQL {
		return sqlb.As(sqlb.Ident(before(s.version.Index(name))), name)
	})...)
	if err := r.place(ctx, side(after, has), changed, stale, gone); err != nil {
		return err
	}
	change := func(isUpdate sqlb.SQL, update, other string) sqlb.SQL {
		return sqlb.As(sqlb.F("CASE WHEN $1 THEN $2 ELSE $3 END", isUpdate, sqlb.String(update), sqlb.String(other)), delta.ChangeType)
	}
	return r.target.RecordChanges(ctx, r.s, union(
		side(before, had, change(has, delta.UpdatePreimage, delta.Delete)),
		side(after, has, change(had, delta.UpdatePostimage, delta.Insert))), s.version, 2*changed)
}

// Columns of a comparison: the address is NULL for a new version, and present for one that is gone.
const present = prefix + "present"

func before(column int) string { return prefix + "before" + strconv.Itoa(column) }
func after(column int) string  { return prefix + "after" + strconv.Itoa(column) }

// compare pairs the old and new versions that differ.
func (s shape) compare(old, versions sqlb.SQL) sqlb.SQL {
	columns := []sqlb.SQL{left(lake.Address.Name), right(present)}
	same := []sqlb.SQL{sqlb.F("$1 IS NOT NULL AND $2 IS NOT NULL", columns...)}
	for i, f := range s.version {
		columns = append(columns, sqlb.As(left(f.Name), before(i)), sqlb.As(right(f.Name), after(i)))
		if !s.identity.Has(f.Name) {
			same = append(same, sqlb.Same(left(f.Name), right(f.Name)))
		}
	}
	return sqlb.F("SELECT $1 FROM ($2) AS a FULL JOIN ($3) AS b ON $4 WHERE NOT $5", sqlb.List(columns...),
		old, sqlb.Extend(versions, sqlb.As(sqlb.F("TRUE"), present)), matching(s.identity), sqlb.And(same...))
}

// place writes about count new versions, with what the stale files hold but for the versions that are gone.
// Open and closed versions go to separate files, so that closing one does not rewrite history.
func (r *run) place(ctx context.Context, versions sqlb.SQL, count int64, stale []delta.File, gone sqlb.SQL) error {
	s := r.shape
	type part struct {
		kind  string
		rows  sqlb.SQL
		files []delta.File
	}
	parts := []part{{openFile, sqlb.Where(versions, s.isOpen()), notTagged(stale, closedFile)}}
	if s.history {
		parts = append(parts, part{closedFile, sqlb.Where(versions, sqlb.F("NOT $1", s.isOpen())), tagged(stale, closedFile)})
	}
	for _, p := range parts {
		if len(p.files) > 0 {
			kept, err := r.readVersions(ctx, p.files, 0)
			if err != nil {
				return err
			}
			p.rows = union(sqlb.Select(without(kept, gone, s.identity), names(s.version)), p.rows)
		}
		layout := lake.Layout{ClusterBy: r.ClusterBy, Small: !r.target.DeletionVectors, Rows: count + lake.RowsIn(p.files), Tags: tag(p.kind)}
		if _, err := r.target.Append(ctx, r.s, p.rows, s.version, layout); err != nil {
			return err
		}
	}
	r.target.Remove(stale...)
	return nil
}

// sortOutForeign parts the open from the closed versions in files that another tool has rewritten, which have no tag.
func (r *run) sortOutForeign(ctx context.Context) error {
	mixed := tagged(r.target.Files(), "")
	if !r.shape.history || len(mixed) == 0 {
		return nil
	}
	versions, err := r.readVersions(ctx, mixed, 0)
	if err != nil {
		return err
	}
	return r.target.Rearrange(func() error {
		r.target.Remove(mixed...)
		return r.place(ctx, sqlb.Select(versions, names(r.shape.version)), lake.RowsIn(mixed), nil, sqlb.SQL{})
	})
}
