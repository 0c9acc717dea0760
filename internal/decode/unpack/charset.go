package unpack

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/htmlindex"
	"golang.org/x/text/encoding/ianaindex"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"
	"golang.org/x/text/transform"
)

// Encoding is how one text is encoded.
type Encoding struct {
	name  string
	mark  string
	table encoding.Encoding
}

var (
	plain = Encoding{name: "utf-8", table: unicode.UTF8}
	// UTF-32LE's mark starts with UTF-16LE's, so it comes first.
	marked = []Encoding{
		{"utf-8", "\xEF\xBB\xBF", unicode.UTF8},
		{"utf-32le", "\xFF\xFE\x00\x00", utf32.UTF32(utf32.LittleEndian, utf32.IgnoreBOM)},
		{"utf-32be", "\x00\x00\xFE\xFF", utf32.UTF32(utf32.BigEndian, utf32.IgnoreBOM)},
		{"utf-16le", "\xFF\xFE", unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM)},
		{"utf-16be", "\xFE\xFF", unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM)},
	}
)

// Of returns the encoding of a text that starts with head. A byte order mark outranks the name, which may be empty.
func Of(head, name string) (Encoding, error) {
	for _, e := range marked {
		if strings.HasPrefix(head, e.mark) {
			return e, nil
		}
	}
	// ASCII in UTF-16 or UTF-32 is valid UTF-8 too, with zeros in it.
	first, rest, _ := strings.Cut(head, "\n")
	if name == "" && (strings.Contains(first, "\x00") || strings.HasPrefix(rest, "\x00") && !strings.HasPrefix(rest, "\x00\x00")) {
		return plain, errors.New("line 1 has zero bytes, so it is not UTF-8 text; if it is text, set options.encoding, such as utf-16le")
	}
	return Named(name)
}

var separators = strings.NewReplacer("-", "", "_", "", " ", "")

// aliases are the names that Python and Windows use, without separators.
var aliases = map[string]string{
	"": "utf-8", "utf8": "utf-8", "utf8sig": "utf-8", "utf8bom": "utf-8",
	"utf16": "utf-16le", "ucs2": "utf-16le", "utf16le": "utf-16le", "utf16be": "utf-16be",
	"utf32": "utf-32le", "ucs4": "utf-32le", "utf32le": "utf-32le", "utf32be": "utf-32be",
	"ansi": "windows-1252", "latin1": "windows-1252", "macroman": "macintosh", "latin2": "iso-8859-2", "latin9": "iso-8859-15",
	"cp932": "shift_jis", "shiftjis": "shift_jis", "cp936": "gbk", "cp949": "euc-kr", "cp950": "big5",
}

// Named returns an encoding by its name. The empty name is UTF-8.
func Named(name string) (Encoding, error) {
	label := strings.ToLower(strings.TrimSpace(name))
	if usual, found := aliases[separators.Replace(label)]; found {
		label = usual
	}
	if i := slices.IndexFunc(marked, func(e Encoding) bool { return e.name == label }); i >= 0 {
		return Encoding{name: label, table: marked[i].table}, nil
	}
	table, err := htmlindex.Get(label)
	if err != nil {
		table, err = ianaindex.IANA.Encoding(label)
	}
	if err != nil || table == nil || table == encoding.Replacement {
		return plain, fmt.Errorf("unknown encoding %q; write one like utf-8, utf-16le, windows-1250, iso-8859-15 or shift_jis", name)
	}
	return Encoding{name: label, table: table}, nil
}

// IsUTF8 reports whether the bytes after the mark are UTF-8 as they stand.
func (e Encoding) IsUTF8() bool { return e.table == unicode.UTF8 }

// Mark returns the length of the byte order mark.
func (e Encoding) Mark() int64 { return int64(len(e.mark)) }

// Reader returns the text of a whole file as UTF-8, without the byte order mark.
func (e Encoding) Reader(file io.ReaderAt, size int64) io.Reader {
	return transform.NewReader(io.NewSectionReader(file, e.Mark(), size-e.Mark()), e.strict())
}

// Confirm refuses a file that is UTF-8 beyond ASCII under the name of another encoding, which would garble it without an error.
func (e Encoding) Confirm(file io.ReaderAt, size int64) error {
	if e.IsUTF8() || e.mark != "" {
		return nil
	}
	check := plain.strict()
	_, err := io.Copy(io.Discard, transform.NewReader(io.NewSectionReader(file, 0, size), check))
	if isUTF8 := err == nil && check.beyondASCII; !isUTF8 {
		return nil
	}
	return fmt.Errorf("it is UTF-8, which reading it as %s would garble; set options.encoding to utf-8, or save it with a byte order mark",
		e.name)
}

// Decode returns a small text, such as a message, as UTF-8.
func Decode(data, name string) (string, error) {
	e, err := Of(data, name)
	if err != nil {
		return "", err
	}
	text, _, err := transform.String(e.strict(), data[e.Mark():])
	return text, err
}

// errCut is the error of a text that ends within a character.
var errCut = errors.New("ends in the middle of a character, so the file is truncated or still being written, or needs options.encoding")

const replacement = "\ufffd"

// strictDecoder fails where the decoder has put U+FFFD in place of what it could not read.
type strictDecoder struct {
	transform.Transformer
	name string
	// genuine is U+FFFD as the encoding writes it, if it can.
	genuine     []byte
	lines       int
	beyondASCII bool
}

func (e Encoding) strict() *strictDecoder {
	genuine, _ := e.table.NewEncoder().Bytes([]byte(replacement))
	return &strictDecoder{Transformer: e.table.NewDecoder(), name: e.name, genuine: genuine}
}

func (d *strictDecoder) Transform(dst, src []byte, atEOF bool) (written, read int, err error) {
	written, read, err = d.Transformer.Transform(dst, src, false)
	text := dst[:written]
	replaced := bytes.Count(text, []byte(replacement))
	if replaced > 0 && (len(d.genuine) == 0 || replaced > bytes.Count(src[:read], d.genuine)) {
		before, _, _ := bytes.Cut(text, []byte(replacement))
		return 0, 0, d.unreadable(d.lines + lineBreaks(before) + 1)
	}
	d.lines += lineBreaks(text)
	d.beyondASCII = d.beyondASCII || utf8.RuneCount(text) < written
	switch {
	case !atEOF || !errors.Is(err, transform.ErrShortSrc):
	case d.name == plain.name && utf8.FullRune(src[read:]):
		err = d.unreadable(d.lines + 1)
	default:
		err = fmt.Errorf("line %d %w", d.lines+1, errCut)
	}
	return written, read, err
}

func (d *strictDecoder) unreadable(line int) error {
	return fmt.Errorf("line %d has bytes that are not %s; set options.encoding to the one it was saved in, "+
		"such as windows-1252 or windows-1250, or save it as UTF-8", line, strings.ToUpper(d.name))
}

func lineBreaks(text []byte) int {
	return max(bytes.Count(text, []byte("\n")), bytes.Count(text, []byte("\r")))
}
