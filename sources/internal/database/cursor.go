package database

import (
	"context"
	"encoding/json"
	"fmt"
	"math/big"
	"slices"
	"strings"
	"time"

	"github.com/zeebo/xxh3"

	"ingest/internal/engine/schema"
	"ingest/internal/metadata"
	"ingest/sources"
)

// The cursor mode reads every row at or above a floor, and every row whose cursor is NULL. The
// position remembers a hash of each of those rows, so a tie or a late commit is told from a repeat.
// The floor is the highest cursor less the lookback, and never falls.

type cursorState struct {
	Floor *string `json:"floor"`
	// Scale is what kind of value the floor is.
	Scale scale `json:"scale"`
	// Address is a hash of where the rows came from, which may be a secret. It is 0 if that is not known.
	Address uint32 `json:"address,omitempty"`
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
	// It may refuse the column with Unfit.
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

func (s *source) readByCursor(ctx context.Context, relation Relation, stored []byte, marks map[string]string,
	to *Landing,
) (sources.Advance, error) {
	last, err := State[cursorState](stored)
	if err != nil {
		return sources.Advance{}, err
	}
	index, err := Find(relation.Columns, "options.cursor", s.stream.Options.Cursor)
	if err != nil {
		return sources.Advance{}, err
	}
	cursor := relation.Columns[index]
	if orderer, ok := s.server.(Orderer); ok {
		if cursor, err = orderer.Order(ctx, relation, cursor); err != nil {
			return sources.Advance{}, err
		}
	}
	if err := checkFit(cursor); err != nil {
		return sources.Advance{}, err
	}
	next, err := s.raiseFloor(ctx, relation, cursor, last)
	if err != nil {
		return sources.Advance{}, err
	}

	stays, where := "1", ""
	if next.Floor != nil {
		stays = fmt.Sprintf("CASE WHEN %s < %s THEN 0 ELSE 1 END", cursor.Select, s.server.Literal(cursor, *next.Floor))
	}
	if last.Floor != nil {
		where = fmt.Sprintf(" WHERE %s >= %s OR %[1]s IS NULL", cursor.Select, s.server.Literal(cursor, *last.Floor))
	}
	width := len(relation.Columns)
	columns := append(slices.Clone(relation.Columns), Column{Type: "integer"})
	if err := to.Begin(columns[:width]); err != nil {
		return sources.Advance{}, err
	}
	seen := newWindow(marks, columns[:width], index, scaleOf(cursor))
	err = s.server.Scan(ctx, relation.Select(stays)+where, columns, func(row Row) error {
		if seen.visit(row[:width], string(row[width]) == "1") {
			return nil
		}
		return to.Row(row[:width])
	})
	if err != nil {
		return sources.Advance{}, err
	}
	next.Address = s.stream.addressHash()
	moved := last.Address != 0 && last.Address != next.Address
	if moved && last.Floor != nil && !s.stream.Options.Moved {
		if err := seen.CheckSameRows(); err != nil {
			return sources.Advance{}, err
		}
	}
	advance := sources.Advance{Marks: seen.Changes()}
	if stored != nil && !moved && to.Rows() == 0 && len(advance.Marks) == 0 {
		return sources.Advance{}, nil
	}
	advance.Cursor, err = json.Marshal(next)
	return advance, err
}

// raiseFloor finds the floor for the next read. It is found first, so that this read sees
// every row that had committed by then.
func (s *source) raiseFloor(ctx context.Context, relation Relation, cursor Column, last cursorState) (cursorState, error) {
	if cursor.Type == "" {
		return last, nil
	}
	next := cursorState{Floor: last.Floor, Scale: scaleOf(cursor)}
	query := fmt.Sprintf("SELECT max(%s) FROM %s WHERE %[1]s IS NOT NULL", cursor.Select, relation.From)
	if last.Floor != nil {
		if last.Scale != next.Scale {
			return next, fmt.Errorf("the cursor %s was a %s and is now a %s; %s", cursor.Name, last.Scale, next.Scale, Reread)
		}
		query += fmt.Sprintf(" AND %s >= %s", cursor.Select, s.server.Literal(cursor, *last.Floor))
	}
	if next.Scale == byTime { // one row dated in the future must not hide all that come before that day
		query += fmt.Sprintf(" AND %s <= %s", cursor.Select,
			s.server.Literal(cursor, time.Now().UTC().Truncate(time.Millisecond).Format(timeLayout)))
	}
	back, err := lookback(s.stream.Options.Lookback, cursor)
	if err != nil {
		return next, err
	}
	err = s.server.Scan(ctx, query, []Column{cursor}, func(row Row) error {
		if row[0] == nil {
			return nil
		}
		if next.Scale == byOrder && randomUUID.Match(row[0]) {
			return Unfit(cursor, "random UUID")
		}
		if floor, ok := back(string(row[0]), last.Floor); ok {
			next.Floor = &floor
		}
		return nil
	})
	return next, err
}

// lowering takes the lookback from the highest cursor. It fails for a result below the
// last floor, and for a value with no place on the scale, such as NaN or a zero date.
type lowering func(highest string, lastFloor *string) (floor string, ok bool)

func lookback(text string, cursor Column) (lowering, error) {
	if text == "" {
		text = "0"
	}
	switch scaleOf(cursor) {
	case byTime:
		distance, err := metadata.ParseDuration(text)
		if err != nil {
			return nil, fmt.Errorf("options.lookback: the cursor %s is a time, and %w", cursor.Name, err)
		}
		return func(highest string, lastFloor *string) (string, bool) {
			high, ok := parseTime(highest)
			floor := high.Add(-distance).UTC().Format(timeLayout)
			return floor, ok && floor >= "0001" && (lastFloor == nil || floor >= *lastFloor)
		}, nil
	case byNumber:
		if !isDistance(text) {
			return nil, fmt.Errorf("options.lookback: the cursor %s is a number, so write a number such as 1000, not %q", cursor.Name, text)
		}
		return func(highest string, lastFloor *string) (string, bool) { return lowerNumber(highest, text, lastFloor) }, nil
	}
	if text != "0" {
		return nil, fmt.Errorf("options.lookback needs a cursor that is a time or a number, and %s is %s", cursor.Name, cursor.Type)
	}
	return func(highest string, _ *string) (string, bool) { return highest, true }, nil
}

func lowerNumber(highest, distance string, lastFloor *string) (string, bool) {
	floor, ok := new(big.Rat).SetString(highest)
	if !ok {
		return "", false
	}
	back, _ := new(big.Rat).SetString(distance)
	floor.Sub(floor, back)
	if lastFloor != nil {
		if last, ok := new(big.Rat).SetString(*lastFloor); ok && floor.Cmp(last) < 0 {
			return "", false
		}
	}
	digits, _ := floor.FloatPrec()
	return floor.FloatString(digits), true
}

func parseTime(text string) (time.Time, bool) {
	text = strings.Replace(text, "T", " ", 1)
	for _, layout := range []string{timeLayout, timeLayout + "Z07", timeLayout + "Z07:00", time.DateOnly} {
		if t, err := time.Parse(layout, text); err == nil {
			return t, true
		}
	}
	return time.Time{}, false
}
