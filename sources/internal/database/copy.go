package database

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"ingest/internal/engine/schema"
	"ingest/sources"
)

// Copy is a table as of one place in its server's log.
type Copy struct {
	Server Server
	Relation
	Place uint64
	Time  time.Time
	// Keys are the positions of the columns that tell the stream's rows apart, if it has any.
	Keys []int
	// Order names the columns of a unique index. With it, a first copy goes a batch at a time, and so can resume.
	Order []string
	// CanPage, if set, reports whether the server compares a column with a literal just as it sorts it.
	CanPage func(Column) bool
	// ComparesRows is set if the server finds (a, b) > (x, y) in an index.
	ComparesRows bool
	Scan         func(query string, each func(Row) error) error
}

// Remaining is the range of keys that a first copy has yet to read. Each bound has the values of Copy.Order, by column.
type Remaining struct {
	After map[string]string `json:"after"`
	// Until is the highest key when the copy began. The log brings the rows above it.
	Until map[string]string `json:"until"`
}

// Restate says that the lake has rows of the table already. The batch's copy is then whole, and bronze takes only its
// difference from them. So the batch must also have all the changes before the copy that the lake will ever get.
func (l *Landing) Restate() { l.restating = true }

// Copy lands the remaining rows, or all if that is nil. If the batch cannot take them, it returns what still remains.
//
// A later batch may show a change that the log then repeats. Only cdc_keys make those one row, so without them the copy is whole.
func (l *Landing) Copy(c Copy, remaining *Remaining) (*Remaining, error) {
	if err := l.beginCopy(c); err != nil {
		return nil, err
	}
	order := c.pagingColumns()
	if l.restating || order == nil || remaining == nil && !l.isKeyed {
		return nil, c.Scan(c.Select(), l.Row)
	}
	var rest Remaining
	if remaining != nil {
		rest = *remaining
	}
	query := c.Server.First(c.Select()+c.within(order, rest)+c.orderBy(order, ""), int(l.maxRows))
	var rows int64
	err := c.Scan(query, func(row Row) error {
		rows++
		if rows == l.maxRows {
			rest.After = c.keyOf(order, row)
		}
		return l.Row(row)
	})
	if err != nil || rows < l.maxRows {
		return nil, err
	}
	if remaining == nil {
		err = c.Scan(c.Server.First(c.Select()+c.orderBy(order, " DESC"), 1), func(row Row) error {
			rest.Until = c.keyOf(order, row)
			return nil
		})
	}
	return &rest, err
}

func (l *Landing) beginCopy(c Copy) error {
	at := Sequence{Place: c.Place}
	l.SetTime(c.Time)
	if l.restating && len(c.Keys) == 0 { // no row can be matched with an earlier one
		if err := l.Truncate(at, c.Columns); err != nil {
			return err
		}
	}
	if err := l.Begin(c.Columns); err != nil {
		return err
	}
	values := []*string{new(schema.OpSnapshot), new(string(at.appendTo(nil, l.generation))), nil, new(string(l.time))}
	for i, column := range eventColumns {
		l.constants = append(l.constants, sources.Constant{Name: column.Name, Type: column.Type, Value: values[i]})
	}
	if l.restating {
		for _, key := range c.Keys {
			l.restates = append(l.restates, ownName(c.Columns[key].Name))
		}
	}
	return nil
}

// pagingColumns returns the positions of Order, or nil if the copy must be taken whole.
func (c Copy) pagingColumns() (order []int) {
	for _, name := range c.Order {
		i := slices.Index(Names(c.Columns), name)
		if i < 0 || c.CanPage != nil && !c.CanPage(c.Columns[i]) {
			return nil
		}
		order = append(order, i)
	}
	return order
}

func (c Copy) keyOf(order []int, row Row) map[string]string {
	key := map[string]string{}
	for _, i := range order {
		key[c.Columns[i].Name] = string(row[i])
	}
	return key
}

func (c Copy) orderBy(order []int, direction string) string {
	var terms []string
	for _, i := range order {
		terms = append(terms, c.Columns[i].Select+direction)
	}
	return " ORDER BY " + strings.Join(terms, ", ")
}

// within returns the WHERE clause for a range. It leaves out a bound that is not of the table's present key.
func (c Copy) within(order []int, r Remaining) string {
	clause := " WHERE 1 = 1"
	for negation, bound := range map[string]map[string]string{"": r.After, "NOT": r.Until} {
		var columns, values []string
		for _, i := range order {
			if value, known := bound[c.Columns[i].Name]; known {
				columns, values = append(columns, c.Columns[i].Select), append(values, c.Server.Literal(c.Columns[i], value))
			}
		}
		if len(columns) == len(order) && len(bound) == len(order) {
			clause += " AND " + negation + " (" + c.beyond(columns, values) + ")"
		}
	}
	return clause
}

func (c Copy) beyond(columns, values []string) string {
	if c.ComparesRows || len(columns) == 1 {
		return fmt.Sprintf("(%s) > (%s)", strings.Join(columns, ", "), strings.Join(values, ", "))
	}
	return fmt.Sprintf("(%s > %s OR %[1]s = %[2]s AND %s)", columns[0], values[0], c.beyond(columns[1:], values[1:]))
}
