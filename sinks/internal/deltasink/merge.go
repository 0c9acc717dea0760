package deltasink

import (
	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/lake/delta"
)

// merge is the SQL of one batch's effect on the rows of the files that are written again.
type merge struct {
	// columns are the table's. by are its keys or, if it has none, all that the sink sends.
	columns, by schema.Schema
	keyed       bool
	// old are the rows of those files, gone identifies the ones that must go, and added are the batch's new rows.
	old, gone, added sqlb.SQL
}

var semi, anti = sqlb.F("SEMI"), sqlb.F("ANTI")

func filtered(columns, rows, join, others, on sqlb.SQL) sqlb.SQL {
	return sqlb.F("SELECT $1 FROM ($2) AS t $3 JOIN ($4) AS s ON $5", columns, rows, join, others, on)
}

func (m merge) all() sqlb.SQL { return sqlb.Idents(m.columns.Names()...) }

// paired returns old and gone, and the condition that pairs their rows. Without keys, one delete takes one copy of a row.
func (m merge) paired() (old, gone, on sqlb.SQL) {
	if m.keyed {
		return m.old, m.gone, same(m.by)
	}
	numbered := func(rows, order sqlb.SQL) sqlb.SQL {
		const format = "SELECT *, row_number() OVER (PARTITION BY $1 $2) AS __ingest_copy FROM ($3) AS copies"
		return sqlb.F(format, sqlb.Idents(m.by.Names()...), order, rows)
	}
	// The table and its feed must agree on which copy goes, where copies differ in columns that the sink does not send.
	order := sqlb.F("")
	others := m.columns.Where(func(f schema.Field) bool { return !m.by.Has(f.Name) && !f.Type.IsNested() })
	if len(others) > 0 {
		order = sqlb.F("ORDER BY $1", sqlb.Idents(others.Names()...))
	}
	return numbered(m.old, order), numbered(m.gone, sqlb.F("")), sqlb.F("$1 AND t.__ingest_copy = s.__ingest_copy", same(m.by))
}

func (m merge) kept() sqlb.SQL {
	old, gone, on := m.paired()
	return filtered(m.all(), old, anti, gone, on)
}

// unmatched has a row for each delete that finds nothing.
func (m merge) unmatched() sqlb.SQL {
	old, gone, on := m.paired()
	return filtered(sqlb.Int(1), gone, anti, old, on)
}

// changes returns the rows of the change data feed.
func (m merge) changes() sqlb.SQL {
	as := func(change string) sqlb.SQL {
		return sqlb.List(m.all(), sqlb.As(sqlb.String(change), delta.ChangeType))
	}
	old, gone, on := m.paired()
	if !m.keyed {
		return sqlb.UnionAll(filtered(as(delta.Delete), old, semi, gone, on), sqlb.F("SELECT $1 FROM ($2) AS t", as(delta.Insert), m.added))
	}
	removed := filtered(m.all(), old, semi, gone, on)
	return sqlb.UnionAll(
		filtered(as(delta.Delete), removed, anti, m.added, on),
		filtered(as(delta.UpdatePreimage), old, semi, m.added, on),
		filtered(as(delta.UpdatePostimage), m.added, semi, old, on),
		filtered(as(delta.Insert), m.added, anti, old, on),
	)
}
