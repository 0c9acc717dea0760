// Package sqlparse checks the SQL that users write, finds what it reads, and binds it to tables.
//
// DuckDB's parser gives the tree. The text that runs is the user's own, token for token, with each
// table's name replaced by a subquery.
package sqlparse

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"

	"ingest/internal/engine/sqlb"
)

const (
	maxBytes   = 256 << 10
	maxNesting = 100
	maxCached  = 20_000
)

// Database runs a DuckDB query whose result is one text value.
type Database interface {
	Text(ctx context.Context, query sqlb.SQL) (string, error)
}

// Parser caches its results, which never change. It is safe for concurrent use.
type Parser struct {
	db    Database
	mutex sync.Mutex
	cache map[cacheKey]any
}

type cacheKey struct {
	entry, text string
	dialect     sqlb.Dialect
}

// New returns a parser. It does not touch the database.
func New(db Database) *Parser { return &Parser{db: db, cache: map[cacheKey]any{}} }

func cached[T any](p *Parser, key cacheKey, parse func() (*T, error)) (*T, error) {
	p.mutex.Lock()
	result, found := p.cache[key].(*T)
	p.mutex.Unlock()
	if found {
		return result, nil
	}
	result, err := parse()
	if err != nil {
		return nil, err
	}
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if len(p.cache) >= maxCached {
		clear(p.cache)
	}
	p.cache[key] = result
	return result, nil
}

// source is a user's text as tokens.
type source struct {
	text    string
	dialect sqlb.Dialect
	tokens  tokens
	// located maps an offset in the text that DuckDB parsed to a token.
	located map[int]int
}

func newSource(text string, dialect sqlb.Dialect) (*source, error) {
	ts, err := lex(text, dialect)
	if err != nil {
		return nil, err
	}
	for ts.at(len(ts) - 1).is(";") {
		ts = ts[:len(ts)-1]
	}
	if len(ts) == 0 {
		return nil, errors.New("the SQL is empty")
	}
	s := &source{text: text, dialect: dialect, tokens: ts}
	for i, t := range ts {
		if t.is(";") {
			return nil, s.errorAt(i+1, "only one statement is allowed, and a second statement starts here")
		}
		if s.spark() && strings.Contains(t.spark, "${") || t.is("$") && ts.at(i+1).is("{") {
			return nil, s.errorAt(i, "${…} is not a known variable")
		}
	}
	return s, nil
}

func (s *source) spark() bool { return s.dialect == sqlb.Spark }
func (s *source) all() span   { return span{0, len(s.tokens)} }

func (s *source) errorAt(token int, message string) error {
	if token < 0 || token >= len(s.tokens) {
		return errors.New(message)
	}
	return errorAt(s.text, s.tokens[token].offset, message)
}

// tokenOf returns the index of the token at which DuckDB places a node, or -1.
func (s *source) tokenOf(n node) int {
	if i, ok := s.located[whole(n["query_location"])]; ok {
		return i
	}
	return -1
}

// slice is a part of the text as a source of its own.
func (s *source) slice(part span) *source {
	ts := append(tokens(nil), s.tokens[part.from:part.to]...)
	for i := range ts {
		ts[i].closedBy = max(0, ts[i].closedBy-part.from)
	}
	return &source{text: s.text, dialect: s.dialect, tokens: ts}
}

// unparsed is text that DuckDB does not read as one SELECT.
type unparsed struct {
	error
	syntax bool // else it is another kind of statement
}

func (u unparsed) Unwrap() error { return u.error }

// tree parses the tokens from start on, between a prefix and a suffix.
func (p *Parser) tree(ctx context.Context, s *source, start int, prefix, suffix string) (node, error) {
	var text strings.Builder
	text.WriteString(prefix)
	s.located = make(map[int]int, len(s.tokens))
	for i := start; i < len(s.tokens); i++ {
		text.WriteString(s.tokens[i].gap)
		s.located[text.Len()] = i
		text.WriteString(s.tokens[i].duckdb)
	}
	text.WriteString(suffix)
	serialized, err := p.db.Text(ctx, sqlb.F("SELECT CAST(json_serialize_sql($1, skip_null := true) AS VARCHAR)", sqlb.String(text.String())))
	if err != nil {
		return nil, fmt.Errorf("parsing SQL: %w", err)
	}
	var result node
	decoder := json.NewDecoder(strings.NewReader(finite(serialized)))
	decoder.UseNumber()
	if err := decoder.Decode(&result); err != nil {
		return nil, fmt.Errorf("the SQL is too deeply nested to read; split it into views (%w)", err)
	}
	if statements := result.children("statements"); len(statements) == 1 {
		return statements[0].child("node"), nil
	}
	if result.text("error_type") != "parser" {
		return nil, unparsed{error: s.notSelect()}
	}
	return nil, unparsed{Hint(s.text, s.syntaxError(text.String(), result)), true}
}

// finite mends the one thing in DuckDB's output that is not JSON: a constant too large for a DOUBLE.
var finite = strings.NewReplacer(`"value":Infinity`, `"value":null`, `"value":-Infinity`, `"value":null`).Replace

func (s *source) syntaxError(parsed string, result node) error {
	message := result.text("error_message")
	characters, err := strconv.Atoi(result.text("position"))
	if err != nil {
		return errors.New(message)
	}
	for offset := range parsed {
		if i, ok := s.located[offset]; ok && characters <= 0 {
			return s.errorAt(i, message)
		}
		characters--
	}
	return s.errorAt(len(s.tokens)-1, "syntax error: the SQL ends too soon")
}

func (s *source) notSelect() error {
	for i := range s.tokens {
		if s.tokens.keyword(i, "pivot", "pivot_wider") {
			return s.errorAt(i, "PIVOT must list its values, as in ON year IN (2025, 2026), so that the columns are known")
		}
	}
	return s.errorAt(0, "only a SELECT is allowed: SQL here reads tables and changes nothing")
}

// Query is one SELECT.
type Query struct{ checked }

// Text returns the query as it was written.
func (q *Query) Text() string { return q.text }

// Query checks a row's SELECT.
func (p *Parser) Query(ctx context.Context, text string, dialect sqlb.Dialect) (*Query, error) {
	return cached(p, cacheKey{"query", text, dialect}, func() (*Query, error) {
		s, err := newSource(text, dialect)
		if err != nil {
			return nil, err
		}
		c, err := p.check(ctx, s, "", "")
		if err != nil {
			return nil, err
		}
		if c.tree == nil && !s.readsOnly(0) {
			return nil, s.notSelect()
		}
		return &Query{c}, nil
	})
}

// Statement reads any one statement that changes nothing, for a person at a prompt: it may read
// files and settings. Tables lists every name that may be a table; the resolver given to Bind
// returns the zero SQL for those that are not its own, and they stay as written.
func (p *Parser) Statement(ctx context.Context, text string) (*Query, error) {
	s, err := newSource(text, sqlb.DuckDB)
	if err != nil {
		return nil, err
	}
	start := 0
	for s.tokens.at(start).is("explain", "analyze") {
		start++
	}
	c := checked{source: s, lenient: true}
	c.tree, err = p.tree(ctx, s, start, "", "")
	if failure, ok := errors.AsType[unparsed](err); ok && !failure.syntax && s.readsOnly(start) {
		err = nil
	}
	if err != nil {
		return nil, err
	}
	if err := p.inspect(ctx, &c); err != nil {
		return nil, err
	}
	return &Query{c}, nil
}

// check parses and guards a row's SQL. Spark SQL that DuckDB cannot parse gets no tree.
func (p *Parser) check(ctx context.Context, s *source, prefix, suffix string) (checked, error) {
	tree, err := p.tree(ctx, s, 0, prefix, suffix)
	if failure, ok := errors.AsType[unparsed](err); err != nil && (!ok || !failure.syntax || !s.spark()) {
		return checked{}, err
	}
	c := checked{source: s, tree: tree}
	return c, p.inspect(ctx, &c)
}

func (p *Parser) inspect(ctx context.Context, c *checked) error {
	var err error
	if c.tree != nil {
		err = c.inspect(c.tree, nil)
	}
	if err == nil && (c.tree == nil || c.spark()) {
		err = c.scanCalls()
	}
	if err == nil && c.tree == nil {
		err = c.scanTables()
	}
	if err != nil {
		return err
	}
	c.arrange()
	return p.keepNames(ctx, c)
}
