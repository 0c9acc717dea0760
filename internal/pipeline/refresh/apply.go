package refresh

import (
	"context"
	"slices"
	"strings"

	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/lake"
	"ingest/internal/lake/delta"
)

// Effect is how many rows a table gained and lost. A changed row counts as both.
type Effect struct{ Added, Removed int64 }

// errDiverged sends a view back to a full recompute.
const errDiverged = needsFull("the view lacks a row that the change removes")

func (w *work) append(table *lake.Draft, rows sqlb.SQL, layout lake.Layout) int64 {
	layout.Small = true
	return lake.RowsIn(attempt(w, func() ([]delta.File, error) { return table.Append(w.ctx, w.session, rows, table.Schema, layout) }))
}

// holding returns files among which are all that hold a row that agrees in some columns with one of these.
// sure says that the table has such a row.
func (w *work) holding(table *lake.Table, rows sqlb.SQL, columns []string, sure bool) []delta.File {
	const mostFilters = 2
	if table.Rows() <= smallTable || len(columns) == 0 {
		return table.Files()
	}
	candidates, tried := table.Files(), 0
	var bounds []sqlb.SQL
	for _, name := range slices.Concat(table.PartitionBy, columns) {
		if f, _ := table.Schema.Find(name); hasBounds(f.Type) && tried < mostFilters && len(candidates) > 1 {
			var more []sqlb.SQL
			candidates, more = w.prune(table, candidates, filter{column: []string{name}, values: sqlb.Select(rows, sqlb.Ident(name)), nulls: true})
			bounds, tried = append(bounds, more...), tried+1
		}
	}
	if len(candidates) <= 1 && (sure || lake.RowsIn(candidates) <= oneRowGroup*smallTable) {
		return candidates
	}
	w.spend(lake.RowsIn(candidates), readCost)
	scan := sqlb.Where(w.read(table, candidates, lake.Read{FileIndex: "__file"}), sqlb.And(bounds...))
	var files []delta.File
	for _, row := range w.rows(sqlb.F("SELECT DISTINCT __file FROM ($1) AS found ORDER BY __file", sqlb.Matching(scan, rows, columns))) {
		files = append(files, candidates[row.Int(0)])
	}
	return files
}

// groupable reports whether the engine can tell values of a type apart.
func (w *work) groupable(t schema.Type) bool {
	return w.session.Dialect() != sqlb.Spark || !strings.Contains(t.String(), "MAP(")
}

// difference is a Change without the rows that are in both halves.
type difference struct {
	Change
	Effect
}

func (w *work) net(change Change, columns schema.Schema) (d difference) {
	names := columns.Names()
	signed := func(rows sqlb.SQL, sign int) sqlb.SQL {
		return sqlb.Select(asStored(rows, columns), sqlb.F("*, $1 AS __times", sqlb.Int(sign)))
	}
	counted := w.stage(sqlb.F("SELECT $1, sum(__times) AS __times FROM ($2) AS signed GROUP BY $1 HAVING sum(signed.__times) <> 0",
		sqlb.Idents(names...), union(signed(change.Plus, 1), signed(change.Minus, -1))))
	totals := w.one(sqlb.F("SELECT sum(greatest(__times, 0)), sum(greatest(-__times, 0)) FROM ($1) AS net", counted), 2)
	d.Added = totals.Int(0)
	if d.Added > 0 {
		d.Plus = sqlb.Repeat(sqlb.Where(counted, sqlb.F("__times > 0")), names, sqlb.F("__times"))
	}
	d.Removed = totals.Int(1)
	if d.Removed > 0 {
		d.Minus = sqlb.Repeat(sqlb.Where(counted, sqlb.F("__times < 0")), names, sqlb.F("-__times"))
	}
	return d
}

// record writes the change data feed, so that what reads the table sees rows change, not files.
// If some columns identify a row, one that went and one that came with the same values are an update.
func (w *work) record(table *lake.Draft, d difference, want shape) {
	identity := want.identity
	if want.unread || table.Schema.Has(delta.ChangeType) || table.Schema.Has(delta.CommitVersion) {
		return
	}
	table.ChangeFeed = true
	write := func(rows sqlb.SQL) {
		if w.err == nil && !rows.IsZero() {
			w.err = table.RecordChanges(w.ctx, w.session, rows, table.Schema, d.Added+d.Removed)
		}
	}
	as := func(rows sqlb.SQL, kind string) sqlb.SQL {
		return sqlb.Extend(rows, sqlb.As(sqlb.String(kind), delta.ChangeType))
	}
	if identity == nil || d.Plus.IsZero() {
		// In two files, so that a reader meets a row's old form before its new one.
		write(as(d.Minus, delta.Delete))
		write(as(d.Plus, delta.Insert))
		return
	}
	write(union(
		as(sqlb.Lacking(d.Minus, d.Plus, identity), delta.Delete), as(sqlb.Matching(d.Minus, d.Plus, identity), delta.UpdatePreimage),
		as(sqlb.Matching(d.Plus, d.Minus, identity), delta.UpdatePostimage), as(sqlb.Lacking(d.Plus, d.Minus, identity), delta.Insert)))
}

// changeRows adds and removes rows. The change has the table's columns, by position.
func changeRows(ctx context.Context, s *lake.Session, table *lake.Draft, change Change, want shape) (Effect, error) {
	w, names := &work{ctx: ctx, session: s, budget: want.budget}, table.Schema.Names()
	d := difference{Change: Change{Plus: asStored(change.Plus, table.Schema)}}
	if !change.Minus.IsZero() {
		d = w.net(change, table.Schema)
	}
	if d.Minus.IsZero() {
		if !d.Plus.IsZero() {
			d.Added = w.append(table, d.Plus, want.layout)
		}
		return d.Effect, w.err
	}
	files := w.holding(table.Table, d.Minus, names, true)
	if table.DeletionVectors {
		return w.markRows(table, files, d, want)
	}
	w.spend(lake.RowsIn(files), rewriteCost)
	stored := w.read(table.Table, files, lake.Read{})
	// Only the rows that may go are compared whole and counted.
	surplus := sqlb.F("($1) EXCEPT ALL ($2)", sqlb.Matching(stored, d.Minus, names), d.Minus)
	written := w.append(table, union(sqlb.Lacking(stored, d.Minus, names), surplus, d.Plus), want.layout)
	if w.err == nil && written != lake.RowsIn(files)+d.Added-d.Removed {
		return Effect{}, errDiverged
	}
	table.Remove(files...)
	w.record(table, d, want)
	return d.Effect, w.err
}

// markRows is changeRows for a table with deletion vectors, once the files that may hold the rows are known.
func (w *work) markRows(table *lake.Draft, files []delta.File, d difference, want shape) (Effect, error) {
	names := table.Schema.Names()
	counted := sqlb.F("SELECT $1, count(*) AS __times FROM ($2) AS gone GROUP BY $1", sqlb.Idents(names...), d.Minus)
	marked := attempt(w, func() (int64, error) {
		return table.MarkRows(w.ctx, w.session, files, func(rows sqlb.SQL) sqlb.SQL {
			number := sqlb.F("row_number() OVER (PARTITION BY $1 ORDER BY $2) AS __copy", sqlb.Idents(names...), sqlb.Ident(lake.Address.Name))
			copies := sqlb.Extend(sqlb.Matching(rows, d.Minus, names), number)
			return sqlb.F("SELECT a.* FROM ($1) AS a JOIN ($2) AS b ON $3 AND a.__copy <= b.__times", copies, counted, sqlb.Agree(names))
		})
	})
	if w.err == nil && marked != d.Removed {
		return Effect{}, errDiverged
	}
	if !d.Plus.IsZero() {
		w.append(table, d.Plus, want.layout)
	}
	w.record(table, d, want)
	return d.Effect, w.err
}

// shape is the columns and the layout that a table should have.
type shape struct {
	columns     schema.Schema
	partitionBy []string
	layout      lake.Layout
	// identity lists columns in which no two rows agree. It is nil if none are known.
	identity []string
	// unread is set if nothing follows the table's changes.
	unread bool
	budget *budget
}

// replaceRows makes a table hold exactly a query's rows. Rows that it already holds are no change.
func replaceRows(ctx context.Context, s *lake.Session, table *lake.Draft, rows sqlb.SQL, want shape) (Effect, error) {
	w, old := &work{ctx: ctx, session: s}, table.Files()
	reusable := table.Exists() && w.groupable(schema.StructOf(want.columns...)) &&
		slices.EqualFunc(table.PartitionBy, want.partitionBy, strings.EqualFold) && extends(want.columns, table.Schema)
	if !reusable {
		table.Clear()
		if _, err := table.Evolve(ctx, s, lake.Incoming{Columns: want.columns, Exact: true, PartitionBy: want.partitionBy}); err != nil {
			return Effect{}, err
		}
	} else if !slices.Equal(table.Schema.Names(), want.columns.Names()) {
		table.Schema = want.columns
	}
	// Finding the difference costs more than writing a large table again, and spares only its readers.
	if !reusable || len(old) == 0 || want.unread && lake.RowsIn(old) >= largeInput {
		table.Remove(old...)
		added := w.append(table, rows, want.layout)
		return Effect{added, lake.RowsIn(old)}, w.err
	}
	rows = w.stage(rows) // once: it may use the clock
	d := w.net(Change{Plus: rows, Minus: w.read(table.Table, old, lake.Read{})}, table.Schema)
	if d.Removed > 0 {
		w.append(table, rows, want.layout)
		table.Remove(old...)
		w.record(table, d, want)
	} else if d.Added > 0 {
		w.append(table, d.Plus, want.layout)
	}
	return d.Effect, w.err
}

// extends reports whether files with the old columns can stay in a table with the new ones.
func extends(columns, old schema.Schema) bool {
	return !slices.ContainsFunc(old, func(f schema.Field) bool {
		i := slices.Index(columns.Names(), f.Name)
		return i < 0 || !columns[i].Type.Equal(f.Type)
	})
}
