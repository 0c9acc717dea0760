package sqlparse

import (
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"sync"
	"unicode/utf8"

	"ingest/internal/engine/sqlb"
	"ingest/internal/metadata"
)

// Script is a .sql file that declares tables, views and flows.
type Script struct {
	// Engine is what SET engine says, or "".
	Engine string
	// Settings are the other SET statements, each under its key.
	Settings []metadata.Value
	// Declarations include those with a mistake, as far as they were read.
	Declarations []*Declaration
	Mistakes     []metadata.Error

	text       string
	lineStarts []int
	parser     *Parser
	// isUnsure is set if a mistake may be DuckDB's own failure.
	isUnsure bool
}

// Dialect is that of the SQL in the declarations.
func (s *Script) Dialect() sqlb.Dialect {
	if s.Engine == "spark" {
		return sqlb.Spark
	}
	return sqlb.DuckDB
}

// Uses reports whether the file refers to a variable.
func (s *Script) Uses(name string) bool { return strings.Contains(s.text, "${"+name+"}") }

var openDatabase func() (Database, io.Closer)

// RegisterDatabase lets ParseScripts check queries. Metadata is read below the layer that links DuckDB.
func RegisterDatabase(open func() (Database, io.Closer)) { openDatabase = open }

// lastParsed has the latest scripts by their bytes. While any file is refused, a server reads them all again every second.
var lastParsed struct {
	sync.Mutex
	scripts map[string]*Script
}

// ParseScripts reads files, whose scripts must not be changed.
// Without a registered database, their queries are checked only when streams are built from them.
func ParseScripts(files ...[]byte) (scripts []*Script) {
	var parser *Parser
	if openDatabase != nil && len(files) > 0 {
		db, closer := openDatabase()
		defer closer.Close()
		parser = New(db)
	}
	lastParsed.Lock()
	defer lastParsed.Unlock()
	parsed := map[string]*Script{}
	for _, data := range files {
		script := lastParsed.scripts[string(data)]
		if script == nil || script.isUnsure {
			script = parseScript(data, parser)
		}
		parsed[string(data)], scripts = script, append(scripts, script)
	}
	lastParsed.scripts = parsed
	return scripts
}

func parseScript(data []byte, parser *Parser) *Script {
	s := &Script{parser: parser}
	s.text, s.Mistakes = metadata.ReadText(data)
	if s.Mistakes != nil {
		return s
	}
	s.lineStarts = []int{0}
	for line := range strings.Lines(s.text) {
		if strings.HasSuffix(line, "\n") {
			s.lineStarts = append(s.lineStarts, s.lineStarts[len(s.lineStarts)-1]+len(line))
		}
	}
	// The engine decides where a string ends, and may be named anywhere. So each is tried until the file agrees.
	engine := ""
	for _, guess := range []string{"", "duckdb"} {
		s.Engine = guess
		if engine = namedEngine(s.statements()); engine != "" {
			break
		}
	}
	s.Engine, s.Mistakes = engine, nil
	for _, ts := range s.statements() {
		p := statement{Script: s, ts: ts, end: len(ts)}
		p.read()
	}
	return s
}

func namedEngine(statements []tokens) string {
	for _, ts := range statements {
		last := strings.ToLower(ts[len(ts)-1].value)
		if ts[0].is("set") && ts.at(1).is("engine") && (last == "duckdb" || last == "spark") {
			return last
		}
	}
	return ""
}

func (s *Script) position(offset int) metadata.Position {
	line, atStart := slices.BinarySearch(s.lineStarts, offset)
	if atStart {
		line++
	}
	return metadata.Position{Line: line, Column: 1 + utf8.RuneCountInString(s.text[s.lineStarts[line-1]:offset])}
}

func (s *Script) mistake(offset int, format string, args ...any) {
	s.Mistakes = append(s.Mistakes, metadata.Error{At: s.position(offset), Message: fmt.Sprintf(format, args...)})
}

// In a notebook's export, comments part the cells and hold those in other languages.
var (
	cellBreak   = regexp.MustCompile(`(?m)^-- COMMAND -{3,}[ \t]*$`)
	foreignCell = regexp.MustCompile(`(?m)^-- MAGIC[ \t]+%(python|py|scala|r|sql|run|sh|fs|pip)\b`)
	variable    = regexp.MustCompile(`\$\{[^{}\s'"]+\}`)
	// nameWithVariable is one token, as in orders_${region}.
	nameWithVariable = regexp.MustCompile(`^[\pL\d_]*(?:` + variable.String() + `[\pL\d_]*)+`)
)

// statements cuts the file into tokens at semicolons and cell breaks. It stops at a quote or a comment that is never closed.
func (s *Script) statements() (all []tokens) {
	var ts tokens
	finish := func() {
		if err := pairBrackets(s.text, ts); err != nil {
			s.misread(err)
		} else if len(ts) > 0 {
			all = append(all, ts)
		}
		ts = nil
	}
	for l := (lexer{text: s.text}); ; {
		before := l.at
		_, err := l.gap()
		if err != nil {
			s.misread(err)
			return all
		}
		start := l.at
		if found := foreignCell.FindStringSubmatchIndex(s.text[before:start]); found != nil {
			s.mistake(before+found[0], "this is a notebook's %%%s cell, which ingest does not run; write it as plain SQL, or remove it",
				s.text[before+found[2]:before+found[3]])
		}
		if start == len(s.text) || cellBreak.MatchString(s.text[before:start]) {
			finish()
		}
		if start == len(s.text) {
			return all
		}
		t, err := s.token(&l)
		switch {
		case err != nil:
			s.misread(err)
			return all
		case t.is(";"):
			finish()
		default:
			t.gap, t.offset = evenGap(s.text[before:start]), start
			ts = append(ts, t)
		}
	}
}

// evenGap keeps a line break and the indent after it, so that an edit to comments or unseen spaces changes no stored query.
func evenGap(gap string) string {
	lastBreak := strings.LastIndexByte(gap, '\n')
	if lastBreak < 0 {
		return " "[:min(1, len(gap))]
	}
	line := gap[lastBreak+1:]
	return "\n" + strings.TrimSuffix(line, strings.TrimLeft(line, " \t"))
}

// token reads quotes as Spark does, unless the file has chosen DuckDB. What only one engine has is read in that one's way.
func (s *Script) token(l *lexer) (token, error) {
	rest := l.text[l.at:]
	l.dialect = s.Dialect()
	if name := nameWithVariable.FindString(rest); name != "" {
		return l.take(word, len(name), name), nil
	}
	isRaw := len(rest) > 1 && (rest[0] == 'r' || rest[0] == 'R') && (rest[1] == '\'' || rest[1] == '"')
	if rest[0] == '`' || s.Engine == "" && (rest[0] == '\'' || rest[0] == '"' || isRaw) {
		l.dialect = sqlb.Spark
	}
	return l.token()
}

func (s *Script) misread(err error) {
	found, _ := errors.AsType[placedError](err)
	if s.Engine == "" && strings.Contains(s.text, `\'`) {
		found.message += `; in Spark \' does not end a string, and in DuckDB it does: for DuckDB's meaning write SET engine = duckdb;`
	}
	s.mistake(found.offset, "%s", found.message)
}

// check has the guard and DuckDB's parser read SQL that is ready to run. Text with a variable is checked once that is filled in.
func (s *Script) check(text string, isQuery bool) (err error) {
	switch {
	case s.parser == nil || variable.MatchString(text):
	case isQuery:
		_, err = s.parser.Query(context.Background(), text, s.Dialect())
	default:
		_, err = s.parser.Expr(context.Background(), text, s.Dialect())
	}
	return err
}
