package metadata

import (
	"testing"
	"time"
)

func TestSizes(t *testing.T) {
	for text, want := range map[string]Size{"0": 0, "512": 512, "1.5 kB": 1500, "2GiB": 2 << 30} {
		if got, err := ParseSize(text); err != nil || got != want {
			t.Errorf("%s gave %d, %v", text, got, err)
		}
	}
	for _, text := range []string{"", "-1", "MB", "1e3", "5 MB extra", "1,5GB", "99999999999TB"} {
		if got, err := ParseSize(text); err == nil {
			t.Errorf("%q gave %d", text, got)
		}
	}
}

func TestDurations(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"0": 0, "250ms": 250 * time.Millisecond, "1h30m": 90 * time.Minute, "5 Minutes": 5 * time.Minute, "1.5d": 36 * time.Hour,
	} {
		if got, err := ParseDuration(text); err != nil || got != want {
			t.Errorf("%s gave %s, %v", text, got, err)
		}
	}
	for _, text := range []string{"", "5", "-1s", "1 month", "1h30", "999999999d"} {
		if got, err := ParseDuration(text); err == nil {
			t.Errorf("%q gave %s", text, got)
		}
	}
}
