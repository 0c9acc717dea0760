package flow

import (
	"context"
	"strconv"

	"ingest/internal/decode"
	"ingest/internal/engine"
	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/lake"
)

// storedEvents finds how far bronze's change events have got, for a table that was filled before the decoder kept that.
func storedEvents(ctx context.Context, session *lake.Session, bronze *lake.Draft) (*decode.StoredEvents, error) {
	if bronze.Rows() == 0 || !bronze.Schema.Has(schema.ChangeSequence) || !bronze.Schema.Has(schema.ChangeTime) {
		return nil, nil
	}
	events, err := bronze.Query(ctx, session)
	if err != nil {
		return nil, err
	}
	milliseconds := sqlb.Either("epoch_ms($1)", "unix_millis($1)", sqlb.Ident(schema.ChangeTime))
	isSnapshot := sqlb.F("$1 = $2", sqlb.Ident(schema.ChangeOp), sqlb.String(schema.OpSnapshot))
	highest := sqlb.Each([]sqlb.SQL{sqlb.Ident(schema.ChangeSequence), milliseconds}, func(value sqlb.SQL) sqlb.SQL {
		return sqlb.F("max($1), max(CASE WHEN $2 THEN $1 END)", value, isSnapshot)
	})
	row, err := engine.One(ctx, session, sqlb.F("SELECT $1 FROM ($2) AS events", sqlb.List(highest...), events))
	if err != nil {
		return nil, err
	}
	stored := &decode.StoredEvents{Position: row[0].String, SnapshotPosition: row[1].String}
	stored.Time, _ = strconv.ParseInt(row[2].String, 10, 64) // NULL is 0
	stored.SnapshotTime, _ = strconv.ParseInt(row[3].String, 10, 64)
	return stored, nil
}
