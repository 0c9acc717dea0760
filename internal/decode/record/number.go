package record

import (
	"strconv"
	"strings"
	"unicode"
)

// IsDigit reports whether a byte is 0 to 9.
func IsDigit(c byte) bool { return c-'0' < 10 }

// SkipDigits returns the index of the first byte from i on that is no digit.
func SkipDigits(text string, i int) int {
	for i < len(text) && IsDigit(text[i]) {
		i++
	}
	return i
}

// NumberEnd returns where the JSON number that starts at i ends, or i if there is none.
func NumberEnd(text string, i int) int {
	start := i
	if i < len(text) && text[i] == '-' {
		i++
	}
	end := SkipDigits(text, i)
	if end == i || text[i] == '0' && end > i+1 {
		return start
	}
	if end+1 < len(text) && text[end] == '.' && IsDigit(text[end+1]) {
		end = SkipDigits(text, end+1)
	}
	return exponentEnd(text, end)
}

func exponentEnd(text string, i int) int {
	if i+1 >= len(text) || text[i]|0x20 != 'e' {
		return i
	}
	digits := i + 1
	if text[digits] == '+' || text[digits] == '-' {
		digits++
	}
	if end := SkipDigits(text, digits); end > digits {
		return end
	}
	return i
}

// IsNumber reports whether all of a text is a JSON number.
func IsNumber(text string) bool { return text != "" && NumberEnd(text, 0) == len(text) }

// ParsedNumber is a cell read as a number.
type ParsedNumber struct {
	// Text is the number as JSON writes it.
	Text string
	// Doubtful is set for a spelling that codes and phone numbers share: +49301234, 123 456 789, 12E3, (12).
	Doubtful bool
	// Thousands is what grouped the digits.
	Thousands string
}

var groupMarks = []string{",", ".", " ", "\u00a0", "\u202f", "\u2009", "'", "\u2019"}

// Number reads a trimmed cell whose decimal mark is given. Zeros in front make it text.
func (l *Locale) Number(cell string, mark byte) (ParsedNumber, bool) {
	if IsNumber(cell) && !strings.Contains(cell, ".") {
		exponent := strings.ContainsAny(cell, "eE")
		return ParsedNumber{Text: cell, Doubtful: exponent && !strings.ContainsAny(cell[1:], "+-")}, true
	}
	if mark == '.' && IsNumber(cell) {
		return ParsedNumber{Text: cell}, true
	}
	body, negative, rareSign := cutSign(cell)
	if strings.EqualFold(body, "inf") || strings.EqualFold(body, "infinity") {
		return ParsedNumber{Text: map[bool]string{false: "Infinity", true: "-Infinity"}[negative]}, true
	}
	var buffer [48]byte
	out := buffer[:0]
	if negative {
		out = append(out, '-')
	}
	out, rest, group, ok := l.appendWhole(out, body, mark)
	if !ok {
		return ParsedNumber{}, false
	}
	doubtful := rareSign || group == " " && l.groups == nil
	if len(rest) > 1 && rest[0] == mark && IsDigit(rest[1]) {
		end := SkipDigits(rest, 1)
		out = append(append(out, '.'), rest[1:end]...)
		rest, doubtful = rest[end:], false
	}
	if exponentEnd(rest, 0) != len(rest) {
		return ParsedNumber{}, false
	}
	return ParsedNumber{Text: string(append(out, rest...)), Doubtful: doubtful, Thousands: group}, true
}

// IsAmount reports whether a cell is a number but for a currency or percent sign at one end.
func (l *Locale) IsAmount(cell string) bool {
	isSign := func(c rune) bool { return c == '%' || unicode.Is(unicode.Sc, c) }
	signed, _, _ := cutSign(cell)
	body := strings.TrimSpace(strings.TrimFunc(signed, isSign))
	if body == signed {
		return false
	}
	_, byPoint := l.Number(body, '.')
	_, byComma := l.Number(body, ',')
	return byPoint || byComma
}

func cutSign(cell string) (body string, negative, rare bool) {
	switch {
	case len(cell) < 2:
		return cell, false, false
	case cell[0] == '-':
		return cell[1:], true, false
	case cell[0] == '+':
		return cell[1:], false, true
	case cell[0] == '(' && cell[len(cell)-1] == ')':
		return cell[1 : len(cell)-1], true, true
	case cell[len(cell)-1] == '-':
		return cell[:len(cell)-1], true, true
	}
	body, negative = strings.CutPrefix(cell, "\u2212")
	return body, negative, false
}

// appendWhole copies the digits before the decimal mark, without what groups them.
func (l *Locale) appendWhole(out []byte, body string, mark byte) (_ []byte, rest, group string, ok bool) {
	first := SkipDigits(body, 0)
	if first == 0 {
		return append(out, '0'), body, "", len(body) > 1 && body[0] == mark && IsDigit(body[1])
	}
	out, rest = append(out, body[:first]...), body[first:]
	if body[0] == '0' {
		return out, rest, "", first == 1
	}
	group = l.groupAt(rest, mark)
	if group == "" {
		return out, rest, "", true
	}
	size := 0
	for strings.HasPrefix(rest, group) {
		end := SkipDigits(rest, len(group))
		// India groups by two, all but the last three digits.
		size = end - len(group)
		if size != 3 && (size != 2 || group != "," || first > 2) {
			return out, rest, group, false
		}
		out, rest = append(out, rest[len(group):end]...), rest[end:]
	}
	return out, rest, group, first <= 3 && size == 3 && !isAddress(body)
}

func (l *Locale) groupAt(text string, mark byte) string {
	marks := groupMarks
	if l.groups != nil {
		marks = l.groups
	}
	for _, group := range marks {
		if group[0] != mark && strings.HasPrefix(text, group) {
			return group
		}
	}
	return ""
}

// isAddress tells 192.168.100.200 from a number with points between its thousands.
func isAddress(text string) bool {
	if strings.Count(text, ".") != 3 {
		return false
	}
	for part := range strings.SplitSeq(text, ".") {
		if _, err := strconv.ParseUint(part, 10, 8); err != nil {
			return false
		}
	}
	return true
}
