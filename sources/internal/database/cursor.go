package database

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"

	"github.com/zeebo/xxh3"

	"ingest/internal/connector"
	"ingest/internal/decode/record"
	"ingest/internal/engine/schema"
	"ingest/sources"
)

// The cursor mode reads every row at or above a floor, and every row whose cursor is NULL. The
// position remembers a hash of each of those rows, so a tie or a late commit is told from a repeat.
// The floor is the highest cursor less the lookback. It never falls, and never passes an open transaction.

type cursorState struct {
	Floor *string `json:"floor"`
	// Scale is what kind of value the floor is.
	Scale scale `json:"scale"`
	// Address is a hash of where the rows came from, which may be a secret. It is 0 if that is not known.
	Address uint32 `json:"address,omitempty"`
	// Next is a floor that waits for transactions to end.
	Next *waitingFloor `json:"next,omitempty"`
	// Columns are those that the remembered rows had.
	Columns []columnType `json:"columns,omitempty"`
	// Gaps and Samples are kept for a cursor of whole numbers.
	Gaps    *connector.Gaps `json:"gaps,omitempty"`
	Samples samples         `json:"samples,omitzero"`
}

// addressHash goes by the server and the database, so a new login changes nothing.
func (s Stream) addressHash() uint32 {
	place := s.URL
	if address, err := s.Address(); err == nil && !s.Options.traits.IsFile {
		query := address.Query()
		place = address.Host + address.Path + query.Get("host") + query.Get("database") + query.Get("dbname")
	}
	return uint32(xxh3.HashString(place))
}

type scale string

const (
	byTime   scale = "time"
	byNumber scale = "number"
	byOrder  scale = "text" // the server's order, with no distance
)

// Orderer is a Server whose columns may not sort as their types in the lake say.
type Orderer interface {
	// Order returns what to compare in place of a column, or a Column with no Type if the table is empty.
	// It may refuse the column with UnorderedCursor.
	Order(ctx context.Context, relation Relation, column Column) (Column, error)
}

const timeLayout = "2006-01-02 15:04:05.999999999"

func scaleOf(column Column) scale {
	if column.Type == Measured {
		return byNumber
	}
	switch t, _ := schema.Parse(column.Type); {
	case t.IsNumber():
		return byNumber
	case t.Kind == schema.Date || t.Kind == schema.Timestamp:
		return byTime
	}
	return byOrder
}

// cursorRead is one read in the cursor mode.
type cursorRead struct {
	*source
	relation Relation
	// cursor is what the server compares in place of the column at index.
	cursor     Column
	index      int
	last, next cursorState
	to         *Landing
	// resample is set if the stored samples are missing or out of date.
	resample bool
}

func (s *source) readByCursor(ctx context.Context, relation Relation, stored []byte, marks map[string]string,
	to *Landing,
) (sources.Advance, error) {
	r, err := s.newCursorRead(ctx, relation, stored, to)
	if err != nil {
		return sources.Advance{}, err
	}
	seen, err := r.read(ctx, marks)
	if err != nil {
		return sources.Advance{}, err
	}
	advance := sources.Advance{Marks: seen.changesTo(marks)}
	advance.Cursor, err = json.Marshal(r.next)
	if to.Rows() == 0 && len(advance.Marks) == 0 && bytes.Equal(advance.Cursor, stored) {
		return sources.Advance{}, err
	}
	return advance, err
}

func (s *source) newCursorRead(ctx context.Context, relation Relation, stored []byte, to *Landing) (r *cursorRead, err error) {
	r = &cursorRead{source: s, relation: relation, to: to}
	if r.last, err = State[cursorState](stored); err != nil {
		return nil, err
	}
	if r.index, err = Find(relation.Columns, "options.cursor", s.stream.Options.Cursor); err != nil {
		return nil, err
	}
	r.cursor = relation.Columns[r.index]
	if orderer, ok := s.server.(Orderer); ok {
		if r.cursor, err = orderer.Order(ctx, relation, r.cursor); err != nil {
			return nil, err
		}
	}
	return r, checkCursorType(r.cursor)
}

// read lands the new rows, and sets the next state.
func (r *cursorRead) read(ctx context.Context, marks map[string]string) (*window, error) {
	if err := r.checkScale(ctx); err != nil {
		return nil, err
	}
	r.next = r.last
	r.next.Address, r.next.Columns = r.stream.addressHash(), columnTypes(r.relation.Columns)
	highest, err := r.raiseFloor(ctx)
	if err != nil {
		return nil, err
	}
	seen := newWindow(marks, r.next.Columns, r.index, scaleOf(r.cursor))
	altered := r.last.Columns != nil && !slices.Equal(r.last.Columns, r.next.Columns)
	r.resample = altered || r.last.Columns == nil && r.last.Floor != nil
	if altered {
		if err := r.realign(ctx, seen); err != nil {
			return nil, err
		}
	}
	found, err := r.scan(ctx, seen, highest)
	if err != nil {
		return nil, err
	}
	if err := r.checkWindow(seen); err != nil {
		return nil, err
	}
	if altered || !seen.MetAny() {
		restarted, err := r.checkSamples(ctx, seen.origins, highest == nil)
		if err != nil {
			return nil, err
		}
		if restarted {
			r.to.Discard()
			r.last = cursorState{}
			return r.read(ctx, nil)
		}
	}
	if r.resample {
		return seen, r.sampleAgain(ctx)
	}
	r.next.Samples.merge(found.samples, r.last.Floor == nil)
	return seen, nil
}

// checkWindow stops a read in which the rows of the last one could not be told.
func (r *cursorRead) checkWindow(seen *window) error {
	moved := r.last.Address != 0 && r.last.Address != r.next.Address
	switch {
	case r.stream.Options.Moved:
		return nil
	case moved && r.last.Floor != nil && !r.stream.Options.Restarted:
		return seen.CheckSameRows()
	case seen.doubtful() && len(r.stream.Keys) == 0:
		return fmt.Errorf("columns of the source were dropped or changed, and too many rows share the newest values of %s "+
			"to tell which were read before; set options.moved: true for one run to take them again, or %s", r.cursor.Name, Reread)
	}
	return nil
}

// Where a row's cursor lies.
const (
	belowLastFloor = '0'
	belowNextFloor = '1'
	aboveNextFloor = '2'
)

// scan lands the rows that the last read did not have, and returns samples.
func (r *cursorRead) scan(ctx context.Context, seen *window, highest *string) (found sampler, err error) {
	if id := wholeNumber(highest); id != nil {
		found.from = *id - sampleReach
	}
	width := len(r.relation.Columns)
	columns := append(slices.Clone(r.relation.Columns), Column{Type: "integer"})
	if err := r.to.Begin(columns[:width]); err != nil {
		return found, err
	}
	var gaps connector.GapFinder
	err = r.server.Scan(ctx, r.query(), columns, func(row Row) error {
		row, place := row[:width], row[width][0]
		id, isID := r.id(row)
		if isID && place != aboveNextFloor {
			gaps.Add(id)
		}
		if place == belowLastFloor && (!isID || !r.last.Gaps.Has(id)) {
			return nil
		}
		if isID {
			found.add(id, row)
		}
		if place != belowLastFloor && seen.visit(row, place == aboveNextFloor) {
			return nil
		}
		return r.to.Row(row)
	})
	r.next.Gaps = nil
	if floor := wholeNumber(r.next.Floor); floor != nil && r.next.Scale == byNumber && r.stream.Options.Lookback == "" {
		r.next.Gaps = gaps.Below(*floor, wholeNumber(r.last.Floor), r.last.Gaps)
	}
	return found, err
}

// query selects the rows that may be new, and where each one's cursor lies.
func (r *cursorRead) query() string {
	place, where := string(aboveNextFloor), ""
	if r.next.Floor != nil {
		place = fmt.Sprintf("CASE WHEN %s THEN %c ELSE %s END", r.compare("<", *r.next.Floor), belowNextFloor, place)
	}
	if r.last.Floor != nil {
		from := *r.last.Floor
		if r.last.Gaps != nil {
			place = fmt.Sprintf("CASE WHEN %s THEN %c ELSE %s END", r.compare("<", from), belowLastFloor, place)
			from = strconv.FormatInt(r.last.Gaps.From, 10)
		}
		where = fmt.Sprintf(" WHERE %s OR %s IS NULL", r.compare(">=", from), r.cursor.Select)
	}
	return r.relation.Select(place) + where
}

// compare returns a condition on the cursor.
func (r *cursorRead) compare(operator, value string) string {
	return r.cursor.Select + " " + operator + " " + r.server.Literal(r.cursor, value)
}

// fromFloor returns the condition that the cursor is at or above the last floor.
func (r *cursorRead) fromFloor() string {
	if r.last.Floor == nil {
		return r.cursor.Select + " IS NOT NULL"
	}
	return r.compare(">=", *r.last.Floor)
}

// selecting returns a query of one expression.
func (r *cursorRead) selecting(expression, condition string) string {
	return "SELECT " + expression + " FROM " + r.relation.From + " WHERE " + condition
}

// scanner is Server.Scan, or another way to run a query.
type scanner func(ctx context.Context, query string, columns []Column, each func(Row) error) error

// value runs a query for one value, which is nil for NULL or no row.
func (scan scanner) value(ctx context.Context, query string, column Column) (value *string, err error) {
	err = scan(ctx, query, []Column{column}, func(row Row) error {
		if row[0] != nil {
			value = new(string(row[0]))
		}
		return nil
	})
	return value, err
}

// id returns a row's cursor, if that is a whole number.
func (r *cursorRead) id(row Row) (int64, bool) {
	text := row[r.index]
	if r.next.Scale != byNumber || len(text) == 0 || bytes.IndexByte(text, '.') >= 0 {
		return 0, false
	}
	id, err := strconv.ParseInt(record.View(text), 10, 64)
	return id, err == nil
}

func wholeNumber(text *string) *int64 {
	if text == nil {
		return nil
	}
	number, err := strconv.ParseInt(*text, 10, 64)
	if err != nil {
		return nil
	}
	return &number
}
