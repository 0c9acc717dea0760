package server

import (
	"cmp"
	"net/http"
	"slices"
	"time"

	"ingest/internal/ops/catalog"
	"ingest/internal/workspace/eventlog"
	"ingest/templates"
)

// mostPoints is how many points a series has; beyond it, neighbouring runs share one.
const mostPoints = 30

// point sums some consecutive runs. Of a rule it has Checked and Failed; of a table, Rescued and Seconds.
type point struct {
	Time    time.Time `json:"time"`
	Runs    int       `json:"runs"`
	Checked int64     `json:"checked,omitempty"`
	Failed  int64     `json:"failed,omitempty"`
	Rescued int64     `json:"rescued,omitempty"`
	Seconds float64   `json:"seconds,omitempty"`
}

func (p *point) add(later point) {
	p.Time, p.Runs, p.Seconds = later.Time, p.Runs+later.Runs, p.Seconds+later.Seconds
	p.Checked, p.Failed, p.Rescued = p.Checked+later.Checked, p.Failed+later.Failed, p.Rescued+later.Rescued
}

// series is a history, oldest first, and its sum.
type series struct {
	Total  point   `json:"total"`
	Points []point `json:"points"`
}

func seriesOf(runs []point) series {
	s := series{Points: make([]point, min(len(runs), mostPoints))}
	for i, run := range runs {
		s.Points[i*len(s.Points)/len(runs)].add(run)
		s.Total.add(run)
	}
	return s
}

type ruleQuality struct {
	Table  string `json:"table"`
	Stream string `json:"stream"`
	Name   string `json:"name"`
	Action string `json:"action"`
	// Expr is empty for a rule that has since been removed.
	Expr       string `json:"expr,omitempty"`
	Quarantine string `json:"quarantine,omitempty"`
	series
}

type tableQuality struct {
	Name       string    `json:"name"`
	Layer      string    `json:"layer"`
	Status     string    `json:"status"`
	LastData   time.Time `json:"last_data,omitzero"`
	Freshness  string    `json:"freshness,omitempty"`
	FailedRuns int       `json:"failed_runs"`
	series
}

func (c *call) quality() error {
	hours, err := c.number("hours", 7*24, 1, 366*24)
	if err != nil {
		return err
	}
	since := time.Now().Add(-time.Duration(hours) * time.Hour)
	rules, err := c.ruleQuality(since)
	if err != nil {
		return err
	}
	tables, err := c.tableQuality(since)
	if err != nil {
		return err
	}
	return c.reply(http.StatusOK, struct {
		Rules  []ruleQuality  `json:"rules"`
		Tables []tableQuality `json:"tables"`
	}{rules, tables})
}

func (c *call) ruleQuality(since time.Time) ([]ruleQuality, error) {
	runs, err := c.events.RuleRuns(c.ctx, since)
	points, actions := map[[3]string][]point{}, map[[3]string]string{}
	for _, run := range runs {
		if key := [3]string{run.Target, run.Stream, run.Name}; run.Passed+run.Failed > 0 {
			points[key] = append(points[key], point{Time: run.Started, Runs: 1, Checked: run.Passed + run.Failed, Failed: run.Failed})
			actions[key] = run.Action
		}
	}
	rules := []ruleQuality{}
	for key, history := range points {
		table, granted := c.scope.Find(key[0])
		if !granted {
			continue
		}
		rule := ruleQuality{Table: key[0], Stream: key[1], Name: key[2], Action: actions[key], series: seriesOf(history)}
		if f := catalog.Flow(c.env.Graph, rule.Stream, rule.Table); f != nil {
			for _, declared := range f.Definition.Expectations {
				if declared.Name == rule.Name {
					rule.Expr, rule.Action = c.scope.Redact(declared.Expr), declared.Action
				}
			}
		}
		if rejected, ok := table.Node.Rejected(); ok && c.scope.Sees(rejected) {
			rule.Quarantine = rejected.String()
		}
		rules = append(rules, rule)
	}
	rate := func(r ruleQuality) float64 { return float64(r.Total.Failed) / float64(r.Total.Checked) }
	slices.SortFunc(rules, func(a, b ruleQuality) int {
		return cmp.Or(cmp.Compare(rate(b), rate(a)), cmp.Compare(a.Table, b.Table), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Stream, b.Stream))
	})
	return rules, err
}

func (c *call) tableQuality(since time.Time) ([]tableQuality, error) {
	now, err := c.state.survey(c.ctx, c.env)
	if err != nil {
		return nil, err
	}
	runs, err := c.events.FlowRuns(c.ctx, "", since, 0)
	points, failures := map[string][]point{}, map[string]int{}
	for _, run := range slices.Backward(runs) {
		if run.Status == eventlog.Failed {
			failures[run.Target]++
		}
		if run.Status != eventlog.Skipped {
			points[run.Target] = append(points[run.Target], point{Time: run.Started, Runs: 1, Rescued: run.Rescued, Seconds: run.Seconds})
		}
	}
	tables := []tableQuality{}
	for _, n := range c.nodes(now) {
		if table, _ := c.env.Graph.Find(n.Name); table.Node.Kind != templates.View {
			freshness := table.Node.Flows[0].Definition.Freshness
			tables = append(tables, tableQuality{n.Name, n.Layer, n.Status, n.LastData, freshness, failures[n.Name], seriesOf(points[n.Name])})
		}
	}
	return tables, err
}
