package metadata

import (
	"strings"
	"testing"
	"time"
)

func TestNext(t *testing.T) {
	for _, c := range []struct{ name, line, from, want string }{
		{"UTC by default", "30 2 * * *", "2026-03-28T03:00:00Z", "03-29T02:30 03-30T02:30"},
		{
			"a skipped time runs as the clocks jump", "CRON_TZ=Europe/Berlin 30 2 * * *",
			"2026-03-28T00:00:00Z", "03-28T01:30 03-29T01:00 03-30T00:30",
		},
		{"several skipped times run once", "TZ=Europe/Berlin 0,30 2,3 * * *", "2026-03-29T00:00:00Z", "03-29T01:00 03-29T01:30 03-30T00:00"},
		{"a repeated time runs once", "TZ=America/New_York 30 1 * * *", "2026-10-31T12:00:00Z", "11-01T05:30 11-02T06:30"},
		{"asked during the repeat", "TZ=America/New_York 30 1 * * *", "2026-11-01T06:10:00Z", "11-02T06:30"},
		{"hourly lines keep pace in autumn", "TZ=America/New_York 30 * * * *", "2026-11-01T05:00:00Z", "11-01T05:30 11-01T06:30 11-01T07:30"},
		{"and in spring", "TZ=Europe/Berlin */30 * * * *", "2026-03-29T00:10:00Z", "03-29T00:30 03-29T01:00 03-29T01:30"},
		{"a skipped midnight", "TZ=America/Santiago @daily", "2026-09-05T12:00:00Z", "09-06T04:00 09-07T03:00"},
		{"across several changes", "TZ=Europe/Berlin 0 12 29 2 *", "2026-01-01T00:00:00Z", "02-29T11:00"},
		{"Sunday as 7", "0 0 * * 7", "2026-01-01T00:00:00Z", "01-04T00:00 01-11T00:00"},
		{"a range to Sunday", "0 0 * * 6-7", "2026-01-01T00:00:00Z", "01-03T00:00 01-04T00:00 01-10T00:00"},
		{"by name, with a step", "0 0 * * FRI-SUN/2", "2026-01-01T00:00:00Z", "01-02T00:00 01-04T00:00 01-09T00:00"},
		{"an interval", "@every 1d", "2026-01-01T00:07:00Z", "01-02T00:07"},
	} {
		s, err := ParseSchedule(c.line)
		if err != nil {
			t.Fatal(err)
		}
		at, _ := time.Parse(time.RFC3339, c.from)
		var got []string
		for range strings.Fields(c.want) {
			at = s.Next(at)
			got = append(got, at.UTC().Format("01-02T15:04"))
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("%s: got %v, want %s", c.name, got, c.want)
		}
	}
}

func TestADailyLineRunsOnceEachDay(t *testing.T) {
	for _, zone := range []string{"Europe/London", "America/Havana", "Australia/Lord_Howe", "Africa/Casablanca", "Asia/Kolkata"} {
		for _, line := range []string{"0 0", "15 1", "0 2", "15 2", "0 3"} {
			s, _ := ParseSchedule("TZ=" + zone + " " + line + " * * *")
			day := time.Date(2036, 1, 1, 12, 0, 0, 0, s.zone)
			for at := day; day.Year() < 2042; {
				at, day = s.Next(at), day.AddDate(0, 0, 1)
				if at.Format(time.DateOnly) != day.Format(time.DateOnly) {
					t.Fatalf("%s %s: the run of %s is at %s", zone, line, day.Format(time.DateOnly), at)
				}
			}
		}
	}
}

func TestRefusals(t *testing.T) {
	for line, says := range map[string]string{
		"TZ=UTC": "five cron fields", "TZ=Mars/Base 0 0 * * *": "time zone", "0 0 30 2 *": "never comes", "61 * * * *": "59",
		"* * * * * *": "five cron fields", "@every": "interval", "@every 0s": "interval", "@every 5": "interval",
		"contnuos": `"continuous"`, "daily": `"@daily"`, "@reboot": "five cron fields", ", * * * *": "five cron fields", "0 0 * * 1-7/0": "five",
	} {
		if _, err := ParseSchedule(line); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("%q: got %v, want %q", line, err, says)
		}
	}
}

func TestContinuousAndNone(t *testing.T) {
	now := time.Now()
	if s, err := ParseSchedule(" Continuous "); err != nil || !s.Continuous || !s.Next(now).Equal(now) {
		t.Errorf("continuous: got %+v, %v", s, err)
	}
	if s, err := ParseSchedule(""); err != nil || !s.Next(now).IsZero() {
		t.Errorf("no schedule: got %+v, %v", s, err)
	}
}
