package decode

import (
	"strings"
	"testing"
)

// loadColumn loads batches of values, parted by spaces, as the column v. It returns the last batch's column, or the error.
func loadColumn(s *stream, format string, batches ...string) string {
	var got *loaded
	for _, batch := range batches {
		content := "k,v\n" + joinEach(strings.Fields(batch), "x,%s\n", "")
		if format == "json" {
			content = joinEach(strings.Fields(batch), `{"k":"x","v":%s}`+"\n", "")
		}
		got = s.load(s.file("a."+format, content))
		if got.err != nil {
			return got.err.Error()
		}
	}
	f, _ := got.Schema.Find("v")
	return strings.ToLower(f.Type.String()) + " " + strings.Join(got.column("v"), " ")
}

func TestAGuessedTypeMergesNoKeys(t *testing.T) {
	for batches, want := range map[string]string{
		"1.1 1.2 1.10":                   "varchar 1.1 1.2 1.10",
		"1.10 1.25 1.1":                  "varchar 1.10 1.25 1.1",
		"1000 2000 1e3":                  "varchar 1000 2000 1e3",
		"1.0 2.5 1":                      "varchar 1.0 2.5 1",
		"1 2 / 1.1 1.10":                 "varchar 1.1 1.10",
		"1.1 1.2 / 1.10":                 "varchar 1.10",
		"1 2 / 3":                        "bigint 3",
		"1.50 2.25 / 3.10":               "double 3.1",
		"1.5 2 / 2.25":                   "double 2.25",
		"0.12345678901234567891 0.1 0.2": "decimal(38,20) 0.12345678901234567891 0.10000000000000000000 0.20000000000000000000",
		"7 / 7.0":                        "the key v was read as BIGINT",
		"1.10 1.11 / 1.1":                "the key v was read as DOUBLE",
		"1 1.5 / 1.50":                   "the key v was read as DOUBLE",
	} {
		for _, format := range []string{"csv", "json"} {
			s := newStream(t, "")
			s.config.KeyColumns = []string{"V"}
			if got := loadColumn(s, format, strings.Split(batches, " / ")...); !strings.HasPrefix(got, want) {
				t.Errorf("%s in %s gave %q, want %q", batches, format, got, want)
			}
		}
	}
	for _, cells := range []string{"007 7", "true TRUE", "2026-01-01T00:00:00.000000001Z 2026-01-01T00:00:00.000000002Z"} {
		s := newStream(t, "")
		s.config.KeyColumns = []string{"v"}
		if got := loadColumn(s, "csv", cells); got != "varchar "+cells {
			t.Errorf("%s gave %q", cells, got)
		}
	}
}

func TestAParquetKeyKeepsItsNanoseconds(t *testing.T) {
	s := newStream(t, "")
	s.config.KeyColumns = []string{"v"}
	s.load(s.parquet("a.parquet", "SELECT make_timestamp_ns(n) AS v FROM range(1, 3) AS t(n)")).
		want(t, "v varchar\n1970-01-01 00:00:00.000000001\n1970-01-01 00:00:00.000000002")
}

func TestFractionsThatBecomeAKeyNeedAHint(t *testing.T) {
	s := newStream(t, "")
	loadColumn(s, "csv", "1.10")
	s.config.KeyColumns = []string{"v"}
	if got := loadColumn(s, "csv", "1.1"); !strings.Contains(got, "schema: {v: varchar}") {
		t.Errorf("got %q", got)
	}
	s.config.Hints = map[string]string{"v": "double"}
	if got := loadColumn(s, "csv", "1.1 1.10"); got != "double 1.1 1.1" {
		t.Errorf("with a hint, got %q", got)
	}
}

func TestASequenceOfStringsIsTyped(t *testing.T) {
	for batches, want := range map[string]string{
		`"9" "10" / "11" 12`: "bigint 11 12",
		`"2026-01-01T10:00:00+02:00" "" "2026-01-01T09:00:00Z"`: "timestamptz 2026-01-01 08:00:00+00  2026-01-01 09:00:00+00",
		`"009" "010"`:  "varchar 009 010",
		`"1.9" "1.10"`: "the sequence v has values such as",
	} {
		s := newStream(t, "")
		s.config.SequenceColumns = []string{"v"}
		if got := loadColumn(s, "json", strings.Split(batches, " / ")...); !strings.HasPrefix(got, want) {
			t.Errorf("%s gave %q, want %q", batches, got, want)
		}
	}
}

func TestALocalTimeThatIsNoOneInstantIsRescued(t *testing.T) {
	s := newStream(t, `{"timezone":"Europe/Vienna"}`)
	got := loadColumn(s, "csv", "2025-10-26T01:59 2025-10-26T02:00 2025-10-26T02:59 2025-10-26T03:00 2025-10-26T02:00+01:00")
	if want := "timestamptz 2025-10-25 23:59:00+00   2025-10-26 02:00:00+00 2025-10-26 01:00:00+00"; got != want {
		t.Errorf("autumn gave %q", got)
	}
	s.load(s.file("b.csv", "k,v\nx,2025-03-30 01:59\nx,2025-03-30 02:00\nx,2025-03-30 03:00\n")).
		want(t, "k varchar|v timestamptz\nx|2025-03-30 00:59:00+00\n"+`x|~|{"v":"2025-03-30 02:00"}`+"\nx|2025-03-30 01:00:00+00")
}
