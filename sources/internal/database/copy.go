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

// Key holds a row's values of Copy.Order, by column.
type Key map[string]string

// Restate says that the lake has rows of the table already. The batch's copy is then whole, and bronze takes only its
// difference from them. So the batch must also have all the changes before the copy that the lake will ever get.
func (l *Landing) Restate() { l.restating = true }

// Copy lands the rows after a key, or from the first if that is nil. If the batch cannot take all, it returns the last one's.
func (l *Landing) Copy(c Copy, after Key) (last Key, err error) {
	if err := l.beginCopy(c); err != nil {
		return nil, err
	}
	order := c.pagingColumns()
	if l.restating || order == nil {
		return nil, c.Scan(c.Select(), l.Row)
	}
	var rows int64
	err = c.Scan(c.page(order, after, int(l.maxRows)), func(row Row) error {
		rows++
		if rows == l.maxRows {
			last = Key{}
			for _, i := range order {
				last[c.Columns[i].Name] = string(row[i])
			}
		}
		return l.Row(row)
	})
	return last, err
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

// page selects the next rows. If the table's key is no longer the one that the copy began with, it starts from the first.
func (c Copy) page(order []int, after Key, rows int) string {
	var columns, values []string
	for _, i := range order {
		columns = append(columns, c.Columns[i].Select)
		if value, known := after[c.Columns[i].Name]; known {
			values = append(values, c.Server.Literal(c.Columns[i], value))
		}
	}
	query := c.Select()
	if len(values) == len(columns) && len(after) == len(columns) {
		query += " WHERE " + c.beyond(columns, values)
	}
	return c.Server.First(query+" ORDER BY "+strings.Join(columns, ", "), rows)
}

func (c Copy) beyond(columns, values []string) string {
	if c.ComparesRows || len(columns) == 1 {
		return fmt.Sprintf("(%s) > (%s)", strings.Join(columns, ", "), strings.Join(values, ", "))
	}
	return fmt.Sprintf("(%s > %s OR %[1]s = %[2]s AND %s)", columns[0], values[0], c.beyond(columns[1:], values[1:]))
}
