package flow

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"ingest/internal/connector/delivery"
	"ingest/internal/engine"
	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/fault"
	"ingest/internal/lake"
	"ingest/internal/lake/delta"
	"ingest/internal/pipeline"
	"ingest/internal/pipeline/cdc"
	"ingest/internal/pipeline/rules"
)

// outgoing works out the rows of one batch. They are a function of the range of changes, order included.
type outgoing struct {
	*pipeline.Sink
	env     *Env
	flow    *pipeline.Flow
	session *lake.Session
	source  *lake.Head
	changes *lake.Changes
	pending *intent
	cleared clearance

	columns schema.Schema
	counts  lake.Counts
}

var (
	orderField = schema.Field{Name: delivery.Order, Type: schema.Of(schema.Int64)}
	order      = sqlb.Ident(delivery.Order)
	isDeleted  = sqlb.Ident(delivery.Deleted)
)

// query returns the batch's columns, delivery.Deleted and delivery.Order.
func (o *outgoing) query(ctx context.Context) (rows sqlb.SQL, err error) {
	if o.changes.AppendOnly() {
		rows, err = o.inserts(ctx)
	} else {
		rows, err = o.differences(ctx)
	}
	if err != nil {
		return rows, err
	}
	keyed, asRead := o.SendsChanges && len(o.Keys) > 0, o.changes.AppendOnly()
	if keyed && (o.pending.Earlier != nil || o.pending.Anew) {
		switch gone, err := o.vanished(ctx); {
		case err == nil:
			rows, asRead = sqlb.UnionAll(rows, gone), false
		case fault.IsTransient(err) || ctx.Err() != nil:
			return rows, err
		case !o.cleared.empties && !o.pending.AllowLoss:
			return rows, Loss{o.flow, fmt.Sprintf("the deletes of the keys that have left %s, which the target would keep (%v)", o.flow.From, err)}
		}
	}
	if keyed && o.Connector.Table && (!o.Unique || !o.changes.AppendOnly()) {
		rows, asRead = o.lastOfEachKey(rows), false
	}
	if asRead {
		return rows, nil
	}
	if rows, err = o.session.Stage(ctx, rows); err != nil {
		return rows, err
	}
	o.counts.Written, err = engine.Count(ctx, o.session, rows)
	o.counts.Read = max(o.counts.Read, o.counts.Written)
	o.counts.Filtered = o.counts.Read - o.counts.Written
	return rows, err
}

// project applies the sink's filter and columns to rows that have a table's columns and some more.
func (o *outgoing) project(ctx context.Context, rows sqlb.SQL, columns, carry schema.Schema) (*rules.Verdict, error) {
	set, err := rules.Parse(ctx, o.env.Parser, sqlb.DuckDB, o.flow.Deliver.Rules, cdc.Spec{})
	if err != nil {
		return nil, err
	}
	if reason := set.Volatile(); reason != "" && !o.changes.AppendOnly() && !o.Unique && len(o.Keys) == 0 && o.SendsChanges {
		return nil, fmt.Errorf("a deleted row cannot be matched to the one that was sent (%s); set options.keys", reason)
	}
	in := rules.Input{Name: o.flow.From.Node.Name.Table, Rows: rows, Columns: columns, Carry: carry, Resolve: o.env.Resolver(ctx, o.session)}
	if o.flow.From.Role != lake.Target { // a quarantine is not much use without its reasons
		in.Columns = slices.Clone(columns)
		for i, f := range in.Columns {
			in.Columns[i].Meta = f.Meta && !rules.Explanation.Has(f.Name)
		}
	}
	verdict, err := set.Judge(ctx, o.session, in)
	if err != nil {
		return nil, err
	}
	if verdict.Quarantined > 0 {
		return nil, fmt.Errorf("the filter or columns failed on %d rows, and a sink has no quarantine: %s; "+
			"use TRY_CAST or try(…) there", verdict.Quarantined, verdict.Cause)
	}
	for _, key := range o.Keys {
		if !verdict.Columns.Has(key) {
			return nil, fmt.Errorf("the key %q is not among the columns that the sink sends%s (options.keys names the keys)",
				key, fault.DidYouMean(key, verdict.Columns.Names()))
		}
	}
	return verdict, nil
}

func (o *outgoing) names() sqlb.SQL { return sqlb.Idents(o.columns.Names()...) }

func (o *outgoing) inserts(ctx context.Context) (sqlb.SQL, error) {
	rows, err := o.changes.Inserts(ctx, o.session, lake.Read{Ordinal: delivery.Order})
	if err != nil {
		return rows, err
	}
	verdict, err := o.project(ctx, rows, o.changes.Table.Schema, schema.Schema{orderField})
	if err != nil {
		return rows, err
	}
	o.columns, o.counts = verdict.Columns, lake.Counts{Read: verdict.Read, Written: verdict.Written, Filtered: verdict.Filtered}
	return sqlb.F("SELECT $1, FALSE AS $2, $3 FROM ($4) AS inserts", o.names(), isDeleted, order, verdict.Passed), nil
}

// differences turns rows that came and went into changes. What a commit rewrote as it was is no change.
func (o *outgoing) differences(ctx context.Context) (sqlb.SQL, error) {
	feed, err := o.feed(ctx)
	if err != nil {
		return feed, err
	}
	version := sqlb.F("__ingest_version")
	if o.Connector.Table && o.SendsChanges && len(o.Keys) == 0 {
		version = sqlb.F("CAST(0 AS BIGINT)") // the target deletes before it inserts, so it must get the net effect
	}
	// Equal rows cannot be told apart, so the copies of one may share a place in the order.
	net := sqlb.F(`SELECT $1, __ingest_version, __ingest_net < 0 AS $2, $3 FROM (
		SELECT $1, $4 AS __ingest_version, sum(__ingest_sign) AS __ingest_net, max($3) AS $3 FROM ($5) AS feed GROUP BY ALL
	) AS net, range(CAST(abs(__ingest_net) AS BIGINT)) AS __ingest_copies(__ingest_copy)`, o.names(), isDeleted, order, version, feed)
	if len(o.Keys) > 0 { // a delete and an insert of one key in one commit are an update
		net = sqlb.F("$1 QUALIFY NOT $2 OR bool_and($2) OVER (PARTITION BY __ingest_version, $3)",
			sqlb.F("SELECT * FROM ($1) AS updates", net), isDeleted, sqlb.Idents(o.Keys...))
	}
	rows, err := o.session.Stage(ctx, sqlb.F("SELECT $1, $2, $3 FROM ($4) AS changes", o.names(), isDeleted, order, net))
	switch {
	case err != nil:
		return rows, err
	case !o.SendsChanges:
		return o.withoutDeletes(ctx, rows)
	case len(o.Keys) > 0 && !o.Unique:
		return o.sparingSurvivors(ctx, rows)
	}
	return rows, nil
}

// feed gives the changed rows as the sink sees them, each with a sign and its commit.
func (o *outgoing) feed(ctx context.Context) (sqlb.SQL, error) {
	table := o.changes.Table.Schema
	if table.Has(delta.ChangeType) || table.Has(delta.CommitVersion) {
		return sqlb.SQL{}, Rebuild{fmt.Sprintf("rows of %s changed, and it has a column that a change feed needs the name of", o.flow.From)}
	}
	rows, err := o.changes.Query(ctx, o.session, lake.Read{Ordinal: delivery.Order})
	if err != nil {
		return rows, err
	}
	isGone := sqlb.OneOf(delta.ChangeType, delta.Delete, delta.UpdatePreimage)
	sign := sqlb.F("CAST(CASE WHEN $1 THEN -1 ELSE 1 END AS BIGINT) AS __ingest_sign", isGone)
	rows = sqlb.Select(rows, sqlb.Idents(table.Names()...), sign, sqlb.As(sqlb.Ident(delta.CommitVersion), "__ingest_version"), order)
	carry := schema.Schema{{Name: "__ingest_sign", Type: orderField.Type}, {Name: "__ingest_version", Type: orderField.Type}, orderField}
	verdict, err := o.project(ctx, rows, table, carry)
	if err != nil {
		return rows, err
	}
	o.columns = verdict.Columns
	return verdict.Passed, nil
}

func (o *outgoing) withoutDeletes(ctx context.Context, rows sqlb.SQL) (sqlb.SQL, error) {
	gone, err := engine.Count(ctx, o.session, sqlb.F("$1 WHERE $2", rows, isDeleted))
	mustStop := gone > 0 && o.Delivery.IsAuto()
	if mustStop {
		var isErasure bool
		isErasure, err = o.isErasure(ctx)
		mustStop = !isErasure && err == nil
	}
	if mustStop {
		err = fmt.Errorf("%d rows of %s were changed or deleted, and the target would keep them as they were, so nothing was sent; "+
			"set options.mode to changes (send deletes too) or append (keep them), or start over with: ingest sync --full-refresh %s",
			gone, o.flow.From, o.flow.Name)
	}
	return sqlb.F("$1 WHERE NOT $2", rows, isDeleted), err
}

func (o *outgoing) lastOfEachKey(rows sqlb.SQL) sqlb.SQL {
	age := sqlb.F("row_number() OVER (PARTITION BY $1 ORDER BY $2 DESC)", sqlb.Idents(o.Keys...), order)
	return sqlb.F("SELECT * FROM ($1) AS every QUALIFY $2 = 1", rows, age)
}

// whole gives all the rows of some versions of the source as the sink sends them, with an delivery.Order after the batch's own.
func (o *outgoing) whole(ctx context.Context, versions ...int64) (sqlb.SQL, error) {
	columns, carry := o.changes.Table.Schema, schema.Schema{orderField}
	read := lake.Read{Ordinal: delivery.Order, First: o.changes.Rows()}
	var queries []sqlb.SQL
	for _, version := range versions {
		table, err := o.source.TableAt(ctx, o.flow.From.Role, version)
		if err != nil {
			return sqlb.SQL{}, err
		}
		rows, err := table.QueryFiles(ctx, o.session, table.Files(), read)
		if err != nil {
			return rows, err
		}
		queries = append(queries, sqlb.Conform(rows, slices.Concat(table.Schema, carry), slices.Concat(columns, carry)))
		read.First += table.Rows()
	}
	verdict, err := o.project(ctx, sqlb.UnionAll(queries...), columns, carry)
	if err != nil {
		return sqlb.SQL{}, err
	}
	return sqlb.F("SELECT $1, $2 FROM ($3) AS whole", o.names(), order, verdict.Passed), nil
}

// sparingSurvivors is for keys that several rows may share. While one of them is left, a delete becomes an upsert of the last.
func (o *outgoing) sparingSurvivors(ctx context.Context, rows sqlb.SQL) (sqlb.SQL, error) {
	deletes := sqlb.F("$1 WHERE $2", rows, isDeleted)
	if n, err := engine.Count(ctx, o.session, deletes); err != nil || n == 0 {
		return rows, err
	}
	// The head has the same rows as the end of the range unless the sink lags, and vacuum always spares it.
	table, err := o.whole(ctx, o.changes.Table.Version)
	if err != nil {
		return rows, err
	}
	survivors := o.lastOfEachKey(sqlb.Extend(sqlb.Matching(table, deletes, o.Keys), sqlb.F("TRUE AS __ingest_found")))
	values := sqlb.Each(o.columns, func(f schema.Field) sqlb.SQL {
		return sqlb.As(sqlb.F("CASE WHEN a.$1 AND __ingest_found THEN b.$2 ELSE a.$2 END", isDeleted, sqlb.Ident(f.Name)), f.Name)
	})
	values = append(values, sqlb.F("a.$1 AND __ingest_found IS NULL AS $1", isDeleted), sqlb.F("a.$1", order))
	return sqlb.F("SELECT $1 FROM ($2) AS a LEFT JOIN ($3) AS b ON $4", sqlb.List(values...), rows, survivors, sqlb.Agree(o.Keys)), nil
}

// vanished gives a delete, after all other rows, for each key that an earlier version had and the restart's does not.
func (o *outgoing) vanished(ctx context.Context) (sqlb.SQL, error) {
	if o.pending.Anew {
		return sqlb.SQL{}, errors.New("the table that was sent before is gone")
	}
	before, err := o.whole(ctx, o.pending.Earlier...)
	if err != nil {
		return before, err
	}
	now, err := o.whole(ctx, o.changes.Next.Version)
	if err != nil {
		return now, err
	}
	gone := o.lastOfEachKey(sqlb.Lacking(before, now, o.Keys))
	return o.session.Stage(ctx, sqlb.F("SELECT $1, TRUE AS $2, $3 FROM ($4) AS gone", o.names(), isDeleted, order, gone))
}
