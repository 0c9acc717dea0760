package parquet

import (
	"context"
	"strconv"
	"strings"

	"ingest/internal/decode/infer"
	"ingest/internal/engine"
	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
)

// survey is one pass over a file's rows, or over the items of one of their lists.
type survey struct {
	from  sqlb.SQL
	facts []sqlb.SQL
	// ranges has the index of the least number at each place. The most is the next fact.
	ranges  map[*schema.Type]int
	lists   []*survey
	ofItems bool
}

func newSurvey(from sqlb.SQL) *survey { return &survey{from: from, ranges: map[*schema.Type]int{}} }

// ask returns the index that the answer will have.
func (s *survey) ask(fact sqlb.SQL) int {
	s.facts = append(s.facts, sqlb.As(fact, "fact"+strconv.Itoa(len(s.facts))))
	return len(s.facts) - 1
}

// askRanges asks for the range of the numbers at each place within a value.
func (s *survey) askRanges(value sqlb.SQL, t *schema.Type) {
	// A range of floats only tells whether there is one, which is not worth another pass.
	if t.IsInteger() || t.Kind == schema.Decimal || t.IsNumber() && !s.ofItems {
		s.ranges[t] = s.ask(sqlb.F("min($1)", value))
		s.ask(sqlb.F("max($1)", value))
	}
	for i := range t.Fields {
		s.askRanges(sqlb.Member(value, t.Fields[i].Name), &t.Fields[i].Type)
	}
	if t.Kind == schema.Map {
		value = sqlb.F("map_values($1)", value)
	}
	if t.Elem != nil {
		items := newSurvey(sqlb.F("(SELECT unnest($1) AS item FROM $2)", value, s.from))
		items.ofItems = true
		items.askRanges(sqlb.Ident("item"), t.Elem)
		s.lists = append(s.lists, items)
	}
}

// run returns the answers, and adds the ranges to those found.
func (s *survey) run(ctx context.Context, session engine.Session, found map[*schema.Type]infer.Range) (row engine.Row, err error) {
	if len(s.facts) > 0 {
		if row, err = engine.One(ctx, session, sqlb.F("SELECT $1 FROM $2", sqlb.List(s.facts...), s.from)); err != nil {
			return nil, err
		}
	}
	for t, at := range s.ranges {
		found[t] = infer.Range{Least: row[at].String, Most: row[at+1].String}
	}
	for _, items := range s.lists {
		if _, err := items.run(ctx, session, found); err != nil {
			return nil, err
		}
	}
	return row, nil
}

// check reads every page, and notes the range of each number and which timestamps are too fine.
func (f *File) check(ctx context.Context, session engine.Session) error {
	s := newSurvey(f.source)
	rows, finer := s.ask(sqlb.F("count(*)")), map[*Column]int{}
	for _, c := range f.Columns {
		value := sqlb.Ident(c.InEngine)
		// The hash makes DuckDB read the pages, where min and max alone may come from the footer.
		s.ask(sqlb.F("max(hash($1))", value))
		if c.native == "TIMESTAMP_NS" {
			finer[c] = s.ask(sqlb.F("bool_or(epoch_ns($1) % 1000 <> 0)", value))
		} else if strings.Contains(c.native, "TIMESTAMP_NS") {
			finer[c] = s.ask(sqlb.F(`bool_or(regexp_matches(CAST($1 AS VARCHAR), ':[0-9]{2}[.][0-9]{7}'))`, value))
		}
		s.askRanges(value, &c.Type)
	}
	row, err := s.run(ctx, session, f.Ranges)
	if err != nil {
		return err
	}
	f.Rows = row.Int(rows)
	for c, at := range finer {
		c.Finer = row[at].String == "true"
	}
	return nil
}
