package metadata

import (
	"fmt"
	"strings"
	"unicode/utf8"
)

var errTooLarge = Error{Position{1, 1}, fmt.Sprintf("the file is larger than %d MiB; split it into files under metadata/", MaxBytes>>20)}

// ReadText returns a file's text as UTF-8 with plain line ends, or says where it is not text.
func ReadText(data []byte) (string, []Error) {
	if len(data) > MaxBytes {
		return "", []Error{errTooLarge}
	}
	text := toUTF8(data)
	bad := strings.IndexAny(text, "\ufffd\x00")
	if bad < 0 {
		return text, nil
	}
	at := Position{1 + strings.Count(text[:bad], "\n"), 1 + utf8.RuneCountInString(text[strings.LastIndexByte(text[:bad], '\n')+1:bad])}
	return "", []Error{{at, "this character is damaged, or the file is in another encoding; save it as UTF-8"}}
}
