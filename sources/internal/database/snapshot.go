package database

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/zeebo/xxh3"

	"ingest/internal/connector"
	"ingest/sources"
)

// readSnapshot lands the whole table, unless it equals the last one.
func (s *source) readSnapshot(ctx context.Context, relation Relation, stored []byte, to *Landing) (sources.Advance, error) {
	last, err := State[connector.PollSnapshot](stored)
	if err != nil {
		return sources.Advance{}, err
	}
	next := last.Next(s.name())
	if err := to.Begin(relation.Columns); err != nil {
		return sources.Advance{}, err
	}
	var sum xxh3.Uint128 // a sum, because a server returns rows in any order
	err = s.server.Scan(ctx, relation.Select(), relation.Columns, func(row Row) error {
		err := to.Row(row)
		hash := xxh3.Hash128(to.line)
		sum.Hi, sum.Lo = sum.Hi+hash.Hi, sum.Lo+hash.Lo
		return err
	})
	next.Digest = fmt.Sprintf("%x%016x", sum.Bytes(), xxh3.HashString(fmt.Sprintf("%q", Names(relation.Columns))))
	if err != nil || next.Digest == last.Digest {
		return sources.Advance{}, err
	}
	next.Label(&to.as, s.stream.Config)
	cursor, err := json.Marshal(next)
	return sources.Advance{Cursor: cursor}, err
}
