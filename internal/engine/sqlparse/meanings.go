package sqlparse

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"ingest/internal/engine/sqlb"
)

// This file finds text that both engines accept and answer differently.
// docs/reference/sql.md lists it, and a test runs that list on both.

func twoMeanings(what, difference string) string {
	return what + " has two meanings: " + difference + ". Say which this file means, with SET engine = duckdb; or SET engine = spark;"
}

const (
	bareDecimal  = "with no precision, DuckDB keeps three decimals and Spark none; DECIMAL(12, 2) is the same in both"
	fractionCast = "of a fraction such as 2.7, DuckDB rounds to 3 and Spark cuts to 2; a cast of round(x) or floor(x) is the same in both"
	dayNumbers   = "DuckDB counts from Sunday as 0, and Spark from Sunday as 1"
)

// differences are by function. Where applies is set, it picks the calls that may differ.
var differences = []struct {
	functions names
	applies   func(call) bool
	says      string
}{
	{"concat", func(c call) bool { return slices.ContainsFunc(c.args, c.mayBeNull) },
		"DuckDB skips a NULL, and Spark gives NULL; || and concat_ws are the same in both"},
	{"regexp_replace", func(c call) bool { return len(c.args) == 3 && (!c.matches(1, `^\^[^|]*$`) || !c.matches(2, `^[^$]*$`)) },
		"DuckDB replaces the first match, and Spark every match and reads $1 as a group"},
	{"regexp_extract regexp_extract_all", func(c call) bool { return len(c.args) == 2 && !c.matches(1, `^[^(]*$`) },
		"DuckDB gives the whole match, and Spark its first group; with the group's number they are the same"},
	{"split", func(c call) bool { return !c.matches(1, `^[^.|*+?^$()\[\]{}\\]*$`) },
		"DuckDB splits at the text, and Spark reads it as a regular expression"},
	{"trim ltrim rtrim", takes(2), "DuckDB trims the first argument, and Spark the second; trim(BOTH 'x' FROM s) is the same in both"},
	{"substr substring", func(c call) bool { return len(c.args) == 3 && (c.isAtMost(1, 0) || c.isAtMost(2, -1)) },
		"DuckDB counts position 0 and those before the start towards the length, and Spark does not; from 1 they are the same"},
	{"left right", func(c call) bool { return c.isAtMost(1, -1) }, "with a negative length DuckDB leaves that many out, and Spark gives ''"},
	{"chr", func(c call) bool { return !c.isAtMost(0, 255) }, "DuckDB takes any code point, and Spark the remainder by 256"},
	{"levenshtein", nil, "DuckDB counts bytes, and Spark characters"},
	{"url_encode", nil, "DuckDB writes a space as %20, and Spark as +"},
	{"log", takes(1), "DuckDB's base is 10, and Spark's is e; ln and log10 are the same in both"},
	{"isnan", nil, "of NULL, DuckDB gives NULL and Spark false"},
	{"bit_count", nil, "of a negative number, DuckDB counts the bits of its type, and Spark 64"},
	{"hash typeof approx_count_distinct", nil, "DuckDB and Spark each have their own results"},
	{"dayofweek", nil, dayNumbers},
	{"weekday", nil, "DuckDB counts from Sunday as 0, and Spark from Monday as 0"},
	{"dayname monthname", nil, "DuckDB gives the whole name, and Spark three letters"},
	{"extract date_part datepart", isPart("dow dayofweek"), dayNumbers},
	{"extract date_part datepart", isPart("second seconds sec secs s"),
		"DuckDB gives whole seconds, and Spark their fraction too; second(ts) is the same in both"},
	{"element_at", nil, "of a map, DuckDB gives a list and Spark the value"},
	{"array_contains", nil, "where the list has a NULL and not the value, DuckDB gives false and Spark NULL"},
	{"array_position", nil, "for a missing value, DuckDB gives NULL and Spark 0"},
	{"array_distinct array_intersect", nil, "DuckDB drops NULL and the order, and Spark keeps both"},
	{"array_append", nil, "to a NULL list, DuckDB gives a list of one and Spark NULL"},
	{"flatten", nil, "DuckDB skips a NULL list, and Spark gives NULL"},
	{"filter", func(c call) bool { return len(c.args) == 2 && c.tokens[c.args[1].from].is("(") },
		"DuckDB numbers the items from 1, and Spark from 0"},
	{"array_agg", nil, "DuckDB keeps NULLs, and Spark drops them; collect_list drops them in both"},
	{"any_value", takes(1), "DuckDB skips NULLs, and Spark may give one; min and max are the same in both"},
	{"max_by min_by", takes(2), "DuckDB skips a row whose value is NULL, and Spark gives that NULL"},
	{"count_if", nil, "with no row to judge, DuckDB gives NULL and Spark 0; count(*) FILTER (WHERE …) is the same in both"},
	{"string_agg listagg", takes(1), "DuckDB puts commas between, and Spark nothing; with a separator they are the same"},
	{"kurtosis skewness", nil, "DuckDB computes it for a sample, and Spark for a population"},
	{"corr", nil, "of values that do not vary, DuckDB gives NaN, and Spark NULL or an error"},
	{"pivot", func(c call) bool { return c.find(c.tokens.inside(c.from+1), "count (") < c.to-1 },
		"where no row has the value, DuckDB counts 0 and Spark gives NULL"},
}

func takes(n int) func(call) bool { return func(c call) bool { return len(c.args) == n } }

func isPart(parts names) func(call) bool {
	return func(c call) bool { return parts.has(strings.ToLower(c.tokens.at(c.from + 2).value)) }
}

func (f *fragment) isString(part span) bool {
	return part.to == part.from+1 && f.tokens[part.from].kind == literal
}

// matches reports whether an argument is a string of some form.
func (c call) matches(n int, form string) bool {
	return n < len(c.args) && c.isString(c.args[n]) && regexp.MustCompile(form).MatchString(c.tokens[c.args[n].from].value)
}

// isAtMost reports whether an argument is a number, and no more than a limit.
func (c call) isAtMost(n, limit int) bool {
	if n >= len(c.args) {
		return false
	}
	number, err := strconv.Atoi(strings.ReplaceAll(c.of(c.args[n]), " ", ""))
	return err == nil && number <= limit
}

// soleCall returns the call that some tokens are, with its FILTER or OVER.
func (f *fragment) soleCall(part span) (call, bool) {
	c, isCall := f.callAt(part.from)
	end := c.to
	for isCall && end < part.to && f.tokens[end].is("filter", "over") {
		end = f.tokens.next(end + 1)
	}
	return c, isCall && end == part.to
}

func (f *fragment) mayBeNull(part span) bool {
	c, isCall := f.soleCall(part)
	switch {
	case isCall && names("coalesce nvl ifnull").has(c.name):
		return !slices.ContainsFunc(c.args, func(arg span) bool { return !f.mayBeNull(arg) })
	case isCall && names("concat lower upper trim").has(c.name):
		return slices.ContainsFunc(c.args, f.mayBeNull)
	case isCall:
		return !names("count row_number rank dense_rank").has(c.name)
	}
	_, err := strconv.ParseFloat(f.of(part), 64)
	return !f.isString(part) && (err != nil || f.tokens[part.from].isName())
}

const (
	wholeTypes     names = "int integer bigint smallint tinyint long short byte"
	wholeFunctions names = `count floor ceil ceiling length len char_length size array_size year quarter month day dayofmonth dayofyear
		weekofyear hour minute second extract date_part datediff row_number rank dense_rank ntile sign instr position ascii`
)

var wholeNumber = regexp.MustCompile(`(?i)^(?:\s*[-+]?\d+\s*|null|true|false)$`)

// isWhole reports whether the text alone shows that a value is no fraction.
func (f *fragment) isWhole(part span) bool {
	ts := f.tokens
	c, isCall := f.soleCall(part)
	switch operator := f.find(part, "+", "-", "*", "%"); {
	case part.empty():
		return true // before a sign
	case part.to == part.from+1:
		return wholeNumber.MatchString(ts[part.from].value)
	case ts[part.from].is("(") && ts.next(part.from) == part.to:
		return f.isWhole(ts.inside(part.from))
	case ts[part.from].is("case"):
		return f.givesWhole(part)
	case f.find(part, "=", "is", "like", "in", "between", "<", "> =") < part.to,
		f.find(part, ">") < part.to && f.find(part, "- >") == part.to:
		return f.find(part, "case") == part.to // a condition
	case operator < part.to:
		return f.isWhole(span{part.from, operator}) && f.isWhole(span{operator + 1, part.to})
	case !isCall:
		return false
	case c.name == "round":
		return len(c.args) == 1 || c.isAtMost(1, 0)
	case names("sum min max abs coalesce nvl ifnull greatest least").has(c.name):
		return !slices.ContainsFunc(c.args, func(arg span) bool { return !f.isWhole(arg) })
	}
	return wholeFunctions.has(c.name)
}

// givesWhole is isWhole for each result of one CASE.
func (f *fragment) givesWhole(part span) bool {
	rest := span{part.from + 1, part.to}
	if f.find(rest, "end") != part.to-1 {
		return false
	}
	for rest.from = f.find(rest, "then", "else"); rest.from < part.to; rest.from = f.find(rest, "then", "else") {
		rest.from++
		if !f.isWhole(span{rest.from, f.find(rest, "when", "else", "end")}) {
			return false
		}
	}
	return true
}

// castOperand returns what is cast to the type at i.
func (f *fragment) castOperand(i int) span {
	ts := f.tokens
	if ts[i-1].is("as") {
		return span{f.levelOf(i).from, i - 1}
	}
	operand := span{max(i-3, 0), i - 2}
	if ts[operand.from].is(")") {
		operand.from = ts.opener(operand.from)
		if before := ts.at(operand.from - 1); before.isName() && ts[operand.from].gap == "" {
			operand.from--
		}
	} else if ts.at(operand.from - 1).is(".") {
		operand.from--
	}
	return operand
}

var withOffset = regexp.MustCompile(`:\d\d(?:\.\d+)?\s*[-+]\d`)

func (f *fragment) refuseTwoMeanings() {
	isRefused := false
	for i := range f.tokens {
		if f.out[i] == "" {
			continue
		}
		f.quoteName(i)
		if what, difference := f.differenceAt(i); what != "" && !f.p.failed {
			isRefused = true
			f.p.mistake(f.tokens[i].offset, "%s", twoMeanings(what, difference))
		}
	}
	f.p.failed = f.p.failed || isRefused
}

// quoteName makes a name of double quotes that stand where Spark takes no text.
func (f *fragment) quoteName(i int) {
	ts := f.tokens
	if f.p.isDoubleQuoted(ts[i]) && (ts.at(i-1).is("as", ".") || ts.at(i+1).is(".") || f.startsTable(i)) {
		ts[i].kind, f.out[i] = quotedName, sqlb.Ident(ts[i].value).In(sqlb.DuckDB)
	}
}

func (f *fragment) differenceAt(i int) (what, difference string) {
	ts, t := f.tokens, f.tokens[i]
	if c, isCall := f.callAt(i); isCall {
		for _, d := range differences {
			if d.functions.has(c.name) && (d.applies == nil || d.applies(c)) {
				return c.name + "(…)", d.says
			}
		}
	}
	switch isType := f.startsType(i); {
	case t.kind == literal:
		return f.differenceInString(i)
	case t.is("[") && f.isSubscript(i):
		return "a subscript", "DuckDB counts a list's items from 1, and Spark from 0"
	case t.is(":") && f.isJSONPath(i):
		return "column:field", "DuckDB names the column after the colon, and Spark takes a field from JSON; in DuckDB that is column ->> 'field'"
	case t.is("^"):
		return "^", "DuckDB raises to a power, and Spark takes the exclusive or; power(x, y) is the same in both"
	case isType && isBareDecimal(ts, i):
		return "DECIMAL", bareDecimal
	case isType && wholeTypes.has(strings.ToLower(t.value)) && !f.isWhole(f.castOperand(i)):
		return "a cast to " + strings.ToUpper(t.value), fractionCast
	case ts.spells(i, "ORDER BY") && f.leavesNullsOpen(i):
		return "this ORDER BY", "DuckDB puts NULLs last, and Spark first; with NULLS FIRST or NULLS LAST they are the same"
	}
	return "", ""
}

func (f *fragment) differenceInString(i int) (what, difference string) {
	t, before := f.tokens[i], f.tokens.at(i-1)
	isTimestamp := before.is("timestamp") || f.tokens.spells(i+1, "AS TIMESTAMP )") || f.tokens.spells(i+1, ": : TIMESTAMP")
	switch {
	case f.p.isDoubleQuoted(t):
		return t.spark, "in double quotes, DuckDB reads a column's name and Spark a text; 'text' and `name` are the same in both"
	case f.text[t.offset] == '\'' && strings.Contains(t.spark, `\`):
		return "a backslash in a string", `DuckDB keeps it, and Spark starts an escape with it; r'\d' keeps it in both`
	case before.is("x") && t.gap == "":
		return "X'…'", "DuckDB reads text, and Spark bytes; unhex('…') is the same in both"
	case isTimestamp && withOffset.MatchString(t.value):
		return "a TIMESTAMP with an offset", "DuckDB drops the offset, and Spark applies it"
	}
	return "", ""
}

// isSubscript finds list[n], but not a member by its name, a slice, a list of values or a list's type.
func (f *fragment) isSubscript(i int) bool {
	ts, inside := f.tokens, f.tokens.inside(i)
	before := ts.at(i - 1)
	follows := before.is(")", "]") || before.isName() &&
		!before.is("select", "array", "in", "then", "else", "when", "and", "or", "by", "on", "where", "distinct", "not", "for")
	return follows && !inside.empty() && !f.isString(inside) && f.find(inside, ",", "for") == inside.to &&
		(f.find(inside, ":") == inside.to || f.find(inside, ": :") < inside.to)
}

// isJSONPath finds a colon with no space between two names, but for those in a struct, a slice or a lambda.
func (f *fragment) isJSONPath(i int) bool {
	ts := f.tokens
	return ts.at(i-1).isName() && ts.at(i+1).isName() && ts[i].gap+ts[i+1].gap == "" && !ts.at(f.levelOf(i).from-1).is("{", "[") &&
		!ts.at(i-2).is("lambda")
}

// leavesNullsOpen reports whether an ORDER BY decides a result, and sorts upwards without saying where NULLs go.
func (f *fragment) leavesNullsOpen(i int) bool {
	ts, level := f.tokens, f.levelOf(i)
	keys := span{i + 2, f.find(span{i, level.to}, "limit", "offset", "rows", "range", "groups")}
	isQuery := f.find(level, "select", "from") < i
	skipsNulls := ts.spells(level.from-4, ") WITHIN GROUP") &&
		ts.at(ts.opener(level.from-4)-1).is("percentile_cont", "percentile_disc", "mode")
	if isQuery && keys.to == level.to || skipsNulls {
		return false
	}
	return slices.ContainsFunc(ts.split(keys), func(key span) bool {
		if ts.at(key.to - 1).is("asc") {
			key.to--
		}
		isPosition := isQuery && key.to == key.from+1
		return f.find(key, "desc", "nulls") == key.to && (f.mayBeNull(key) || isPosition)
	})
}

func (ts tokens) opener(closer int) int {
	return slices.IndexFunc(ts, func(t token) bool { return t.closedBy == closer })
}
