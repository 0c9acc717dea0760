package refresh

import (
	"slices"
	"strings"

	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/engine/sqlparse"
	"ingest/internal/lake"
	"ingest/internal/lake/delta"
)

// smallTable is how many rows are cheaper to read or rewrite whole than to search.
var smallTable int64 = 20_000

// oneRowGroup times smallTable is how many rows are cheaper to read whole than to search, if they need not be rewritten.
const oneRowGroup = 6

// A filter says which rows matter: those in which a column, or its time bucket, has one of some values.
// It only saves work. Ignoring it changes no result.
type filter struct {
	column  []string
	bucket  sqlparse.Value // zero for the column itself
	values  sqlb.SQL       // a query of one column
	nulls   bool           // whether a NULL among the values matches NULL
	between bool           // whether all from the least value to the greatest match too, and after a NULL all others
}

// keyFilter restates a filter on a value as one on the value's column.
func keyFilter(value sqlparse.Value, f filter) (filter, bool) {
	f.column = value.Column()
	if f.column != nil {
		return f, true
	}
	if !value.Bucket || f.bucket.Bucket {
		return f, false
	}
	i := slices.IndexFunc(value.Parts, func(p sqlparse.Part) bool { return p.Column != nil })
	f.column, f.bucket = value.Parts[i].Column, value
	return f, true
}

// throughColumns restates filters on a SELECT's result as filters on its sources.
func throughColumns(s *sqlparse.Select, filters []filter) (inner []filter) {
	stars := slices.DeleteFunc(slices.Clone(s.Columns), func(c sqlparse.Column) bool { return !c.Many })
	for _, f := range filters {
		i := slices.IndexFunc(s.Columns, func(c sqlparse.Column) bool { return strings.EqualFold(c.Name(), f.column[0]) })
		switch {
		case i >= 0 && !slices.ContainsFunc(s.Columns[:i], func(c sqlparse.Column) bool { return c.Many }):
			if f, ok := keyFilter(s.Columns[i].Value, f); ok {
				inner = append(inner, f)
			}
		case i < 0 && len(stars) == 1 && stars[0].Star && len(s.From) == 1 &&
			(stars[0].Qualifier == "" || strings.EqualFold(stars[0].Qualifier, s.From[0].Name)):
			inner = append(inner, f)
		}
	}
	return inner
}

func intoSource(source sqlparse.Source, filters []filter) (inner []filter) {
	for _, f := range filters {
		if name, ok := within(source, f.column); ok {
			f.column = []string{name}
			inner = append(inner, f)
		}
	}
	return inner
}

// byPosition restates filters on a union, which has the names of its left branch, for its right one.
func byPosition(u *sqlparse.Union, filters []filter) (inner []filter) {
	left, right := listedNames(u.Left), listedNames(u.Right)
	for _, f := range filters {
		i := slices.Index(left, strings.ToLower(f.column[0]))
		if i >= 0 && len(left) == len(right) && right[i] != "" && slices.Index(right, right[i]) == i {
			f.column = []string{right[i]}
			inner = append(inner, f)
		}
	}
	return inner
}

// listedNames returns a relation's column names, if it lists every one.
func listedNames(relation sqlparse.Relation) (names []string) {
	if u, ok := relation.(*sqlparse.Union); ok && !u.ByName {
		return listedNames(u.Left)
	}
	if s, ok := relation.(*sqlparse.Select); ok {
		for _, c := range s.Columns {
			if c.Many {
				return nil
			}
			names = append(names, strings.ToLower(c.Name()))
		}
	}
	return names
}

// scan reads a table, skipping the files and row groups that a filter rules out.
func (w *work) scan(table *lake.Table, filters []filter) sqlb.SQL {
	files := table.Files()
	var bounds []sqlb.SQL
	for _, f := range filters {
		if lake.RowsIn(files) > oneRowGroup*smallTable {
			var more []sqlb.SQL
			files, more = w.prune(table, files, f)
			bounds = append(bounds, more...)
		}
	}
	w.spend(lake.RowsIn(files), readCost)
	rows := w.read(table, files, lake.Read{})
	if len(bounds) == 0 {
		return rows
	}
	return sqlb.Where(rows, sqlb.And(bounds...))
}

func (w *work) read(table *lake.Table, files []delta.File, read lake.Read) sqlb.SQL {
	read.AnyOrder = true
	return attempt(w, func() (sqlb.SQL, error) { return table.QueryFiles(w.ctx, w.session, files, read) })
}

// prune returns those of some files that may hold rows that matter, and conditions which those rows meet.
func (w *work) prune(table *lake.Table, files []delta.File, f filter) ([]delta.File, []sqlb.SQL) {
	column, found := table.Schema.Find(f.column[0])
	if !found || !hasBounds(column.Type) && (!f.between || column.Type.Kind != schema.Float64) {
		return files, nil
	}
	f.values = rename(f.values, []string{"wanted"})
	if f.between && column.Type.IsNumber() {
		f.values = w.widened(f.values, column.Type)
	}
	described := w.describe(f.values)
	if len(described) == 0 || !f.ordersAlike(column.Type, described[0]) {
		return files, nil
	}
	f.values = w.stage(sqlb.F("SELECT DISTINCT wanted FROM ($1) AS touched", f.values))
	span := w.one(sqlb.F("SELECT min(wanted), max(wanted), count(*) - count(wanted) FROM ($1) AS touched", f.values), 3)
	if f.between && span.Int(2) > 0 {
		return files, nil
	}
	f.nulls = f.nulls && span.Int(2) > 0
	if hasBounds(column.Type) {
		files = w.overlapping(files, column, f)
	}
	if f.nulls || !span[0].Valid {
		return files, nil
	}
	literal := func(i int) sqlb.SQL { return described[0].cast(sqlb.String(span[i].String)) }
	bounds := []sqlb.SQL{sqlb.F("$1 >= $2", sqlb.Ident(column.Name), literal(0))}
	if !f.bucket.Bucket {
		bounds = append(bounds, sqlb.F("$1 <= $2", sqlb.Ident(column.Name), literal(1)))
	} else if end := w.pastBucket(f, literal(1), column.Type); !end.IsZero() {
		bounds = append(bounds, sqlb.F("$1 < $2", sqlb.Ident(column.Name), end))
	}
	return files, bounds
}

// pastBucket returns a time that is in a later bucket than the one with some start, or zero. It tries a few usual lengths.
func (w *work) pastBucket(f filter, start sqlb.SQL, column schema.Type) sqlb.SQL {
	if w.session.Dialect() != sqlb.DuckDB {
		return sqlb.SQL{}
	}
	later := sqlb.Cast(sqlb.F("$1 + to_hours(hours)", sqlb.Cast(start, column)), column)
	times := sqlb.F("SELECT $1 AS later FROM (VALUES (1), (25), (750)) AS lengths(hours)", later)
	end := w.one(sqlb.Select(sqlb.Where(times, sqlb.F("$1 > $2", f.of(sqlb.F("later")), start)), sqlb.F("min(later)")), 1)
	if !end[0].Valid {
		return sqlb.SQL{}
	}
	return sqlb.Cast(sqlb.String(end[0].String), column)
}

// widened gives numbers of a column's own type, which a reader can test without converting each row,
// just below and above some others. They are NULL where rounding could make them too narrow.
func (w *work) widened(values sqlb.SQL, column schema.Type) sqlb.SQL {
	described := w.describe(values)
	if len(described) == 0 || !described[0].Type.IsNumber() || described[0].Type.Kind == schema.Float32 {
		return sqlb.F("SELECT NULL AS wanted")
	}
	margin := sqlb.F("2 * power(10, $1)", sqlb.Int(-column.Scale))
	if column.Kind == schema.Float64 {
		margin = sqlb.F("(1e-300 + abs(CAST(wanted AS DOUBLE)) * 1e-12)")
	}
	end := func(sign int) sqlb.SQL {
		return sqlb.Select(values, sqlb.F("CASE WHEN abs(CAST(wanted AS DOUBLE)) < 1e14 * $1 THEN "+
			"TRY_CAST(CAST(wanted AS DOUBLE) + $2 * $1 AS $3) END AS wanted", margin, sqlb.Int(sign), sqlb.Type(column)))
	}
	return union(end(-1), end(1))
}

// hasBounds reports whether rows are worth searching for, and clustering, by a column of some type.
func hasBounds(t schema.Type) bool {
	return isExact(t) || isTime(t) || t.Kind == schema.String
}

func isExact(t schema.Type) bool { return t.IsInteger() || t.Kind == schema.Decimal }
func isTime(t schema.Type) bool  { return t.Kind == schema.Date || t.Kind == schema.Timestamp }

// ordersAlike reports whether the values compare with the column as the column's statistics do.
func (f filter) ordersAlike(column schema.Type, values typed) bool {
	if f.bucket.Bucket || f.between && isTime(column) {
		return isTime(column) && isTime(values.Type)
	}
	return column.IsInteger() && values.Type.IsInteger() || column.Equal(values.Type) && (values.native == "" || isTime(column))
}

// overlapping keeps the files whose range of a column holds one of a filter's values.
func (w *work) overlapping(files []delta.File, column schema.Field, f filter) []delta.File {
	keep := make([]bool, len(files))
	var ranges []sqlb.SQL
	for i, file := range files {
		switch r := lake.RangeOf(file, column); {
		case f.nulls && !r.HasNoNulls:
			keep[i] = true
		case r.IsBounded:
			ranges = append(ranges, sqlb.F("($1, $2, $3)", sqlb.Int(i), sqlb.String(r.Low), sqlb.String(r.High)))
		default:
			keep[i] = !r.HasOnlyNulls
		}
	}
	if len(ranges) > 0 {
		bound := func(name string) sqlb.SQL { return f.of(sqlb.Cast(sqlb.Ident(name), column.Type)) }
		values := sqlb.Select(f.values, sqlb.F("wanted AS least, wanted AS most"))
		if f.between {
			values = sqlb.Select(f.values, sqlb.F("min(wanted) AS least, max(wanted) AS most"))
		}
		for _, row := range w.rows(sqlb.F("SELECT n FROM (SELECT n, $1 AS low, $2 AS high FROM (VALUES $3) AS files(n, low, high)) AS ranges "+
			"SEMI JOIN ($4) AS touched ON most >= low AND least <= high", bound("low"), bound("high"), sqlb.List(ranges...), values)) {
			keep[row.Int(0)] = true
		}
	}
	var kept []delta.File
	for i, file := range files {
		if keep[i] {
			kept = append(kept, file)
		}
	}
	return kept
}

// of is the value that the filter tests, given its column's.
func (f filter) of(column sqlb.SQL) sqlb.SQL {
	if !f.bucket.Bucket {
		return column
	}
	return f.bucket.Render(func(p sqlparse.Part) sqlb.SQL {
		if p.Column != nil {
			return column
		}
		return p.SQL
	})
}
