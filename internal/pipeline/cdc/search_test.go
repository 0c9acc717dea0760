package cdc

import (
	"os/exec"
	"path/filepath"
	"testing"

	"ingest/internal/engine/sqlb"
	"ingest/internal/lake"
	"ingest/internal/testkit"
)

// Each batch changes the keys numbered 3, 500 and 999 of a thousand, the second of them with an event that comes late.
func TestASearchFindsEveryKey(t *testing.T) {
	defer func(rows int64) { worthSifting = rows }(worthSifting)
	worthSifting = 0
	for _, key := range []string{
		"n - 500", "n / 7", "(n / 7)::FLOAT", "if(n = 500, 'NaN'::DOUBLE, n)", "(n / 7)::DECIMAL(30, 9)", "repeat('é', 40) || n",
		"encode(n::VARCHAR)", "TIMESTAMPTZ '2026-01-01' + to_microseconds(n)", "DATE '9999-01-01' + n::INTEGER", "{a: n}",
	} {
		f := newFixture(t)
		f.sync(history(), sqlb.F("SELECT $1 AS id, 'a' AS v, 10 AS seq FROM range(1000) t(n)", sqlb.Checked(key)))
		f.sync(history(), sqlb.F("SELECT $1 AS id, 'b' AS v, seq FROM (VALUES (3::BIGINT, 20), (500, 5), (999, 20)) t(n, seq)",
			sqlb.Checked(key)))
		got := f.lines(sqlb.F("SELECT count(*), count(__END_AT), sum(__END_AT) FROM ($1)", must(f.target().Query(t.Context(), f.s))))
		if got[0] != "1003|3|50" {
			t.Errorf("with the key %s: versions, closed ones and their ends are %s", key, got[0])
		}
	}
}

func TestAKeyIsFoundInItsPartition(t *testing.T) {
	for _, key := range []string{"TIMESTAMPTZ '2026-01-01 10:00:00.000999'", "0.1::FLOAT", "DATE '2026-01-01'"} {
		f := newFixture(t)
		f.partitionBy = []string{"id"}
		for seq := range 2 {
			f.sync(Spec{Keys: []string{"id"}, SequenceBy: []string{"seq"}},
				sqlb.F("SELECT $1 AS id, 'a' AS v, $2 AS seq", sqlb.Checked(key), sqlb.Int(seq)))
		}
		if rows := f.rows(); len(rows) != 1 {
			t.Errorf("with the key %s: %q", key, rows)
		}
	}
}

// delta-rs merges open and closed versions into one file, whose statistics it writes in its own way.
func TestHistoryGoesOnAfterAnotherToolCompactsIt(t *testing.T) {
	const script = `
import os, sys, deltalake
deltalake.DeltaTable(sys.argv[1]).optimize.compact()
os._exit(0)`
	python, f := testkit.Python(t), newFixture(t)
	events := func(values string) sqlb.SQL {
		return sqlb.F("SELECT TIMESTAMPTZ '2026-01-01' + to_microseconds(n) AS id, v, seq FROM (VALUES $1) t(n, v, seq)", sqlb.Checked(values))
	}
	f.sync(history(), events("(1, 'a', 10), (1, 'D', 20), (2, 'a', 10), (2, 'b', 20), (3, 'a', 10)"))
	if out, err := exec.CommandContext(t.Context(), python, "-c", script, filepath.Join(f.dir, "silver", "t")).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	f.head = must(f.lake.Open(t.Context(), lake.Name{Layer: lake.Silver, Table: "t"}))
	f.tx = f.head.Begin()
	if files := f.target().Files(); len(files) != 1 {
		t.Fatalf("delta-rs left %v", paths(files))
	}
	f.sync(history(), events("(1, 'c', 30), (2, 'c', 15), (3, 'c', 30)"))
	const at = "2026-01-01 00:00:00.00000"
	f.want(at+"1+00|a|10|20", at+"1+00|c|30|", at+"2+00|a|10|15", at+"2+00|b|20|", at+"2+00|c|15|20", at+"3+00|a|10|30", at+"3+00|c|30|")
}
