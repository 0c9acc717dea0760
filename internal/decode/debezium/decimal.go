package debezium

import (
	"fmt"
	"strconv"
	"strings"

	"ingest/internal/decode/record"
	"ingest/internal/engine/schema"
)

// Without a schema, a decimal is text: base64 by default, or digits under decimal.handling.mode=string.
// Some texts are both, such as 1234. Those are read as the column's other values are.

// encodings is a set of the ways in which a column's decimals have come.
type encodings uint8

const (
	inBase64 encodings = 1 << iota
	inDigits
)

// bareDecimal decodes text in a column that the user typed as a decimal. If it cannot tell how, it says why.
func (s *Sink) bareDecimal(name string, value record.Value, hint schema.Type) (_ record.Value, problem string) {
	decoded, isBase64 := decimal(value.Text, hint.Scale)
	_, notNumber := strconv.ParseFloat(value.Text, 64)
	encoding := inDigits
	switch {
	case s.options.DecimalHandling == "string":
	case s.options.DecimalHandling == "precise":
		encoding = inBase64
	case isBase64 && notNumber != nil:
		encoding = inBase64
		s.seen.decimals[name] |= inBase64
	case notNumber == nil && !isBase64:
		s.seen.decimals[name] |= inDigits
	case isBase64:
		s.seen.ambiguous[name] = true
		encoding = s.options.History.Decimals[name]
	}
	whole, _, _ := strings.Cut(strings.TrimLeft(decoded, "-0"), ".")
	switch {
	case encoding == inBase64 && isBase64:
		return typed(decoded, &hint), ""
	case encoding == inBase64 || encoding == inDigits || len(whole) > hint.Precision-hint.Scale:
		return value, ""
	}
	return value, fmt.Sprintf("%s is %.40q, which may be that number or the base64 of %.40s; "+
		"set options.decimal_handling to the connector's decimal.handling.mode, precise or string", name, value.Text, decoded)
}
