package record

import (
	"math/bits"
	"strings"
)

// Forms is a set of ways to write a number or a boolean. It tells whether two spellings could be one value.
type Forms uint64

// The low bits count the digits after the decimal mark.
const (
	WholeForm Forms = 1
	pointZero Forms = 1 << (iota + 39) // 7.0
	padded                             // 7.50
	comma
	lowerWord
	upperWord
	otherWord
	// AnyForm is a spelling such as 1e3 or +7, or one that was not noted.
	AnyForm

	scales = pointZero - 1
)

// FormOf returns the form of a number, or of true or false.
func FormOf(value string) (form Forms) {
	if SkipDigits(value, 0) == len(value) {
		return WholeForm
	}
	switch _, isBool := ParseBool(value); {
	case isBool && value == strings.ToLower(value):
		return lowerWord
	case isBool && value == strings.ToUpper(value):
		return upperWord
	case isBool:
		return otherWord
	case strings.ContainsAny(value, "eE+") || value == "-0":
		return AnyForm
	case strings.Contains(value, ","):
		form = comma
	}
	mark := strings.LastIndexAny(value, ".,")
	if mark < 0 {
		return WholeForm
	}
	end := SkipDigits(value, mark+1)
	if value[end-1] == '0' && end == mark+2 {
		form |= pointZero
	} else if value[end-1] == '0' {
		form |= padded
	}
	return form | 1<<min(end-mark-1, 39)
}

// MayMisorder reports whether the forms are those of 1.9 and 1.10, which sort otherwise as versions than as numbers.
func (f Forms) MayMisorder() bool { return f&padded != 0 && bits.OnesCount64(uint64(f&scales)) > 1 }

// MayMerge reports whether one value can be written in two of the forms.
func (f Forms) MayMerge() bool {
	return f&AnyForm != 0 || f.MayMisorder() || f&pointZero != 0 && f&WholeForm != 0 ||
		bits.OnesCount64(uint64(f&(lowerWord|upperWord|otherWord))) > 1
}

// IsShortFraction reports whether the forms are those in which engines print a DOUBLE of a few digits.
func (f Forms) IsShortFraction() bool { return f&^(pointZero|0b1110) == 0 }
