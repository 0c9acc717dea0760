package mysql

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/go-mysql-org/go-mysql/replication"

	"ingest/internal/engine/schema"
	"ingest/sources/internal/database"
)

// reader turns one stretch of the log into events.
type reader struct {
	*follower
	ctx context.Context
	to  *database.Landing
	at  cursor

	layout   *layout
	sequence database.Sequence
	// touched is set if the open transaction has changed the table.
	touched bool
	// committed is when the open transaction did so.
	committed time.Time
	// nets is set if keys may repeat within a transaction.
	nets bool
}

// readLog lands the changes from a position to the target or a full batch, and returns how far it got.
func (f *follower) readLog(ctx context.Context, from cursor, to *database.Landing) (_ cursor, err error) {
	r := &reader{follower: f, ctx: ctx, to: to, at: from}
	if from.place != f.target {
		if f.cascades, err = f.cascadesInto(ctx, f.table); err != nil {
			return from, err
		}
		if err := f.walk(ctx, from.place, f.target, r.take); err != nil {
			return from, err
		}
	}
	if r.at.rank() < f.target.rank() {
		return r.at, nil
	}
	sameLayout := func(a, b column) bool { a.Filled = b.Filled; return a == b }
	if r.at.Altered {
		err := r.resolve()
		return r.at, err
	} else if !slices.EqualFunc(r.at.Columns, f.table.columns, sameLayout) {
		return from, unreadable("the table's columns changed, and the log does not say when")
	}
	return r.at, nil
}

func (r *reader) take(event *replication.BinlogEvent, end place) error {
	if end.File != r.at.File {
		r.at.Begun = 0
	}
	r.at.place = end
	// Rows take the place of the event before them, which is inside their transaction, so beyond any copy that lacks them.
	if _, isRows := event.Event.(*replication.RowsEvent); !isRows && r.sequence.Place != end.rank() {
		r.sequence = database.Sequence{Place: end.rank()}
	}
	switch e := event.Event.(type) {
	case *replication.FormatDescriptionEvent:
		if r.at.Begun != 0 && r.at.Begun != event.Header.Timestamp {
			return lost(end)
		}
		r.at.Begun = event.Header.Timestamp
	case *replication.GTIDEvent: // it starts a transaction, but is written at commit
		r.committed = cmp.Or(e.OriginalCommitTime(), time.Unix(int64(event.Header.Timestamp), 0))
	case *replication.MariadbGTIDEvent:
		r.committed = time.Unix(int64(event.Header.Timestamp), 0)
	case *replication.TransactionPayloadEvent: // a compressed transaction
		r.sequence = database.Sequence{Place: end.rank() - 1}
		for _, inner := range e.Events {
			if rows, ok := inner.Event.(*replication.RowsEvent); ok {
				if err := r.rows(rows); err != nil {
					return err
				}
			}
		}
		return r.commit()
	case *replication.RowsEvent:
		return r.rows(e)
	case *replication.XIDEvent:
		return r.commit()
	case *replication.QueryEvent:
		return r.statement(string(e.Query), string(e.Schema))
	}
	switch kind := event.Header.EventType; {
	case kind == replication.XA_PREPARE_LOG_EVENT && r.touched:
		return fmt.Errorf("an XA transaction changed %s, and the log has its rows before they commit; "+
			"use mode: snapshot or mode: cursor", r.table)
	case kind == replication.INCIDENT_EVENT:
		return unreadable("the server says that its log lacks some changes")
	}
	return nil
}

func (r *reader) commit() error {
	if r.touched && r.nets {
		// Just inside the transaction: a copy at its end comes after it.
		sequence := database.Sequence{Place: r.at.rank() - 1}
		err := r.to.Net().Commit(func(op string, row database.Row) error { return r.to.Event(op, sequence.Next(), row) })
		if err != nil {
			return err
		}
	}
	r.touched = false
	if r.to.Full() && r.at.Offset <= math.MaxUint32 {
		return errEnough
	}
	return nil
}

func (r *reader) statement(text, current string) error {
	switch {
	case text == "COMMIT":
		return r.commit()
	case strings.HasPrefix(text, "ROLLBACK") && r.touched:
		return unreadable("a transaction that changed the table was logged and rolled back")
	}
	switch r.effectOf(text, current) {
	case truncated:
		// Just inside the statement: a copy at its end comes after it.
		r.sequence = database.Sequence{Place: r.at.rank() - 1}
		r.to.SetTime(r.committed)
		return r.to.Truncate(r.sequence.Next(), selected(r.at.Columns))
	case dropped:
		return fmt.Errorf("the table %s was dropped, and another now has its name; %s", r.table, database.Resync)
	case extended, altered:
		r.at.Altered = true
	case rewritten:
		return unreadable("a statement changed or replaced the table, and the log does not have its rows")
	case untouched:
	}
	return nil
}

// resolve finds the columns after an ALTER TABLE. The log does not name them, so they are the
// catalog's, provided that no later statement has moved them.
func (r *reader) resolve() error {
	if r.at.rank() < r.target.rank() {
		err := r.walk(r.ctx, r.at.place, r.target, func(event *replication.BinlogEvent, _ place) error {
			if e, ok := event.Event.(*replication.QueryEvent); ok && r.effectOf(string(e.Query), string(e.Schema)) == altered {
				return unreadable("the table was altered more than once since the last sync, so the columns of the rows between are not known")
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	r.at.Columns, r.at.Altered, r.layout = r.table.columns, false, nil
	return nil
}

// layOut prepares for rows of a width. Columns that were added later are missing from the
// end, and a server may log hidden ones there.
func (r *reader) layOut(width int) (err error) {
	if r.at.Altered {
		if err := r.resolve(); err != nil {
			return err
		}
	}
	width = min(width, len(r.at.Columns))
	if r.layout == nil || len(r.layout.columns) != width {
		if r.layout, err = r.newLayout(r.ctx, r.at.Columns[:width]); err != nil {
			return unreadable("the key's columns changed")
		}
		r.nets = len(r.layout.keys) > 0 && !database.IsEnforced(r.layout.selected, r.layout.keys, r.table.primary)
	}
	r.to.SetTime(r.committed)
	return r.to.BeginEvents(r.layout.selected)
}

func (r *reader) rows(e *replication.RowsEvent) error {
	r.noteCascades(e)
	if !r.same(r.table.Name, string(e.Table.Schema), string(e.Table.Table)) {
		return nil
	}
	if err := r.layOut(int(e.ColumnCount)); err != nil {
		return err
	}
	r.touched = true
	width := len(r.layout.columns)
	if slices.ContainsFunc(e.SkippedColumns, func(skipped []int) bool { return len(skipped) > 0 && skipped[0] < width }) {
		return unreadable("a writer logged only some columns, as binlog_row_image other than FULL does")
	}
	for i, values := range e.Rows {
		var err error
		switch {
		case e.Type() == replication.EnumRowsEventTypeInsert:
			err = r.land(schema.OpInsert, values[:width])
		case e.Type() == replication.EnumRowsEventTypeDelete:
			err = r.land(schema.OpDelete, values[:width])
		case i%2 == 1: // an update has the row before, then the row after
			err = r.update(e.Rows[i-1][:width], values[:width])
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *reader) land(op string, values []any) error {
	row, err := r.layout.after.Row(values)
	switch {
	case err != nil:
		return err
	case !r.nets:
		return r.to.Event(op, r.sequence.Next(), row)
	case op == schema.OpInsert:
		return r.to.Net().Change(r.layout.keys, nil, row)
	}
	return r.to.Net().Change(r.layout.keys, row, nil)
}

func (r *reader) update(was, is []any) error {
	before, err := r.layout.before.Row(was)
	if err != nil {
		return err
	}
	after, err := r.layout.after.Row(is)
	if err != nil {
		return err
	}
	if r.nets {
		return r.to.Net().Change(r.layout.keys, before, after)
	}
	if !database.KeyChanged(r.layout.keys, before, after) {
		return r.to.Event(schema.OpUpdate, r.sequence.Next(), after)
	}
	if err := r.to.Event(schema.OpDelete, r.sequence.Next(), before); err != nil {
		return err
	}
	return r.to.Event(schema.OpInsert, r.sequence.Next(), after)
}
