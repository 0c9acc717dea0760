package unpack

import (
	"strings"
	"testing"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/japanese"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"
)

func encode(t *testing.T, as encoding.Encoding, text string) string {
	t.Helper()
	data, err := as.NewEncoder().String(text)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func TestAByteOrderMarkOrANameGivesTheSameText(t *testing.T) {
	for _, text := range []string{"id,name\n1,Zoë 😀\n", "名前,都市\n田中太郎,\ufffd\n", "a\n", strings.Repeat("é€😀\ufffd,", 5000)} {
		for _, c := range []struct {
			name string
			as   encoding.Encoding
		}{
			{"", unicode.UTF8}, {"", unicode.UTF8BOM}, {"latin1", unicode.UTF8BOM},
			{"utf-16", unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM)}, {"", unicode.UTF16(unicode.LittleEndian, unicode.UseBOM)},
			{"UTF16BE", unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM)}, {"", unicode.UTF16(unicode.BigEndian, unicode.UseBOM)},
			{"utf-32le", utf32.UTF32(utf32.LittleEndian, utf32.IgnoreBOM)}, {"", utf32.UTF32(utf32.LittleEndian, utf32.UseBOM)},
			{"utf-32be", utf32.UTF32(utf32.BigEndian, utf32.IgnoreBOM)}, {"", utf32.UTF32(utf32.BigEndian, utf32.UseBOM)},
		} {
			if got, err := Decode(encode(t, c.as, text), c.name); err != nil || got != text {
				t.Errorf("%v of %.12q as %q: got %.12q, %v", c.as, text, c.name, got, err)
			}
		}
	}
}

func TestNamedEncodings(t *testing.T) {
	for _, c := range []struct {
		name, text string
		as         encoding.Encoding
	}{
		{"windows-1250", "Łódź", charmap.Windows1250}, {"CP1251", "Москва", charmap.Windows1251}, {"latin_1", "café €", charmap.Windows1252},
		{"cp850", "Müller", charmap.CodePage850}, {"Shift-JIS", "東京", japanese.ShiftJIS}, {"iso-2022-jp", "東京", japanese.ISO2022JP},
	} {
		if got, err := Decode(encode(t, c.as, c.text), c.name); err != nil || got != c.text {
			t.Errorf("%s: got %q, %v", c.name, got, err)
		}
	}
}

func TestWhatCannotBeReadIsAnError(t *testing.T) {
	for _, c := range []struct{ data, named, want string }{
		{"\xff\xfea\x00b", "", "truncated"},
		{"Zo\xc3", "", "truncated"},
		{"\xff\xfe\x00\xd8a\x00", "", "line 1 has bytes that are not UTF-16LE"},
		{strings.Repeat("é\n", 9999) + "\xa3\xf3d\x9f\n", "", "line 10000 has bytes that are not UTF-8; set options.encoding"},
		{"a\x00\n\x00", "", "options.encoding, such as utf-16le"},
		{"a\x81 ", "shift_jis", "not SHIFT_JIS"},
		{"a", "klingon", `unknown encoding "klingon"`},
	} {
		if _, err := Decode(c.data, c.named); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%.20q: got %v, want %q", c.data, err, c.want)
		}
	}
}

func FuzzDecode(f *testing.F) {
	for _, seed := range []string{"a,b\n", "\xff\xfea\x00", "\x00a\x00\n", "é\xe9", "\xff\xfe\x00\x00a\x00\x00\x00"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, data string) {
		text, err := Decode(data, "")
		if err == nil && (!utf8.ValidString(text) || !strings.HasSuffix(data, text) && data[0] < 0xfe && data[0] > 0) {
			t.Fatalf("%q gave %q", data, text)
		}
	})
}
