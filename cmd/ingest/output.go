package main

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"time"
	"unicode"

	"golang.org/x/term"
	"golang.org/x/text/width"
)

func isTerminal(w io.Writer) bool {
	file, ok := w.(*os.File)
	return ok && term.IsTerminal(int(file.Fd())) && os.Getenv("TERM") != "dumb"
}

func printJSON(w io.Writer, value any) error {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	if isTerminal(w) {
		encoder.SetIndent("", "  ")
	}
	return encoder.Encode(value)
}

// printable escapes control characters, so that data cannot steer the terminal. Line ends stay.
func printable(text string) string {
	var out strings.Builder
	for _, r := range text {
		if unicode.IsControl(r) && r != '\n' {
			out.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		} else {
			out.WriteRune(r)
		}
	}
	return out.String()
}

func oneLine(text string) string { return strings.ReplaceAll(printable(text), "\n", `\n`) }

// count formats a number with thousands separators.
func count(n int64) string {
	text := strconv.FormatInt(n, 10)
	for at := len(text) - 3; at > 0 && text[at-1] != '-'; at -= 3 {
		text = text[:at] + "," + text[at:]
	}
	return text
}

// plural formats a count of things.
func plural[N int | int64](n N, thing string) string {
	if n != 1 {
		thing += "s"
	}
	return count(int64(n)) + " " + thing
}

// ago formats how long ago a time was, roughly.
func ago(t time.Time) string {
	switch age := time.Since(t); {
	case t.IsZero():
		return "never"
	case age < time.Minute:
		return fmt.Sprintf("%ds ago", int(age.Seconds()))
	case age < time.Hour:
		return fmt.Sprintf("%dm ago", int(age.Minutes()))
	case age < 48*time.Hour:
		return fmt.Sprintf("%dh ago", int(age.Hours()))
	default:
		return fmt.Sprintf("%dd ago", int(age.Hours()/24))
	}
}

// table lays text out in columns.
type table struct {
	header []string
	// right says which columns are aligned to the right.
	right map[int]bool
	rows  [][]string
}

// newTable starts a table. A heading that starts with ">" aligns its column to the right.
func newTable(headings ...string) *table {
	t := &table{right: map[int]bool{}}
	for i, heading := range headings {
		heading, t.right[i] = strings.CutPrefix(heading, ">")
		t.header = append(t.header, heading)
	}
	return t
}

func (t *table) add(cells ...string) { t.rows = append(t.rows, cells) }

func displayWidth(text string) (columns int) {
	for _, r := range text {
		switch kind := width.LookupRune(r).Kind(); {
		case kind == width.EastAsianWide || kind == width.EastAsianFullwidth:
			columns += 2
		case !unicode.Is(unicode.Mn, r):
			columns++
		}
	}
	return columns
}

func (t *table) print(w io.Writer) error {
	rows, widths := append([][]string{t.header}, t.rows...), make([]int, len(t.header))
	for _, row := range rows {
		for i := range row {
			row[i] = oneLine(row[i])
			widths[i] = max(widths[i], displayWidth(row[i]))
		}
	}
	var out strings.Builder
	for _, row := range rows {
		var line string
		for i, cell := range row {
			if padding := strings.Repeat(" ", widths[i]-displayWidth(cell)); t.right[i] {
				line += padding + cell + "  "
			} else {
				line += cell + padding + "  "
			}
		}
		out.WriteString(strings.TrimRight(line, " ") + "\n")
	}
	_, err := io.WriteString(w, out.String())
	return err
}
