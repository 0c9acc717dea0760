package schema

import "testing"

func TestStoredDecimals(t *testing.T) {
	for _, c := range []struct {
		raw   string
		scale int
		want  string
	}{
		{"", 2, "0.00"},
		{"\x00", -3, "0"},
		{"\x7b", -2, "12300"},
		{"\x85", -2, "-12300"},
		{"\x64", 2, "1.00"},
		{"\x80", 4, "-0.0128"},
		{"\x00\x80", 0, "128"},
		{"\xff\x00\x00\x00\x00\x00\x00\x00\x00", 1, "-1844674407370955161.6"},
	} {
		if got := FormatDecimal(Unscaled([]byte(c.raw)), c.scale); got != c.want {
			t.Errorf("%x at scale %d is %s, want %s", c.raw, c.scale, got, c.want)
		}
	}
}
