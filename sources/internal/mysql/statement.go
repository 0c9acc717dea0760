package mysql

import (
	"regexp"
	"slices"
	"strings"

	"ingest/internal/engine/schema"
	"ingest/sources/internal/database"
)

// effect is what a statement that the log has as text does to the stream's table.
type effect int

const (
	untouched effect = iota
	truncated
	dropped
	// extended keeps the columns that there were in their places.
	extended
	altered
	// rewritten changes rows without logging them.
	rewritten
)

// token is a bare word, a quoted name, or one sign. Strings and comments are left out.
type token struct {
	text   string
	quoted bool
}

func (t token) is(words ...string) bool {
	return !t.quoted && schema.HasName(words, t.text)
}

// A comment that starts /*! is code, so only its opening is skipped.
var lexeme = regexp.MustCompile(`(?s)/\*M?!\d*|\*/|/\*.*?\*/|(?:--\s|#)[^\n]*|'(?:[^'\\]|\\.)*'|` +
	"`(?:[^`]|``)*`" + `|"(?:[^"]|"")*"|[\w$\x{80}-\x{10FFFF}]+|\S`)

func tokenize(statement string) (tokens []token) {
	for _, text := range lexeme.FindAllString(statement, -1) {
		switch first := text[:1]; {
		case len(text) > 1 && (first == "`" || first == `"`):
			tokens = append(tokens, token{strings.ReplaceAll(text[1:len(text)-1], first+first, first), true})
		case first == "#" || len(text) > 1 && strings.ContainsAny(first, "/*-'"):
		default:
			tokens = append(tokens, token{text: text})
		}
	}
	return tokens
}

func (f *follower) same(name database.Name, schema, table string) bool {
	if f.foldsCase {
		return strings.EqualFold(name.Schema, schema) && strings.EqualFold(name.Table, table)
	}
	return name == database.Name{Schema: schema, Table: table}
}

// statement is one that ran with a current schema.
type statement struct {
	tokens []token
	schema string
	isOurs func(schema, table string) bool
}

func (s statement) at(i int) token {
	if i < 0 || i >= len(s.tokens) {
		return token{}
	}
	return s.tokens[i]
}

// names reports whether the stream's table is named starting at a token.
func (s statement) names(i int) bool {
	if s.at(i + 1).is(".") {
		return s.isOurs(s.at(i).text, s.at(i+2).text)
	}
	return !s.at(i-1).is(".") && s.isOurs(s.schema, s.at(i).text)
}

// namesAfter reports whether the table is named right after one of some words, or anywhere if none is given.
func (s statement) namesAfter(words ...string) bool {
	for i := range s.tokens {
		if (len(words) == 0 || s.at(i-1).is(words...)) && s.names(i) {
			return true
		}
	}
	return false
}

func (s statement) skip(i int, words ...string) int {
	for s.at(i).is(words...) {
		i++
	}
	return i
}

func (s statement) has(words ...string) bool {
	return slices.ContainsFunc(s.tokens, func(t token) bool { return t.is(words...) })
}

func (f *follower) effectOf(text, schema string) effect {
	name := f.table.Name
	if lower := strings.ToLower(text); !strings.Contains(lower, strings.ToLower(strings.Split(name.Table, "`")[0])) &&
		!strings.Contains(lower, strings.ToLower(name.Schema)) {
		return untouched
	}
	s := statement{tokenize(text), schema, func(schema, table string) bool { return f.same(name, schema, table) }}
	if s.at(0).is("SET") && s.at(1).is("STATEMENT") {
		s.tokens = s.tokens[slices.IndexFunc(s.tokens, func(t token) bool { return t.is("FOR") })+1:]
	}
	verb, object := s.at(0), s.skip(1, "OR", "REPLACE", "ONLINE", "IGNORE")
	first := s.skip(object+1, "IF", "EXISTS")
	switch isTable := s.at(object).is("TABLE", "TABLES"); {
	case verb.is("TRUNCATE") && s.names(s.skip(1, "TABLE")):
		return truncated
	case verb.is("DROP") && isTable && s.namesAfter("TABLE", "TABLES", "EXISTS", ","),
		verb.is("CREATE") && isTable && s.at(2).is("REPLACE") && s.names(first),
		(verb.is("DROP") || verb.is("CREATE") && s.at(2).is("REPLACE")) && s.at(object).is("DATABASE", "SCHEMA") &&
			s.isOurs(s.at(first).text, name.Table):
		return dropped
	case verb.is("ALTER") && isTable && s.names(first):
		return s.alteration(first)
	case verb.is("ALTER") && isTable && (s.has("RENAME") && s.namesAfter("RENAME", "TO", "AS") || s.has("EXCHANGE") && s.namesAfter("TABLE")),
		verb.is("RENAME") && isTable && s.namesAfter(),
		verb.is("INSERT", "REPLACE", "UPDATE", "DELETE", "LOAD") && s.namesAfter():
		return rewritten
	}
	return untouched
}

// alteration judges an ALTER TABLE of the stream's table, whose name starts at a token.
func (s statement) alteration(name int) effect {
	result := extended
	for i := name + 1; i < len(s.tokens); i++ {
		switch word, next := s.at(i), s.at(i+1); {
		case s.at(1).is("IGNORE") || s.at(2).is("IGNORE"), word.is("DROP", "TRUNCATE", "EXCHANGE", "CONVERT") && next.is("PARTITION", "TABLE"),
			word.is("IMPORT", "DISCARD") && next.is("TABLESPACE", "PARTITION"):
			return rewritten
		case word.is("DROP", "RENAME") && next.is("INDEX", "KEY", "PRIMARY", "FOREIGN", "CONSTRAINT", "CHECK", "DEFAULT"):
		case word.is("RENAME") && !next.is("COLUMN"):
			return rewritten
		case word.is("DROP", "RENAME", "CHANGE", "MODIFY", "CONVERT", "FIRST", "AFTER"):
			result = altered
		}
	}
	return result
}
