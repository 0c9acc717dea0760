package generic

import (
	"errors"
	"maps"
	"slices"
	"strings"
	"testing"

	"ingest/controltable"
	"ingest/internal/pipeline"
)

const shop = `
- {name: orders, source: "fake://orders", pipeline: sales}
- {name: clicks, source: "fake://clicks", schedule: continuous}
- {name: old, source: "fake://old", enabled: false}
- {name: totals, template: materialized_view, sql: "FROM silver.orders"}
- {name: nightly, template: materialized_view, sql: "FROM gold.totals", schedule: "0 3 * * *", protected: true}
- {name: export, template: sink, source: silver.orders, target: "fake://export"}`

func (r *rig) graph() *pipeline.Graph {
	env, report, err := r.workspace.Preview(r.Context())
	if err != nil || !report.OK() || len(env.Graph.Problems()) > 0 {
		r.Fatal(err, report, env.Graph.Problems())
	}
	return env.Graph
}

func targetsOf(flows []*pipeline.Flow) string {
	var names []string
	for _, f := range flows {
		names = append(names, f.Node.String())
	}
	slices.Sort(names)
	return strings.Join(names, " ")
}

func TestSelection(t *testing.T) {
	const fromOrders = "bronze.orders gold.nightly gold.totals silver.orders sink.export"
	orders := []string{"ORDERS"}
	withRig(t, shop, func(r *rig) {
		g := r.graph()
		for name, c := range map[string]struct {
			options        SyncOptions
			due            string
			runs, rebuilds string
		}{
			"all":        {runs: "bronze.clicks bronze.orders gold.nightly gold.totals silver.clicks silver.orders sink.export"},
			"by name":    {options: SyncOptions{Streams: orders}, runs: fromOrders},
			"a pipeline": {options: SyncOptions{Pipeline: "sales"}, runs: fromOrders},
			"a view":     {options: SyncOptions{Streams: []string{"totals"}}, runs: "gold.nightly gold.totals"},
			"disabled":   {options: SyncOptions{Streams: []string{"old"}}},
			"due":        {due: "orders", runs: "bronze.orders gold.totals silver.orders sink.export"},
			"refresh":    {options: SyncOptions{Streams: orders, FullRefresh: true}, runs: fromOrders, rebuilds: "gold.totals silver.orders"},
			"reread": {
				options: SyncOptions{Streams: orders, FullRefresh: true, Reread: true},
				runs:    fromOrders, rebuilds: "bronze.orders gold.totals silver.orders",
			},
			"a named sink": {options: SyncOptions{Streams: []string{"export"}, FullRefresh: true}, runs: "sink.export", rebuilds: "sink.export"},
		} {
			var isDue func(*controltable.Stream) bool
			if c.due != "" {
				isDue = func(stream *controltable.Stream) bool { return stream.Name == c.due }
			}
			s, err := choose(g, c.options, isDue)
			rebuilds := targetsOf(g.Flows(func(f *pipeline.Flow) bool { return s.rebuilds[f.Node] }))
			if err != nil || targetsOf(s.flows) != c.runs || rebuilds != c.rebuilds {
				r.Errorf("%s: it runs %q and rebuilds %q (%v); want %q and %q", name, targetsOf(s.flows), rebuilds, err, c.runs, c.rebuilds)
			}
		}
		for _, options := range []SyncOptions{
			{Streams: []string{"order"}}, {Pipeline: "sale"}, {Streams: []string{"clicks"}, Pipeline: "sales"}, {Reread: true}, {AllowLoss: true},
		} {
			if _, err := choose(g, options, nil); !errors.Is(err, ErrOptions) {
				r.Errorf("%+v gave %v", options, err)
			}
		}
	})
}

func TestAGraphIsDividedIntoJobs(t *testing.T) {
	withRig(t, shop, func(r *rig) {
		got := map[string]string{}
		for name, spec := range planJobs(r.graph()) {
			got[name] = targetsOf(spec.flows)
		}
		want := map[string]string{
			"orders":        "bronze.orders gold.totals silver.orders",
			"totals":        "gold.totals",
			"nightly":       "gold.nightly",
			"sink.export":   "sink.export",
			"bronze.clicks": "bronze.clicks",
			"clicks":        "silver.clicks",
		}
		if !maps.Equal(got, want) {
			r.Errorf("got %q, want %q", got, want)
		}
	})
}
