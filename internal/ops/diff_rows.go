package ops

import (
	"context"
	"encoding/json"
	"reflect"
	"slices"
	"strconv"

	"ingest/internal/engine"
	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/lake"
	"ingest/internal/lake/delta"
	"ingest/internal/pipeline/cdc"
)

// TableDiff is how two forms of a table differ.
type TableDiff struct {
	Table   string `json:"table"`
	Added   int64  `json:"added"`
	Removed int64  `json:"removed"`
	Changed int64  `json:"changed"`
	// New is set if there was no such table before.
	New        bool  `json:"new,omitempty"`
	RowsBefore int64 `json:"rows_before"`
	RowsAfter  int64 `json:"rows_after"`
	// Keys are the columns by which rows were paired. If it is nil, none were: a changed row is removed and added.
	Keys []string `json:"keys"`
	// Ignored are the columns whose values were not compared.
	Ignored  []string     `json:"ignored,omitempty"`
	Columns  []ColumnDiff `json:"columns"`
	Examples []Example    `json:"examples"`
	// Sample is set if both forms were built from so many records of each bronze table.
	Sample int64    `json:"sample,omitempty"`
	Notes  []string `json:"notes,omitempty"`
}

// ColumnDiff is a column that was added or removed, or whose type or values changed.
type ColumnDiff struct {
	Name string `json:"name"`
	// Before and After are its types. One is empty if the table lacks the column then.
	Before string `json:"before,omitempty"`
	After  string `json:"after,omitempty"`
	// Changed counts the changed rows in which it differs.
	Changed int64 `json:"changed"`
}

// Example is a row that differs. A changed one shows only the columns that do.
type Example struct {
	// Change is added, removed or changed.
	Change string `json:"change"`
	Key    Cells  `json:"key,omitempty"`
	Before Cells  `json:"before,omitempty"`
	After  Cells  `json:"after,omitempty"`
}

// Cells are some of a row's values, as text. In JSON they are an object.
type Cells []Cell

// Cell is a column's value; nil is NULL.
type Cell struct {
	Column string
	Value  *string
}

// MarshalJSON keeps the columns in their order.
func (cells Cells) MarshalJSON() ([]byte, error) {
	object := []byte{'{'}
	for i, cell := range cells {
		if i > 0 {
			object = append(object, ',')
		}
		name, _ := json.Marshal(cell.Column) // text cannot fail
		value, _ := json.Marshal(cell.Value)
		object = slices.Concat(object, name, []byte{':'}, value)
	}
	return append(object, '}'), nil
}

func (d *TableDiff) isEmpty() bool {
	return d.Added+d.Removed+d.Changed == 0 && len(d.Columns) == 0 && !d.New
}

// examplesPerChange is how many added rows are shown, how many removed, and how many changed.
const examplesPerChange = 3

// rowComparison compares two forms of a table. Rows that both have cancel out first, each as often as both have it,
// and what is left is paired by key. So keys may be NULL or repeated.
type rowComparison struct {
	pairing
	session       *lake.Session
	before, after *lake.Table
	// columns are those that are compared.
	columns []comparedColumn
}

// comparedColumn has a column's value on each side, in a type that both share.
type comparedColumn struct {
	name          string
	before, after sqlb.SQL
	// value is its name in the comparison, and shown that of what an example shows.
	value, shown      sqlb.SQL
	isKey, mayBeRough bool
}

func (c *rowComparison) run(ctx context.Context, d *TableDiff) error {
	d.RowsBefore, d.RowsAfter, d.Keys = c.before.Rows(), c.after.Rows(), c.keys
	d.Columns, d.Examples = []ColumnDiff{}, []Example{}
	c.chooseColumns(d)
	pairs, err := c.pairs(ctx)
	if err != nil {
		return err
	}
	sums := []sqlb.SQL{sqlb.F("sum(weight) FILTER (change = 'added'), sum(weight) FILTER (change = 'removed'), " +
		"sum(weight) FILTER (change = 'changed')")}
	for _, column := range c.columns {
		sums = append(sums, sqlb.F("count(*) FILTER (change = 'changed' AND $1)", column.differs()))
	}
	counts, err := engine.One(ctx, c.session, sqlb.Select(pairs, sums...))
	if err != nil {
		return err
	}
	d.Added, d.Removed, d.Changed = counts.Int(0), counts.Int(1), counts.Int(2)
	for i, column := range c.columns {
		at := slices.IndexFunc(d.Columns, func(listed ColumnDiff) bool { return listed.Name == column.name })
		if at >= 0 {
			d.Columns[at].Changed = counts.Int(3 + i)
		}
	}
	d.Columns = slices.DeleteFunc(d.Columns, func(column ColumnDiff) bool { return column.Before == column.After && column.Changed == 0 })
	for _, change := range []string{"changed", "removed", "added"} {
		if err := c.addExamples(ctx, d, pairs, change); err != nil {
			return err
		}
	}
	return nil
}

// chooseColumns lists every column in d, and compares those that both sides have. A table that one side lacks is empty there.
func (c *rowComparison) chooseColumns(d *TableDiff) {
	before, after := c.before.Schema, c.after.Schema
	if !c.before.Exists() {
		before = after
	} else if !c.after.Exists() {
		after = before
	}
	for _, is := range after {
		was, kept := before.Find(is.Name)
		if !kept {
			d.Columns = append(d.Columns, ColumnDiff{Name: is.Name, After: is.Type.String()})
			continue
		}
		listed := ColumnDiff{Name: is.Name, Before: was.Type.String(), After: was.Type.String()}
		if !was.Type.Equal(is.Type) {
			listed.After = is.Type.String()
		}
		d.Columns = append(d.Columns, listed)
		if schema.HasName(c.ignored, is.Name) && !schema.HasName(c.keys, is.Name) {
			d.Ignored = append(d.Ignored, is.Name)
		} else {
			c.columns = append(c.columns, c.compared(was, is))
		}
	}
	for _, was := range before {
		if !after.Has(was.Name) {
			d.Columns = append(d.Columns, ColumnDiff{Name: was.Name, Before: was.Type.String()})
		}
	}
}

func (c *rowComparison) compared(was, is schema.Field) comparedColumn {
	name := "c" + strconv.Itoa(len(c.columns))
	column := comparedColumn{
		name: is.Name, before: sqlb.Ident(was.Name), after: sqlb.Ident(is.Name), value: sqlb.Ident(name), shown: sqlb.Ident(name),
		isKey: schema.HasName(c.keys, is.Name),
	}
	wider, widens := schema.Widen(was.Type, is.Type)
	both := func(form func(value sqlb.SQL, t schema.Type) sqlb.SQL) {
		column.before, column.after, column.shown = form(column.before, was.Type), form(column.after, is.Type), sqlb.Ident(name+"_shown")
	}
	switch {
	case c.isRenumbered && is.Name == cdc.StartAt:
		others := slices.DeleteFunc(slices.Clone(c.keys), func(key string) bool { return key == cdc.StartAt })
		both(func(v sqlb.SQL, _ schema.Type) sqlb.SQL {
			return sqlb.F("row_number() OVER (PARTITION BY $1 ORDER BY $2)", sqlb.Idents(others...), v)
		})
	case c.isRenumbered && is.Name == cdc.EndAt:
		both(func(v sqlb.SQL, _ schema.Type) sqlb.SQL { return sqlb.F("$1 IS NULL", v) })
	case was.Type.Equal(is.Type):
		column.mayBeRough = c.hasSums && is.Type.Kind == schema.Float64
	case was.Type.IsNumber() && is.Type.IsNumber(): // no one type holds them all
		both(func(v sqlb.SQL, _ schema.Type) sqlb.SQL {
			return sqlb.F("{'near': CAST($1 AS DOUBLE), 'small': TRY_CAST($1 AS DECIMAL(38, 18)), 'whole': TRY_CAST($1 AS HUGEINT)}", sqlb.Text(v))
		})
	case widens:
		both(func(v sqlb.SQL, t schema.Type) sqlb.SQL { return sqlb.Convert(v, t, wider.Stored()) })
	default:
		both(func(v sqlb.SQL, _ schema.Type) sqlb.SQL { return sqlb.Text(v) })
	}
	return column
}

// differs is the condition on a pair. A sum of doubles depends on the order of its terms, in its last digits.
func (c comparedColumn) differs() sqlb.SQL {
	was, is := sqlb.F("was.$1", c.value), sqlb.F("now.$1", c.value)
	if c.mayBeRough {
		return sqlb.F("(NOT $1 AND NOT coalesce(isfinite($2) AND abs($2 - $3) <= 1e-12 * abs($2), FALSE))", sqlb.Same(was, is), was, is)
	}
	return sqlb.F("NOT $1", sqlb.Same(was, is))
}

// surplus selects each different row, with how many more times the later side has it.
func (c *rowComparison) surplus(ctx context.Context) (sqlb.SQL, error) {
	var sides []sqlb.SQL
	for sign, table := range []*lake.Table{c.before, c.after} {
		if !table.Exists() {
			continue
		}
		rows, err := table.QueryFiles(ctx, c.session, c.filesOf(table), lake.Read{AnyOrder: true})
		if err != nil {
			return sqlb.SQL{}, err
		}
		values := []sqlb.SQL{sqlb.F("$1 AS sign, TRUE AS present", sqlb.Int(2*sign-1))}
		for _, column := range c.columns {
			values = append(values, sqlb.F("$1 AS $2", []sqlb.SQL{column.before, column.after}[sign], column.value))
			if column.shown != column.value {
				values = append(values, sqlb.F("$1 AS $2", sqlb.Text(sqlb.Ident(column.name)), column.shown))
			}
		}
		sides = append(sides, sqlb.Select(rows, values...))
	}
	kept := []sqlb.SQL{sqlb.F("present, CAST(sum(sign) AS BIGINT) AS surplus")}
	for _, column := range c.columns {
		kept = append(kept, column.value)
		if column.shown != column.value {
			kept = append(kept, sqlb.F("min($1) AS $1", column.shown))
		}
	}
	query := sqlb.F("SELECT $1 FROM ($2) AS sides GROUP BY ALL HAVING sum(sign) <> 0", sqlb.List(kept...), sqlb.UnionAll(sides...))
	return c.session.Stage(ctx, query)
}

// filesOf leaves out the files that both sides share, so that comparing two versions costs what changed between them.
func (c *rowComparison) filesOf(table *lake.Table) []delta.File {
	other := c.before
	if table == c.before {
		other = c.after
	}
	shared := map[string]delta.File{}
	for _, file := range other.Files() {
		shared[file.Path] = file
	}
	isShared := func(file delta.File) bool { return !c.isRenumbered && reflect.DeepEqual(file, shared[file.Path]) }
	return slices.DeleteFunc(table.Files(), isShared)
}

// pairs selects the differences: the structs was and now, of which one may be absent, change, and how many rows that stands for.
func (c *rowComparison) pairs(ctx context.Context) (sqlb.SQL, error) {
	surplus, err := c.surplus(ctx)
	if err != nil {
		return sqlb.SQL{}, err
	}
	if c.keys == nil {
		return sqlb.F(`SELECT s AS was, s AS now, abs(surplus) AS weight,
			if(surplus > 0, 'added', 'removed') AS change FROM ($1) AS s`, surplus), nil
	}
	keys, order := []sqlb.SQL{sqlb.F("present")}, []sqlb.SQL{sqlb.F("present")}
	agree, differs := []sqlb.SQL{sqlb.F("was.nth = now.nth")}, []sqlb.SQL{sqlb.F("was.present IS NULL OR now.present IS NULL")}
	for _, column := range c.columns {
		if column.isKey {
			keys, agree = append(keys, column.value), append(agree, sqlb.Same(sqlb.F("was.$1", column.value), sqlb.F("now.$1", column.value)))
		} else {
			order, differs = append(order, column.value), append(differs, column.differs())
		}
	}
	side := func(condition sqlb.SQL) sqlb.SQL {
		return sqlb.F(`SELECT *, row_number() OVER (PARTITION BY $1 ORDER BY $2) AS nth
			FROM (SELECT *, unnest(range(abs(surplus))) AS copy FROM ($3) AS s WHERE $4) AS copies`,
			sqlb.List(keys...), sqlb.List(order...), surplus, condition)
	}
	return c.session.Stage(ctx, sqlb.F(`SELECT was, now, 1 AS weight,
		CASE WHEN was.present IS NULL THEN 'added' WHEN now.present IS NULL THEN 'removed' ELSE 'changed' END AS change
		FROM ($1) AS was FULL JOIN ($2) AS now ON $3 WHERE $4`,
		side(sqlb.F("surplus < 0")), side(sqlb.F("surplus > 0")), sqlb.And(agree...), sqlb.Or(differs...)))
}

func (c *rowComparison) addExamples(ctx context.Context, d *TableDiff, pairs sqlb.SQL, change string) error {
	if len(c.columns) == 0 || map[string]int64{"added": d.Added, "removed": d.Removed, "changed": d.Changed}[change] == 0 {
		return nil
	}
	var values, keys, others []sqlb.SQL
	for _, column := range c.columns {
		values = append(values, sqlb.F("was.$1, now.$1, $2", column.shown, column.differs()))
		if column.isKey {
			keys = append(keys, sqlb.F("was.$1, now.$1", column.value))
		} else {
			others = append(others, sqlb.F("was.$1, now.$1", column.value))
		}
	}
	rows, err := c.session.Rows(ctx, sqlb.F("SELECT $1 FROM ($2) AS pairs WHERE change = $3 ORDER BY $4 LIMIT $5",
		sqlb.List(values...), pairs, sqlb.String(change), sqlb.List(append(keys, others...)...), sqlb.Int(examplesPerChange)))
	for _, row := range rows {
		d.Examples = append(d.Examples, c.example(change, row))
	}
	return err
}

// example takes three values for each column: as it was, as it is, and whether those differ.
func (c *rowComparison) example(change string, row engine.Row) Example {
	e := Example{Change: change}
	for i, column := range c.columns {
		cell := func(side int) Cell {
			if value := row[3*i+side]; value.Valid {
				return Cell{column.name, &value.String}
			}
			return Cell{Column: column.name}
		}
		switch {
		case column.isKey && change == "removed":
			e.Key = append(e.Key, cell(0))
		case column.isKey:
			e.Key = append(e.Key, cell(1))
		case change == "removed":
			e.Before = append(e.Before, cell(0))
		case change == "added":
			e.After = append(e.After, cell(1))
		case row[3*i+2].String == "true":
			e.Before, e.After = append(e.Before, cell(0)), append(e.After, cell(1))
		}
	}
	return e
}
