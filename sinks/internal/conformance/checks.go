package conformance

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strconv"
	"strings"

	"ingest/internal/connector/delivery"
	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/sinks"
)

func counting(n int) (rows []string) {
	for i := range n {
		rows = append(rows, strconv.Itoa(i))
	}
	return rows
}

func appends(t *Trial) {
	t.Deliver(t.Batch("SELECT 0::BIGINT AS id WHERE FALSE"))
	t.Has("id")
	t.Deliver(t.Batch("SELECT range AS id FROM range(3000)"), t.Batch("SELECT range AS id FROM range(3000, 5000)"))
	t.Has("id", counting(5000)...)
	for i, record := range t.Read() {
		if !t.Connector.Table && record.Values["id"] != strconv.Itoa(i) {
			t.Fatalf("row %d is %v", i, record)
		}
	}
	t.Deliver(t.Batch("SELECT 7::BIGINT AS id FROM range(2)"))
	t.Has("id", append(counting(5000), "7", "7")...)
}

func takesOnce(t *Trial) {
	first, second := t.Batch("SELECT range AS id FROM range(2)"), t.Batch("SELECT range AS id FROM range(2, 4)")
	t.Deliver(first, first, second, second)
	t.Has("id", counting(4)...)
}

// values are SQL expressions, and how sinks.Row formats them.
var values = [][2]string{
	{"TRUE", "true"},
	{"(-128)::TINYINT", "-128"},
	{"9223372036854775807", "9223372036854775807"},
	{"'12345678901234567890123456789012345678'::DECIMAL(38,0)", "12345678901234567890123456789012345678"},
	{"'-1234567890123456789.0123456789'::DECIMAL(38,10)", "-1234567890123456789.0123456789"},
	{"19.99::DECIMAL(12,2)", "19.99"},
	{"(-0.05)::DECIMAL(2,2)", "-0.05"},
	{"0.1::DOUBLE + 0.2::DOUBLE", "0.30000000000000004"},
	{"1.5e300", "1.5e+300"},
	{"1.1::FLOAT", "1.1"},
	{"'nan'::DOUBLE", "NaN"},
	{"'-inf'::DOUBLE", "-Infinity"},
	{"'007'", "007"},
	{"''", ""},
	{`'\.'`, `\.`},
	{`E' a,"b"\r\n\t\\ ''é😀' || chr(1)`, " a,\"b\"\r\n\t\\ 'é😀\x01"},
	{`'\x00\xFF,'::BLOB`, "AP8s"},
	{"DATE '0001-02-03'", "0001-02-03"},
	{"TIMESTAMPTZ '2026-03-01 12:00:00.000123+02'", "2026-03-01T10:00:00.000123Z"},
	{"TIMESTAMP '1969-12-31 23:59:59'", "1969-12-31T23:59:59Z"},
	{"[9007199254740993, NULL]", "[9007199254740993,null]"},
	{"[]::VARCHAR[]", "[]"},
	{"MAP {1: ['x'], 2: NULL}", `{"1":["x"],"2":null}`},
	{
		`{'a"': '1234567890123456789.01'::DECIMAL(21,2), 'at': TIMESTAMPTZ '2026-03-01 12:00:00+00', ` +
			`l: [{s: 'q"', f: 'inf'::DOUBLE, b: 'a'::BLOB}, NULL]}`,
		`{"a\"":1234567890123456789.01,"at":"2026-03-01T12:00:00Z","l":[{"s":"q\"","f":"Infinity","b":"YQ=="},null]}`,
	},
}

func keepsValues(t *Trial) {
	selected := []string{"range AS id"}
	for i, value := range values {
		selected = append(selected, fmt.Sprintf("CASE WHEN range = 0 THEN %s END AS c%d", value[0], i))
	}
	batch := t.Batch("SELECT " + strings.Join(selected, ", ") + " FROM range(2)")
	t.Deliver(batch)
	t.Has("id", "0", "1")
	columns, err := delivery.Schema(batch.Columns)
	t.Must(err)
	for _, record := range t.Read() {
		for i, value := range values {
			got, valid := record.Values[fmt.Sprint("c", i)]
			if wantValid := record.Values["id"] == "0"; valid != wantValid || valid && !t.same(columns[i+1].Type, value[1], got) {
				t.Errorf("row %s: %s arrived as %q (NULL: %t), want %q", record.Values["id"], value[0], got, !valid, value[1])
			}
		}
	}
}

func (t *Trial) same(of schema.Type, sent, read string) bool {
	parse := func(text string) (tree any) {
		decoder := json.NewDecoder(strings.NewReader(text))
		decoder.UseNumber()
		t.Must(decoder.Decode(&tree))
		return tree
	}
	return sent == read || of.IsNested() && reflect.DeepEqual(parse(sent), parse(read)) || t.Same != nil && t.Same(of, sent, read)
}

func keepsNames(t *Trial) {
	query := `SELECT 1 AS id, '%s' AS "select", 'x' AS "a""b'--%%s$1?", 'y' AS "Ünï.c", FALSE`
	t.Deliver(t.Changes(fmt.Sprintf(query, "old"), "id"), t.Changes(fmt.Sprintf(query, "new"), "id"))
	t.hasByKey(`select a"b'--%s$1? Ünï.c`, "new x y")
}

func appliesChanges(t *Trial) {
	changes := func(rows string) sinks.Batch { return t.Changes("FROM (VALUES "+rows+") AS v(id, v, gone)", "id") }
	t.Deliver(changes("(1, 'a', FALSE), (2, 'b', FALSE), (3, 'c', FALSE)"), changes("(4, 'd', FALSE)"))
	update := changes("(2, 'B', FALSE), (1, 'a', TRUE), (9, 'never sent', TRUE), (5, NULL, FALSE)")
	t.Deliver(update, update)
	t.hasByKey("id v", "2 B", "3 c", "4 d", "5 -")
	t.Deliver(changes("(1, 'back', FALSE), (4, 'd', TRUE)"))
	t.hasByKey("id v", "1 back", "2 B", "3 c", "5 -")
	if !t.Connector.Table {
		return
	}
	t.Deliver(changes("(NULL::INT, 'n', FALSE)"), changes("(NULL::INT, 'N', FALSE), (3, 'c', TRUE)"))
	t.hasByKey("id v", "1 back", "2 B", "5 -", "- N")
	t.Deliver(changes("(NULL::INT, 'N', TRUE)"))
	t.hasByKey("id v", "1 back", "2 B", "5 -")
}

func followsColumns(t *Trial) {
	t.Deliver(
		t.Changes("SELECT 1::BIGINT AS id, 5::BIGINT AS n, NULL AS untyped, {a: 1} AS s, FALSE", "id"),
		t.Changes("SELECT 2::BIGINT AS id, 2.5::DOUBLE AS n, 7 AS untyped, {a: 2, b: 3} AS s, 'x' AS added, FALSE", "id"),
		t.Changes("SELECT 12345678901234567890123::DECIMAL(38,0) AS id, 1234567890123456789.01::DECIMAL(38,2) AS n, FALSE", "id"),
		t.Changes("SELECT 1::DECIMAL(38,0) AS id, 6::DECIMAL(38,2) AS n, FALSE", "id"),
	)
	t.hasByKey("id n untyped added", "1 6 - -", "2 2.5 7 x", "12345678901234567890123 1234567890123456789.01 - -")
}

func restarts(t *Trial) {
	t.Deliver(t.Batch("SELECT range AS id FROM range(3)"))
	t.Batch("SELECT 1") // never arrives
	restart := t.Batch("SELECT 'a' AS id")
	restart.Restart = true
	t.Deliver(restart, restart, t.Batch("SELECT 'b' AS id"))
	if t.AtLeastOnce {
		t.Has("id", "0", "1", "2", "a", "b")
		return
	}
	t.Has("id", "a", "b")
	empty := t.Batch("SELECT 'a' AS id WHERE FALSE")
	empty.Restart = true
	t.Deliver(empty)
	t.Has("id")
}

func failsWhole(t *Trial) {
	t.Deliver(t.Batch("SELECT 0::BIGINT AS id"))
	batch := t.Batch("SELECT range AS id FROM range(1, 20000)")
	broken, rows := batch, batch.Rows.(delivery.Rows)
	rows.Query = sqlb.F("SELECT * REPLACE (if(id = 19000, error('cut off'), id) AS id) FROM ($1)", rows.Query)
	broken.Rows = rows
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	if err := t.Try(broken); err == nil || !strings.Contains(err.Error(), "cut off") {
		t.Fatalf("with rows that fail: %v", err)
	}
	if err := t.try(cancelled, batch); !errors.Is(err, context.Canceled) {
		t.Fatalf("when cancelled: %v", err)
	}
	if !t.AtLeastOnce {
		t.Has("id", "0")
	}
	t.Deliver(batch)
	t.Has("id", counting(20000)...)
}

func reportsUnusable(t *Trial) {
	batch, usable := t.Batch("SELECT 1 AS id"), t.Config
	t.Config.URL, t.Config.Options = t.Unusable.URL, t.Unusable.Options
	if err := t.Try(batch); err == nil || strings.Contains(err.Error(), "s3cret") {
		t.Fatalf("got %v", err)
	}
	t.Config = usable
	t.Deliver(batch)
	t.Has("id", "1")
}

func deletesEqualRows(t *Trial) {
	if !t.Connector.Table {
		return
	}
	changes := func(rows string) sinks.Batch {
		return t.Changes("SELECT id, v::VARCHAR AS v, [id] AS l, id / 3 AS f, gone FROM (VALUES " + rows + ") AS v(id, v, gone)")
	}
	t.Deliver(changes("(1, 'a', FALSE), (1, 'a', FALSE), (2, NULL, FALSE), (2, 'b', FALSE)"), changes("(1, 'a', FALSE)"))
	t.Deliver(changes("(1, 'a', TRUE), (1, 'a', TRUE), (2, NULL, TRUE), (3, 'c', FALSE)"))
	t.Has("id v", "1 a", "2 b", "3 c")
	if t.Warnings != nil {
		t.Error(t.Warnings)
	}
}

func refusesOutOfTurn(t *Trial) {
	first, second, third := t.Batch("SELECT 1 AS id"), t.Batch("SELECT 2 AS id"), t.Batch("SELECT 3 AS id")
	if t.AtLeastOnce {
		return
	}
	if t.Connector.Table {
		t.Refuses(second, "none of what this sink sent")
	}
	t.Deliver(first)
	if t.Connector.Table {
		t.Refuses(third, "restored from a backup")
	}
	first.ID = "another"
	t.Refuses(first, "--full-refresh out")
	t.Has("id", "1")
}

func sparesOthers(t *Trial) {
	other := NewTrial(t.T, t.Fixture)
	other.Config.Identity = "another2"
	t.Deliver(t.Batch("SELECT 1 AS id, 'a' AS v"))
	other.Deliver(other.Batch("SELECT 2 AS id, 'b' AS v"))
	if t.Connector.Table {
		keyless := t.Batch("SELECT 1 AS id, 'A' AS v")
		keyless.Restart = true
		t.Refuses(keyless, "options.keys")
	}
	restart := t.Changes("SELECT 1 AS id, 'A' AS v, FALSE", "id")
	restart.Restart = true
	t.Deliver(restart)
	t.hasByKey("id v", "1 A", "2 b")
}
