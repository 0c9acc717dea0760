// Package sqlb builds SQL from typed parts, for DuckDB and Spark at once.
//
// Text enters a statement in four ways only: a constant format, a quoted identifier, a quoted
// literal, or an expression that sqlparse has checked. Formats keep to what both
// dialects read; what they write differently is a function in dialect.go.
package sqlb

import (
	"strconv"
	"strings"
	"time"
)

// Dialect names an engine's SQL.
type Dialect uint8

// The dialects.
const (
	DuckDB Dialect = iota
	Spark
	dialects
)

// SQL is a fragment or a statement. The zero value is empty.
type SQL struct{ text [dialects]string }

// constant cannot be named by callers, so only a compile-time string converts to it.
type constant string

// In returns the text for one engine.
func (s SQL) In(d Dialect) string { return s.text[d] }

// IsZero reports whether the fragment is empty.
func (s SQL) IsZero() bool { return s.text[DuckDB] == "" }

// F fills $1, $2, … in a constant format.
func F(format constant, args ...SQL) SQL { return Either(format, format, args...) }

// Either is F with one format for each dialect.
func Either(duckdb, spark constant, args ...SQL) SQL {
	return pair(fill(string(duckdb), DuckDB, args), fill(string(spark), Spark, args))
}

func pair(duckdb, spark string) SQL { return SQL{[dialects]string{duckdb, spark}} }

func fill(format string, d Dialect, args []SQL) string {
	var out strings.Builder
	for {
		before, after, found := strings.Cut(format, "$")
		out.WriteString(before)
		if !found {
			return out.String()
		}
		format = strings.TrimLeft(after, "0123456789")
		if n, err := strconv.Atoi(after[:len(after)-len(format)]); err == nil {
			out.WriteString(args[n-1].text[d])
		} else {
			out.WriteByte('$')
		}
	}
}

// Checked wraps a user's SQL. Only sqlparse calls it, after checking the text.
func Checked(text string) SQL { return pair(text, text) }

// Ident quotes a name.
func Ident(name string) SQL {
	return pair(`"`+strings.ReplaceAll(name, `"`, `""`)+`"`, "`"+strings.ReplaceAll(name, "`", "``")+"`")
}

var (
	duckdbEscapes = strings.NewReplacer("'", "''", "\x00", "' || chr(0) || '")
	sparkEscapes  = strings.NewReplacer(`\`, `\\`, "'", `\'`, "\x00", `\0`, "$", `\u0024`)
)

// String quotes a text literal.
func String(text string) SQL {
	duckdb := "'" + duckdbEscapes.Replace(text) + "'"
	if strings.Contains(text, "\x00") {
		duckdb = "(" + duckdb + ")"
	}
	return pair(duckdb, "'"+sparkEscapes.Replace(text)+"'")
}

// Int is a whole-number literal.
func Int[N ~int | ~int32 | ~int64](n N) SQL {
	text := strconv.FormatInt(int64(n), 10)
	return pair(text, text)
}

// Time is a timestamp literal.
func Time(t time.Time) SQL {
	return Either("TIMESTAMPTZ $1", "TIMESTAMP $1", String(t.UTC().Format("2006-01-02 15:04:05.000000+00:00")))
}

// Join puts a separator between the parts that are not empty.
func Join(separator constant, parts ...SQL) SQL {
	var joined SQL
	for d := range dialects {
		texts := make([]string, 0, len(parts))
		for _, part := range parts {
			if !part.IsZero() {
				texts = append(texts, part.text[d])
			}
		}
		joined.text[d] = strings.Join(texts, string(separator))
	}
	return joined
}

// List joins parts with commas.
func List(parts ...SQL) SQL { return Join(", ", parts...) }

// Each builds one fragment for each item.
func Each[T any](items []T, build func(T) SQL) []SQL {
	parts := make([]SQL, len(items))
	for i, item := range items {
		parts[i] = build(item)
	}
	return parts
}

// Idents is a comma-separated list of quoted names.
func Idents(names ...string) SQL { return List(Each(names, Ident)...) }

// As names an expression.
func As(expr SQL, name string) SQL { return F("$1 AS $2", expr, Ident(name)) }

// And is TRUE when it has no conditions.
func And(conditions ...SQL) SQL { return group(Join(") AND (", conditions...), F("TRUE")) }

// Or is FALSE when it has no conditions.
func Or(conditions ...SQL) SQL { return group(Join(") OR (", conditions...), F("FALSE")) }

func group(joined, ifEmpty SQL) SQL {
	if joined.IsZero() {
		return ifEmpty
	}
	return F("(($1))", joined)
}

// UnionAll joins queries by position.
func UnionAll(queries ...SQL) SQL {
	const longestChain = 16 // engines limit the depth of a query, so more become a balanced tree
	if half := len(queries) / 2; len(queries) > longestChain {
		return UnionAll(UnionAll(queries[:half]...), UnionAll(queries[half:]...))
	}
	return F("($1)", Join(") UNION ALL (", queries...))
}
