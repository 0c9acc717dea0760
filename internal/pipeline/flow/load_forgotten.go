package flow

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"

	"ingest/internal/engine"
	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/lake"
)

// errOwnersOnDuckDB sends a batch on Spark to DuckDB.
var errOwnersOnDuckDB = errors.New("it may have keys of forgotten subjects")

// sieve keeps the records of forgotten subjects out of a batch, and counts them.
type sieve struct {
	owners
	load   *load
	tx     *lake.Tx
	caught map[lake.Role]int64
}

// sieve reads the forgotten subjects after the batch has begun: an erasure that begins later makes the batch start again.
func (l *load) sieve(ctx context.Context, b *Batch) (*sieve, error) {
	subjects, s := l.flow.Node.Subjects(), &sieve{load: l, tx: b.Tx, caught: map[lake.Role]int64{}}
	if len(subjects) == 0 {
		return s, nil
	}
	forgotten, err := l.env.Lake.Forgotten(ctx)
	if err == nil {
		s.subjectFinder = newSubjectFinder(b.Session, forgotten, subjects)
	}
	return s, err
}

// sifted are the rows that may be stored, in their order. A subject's record that took a key from someone else has become its delete.
type sifted struct {
	rows    sqlb.SQL
	columns schema.Schema
	// caught counts the rows that were left out.
	caught int64
}

// sift judges the next rows for one of bronze's tables, and makes room in it for the result.
func (s *sieve) sift(ctx context.Context, role lake.Role, rows sqlb.SQL, columns schema.Schema) (sifted, error) {
	out := sifted{rows: rows, columns: columns}
	if len(s.subjects) == 0 {
		return out, nil
	}
	isTheirs, err := s.condition(ctx, rows, columns)
	if err != nil {
		return out, err
	}
	var keys []string
	if role == lake.Target {
		if keys, err = s.watchedKeys(ctx, rows, columns, isTheirs); err != nil {
			return out, err
		}
	}
	// DuckDB makes a join of a long list, which keeps no order.
	inOrder := sqlb.Extend(rows, sqlb.F("row_number() OVER () AS $1", arrivalColumn))
	if len(keys) > 0 {
		return s.siftByKey(ctx, inOrder, columns, sqlb.Or(isTheirs), keys)
	}
	if !isTheirs.IsZero() {
		out.rows = sqlb.Either("SELECT * EXCLUDE ($4) FROM ($3) WHERE NOT $2 ORDER BY $4", "SELECT * FROM ($1) AS sifted WHERE NOT $2",
			rows, isTheirs, inOrder, arrivalColumn)
		out.caught, err = engine.Count(ctx, s.session, sqlb.Where(rows, isTheirs))
	}
	return out, err
}

// watchedKeys returns those of some rows' keys that a forgotten subject has had.
func (s *sieve) watchedKeys(ctx context.Context, rows sqlb.SQL, columns schema.Schema, isTheirs sqlb.SQL) ([]string, error) {
	if s.keying = s.load.env.keyingOf(ctx, s.load.flow, withIngestedAt(columns)); len(s.watched()) == 0 {
		return nil, nil
	}
	if s.claims == nil {
		table, err := s.tx.Table(ctx, lake.Owners)
		if err == nil {
			err = s.read(ctx, table.Table)
		}
		if err != nil {
			return nil, err
		}
		if _, hasBegun := s.tx.Flows[s.load.flow.ID()]; !hasBegun {
			s.rewind()
		}
	}
	if _, isLocal := s.session.Session.(engine.Bounded); len(s.claims) == 0 && isTheirs.IsZero() {
		return nil, nil
	} else if !isLocal {
		return nil, errOwnersOnDuckDB
	}
	keys, err := s.keysIn(ctx, rows, columns, isTheirs)
	if err == nil && len(keys) == 0 {
		err = s.store(ctx, s.tx)
	}
	return keys, err
}

func (s *sieve) siftByKey(ctx context.Context, rows sqlb.SQL, columns schema.Schema, isTheirs sqlb.SQL, keys []string,
) (out sifted, err error) {
	if rows, err = s.session.Stage(ctx, rows); err != nil {
		return out, err
	}
	judged, err := s.judgeNew(ctx, s.tx, sqlb.Where(rows, isAmong(s.key(columns), keys)), columns)
	if err != nil {
		return out, err
	}
	isTheirs = sqlb.Or(isTheirs, isRowOf(judged.theirs))
	out.columns, out.rows = columns, sqlb.Where(rows, sqlb.F("NOT $1", isTheirs))
	if len(judged.takeovers) > 0 && len(s.kept) > 0 {
		from, isTakeover := append(slices.Clone(columns), Arrival), isRowOf(judged.takeovers)
		out.rows = sqlb.UnionAll(sqlb.Conform(out.rows, from, withChangeOp(from)), s.asDeletes(sqlb.Where(rows, isTakeover), from))
		out.columns, isTheirs = withChangeOp(columns), sqlb.F("$1 AND NOT $2", isTheirs, isTakeover)
		if err := makeRoomForDeletes(ctx, s.session, s.tx); err != nil {
			return out, err
		}
	}
	out.rows = sqlb.F("SELECT * EXCLUDE ($2) FROM ($1) ORDER BY $2", out.rows, arrivalColumn)
	if out.caught, err = engine.Count(ctx, s.session, sqlb.Where(rows, isTheirs)); err != nil {
		return out, err
	}
	return out, s.store(ctx, s.tx)
}

func makeRoomForDeletes(ctx context.Context, s *lake.Session, tx *lake.Tx) error {
	bronze, err := tx.Table(ctx, lake.Target)
	if err == nil {
		_, err = bronze.Evolve(ctx, s, lake.Incoming{Columns: withChangeOp(bronze.Schema), Exact: true})
	}
	return err
}

var quotation = regexp.MustCompile(`"(\\.|[^"\\])*"`)

// report counts what was left out as filtered, and takes the examples out of the batch's warnings.
func (s *sieve) report(r *Report, pending *warnings) {
	records, malformed := s.caught[lake.Target], s.caught[lake.Malformed]
	if records+malformed == 0 {
		return
	}
	for _, warning := range pending.take() {
		r.warn(quotation.ReplaceAllString(warning, "a value"))
	}
	r.Written, r.Quarantined, r.Filtered = r.Written-records, r.Quarantined-malformed, r.Filtered+records+malformed
	r.Rescued = min(r.Rescued, r.Written)
	r.warn(fmt.Sprintf("left out %d record(s) of forgotten subjects", records+malformed))
}
