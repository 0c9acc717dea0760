package generic_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"ingest/generic"
	"ingest/internal/engine/sqlb"
)

// streamed has rows' fields, each with the query whose rows its table must hold in the end.
var streamed = []struct{ fields, want string }{
	{
		`sql: "SELECT k, count(*) AS c, sum(n) AS s, max(n) AS top FROM silver.e GROUP BY k"`,
		"SELECT k, count(*), sum(n), max(n) FROM silver.e GROUP BY k",
	},
	{`sql: "SELECT count(DISTINCT n) AS c, median(n) AS m FROM big"`, "SELECT count(DISTINCT n), median(n) FROM silver.e WHERE n > 2"},
	{`sql: "SELECT DISTINCT k, n % 2 AS odd FROM silver.e"`, "SELECT DISTINCT k, n % 2 FROM silver.e"},
	{`sql: "SELECT * FROM counts ORDER BY c DESC, k LIMIT 2"`, "SELECT k, count(*) AS c FROM silver.e GROUP BY k ORDER BY c DESC, k LIMIT 2"},
	{
		`sql: "FROM counts", filter: "e.c % 2 = 0", columns: [upper(k) AS name, c * 2 AS twice], ` +
			`expectations: [{name: few, expr: twice < 20, action: quarantine}]`,
		"SELECT upper(k), count(*) * 2 FROM silver.e GROUP BY k HAVING count(*) % 2 = 0 AND count(*) < 10",
	},
	{
		`sql: "SELECT id, i FROM big JOIN range(5) r(i) ON i < n UNION ALL SELECT id, n FROM silver.e"`,
		"SELECT id, i FROM silver.e JOIN range(5) r(i) ON i < n WHERE n > 2 UNION ALL SELECT id, n FROM silver.e",
	},
}

func TestAStreamingTableDoesNotDependOnTheCuts(t *testing.T) {
	metadata := `streams:
  - {name: e, source: landing, schema: {id: BIGINT, k: VARCHAR, n: BIGINT}}
  - {name: big, template: view, sql: "FROM silver.e WHERE n > 2"}
  - {name: counts, template: view, sql: "SELECT k, count(*) AS c FROM silver.e GROUP BY k"}
`
	for i, table := range streamed {
		metadata += fmt.Sprintf("  - {name: t%d, template: streaming_table, source: silver.e, %s}\n", i, table.fields)
	}
	for seed := range uint64(2) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			dir, random := t.TempDir(), rand.New(rand.NewPCG(seed, 13))
			save := func(name, text string) {
				path := filepath.Join(dir, name)
				if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
					t.Fatal(err)
				}
				if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
					t.Fatal(err)
				}
			}
			save("metadata.yaml", metadata)
			w, err := generic.Open(generic.Config{Dir: dir})
			if err != nil {
				t.Fatal(err)
			}
			defer w.Close()
			for batch := range 4 {
				rows := []string{"id,k,n"}
				for i := range 1 + random.IntN(15) {
					rows = append(rows, fmt.Sprintf("%d,%s,%d", batch*100+i, []string{"a", "b", "c", ""}[random.IntN(4)], random.IntN(7)))
				}
				save(fmt.Sprintf("landing/%d.csv", batch), strings.Join(rows, "\n")+"\n")
				result, err := w.Sync(t.Context(), generic.SyncOptions{})
				if err != nil || result.Status != generic.OK {
					t.Fatalf("%v: %+v", err, result)
				}
				for i, table := range streamed {
					got, want := sortedRows(t, w, fmt.Sprintf("FROM silver.t%d", i)), sortedRows(t, w, table.want)
					if got != want {
						t.Fatalf("after batch %d, %s:\n got %s\nwant %s", batch, table.fields, got, want)
					}
				}
			}
		})
	}
}

func sortedRows(t *testing.T, w *generic.Workspace, text string) string {
	t.Helper()
	ctx := t.Context()
	env, _, err := w.Preview(ctx)
	if err != nil {
		t.Fatal(err)
	}
	session := env.LocalSession()
	defer session.Close()
	query, err := env.Parser.Query(ctx, "FROM ("+text+") ORDER BY ALL", sqlb.DuckDB)
	if err != nil {
		t.Fatal(err)
	}
	bound, err := query.Bind(env.Resolver(ctx, session))
	if err != nil {
		t.Fatal(err)
	}
	rows, err := session.Rows(ctx, bound)
	if err != nil {
		t.Fatal(err)
	}
	return fmt.Sprint(rows)
}
