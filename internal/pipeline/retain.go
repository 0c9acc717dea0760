package pipeline

import (
	"slices"
	"time"

	"ingest/internal/lake"
	"ingest/internal/metadata"
	"ingest/internal/pipeline/cdc"
)

// retention returns a key of the flow's retain, or zero.
func (f *Flow) retention(key string) time.Duration {
	text, isSet := f.Definition.Retain[key]
	if !isSet {
		return 0
	}
	age, _ := metadata.ParseDuration(text) // checked with the row
	return age
}

// Retention returns how long the rows of the flow's tables stay, for those where that is not for good.
func (f *Flow) Retention() map[lake.Role]time.Duration {
	if len(f.Definition.Retain) == 0 {
		return nil
	}
	ages := map[lake.Role]time.Duration{}
	set := func(role lake.Role, key string) {
		if age := f.retention(key); age > 0 {
			ages[role] = age
		}
	}
	if f.Load != nil {
		set(lake.Target, "bronze")
		set(lake.Malformed, "bronze")
		if f.Node.Quarantine != "" { // no silver table takes them into its own
			set(lake.Malformed, "quarantine")
		}
	}
	if f.Refine != nil {
		set(lake.Rejected, "quarantine")
		if f.Merge().IsCDC() {
			set(cdc.Events, "events")
		}
	}
	return ages
}

// Retention is that of the node's flows. Where several share a table the longest holds, and one that sets none keeps all.
// Nothing expires on the word of a stream that is invalid.
func (n *Node) Retention() map[lake.Role]time.Duration {
	var ages map[lake.Role]time.Duration
	flows := slices.DeleteFunc(slices.Clone(n.Flows), func(f *Flow) bool { return f.Stream.IsRemoved() })
	for i, f := range flows {
		own := f.Retention()
		if len(f.Problems) > 0 || len(own) == 0 {
			return nil
		}
		if i == 0 {
			ages = own
		}
		for role := range ages {
			ages[role] = max(ages[role], own[role])
			if own[role] == 0 {
				delete(ages, role)
			}
		}
	}
	return ages
}

// KeepsVersions returns how long the node's streams ask for old versions to stay readable. One that does not say asks for the usual time.
func (n *Node) KeepsVersions(usual time.Duration) (longest time.Duration) {
	for _, f := range n.Flows {
		age := f.retention("versions")
		if age == 0 {
			age = usual
		}
		longest = max(longest, age)
	}
	return longest
}

// checkRetention refuses a key of retain that none of a stream's tables would heed, or could.
func (g *Graph) checkRetention(f *Flow) {
	if len(f.Stream.Retain) == 0 {
		return
	}
	flows := g.FlowsOf(f.Name)
	if flows[0] == f {
		for _, key := range []struct {
			name, lacks string
			applies     func(*Flow) bool
		}{
			{"bronze", "loads no bronze table; set it on the stream that does", func(f *Flow) bool { return f.Load != nil }},
			{"quarantine", "has no quarantine that keeps records", func(f *Flow) bool { return f.Load != nil || f.Refine != nil }},
			{"events", "has no cdc_keys, and so stores no events", func(f *Flow) bool { return f.Refine != nil && f.Merge().IsCDC() }},
		} {
			if f.Stream.Retain[key.name] != "" && !slices.ContainsFunc(flows, key.applies) {
				f.Problems = append(f.Problems, f.Stream.Problem("retain."+key.name, "has no effect, since the stream "+key.lacks))
			}
		}
	}
	if f.Retention()[cdc.Events] > 0 && len(f.Merge().DedupeKeys) > 0 {
		f.refuse("retain.events", "cannot be combined with dedupe_keys: a duplicate of an expired event could not be recognized, "+
			"and if it had a later sequence it would overwrite newer values. Remove retain.events, or remove dedupe_keys "+
			"if duplicates repeat their key and sequence, since CDC ignores those anyway")
	}
}
