package database

import (
	"context"
	"errors"
	"iter"
	"slices"
	"time"
)

// A cursor gets its value when a row is written, and the row is seen only at commit. So the floor must stay at or
// below every value that an open transaction may yet commit. A Server shows those in one of three ways, to any user.

// Versioner is a Server that knows the lowest uncommitted value of some columns.
type Versioner interface {
	// LowestUncommitted returns SQL for that value, or "" for another column.
	LowestUncommitted(cursor Column) string
}

// DirtyReader is a Server that can read uncommitted rows.
type DirtyReader interface {
	// ScanDirty is Scan at the isolation level READ UNCOMMITTED.
	ScanDirty(ctx context.Context, query string, columns []Column, each func(Row) error) error
	// Checksum returns an aggregate, of text, that tells one set of an expression's values from another.
	Checksum(expression string) string
}

// TransactionLister is a Server that can list the open transactions.
type TransactionLister interface {
	OpenTransactions(ctx context.Context, relation Relation) ([]Transaction, error)
}

// Transaction is an open one.
type Transaction struct {
	// ID is empty for one that may have had another ID before.
	ID string
	// Writes is set if it may have written to the relation, or drawn an id for it.
	Writes bool
}

// waitingFloor becomes the floor once the transactions that were open when it was found have ended.
// Any that began later draws higher values.
type waitingFloor struct {
	Floor        string   `json:"floor"`
	Transactions []string `json:"transactions"`
}

func (w *waitingFloor) waitsFor(open []Transaction) bool {
	return slices.ContainsFunc(open, func(t Transaction) bool { return t.ID == "" || slices.Contains(w.Transactions, t.ID) })
}

const (
	// Most transactions end at once, and a short wait spares reading rows twice: on a first read, all of them.
	usualWait, firstWait = 100 * time.Millisecond, 2 * time.Second
	// longestIdle is how long a transaction may be open before it writes a row with the time at which it began.
	longestIdle = 24 * time.Hour
)

// raiseBehindTransactions raises the floor towards a value, as far as open transactions allow.
func (r *cursorRead) raiseBehindTransactions(ctx context.Context, floor string) error {
	switch server := r.server.(type) {
	case TransactionLister:
		return r.raiseBehindListed(ctx, server, floor)
	case DirtyReader:
		return r.raiseBehindUncommitted(ctx, server, floor)
	}
	r.raiseTo(floor) // one writer at a time, so rows commit in order
	return nil
}

func (r *cursorRead) raiseBehindListed(ctx context.Context, server TransactionLister, floor string) error {
	list := func() ([]Transaction, error) {
		open, err := server.OpenTransactions(ctx, r.relation)
		// A time may be that of the transaction's start, so one that has written nothing counts too.
		return slices.DeleteFunc(open, func(t Transaction) bool { return !t.Writes && r.next.Scale != byTime }), err
	}
	open, err := list()
	waiting := &waitingFloor{Floor: floor}
	for _, t := range open {
		waiting.Transactions = append(waiting.Transactions, t.ID)
	}
	earlier, wait := r.last.Next, usualWait
	if earlier != nil && earlier.waitsFor(open) {
		wait = 0
	} else if r.last.Floor == nil {
		wait = firstWait
	}
	for pause := time.Millisecond; err == nil && waiting.waitsFor(open) && pause < wait; pause *= 2 {
		time.Sleep(pause / 2)
		open, err = list()
	}
	switch {
	case err != nil:
		return err
	case !waiting.waitsFor(open) || earlier != nil && earlier.Floor == floor && !earlier.waitsFor(open):
		r.raiseTo(floor)
		r.next.Next = nil
	case earlier == nil:
		r.next.Next = waiting
	case !earlier.waitsFor(open):
		r.raiseTo(earlier.Floor)
		r.next.Next = waiting
	}
	writing := slices.ContainsFunc(open, func(t Transaction) bool { return t.Writes })
	if safe, ok := lowerTime(floor, longestIdle); ok && !writing && r.next.Scale == byTime {
		r.raiseTo(safe)
	}
	return nil
}

func (r *cursorRead) raiseBehindUncommitted(ctx context.Context, server DirtyReader, floor string) error {
	passed := r.fromFloor() + " AND " + r.compare("<", floor)
	checksum, text := r.selecting(server.Checksum(r.cursor.Select), passed), Column{Type: "varchar"}
	committed, err := scanner(r.server.Scan).value(ctx, checksum, text)
	if err != nil {
		return err
	}
	written, err := scanner(server.ScanDirty).value(ctx, checksum, text)
	if err != nil {
		return err
	}
	if committed == nil || written == nil || *committed != *written {
		lowest, err := r.lowestUncommitted(ctx, server, r.selecting(r.cursor.Select, passed)+" ORDER BY 1")
		if err != nil {
			return err
		}
		if lowest != nil {
			held, ok := asFloor(*lowest, r.next.Scale)
			if !ok {
				return nil
			}
			floor = held
		}
	}
	r.raiseTo(floor)
	return nil
}

var errEnough = errors.New("no more rows are needed")

// lowestUncommitted returns the first value of an ordered query that only a dirty read gives, or nil.
// The dirty read starts second, so that a row which is deleted meanwhile does not pass for one.
func (r *cursorRead) lowestUncommitted(ctx context.Context, server DirtyReader, query string) (lowest *string, err error) {
	var committedErr error
	nextCommitted, stop := iter.Pull(func(yield func(string) bool) {
		committedErr = r.server.Scan(ctx, query, []Column{r.cursor}, func(row Row) error {
			if !yield(string(row[0])) {
				return errEnough
			}
			return nil
		})
	})
	defer stop()
	committed, more := nextCommitted()
	err = server.ScanDirty(ctx, query, []Column{r.cursor}, func(row Row) error {
		for more && committed != string(row[0]) {
			committed, more = nextCommitted()
		}
		if !more {
			lowest = new(string(row[0]))
			return errEnough
		}
		committed, more = nextCommitted()
		return nil
	})
	if errors.Is(err, errEnough) {
		err = nil
	}
	return lowest, errors.Join(err, committedErr)
}
