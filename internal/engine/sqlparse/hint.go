package sqlparse

import (
	"fmt"
	"strings"

	"ingest/internal/engine/sqlb"
)

const (
	backtickHint = "DuckDB quotes a name with double quotes, \"like this\", not with backticks"
	streamHint   = "there is no STREAM(): use template: streaming_table with source: silver.x, and write FROM silver.x"
	liveHint     = "there is no LIVE schema: name a table by its layer, as in silver.orders, and a view by its name alone"
	windowHint   = "for window(ts, '1 hour'), DuckDB has time_bucket(INTERVAL '1 hour', ts), or tumble(ts, '1 hour'); " +
		"for sliding windows write FROM silver.x, hop(ts, '1 hour', '15 minutes'), which adds window_start and window_end"
)

// spelling says how DuckDB writes a Spark function, or is "".
func spelling(function string) string {
	const spellings = `
date_format: strftime(ts, '%Y-%m-%d')
to_date: CAST(x AS DATE), or strptime(x, '%d/%m/%Y')
to_timestamp: CAST(x AS TIMESTAMPTZ), or strptime(x, '%d/%m/%Y %H:%M')
from_unixtime timestamp_seconds: to_timestamp(seconds)
timestamp_millis: epoch_ms(milliseconds)
unix_timestamp to_unix_timestamp: epoch(ts)
from_utc_timestamp to_utc_timestamp: ts AT TIME ZONE 'Europe/Oslo'
datediff timestampdiff: date_diff('day', start, finish)
months_between: date_diff('month', start, finish)
date_sub: day - INTERVAL 3 DAY
add_months dateadd timestampadd: day + INTERVAL 3 MONTH
current_timestamp: now()
explode explode_outer inline: unnest(list)
posexplode: unnest(list) WITH ORDINALITY, in FROM
nvl: coalesce(a, b)
nvl2: if(a IS NOT NULL, b, c)
iff: if(condition, a, b)
isnull: x IS NULL
isnotnull: x IS NOT NULL
collect_list: list(x)
collect_set: list(DISTINCT x)
percentile: quantile_cont(x, 0.5)
percentile_approx approx_percentile: approx_quantile(x, 0.5)
size array_size: len(list)
array: [a, b]
sort_array: list_sort(list)
array_join: array_to_string(list, ',')
named_struct struct: {'name': value}
get_json_object: json_extract_string(json, '$.path')
regexp_like rlike: regexp_matches(text, pattern)
startswith: starts_with(text, prefix)
endswith: ends_with(text, suffix)
locate: strpos(text, part)
substring_index: split_part(text, separator, 1)
sha2: sha256(text)
rand: random()
try_divide: a / nullif(b, 0)
input_file_name: the column _source_file`
	for line := range strings.SplitSeq(spellings, "\n") {
		if functions, duckdb, _ := strings.Cut(line, ": "); names(functions).has(function) {
			return "for Spark's " + function + "(), DuckDB has " + duckdb
		}
	}
	return ""
}

type hinted struct {
	error
	hint string
}

// Error leaves out DuckDB's own guess at what was meant, which the hint betters.
func (h hinted) Error() string {
	message, _, _ := strings.Cut(h.error.Error(), "\nDid you mean")
	return strings.TrimRight(message, "!.\n") + "; " + h.hint
}

func (h hinted) Unwrap() error { return h.error }

// Hint adds DuckDB's spelling to an error from parsing or binding text that uses one of Spark's.
// It returns any other error, and nil, as it is.
func Hint(text string, err error) error {
	if err == nil {
		return nil
	}
	ts, _ := lex(text, sqlb.DuckDB)
	message := err.Error()
	for i := range ts {
		if hint := hintAt(ts, i, strings.ToLower(message)); hint != "" && !strings.Contains(message, hint) {
			return hinted{err, hint}
		} else if hint != "" {
			break
		}
	}
	return err
}

func hintAt(ts tokens, i int, message string) string {
	t, next, name := ts[i], ts.at(i+1), strings.ToLower(ts[i].value)
	if strings.Contains(message, "syntax error") {
		if hint := syntaxHint(ts, i); hint != "" {
			return hint
		}
	}
	mentioned := strings.Contains(message, " "+name+" ") || strings.Contains(message, name+"(") || strings.Contains(message, `"`+name+`"`)
	switch {
	case !mentioned:
	case t.kind == word && next.is("(") && !strings.Contains(message, "conversion"):
		return spelling(name)
	case t.kind == quotedName && strings.Contains(message, "not found") && !next.is(".") &&
		(ts.at(i-1).is("=", ">", "<", ",", "(", "like", "then", "else", "when") || next.is("as")):
		return fmt.Sprintf("double quotes make a column's name; if you meant text, write '%s'", t.value)
	case t.is("long", "short", "byte") && strings.Contains(message, "type"):
		return "DuckDB's whole numbers are BIGINT, INTEGER, SMALLINT and TINYINT"
	}
	return ""
}

func syntaxHint(ts tokens, i int) string {
	t, next := ts[i], ts.at(i+1)
	switch {
	case t.is("window") && next.is("(", "."):
		return windowHint
	case t.is("lateral") && next.is("view"):
		return "for LATERAL VIEW explode(list) t AS x, DuckDB has FROM silver.x, unnest(list) AS t(x)"
	case t.is("stream") && ts.at(i-1).is("from", "join") && next.isName():
		return streamHint
	case t.is("rlike", "regexp") && next.kind == literal:
		return "for x RLIKE 'pattern', DuckDB has regexp_matches(x, 'pattern')"
	case t.is("div") && !next.is(",", ")"):
		return "for a DIV b, DuckDB has a // b"
	case t.is("*") && next.is("except"):
		return "for * EXCEPT (a), DuckDB has * EXCLUDE (a)"
	case t.is("left") && next.is("semi", "anti"):
		return "DuckDB writes SEMI JOIN and ANTI JOIN without LEFT"
	case t.is("array", "map", "struct") && next.is("<"):
		return "DuckDB writes nested types as VARCHAR[], MAP(VARCHAR, INT) and STRUCT(a INT)"
	case t.is("version", "timestamp") && next.is("as") && ts.at(i+2).is("of"):
		return "for VERSION AS OF 3, DuckDB has AT (VERSION => 3)"
	case t.is("distribute", "cluster", "sort") && next.is("by"):
		return "set partition_by or cluster_by on the stream, or use ORDER BY"
	case t.is("array", "struct", "current_timestamp") && next.is("("):
		return spelling(strings.ToLower(t.value))
	}
	return ""
}
