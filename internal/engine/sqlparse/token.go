package sqlparse

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"

	"ingest/internal/engine/sqlb"
)

type tokenKind uint8

const (
	noToken tokenKind = iota
	word              // a keyword, a number, or a name without quotes
	quotedName
	literal
	symbol // one character, so an operator may be several tokens with no gap
)

// A token keeps its spelling in both dialects. Comments are gone: what is parsed and what is
// run are both made from tokens, so they cannot differ.
type token struct {
	kind     tokenKind
	value    string // without quotes or escapes
	gap      string // the white space before it
	offset   int    // in the user's text
	closedBy int    // of an opening bracket, the index of its partner
	duckdb   string
	spark    string
}

type tokens []token

// span is the tokens from one index up to, but not including, another.
type span struct{ from, to int }

func (s span) holds(i int) bool { return s.from <= i && i < s.to }
func (s span) empty() bool      { return s.to <= s.from }

func (ts tokens) at(i int) token {
	if i < 0 || i >= len(ts) {
		return token{}
	}
	return ts[i]
}

// is reports whether the token is one of these keywords or symbols.
func (t token) is(spellings ...string) bool {
	if t.kind != word && t.kind != symbol {
		return false
	}
	for _, spelling := range spellings {
		if strings.EqualFold(t.value, spelling) {
			return true
		}
	}
	return false
}

func (t token) isName() bool {
	return t.kind == quotedName || t.kind == word && (t.value[0] < '0' || t.value[0] > '9')
}

// keyword is like is, but not for a word that stands as a name, after a dot or AS.
func (ts tokens) keyword(i int, words ...string) bool {
	dotted := ts.at(i-1).is(".") && (ts.at(i-2).isName() || ts.at(i-2).is(")", "]"))
	return ts.at(i).is(words...) && !dotted && !ts.at(i-1).is("as")
}

// next steps over a token, or over a whole bracket.
func (ts tokens) next(i int) int { return max(i, ts.at(i).closedBy) + 1 }

// inside is what the bracket at i holds.
func (ts tokens) inside(i int) span { return span{i + 1, ts.at(i).closedBy} }

// split cuts at the commas outside brackets.
func (ts tokens) split(s span) []span {
	var parts []span
	start := s.from
	for i := s.from; i < s.to; i = ts.next(i) {
		if ts[i].is(",") {
			parts, start = append(parts, span{start, i}), i+1
		}
	}
	if start < s.to {
		parts = append(parts, span{start, s.to})
	}
	return parts
}

// dotted reads a name such as a.b.c, and returns the index after it.
func (ts tokens) dotted(i int) (parts []string, end int) {
	for ts.at(i).isName() {
		parts = append(parts, ts[i].value)
		if !ts.at(i+1).is(".") || !ts.at(i+2).isName() {
			return parts, i + 1
		}
		i += 2
	}
	return nil, i
}

type lexer struct {
	text    string
	dialect sqlb.Dialect
	at      int
}

// lex cuts text into tokens, and pairs its brackets.
func lex(text string, dialect sqlb.Dialect) (tokens, error) {
	if len(text) > maxBytes {
		return nil, fmt.Errorf("the SQL has %d bytes and the limit is %d; split it into views", len(text), maxBytes)
	}
	if !utf8.ValidString(text) || strings.ContainsRune(text, 0) {
		return nil, fmt.Errorf("the SQL is not UTF-8 text, or holds a NUL character")
	}
	l := lexer{text: text, dialect: dialect}
	var ts tokens
	for {
		gap, err := l.gap()
		if err != nil {
			return nil, err
		}
		if l.at == len(text) {
			break
		}
		start := l.at
		t, err := l.token()
		if err != nil {
			return nil, err
		}
		t.gap, t.offset = gap, start
		ts = append(ts, t)
	}
	return ts, pairBrackets(text, ts)
}

func isSpace(r rune) bool {
	return unicode.IsSpace(r) || r >= '\u200b' && r <= '\u200f' || r == '\u2060' || r == '\ufeff'
}

func isWordRune(r rune) bool {
	return r == '_' || unicode.IsLetter(r) || unicode.IsDigit(r) || r >= utf8.RuneSelf && !isSpace(r)
}

func (l *lexer) gap() (string, error) {
	start := l.at
	for l.at < len(l.text) {
		rest := l.text[l.at:]
		r, size := utf8.DecodeRuneInString(rest)
		switch {
		case isSpace(r):
		case strings.HasPrefix(rest, "--"):
			size = strings.IndexAny(rest+"\n", "\r\n")
		case strings.HasPrefix(rest, "/*"):
			size = commentLength(rest)
			if size < 0 {
				return "", errorAt(l.text, l.at, "syntax error: this comment is never closed")
			}
		default:
			return plainGap(l.text[start:l.at]), nil
		}
		l.at += size
	}
	return "", nil
}

func plainGap(gap string) string {
	switch {
	case strings.Trim(gap, " \t\r\n") == "":
		return gap
	case strings.Contains(gap, "\n"):
		return "\n"
	}
	return " "
}

// commentLength measures a block comment. They nest.
func commentLength(text string) int {
	depth := 0
	for i := 0; i+1 < len(text); i++ {
		switch text[i : i+2] {
		case "/*":
			depth, i = depth+1, i+1
		case "*/":
			depth, i = depth-1, i+1
			if depth == 0 {
				return i + 1
			}
		}
	}
	return -1
}

func (l *lexer) token() (token, error) {
	rest, spark := l.text[l.at:], l.dialect == sqlb.Spark
	r, size := utf8.DecodeRuneInString(rest)
	prefixed := len(rest) > 1 && (rest[1] == '\'' || spark && rest[1] == '"')
	switch {
	case r == '\'' || r == '"' && spark:
		return l.quoted(literal, 0, spark)
	case r == '"' || r == '`' && spark:
		return l.quoted(quotedName, 0, false)
	case r == '`':
		return token{}, errorAt(l.text, l.at, "syntax error: "+backtickHint)
	case prefixed && !spark && unicode.ToLower(r) == 'e':
		return l.quoted(literal, 1, true)
	case prefixed && spark && unicode.ToLower(r) == 'r':
		return l.quoted(literal, 1, false)
	case r == '$' && !spark && dollarTag(rest) != "":
		return l.dollarQuoted(dollarTag(rest))
	case isWordRune(r):
		size = strings.IndexFunc(rest, func(r rune) bool { return !isWordRune(r) && (spark || r != '$') })
		if size < 0 {
			size = len(rest)
		}
		return l.take(word, size, rest[:size]), nil
	}
	return l.take(symbol, size, rest[:size]), nil
}

func (l *lexer) take(kind tokenKind, size int, value string) token {
	written := l.text[l.at : l.at+size]
	l.at += size
	respelled := sqlb.Checked(written)
	switch kind {
	case quotedName:
		respelled = sqlb.Ident(value)
	case literal:
		respelled = sqlb.String(value)
	}
	if l.dialect == sqlb.Spark {
		return token{kind: kind, value: value, duckdb: respelled.In(sqlb.DuckDB), spark: written}
	}
	return token{kind: kind, value: value, duckdb: written, spark: respelled.In(sqlb.Spark)}
}

var escaped = map[byte]byte{'n': '\n', 't': '\t', 'r': '\r', 'b': '\b'}

func (l *lexer) quoted(kind tokenKind, prefix int, backslashes bool) (token, error) {
	rest := l.text[l.at:]
	quote := rest[prefix]
	doubles := kind == quotedName || l.dialect == sqlb.DuckDB || backslashes
	var value []byte
	for i := prefix + 1; i < len(rest); i++ {
		c, more := rest[i], i+1 < len(rest)
		switch {
		case c == '\\' && backslashes && more:
			i++
			c = escaped[rest[i]]
			if c == 0 {
				c = rest[i]
			}
		case c == quote && doubles && more && rest[i+1] == quote:
			i++
		case c == quote:
			return l.take(kind, i+1, string(value)), nil
		}
		value = append(value, c)
	}
	return token{}, errorAt(l.text, l.at, fmt.Sprintf("syntax error: this %c is never closed", quote))
}

// dollarTag returns the $tag$ that opens text, if one does.
func dollarTag(text string) string {
	end := 1 + strings.IndexFunc(text[1:], func(r rune) bool { return !isWordRune(r) })
	if end == 0 || text[end] != '$' || text[1] >= '0' && text[1] <= '9' {
		return ""
	}
	return text[:end+1]
}

func (l *lexer) dollarQuoted(tag string) (token, error) {
	value, _, closed := strings.Cut(l.text[l.at+len(tag):], tag)
	if !closed {
		return token{}, errorAt(l.text, l.at, "syntax error: this "+tag+" is never closed")
	}
	return l.take(literal, len(value)+2*len(tag), value), nil
}

var closers = map[string]string{"(": ")", "[": "]", "{": "}"}

func pairBrackets(text string, ts tokens) error {
	var open []int
	for i, t := range ts {
		switch {
		case t.is("(", "[", "{"):
			open = append(open, i)
			if len(open) > maxNesting {
				return errorAt(text, t.offset, fmt.Sprintf("brackets nest deeper than the limit of %d; split the SQL into views", maxNesting))
			}
		case t.is(")", "]", "}"):
			last := len(open) - 1
			if last < 0 || closers[ts[open[last]].value] != t.value {
				return errorAt(text, t.offset, "syntax error: this "+t.value+" closes nothing")
			}
			ts[open[last]].closedBy, open = i, open[:last]
		}
	}
	if len(open) > 0 {
		t := ts[open[len(open)-1]]
		return errorAt(text, t.offset, "syntax error: this "+t.value+" is never closed")
	}
	return nil
}

// placedError is a mistake at an offset in some SQL.
type placedError struct {
	text    string
	offset  int
	message string
}

func errorAt(text string, offset int, message string) error {
	return placedError{text, offset, message}
}

// Error adds the line, the column and the text there.
func (e placedError) Error() string {
	const shown = 30
	text, offset, message := e.text, e.offset, e.message
	before := text[:offset]
	line := 1 + strings.Count(before, "\n")
	column := 1 + utf8.RuneCountInString(before[strings.LastIndexByte(before, '\n')+1:])
	near, _, _ := strings.Cut(text[offset:], "\n")
	if runes := []rune(near); len(runes) > shown {
		near = string(runes[:shown]) + "…"
	}
	return fmt.Sprintf("%s (line %d, column %d of the SQL: %s)", message, line, column, strings.TrimSpace(near))
}

// operands splits a span at an AND or an OR, but not within brackets or a CASE, nor at the AND of a BETWEEN.
func (ts tokens) operands(s span, operator string) (parts []span) {
	start, cases, betweens := s.from, 0, 0
	for i := s.from; i < s.to; i = ts.next(i) {
		switch {
		case ts.keyword(i, "case"):
			cases++
		case cases > 0 && ts.keyword(i, "end"):
			cases--
		case cases > 0:
		case ts.keyword(i, "between"):
			betweens++
		case betweens > 0 && ts.keyword(i, "and"):
			betweens--
		case ts.keyword(i, operator):
			parts, start = append(parts, span{start, i}), i+1
		}
	}
	return append(parts, span{start, s.to})
}
