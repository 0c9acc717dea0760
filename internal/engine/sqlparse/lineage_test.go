package sqlparse

import (
	"strings"
	"testing"

	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
)

func known(table string) schema.Schema {
	columns, _ := schema.Parse(map[string]string{
		"silver.o": "struct(id int, who text, n int)", "silver.p": "struct(who text, name text)", "v": "struct(x int)",
		"silver.d": "struct(a struct(b struct(c int, e int), f int), items struct(sku text, price struct(net int), tags text[])[], j text)",
	}[table])
	return columns.Fields
}

var givenRow = Stored("", schema.Schema{{Name: "a"}, {Name: "b"}})

func showLineage(outputs []Output) string {
	var columns []string
	for _, output := range outputs {
		var from []string
		for _, origin := range output.From {
			from = append(from, strings.TrimPrefix(origin.Table, "silver.")+"."+origin.Column)
		}
		columns = append(columns, output.Name+"="+strings.Join(from, "+"))
	}
	return strings.Join(columns, " ")
}

func TestQueryLineage(t *testing.T) {
	for text, want := range map[string]string{
		"SELECT name, sum(n * id) AS total, count(*) FROM silver.o JOIN silver.p USING (who) GROUP BY ALL": "name=p.name total=o.id+o.n =",
		"FROM silver.o LEFT JOIN silver.p USING (who)":                                                     "id=o.id who=o.who n=o.n name=p.name",
		"SELECT * EXCLUDE (who) REPLACE (n + id AS n) RENAME (id AS k) FROM silver.o":                      "k=o.id n=o.id+o.n",
		"WITH c(a) AS (SELECT n FROM silver.o) SELECT a + 1 AS b, b * 2 AS c FROM c":                       "b=o.n c=o.n",
		"SELECT id FROM silver.o UNION ALL SELECT x FROM v EXCEPT SELECT who FROM silver.p":                "id=o.id+v.x",
		"SELECT id FROM silver.o UNION ALL BY NAME SELECT x, x AS id FROM v":                               "id=o.id+v.x x=v.x",
		"SELECT (SELECT max(name || n) FROM silver.p WHERE p.who = o.who) AS m FROM silver.o":              "m=o.n+p.name",
		"SELECT silver.o.n.member, rank() OVER (PARTITION BY who ORDER BY id) r FROM silver.o":             "member=o.n r=o.id+o.who",
		"SELECT item, q.name.upper() u, to_json(q) j FROM silver.p q, unnest(who) t(item)":                 "item=p.who u=p.name j=p.name+p.who",
		"SELECT max(COLUMNS('^(id|n)$')) FROM silver.o":                                                    "id=o.id n=o.n",
		"PIVOT silver.o ON who IN (1, 2) USING sum(n)":                                                     "id=o.id 1=o.n+o.who 2=o.n+o.who",

		"FROM silver.o UNPIVOT (val FOR kind IN (who, n))": "id=o.id kind=o.n+o.who val=o.n+o.who",

		"WITH RECURSIVE r(a, b) AS (SELECT id, n FROM silver.o UNION ALL SELECT b, b FROM r) FROM r": "a=o.id+o.n b=o.n",
		"SELECT a, u.b FROM silver.unbuilt u":                                                        "a=unbuilt.a b=unbuilt.b",
		"VALUES (1, 2)":                                                                              "col0= col1=",
	} {
		q, err := New(db()).Query(t.Context(), text, sqlb.DuckDB)
		if err != nil {
			t.Fatalf("%s: %v", text, err)
		}
		if got := showLineage(q.Lineage(known)); got != want {
			t.Errorf("%s\ngot  %s\nwant %s", text, got, want)
		}
	}
}

func TestItemLineage(t *testing.T) {
	for text, want := range map[string]string{
		"A + b AS c":                   "c=.a+.b",
		"* RENAME (a AS z)":            "z=.a b=.b",
		"a IN (SELECT x FROM v) AS ok": "ok=.a+v.x",
	} {
		item, err := New(db()).Item(t.Context(), text, sqlb.DuckDB)
		if err != nil {
			t.Fatalf("%s: %v", text, err)
		}
		if got := showLineage(item.Lineage(givenRow, known)); got != want {
			t.Errorf("%s\ngot  %s\nwant %s", text, got, want)
		}
	}
}

func TestLineageOfMembers(t *testing.T) {
	for _, pair := range [][2]string{
		{"SELECT a.b.c, d.a.f + 1 AS g, a['b']['e'] AS e, (a).b AS b, items[1].sku AS s FROM silver.d",
			"c=d.a.b.c g=d.a.f e=d.a.b.e b=d.a.b s=d.items.sku"},
		{"SELECT unnest(items, recursive := true) FROM silver.d", "sku=d.items.sku net=d.items.price.net tags=d.items.tags"},
		{"SELECT unnest(items, max_depth := 2), unnest(a) FROM silver.d",
			"sku=d.items.sku price=d.items.price tags=d.items.tags b=d.a.b f=d.a.f"},
		{"SELECT unnest(a, recursive := true, keep_parent_names := true) FROM silver.d", "b.c=d.a.b.c b.e=d.a.b.e f=d.a.f"},
		{"SELECT i.price.net FROM (SELECT unnest(items) AS i FROM silver.d)", "net=d.items.price.net"},
		{"SELECT i.sku, a.* FROM silver.d, unnest(items) t(i)", "sku=d.items.sku b=d.a.b f=d.a.f"},
		{"SELECT s.y FROM (SELECT {'x': j, 'y': a.f} AS s FROM silver.d)", "y=d.a.f"},
		{"SELECT k FROM (SELECT unnest(from_json(j, '[]'), recursive := true) FROM silver.d)", "k=d.j"},
	} {
		q, err := New(db()).Query(t.Context(), pair[0], sqlb.DuckDB)
		if err != nil {
			t.Fatalf("%s: %v", pair[0], err)
		}
		if got := showLineage(q.Lineage(known)); got != pair[1] {
			t.Errorf("%s\ngot  %s\nwant %s", pair[0], got, pair[1])
		}
	}
}

func TestLineageTellsCopiesFromWhatIsComputed(t *testing.T) {
	for text, want := range map[string]string{
		"SELECT id AS k, n + 0 AS n, CAST(who AS INT) AS who, coalesce(id, n) AS c, first(n) AS f FROM silver.o": "k",
		"WITH c(a, b) AS (SELECT id, -n FROM silver.o) SELECT * RENAME (a AS z) FROM c":                          "z",
		"SELECT id, n FROM silver.o UNION ALL SELECT x, 1 FROM v":                                                "id",
		"SELECT a.b.c, unnest(items).sku AS sku, items[1] AS head, {k: j} AS packed, items FROM silver.d":        "c items",
		"SELECT who, max(n) AS n FROM silver.o JOIN silver.p USING (who) GROUP BY ALL":                           "who",
	} {
		query, err := New(db()).Query(t.Context(), text, sqlb.DuckDB)
		if err != nil {
			t.Fatal(err)
		}
		var copies []string
		for _, output := range query.Lineage(known) {
			if output.IsCopy {
				copies = append(copies, output.Name)
			}
		}
		if got := strings.Join(copies, " "); got != want {
			t.Errorf("%s copies %q, want %q", text, got, want)
		}
	}
}
