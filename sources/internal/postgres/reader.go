package postgres

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pglogrepl"

	"ingest/internal/engine/schema"
	"ingest/internal/fault"
	"ingest/sources/internal/database"
)

// reader is one stream's part in a pass. Until done is closed, it belongs to the pass.
type reader struct {
	*follower
	ctx      context.Context
	table    followedTable
	to       *database.Landing
	born, at lsn
	done     chan struct{}
	err      error

	// columns and keys are the table's at this point of the log.
	columns []database.Column
	keys    []int
	// nets is set if keys may repeat within a transaction.
	nets     bool
	sequence database.Sequence
	arrays   arrays
	// visible is the last transaction that queries are known to see.
	visible uint32
	warned  bool
}

// take lands a message of a transaction, if it is about the reader's table.
func (r *reader) take(transaction *pglogrepl.BeginMessage, message pglogrepl.Message) error {
	if relation, ok := message.(*pglogrepl.RelationMessage); ok && relation.RelationID == r.table.oid {
		return r.define(relation)
	}
	if transaction == nil || transaction.FinalLSN < r.at { // the pass started earlier, for another stream
		return nil
	}
	if place := uint64(transaction.FinalLSN); r.sequence.Place != place {
		r.sequence = database.Sequence{Place: place}
		r.to.SetTime(transaction.CommitTime)
	}
	switch m := message.(type) {
	case *pglogrepl.InsertMessage:
		if m.RelationID == r.table.oid {
			return r.insertOrDelete(schema.OpInsert, values(m.Tuple))
		}
	case *pglogrepl.UpdateMessage:
		if m.RelationID == r.table.oid {
			return r.update(transaction.Xid, m)
		}
	case *pglogrepl.DeleteMessage:
		if m.RelationID == r.table.oid {
			return r.insertOrDelete(schema.OpDelete, values(m.OldTuple))
		}
	case *pglogrepl.TruncateMessage:
		if slices.Contains(m.RelationIDs, r.table.oid) {
			return r.truncate()
		}
	}
	return nil
}

func (r *reader) define(relation *pglogrepl.RelationMessage) (err error) {
	var fields []field
	identity := r.table.identity
	if relation.ReplicaIdentity != 'f' {
		identity = nil
	}
	for _, c := range relation.Columns {
		fields = append(fields, field{c.Name, c.DataType, c.TypeModifier})
		if c.Flags&1 != 0 && relation.ReplicaIdentity != 'f' {
			identity = append(identity, c.Name)
		}
	}
	columns, err := columnsOf(r.ctx, r.db, r.table.oid, fields)
	if err == nil && !slices.Equal(columns, r.columns) {
		err = r.landNet()
	}
	if err != nil {
		return err
	}
	r.columns = columns
	if r.keys, err = database.KeyPositions(r.columns, r.stream.Keys, identity); err != nil {
		return err
	}
	logsWholeRows := relation.ReplicaIdentity == 'f' && (r.table.kind != "p" || r.table.logsWholeRows)
	r.nets = logsWholeRows && len(r.keys) > 0 && !database.IsEnforced(r.columns, r.keys, identity)
	for _, key := range r.keys {
		if relation.Columns[key].Flags&1 == 0 {
			return fmt.Errorf("changes were lost: for a time, the replica identity of %s left out its key %s; %s",
				r.table, r.columns[key].Name, database.Resync)
		}
	}
	return nil
}

func values(tuple *pglogrepl.TupleData) database.Row {
	row := make(database.Row, len(tuple.Columns))
	for i, column := range tuple.Columns {
		if column.DataType == pglogrepl.TupleDataTypeText {
			row[i] = column.Data
			if row[i] == nil {
				row[i] = []byte{}
			}
		}
	}
	return row
}

func (r *reader) insertOrDelete(op string, row database.Row) error {
	switch {
	case !r.nets:
		return r.land(op, row, nil)
	case op == schema.OpInsert:
		return r.to.Net().Change(r.keys, nil, row)
	}
	return r.to.Net().Change(r.keys, row, nil)
}

// landNet lands the net effect of the changes that were held back.
func (r *reader) landNet() error {
	return r.to.Net().Commit(func(op string, row database.Row) error { return r.landNow(op, row, nil) })
}

func (r *reader) truncate() error {
	if err := r.landNet(); err != nil {
		return err
	}
	return r.to.Truncate(r.sequence.Next(), r.columns)
}

// land keeps a change behind those that were held back before the table's replica identity changed.
func (r *reader) land(op string, row database.Row, unchanged []int) error {
	if err := r.landNet(); err != nil {
		return err
	}
	return r.landNow(op, row, unchanged)
}

func (r *reader) landNow(op string, row database.Row, unchanged []int) error {
	if err := r.to.BeginEvents(r.columns); err != nil {
		return err
	}
	r.arrays.toJSON(r.columns, row)
	return r.to.Event(op, r.sequence.Next(), row, unchanged...)
}

func (r *reader) update(xid uint32, m *pglogrepl.UpdateMessage) (err error) {
	after := values(m.NewTuple)
	var before database.Row
	if m.OldTuple != nil {
		before = values(m.OldTuple)
	}
	// The log leaves out a TOASTed value that did not change, unless the old row has it. It is never NULL.
	var unchanged []int
	for i, column := range m.NewTuple.Columns {
		if column.DataType != pglogrepl.TupleDataTypeToast {
			continue
		}
		if before != nil && before[i] != nil {
			after[i] = before[i]
		} else {
			unchanged = append(unchanged, i)
		}
	}
	if r.nets && before != nil {
		return r.to.Net().Change(r.keys, before, after)
	}
	if before == nil || !database.KeyChanged(r.keys, before, after) {
		return r.land(schema.OpUpdate, after, unchanged)
	}
	// The new key has no earlier version that could supply those values.
	if unchanged, err = r.lookUp(xid, after, unchanged); err != nil {
		return err
	}
	if err := r.land(schema.OpDelete, before, nil); err != nil {
		return err
	}
	return r.land(schema.OpInsert, after, unchanged)
}

// lookUp fills in values from the table, and returns those that it no longer has. If the row has
// changed or gone since, a later event says so, and the table ends right either way.
func (r *reader) lookUp(xid uint32, row database.Row, wanted []int) (missing []int, err error) {
	if len(wanted) == 0 {
		return nil, nil
	}
	if err := r.awaitVisible(xid); err != nil {
		return nil, err
	}
	var where []string
	for _, key := range r.keys {
		where = append(where, r.columns[key].Select+" = "+database.Text(string(row[key])))
	}
	for _, i := range wanted { // one at a time, because a column may be gone by now
		exact := false
		query := fmt.Sprintf("SELECT %s, xmin FROM %s WHERE %s", r.columns[i].Select, r.table.own(), strings.Join(where, " AND "))
		err := r.Scan(r.ctx, query, nil, func(found database.Row) error {
			row[i], exact = slices.Clone(found[0]), string(found[1]) == fmt.Sprint(xid)
			return nil
		})
		if err != nil && sqlState(err) != undefinedColumn {
			return nil, err
		}
		if row[i] == nil {
			missing = append(missing, i)
		}
		if !exact && !r.warned {
			r.warned = true
			r.warnOfInexact(r.columns[i].Name)
		}
	}
	return missing, nil
}

func (r *reader) warnOfInexact(column string) {
	message := fmt.Sprintf("a row of %s changed its key, and the log leaves out its large value of %s; "+
		"that version may show a later value or none", r.table, column)
	if !r.table.hasVirtual {
		message += fmt.Sprintf(". For exact history, run: ALTER TABLE %s REPLICA IDENTITY FULL;", r.table.quoted())
	}
	r.stream.Warn(message)
}

// awaitVisible waits for a transaction whose commit is in the log to show in queries, which is when it drops its locks.
func (r *reader) awaitVisible(xid uint32) error {
	for r.visible != xid {
		var running bool
		err := r.db.QueryRowContext(r.ctx, "SELECT EXISTS (SELECT FROM pg_locks WHERE transactionid::text = $1)",
			fmt.Sprint(xid)).Scan(&running)
		if err != nil {
			return err
		}
		if !running {
			r.visible = xid
		} else if err := fault.Sleep(r.ctx, 10*time.Millisecond); err != nil {
			return err
		}
	}
	return nil
}
