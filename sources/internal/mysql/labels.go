package mysql

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

var (
	quotedLabel   = regexp.MustCompile(`'((?:[^']|'')*)'`)
	unescapeLabel = strings.NewReplacer(`''`, `'`, `\\`, `\`, `\n`, "\n", `\r`, "\r", `\0`, "\x00")
	// The catalog shows a ? for each of these characters, such as an emoji.
	beyondCatalog = regexp.MustCompile(`[\x{10000}-\x{10FFFF}]`)
	wideCharsets  = []string{"utf8mb4", "utf16", "utf16le", "utf32", "gb18030"}
)

// labels formats the values of an ENUM or a SET, which the log has as numbers.
type labels struct {
	column
	listed []string
	// exact gives the true text of a value that the catalog may have garbled.
	exact func(value uint64, listed string) (string, error)
	found map[uint64]string
}

func (f *follower) labelsOf(ctx context.Context, c column) *labels {
	l := &labels{column: c, found: map[uint64]string{}}
	for _, match := range quotedLabel.FindAllStringSubmatch(c.Declared, -1) {
		l.listed = append(l.listed, unescapeLabel.Replace(match[1]))
	}
	l.exact = func(value uint64, listed string) (string, error) { return f.labelInTable(ctx, c, value, listed) }
	return l
}

func (l *labels) format(value uint64) (text string, err error) {
	switch {
	case value == 0: // the empty set, or what a lax sql_mode stores for an unknown label
	case l.Kind == "enum" && value <= uint64(len(l.listed)):
		text = l.listed[value-1]
	case l.Kind == "set" && value>>len(l.listed) == 0:
		var members []string
		for bit, label := range l.listed {
			if value>>bit&1 == 1 {
				members = append(members, label)
			}
		}
		text = strings.Join(members, ",")
	default:
		return "", unreadable("the log has a value that the column " + l.Name + " does not list")
	}
	if !strings.Contains(text, "?") || !slices.Contains(wideCharsets, l.Charset) {
		return text, nil
	}
	if _, known := l.found[value]; !known {
		l.found[value], err = l.exact(value, text)
	}
	return l.found[value], err
}

// labelInTable reads a value's text from a row that has it.
func (f *follower) labelInTable(ctx context.Context, c column, value uint64, listed string) (text string, err error) {
	query := fmt.Sprintf("SELECT %s FROM %s WHERE %[1]s = %[3]d LIMIT 1", quote(c.Name), f.table.Quoted(quote), value)
	if slices.ContainsFunc(f.table.columns, func(now column) bool { return now.Name == c.Name }) {
		if err := f.db.QueryRowContext(ctx, query).Scan(&text); err != nil && !errors.Is(err, sql.ErrNoRows) {
			return "", err
		}
	}
	if beyondCatalog.ReplaceAllString(text, "?") == listed {
		return text, nil
	}
	f.stream.Warn(fmt.Sprintf("a past version of a row of %s has %s = %q, where a ? may stand for an emoji; "+
		"no row has that value now", f.table, c.Name, listed))
	return listed, nil
}
