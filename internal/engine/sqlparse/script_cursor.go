package sqlparse

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"ingest/internal/metadata"
)

// statement reads one statement of a script, from at up to end. After a mistake it finds nothing more.
type statement struct {
	*Script
	ts      tokens
	at, end int
	failed  bool
}

func (p *statement) more() bool { return !p.failed && p.at < p.end }

func (p *statement) here() token {
	if !p.more() {
		return token{}
	}
	return p.ts[p.at]
}

func (p *statement) offset(i int) int { return p.ts[min(i, len(p.ts)-1)].offset }

func (p *statement) place(i int) metadata.Position { return p.position(p.offset(i)) }

func (p *statement) failAt(i int, format string, args ...any) {
	if !p.failed {
		p.failed = true
		p.mistake(p.offset(i), format, args...)
	}
}

func (p *statement) want(what string) {
	switch t := p.ts.at(p.at); {
	case t.kind == noToken:
		p.failAt(p.at, "syntax error: the statement ends where it needs %s", what)
	case t.kind == literal: // which may hold a password
		p.failAt(p.at, "syntax error: want %s, got a string", what)
	case t.is("create"):
		p.failAt(p.at, "syntax error: want %s, got CREATE; end the statement before it with a semicolon", what)
	default:
		p.failAt(p.at, "syntax error: want %s, got %q", what, t.value)
	}
}

// spells reports whether the tokens from i on are a phrase's words.
func (ts tokens) spells(i int, phrase string) bool {
	for each := range strings.FieldsSeq(phrase) {
		if !ts.at(i).is(each) {
			return false
		}
		i++
	}
	return true
}

func (p *statement) sees(phrases ...string) bool {
	return p.more() && slices.ContainsFunc(phrases, func(phrase string) bool { return p.ts.spells(p.at, phrase) })
}

// take steps over the first of some phrases that comes next.
func (p *statement) take(phrases ...string) bool {
	for _, phrase := range phrases {
		if p.sees(phrase) {
			p.at += len(strings.Fields(phrase))
			return true
		}
	}
	return false
}

func (p *statement) expect(phrase string) {
	if !p.take(phrase) {
		p.want(phrase)
	}
}

// refusal is a clause that is known and cannot be honoured.
type refusal struct{ phrase, instead string }

// refuse reports whether one of some clauses comes next, which is then the statement's mistake.
func (p *statement) refuse(refusals ...refusal) bool {
	for _, r := range refusals {
		if p.sees(r.phrase) {
			p.failAt(p.at, "%s is not supported: %s", r.phrase, r.instead)
			return true
		}
	}
	return false
}

func (p *statement) valueAt(i int, text string) metadata.Value {
	return metadata.Value{Kind: metadata.Text, Text: text, At: p.place(i)}
}

// isDoubleQuoted finds what is text to Spark and a name to DuckDB. Around a query, its place says which.
func (p *statement) isDoubleQuoted(t token) bool { return t.kind != noToken && p.text[t.offset] == '"' }

func (p *statement) name(what string) metadata.Value {
	t := p.here()
	if t.kind != word && t.kind != quotedName && !p.isDoubleQuoted(t) {
		p.want(what)
		return metadata.Value{}
	}
	p.at++
	return p.valueAt(p.at-1, t.value)
}

// path reads a name with dots in it.
func (p *statement) path(what string) metadata.Value {
	name := p.name(what)
	for p.take(".") {
		name.Text += "." + p.name(what).Text
	}
	return name
}

func (p *statement) seesString() bool { return p.here().kind == literal || p.isDoubleQuoted(p.here()) }

// The lexer drops the backslash of an escape that it does not know.
var unicodeEscape = regexp.MustCompile(`^['"]\\u([0-9a-fA-F]{4})['"]$`)

// str reads a string, or several in a row as one.
func (p *statement) str(what string) metadata.Value {
	if !p.seesString() {
		p.want(what + " in quotes")
	}
	v := p.valueAt(p.at, "")
	for ; p.seesString(); p.at++ {
		text := p.here().value
		if found := unicodeEscape.FindStringSubmatch(p.here().spark); found != nil {
			code, _ := strconv.ParseInt(found[1], 16, 32) // four hex digits
			text = string(rune(code))
		}
		v.Text += text
	}
	return v
}

// constant reads a string, a number, or a word such as true.
func (p *statement) constant(what string) metadata.Value {
	if p.seesString() {
		return p.str(what)
	}
	v := p.valueAt(p.at, "")
	if p.take("-") {
		v.Text = "-"
	}
	v.Text += p.path(what).Text
	if p.sees("(") {
		p.failAt(p.at-1, "%s() is not supported here: write a constant, and for a secret '${env:NAME}' or '${file:PATH}'", v.Text)
	}
	return v
}

// list reads items with commas between them.
func (p *statement) list(item func()) {
	for item(); p.take(",") && p.more(); {
		item()
	}
}

// bracket reads what the next brackets hold, all of it.
func (p *statement) bracket(read func()) {
	if !p.sees("(") {
		p.want("(")
		return
	}
	outer := p.end
	p.at, p.end = p.at+1, p.here().closedBy
	read()
	if p.more() {
		p.want("a comma or )")
	}
	p.at, p.end = p.end+1, outer
}

// names reads a list of columns, with or without brackets.
func (p *statement) names() metadata.Value {
	list := metadata.Value{Kind: metadata.List, At: p.place(p.at)}
	read := func() {
		list.Items = append(list.Items, p.name("a column's name"))
		if p.sees("(", ".") {
			p.failAt(p.at-1, "%s%s… is not supported here: compute it as a column in the query, and name that", p.ts[p.at-1].value, p.here().value)
		}
	}
	if p.sees("(") {
		p.bracket(func() { p.list(read) })
	} else {
		p.list(read)
	}
	return list
}

// until steps over everything before the first of some phrases outside brackets.
func (p *statement) until(what string, phrases ...string) span {
	start := p.at
	for p.more() && (!p.sees(phrases...) || p.ts.at(p.at-1).is(".")) {
		if p.sees("CREATE OR", "CREATE STREAMING", "CREATE MATERIALIZED", "CREATE LIVE", "CREATE TEMPORARY", "CREATE FLOW", "CREATE PRIVATE") {
			p.want("a semicolon")
		}
		p.at = p.ts.next(p.at)
	}
	if p.at == start {
		p.want(what)
	}
	return span{start, p.at}
}
