package ops_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"

	"ingest/generic"
	"ingest/internal/ops"
	"ingest/internal/ops/access"
	"ingest/internal/testkit"
)

// change is an event. N numbers it, from 0 in the order of arrival.
type change struct {
	N, ID, Seq, Token, Value int
	Op                       string
}

// verdict is a fate, its sequence, and the N of the other record or -1.
type verdict struct {
	fate, sequence string
	other          int
}

// modelFates says what becomes of each event, one event at a time.
func modelFates(changes []change) []verdict {
	fates, firsts := make([]verdict, len(changes)), map[int]int{}
	var applied []change
	for n, c := range changes {
		first, isSeen := firsts[c.Token]
		switch {
		case c.Value == 0:
			fates[n] = verdict{"filtered", "", -1}
		case c.Op == "U" && c.Value == 1:
			fates[n] = verdict{"dropped", "", -1}
		case c.Op == "U" && c.Value == 2:
			fates[n] = verdict{"quarantined", "", -1}
		case isSeen:
			fates[n] = verdict{"duplicate", "", first}
		default:
			firsts[c.Token], applied = n, append(applied, c)
		}
	}
	// A truncate comes before the events of its own sequence. Of those, the last to arrive counts.
	slices.SortFunc(applied, func(a, b change) int { return cmp.Or(a.Seq-b.Seq, b.N-a.N) })
	for _, c := range applied {
		i := slices.IndexFunc(applied, func(o change) bool { return o.ID == c.ID && o.Seq == c.Seq && o.Op != "T" && o.N > c.N })
		if i < 0 {
			i = slices.IndexFunc(applied, func(o change) bool { return o.Seq > c.Seq && o.Op == "T" })
			j := slices.IndexFunc(applied, func(o change) bool { return o.Seq > c.Seq && o.Op != "T" && o.ID == c.ID })
			if j >= 0 && (i < 0 || applied[j].Seq < applied[i].Seq) {
				i = j
			}
		}
		fates[c.N] = endedBy(c, applied, i)
	}
	return fates
}

func endedBy(c change, applied []change, i int) verdict {
	if c.Op == "T" || c.Op == "D" && (i < 0 || applied[i].Seq != c.Seq) {
		return verdict{"deleted", strconv.Itoa(c.Seq), -1}
	}
	if i < 0 {
		return verdict{"present", "", -1}
	}
	next := applied[i]
	if next.Op == "T" {
		next.N = -1
	}
	return verdict{map[string]string{"U": "superseded", "D": "deleted", "T": "deleted"}[next.Op], strconv.Itoa(next.Seq), next.N}
}

func TestWhyAgreesWithAModelOfCDC(t *testing.T) {
	random, dir := testkit.Random(t), t.TempDir()
	must(0, os.Mkdir(filepath.Join(dir, "in"), 0o700))
	w := syncedWorkspace(t, dir, map[string]string{"metadata.yaml": fmt.Sprintf(`
streams:
  - {name: t, source: in, format: json, options: {min_age: 0s}, cdc_keys: [ID], sequence_by: [Seq], dedupe_keys: [Token], scd_type: %d,
     apply_as_deletes: Op = 'D', apply_as_truncates: Op = 'T', filter: Value <> 0,
     expectations: [{name: a, expr: Value <> 1, action: drop}, {name: b, expr: Value <> 2, action: quarantine}]}
`, 1+random.IntN(2))})
	var changes []change
	for batch := range 3 {
		var file []byte
		for range 30 {
			c := change{len(changes), random.IntN(12), random.IntN(15), random.IntN(300), random.IntN(12), "U"}
			if roll := random.IntN(40); roll < 8 {
				c.Op = map[bool]string{true: "T", false: "D"}[roll == 0]
			}
			changes, file = append(changes, c), append(append(file, must(json.Marshal(c))...), '\n')
		}
		must(0, os.WriteFile(filepath.Join(dir, "in", fmt.Sprint(batch, ".json")), file, 0o600))
		must(w.Sync(t.Context(), generic.SyncOptions{}))
	}
	env, want := must(w.Current(t.Context())), modelFates(changes)
	numberOf := func(text string) int {
		var c change
		must(0, json.Unmarshal([]byte(text), &c))
		return c.N
	}
	// A third of the records, so that most of the others must be found by their keys.
	answer := must(ops.Why(t.Context(), env, access.Everything(env.Graph), ops.Question{Table: "t", Where: "N % 3 = 1", Limit: 100}))
	if len(answer.Records) != len(changes)/3 {
		t.Fatalf("%d records, want %d: %+v", len(answer.Records), len(changes)/3, answer)
	}
	for _, fate := range answer.Records {
		got := verdict{fate.Fate, fate.Sequence, -1}
		if fate.Other != nil {
			got.other = numberOf(fate.Other.Text)
		}
		if n := numberOf(fate.Text); got != want[n] {
			t.Errorf("%s: %v (%s), want %v", fate.Text, got, fate.Detail, want[n])
		}
	}
}
