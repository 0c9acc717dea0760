package flow

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"ingest/internal/engine"
	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/fault"
	"ingest/internal/lake"
	"ingest/internal/pipeline"
	"ingest/internal/pipeline/cdc"
)

// Erasure finds the records and rows of one kind of forgotten subjects.
type Erasure struct {
	Env       *Env
	Kind      string
	Forgotten *lake.Suppressed
	// Found gets the values of the subjects whose rows were seen.
	Found map[string]bool
}

// Holding is what a bronze table has of the subjects.
type Holding struct {
	Removal
	Count int64
	// Earliest is when the first of those records came.
	Earliest time.Time
	// Doubtful counts the other malformed records in whose text a subject's value occurs, and Unparsed all the others.
	Doubtful, Unparsed int64
	// Unknown is set if the table has no column where `subjects` says.
	Unknown error
	// Unsafe is set if the records must stay for now, since a CDC table could not follow.
	Unsafe error

	owners owners
	// takeovers selects the records that took a key from someone else, if there are any.
	takeovers sqlb.SQL
}

func (e Erasure) finder(s *lake.Session, paths []string) subjectFinder {
	subjects := make([]pipeline.Subject, len(paths))
	for i, path := range paths {
		subjects[i] = pipeline.Subject{Kind: e.Kind, Path: path}
	}
	finder := newSubjectFinder(s, e.Forgotten, subjects)
	finder.found = e.Found
	return finder
}

// InBronze looks for the subjects' records, and changes nothing.
func (e Erasure) InBronze(ctx context.Context, s *lake.Session, load *pipeline.Flow, head *lake.Head) (h Holding, err error) {
	finder := e.finder(s, load.Node.SubjectPaths(e.Kind))
	h.KeepsSnapshots = true
	for _, role := range []lake.Role{lake.Target, lake.Malformed} {
		table, err := head.Table(ctx, role)
		if err != nil {
			return h, err
		}
		if table.Rows() == 0 && (role != lake.Target || head.Expired[role].Rows == 0) {
			continue
		}
		rows, err := table.Query(ctx, s)
		if err != nil {
			return h, err
		}
		isTheirs, err := finder.condition(ctx, rows, table.Schema)
		if err != nil {
			return h, err
		}
		if role == lake.Target {
			h.Unknown = finder.checkPaths(load, table.Schema, isTheirs)
			h.owners = owners{subjectFinder: finder, keying: e.Env.keyingOf(ctx, load, table.Schema)}
			err = h.pickRecords(ctx, head, table, rows, isTheirs)
			if err == nil && !isTheirs.IsZero() {
				err = e.checkKeyed(ctx, &h, load, rows, table.Schema)
			}
			isTheirs = h.Records
		} else {
			h.Malformed = isTheirs
			err = h.countDoubtful(ctx, finder, sqlb.Where(rows, sqlb.F("NOT $1", sqlb.Or(isTheirs))))
		}
		if err = errors.Join(err, h.count(ctx, s, rows, isTheirs)); err != nil {
			return h, err
		}
	}
	return h, nil
}

// pickRecords adds to the records that name a subject the change events that are theirs by their key.
func (h *Holding) pickRecords(ctx context.Context, head *lake.Head, bronze *lake.Table, rows, isTheirs sqlb.SQL) error {
	if h.Records = isTheirs; len(h.owners.watched()) == 0 {
		return nil
	}
	known, err := head.Table(ctx, lake.Owners)
	if err == nil {
		err = h.owners.read(ctx, known)
	}
	if err == nil {
		h.Records, h.takeovers, err = h.owners.judgeStored(ctx, head, bronze, rows, isTheirs)
	}
	return err
}

// TakeOut retracts the records, and remembers their keys. A record that took its key from someone else leaves a delete
// in its place, or that one's row would be current again.
func (h Holding) TakeOut(ctx context.Context, load *pipeline.Flow, b *Batch) error {
	if _, _, err := takeOut(ctx, load, b, h.Removal); err != nil {
		return err
	}
	if err := h.owners.store(ctx, b.Tx); err != nil || h.takeovers.IsZero() || len(h.owners.kept) == 0 {
		return err
	}
	bronze, err := b.Tx.Table(ctx, lake.Target)
	if err != nil {
		return err
	}
	deletes := h.owners.asDeletes(sqlb.F("$1 ORDER BY $2", h.takeovers, arrivalColumn), bronze.Schema)
	if err := makeRoomForDeletes(ctx, b.Session, b.Tx); err != nil {
		return err
	}
	files, err := bronze.Append(ctx, b.Session, deletes, bronze.Schema, lake.Layout{Ordered: true, ClusterBy: load.ClusterBy})
	progress := b.Tx.Flows[load.ID()]
	progress.Totals.Add(lake.Counts{Read: lake.RowsIn(files), Written: lake.RowsIn(files)})
	b.Tx.Flows[load.ID()] = progress
	return err
}

func (h *Holding) count(ctx context.Context, s *lake.Session, rows, isTheirs sqlb.SQL) error {
	if isTheirs.IsZero() {
		return nil
	}
	earliest := sqlb.Either("epoch_us(min($1))", "unix_micros(min($1))", sqlb.Ident(schema.IngestedAt))
	row, err := engine.One(ctx, s, sqlb.Select(sqlb.Where(rows, isTheirs), sqlb.F("count(*)"), earliest))
	if err != nil || row.Int(0) == 0 {
		return err
	}
	if at := time.UnixMicro(row.Int(1)).UTC(); h.Count == 0 || at.Before(h.Earliest) {
		h.Earliest = at
	}
	h.Count += row.Int(0)
	return nil
}

func (h *Holding) countDoubtful(ctx context.Context, finder subjectFinder, malformed sqlb.SQL) error {
	finder.found = nil
	words := []locator{textLocator(sqlb.Ident(schema.Raw), wordsOf)}
	mentions, err := finder.matching(ctx, malformed, func(string) []locator { return words })
	if err != nil {
		return err
	}
	row, err := engine.One(ctx, finder.session, sqlb.Select(malformed, sqlb.F("count(*), count(CASE WHEN $1 THEN 1 END)", sqlb.Or(mentions))))
	if err == nil {
		h.Doubtful, h.Unparsed = row.Int(1), row.Int(0)-row.Int(1)
	}
	return err
}

// checkPaths refuses a misspelt column, by which nobody would ever be found.
func (f subjectFinder) checkPaths(load *pipeline.Flow, columns schema.Schema, isTheirs sqlb.SQL) error {
	for _, subject := range f.subjects {
		mayBeRescued := load.Load.Evolution == "rescue" && !isTheirs.IsZero()
		if len(locatorsAt(columns, subject.Path, sqlb.Ident)) == 0 && !mayBeRescued {
			return fmt.Errorf("subjects names the column %q, which it does not have (if the source has yet to send it, declare it in `schema`)%s",
				subject.Path, fault.DidYouMean(subject.Path, columns.Data().Names()))
		}
	}
	return nil
}

// oneOfRows is the condition that a row equals, in some columns, one of those that a query gives now.
func oneOfRows(ctx context.Context, s *lake.Session, rows sqlb.SQL, columns []string) (sqlb.SQL, error) {
	var renamed, same []sqlb.SQL
	for i, name := range columns {
		other := schema.HelperPrefix + "other" + strconv.Itoa(i)
		renamed, same = append(renamed, sqlb.As(sqlb.Ident(name), other)), append(same, sqlb.Same(sqlb.Ident(other), sqlb.Ident(name)))
	}
	staged, err := s.Stage(ctx, sqlb.Select(rows, sqlb.F("DISTINCT $1", sqlb.List(renamed...))))
	return sqlb.F("EXISTS (SELECT 1 FROM ($1) AS others WHERE $2)", staged, sqlb.And(same...)), err
}

// Why InTable may not be able to clean a table.
var (
	ErrUntraced = errors.New("it has no column with the subject's value, by which to find them")
	ErrView     = errors.New("a view cannot give up single rows")
)

// InTable takes back the subjects' rows from a table that does not follow its source in that, by the table's own columns.
// A view cannot be changed so: it is only found to have none.
func (e Erasure) InTable(ctx context.Context, node *pipeline.Node, b *Batch) error {
	var withdrawn lake.Counts
	for _, role := range []lake.Role{lake.Target, lake.Rejected, cdc.Events} {
		if b.Tx.Base().Tables[role].Rows == 0 {
			continue
		}
		table, err := b.Tx.Table(ctx, role)
		if err != nil {
			return err
		}
		isTheirs, err := e.rowsIn(ctx, b.Session, pipeline.Table{Node: node, Role: role}, table.Table)
		switch {
		case err != nil:
			return err
		case isTheirs.IsZero():
			continue
		case node.Flows[0].Refine == nil:
			return ErrView
		}
		found, err := table.RetractWhere(ctx, b.Session, isTheirs)
		if err != nil {
			return err
		}
		if role == lake.Rejected {
			withdrawn.Quarantined = found
		} else { // a table with an event store counts the events
			withdrawn.Written = found
		}
	}
	if withdrawn != (lake.Counts{}) {
		addWithdrawn(b.Tx, node, withdrawn)
		b.Tx.Retractions = b.Tx.Base().Retractions + 1
	}
	return nil
}

// rowsIn returns the condition for the subjects' rows in one of a node's tables, or zero if it has none.
func (e Erasure) rowsIn(ctx context.Context, s *lake.Session, of pipeline.Table, table *lake.Table) (sqlb.SQL, error) {
	if of.Role == cdc.Events {
		of.Role = lake.Target
	}
	paths := slices.DeleteFunc(e.Env.subjectPaths(ctx, of, e.Kind), func(path string) bool { return len(locatorsOf(table.Schema, path)) == 0 })
	if len(paths) == 0 {
		return sqlb.SQL{}, ErrUntraced
	}
	rows, err := table.Query(ctx, s)
	if err != nil {
		return rows, err
	}
	finder := e.finder(s, paths)
	isTheirs, err := finder.condition(ctx, rows, table.Schema)
	if err != nil || of.Role != lake.Target {
		return isTheirs, err
	}
	return e.withUnnamed(ctx, finder, of.Node, table, isTheirs)
}

// addWithdrawn keeps a table's totals true. Which of several flows wrote the rows is not known, and only the sum is checked.
func addWithdrawn(tx *lake.Tx, node *pipeline.Node, counts lake.Counts) {
	for _, f := range node.Flows {
		if progress, known := tx.Flows[f.ID()]; known {
			progress.Withdrawn.Add(counts)
			tx.Flows[f.ID()] = progress
			return
		}
	}
}

// Count returns how many of a table's rows name one of the subjects, or nil if its rows do not say.
func (e Erasure) Count(ctx context.Context, s *lake.Session, of pipeline.Table) (*int64, error) {
	head, err := e.Env.Head(ctx, of.Node)
	if err != nil || head.Tables[of.Role].Rows == 0 {
		return new(int64), err
	}
	table, err := head.Table(ctx, of.Role)
	if err != nil {
		return nil, err
	}
	isTheirs, err := e.rowsIn(ctx, s, of, table)
	if errors.Is(err, ErrUntraced) {
		return nil, nil
	} else if err != nil || isTheirs.IsZero() {
		return new(int64), err
	}
	rows, err := table.Query(ctx, s)
	if err != nil {
		return nil, err
	}
	count, err := engine.Count(ctx, s, sqlb.Where(rows, isTheirs))
	return &count, err
}

// dropSpentFloors deletes the floors of the keys that have no event left.
func dropSpentFloors(ctx context.Context, b *Batch) error {
	if b.Tx.Base().Tables[cdc.Floors].Rows == 0 {
		return nil
	}
	floors, err := b.Tx.Table(ctx, cdc.Floors)
	if err != nil {
		return err
	}
	store, err := b.Tx.Table(ctx, cdc.Events)
	if err != nil {
		return err
	}
	events, err := store.Query(ctx, b.Session)
	if err != nil {
		return err
	}
	keys := floors.Schema.Where(func(f schema.Field) bool { return !schema.IsHelper(f.Name) })
	hasEvents, err := oneOfRows(ctx, b.Session, sqlb.Conform(events, store.Schema, keys), keys.Names())
	if err == nil {
		_, err = floors.DeleteWhere(ctx, b.Session, sqlb.F("NOT $1", hasEvents))
	}
	return err
}

// Settle takes out what live files still hold of deleted rows: the floors of their keys, and rows that are only marked as deleted.
func Settle(ctx context.Context, b *Batch) error {
	if err := dropSpentFloors(ctx, b); err != nil {
		return err
	}
	for role, pin := range b.Tx.Base().Tables {
		if !pin.Vectors {
			continue
		}
		table, err := b.Tx.Table(ctx, role)
		if err != nil {
			return err
		}
		if err := table.RewriteMarked(ctx, b.Session); err != nil {
			return err
		}
	}
	return nil
}

// Joins reports whether a flow writes each row once, with values that it has looked up in other tables.
func Joins(f *pipeline.Flow) bool { return f.Refine != nil && len(storedInputs(f)) > 1 }

// Unread returns the nodes whose changes a flow has begun to take, and has not caught up with.
func (e *Env) Unread(ctx context.Context, f *pipeline.Flow) (unread []*pipeline.Node, err error) {
	if f.Node.View() != nil {
		return nil, nil
	}
	head, err := e.Head(ctx, f.Node)
	if err != nil {
		return nil, err
	}
	progress := head.Flows[f.ID()]
	for _, table := range storedInputs(f) {
		source, err := e.Head(ctx, table.Node)
		if err != nil {
			return nil, err
		}
		isBehind := f.Deliver == nil && owes(progress, source)
		for key, bookmark := range progress.Inputs {
			name, role := lake.ParseInputKey(key)
			isBehind = isBehind || name == source.Name() && source.Changed(role, bookmark)
		}
		if isBehind && (!progress.Done || !f.Once) {
			unread = append(unread, table.Node)
		}
	}
	return unread, nil
}

// Outlives says why a table may keep what it made of rows that some of its inputs no longer have, or is empty.
func (e *Env) Outlives(ctx context.Context, node *pipeline.Node, matters func(input *pipeline.Node) bool) (string, error) {
	head, err := e.Head(ctx, node)
	if err != nil {
		return "", err
	}
	for _, f := range node.Flows {
		progress, hasRun := head.Flows[f.ID()]
		for _, table := range storedInputs(f) {
			source, err := e.Head(ctx, table.Node)
			switch {
			case err != nil:
				return "", err
			case !hasRun || !matters(table.Node):
			case progress.Done && f.Once:
				return fmt.Sprintf("%s has run once, and follows %s no longer", f.Name, table), nil
			case table == f.From && f.KeepsHistory() && f.OnChange() != pipeline.FailOnChange:
				return fmt.Sprintf("%s keeps what %s once held", f.Name, table), nil
			case hasTaken(progress, source, table.Role) || table.Node.Load() != nil && hasTaken(progress, source, lake.Malformed):
				return fmt.Sprintf("it holds what came of records that have expired from %s", table), nil
			}
		}
	}
	return "", nil
}
