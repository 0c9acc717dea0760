package flow

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"ingest/internal/engine"
	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/lake"
	"ingest/internal/pipeline"
	"ingest/internal/pipeline/cdc"
)

// NeedsExpiry reports whether a table may have rows past their retention, and the last look is long enough ago.
func NeedsExpiry(node *pipeline.Node, head *lake.Head, now time.Time) bool {
	for role, age := range node.Retention() {
		isOld := now.Sub(head.Upkeep.Oldest[role]) >= age
		if isOld && head.Tables[role].Rows > 0 && now.Sub(head.Upkeep.Aged) >= lake.Pace(age) {
			return true
		}
	}
	return false
}

// Expirer takes out of tables the rows that are past their retention, and that no reader needs.
type Expirer struct {
	// env keeps the readers' heads. Bookmarks only move forward, so one that is out of date is safe.
	env *Env
}

// NewExpirer returns an Expirer for one round of upkeep.
func NewExpirer(env *Env) *Expirer { return &Expirer{env.Fresh()} }

// Expired is the outcome for one group. Messages say what expired, and Warnings what could not.
type Expired struct {
	Rows               int64
	Messages, Warnings []string
}

// Expire puts the expiry of a node's tables into a transaction.
func (e *Expirer) Expire(ctx context.Context, node *pipeline.Node, tx *lake.Tx, session *lake.Session) (outcome Expired, err error) {
	now, ages := time.Now().UTC().Truncate(time.Microsecond), node.Retention()
	tx.Upkeep.Aged = now
	for _, role := range slices.Sorted(maps.Keys(ages)) {
		pin := tx.Base().Tables[role]
		if pin.Rows == 0 {
			continue
		}
		if tx.Upkeep.Undated[role].IsZero() { // from now on, rows are stored with a time
			tx.Upkeep.Undated[role] = cmp.Or(pin.ChangedAt, now)
			tx.Force()
		}
		x := &expiry{Expirer: e, tx: tx, session: session, of: pipeline.Table{Node: node, Role: role}, now: now}
		if err := x.run(ctx, now.Add(-ages[role]), &outcome); err != nil {
			return Expired{}, err
		}
	}
	return outcome, nil
}

// expiry is that of one table.
type expiry struct {
	*Expirer
	tx      *lake.Tx
	session *lake.Session
	of      pipeline.Table
	now     time.Time

	table *lake.Draft
	// arrived is when a row came. It is never NULL.
	arrived sqlb.SQL
}

func (x *expiry) String() string {
	switch x.of.Role {
	case lake.Malformed:
		return "the malformed records of " + x.of.Node.String()
	case cdc.Events:
		return "the events of " + x.of.Node.String()
	}
	return x.of.String()
}

func (x *expiry) run(ctx context.Context, due time.Time, outcome *Expired) (err error) {
	role := x.of.Role
	if x.table, err = x.tx.Table(ctx, role); err != nil {
		return err
	}
	x.arrived = arrivalOf(x.table.Table, x.tx.Upkeep.Undated[role])
	oldest, err := x.oldestFrom(ctx, time.Time{})
	x.tx.Upkeep.Oldest[role] = oldest
	if err != nil || !oldest.Before(due) {
		return err
	}
	cutoff, cause, err := x.readersAllow(ctx, due)
	if err != nil {
		return err
	}
	if cause != "" {
		outcome.Warnings = append(outcome.Warnings, fmt.Sprintf("rows of %s stay past their retention, since %s", x, cause))
	}
	if !oldest.Before(cutoff) {
		return nil
	}
	rows, err := x.takeOut(ctx, sqlb.F("$1 < $2", x.arrived, sqlb.Time(cutoff)))
	if err != nil {
		return err
	}
	if was := x.tx.Expired[role]; rows > 0 || role == cdc.Events { // events that stay as floors count as settled too
		x.tx.Expired[role] = lake.Expiry{Rows: was.Rows + rows, Before: slices.MaxFunc([]time.Time{was.Before, cutoff}, time.Time.Compare)}
	}
	if rows > 0 {
		outcome.Rows += rows
		outcome.Messages = append(outcome.Messages,
			fmt.Sprintf("expired %d rows of %s that arrived before %s", rows, x, cutoff.Format(time.RFC3339)))
	}
	x.tx.Upkeep.Oldest[role], err = x.oldestFrom(ctx, cutoff)
	return err
}

func (x *expiry) takeOut(ctx context.Context, isOld sqlb.SQL) (int64, error) {
	f := x.of.Node.Flows[0]
	switch {
	case x.of.Role == cdc.Events:
		return cdc.Trim(ctx, x.session, x.tx, f.Merge(), isOld)
	case f.Load != nil && f.Load.ReplacesFiles: // a file that grew must be replaced whole, or be known to have expired
		rows, err := x.table.Query(ctx, x.session)
		if err != nil {
			return 0, err
		}
		file := sqlb.Ident(schema.SourceFile)
		young, err := x.session.Stage(ctx, sqlb.F("SELECT DISTINCT $1 AS young FROM ($2) AS records WHERE NOT $3", file, rows, isOld))
		if err != nil {
			return 0, err
		}
		isOld = sqlb.F("$1 AND NOT EXISTS (SELECT 1 FROM ($2) AS files WHERE young = $3)", isOld, young, file)
	}
	return x.table.Expire(ctx, x.session, isOld)
}

// arrivalOf returns when a table's row came. One that does not say was there by the time undated.
func arrivalOf(table *lake.Table, undated time.Time) sqlb.SQL {
	var times []sqlb.SQL
	for _, f := range slices.Concat(table.Schema, table.Hidden) {
		isTime := f.Name == schema.IngestedAt && f.Meta || f.Name == cdc.Trace[1].Name || f.Name == cdc.StoredAt.Name
		if isTime && f.Type.Equal(ingestedAt.Type) {
			times = append(times, sqlb.Ident(f.Name))
		}
	}
	return sqlb.F("coalesce($1)", sqlb.List(append(times, sqlb.Time(undated))...))
}

// oldestFrom returns the first arrival among the table's rows from a time on, or the present if there is none.
func (x *expiry) oldestFrom(ctx context.Context, from time.Time) (time.Time, error) {
	rows, err := x.table.QueryFiles(ctx, x.session, x.table.Files(), lake.Read{Hidden: true, AnyOrder: true})
	if err != nil {
		return time.Time{}, err
	}
	if !from.IsZero() {
		rows = sqlb.Where(rows, sqlb.F("$1 >= $2", x.arrived, sqlb.Time(from)))
	}
	return x.firstArrival(ctx, rows)
}

func (x *expiry) firstArrival(ctx context.Context, rows sqlb.SQL) (time.Time, error) {
	first, err := engine.One(ctx, x.session, sqlb.Select(rows, sqlb.F("epoch_us(min($1))", x.arrived)))
	if err != nil || !first[0].Valid {
		return x.now, err
	}
	return time.UnixMicro(first.Int(0)).UTC(), nil
}
