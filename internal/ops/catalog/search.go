package catalog

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"ingest/internal/engine/schema"
	"ingest/internal/lake"
	"ingest/internal/pipeline"
)

// Hit is a table or a column that a search found.
type Hit struct {
	// Name is one that Resolve accepts.
	Name    string   `json:"name"`
	Table   string   `json:"table"`
	Layer   string   `json:"layer"`
	Column  string   `json:"column,omitempty"`
	Type    string   `json:"type,omitempty"`
	Comment string   `json:"comment,omitempty"`
	Owner   string   `json:"owner,omitempty"`
	Tags    []string `json:"tags,omitempty"`
	Private bool     `json:"private,omitempty"`
	// Contract has the types that the table promises, by column; of a column, only its own.
	Contract map[string]string `json:"contract,omitempty"`
	// Matched says where the best word was found: name, stream, column, tag, comment, owner, pipeline, private, contract,
	// rule, check or source.
	Matched string `json:"matched"`

	score int
}

// place is a text that is searched, and what a match in it is worth.
type place struct {
	kind, text string
	worth      int
}

// Search finds the tables and columns that have every word of a text, ignoring case. The best come first.
func (c *Catalog) Search(ctx context.Context, text string) ([]Hit, error) {
	hits, words := []Hit{}, strings.Fields(strings.ToLower(text))
	if len(words) == 0 {
		return hits, nil
	}
	tables := c.scope.Tables()
	c.preload(ctx, tables)
	for _, of := range tables {
		if of.Role != lake.Target && len(c.schemaOf(ctx, of)) == 0 {
			continue
		}
		t := labels(of)
		about := c.placesOf(of, t)
		hit := Hit{Name: t.Name, Table: t.Name, Layer: t.Layer, Comment: t.Comment, Owner: t.Owner, Tags: t.Tags}
		hit.Private, hit.Contract = t.Private, t.Contract
		if hit.match(words, about, nil) {
			hits = append(hits, hit)
		}
		if of.Role != lake.Target { // its columns repeat those of its source
			continue
		}
		for _, column := range c.columnsOf(ctx, of) {
			hit := Hit{
				Name: t.Name + "." + column.Name, Table: t.Name, Layer: t.Layer, Column: column.Name, Type: column.Type, Comment: column.Comment,
			}
			hit.Private, hit.Contract = t.Private, maps.Clone(t.Contract)
			maps.DeleteFunc(hit.Contract, func(name, _ string) bool { return !strings.EqualFold(name, column.Name) })
			own := []place{{"column", column.Name, 6}, {"comment", column.Comment, 3}}
			if strings.Contains(strings.ToLower(text), strings.ToLower(of.Node.Name.Table)+".") {
				own = append(own, place{"column", hit.Name, 6})
			}
			if hit.match(words, own, about) {
				hits = append(hits, hit)
			}
		}
	}
	layers := []string{lake.Gold, lake.Silver, "view", lake.Bronze, "sink", lake.Quarantine}
	slices.SortStableFunc(hits, func(a, b Hit) int {
		return cmp.Or(b.score-a.score, slices.Index(layers, a.Layer)-slices.Index(layers, b.Layer), cmp.Compare(a.Table, b.Table))
	})
	return hits, ctx.Err()
}

func (c *Catalog) placesOf(of pipeline.Table, t Table) []place {
	_, bare, _ := strings.Cut(t.Name, ".")
	places := []place{{"name", t.Name, 8}, {"name", bare, 8}, {"comment", t.Comment, 3}, {"owner", t.Owner, 2}, {"pipeline", t.Pipeline, 1}}
	if t.Private {
		places = append(places, place{"private", "private", 1})
	}
	if len(t.Contract) > 0 {
		places = append(places, place{"contract", "contract", 1})
	}
	for _, tag := range t.Tags {
		places = append(places, place{"tag", tag, 5})
	}
	for _, f := range of.Node.Flows {
		places = append(places, place{"stream", f.Name, 2})
		if of.Role != lake.Target {
			continue
		}
		for _, rule := range f.Definition.Expectations {
			places = append(places, place{"rule", rule.Name, 2})
		}
		for _, check := range f.Definition.Checks {
			places = append(places, place{"check", check.Name, 2})
		}
		if f.Load != nil {
			places = append(places, place{"source", c.outside(f.Definition.Source, f), 1})
		}
	}
	return places
}

// match scores a hit. Every word must be in its own places or around it, and at least one in its own.
func (h *Hit) match(words []string, own, around []place) bool {
	best := 0
	for _, word := range words {
		worth, kind := find(word, own)
		if near, _ := find(word, around); worth+near == 0 {
			return false
		}
		h.score += worth
		if worth > best {
			best, h.Matched = worth, kind
		}
	}
	return best > 0
}

func find(word string, places []place) (best int, kind string) {
	for _, p := range places {
		worth := 0
		if text := strings.ToLower(p.text); text == word {
			worth = 2 * p.worth
		} else if strings.Contains(text, word) {
			worth = p.worth
		}
		if worth > best {
			best, kind = worth, p.kind
		}
	}
	return best, kind
}

// preload reads many tables' columns at once, since each may be a round trip to a bucket.
func (c *Catalog) preload(ctx context.Context, tables []pipeline.Table) {
	found := make([]schema.Schema, len(tables))
	var group errgroup.Group
	group.SetLimit(16)
	for i, of := range tables {
		group.Go(func() error {
			if table, err := c.stored(ctx, of); err == nil && table != nil {
				found[i] = table.Schema
			}
			return nil
		})
	}
	_ = group.Wait() // a table that cannot be read is still found by its name
	for i, of := range tables {
		if of.Node.IsStored() && len(c.columns[of]) == 0 {
			c.columns[of] = found[i]
		}
	}
}
