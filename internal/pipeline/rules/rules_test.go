package rules

import (
	"errors"
	"strings"
	"testing"

	"ingest/internal/engine/duck"
	"ingest/internal/engine/sqlb"
	"ingest/internal/engine/sqlparse"
	"ingest/internal/lake"
	"ingest/internal/pipeline/cdc"
)

var (
	database = duck.New(duck.Config{})
	parser   = sqlparse.New(database)
	orders   = sqlb.F("FROM (VALUES (1, '10'), (2, '-5'), (3, 'x'), (NULL, '7'), (5, NULL)) AS t(id, amount)")
)

// judged is a verdict on orders, with its rows as text.
type judged struct {
	*Verdict
	passed, rejected string
}

func judgeOrders(t *testing.T, spec Spec, merge cdc.Spec) (judged, error) {
	t.Helper()
	session := database.Session()
	defer session.Close()
	columns, err := session.Describe(t.Context(), orders)
	if err != nil {
		t.Fatal(err)
	}
	set, err := Parse(t.Context(), parser, sqlb.DuckDB, spec, merge)
	if err != nil {
		return judged{}, err
	}
	verdict, err := set.Judge(t.Context(), session, Input{Name: "orders", Rows: orders, Columns: columns})
	if err != nil {
		return judged{}, err
	}
	show := func(query, values sqlb.SQL) string {
		rows, err := session.Rows(t.Context(), sqlb.Select(query, sqlb.F("string_agg(concat_ws(',', $1), ' ' ORDER BY id)", values)))
		if err != nil {
			t.Fatal(err)
		}
		return rows[0][0].String
	}
	reasons := sqlb.F("id, array_to_string(_failed_rules, '+')")
	return judged{verdict, show(verdict.Passed, sqlb.F("*COLUMNS(*)")), show(verdict.Rejected, reasons)}, verdict.Failure
}

func expect(expectations ...Expectation) Spec { return Spec{Expectations: expectations} }

func TestWhatBecomesOfEachRow(t *testing.T) {
	const positive = "TRY_CAST(amount AS INT) > 0"
	for name, c := range map[string]struct {
		spec             Spec
		merge            cdc.Spec
		passed, rejected string
		counts           lake.Counts
	}{
		"a filter that is NULL does not hold": {
			spec: Spec{Filter: "id < 3"}, passed: "1,10 2,-5", counts: lake.Counts{Written: 2, Filtered: 3},
		},
		"columns come after the filter, and may use earlier ones": {
			spec:   Spec{Filter: "amount <> 'x' AND id > 0", Columns: []string{"id", "amount::INT AS n", "n * 2 AS twice"}},
			passed: "1,10,20 2,-5,-10", counts: lake.Counts{Written: 2, Filtered: 3},
		},
		"a value that cannot be computed costs only its row": {
			spec:   Spec{Columns: []string{"* REPLACE (amount::INT AS amount)"}},
			passed: "1,10 2,-5 5 7", rejected: "3,expression_error", counts: lake.Counts{Written: 4, Quarantined: 1},
		},
		"a rule warns by default": {
			spec: expect(Expectation{"positive", positive, ""}), passed: "1,10 2,-5 3,x 5 7", counts: lake.Counts{Written: 5},
		},
		"NULL fails a rule": {
			spec: expect(Expectation{"positive", positive, Drop}), passed: "1,10 7", counts: lake.Counts{Written: 2, Dropped: 3},
		},
		"quarantine wins over drop, and lists both": {
			spec:   expect(Expectation{"positive", positive, Drop}, Expectation{"low", "id IS DISTINCT FROM 2", Quarantine}),
			passed: "1,10 7", rejected: "2,positive+low", counts: lake.Counts{Written: 2, Dropped: 2, Quarantined: 1},
		},
		"an event needs a key, and a delete meets no rule": {
			spec: expect(Expectation{"positive", positive, Drop}), merge: cdc.Spec{Keys: []string{"id"}, ApplyAsDeletes: "amount = 'x'"},
			passed: "1,10,upsert 3,x,delete", rejected: "null_key", counts: lake.Counts{Written: 2, Dropped: 2, Quarantined: 1},
		},
		"an event needs its sequence": {
			spec: Spec{Filter: "id > 2"}, merge: cdc.Spec{Keys: []string{"id"}, SequenceBy: []string{"amount"}},
			passed: "3,x,upsert", rejected: "5,null_sequence", counts: lake.Counts{Written: 1, Filtered: 3, Quarantined: 1},
		},
	} {
		got, err := judgeOrders(t, c.spec, c.merge)
		c.counts.Read = 5
		if err != nil {
			t.Errorf("%s: %v", name, err)
		} else if got.passed != c.passed || got.rejected != c.rejected || got.Counts != c.counts {
			t.Errorf("%s: passed %q, rejected %q, %+v", name, got.passed, got.rejected, got.Counts)
		}
	}
}

func TestAnErrorNamesItsField(t *testing.T) {
	for _, c := range []struct {
		spec        Spec
		merge       cdc.Spec
		field, says string
	}{
		{spec: Spec{Filter: "id >"}, field: "filter", says: "filter (id >)"},
		{spec: Spec{Filter: "amont > 0"}, field: "filter", says: `there is no column "amont"; did you mean "amount"?`},
		{spec: Spec{Filter: "o.id > 0"}, field: "filter", says: `a name that starts with "o." is no column`},
		{spec: Spec{Columns: []string{"id", "* EXCLUDE (price)"}}, field: "columns.1", says: `there is no column "price"`},
		{spec: Spec{Columns: []string{"*", "1 AS id"}}, field: "columns", says: `gives "id" twice`},
		{spec: expect(Expectation{"small", "id IS DISTINCT FROM 3", Fail}), field: "expectations.0.expr", says: `such as {"id":3,"amount":"x"}`},
		{merge: cdc.Spec{DedupeKeys: []string{"idd"}}, field: "dedupe_keys", says: `did you mean "id"?`},
	} {
		_, err := judgeOrders(t, c.spec, c.merge)
		placed, ok := errors.AsType[Error](err)
		if !ok || placed.Field != c.field || !strings.Contains(err.Error(), c.says) {
			t.Errorf("got %v at %q, want %s at %s", err, placed.Field, c.says, c.field)
		}
	}
}

func TestMaxRejectedIsAShareOfWhatWasRead(t *testing.T) {
	counts := lake.Counts{Read: 10, Filtered: 5, Dropped: 1, Quarantined: 1}
	for limit, refused := range map[*float64]bool{nil: false, new(0.2): false, new(0.19): true, new(0.0): true} {
		if err := (Spec{MaxRejected: limit}).CheckShare(counts); (err != nil) != refused {
			t.Errorf("got %v, want refused to be %v", err, refused)
		}
	}
}
