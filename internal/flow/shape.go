package flow

import (
	"encoding/hex"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/zeebo/xxh3"

	"ingest/internal/graph"
	"ingest/internal/lake"
)

// definitionKey holds a digest of the whole row in Progress.Shape. When it differs, the flow
// checks its SQL and updates its comments even if no row is new.
const definitionKey = "definition"

func definition(f *graph.Flow) string {
	row := f.Row
	row.Source, row.Options, row.Params = "", nil, nil // a digest of a password would help to guess it
	text, _ := json.Marshal(row)
	digest := xxh3.Hash128(text).Bytes()
	return hex.EncodeToString(digest[:8])
}

// CheckShape returns the shape to store with a flow's progress: its template, what it shares with the
// other flows of its table, and its own settings. It stops a flow whose stored rows were made under another.
func CheckShape(f *graph.Flow, tx *lake.Tx, own map[string]string) (map[string]string, error) {
	shape := f.SharedShape()
	for _, id := range slices.Sorted(maps.Keys(tx.Flows)) {
		if err := compareShapes(f, tx.Flows[id].Shape, shape); err != nil {
			return nil, err
		}
	}
	maps.Copy(shape, own)
	shape["template"] = f.Template
	if err := compareShapes(f, tx.Flows[f.ID()].Shape, shape); err != nil {
		return nil, err
	}
	shape[definitionKey] = definition(f)
	return shape, nil
}

func compareShapes(f *graph.Flow, stored, now map[string]string) error {
	field := graph.FirstDifference(now, stored)
	if field == "" {
		return nil
	}
	from, to, flags := graph.Spell(stored[field]), graph.Spell(now[field]), "--full-refresh"
	if field == "kind" {
		field, from, to = "template", stored["template"], f.Template
	}
	if from == to {
		field, from, to = "sql", "one row for each row", "one row for each group"
		if !f.Aggregates() {
			from, to = to, from
		}
	}
	if f.Node.Name.Layer == lake.Bronze && field != "template" {
		flags += " --reread"
	}
	return fmt.Errorf("%s changed from %s to %s, which would make the rows stored in %s wrong; "+
		"change it back, or run: ingest sync %s %s", field, from, to, f.Node, flags, f.Name)
}
