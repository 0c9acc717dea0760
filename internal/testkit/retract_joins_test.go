package testkit

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"ingest/generic"
	"ingest/internal/ops"
)

// Every city is new, so it tells which file a row's value came from. Such a row gets today's when the file goes; no other changes.
func TestARetractionChangesOnlyTheRowsThatJoinedItsRecords(t *testing.T) {
	const joined = "sql: 'SELECT n, city FROM silver.a JOIN silver.people ON id = buyer"
	kinds := [][2]string{
		{"sequence_by: [city]", joined + "'"},
		{"sequence_by: [city], deletion_vectors: true", "columns: [n, '(SELECT city FROM silver.people WHERE id = buyer) AS city']"},
		{"sequence_by: [city], scd_type: 2", joined + " AND __END_AT IS NULL'"},
		{"cdc_from: snapshots", joined + "'"},
	}
	for _, kind := range Sample(t, kinds, 1) {
		t.Run(kind[0], func(t *testing.T) {
			t.Parallel()
			streams := "  - {name: a, source: a}\n  - {name: people, source: people, cdc_keys: [id], " + kind[0] + "}\n" +
				streaming + "name: placed, source: silver.a, " + kind[1] + "}\n"
			newModel(t, retractable{streams: streams, tables: []string{"silver.placed"}}, Random(t)).liveJoined()
		})
	}
}

func (m *model) liveJoined() {
	const people = 3
	rounds := 5
	if Thorough() {
		rounds = 14
	}
	w := open(m.t, m.dir, nil)
	defer w.Close()
	// A city's number is its round's times ten, plus its buyer's. So is an order's.
	var files []int
	cities := map[int]int{} // by order; 0 until the next sync makes its row
	today := func(order int) int { return 10*files[len(files)-1] + order%10 }
	for round := 10; round < 10+rounds; round++ {
		if len(files) > 2 && m.random.IntN(3) > 0 {
			at := 1 + m.random.IntN(len(files)-1)
			gone, order := files[at], slices.Sorted(maps.Keys(cities))[m.random.IntN(len(cities))]
			files, m.story = slices.Delete(files, at, at+1), append(m.story, fmt.Sprint("retract ", gone, " and the order ", order))
			m.must(m.retract(w, ops.Retraction{Name: "people", Files: []string{fmt.Sprint("people/", gone, ".csv")}}))
			m.must(m.retract(w, ops.Retraction{Name: "a", Where: fmt.Sprint("n = ", order)}))
			delete(cities, order)
			for order, city := range cities {
				if city/10 == gone {
					cities[order] = 0
				}
			}
		}
		moves, orders := "id,city\n", "n,buyer\n"
		for id := range people {
			moves, orders = moves+fmt.Sprintf("%d,%d\n", id, 10*round+id), orders+fmt.Sprintf("%d,%d\n", 10*round+id, id)
			cities[10*round+id] = 0
		}
		if round < 13 || m.random.IntN(2) == 0 {
			files = append(files, round)
			m.write(m.dir, fmt.Sprint("people/", round, ".csv"), moves)
		}
		m.write(m.dir, fmt.Sprint("a/", round, ".csv"), orders)
		m.must(m.sync(w, generic.SyncOptions{}))
		var want []string
		for _, order := range slices.Sorted(maps.Keys(cities)) {
			if cities[order] == 0 {
				cities[order] = today(order)
			}
			want = append(want, fmt.Sprintf("FROM silver.placed: {'n': %d, 'city': %d}", order, cities[order]))
		}
		got := slices.DeleteFunc(m.contents(w), func(row string) bool { return !strings.Contains(row, "placed") })
		if !slices.Equal(got, want) {
			m.must(fmt.Errorf("got\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(want, "\n")))
		}
	}
}
