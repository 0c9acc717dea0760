package flow

import (
	"context"
	"slices"

	"ingest/internal/engine"
	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/lake"
	"ingest/internal/lake/delta"
	"ingest/internal/pipeline"
	"ingest/internal/pipeline/rules"
)

// A file and the time of its batch name one reading of it, whose rows enter and leave bronze together.
// A table fed with on_change: replace keeps both beside each row, hidden, and so can swap a reading's rows.
var trace = schema.Schema{
	{Name: "__ingest_source_file", Type: schema.Of(schema.String)},
	{Name: "__ingest_ingested_at", Type: ingestedAt.Type},
}

// isTraced reports whether a flow stores the trace. A table with keys is rebuilt instead:
// there a row's fate depends on other rows.
func isTraced(f *pipeline.Flow) bool {
	load := f.FromLoad()
	return load != nil && load.Load.ReplacesFiles && f.OnChange() == pipeline.FailOnChange && f.SQL == "" && !f.Merge().IsKeyed()
}

// withTrace carries the trace past `columns`, which may change or hide what it is made of.
func withTrace(in rules.Input) rules.Input {
	file, at := sqlb.Ident(schema.SourceFile), sqlb.Ident(schema.IngestedAt)
	in.Rows = sqlb.Extend(in.Rows, sqlb.As(file, trace[0].Name), sqlb.As(at, trace[1].Name))
	in.Carry = slices.Concat(in.Carry, trace)
	return in
}

// readings are the readings that came into a table of bronze, and went from it, between two bookmarks.
type readings struct {
	table *lake.Table
	// net has a row for each, with the number of rows that it gained or lost.
	net        sqlb.SQL
	came, went int64
}

func (r *refine) readingsOf(ctx context.Context, role lake.Role) (readings, error) {
	changes, err := r.advance(ctx, role, 0)
	if err != nil {
		return readings{}, err
	}
	return r.readingsIn(ctx, changes)
}

func (r *refine) readingsIn(ctx context.Context, changes *lake.Changes) (readings, error) {
	if changes.Empty() {
		return readings{}, nil
	}
	if slices.ContainsFunc(changes.Steps, func(step lake.Step) bool { return step.Foreign }) {
		return readings{}, r.replaced() // another tool may have changed any part of a reading
	}
	rows, err := changes.Query(ctx, r.Session, lake.Read{})
	if err != nil {
		return readings{}, err
	}
	found := readings{table: changes.Table}
	net := sqlb.F("count(CASE WHEN $1 THEN 1 END) - count(CASE WHEN NOT $1 THEN 1 END)", sqlb.OneOf(delta.ChangeType, delta.Insert))
	const byReading = "SELECT $1 AS __ingest_net_file, $2 AS __ingest_net_at, $3 AS __ingest_net FROM ($4) AS changed GROUP BY $1, $2"
	found.net, err = r.Session.Stage(ctx, sqlb.F(byReading, sqlb.Ident(schema.SourceFile), sqlb.Ident(schema.IngestedAt), net, rows))
	if err != nil {
		return readings{}, err
	}
	sums, err := engine.One(ctx, r.Session, sqlb.Select(found.net, sqlb.F("sum(greatest(__ingest_net, 0)), sum(greatest(-__ingest_net, 0))")))
	if err == nil {
		found.came, found.went = sums.Int(0), sums.Int(1)
	}
	return found, err
}

// The directions of a reading, as the sign of its net number of rows.
const (
	came = 1
	went = -1
)

// holds is the condition for a row of a reading that came or went, given the row's columns for its file and time.
func (r readings) holds(direction int, file, at string) sqlb.SQL {
	if r.net.IsZero() {
		return sqlb.F("FALSE")
	}
	return sqlb.F("EXISTS (SELECT 1 FROM ($1) AS net WHERE sign(__ingest_net) = $2 AND __ingest_net_file = $3 AND __ingest_net_at = $4)",
		r.net, sqlb.Int(direction), sqlb.Ident(file), sqlb.Ident(at))
}

// newRows returns the rows of the readings that came, numbered from first.
func (r readings) newRows(ctx context.Context, s *lake.Session, first int64) (sqlb.SQL, error) {
	rows, err := r.table.QueryFiles(ctx, s, r.table.Files(), lake.Read{Ordinal: Arrival.Name})
	if err != nil {
		return sqlb.SQL{}, err
	}
	return s.Stage(ctx, sqlb.F("SELECT $1, $2 FROM ($3) AS landed WHERE $4 ORDER BY $5", sqlb.Idents(r.table.Schema.Names()...),
		renumbered(Arrival.Name, first), rows, r.holds(came, schema.SourceFile, schema.IngestedAt), sqlb.Ident(Arrival.Name)))
}

// unparsed returns the records that came, where the readings are of malformed ones.
func (r readings) unparsed(ctx context.Context, s *lake.Session) unparsed {
	return unparsed{count: r.came, rows: func(first int64) (sqlb.SQL, schema.Schema, error) {
		rows, err := r.newRows(ctx, s, first)
		return rows, r.table.Schema, err
	}}
}

// swap is take for changes in which files were replaced. Other files' rows are not judged again.
func (r *refine) swap(ctx context.Context) error {
	parsed, err := r.readingsOf(ctx, lake.Target)
	if err != nil {
		return err
	}
	malformed, err := r.readingsOf(ctx, lake.Malformed)
	if err != nil {
		return err
	}
	r.More, r.Report.Technique = false, "swap"
	first := nextArrival(r.Tx)
	var in *rules.Input
	if parsed.came > 0 {
		in = new(r.inputOf(ctx))
		in.Columns = parsed.table.Schema
		if in.Rows, err = parsed.newRows(ctx, r.Session, first); err != nil {
			return err
		}
	}
	if err := r.admit(ctx, in, malformed.unparsed(ctx, r.Session)); err != nil {
		return err
	}
	withdrawn := lake.Counts{Read: parsed.went + malformed.went}
	if withdrawn.Written, err = r.withdrawPassed(ctx, parsed); err != nil {
		return err
	}
	rejected, err := r.Tx.Table(ctx, lake.Rejected)
	if err != nil {
		return err
	}
	gone := sqlb.Or(parsed.holds(went, schema.SourceFile, schema.IngestedAt), malformed.holds(went, schema.SourceFile, schema.IngestedAt))
	withdrawn.Quarantined, err = rejected.DeleteWhere(ctx, r.Session, sqlb.And(r.isMine(), gone))
	r.progress.Withdrawn.Add(withdrawn)
	return err
}

// withdrawPassed deletes the target's rows of the readings that went. It records the batch's
// changes, so that readers do not take the rows that share a file with those for changed.
func (r *refine) withdrawPassed(ctx context.Context, parsed readings) (int64, error) {
	target, err := r.Tx.Table(ctx, lake.Target)
	if err != nil || parsed.went == 0 || !target.Hidden.Has(trace[0].Name) {
		return 0, err
	}
	rows, err := target.QueryFiles(ctx, r.Session, target.Files(), lake.Read{Hidden: true})
	if err != nil {
		return 0, err
	}
	mine := func(direction int) sqlb.SQL {
		return sqlb.And(r.isMine(), parsed.holds(direction, trace[0].Name, trace[1].Name))
	}
	deleted, err := target.DeleteWhere(ctx, r.Session, mine(went))
	if err != nil || deleted == 0 {
		return 0, err
	}
	as := func(change string, direction int) sqlb.SQL {
		return sqlb.Extend(sqlb.Where(rows, mine(direction)), sqlb.As(sqlb.String(change), delta.ChangeType))
	}
	target.ChangeFeed = true
	return deleted, target.RecordChanges(ctx, r.Session, sqlb.UnionAll(as(delta.Delete, went), as(delta.Insert, came)), target.Schema, 0)
}
