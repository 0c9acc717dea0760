package schema

import (
	"math/big"

	"github.com/shopspring/decimal"
)

// Unscaled reads a decimal's digits as Parquet, Avro and Kafka Connect store them: in big-endian two's complement.
func Unscaled(raw []byte) *big.Int {
	digits := new(big.Int).SetBytes(raw)
	if len(raw) > 0 && raw[0] >= 0x80 {
		digits.Sub(digits, new(big.Int).Lsh(big.NewInt(1), uint(8*len(raw))))
	}
	return digits
}

// FormatDecimal writes digits × 10^-scale, with no exponent and with every place of the scale.
func FormatDecimal(digits *big.Int, scale int) string {
	return decimal.NewFromBigInt(digits, int32(-scale)).StringFixed(int32(max(scale, 0)))
}
