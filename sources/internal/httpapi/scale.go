package httpapi

import (
	"fmt"
	"math/big"
	"regexp"
	"strings"
	"time"

	"ingest/internal/metadata"
)

// scale is what kind of value a cursor is.
type scale string

const (
	byTime   scale = "time"
	byNumber scale = "number"
	byText   scale = "text"
)

// The values of options.cursor_format.
const (
	asTimestamp = "timestamp"
	asDate      = "date"
	asSeconds   = "epoch_s"
	asMillis    = "epoch_ms"
	asText      = "text"
)

var plainNumber = regexp.MustCompile(`^-?\d{1,60}(\.\d{1,60})?$`)

// point is a cursor's place: a number, seconds since 1970, or text.
type point struct {
	number *big.Rat
	text   string
}

func (p *point) compare(q *point) int {
	if p.number == nil {
		return strings.Compare(p.text, q.text)
	}
	return p.number.Cmp(q.number)
}

func (p *point) String() string {
	if p.number == nil {
		return p.text
	}
	digits, _ := p.number.FloatPrec()
	return p.number.FloatString(digits)
}

func (p *point) less(distance *big.Rat) *point {
	if p.number == nil {
		return p
	}
	return &point{number: new(big.Rat).Sub(p.number, distance)}
}

// whole rounds a number down.
func (p *point) whole() *big.Int { return new(big.Int).Div(p.number.Num(), p.number.Denom()) }

// parse reads what point.String wrote. It returns nil for anything else.
func (s scale) parse(text string) *point {
	if s == byText {
		return &point{text: text}
	}
	if !plainNumber.MatchString(text) {
		return nil
	}
	number, _ := new(big.Rat).SetString(text)
	return &point{number: number}
}

func pointOf(t time.Time) *point {
	seconds := big.NewRat(int64(t.Nanosecond()), int64(time.Second))
	return &point{number: seconds.Add(seconds, new(big.Rat).SetInt64(t.Unix()))}
}

// timeLayouts pairs each layout that is read with the one to ask in. Fractions of a second need no layout.
var timeLayouts = [][2]string{
	{time.RFC3339, time.RFC3339}, {"2006-01-02T15:04:05Z0700", time.RFC3339}, {"2006-01-02T15:04:05Z07", time.RFC3339},
	{"2006-01-02 15:04:05Z07:00", time.RFC3339}, {"2006-01-02 15:04:05Z07", time.RFC3339}, {"2006-01-02 15:04:05 -0700", time.RFC3339},
	{"2006-01-02T15:04:05", "2006-01-02T15:04:05"}, {time.DateTime, time.DateTime}, {time.DateOnly, time.DateOnly},
}

// measure places a record's cursor. It returns nil if the text has no order that can be trusted.
func measure(text, format string) (at *point, on scale, layout string) {
	if format == asText {
		return &point{text: text}, byText, ""
	}
	at = byNumber.parse(text)
	if at != nil {
		switch format {
		case asMillis:
			at.number.Quo(at.number, big.NewRat(1000, 1))
			return at, byTime, ""
		case asSeconds:
			return at, byTime, ""
		}
		return at, byNumber, ""
	}
	for _, layouts := range timeLayouts {
		if t, err := time.Parse(layouts[0], text); err == nil {
			return pointOf(t), byTime, layouts[1]
		}
	}
	return nil, "", ""
}

// distance reads options.lookback.
func (s scale) distance(lookback string) (*big.Rat, error) {
	switch {
	case lookback == "" || s == byText:
		return new(big.Rat), nil
	case s == byTime:
		duration, err := metadata.ParseDuration(lookback)
		if err != nil {
			return nil, fmt.Errorf("options.lookback: the cursor is a time, and %w", err)
		}
		return big.NewRat(int64(duration), int64(time.Second)), nil
	}
	if distance := s.parse(lookback); distance != nil {
		return distance.number, nil
	}
	return nil, fmt.Errorf("options.lookback: the cursor is a number, so write a number such as 1000, not %q; "+
		"if it counts time, set options.cursor_format to epoch_s or epoch_ms", lookback)
}

// below formats a value one step under a floor, since an API may take "since" to mean "after".
// It returns "" if there is no such value to ask for.
func (s scale) below(floor *point, format, layout string) string {
	step := floor.less(big.NewRat(1, 1)).whole()
	if step.Sign() < 0 && floor.number.Sign() >= 0 {
		return ""
	}
	switch {
	case s == byNumber || format == asSeconds:
		return step.String()
	case format == asMillis:
		return step.Mul(step, big.NewInt(1000)).String()
	case format == asTimestamp || format == "" && layout == "":
		layout = time.RFC3339
	case format == asDate || layout == time.DateOnly:
		return time.Unix(floor.whole().Int64(), 0).UTC().AddDate(0, 0, -1).Format(time.DateOnly)
	}
	return time.Unix(step.Int64(), 0).UTC().Format(layout)
}
