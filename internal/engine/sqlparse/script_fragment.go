package sqlparse

import (
	"errors"
	"slices"
	"strings"

	"ingest/internal/metadata"
)

// fragment is a query or an expression within a statement, on its way to the engine's own text. Comments are left out.
type fragment struct {
	*source
	p *statement
	// first is the index in the statement of the first token.
	first int
	// out is what stands for each token.
	out []string
}

func (p *statement) fragment(part span) *fragment {
	whole := source{text: p.text, dialect: p.Dialect(), tokens: p.ts}
	f := &fragment{source: whole.slice(part), p: p, first: part.from}
	for _, t := range f.tokens {
		if f.spark() {
			f.out = append(f.out, t.spark)
		} else {
			f.out = append(f.out, t.duckdb)
		}
	}
	return f
}

func (f *fragment) fail(i int, format string, args ...any) { f.p.failAt(f.first+i, format, args...) }

// of returns the text of some tokens as it now stands.
func (f *fragment) of(part span) string {
	var text strings.Builder
	for i := part.from; i < part.to; i++ {
		if f.out[i] != "" && text.Len() > 0 {
			text.WriteString(f.tokens[i].gap)
		}
		text.WriteString(f.out[i])
	}
	return text.String()
}

func (f *fragment) replace(part span, text string) {
	clear(f.out[part.from:part.to])
	f.out[part.from] = text
}

// value is the text of some tokens. Its items say where each name in it first stands, for placing later messages.
func (f *fragment) value(part span) metadata.Value {
	v, seen := f.p.valueAt(f.first+part.from, f.of(part)), map[string]bool{}
	for i := part.from; i < part.to; i++ {
		if name := strings.ToLower(f.tokens[i].value); f.tokens[i].isName() && !seen[name] {
			seen[name], v.Items = true, append(v.Items, metadata.Value{Key: name, At: f.p.place(f.first + i)})
		}
	}
	return v
}

// translate refuses what has two meanings, and respells what has one. Spark gets its own text.
func (f *fragment) translate() {
	if f.p.Engine == "" {
		f.refuseTwoMeanings()
	}
	if !f.spark() && !f.p.failed {
		f.respell()
	}
}

// check places the engine's complaint, if it has one, at the token that it is about.
func (f *fragment) check(prefix string, isQuery bool) {
	if f.p.failed {
		return
	}
	err := f.p.check(prefix+f.of(f.all()), isQuery)
	if err == nil {
		return
	}
	found, isPlaced := errors.AsType[placedError](err)
	if !isPlaced {
		f.p.isUnsure = true
		f.fail(0, "%v", err)
		return
	}
	if hint, ok := errors.AsType[hinted](err); ok {
		found.message += "; " + hint.hint
	}
	at, _ := slices.BinarySearchFunc(indexes(f.tokens), found.offset-len(prefix), func(i, offset int) int {
		return len(f.of(span{0, i + 1})) - 1 - offset
	})
	f.fail(min(at, len(f.tokens)-1), "%s", found.message)
}

func (p *statement) expression(part span) metadata.Value {
	if p.failed {
		return metadata.Value{}
	}
	f := p.fragment(part)
	f.translate()
	f.check("", false)
	return f.value(f.all())
}

// call is a function's call in a fragment.
type call struct {
	*fragment
	span
	name string
	args []span
}

func (f *fragment) callAt(i int) (call, bool) {
	ts := f.tokens
	if ts.at(i).kind != word || !ts.at(i+1).is("(") || ts.at(i-1).is(".") {
		return call{}, false
	}
	return call{f, span{i, ts.next(i + 1)}, strings.ToLower(ts[i].value), ts.split(ts.inside(i + 1))}, true
}

// levelOf returns what the innermost brackets around a token hold.
func (f *fragment) levelOf(i int) span {
	for open := i - 1; open >= 0; open-- {
		if f.tokens[open].closedBy > i {
			return f.tokens.inside(open)
		}
	}
	return f.all()
}

// find returns the first token outside brackets at which a phrase stands as keywords, or the end.
func (f *fragment) find(part span, phrases ...string) int {
	for i := part.from; i < part.to; i = f.tokens.next(i) {
		stands := func(phrase string) bool {
			first, _, _ := strings.Cut(phrase, " ")
			return f.tokens.keyword(i, first) && f.tokens.spells(i, phrase)
		}
		if slices.ContainsFunc(phrases, stands) && (!f.tokens[i].is("from", "except") || f.startsClause(i)) {
			return i
		}
	}
	return part.to
}

// selectAround returns the innermost SELECT that a token is in, or nothing.
func (f *fragment) selectAround(i int) span {
	for start := i; start >= 0; start-- {
		if !f.tokens.keyword(start, "select") {
			continue
		}
		found := span{start, f.find(span{start, f.levelOf(start).to}, "union", "intersect", "except", "minus")}
		if found.holds(i) {
			return found
		}
	}
	return span{}
}

// isItem reports whether some tokens are a whole entry of a select list, without an alias.
func (f *fragment) isItem(part span) bool {
	around := f.selectAround(part.from)
	return !around.empty() && slices.Contains(f.tokens.split(f.selectList(around.from)), part)
}

// startsTable reports whether a token stands where a FROM clause has a table.
func (f *fragment) startsTable(i int) bool {
	ts := f.tokens
	switch {
	case ts.keyword(i-1, "join"):
		return true
	case ts.at(i - 1).is("("):
		return f.startsTable(i - 1)
	case !ts.at(i-1).is(",") && !f.startsFrom(i-1):
		return false
	}
	level := f.levelOf(i)
	if f.find(level, "select") > i && !ts[level.from].is("from") { // as in extract(year FROM d)
		return false
	}
	inFrom := false
	for j := level.from; j < i; j = ts.next(j) {
		if f.startsClause(j) {
			inFrom = ts[j].is("from")
		}
	}
	return inFrom
}
