package sqlparse

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"ingest/internal/engine/sqlb"
	"ingest/internal/metadata"
)

// This file has Spark's spellings for which DuckDB has an exact equivalent. Anything else is left for DuckDB to refuse.

// equivalents are by a function's name and the number of its arguments. $1 is the first, and $* all.
var equivalents = map[string]string{
	"nvl/2":               "coalesce($1, $2)",
	"nvl2/3":              "if(($1) IS NOT NULL, $2, $3)",
	"iff/3":               "if($1, $2, $3)",
	"isnull/1":            "(($1) IS NULL)",
	"isnotnull/1":         "(($1) IS NOT NULL)",
	"current_timestamp/0": "now()",
	"startswith/2":        "starts_with($1, $2)",
	"endswith/2":          "ends_with($1, $2)",
	"size/1":              "array_length($1)",
	"array_size/1":        "array_length($1)",
	"array/*":             "list_value($*)",
	"to_date/1":           "CAST($1 AS DATE)",
	"datediff/2":          "date_diff('day', CAST($2 AS DATE), CAST($1 AS DATE))",
	"date_add/2":          "(CAST($1 AS DATE) + $2)",
	"date_sub/2":          "(CAST($1 AS DATE) - CAST($2 AS INTEGER))",
	"try_divide/2":        "(($1) / nullif($2, 0))",
	"collect_list/1":      "coalesce(list($1) FILTER (WHERE ($1) IS NOT NULL), [])",
	"collect_set/1":       "coalesce(list(DISTINCT $1) FILTER (WHERE ($1) IS NOT NULL), [])",
	"explode/1":           "unnest($1)",
	"explode_outer/1":     "unnest(if(array_length($1) > 0, $1, [NULL]))",
}

var argumentMark = regexp.MustCompile(`\$[1-3*]`)

// respell goes from the last token to the first, so that a call's arguments are done before it.
func (f *fragment) respell() {
	ts := f.tokens
	for i := len(ts) - 1; i >= 0; i-- {
		c, isCall := f.callAt(i)
		switch t := ts[i]; {
		case f.out[i] == "":
		case t.kind == word && !t.isName() && !plainDigits.MatchString(t.value) && !ts.at(i-1).is("interval"):
			f.typedNumber(i)
		case t.is("except") && ts.at(i-1).is("*") && ts.at(i+1).is("(") && !ts.at(i+2).is("select", "from", "with"):
			f.out[i] = "EXCLUDE"
		case ts.spells(i, "LEFT SEMI"), ts.spells(i, "LEFT ANTI"):
			f.replace(span{i, i + 2}, ts[i+1].value)
		case t.is("minus") && (ts.at(i+1).is("select", "all", "distinct") || ts.spells(i+1, "( SELECT")):
			f.out[i] = "EXCEPT"
		case ts.spells(i, "< = >") && f.p.Engine == "":
			f.replace(span{i, i + 3}, " IS NOT DISTINCT FROM ")
		case t.is("*") && ts.at(i-1).is(".") && ts.at(i-3).is(".") && !ts.at(i+1).is("except"):
			f.nestedStar(i)
		case ts.spells(i, "LATERAL VIEW"):
			f.lateralView(i)
		case f.startsType(i):
			f.respellType(i)
		case ts.keyword(i, "window") && !isCall && !ts.at(i+2).is("as"), f.isOffsetColumn(i):
			f.out[i] = sqlb.Ident(t.value).In(sqlb.DuckDB)
		case isCall && c.name != "window":
			c.respell()
		}
	}
	for i := len(ts) - 1; i >= 0; i-- {
		if ts.keyword(i, "select") {
			f.respellWindows(f.selectAround(i))
		}
	}
}

var (
	// plainDigits is a token of a number that has no letter but an exponent's, or that has a variable in it.
	plainDigits = regexp.MustCompile(`^[\d_]+(?:[eE][\d_]*)?$|\$\{`)
	withSuffix  = regexp.MustCompile(`^(?:(\d+)([LSY])|(\d*\.?\d+(?:E[-+]?\d+)?)([DF])|(\d*\.?\d+)(BD))$`)
	suffixTypes = map[string]string{"L": "BIGINT", "S": "SMALLINT", "Y": "TINYINT", "D": "DOUBLE", "F": "FLOAT"}
)

// typedNumber respells a number that ends in its type, such as 10L or 1.5D, which DuckDB would take for a number and an alias.
func (f *fragment) typedNumber(last int) {
	const mostTokens = 5 // as in 1.5e-3D
	for start := max(0, last+1-mostTokens); start <= last; start++ {
		number := span{start, last + 1}
		found := withSuffix.FindStringSubmatch(strings.ToUpper(f.of(number)))
		switch {
		case found == nil || f.out[start] == "":
			continue
		case found[6] == "":
			f.replace(number, fmt.Sprintf("CAST('%s' AS %s)", found[1]+found[3], suffixTypes[found[2]+found[4]]))
		case strings.Contains(found[5], "."):
			f.replace(number, found[5])
		default:
			f.replace(number, fmt.Sprintf("CAST(%s AS DECIMAL(%d, 0))", found[5], len(found[5])))
		}
		return
	}
	f.fail(last, "%s is not a number: put a name in backticks, and AS before an alias", f.tokens[last].value)
}

// nestedStar respells a.b.*, the members of a struct within a table or a struct.
func (f *fragment) nestedStar(star int) {
	start := star - 2
	for f.tokens.at(start-1).is(".") && f.tokens.at(start-2).isName() {
		start -= 2
	}
	if start == star-4 && (f.tokens[start].is(layers...) || f.tokens[start].is(liveSchema)) {
		f.replace(span{start, star - 1}, f.out[star-2])
	} else {
		f.replace(span{start, star + 1}, "unnest("+f.of(span{start, star - 1})+")")
	}
}

// isOffsetColumn finds Kafka's column, whose name DuckDB reserves.
func (f *fragment) isOffsetColumn(i int) bool {
	next := f.tokens.at(i + 1)
	return f.tokens.keyword(i, "offset") && (next.kind == noToken || next.is(",", ")", "as", "from", "=", "<", ">", "is", "desc", "asc"))
}

func (c call) respell() {
	ts := c.tokens
	template, found := equivalents[c.name+"/"+strconv.Itoa(len(c.args))]
	if !found {
		template, found = equivalents[c.name+"/*"]
	}
	switch {
	case c.name == "struct" || c.name == "named_struct":
		c.respellStruct()
		return
	case c.name == "date_add" && found && !wholeNumber.MatchString(strings.ReplaceAll(c.of(c.args[1]), " ", "")):
		return // DuckDB's own takes an interval
	case !found, ts.at(c.to).is("over", "filter"), ts.at(c.from+2).is("select", "with", "from", "distinct"):
		return
	}
	text := argumentMark.ReplaceAllStringFunc(template, func(mark string) string {
		if mark == "$*" {
			return c.of(ts.inside(c.from + 1))
		}
		return c.of(c.args[mark[1]-'1'])
	})
	if strings.HasPrefix(c.name, "explode") {
		text += c.explodedName()
	}
	c.replace(c.span, text)
}

// explodedName returns the alias that gives explode's column Spark's name for it, where it has no other.
func (c call) explodedName() string {
	ts, next := c.tokens, c.tokens.at(c.to)
	if c.startsTable(c.from) || ts.at(c.from-1).is("lateral") {
		if next.is("as") || next.isName() && !next.is(afterTable...) {
			return ""
		}
		return " AS exploded(col)"
	}
	if around := c.selectAround(c.from); !around.empty() && c.selectList(around.from).holds(c.from) {
		if other := c.find(c.selectList(around.from), "explode (", "explode_outer ("); other < c.from {
			c.fail(c.from, "a second explode in one select list is not supported; use LATERAL VIEW explode(…) for each")
		}
	}
	if c.isItem(c.span) {
		return " AS col"
	}
	return ""
}

func (c call) respellStruct() {
	var members []string
	for i := 0; i < len(c.args); i++ {
		arg := c.args[i]
		name := c.nameOf(arg)
		switch {
		case c.name == "named_struct" && c.isString(arg) && i+1 < len(c.args):
			i++
			name, arg = c.tokens[arg.from].value, c.args[i]
		case c.name == "named_struct" || name == "":
			return
		case c.tokens.at(arg.to - 2).is("as"):
			arg.to -= 2
		}
		members = append(members, sqlb.Ident(name).In(sqlb.DuckDB)+" := "+c.of(arg))
	}
	if !c.startsType(c.from) && !c.tokens.at(c.from-1).isName() || c.tokens.at(c.from-1).is("select", "distinct", "then", "else", "by") {
		c.replace(c.span, "struct_pack("+strings.Join(members, ", ")+")")
	}
}

// startsType finds the type of a cast.
func (f *fragment) startsType(i int) bool {
	ts := f.tokens
	if ts[i].kind != word || !ts.at(i-1).is("as") {
		return ts[i].kind == word && ts.spells(i-2, ": :")
	}
	return ts.at(f.levelOf(i).from-2).is("cast", "try_cast")
}

func (f *fragment) respellType(i int) {
	switch ts := f.tokens; {
	case ts[i].is("array", "map", "struct") && ts.at(i+1).is("<"):
		t, err := f.p.parseType(ts[i:ts.typeEnd(i)])
		if err != nil {
			f.fail(i, "%v", err)
		}
		f.replace(span{i, ts.typeEnd(i)}, t.String())
	case ts[i].is("byte"):
		f.out[i] = "TINYINT"
	case ts[i].is("timestamp") && f.p.Engine == "" && !ts.at(i+1).is("with", "without", "("):
		f.out[i] = "TIMESTAMPTZ" // Spark's is an instant. DuckDB's own would drop the offset of a text.
	}
}

// lateralView makes a join of LATERAL VIEW [OUTER] explode(list) [name] AS column.
func (f *fragment) lateralView(start int) {
	ts, i := f.tokens, start+2
	isOuter := ts.at(i).is("outer")
	if isOuter {
		i++
	}
	c, isCall := f.callAt(i)
	if !isCall || c.name != "explode" && c.name != "explode_outer" || len(c.args) != 1 {
		return
	}
	rows := f.of(c.span)
	if isOuter {
		rows = strings.ReplaceAll(equivalents["explode_outer/1"], "$1", strings.TrimPrefix(rows, "unnest"))
	}
	table, column := "exploded_"+strconv.Itoa(start), "col"
	isAlias := func(t token) bool { return t.isName() && !t.is(afterTable...) && !t.is("as") }
	i = c.to
	if isAlias(ts.at(i)) {
		table, i = f.out[i], i+1
	}
	if ts.at(i).is("as") {
		i++
	}
	if isAlias(ts.at(i)) {
		column, i = f.out[i], i+1
	}
	if ts.at(i).is(",") {
		f.fail(i, "explode of a map is not supported; explode map_entries(…), and take each entry's key and value")
	}
	f.replace(span{start, i}, fmt.Sprintf(", %s AS %s(%s)", rows, table, column))
}

// bucketOrigin is where time_bucket's windows start. Spark's start at the epoch.
var bucketOrigin = time.Date(2000, 1, 3, 0, 0, 0, 0, time.UTC).Sub(time.Unix(0, 0))

// respellWindows rewrites the window(time, size [, slide [, start]]) of one SELECT, and the references to its column.
func (f *fragment) respellWindows(query span) {
	var calls []call
	var references []int
	for i := query.from; i < query.to; i++ {
		if !f.tokens.keyword(i, "window") || f.out[i] == "" || f.selectAround(i) != query {
			continue
		}
		if c, isCall := f.callAt(i); isCall {
			calls = append(calls, c)
		} else if !f.tokens.at(i+2).is("as") || f.tokens.at(i+1).is(".") {
			references = append(references, i)
		}
	}
	if len(calls) == 0 {
		return
	}
	written := f.of(f.tokens.inside(calls[0].from + 1))
	start, end := calls[0].window(query)
	whole := fmt.Sprintf(`struct_pack("start" := %s, "end" := %s)`, start, end)
	place := func(part span) {
		text, name := whole, "window"
		if member := f.tokens.at(part.to + 1); f.tokens.at(part.to).is(".") && member.isName() {
			name = strings.ToLower(member.value)
			text, part.to = fmt.Sprintf("(%s).%s", whole, sqlb.Ident(name).In(sqlb.DuckDB)), part.to+2
		}
		if f.isItem(part) {
			text += " AS " + sqlb.Ident(name).In(sqlb.DuckDB)
		}
		f.replace(part, text)
	}
	for _, c := range calls {
		if strings.Join(strings.Fields(f.of(f.tokens.inside(c.from+1))), "") != strings.Join(strings.Fields(written), "") {
			f.fail(c.from, "one SELECT has one window(); this differs from the one before")
		}
		place(c.span)
	}
	for _, i := range references {
		place(span{i, i + 1})
	}
}

// window returns the bounds of a row's window. It has the SELECT leave out rows with no time, and repeat a row for each sliding window.
func (c call) window(query span) (start, end string) {
	var lengths []time.Duration
	for _, arg := range c.args[min(1, len(c.args)):] {
		length, err := metadata.ParseDuration(c.tokens[arg.from].value)
		if err != nil || !c.isString(arg) || length%time.Microsecond != 0 || length == 0 && len(lengths) < 2 {
			c.fail(arg.from, "window() takes a fixed length in quotes, such as '15 minutes'; for months use date_trunc")
			return "", ""
		}
		lengths = append(lengths, length)
	}
	from := c.find(query, "from")
	if len(lengths) < 1 || len(lengths) > 3 || from == query.to || len(lengths) > 1 && lengths[1] > lengths[0] {
		c.fail(c.from, "write SELECT window(time, '1 hour') … FROM a table, or window(time, '1 hour', '15 minutes') for sliding windows")
		return "", ""
	}
	size, slide, offset := lengths[0], lengths[min(1, len(lengths)-1)], time.Duration(0)
	if len(lengths) == 3 {
		offset = lengths[2]
	}
	moment, shift := "CAST("+c.of(c.args[0])+" AS TIMESTAMPTZ)", ""
	if by := ((offset-bucketOrigin)%slide + slide) % slide; by != 0 {
		moment, shift = moment+" - "+interval(by), " + "+interval(by)
	}
	later := []string{"group by", "having", "qualify", "order by", "limit"}
	afterFrom, afterWhere := c.find(span{from, query.to}, append(later, "where")...), c.find(span{from, query.to}, later...)
	appendTo := func(end int, text string) {
		for end--; c.out[end] == ""; {
			end--
		}
		c.out[end] += text
	}
	if slide != size {
		if slices.ContainsFunc(c.tokens.split(c.selectList(query.from)), func(item span) bool { return c.tokens[item.from].is("*") }) {
			c.fail(c.from, "* beside a sliding window() is not supported; name the columns, or write table.*")
		}
		appendTo(afterFrom, fmt.Sprintf(", hop(%s, %s, %s) AS windows", moment, interval(size), interval(slide)))
		return "windows.window_start" + shift, "windows.window_end" + shift
	}
	hasTime := "(" + c.of(c.args[0]) + ") IS NOT NULL"
	if afterFrom == afterWhere {
		appendTo(afterFrom, " WHERE "+hasTime)
	} else {
		appendTo(afterWhere, ")")
		c.out[afterFrom] = "WHERE " + hasTime + " AND ("
	}
	start = fmt.Sprintf("time_bucket(%s, %s)%s", interval(size), moment, shift)
	return start, start + " + " + interval(size)
}

func interval(length time.Duration) string {
	if length%time.Second == 0 {
		return fmt.Sprintf("INTERVAL '%d seconds'", length/time.Second)
	}
	return fmt.Sprintf("INTERVAL '%d microseconds'", length/time.Microsecond)
}
