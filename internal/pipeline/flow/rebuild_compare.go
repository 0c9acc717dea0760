package flow

import (
	"context"
	"path"
	"slices"

	"ingest/internal/engine"
	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/lake"
	"ingest/internal/lake/delta"
	"ingest/internal/pipeline/cdc"
)

// comparison counts the records of a table that its rebuilt form lacks.
type comparison struct {
	session *lake.Session
	// tables are the target, and for bronze the malformed records too.
	tables []rebuiltTable
	// isBronze makes a column that has gone count as lost. Elsewhere it is the rules that left it out.
	isBronze bool
	// byOffset tells records by their place in a topic, however they are decoded now.
	byOffset bool
	// readAgain has the files whose content was read again. Their rows may differ as much as the stream's options do.
	readAgain map[string]bool
}

type rebuiltTable struct{ old, now *lake.Table }

// shortfall is how many records of how many are lost, and the file of one, if it has any.
type shortfall struct {
	lost, of int64
	file     string
}

func (c *comparison) run(ctx context.Context) (found shortfall, err error) {
	var records []sqlb.SQL
	anyDoubt := false
	for _, table := range c.tables {
		found.of += table.old.Rows()
		pair, hasDoubt, err := c.records(ctx, table)
		if err != nil {
			return found, err
		}
		records, anyDoubt = append(records, pair...), anyDoubt || hasDoubt
	}
	if !anyDoubt {
		return found, nil
	}
	sums, err := engine.One(ctx, c.session, sqlb.F(`SELECT sum(lost), min(file) FROM (
		SELECT least(sum(sign), count(*) FILTER (in_doubt)) AS lost, min(file) FILTER (in_doubt) AS file FROM ($1) AS records GROUP BY record
	) AS counted WHERE lost > 0`, sqlb.UnionAll(records...)))
	if err == nil {
		found.lost, found.file = sums.Int(0), sums[1].String
	}
	return found, err
}

// records selects a hash of each old row and of each new one, and reports whether any old one is in doubt.
func (c *comparison) records(ctx context.Context, table rebuiltTable) (queries []sqlb.SQL, hasDoubt bool, err error) {
	const record = "SELECT $1 AS record, $2 AS sign, $3 AS in_doubt, $4 AS file FROM ($5) AS stored"
	oldValues, newValues := c.values(table)
	noFile := sqlb.Null(schema.Of(schema.String))
	if table.now.Rows() > 0 {
		rows, err := table.now.Query(ctx, c.session)
		if err != nil {
			return nil, false, err
		}
		queries = append(queries, sqlb.F(record, sqlb.Hash(newValues...), sqlb.Int(-1), sqlb.F("FALSE"), noFile, rows))
	}
	if table.old.Rows() == 0 {
		return queries, false, nil
	}
	rows, err := table.old.Query(ctx, c.session)
	if err != nil {
		return nil, false, err
	}
	inDoubt, file := sqlb.F("TRUE"), noFile
	if len(c.readAgain) > 0 && table.old.Schema.Has(schema.SourceFile) {
		if inDoubt, err = c.doubtfulReadings(ctx, rows); err != nil {
			return nil, false, err
		}
	}
	if c.readAgain != nil && table.old.Schema.Has(schema.SourceFile) {
		file = sqlb.Ident(schema.SourceFile)
	}
	hasDoubt = !inDoubt.IsZero()
	if !hasDoubt {
		inDoubt = sqlb.F("FALSE")
	}
	return append(queries, sqlb.F(record, sqlb.Hash(oldValues...), sqlb.Int(1), inDoubt, file, rows)), hasDoubt, nil
}

// doubtfulReadings is the condition for a row that is not from the last reading of a file that was read again. It is zero if none is.
func (c *comparison) doubtfulReadings(ctx context.Context, rows sqlb.SQL) (sqlb.SQL, error) {
	file, at := sqlb.F("coalesce($1, '')", sqlb.Ident(schema.SourceFile)), sqlb.F("coalesce(epoch_us($1), 0)", sqlb.Ident(schema.IngestedAt))
	readings, err := c.session.Rows(ctx, sqlb.F("SELECT $1, min($2), max($2) FROM ($3) AS stored GROUP BY 1", file, at, rows))
	var doubtful []sqlb.SQL
	for _, reading := range readings {
		name, first, last := reading[0].String, reading.Int(1), reading.Int(2)
		if c.wasReadAgain(name) {
			last--
		}
		if first <= last {
			doubtful = append(doubtful, sqlb.F("($1, $2)", sqlb.String(name), sqlb.Int(last)))
		}
	}
	if len(doubtful) == 0 {
		return sqlb.SQL{}, err
	}
	return sqlb.F("EXISTS (SELECT 1 FROM (VALUES $1) AS doubtful(__ingest_name, __ingest_until) "+
		"WHERE __ingest_name = $2 AND $3 <= __ingest_until)",
		sqlb.List(doubtful...), file, at), err
}

// wasReadAgain also knows the members of an archive, whose names go on from the archive's.
func (c *comparison) wasReadAgain(name string) bool {
	for !c.readAgain[name] {
		folder, _ := path.Split(name)
		if folder == "" {
			return false
		}
		name = folder[:len(folder)-1]
	}
	return true
}

// renumberedColumns count arrivals or commits, which a rebuild counts anew.
var renumberedColumns = []string{cdc.StartAt, cdc.EndAt, delta.CommitVersion}

// values returns what tells a record from others, in an old row and in a new one, with the same types on both sides.
func (c *comparison) values(table rebuiltTable) (old, now []sqlb.SQL) {
	if c.byOffset {
		place := sqlb.Each([]string{schema.Topic, schema.Partition, schema.Offset, schema.MessageTime}, sqlb.Ident)
		return place, place
	}
	columns := table.old.Schema.Where(func(f schema.Field) bool {
		if c.isBronze {
			return !f.Meta && f.Name != schema.Error || f.Name == schema.Raw
		}
		return !f.Meta && table.now.Schema.Has(f.Name) && !slices.Contains(renumberedColumns, f.Name)
	})
	if len(columns) == 0 {
		return []sqlb.SQL{sqlb.Int(0)}, []sqlb.SQL{sqlb.Int(1)}
	}
	for _, was := range columns {
		is, kept := table.now.Schema.Find(was.Name)
		before, after := sqlb.Ident(was.Name), sqlb.Ident(was.Name)
		wider, widens := schema.Widen(was.Type, is.Type)
		switch {
		case !kept:
			after = sqlb.Null(was.Type)
		case was.Type.Equal(is.Type):
		case widens:
			before, after = sqlb.Try(sqlb.Convert(before, was.Type, wider)), sqlb.Try(sqlb.Convert(after, is.Type, wider))
		default:
			before, after = asText(before, was.Type, is.Type), asText(after, is.Type, was.Type)
		}
		old, now = append(old, before), append(now, after)
	}
	return old, now
}

// asText writes a value as the other side of a comparison would: the text 1.50 as a DOUBLE's 1.5.
func asText(value sqlb.SQL, own, other schema.Type) sqlb.SQL {
	if own.Kind != schema.String {
		return sqlb.Text(value)
	}
	return sqlb.F("coalesce($1, $2)", sqlb.Text(sqlb.F("TRY_CAST($1 AS $2)", value, sqlb.Type(other.Stored()))), value)
}
