package database

import (
	"context"
	"fmt"
	"math/big"
	"strings"
	"time"

	"ingest/internal/metadata"
)

const (
	// recentLookback is the default for a time that is recent. It covers what no server shows: a row that has
	// been stamped, by the application or by a statement that waits for a lock, and is not yet written.
	recentLookback = 5 * time.Minute
	// westernmost is how far a time without a zone may be behind UTC.
	westernmost = 12 * time.Hour
)

// checkScale stops a stream whose floor is of another kind than its cursor.
func (r *cursorRead) checkScale(ctx context.Context) error {
	now := scaleOf(r.cursor)
	switch {
	case r.cursor.Type == "" || r.last.Floor == nil || r.last.Scale == now:
		return nil
	case r.last.Scale == byOrder && now == byTime && r.stream.Options.traits.IsFile:
		return r.convertTextFloor(ctx)
	}
	return fmt.Errorf("the cursor %s was a %s and is now a %s; %s", r.cursor.Name, r.last.Scale, now, Reread)
}

// convertTextFloor carries on from a floor that was compared as text, now that its values are known to be times.
func (r *cursorRead) convertTextFloor(ctx context.Context) error {
	scan, text := scanner(r.server.Scan), *r.last.Floor
	instant, err := scan.value(ctx, "SELECT "+r.server.Literal(r.cursor, text), r.cursor)
	if err != nil {
		return err
	}
	if instant == nil {
		return fmt.Errorf("the cursor %s was a text and is now a time; %s", r.cursor.Name, Reread)
	}
	r.last.Floor, r.last.Scale = instant, byTime
	column := r.relation.Columns[r.index].Select
	misplaced, err := scan.value(ctx, r.selecting("max("+column+")", r.fromFloor()+" AND "+column+" < "+Text(text)), r.cursor)
	if err != nil || misplaced == nil || r.stream.Options.Moved || len(r.stream.Keys) > 0 {
		return err
	}
	return fmt.Errorf("the cursor %s was compared as text, where %s sorts before %s although it is later, so such rows may have "+
		"been missed; set options.moved: true for one run to take them, perhaps again, or %s", r.cursor.Name, *misplaced, text, Reread)
}

// raiseFloor finds the floor for the next read, and returns the highest cursor from the last floor on, or nil.
// It comes before the scan, so that the scan sees every row that had committed by then.
func (r *cursorRead) raiseFloor(ctx context.Context) (highest *string, err error) {
	if r.cursor.Type == "" {
		return nil, nil
	}
	r.next.Scale = scaleOf(r.cursor)
	condition := r.fromFloor()
	if r.next.Scale == byTime { // one row dated in the future must not hide all that come before that day
		condition += " AND " + r.compare("<=", time.Now().UTC().Truncate(time.Millisecond).Format(timeLayout))
	}
	var limit string
	if versioner, ok := r.server.(Versioner); ok {
		limit = versioner.LowestUncommitted(r.cursor)
	}
	if limit != "" {
		condition += " AND " + r.cursor.Select + " < " + limit
	}
	lower, err := lookback(r.stream.Options.Lookback, r.cursor)
	if err != nil {
		return nil, err
	}
	highest, err = scanner(r.server.Scan).value(ctx, r.selecting("max("+r.cursor.Select+")", condition), r.cursor)
	if err != nil || highest == nil {
		return nil, err
	}
	if err := r.checkTextOrder(ctx, *highest); err != nil {
		return nil, err
	}
	floor, ok := lower(*highest)
	switch {
	case !ok || !r.rises(floor):
	case limit != "":
		r.raiseTo(floor)
	default:
		err = r.raiseBehindTransactions(ctx, floor)
	}
	return highest, err
}

// rises reports whether a floor is above the one so far. One of text must not be below it.
func (r *cursorRead) rises(floor string) bool {
	if r.next.Floor == nil {
		return true
	}
	switch r.next.Scale {
	case byTime:
		return floor > *r.next.Floor
	case byNumber:
		number, isNumber := new(big.Rat).SetString(floor)
		last, wasNumber := new(big.Rat).SetString(*r.next.Floor)
		return isNumber && (!wasNumber || number.Cmp(last) > 0)
	}
	return floor != *r.next.Floor
}

func (r *cursorRead) raiseTo(floor string) {
	if r.rises(floor) {
		r.next.Floor = &floor
	}
}

// lowering takes a distance from a cursor. It fails for a value with no place on the scale, such as NaN or a zero date.
type lowering func(cursor string) (floor string, ok bool)

// lookback reads options.lookback.
func lookback(text string, cursor Column) (lowering, error) {
	switch scale := scaleOf(cursor); {
	case text == "" && scale == byTime:
		return func(highest string) (string, bool) { return lowerTime(highest, defaultLookback(highest, cursor)) }, nil
	case text == "" || text == "0":
		return func(highest string) (string, bool) { return asFloor(highest, scale) }, nil
	case scale == byTime:
		distance, err := metadata.ParseDuration(text)
		if err != nil {
			return nil, fmt.Errorf("options.lookback: the cursor %s is a time, and %w", cursor.Name, err)
		}
		return func(highest string) (string, bool) { return lowerTime(highest, distance) }, nil
	case scale == byOrder:
		return nil, fmt.Errorf("options.lookback needs a cursor that is a time or a number, and %s is %s", cursor.Name, cursor.Type)
	case !isDistance(text):
		return nil, fmt.Errorf("options.lookback: the cursor %s is a number, so write a number such as 1000, not %q", cursor.Name, text)
	}
	return func(highest string) (string, bool) { return lowerNumber(highest, text) }, nil
}

// defaultLookback is none once a table has been still for long enough, so that an idle sync reads little.
func defaultLookback(highest string, cursor Column) time.Duration {
	recent := recentLookback
	if cursor.Type != "timestamptz" {
		recent += westernmost
	}
	if at, _ := parseTime(highest); time.Since(at) > recent {
		return 0
	}
	return recentLookback
}

// asFloor writes a cursor as floors are stored.
func asFloor(cursor string, scale scale) (string, bool) {
	switch scale {
	case byTime:
		return lowerTime(cursor, 0)
	case byNumber:
		return lowerNumber(cursor, "0")
	}
	return cursor, true
}

func lowerTime(cursor string, distance time.Duration) (string, bool) {
	at, ok := parseTime(cursor)
	floor := at.Add(-distance).UTC().Format(timeLayout)
	return floor, ok && floor >= "0001"
}

func lowerNumber(cursor, distance string) (string, bool) {
	floor, ok := new(big.Rat).SetString(cursor)
	if !ok {
		return "", false
	}
	back, _ := new(big.Rat).SetString(distance)
	digits, _ := floor.Sub(floor, back).FloatPrec()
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
