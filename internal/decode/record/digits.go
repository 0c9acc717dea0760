package record

import (
	"bytes"
	"strconv"
	"strings"

	"ingest/internal/engine/schema"
)

// Digits bounds a set of numbers closely enough to tell which types hold them all.
type Digits struct {
	// Whole and Scale count the digits before and after the point, without padding zeros.
	Whole int `json:"whole,omitempty"`
	Scale int `json:"scale,omitempty"`
	// Bits is the width of the signed integer that the whole numbers need.
	Bits int `json:"bits,omitempty"`
	// Fraction is set by a point or an exponent, even in 1.0.
	Fraction bool `json:"fraction,omitempty"`
	// Inexact is set by a number whose digits a DOUBLE would change.
	Inexact   bool `json:"inexact,omitempty"`
	NonFinite bool `json:"non_finite,omitempty"`
}

// DoubleDigits is how many digits of any number a DOUBLE keeps.
const DoubleDigits = 15

const (
	floatDigits     = 6
	doubleMaxDigits = 17
	doubleExponent  = 309
	exactInDouble   = 1 << 53
)

// With returns the bounds of both sets.
func (d Digits) With(o Digits) Digits {
	return Digits{
		max(d.Whole, o.Whole), max(d.Scale, o.Scale), max(d.Bits, o.Bits),
		d.Fraction || o.Fraction, d.Inexact || o.Inexact, d.NonFinite || o.NonFinite,
	}
}

// DigitsOf bounds every value of a number type.
func DigitsOf(t schema.Type) Digits {
	switch t.Kind {
	case schema.Int8:
		return Digits{Whole: 3, Bits: 8}
	case schema.Int16:
		return Digits{Whole: 5, Bits: 16}
	case schema.Int32:
		return Digits{Whole: 10, Bits: 32}
	case schema.Int64:
		return Digits{Whole: 19, Bits: 64, Inexact: true}
	case schema.Decimal:
		return Digits{Whole: t.Precision - t.Scale, Scale: t.Scale, Bits: 128, Fraction: t.Scale > 0, Inexact: t.Precision > DoubleDigits}
	default:
		return Digits{Whole: doubleExponent, Scale: doubleExponent, Bits: 128, Fraction: true, NonFinite: true}
	}
}

// StorableIn reports whether a number type holds every number unchanged.
func (d Digits) StorableIn(t schema.Type) bool {
	switch t.Kind {
	case schema.Float64:
		return !d.Inexact
	case schema.Float32:
		return d.Whole+d.Scale <= floatDigits
	case schema.Decimal:
		return !d.NonFinite && d.Whole <= t.Precision-t.Scale && d.Scale <= t.Scale
	default:
		room := DigitsOf(t)
		return t.IsInteger() && !d.NonFinite && d.Scale == 0 && (d.Whole < room.Whole || d.Bits <= room.Bits)
	}
}

// Type returns the type that a column of these numbers gets, or false if none holds them all.
func (d Digits) Type() (schema.Type, bool) {
	t := schema.DecimalOf(schema.MaxPrecision, d.Scale)
	switch fraction := d.Fraction || d.NonFinite; {
	case !fraction && d.StorableIn(schema.Of(schema.Int64)):
		t = schema.Of(schema.Int64)
	case !d.Inexact && (fraction || !d.StorableIn(t)):
		t = schema.Of(schema.Float64)
	}
	return t, d.StorableIn(t)
}

// IsNonFinite reports whether a number is NaN or an infinity, as JSON writers write them.
func IsNonFinite(number string) bool {
	return number == "NaN" || number == "Infinity" || number == "-Infinity"
}

// Measure bounds one number, written as in JSON.
func Measure(number string) Digits {
	if IsNonFinite(number) {
		return Digits{NonFinite: true}
	}
	var buffer [48]byte
	digits, point := significant(buffer[:0], number)
	d := Digits{
		Whole: max(point, 0), Scale: max(len(digits)-point, 0), Bits: 128,
		Fraction: strings.ContainsAny(number, ".eE"),
	}
	var size uint64
	if d.Scale == 0 && d.Whole <= 19 {
		size = magnitude(digits, point)
		d.Bits = bitsFor(size, number[0] == '-')
	}
	switch {
	case len(digits) <= DoubleDigits && point > -300 && point < 300:
	case !d.Fraction:
		d.Inexact = d.Whole > 19 || size > exactInDouble
	default:
		d.Inexact = !survives(number, 64, -1)
	}
	return d
}

func magnitude(digits []byte, point int) (size uint64) {
	for i := range point {
		size *= 10
		if i < len(digits) {
			size += uint64(digits[i] - '0')
		}
	}
	return size
}

func bitsFor(size uint64, negative bool) int {
	if negative && size > 0 {
		size--
	}
	bits := 8
	for bits <= 64 && size >= 1<<(bits-1) {
		bits *= 2
	}
	return bits
}

// significant returns a number's digits without zeros at either end, and where the point is among them.
func significant(digits []byte, number string) (_ []byte, point int) {
	afterPoint := false
	for i := range len(number) {
		switch c := number[i]; {
		case c == '.':
			afterPoint = true
		case c == 'e' || c == 'E':
			exponent, _ := strconv.ParseInt(number[i+1:], 10, 24) // saturates, far beyond any type
			return trimZeros(digits, point+int(exponent))
		case c == '0' && len(digits) == 0:
			if afterPoint {
				point--
			}
		case c != '-':
			digits = append(digits, c)
			if !afterPoint {
				point++
			}
		}
	}
	return trimZeros(digits, point)
}

func trimZeros(digits []byte, point int) ([]byte, int) {
	if len(digits) == 0 {
		return digits, 0
	}
	for digits[len(digits)-1] == '0' {
		digits = digits[:len(digits)-1]
	}
	return digits, point
}

// survives reports whether the nearest float prints as the same number.
func survives(number string, bits, precision int) bool {
	value, err := strconv.ParseFloat(number, bits)
	if err != nil {
		return false
	}
	var printed, a, b [48]byte
	want, wantPoint := significant(a[:0], number)
	got, gotPoint := significant(b[:0], string(strconv.AppendFloat(printed[:0], value, 'e', precision, bits)))
	return wantPoint == gotPoint && bytes.Equal(want, got)
}

// IsFloat reports whether a number is a float of this width, printed shortest or to more digits, as %.17g does.
func IsFloat(number string, bits int) bool {
	if IsNonFinite(number) || survives(number, bits, -1) {
		return true
	}
	digits, _ := significant(nil, number)
	return len(digits) <= doubleMaxDigits && survives(number, bits, len(digits)-1)
}

// AppendPlain writes a finite number with no exponent and no padding zeros.
func AppendPlain(dst []byte, number string) []byte {
	var buffer [48]byte
	digits, point := significant(buffer[:0], number)
	if number[0] == '-' && len(digits) > 0 {
		dst = append(dst, '-')
	}
	if point <= 0 {
		dst = append(dst, '0')
	}
	for i := min(point, 0); i < max(point, len(digits)); i++ {
		if i == point {
			dst = append(dst, '.')
		}
		if i >= 0 && i < len(digits) {
			dst = append(dst, digits[i])
		} else {
			dst = append(dst, '0')
		}
	}
	return dst
}

// Within narrows the bounds to those of the numbers that a type took; the others were rescued.
func (d Digits) Within(t schema.Type) Digits {
	room := DigitsOf(t)
	return Digits{
		min(d.Whole, room.Whole), min(d.Scale, room.Scale), min(d.Bits, room.Bits),
		d.Fraction && room.Fraction, d.Inexact && room.Inexact, d.NonFinite && room.NonFinite,
	}
}
