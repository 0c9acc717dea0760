package metadata

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"
	_ "time/tzdata" // zone names must work on a host that has no zone files

	"github.com/robfig/cron/v3"

	"ingest/internal/fault"
)

// Schedule is a cron line, an interval, or continuous. The zero value is never due.
type Schedule struct {
	// Continuous is set for a stream that runs all the time.
	Continuous bool

	every time.Duration
	// line is evaluated on wall-clock readings held as UTC, where no hour is skipped or repeated.
	line cron.Schedule
	zone *time.Location
	// hourly lines follow elapsed time through a clock change. The others run once for each time named.
	hourly bool
}

const examples = `write five cron fields ("30 2 * * *"), "@every 5m", "@daily" or "continuous"`

var descriptors = []string{"continuous", "@every", "@hourly", "@daily", "@midnight", "@weekly", "@monthly", "@yearly", "@annually"}

// ParseSchedule reads a schedule. Cron lines are in UTC unless they start with CRON_TZ=zone or TZ=zone.
func ParseSchedule(text string) (Schedule, error) {
	if strings.TrimSpace(text) == "" {
		return Schedule{}, nil
	}
	s, err := parse(strings.Fields(text))
	if err != nil {
		return Schedule{}, fmt.Errorf("%q is not a schedule: %w", text, err)
	}
	return s, nil
}

func parse(words []string) (s Schedule, err error) {
	s.zone = time.UTC
	if key, name, _ := strings.Cut(words[0], "="); strings.EqualFold(key, "TZ") || strings.EqualFold(key, "CRON_TZ") {
		if s.zone, err = time.LoadLocation(name); err != nil || name == "" || name == "Local" {
			return s, fmt.Errorf("unknown time zone %q; use a name such as Europe/Berlin", name)
		}
		words = words[1:]
	}
	line := strings.ToLower(strings.Join(words, " "))
	switch {
	case line == "continuous":
		return Schedule{Continuous: true}, nil
	case strings.HasPrefix(line, "@every"):
		every, err := ParseDuration(strings.TrimPrefix(line, "@every"))
		if err != nil || every < time.Second {
			return s, errors.New(`@every needs an interval of a second or more, such as "@every 5m"`)
		}
		return Schedule{every: every}, nil
	case len(words) == 5:
		line = strings.Join(words[:4], " ") + " " + sundayAsZero(strings.ToLower(words[4]))
	case len(words) != 1 || !strings.HasPrefix(line, "@"):
		if near := fault.Nearest(line, descriptors); near != "" && len(words) <= 2 {
			return s, fmt.Errorf("did you mean %q? Otherwise %s", near, examples)
		}
		return s, errors.New(examples)
	}
	return s.withLine(line)
}

func (s Schedule) withLine(line string) (Schedule, error) {
	parsed, err := cron.ParseStandard("TZ=UTC " + line)
	if err != nil {
		return s, fmt.Errorf("%w; %s", err, examples)
	}
	const allHours = 1<<24 - 1
	spec, _ := parsed.(*cron.SpecSchedule)
	if spec == nil || spec.Minute == 0 || spec.Hour == 0 || spec.Dom == 0 || spec.Month == 0 || spec.Dow == 0 {
		return s, errors.New(examples)
	}
	s.line, s.hourly = spec, spec.Hour&allHours == allHours
	if spec.Next(time.Date(2023, 1, 1, 0, 0, 0, 0, time.UTC)).IsZero() {
		return s, errors.New("that day never comes; check the day of the month against the month")
	}
	return s, nil
}

// sundayAsZero rewrites the days of the week that end at Sunday, which the library knows only as 0.
func sundayAsZero(field string) string {
	parts := strings.Split(field, ",")
	for i, part := range parts {
		span, stepText, stepped := strings.Cut(part, "/")
		first, last, isRange := strings.Cut(span, "-")
		if !isRange {
			last = first
		}
		from, step := dayNumber(first), 1
		if stepped {
			step, _ = strconv.Atoi(stepText)
		}
		if endsOnSunday := last == "7" || last == "sun" && from > 0; !endsOnSunday || from < 0 || step < 1 {
			continue
		}
		var days []string
		for day := from; day <= 7; day += min(step, 8) {
			days = append(days, strconv.Itoa(day%7))
		}
		parts[i] = strings.Join(days, ",")
	}
	return strings.Join(parts, ",")
}

func dayNumber(text string) int {
	for n, name := range []string{"sun", "mon", "tue", "wed", "thu", "fri", "sat", "7"} {
		if text == name || text == strconv.Itoa(n) {
			return n
		}
	}
	return -1
}

// Next returns the first time that is due after a run at the given time, or zero if none is.
// A continuous stream is due at once.
//
// A time that the clocks skip runs as they jump, and one that they repeat runs the first time only.
// A line that runs every hour keeps its pace through both.
func (s Schedule) Next(after time.Time) time.Time {
	switch {
	case s.Continuous:
		return after
	case s.every > 0:
		return after.Add(s.every)
	case s.line == nil:
		return time.Time{}
	}
	// Walk the periods in which the zone's offset is constant.
	for from, bound := after, after; ; {
		local := from.In(s.zone)
		start, end := local.ZoneBounds()
		wall := bound.UTC().Add(offsetAt(local))
		if !s.hourly && !start.IsZero() {
			justBefore := start.Add(-time.Nanosecond)
			// Go on from the last reading before the change: in its gap, or past its repeats.
			if shown := justBefore.UTC().Add(offsetAt(justBefore)); bound.Before(start) || shown.After(wall) {
				wall = shown
			}
		}
		due := s.line.Next(wall)
		if due.IsZero() {
			return due
		}
		due = due.Add(-offsetAt(local))
		if due.Before(from) {
			due = from
		}
		if end.IsZero() || due.Before(end) || !end.After(from) {
			return due.In(after.Location())
		}
		from, bound = end, end.Add(-time.Nanosecond)
	}
}

func offsetAt(t time.Time) time.Duration {
	_, seconds := t.Zone()
	return time.Duration(seconds) * time.Second
}
