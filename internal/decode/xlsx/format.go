package xlsx

import (
	"encoding/xml"
	"regexp"
	"strconv"
	"strings"
)

// format is what a cell's number format says about the meaning of its number.
type format struct {
	date, clock bool
	// elapsed is a duration, whose hours go past 24.
	elapsed bool
	// mask, such as 00000 or 000-00-0000, makes the number a code with leading zeros.
	mask string
}

func (b *workbook) readFormats(part string) error {
	custom := map[int]format{}
	var styles []int
	err := b.list(part, func(parent string, e xml.StartElement) {
		id, _ := strconv.Atoi(attribute(e, "numFmtId"))
		switch parent {
		case "numFmts":
			custom[id] = parseFormat(attribute(e, "formatCode"))
		case "cellXfs":
			styles = append(styles, id)
		}
	})
	for _, id := range styles {
		f, found := custom[id]
		if !found {
			f = builtinFormat(id)
		}
		b.formats = append(b.formats, f)
	}
	return err
}

func (b *workbook) formatOf(style string) format {
	index := 0
	if style != "" {
		index, _ = strconv.Atoi(style)
	}
	if index < 0 || index >= len(b.formats) {
		return format{}
	}
	return b.formats[index]
}

// builtinFormat knows the formats that a workbook gives only by number, the East Asian and Thai ones too.
func builtinFormat(id int) format {
	in := func(first, last int) bool { return id >= first && id <= last }
	return format{
		date:    in(14, 17) || id == 22 || in(27, 31) || in(34, 36) || in(50, 58) || in(71, 74) || id == 77 || id == 81,
		clock:   in(18, 22) || in(32, 33) || in(45, 47) || in(75, 80),
		elapsed: id == 46 || id == 79,
	}
}

var (
	literals    = regexp.MustCompile(`"[^"]*"|[\\_*].|(?i:general|am/pm|a/p|e[+-])`)
	brackets    = regexp.MustCompile(`\[[^\]]*\]`)
	elapsedUnit = regexp.MustCompile(`\[(h+|m+|s+)\]`)
	codeMask    = regexp.MustCompile(`^0+([- ]0+)*$`)
	unquote     = strings.NewReplacer(`\`, "", `"`, "")
)

func parseFormat(code string) format {
	bare, _, _ := strings.Cut(strings.ToLower(literals.ReplaceAllString(code, "")), ";")
	f := format{elapsed: elapsedUnit.MatchString(bare)}
	bare = brackets.ReplaceAllString(bare, "")
	f.clock = f.elapsed || strings.ContainsAny(bare, "hs")
	f.date = strings.ContainsAny(bare, "yd") || !f.clock && strings.Contains(bare, "m")
	// A unit that a writer did not quote, as in 0.0 days, is no date.
	if digits := strings.IndexAny(bare, "0#?"); digits >= 0 && !strings.ContainsAny(bare[:digits], "ymdhs") && !f.elapsed {
		f = format{}
	}
	first, _, _ := strings.Cut(code, ";")
	if mask := unquote.Replace(brackets.ReplaceAllString(first, "")); len(mask) > 1 && codeMask.MatchString(mask) {
		f.mask = mask
	}
	return f
}
