package debezium

import (
	"encoding/json"
	"fmt"
	"math/big"
	"regexp"
	"slices"
	"strings"
	"testing"

	"ingest/internal/decode/jsontext"
	"ingest/internal/engine/schema"
	"ingest/internal/testkit"
)

// learn makes the first pass over a batch, and stores the history as a stream does.
func learn(t *testing.T, options Options, stored *Stored, events []string) (next History) {
	sink := NewSink(new(testkit.RecordLines), options)
	for _, event := range events {
		value, _ := new(jsontext.Parser).Parse(event)
		if err := sink.Record(value); err != nil {
			t.Fatal(err)
		}
	}
	learned, _ := options.History.Learn(stored, []*Sink{sink})
	text, err := json.Marshal(learned)
	if err != nil || json.Unmarshal(text, &next) != nil {
		t.Fatal(err)
	}
	return next
}

func sequenceOf(t *testing.T, history History, event string) *big.Int {
	text := regexp.MustCompile(`sequence:(\d{1,38})\b`).FindStringSubmatch(read(t, Options{History: history}, event))[1]
	number, _ := new(big.Int).SetString(text, 10)
	return number
}

func binlog(op string, server, file, pos, second int) string {
	const event = `{"op":%q,"after":{},"source":{"server_id":%d,"file":"bin.%06d","pos":%d,"row":0,"ts_ms":%d}}`
	return fmt.Sprintf(event, op, server, file, pos, 1700000000000+1000*second)
}

func wal(op string, lastCommit, lsn, second int) string {
	sequence := strings.Replace(fmt.Sprintf(`["%d","%d"]`, lastCommit, lsn), `"0"`, "null", 1)
	return fmt.Sprintf(`{"op":%q,"after":{},"source":{"lsn":%d,"sequence":%q,"ts_ms":%d}}`, op, lsn, sequence, 1700000000000+1000*second)
}

func TestEventsAreOrderedAsTheyWereCommitted(t *testing.T) {
	const far = 1 << 32
	for name, c := range map[string]struct {
		events []string
		// unmoved is set if every event must keep the number that it has by itself.
		unmoved bool
	}{
		"failover and back": {events: []string{
			binlog("r", 0, 412, 4, 0), binlog("u", 1, 412, 900, 5), binlog("u", 2, 7, 400, 100), binlog("u", 2, 8, 4, 101),
			binlog("u", 1, 413, 4, 200), binlog("u", 3, 413, 2, 300), binlog("u", 3, 413, 3, 300),
		}},
		"failover within a second":        {events: []string{binlog("u", 1, 9, 900, 0), binlog("u", 2, 8, 400, 0), binlog("u", 2, 8, 500, 1)}},
		"failover after a snapshot":       {events: []string{binlog("r", 0, 9, 900, 0), binlog("u", 2, 8, 400, 9)}},
		"the old server's in the new log": {events: []string{binlog("u", 1, 9, 900, 0), binlog("u", 1, 3, 400, 1), binlog("u", 2, 3, 500, 9)}},
		"snapshot of the new server": {events: []string{
			binlog("r", 0, 9, 4, 0), binlog("u", 1, 9, 900, 1), binlog("r", 0, 3, 400, 60), binlog("u", 2, 3, 500, 70),
		}},
		"reset": {events: []string{binlog("u", 1, 1, 900, 0), binlog("u", 1, 1, 400, 4000)}},
		"long statement": {unmoved: true, events: []string{
			binlog("u", 1, 7, 100, 0), binlog("u", 1, 7, 200, 20), binlog("u", 1, 8, 100, 30), binlog("u", 1, 10, 4, 10),
		}},
		"long snapshot": {unmoved: true, events: []string{
			binlog("r", 0, 7, 100, 9000), binlog("u", 1, 9, 200, 20), binlog("u", 1, 9, 300, 9100),
		}},

		"open at the snapshot": {events: []string{
			wal("r", 0, 5000, 10), wal("u", 0, 4700, 9), wal("u", 0, 4760, 9), wal("u", 5100, 4800, 11), wal("u", 5100, 5000, 11),
			wal("u", 5100, 5024, 11),
		}},
		"open at a second snapshot": {events: []string{
			wal("r", 0, 100, 0), wal("u", 0, 200, 1), wal("u", 300, 400, 2), wal("r", 0, 5000, 10), wal("u", 0, 4800, 11),
		}},
		"before a second snapshot": {unmoved: true, events: []string{
			wal("r", 0, 100, 0), wal("u", 0, 200, 1), wal("u", 300, 250, 2), wal("r", 0, 5000, 10),
		}},
		"new cluster": {events: []string{
			wal("r", 0, far, 0), wal("u", far+8, far+16, 1), wal("r", 0, 5000, 90), wal("u", 0, 4800, 91), wal("u", 5100, 5200, 92),
		}},
	} {
		for size := 1; size <= len(c.events); size++ {
			var history History
			var numbers []*big.Int
			for batch := range slices.Chunk(c.events, size) {
				reversed := slices.Clone(batch)
				slices.Reverse(reversed)
				history = learn(t, Options{History: history}, nil, reversed)
				for _, event := range batch {
					numbers = append(numbers, sequenceOf(t, history, event))
				}
			}
			for i, event := range c.events {
				again, alone := sequenceOf(t, history, event), sequenceOf(t, History{}, event)
				if i > 0 && numbers[i].Cmp(numbers[i-1]) <= 0 || again.Cmp(numbers[i]) != 0 || (c.unmoved || i == 0) && alone.Cmp(again) != 0 {
					t.Errorf("%s, in batches of %d: got %v; when repeated, event %d gets %v", name, size, numbers, i, again)
				}
			}
		}
	}
}

func TestEventsThatWereStoredWithoutAHistoryComeFirst(t *testing.T) {
	for _, events := range [][2]string{
		{binlog("u", 1, 8, 900, 0), binlog("u", 2, 7, 400, 100)}, {wal("r", 0, 5000, 0), wal("u", 5000, 4800, 1)},
	} {
		old := sequenceOf(t, History{}, events[0])
		stored := Stored{old.String(), old.String(), 1700000000000, 1700000000000}
		history := learn(t, Options{}, &stored, events[1:])
		if again, later := sequenceOf(t, history, events[0]), sequenceOf(t, history, events[1]); again.Cmp(old) != 0 || later.Cmp(old) <= 0 {
			t.Errorf("after %v was stored, it gets %v and a later event %v", old, again, later)
		}
	}
}

func TestADecimalThatIsAlsoBase64GoesByItsColumn(t *testing.T) {
	event := func(price string) string { return `{"op":"c","after":{"price":"` + price + `"}}` }
	for _, c := range []struct{ others, handling, value, want string }{
		{"B88=", "", "1234", "price:-26588.24"},
		{"19.99", "", "1234", `price:"1234"`},
		{"", "precise", "+123", "price:-3036.89"},
		{"B88=", "string", "1234", `price:"1234"`},
		{"", "", "1234", "options.decimal_handling"},
		{"B88= 19.99", "", "1e10", "options.decimal_handling"},
		{"", "", "12345678", `price:"12345678"`}, // as base64 it has too many digits
	} {
		options := Options{Hints: map[string]schema.Type{"price": schema.DecimalOf(10, 2)}, DecimalHandling: c.handling}
		var others []string
		for other := range strings.FieldsSeq(c.others) {
			others = append(others, event(other))
		}
		options.History = learn(t, options, nil, others)
		if got := read(t, options, event(c.value)); !strings.Contains(got, c.want) {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}
