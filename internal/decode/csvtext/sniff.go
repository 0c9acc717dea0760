package csvtext

import (
	"errors"
	"slices"
	"strings"

	"ingest/internal/decode/record"
)

// Sniffer finds the parts of a dialect that no option states.
type Sniffer struct {
	// Stated has the options, with Standard's quote unless QuoteStated is set.
	Stated      Dialect
	QuoteStated bool
	// Usual is the delimiter that the file's extension suggests.
	Usual  string
	Layout Settings
}

// Sniff looks at a file's first bytes. It also returns how many lines at the top only name the delimiter.
func (s Sniffer) Sniff(head string, isAll bool) (d Dialect, hintLines int64) {
	if end := strings.LastIndexAny(head, "\r\n"); !isAll && end > 0 {
		head = head[:end+1]
	}
	d = s.Stated
	if named := namedDelimiter(head); named != "" {
		hintLines, s.Layout.Skip = 1, max(s.Layout.Skip, 1)
		if d.Delimiter == "" {
			d.Delimiter = named
		}
	}
	if d.Delimiter == "" {
		d.Delimiter = s.delimiter(head, d)
	}
	if d.Delimiter == "" {
		return d, hintLines
	}
	if !s.QuoteStated && strings.HasPrefix(head, "'") && strings.Contains(firstLine(head), "'"+d.Delimiter+"'") {
		d.Quote = '\''
	}
	if d.Delimiter != "\t" && strings.Contains(head, d.Delimiter+" ") {
		d.Padded = true
		_, r := s.sample(head, d)
		d.Padded = r.padded > 0 && r.tight == 0
	}
	if escaping := d; d.Escape == 0 && d.Quote != 0 && strings.Contains(head, `\`+string(d.Quote)) {
		escaping.Escape = '\\'
		if s.faults(head, escaping) < s.faults(head, d) {
			d = escaping
		}
	}
	return d, hintLines
}

func firstLine(text string) string {
	if end := strings.IndexAny(text, "\r\n"); end >= 0 {
		return text[:end]
	}
	return text
}

// namedDelimiter reads the line that tells Excel the delimiter.
func namedDelimiter(head string) string {
	line := firstLine(head)
	if strings.HasPrefix(line, `"`) {
		line = strings.Replace(line[1:], `"`, "", 1)
	}
	if len(line) < 5 || !strings.EqualFold(line[:4], "sep=") || strings.Trim(line[4:], line[4:5]) != "" {
		return ""
	}
	return line[4:5]
}

var errEnough = errors.New("enough rows")

func (s Sniffer) sample(head string, d Dialect) (rows []Row, r *Reader) {
	r = NewReader(record.WindowOf(head), d)
	// An error only ends the sample: the real read reports it.
	_ = r.Read(func(row *Row) error {
		if row.Number <= s.Layout.Skip {
			r.strays, r.padded, r.tight = 0, 0, 0
		} else if !row.IsBlank() {
			rows = append(rows, row.Clone())
		}
		if len(rows) == sampleRows {
			return errEnough
		}
		return nil
	})
	return rows, r
}

// faults counts misplaced quotes in all of the head, since few rows have a quote inside a value.
func (s Sniffer) faults(head string, d Dialect) (count int) {
	r := NewReader(record.WindowOf(head), d)
	if err := r.Read(func(row *Row) error {
		if row.Problem != "" {
			count++
		}
		return nil
	}); err != nil {
		count++
	}
	return count + r.strays
}

func (s Sniffer) delimiter(head string, d Dialect) string {
	var candidates []string
	// Of two that fit equally, the earlier is the less likely to be part of a value.
	for _, candidate := range []string{"\t", ";", "|", ",", "\x01"} {
		if strings.Contains(head, candidate) {
			candidates = append(candidates, candidate)
		}
	}
	if len(candidates) == 0 || len(candidates) == 1 && strings.Contains(firstLine(head), candidates[0]) {
		return append(candidates, s.Usual)[0]
	}
	best, bestScore, bestRows := s.Usual, 0, []Row(nil)
	for _, d.Delimiter = range candidates {
		d.Padded = strings.Contains(head, d.Delimiter+` "`)
		rows, r := s.sample(head, d)
		if score := rate(rows, r.strays); score > bestScore || score == bestScore && d.Delimiter == s.Usual && s.Usual != "," {
			best, bestScore, bestRows = d.Delimiter, score, rows
		}
	}
	switch {
	case s.Layout.Width(bestRows) != 1:
		return best
	case best == "," && s.hasDecimalCommas(bestRows):
		return ""
	}
	return s.Usual
}

// rate is high for a delimiter that splits every row, and into as many cells.
func rate(rows []Row, strays int) int {
	split, usual := 0, 0
	widths := map[int]int{}
	for _, row := range rows {
		if width := len(row.Cells); width > 1 {
			split++
			widths[width]++
			usual = max(usual, widths[width])
		}
	}
	if split == 0 {
		return 0
	}
	score := 2*split + 2*usual - min(strays, 2*split)
	if split == len(rows) {
		score += split
	}
	return score
}

// hasDecimalCommas reports whether every comma in a file of one column is within a number.
func (s Sniffer) hasDecimalCommas(rows []Row) bool {
	split := slices.DeleteFunc(slices.Clone(rows), func(row Row) bool { return len(row.Cells) == 1 })
	hasOther := slices.ContainsFunc(split, func(row Row) bool {
		_, isNumber := s.Layout.Locale.Number(strings.TrimSpace(row.Raw), ',')
		return !isNumber
	})
	// One such row among plain ones is more likely a row with an extra value.
	return !hasOther && 2*len(split) >= len(rows)-1
}
