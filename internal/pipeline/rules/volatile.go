package rules

import (
	"slices"

	"ingest/internal/engine/schema"
)

// VolatileColumns names the columns that may get another value from the same row next time, such as one of now().
// isSameFate reports whether the row would pass or fail as before all the same.
func (s *Set) VolatileColumns() (names []string, isSameFate bool) {
	var volatile []string
	for _, c := range s.columns {
		if c.Expr != nil && c.Volatile() != "" && c.item.Name != "" {
			names, volatile = append(names, c.item.Name), append(volatile, c.field)
		}
	}
	isVolatile := func(name string) bool { return schema.HasName(names, name) }
	decides := slices.ContainsFunc(s.expressions(), func(e expression) bool {
		return e.Expr != nil && !slices.Contains(volatile, e.field) && (e.Volatile() != "" || slices.ContainsFunc(e.Columns(), isVolatile))
	})
	return names, !decides && !slices.ContainsFunc(slices.Concat(s.merge.Keys, s.merge.DedupeKeys), isVolatile)
}

// Lookups counts the places where the expressions read a table. isRowWise reports whether all of those take its rows one by one.
func (s *Set) Lookups() (reads int, isRowWise bool) {
	isRowWise = true
	for _, e := range s.expressions() {
		if e.Expr != nil && len(e.Refs()) > 0 {
			reads, isRowWise = reads+len(e.Refs()), isRowWise && e.IsRowWise() && e.Volatile() == ""
		}
	}
	return reads, isRowWise
}
