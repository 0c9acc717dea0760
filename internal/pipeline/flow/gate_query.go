package flow

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"ingest/internal/engine"
	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/engine/sqlparse"
	"ingest/internal/fault"
	"ingest/internal/lake"
	"ingest/internal/pipeline"
	"ingest/internal/pipeline/cdc"
	"ingest/internal/pipeline/rules"
)

// Finding is what one check found.
type Finding struct {
	// Summary says what is wrong without quoting data. It is empty if nothing is.
	Summary string
	// Offending counts the repeated keys, the rows that the query returned, or those of a batch of the wrong size.
	Offending int64
	// Examples are a few of them, or the error on a value.
	Examples []string

	// isSkipped is set if the batch gave the check nothing to judge, and isPremature if it reads a table that is built later.
	isSkipped, isPremature bool
}

// copies is the column in which a unique check counts a key's rows.
const copies = schema.HelperPrefix + "copies"

// tableRows gives the rows and the columns of a table that a check names.
type tableRows = func(of pipeline.Table) (sqlb.SQL, schema.Schema, error)

// subject is what a check's query runs over.
type subject struct {
	columns     schema.Schema
	this, batch func() (sqlb.SQL, error)
	others      tableRows
}

// try runs one check. An error means that the check itself is wrong, or that the engine failed.
func (g *Gate) try(ctx context.Context, check *pipeline.Check) (Finding, error) {
	session := g.Env.Session(check.Flow)
	defer session.Close()
	if len(check.Volume) > 0 {
		return g.weigh(ctx, session, check)
	}
	query, columns, err := g.Env.bindCheck(ctx, session, check, subject{
		columns: g.target.Schema,
		this:    func() (sqlb.SQL, error) { return g.target.Query(ctx, session) },
		batch:   func() (sqlb.SQL, error) { return g.target.Incoming(ctx, session) },
		others:  func(of pipeline.Table) (sqlb.SQL, schema.Schema, error) { return g.published(ctx, session, check, of) },
	})
	if waiting, ok := errors.AsType[Waiting](err); ok {
		missing, _ := g.Env.Graph.Find(waiting.For)
		return Finding{Summary: "it cannot be judged, as " + waiting.Error(), isPremature: missing.Node.Follows(check.Flow.Node)}, nil
	}
	if err != nil || g.isIdle && check.Uses(pipeline.Batch) && !check.Uses(pipeline.This) {
		return Finding{isSkipped: true}, err
	}
	finding, err := offenders(ctx, session, query, columns)
	if err == nil && finding.Offending > 0 && len(check.Unique) > 0 && !check.Warns() {
		if query, err = g.unaccepted(ctx, session, check, query); err == nil {
			finding, err = offenders(ctx, session, query, columns)
		}
	}
	if _, onAValue := errors.AsType[engine.ValueError](err); onAValue {
		return Finding{Summary: "its query failed on a value", Examples: []string{err.Error()}}, nil
	}
	if finding.Offending > 0 {
		finding.Summary = "its query returned " + counted(finding.Offending, "row")
		if len(check.Unique) > 0 {
			finding.Summary = fmt.Sprintf("%s of (%s) would be in more than one row",
				counted(finding.Offending, "value"), strings.Join(check.Unique, ", "))
		}
	}
	return finding, blameCheck(check, err)
}

// unaccepted keeps, of a unique check's repeated keys, those that the batch gives more rows. Any other was accepted,
// if the published table was held against the same checks.
func (g *Gate) unaccepted(ctx context.Context, s *lake.Session, check *pipeline.Check, repeated sqlb.SQL) (sqlb.SQL, error) {
	base, promises := g.Tx.Base(), check.Flow.Node.Promises()
	wasJudged := slices.ContainsFunc(slices.Collect(maps.Values(base.Flows)), func(p lake.Progress) bool { return p.Judged == promises })
	if !wasJudged || g.Tx.IsReset() {
		return repeated, nil
	}
	table, err := base.Table(ctx, lake.Target)
	if err != nil {
		return repeated, err
	}
	for _, name := range check.Unique {
		now, _ := g.target.Schema.Find(name)
		if was, found := table.Schema.Find(name); !found || !now.Type.Equal(was.Type) {
			return repeated, nil
		}
	}
	accepted, _, err := repeatedKeys(check, subject{columns: table.Schema, this: func() (sqlb.SQL, error) { return table.Query(ctx, s) }})
	return sqlb.F("SELECT * FROM ($1) AS a WHERE NOT EXISTS (SELECT 1 FROM ($2) AS b WHERE $3 AND b.$4 >= a.$4) ORDER BY $5",
		repeated, accepted, sqlb.Agree(check.Unique), sqlb.Ident(copies), sqlb.Idents(check.Unique...)), err
}

// published reads a table as it was last committed. The judged node's own are empty before their first batch,
// and so beside the batch of a rebuild, which has all rows again.
func (g *Gate) published(
	ctx context.Context, s *lake.Session, check *pipeline.Check, of pipeline.Table,
) (sqlb.SQL, schema.Schema, error) {
	isFirst := !g.Tx.Base().Has(of.Role) || g.Tx.IsReset() && check.Uses(pipeline.Batch)
	if of.Node != check.Flow.Node || !isFirst {
		return g.Env.rowsOf(ctx, s, of)
	}
	draft, err := g.Tx.Table(ctx, of.Role)
	if err != nil || !draft.Exists() {
		return sqlb.SQL{}, nil, cmp.Or(err, error(Waiting{of.String()}))
	}
	return sqlb.Empty(draft.Schema), draft.Schema, nil
}

// bindCheck returns the query for what offends a unique or a sql check, and its columns.
func (e *Env) bindCheck(ctx context.Context, s *lake.Session, check *pipeline.Check, over subject) (sqlb.SQL, schema.Schema, error) {
	if len(check.Unique) > 0 {
		return repeatedKeys(check, over)
	}
	if check.Query == nil {
		return sqlb.SQL{}, nil, blameCheck(check, errors.New("it is invalid; ingest validate says why"))
	}
	untyped := rules.Untyped{Queries: []*sqlparse.Query{check.Query}}
	others := e.ResolverOf(func(of pipeline.Table) (sqlb.SQL, error) {
		rows, columns, err := over.others(of)
		return untyped.Table(rows, columns), err
	})
	resolve := func(ref sqlparse.TableRef) (sqlb.SQL, error) {
		own := map[string]func() (sqlb.SQL, error){pipeline.This: over.this, pipeline.Batch: over.batch}[ref.String()]
		if own == nil {
			return others(ref)
		}
		rows, err := own()
		return untyped.Table(rows, over.columns), err
	}
	query, columns, err := untyped.Describe(ctx, s, func() (sqlb.SQL, error) { return check.Query.Bind(resolve) })
	return query, columns, blameCheck(check, err)
}

// repeatedKeys is SQL's UNIQUE, under which a key with a NULL equals no other.
// Of a history it takes the current rows, unless the key tells versions apart.
func repeatedKeys(check *pipeline.Check, over subject) (sqlb.SQL, schema.Schema, error) {
	var columns schema.Schema
	var compared []sqlb.SQL
	for _, name := range check.Unique {
		column, found := over.columns.Find(name)
		if !found {
			return sqlb.SQL{}, nil, blameCheck(check, fmt.Errorf("%s has no column %q%s",
				check.Flow.Node, name, fault.DidYouMean(name, over.columns.Names())))
		}
		columns, compared = append(columns, column), append(compared, sqlb.F("$1 IS NOT NULL", sqlb.Ident(name)))
	}
	if check.Flow.Merge().History && !columns.Has(cdc.StartAt) && !columns.Has(cdc.EndAt) {
		compared = append(compared, sqlb.F("$1 IS NULL", sqlb.Ident(cdc.EndAt)))
	}
	rows, err := over.this()
	query := sqlb.F("SELECT $1, count(*) AS $2 FROM ($3) AS this WHERE $4 GROUP BY $1 HAVING count(*) > 1 ORDER BY $1",
		sqlb.Idents(columns.Names()...), sqlb.Ident(copies), rows, sqlb.And(compared...))
	return query, append(columns, schema.Field{Name: "rows"}), err
}

func blameCheck(check *pipeline.Check, err error) error {
	if _, waiting := errors.AsType[Waiting](err); waiting || err == nil {
		return err
	}
	return rules.Error{Field: check.Field, Err: fmt.Errorf("the check %s: %w", check.Name, sqlparse.Hint(check.SQL, err))}
}

// offenders runs a query, and a second time only to count more rows than are shown.
func offenders(ctx context.Context, s *lake.Session, query sqlb.SQL, columns schema.Schema) (Finding, error) {
	const mostExamples, longestValue = 5, 200
	rows, err := s.Rows(ctx, sqlb.F("SELECT * FROM ($1) AS offending LIMIT $2", query, sqlb.Int(mostExamples)))
	finding := Finding{Offending: int64(len(rows))}
	for _, row := range rows {
		values := make([]string, len(row))
		for i, value := range row {
			text := fmt.Sprintf("%.*s", longestValue, value.String)
			if !value.Valid {
				text = "NULL"
			} else if !columns[i].Type.IsNumber() && columns[i].Type.Kind != schema.Null {
				text = strconv.Quote(text)
			}
			values[i] = columns[i].Name + " = " + text
		}
		finding.Examples = append(finding.Examples, strings.Join(values, ", "))
	}
	if err == nil && len(rows) == mostExamples {
		finding.Offending, err = engine.Count(ctx, s, query)
		finding.Offending = max(finding.Offending, mostExamples) // the query may be volatile
	}
	return finding, err
}

func counted(n int64, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}
