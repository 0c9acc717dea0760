package catalog

import (
	"cmp"
	"context"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"ingest/internal/engine"
	"ingest/internal/engine/duck"
	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
)

// QueryResult is a query whose rows can be streamed while its session is open.
type QueryResult struct {
	Columns []string
	// Types are DuckDB's names for the columns' types.
	Types []string

	query   sqlb.SQL
	session *duck.Session
}

// Result describes a query that is already bound.
func (s *QuerySession) Result(ctx context.Context, query sqlb.SQL) (*QueryResult, error) {
	// DESCRIBE keeps repeated names, which a subquery would number.
	result := &QueryResult{query: query, session: s.duck}
	_, err := s.duck.Stream(ctx, sqlb.F("DESCRIBE ($1)", query), func(row engine.Row) error {
		result.Columns, result.Types = append(result.Columns, row[0].String), append(result.Types, row[1].String)
		return nil
	})
	return result, err
}

// IsNumber reports whether a column holds numbers.
func (r *QueryResult) IsNumber(column int) bool {
	t, err := schema.Parse(r.Types[column])
	return err == nil && t.IsNumber()
}

// Each passes each row, with its values as a cast to VARCHAR prints them.
func (r *QueryResult) Each(ctx context.Context, take func(engine.Row) error) error {
	_, err := r.session.Stream(ctx, sqlb.F("SELECT CAST(COLUMNS(*) AS VARCHAR) FROM ($1)", r.query), take)
	return err
}

// distinct numbers repeated names as a subquery would, since a reader of JSON keeps only one value of a key.
func distinct(names []string) []string {
	keys := slices.Clone(names)
	for i, name := range names {
		for n := 1; slices.Index(keys, keys[i]) < i || keys[i] != name && slices.Contains(names, keys[i]); n++ {
			keys[i] = name + "_" + strconv.Itoa(n)
		}
	}
	return keys
}

// EachJSON passes each row as a JSON object. Decimals keep all their digits.
func (r *QueryResult) EachJSON(ctx context.Context, take func(object string) error) error {
	members := make([]sqlb.SQL, len(r.Columns))
	for i, name := range distinct(r.Columns) {
		format := sqlb.JSON
		if t, _ := schema.Parse(r.Types[i]); t.Kind == schema.Decimal {
			format = sqlb.Text
		}
		value := format(sqlb.F("#$1", sqlb.Int(i+1)))
		members[i] = sqlb.F("$1 || ':' || coalesce($2, 'null')", sqlb.JSON(sqlb.String(name)), value)
	}
	query := sqlb.F("SELECT '{' || concat_ws(',', $1) || '}' FROM ($2)", sqlb.List(members...), r.query)
	_, err := r.session.Stream(ctx, query, func(row engine.Row) error { return take(quoteNonNumbers(row[0].String)) })
	return err
}

var (
	stringOrNonNumber = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|-?(?:NaN|Infinity)`)
	nonNumbers        = map[string]string{"NaN": `"nan"`, "-NaN": `"nan"`, "Infinity": `"inf"`, "-Infinity": `"-inf"`}
)

// quoteNonNumbers makes text of NaN and infinity, for which JSON has no word, at any depth.
func quoteNonNumbers(object string) string {
	if !strings.Contains(object, "NaN") && !strings.Contains(object, "Infinity") {
		return object
	}
	return stringOrNonNumber.ReplaceAllStringFunc(object, func(token string) string { return cmp.Or(nonNumbers[token], token) })
}
