package mysql

import (
	"bytes"
	"strconv"
	"unicode/utf8"
)

// appendJSON formats a document from the log as a query does, so that a value which did not change stays equal.
// The log's decoder leaves out the spaces, and escapes what HTML and JavaScript would mind.
func appendJSON(text, compact []byte) []byte {
	inString := false
	for i := 0; i < len(compact); i++ {
		switch c := compact[i]; {
		case c == '\\' && i+1 < len(compact):
			if character, ok := needlessEscape(compact[i:]); ok {
				text, i = utf8.AppendRune(text, character), i+len(`\u0000`)-1
			} else {
				text, i = append(text, c, compact[i+1]), i+1
			}
		case !inString && (c == ',' || c == ':'):
			text = append(text, c, ' ')
		default:
			text, inString = append(text, c), inString != (c == '"')
		}
	}
	return text
}

func needlessEscape(text []byte) (rune, bool) {
	digits, ok := bytes.CutPrefix(text, []byte(`\u`))
	if !ok || len(digits) < 4 {
		return 0, false
	}
	number, err := strconv.ParseUint(string(digits[:4]), 16, 16)
	return rune(number), err == nil && number >= ' ' && utf8.ValidRune(rune(number))
}
