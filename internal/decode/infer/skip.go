package infer

import (
	"math/bits"
	"strings"

	"ingest/internal/decode/jsontext"
	"ingest/internal/decode/record"
)

// This file is the hot path. Nearly every line of a file says nothing new, so the scan here only
// checks that a line is strict JSON which the profile already covers. It changes no fact: a line that
// it cannot vouch for goes to the parser and to Observe, and so a broken line leaves no trace.

// prediction remembers how the last object went on, so that a key costs one comparison.
type prediction struct {
	slot int
	// literal is the member's key as the file has it, with its quotes and the colon.
	literal string
	// The first 16 bytes of literal, as words.
	words, masks [2]uint64
	// first is the member that this node's objects began with, and next the one that followed this one.
	first, next *Node
}

const notCovered = -1

// SkipLines takes the lines that the profile covers off the front of a text that is UTF-8 and ends in a line feed.
func (t *Tree) SkipLines(text string) (bytes, lines int) {
	for bytes < len(text) && text[bytes] == '{' {
		end := t.Root.coveredObject(text, bytes)
		if end == notCovered || end-bytes > record.LongestCleanLine {
			break
		}
		if text[end] == '\r' {
			end++
		}
		if text[end] != '\n' {
			break
		}
		bytes, lines = end+1, lines+1
	}
	return bytes, lines
}

// The text's last line feed ends every loop below.
func skipSpaces(text string, i int) int {
	for text[i] == ' ' {
		i++
	}
	return i
}

func (n *Node) coveredObject(text string, i int) int {
	i = skipSpaces(text, i+1)
	if text[i] == '}' {
		return i + 1
	}
	n.names.Begin()
	for link := &n.first; ; {
		member := *link
		if member == nil || !member.isAt(text, i) {
			member = n.memberAt(text, i)
			if member == nil {
				return notCovered
			}
			*link = member
		}
		if !n.names.Take(member.slot) {
			return notCovered
		}
		i = member.covered(text, skipSpaces(text, i+len(member.literal)))
		if i == notCovered {
			return notCovered
		}
		i = skipSpaces(text, i)
		if text[i] != ',' {
			break
		}
		i, link = skipSpaces(text, i+1), &member.next
	}
	if text[i] != '}' {
		return notCovered
	}
	return i + 1
}

func (p *prediction) isAt(text string, i int) bool {
	if len(p.literal) > 16 || i+16 > len(text) {
		return strings.HasPrefix(text[i:], p.literal)
	}
	return (record.Word(text, i)^p.words[0])&p.masks[0]|(record.Word(text, i+8)^p.words[1])&p.masks[1] == 0
}

// memberAt looks up a key that was not predicted.
func (n *Node) memberAt(text string, i int) *Node {
	if text[i] != '"' {
		return nil
	}
	end, escaped := stringEnd(text, i)
	if end == notCovered {
		return nil
	}
	key, colon := text[i+1:end-1], skipSpaces(text, end)
	if escaped {
		value, _ := new(jsontext.Parser).Parse(text[i:end])
		key = value.Text
	}
	slot, known := n.names.Known(key)
	if !known || text[colon] != ':' {
		return nil
	}
	member := n.Members[slot]
	if member.Key != key && member.Seen&Aliased == 0 {
		return nil
	}
	if literal := text[i : colon+1]; member.literal != literal {
		member.literal, member.words, member.masks = strings.Clone(literal), [2]uint64{}, [2]uint64{}
		for at := range min(len(literal), 16) {
			member.words[at/8] |= uint64(literal[at]) << (at % 8 * 8)
			member.masks[at/8] |= 0xff << (at % 8 * 8)
		}
	}
	return member
}

// stringEnd returns the index after the closing quote.
func stringEnd(text string, i int) (end int, escaped bool) {
	for i++; ; escaped = true {
		i = jsontext.Special(text, i)
		if text[i] == '"' {
			return i + 1, escaped
		}
		if text[i] != '\\' {
			return notCovered, false
		}
		_, size := jsontext.Escape(text[i:])
		i += size
		if size == 0 {
			return notCovered, false
		}
	}
}

// covered returns the index after the value at i.
func (n *Node) covered(text string, i int) int {
	switch text[i] {
	case '"':
		end := jsontext.Special(text, i+1) + 1
		if text[end-1] != '"' {
			end, _ = stringEnd(text, i)
			if !n.anyText {
				return notCovered
			}
		}
		if n.anyText && n.has(Text|Quoted) || !n.anyText && n.coversTime(text[i+1:end-1]) {
			return end
		}
	case 'n':
		return coveredWord(text, i, "null", true)
	case 't':
		return coveredWord(text, i, "true", n.has(Bool|Bare))
	case 'f':
		return coveredWord(text, i, "false", n.has(Bool|Bare))
	case '{':
		if n.has(Object) {
			return n.coveredObject(text, i)
		}
	case '[':
		if n.has(Array) && n.Item != nil {
			return n.Item.coveredItems(text, i)
		}
	default:
		if !n.has(Number | Bare) {
			return notCovered
		}
		if end := n.coveredNumber(text, i, &n.Digits); end != notCovered {
			return end
		}
		return n.coveredLongNumber(text, i)
	}
	return notCovered
}

func (n *Node) has(facts Seen) bool { return n.Seen&facts == facts }

func coveredWord(text string, i int, word string, seen bool) int {
	if seen && strings.HasPrefix(text[i:], word) {
		return i + len(word)
	}
	return notCovered
}

func (n *Node) coversTime(text string) bool {
	if !n.tree.plain {
		return !n.Hinted && !n.IsSequence && n.has(n.classify(text)|Quoted)
	}
	var m record.Moment
	return m.ISO(text) && n.has(kindOf(&m)|Quoted)
}

func (n *Node) coveredItems(text string, i int) int {
	i = skipSpaces(text, i+1)
	if text[i] == ']' {
		return i + 1
	}
	for {
		i = n.covered(text, i)
		if i == notCovered {
			return notCovered
		}
		i = skipSpaces(text, i)
		if text[i] != ',' {
			return coveredWord(text, i, "]", true)
		}
		i = skipSpaces(text, i+1)
	}
}

// digitsEnd is record.SkipDigits, a word at a time: a number's length is hard to predict.
func digitsEnd(text string, i int) int {
	for ; i+8 <= len(text); i += 8 {
		word := record.Word(text, i) ^ '0'*record.Ones
		if found := (word + (0x80-10)*record.Ones | word) & record.Highs; found != 0 {
			return i + bits.TrailingZeros64(found)/8
		}
	}
	return record.SkipDigits(text, i)
}

// coveredNumber passes a number with no exponent that counting its digits shows to be within bounds.
func (n *Node) coveredNumber(text string, i int, fractions *record.Digits) int {
	start := i
	if i < len(text) && text[i] == '-' {
		i++
	}
	end := digitsEnd(text, i)
	whole := end - i
	if whole == 0 {
		return notCovered
	}
	if text[i] == '0' {
		whole--
		if whole > 0 {
			return notCovered
		}
	}
	if end < len(text) && text[end] == '.' {
		point := end
		end = digitsEnd(text, point+1)
		scale := end - point - 1
		if scale == 0 || whole+scale > record.DoubleDigits || whole > fractions.Whole || !fractions.Fraction {
			return notCovered
		}
		// 300.0 is a whole number, whose width may matter.
		if fractions.Scale == 0 && fractions.Bits < 64 {
			return notCovered
		}
		for ; scale > fractions.Scale; scale-- {
			if text[point+scale] != '0' {
				return notCovered
			}
		}
	} else if whole >= n.wholeLimit {
		return notCovered
	}
	if end < len(text) && text[end]|0x20 == 'e' || n.formsWith(text[start:end]) != n.Forms {
		return notCovered
	}
	return end
}

func (n *Node) coveredLongNumber(text string, i int) int {
	end := record.NumberEnd(text, i)
	if end == i || n.formsWith(text[i:end]) != n.Forms {
		return notCovered
	}
	if seen, digits := n.measure(text[i:end]); !n.has(seen) || n.Digits.With(digits) != n.Digits {
		return notCovered
	}
	return end
}
