package database

import (
	"bytes"
	"fmt"

	"ingest/internal/engine/schema"
)

// Measured is the type of an exact number that may be too long for DECIMAL(38). It becomes the
// decimal that holds every value of the first batch, or text if none does.
const Measured = "measured"

// Decimal returns the type for an exact number of declared digits.
func Decimal(precision, scale int) string {
	if precision < 1 || precision > schema.MaxPrecision || scale < 0 || scale > precision {
		return Measured
	}
	return fmt.Sprintf("decimal(%d,%d)", precision, scale)
}

// digits counts the most digits that a column has had on each side of the point.
type digits struct {
	Whole    int `json:"whole"`
	Fraction int `json:"fraction"`
	// stored is set once the lake has the column. A decimal then stays one, and what it cannot hold is rescued.
	stored bool
}

func (d *digits) measure(value []byte) {
	whole, fraction, _ := bytes.Cut(bytes.TrimLeft(value, "-0"), []byte{'.'})
	if len(whole) > 0 && (whole[0] < '0' || whole[0] > '9') {
		return // NaN or an infinity, which is rescued
	}
	if wider := (digits{max(d.Whole, len(whole)), max(d.Fraction, len(fraction)), d.stored}); wider.isDecimal() || !d.stored {
		*d = wider
	}
}

func (d digits) isDecimal() bool { return d.Whole+d.Fraction <= schema.MaxPrecision }

func (d digits) sqlType() string {
	if !d.isDecimal() {
		return "varchar"
	}
	return Decimal(schema.MaxPrecision, d.Fraction)
}
