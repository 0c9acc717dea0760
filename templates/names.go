package templates

import (
	"regexp"
	"strings"
	"unicode"

	"ingest/internal/metadata"
)

// A table may be called sales-eu or 2026, which SQL reads as a name only in quotes. A template's author
// cannot know that, so such a name gets them here, around the whole word that it is part of.

var tableName = regexp.MustCompile(`^(?:\pL+\.)?[\pL\d_][\pL\pM\d_-]*$`)

// isName reports whether a value goes into SQL as a table's name, or as part of one.
func (b binding) isName(partOfName bool) bool {
	isOwn := b.origin == "name" || b.origin == "target" || b.origin == "source" && isTable(b.Text)
	return b.IsScalar() && (isOwn || partOfName && b.kind == "text") && tableName.MatchString(b.Text)
}

func (s *scope) nameQuote() string {
	if s.row.Get("engine").Text == "spark" {
		return "`"
	}
	return `"`
}

// filling is a text whose references are being filled in.
type filling struct {
	strings.Builder
	// quote is that of a name which is not finished yet.
	quote string
}

func isWordRune(c rune) bool { return c == '_' || unicode.IsLetter(c) || unicode.IsDigit(c) }

// openName starts quotes if the name needs them, and returns what of it remains to be written.
func (f *filling) openName(name, quote string) string {
	table := name[strings.IndexByte(name, '.')+1:]
	before := f.String() + strings.TrimSuffix(name, table)
	isAwkward := strings.Contains(table, "-") || unicode.IsDigit(rune(table[0])) && strings.HasSuffix(before, ".")
	if !isAwkward || metadata.OpenQuote(before) != 0 {
		return name
	}
	word := len(strings.TrimRightFunc(before, isWordRune))
	f.Reset()
	f.WriteString(before[:word] + quote + before[word:])
	f.quote = quote
	return table
}

// literal adds the template's own text, and ends an open name where its word ends.
func (f *filling) literal(text string) {
	rest := strings.TrimLeftFunc(text, isWordRune)
	f.WriteString(strings.TrimSuffix(text, rest))
	if rest != "" {
		f.closeName()
		f.WriteString(rest)
	}
}

func (f *filling) closeName() {
	f.WriteString(f.quote)
	f.quote = ""
}
