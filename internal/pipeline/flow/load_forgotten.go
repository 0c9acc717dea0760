package flow

import (
	"context"
	"fmt"
	"regexp"

	"ingest/internal/engine"
	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/lake"
)

// sieve keeps the records of forgotten subjects out of a batch, and counts them.
type sieve struct {
	subjectFinder
	caught map[lake.Role]int64
	// keys are the cdc_keys, for the first rows of a reread: only these show everyone who has had a key.
	keys []string
}

// sieve reads the forgotten subjects after the batch has begun: an erasure that begins later makes the batch start again.
func (l *load) sieve(ctx context.Context, b *Batch) (*sieve, error) {
	subjects, caught := l.flow.Node.Subjects(), map[lake.Role]int64{}
	if len(subjects) == 0 {
		return &sieve{caught: caught}, nil
	}
	forgotten, err := l.env.Lake.Forgotten(ctx)
	if err != nil {
		return nil, err
	}
	s := &sieve{subjectFinder: newSubjectFinder(b.Session, forgotten, subjects), caught: caught}
	if b.Tx.IsReset() {
		s.keys = l.flow.Load.Keys
	}
	return s, nil
}

// sift returns the other rows, in their order, and how many it left out.
func (s *sieve) sift(ctx context.Context, rows sqlb.SQL, columns schema.Schema) (sqlb.SQL, int64, error) {
	keys := s.keys
	s.keys = nil
	isTheirs, err := s.condition(ctx, rows, columns)
	if err != nil || isTheirs.IsZero() {
		return rows, 0, err
	}
	if isTheirs, err = s.withTheirKeys(ctx, rows, columns, keys, isTheirs); err != nil {
		return rows, 0, err
	}
	caught, err := engine.Count(ctx, s.session, sqlb.Where(rows, isTheirs))
	// DuckDB makes a join of a long list, which keeps no order.
	const inOrder = "SELECT * EXCLUDE (__ingest_n) FROM (SELECT *, row_number() OVER () AS __ingest_n FROM ($1)) " +
		"WHERE NOT $2 ORDER BY __ingest_n"
	return sqlb.Either(inOrder, "SELECT * FROM ($1) AS sifted WHERE NOT $2", rows, isTheirs), caught, err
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
