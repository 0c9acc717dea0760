package xlsx

import (
	"bytes"
	"encoding/xml"
	"errors"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf16"
)

// textsInMemory is a variable so that tests can spill.
var textsInMemory = 64 << 20

// texts are a workbook's shared strings, end to end: the earlier ones in a file if there are many.
type texts struct {
	scratch func() (string, error)
	ends    []int64
	file    *os.File
	spilled int64
	recent  []byte
}

func (b *workbook) readTexts(part string) error {
	var text []byte
	return b.scan(part, func(open []string, token xml.Token) (err error) {
		switch token := token.(type) {
		case xml.CharData:
			if inText(open) {
				text = append(text, token...)
			}
		case xml.EndElement:
			if token.Name.Local == "si" {
				err, text = b.texts.add(text), text[:0]
			}
		}
		return err
	})
}

// inText reports whether character data is part of a string, and not of its phonetic reading.
func inText(open []string) bool { return open[len(open)-1] == "t" && !slices.Contains(open, "rPh") }

func (t *texts) add(text []byte) error {
	t.recent = append(t.recent, text...)
	t.ends = append(t.ends, t.spilled+int64(len(t.recent)))
	if len(t.recent) < textsInMemory || t.scratch == nil {
		return nil
	}
	if t.file == nil {
		dir, err := t.scratch()
		if err != nil {
			return err
		}
		if t.file, err = os.CreateTemp(dir, "texts-"); err != nil {
			return err
		}
	}
	_, err := t.file.Write(t.recent)
	t.spilled, t.recent = t.spilled+int64(len(t.recent)), t.recent[:0]
	return err
}

func (t *texts) get(index []byte) (string, error) {
	i, err := strconv.Atoi(string(bytes.TrimSpace(index)))
	if err != nil || i < 0 || i >= len(t.ends) {
		return "", errors.New("it refers to a text that the workbook lacks")
	}
	var from int64
	if i > 0 {
		from = t.ends[i-1]
	}
	if from >= t.spilled {
		return unescape(string(t.recent[from-t.spilled : t.ends[i]-t.spilled])), nil
	}
	text := make([]byte, t.ends[i]-from)
	_, err = t.file.ReadAt(text, from)
	return unescape(string(text)), err
}

func (t *texts) close() {
	if t.file != nil {
		t.file.Close()
		os.Remove(t.file.Name())
	}
}

var escapes = regexp.MustCompile(`(_x[0-9A-Fa-f]{4}_)+`)

// unescape undoes the _x000D_ by which a workbook writes what XML cannot.
func unescape(text string) string {
	if !strings.Contains(text, "_x") {
		return text
	}
	return escapes.ReplaceAllStringFunc(text, func(run string) string {
		var units []uint16
		for ; run != ""; run = run[len("_x0000_"):] {
			unit, _ := strconv.ParseUint(run[2:6], 16, 16)
			units = append(units, uint16(unit))
		}
		return string(utf16.Decode(units))
	})
}
