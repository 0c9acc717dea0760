package metadata

import "strings"

// SQL's quotes and comments decide where a list splits, and how a value is escaped when it is filled in.

// scanSQL calls visit with each byte that is outside quotes and comments, and returns what
// is open at the end: a quote, '-' or '*' for a comment, or 0.
func scanSQL(text string, visit func(i int)) (open byte) {
	for i := 0; i < len(text); i++ {
		c, rest := text[i], text[i:]
		switch {
		case open == '-':
			if c == '\n' {
				open = 0
			}
		case open == '*':
			if strings.HasPrefix(rest, "*/") {
				open, i = 0, i+1
			}
		case open != 0:
			if c == open {
				open = 0
			}
		case c == '\'' || c == '"' || c == '`':
			open = c
		case strings.HasPrefix(rest, "--"), strings.HasPrefix(rest, "/*"):
			open, i = rest[1], i+1
		default:
			visit(i)
		}
	}
	return open
}

// OpenQuote returns the SQL quote that is open at the end of text, or 0.
func OpenQuote(text string) byte {
	if open := scanSQL(text, func(int) {}); open != '-' && open != '*' {
		return open
	}
	return 0
}

// Unquoted returns SQL without its quoted parts and comments.
func Unquoted(text string) string {
	var bare []byte
	scanSQL(text, func(i int) { bare = append(bare, text[i]) })
	return string(bare)
}

// Quoted returns text as a SQL string.
func Quoted(text string) string { return "'" + strings.ReplaceAll(text, "'", "''") + "'" }

var outOfComment = strings.NewReplacer("\n", " ", "\r", " ", "*", "* ", "/", "/ ")

// Spliced writes text for the place that follows before, so that it neither ends a quote or a comment
// that is open there, nor starts a comment, as -5 would after a minus.
func Spliced(before, text string) string {
	switch open := scanSQL(before, func(int) {}); {
	case open == '-' || open == '*':
		return outOfComment.Replace(text)
	case open != 0:
		return strings.ReplaceAll(text, string(open), string([]byte{open, open}))
	case strings.HasSuffix(before, "-") && strings.HasPrefix(text, "-"):
		return " " + text
	}
	return text
}

// SplitList reads `a, b` as a list. A comma inside brackets or quotes does not split.
func SplitList(text string) Value {
	list, start, depth := Value{Kind: List}, 0, 0
	cut := func(end int) {
		if item := strings.TrimSpace(text[start:end]); item != "" {
			list.Items = append(list.Items, String(item))
		}
		start = end + 1
	}
	scanSQL(text, func(i int) {
		switch text[i] {
		case '(', '[', '{':
			depth++
		case ')', ']', '}':
			depth--
		case ',':
			if depth <= 0 {
				cut(i)
			}
		}
	})
	cut(len(text))
	return list
}
