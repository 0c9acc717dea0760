package server

import (
	"cmp"
	"net/http"
	"slices"
	"time"

	"ingest/internal/ops/catalog"
	"ingest/internal/pipeline"
	"ingest/internal/pipeline/flow"
	"ingest/internal/pipeline/rules"
	"ingest/internal/workspace/eventlog"
	"ingest/templates"
)

// mostPoints is how many points a series has; beyond it, neighbouring runs share one.
const mostPoints = 30

// point sums some consecutive runs. Of a table, Checked counts the rows read and Failed those dropped or quarantined.
type point struct {
	Time    time.Time `json:"time"`
	Runs    int       `json:"runs"`
	Checked int64     `json:"checked,omitempty"`
	Failed  int64     `json:"failed,omitempty"`
	Rescued int64     `json:"rescued,omitempty"`
	Seconds float64   `json:"seconds,omitempty"`
	// replaced means that a later rebuild counted the same rows again.
	replaced bool
}

func (p *point) add(later point) {
	p.Time, p.Runs, p.Seconds = later.Time, p.Runs+later.Runs, p.Seconds+later.Seconds
	p.Checked, p.Failed, p.Rescued = p.Checked+later.Checked, p.Failed+later.Failed, p.Rescued+later.Rescued
}

// series is a history, oldest first, and its sum, in which each row counts once. The last point is the latest run alone.
type series struct {
	Total  point   `json:"total"`
	Points []point `json:"points"`
}

func seriesOf(runs []point) series {
	s := series{Points: make([]point, min(len(runs), mostPoints))}
	for i, run := range runs {
		s.Points[i*(len(s.Points)-1)/max(len(runs)-1, 1)].add(run)
		if run.replaced {
			run.Checked, run.Failed, run.Rescued = 0, 0, 0
		}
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
	// BuiltIn marks a reason that is no rule of the user's, such as malformed.
	BuiltIn bool `json:"built_in,omitempty"`
	series
}

type tableQuality struct {
	Name       string    `json:"name"`
	Layer      string    `json:"layer"`
	Status     string    `json:"status"`
	LastData   time.Time `json:"last_data,omitzero"`
	Freshness  string    `json:"freshness,omitempty"`
	FailedRuns int       `json:"failed_runs"`
	// Refined marks a bronze table whose records are counted again in silver.
	Refined bool `json:"refined,omitempty"`
	series
}

func (c *call) quality() error {
	hours, err := c.number("hours", 7*24, 1, 366*24)
	if err != nil {
		return err
	}
	since := time.Now().Add(-time.Duration(hours) * time.Hour)
	runs, err := c.events.FlowRuns(c.ctx, "", since, 0)
	if err != nil {
		return err
	}
	histories := historiesOf(runs)
	rules, err := c.ruleQuality(since, histories)
	if err != nil {
		return err
	}
	tables, err := c.tableQuality(histories)
	if err != nil {
		return err
	}
	return c.reply(http.StatusOK, struct {
		Rules  []ruleQuality  `json:"rules"`
		Tables []tableQuality `json:"tables"`
	}{rules, tables})
}

// pastRun is a flow's run, and whether a later rebuild has replaced what it wrote.
type pastRun struct {
	eventlog.FlowRun
	replaced bool
}

// historiesOf takes runs newest first, and returns those of each table, oldest first.
func historiesOf(runs []eventlog.FlowRun) map[string][]pastRun {
	histories, rebuilt := map[string][]pastRun{}, map[[2]string]bool{}
	for _, run := range runs {
		key := [2]string{run.Target, run.Stream}
		histories[run.Target] = append(histories[run.Target], pastRun{run, rebuilt[key]})
		rebuilt[key] = rebuilt[key] || run.Technique == flow.Full && (run.Status == eventlog.OK || run.Read > 0)
	}
	for _, history := range histories {
		slices.Reverse(history)
	}
	return histories
}

// ruleKey is a table, a stream and a rule's name.
type ruleKey [3]string

// rulePoints returns each rule's runs, and its last action.
func (c *call) rulePoints(runs []eventlog.RuleRun, histories map[string][]pastRun) (map[ruleKey][]point, map[ruleKey]string) {
	points, actions, reasons := map[ruleKey][]point{}, map[ruleKey]string{}, map[ruleKey]map[string]int64{}
	noteReason := func(key ruleKey, runID string, rows int64) {
		if reasons[key] == nil {
			reasons[key], actions[key] = map[string]int64{}, rules.Quarantine
		}
		reasons[key][runID] = rows
	}
	for _, run := range runs {
		if key := (ruleKey{run.Target, run.Stream, run.Name}); slices.Contains(rules.BuiltInReasons, run.Name) {
			noteReason(key, run.RunID, run.Failed)
		} else if checked := run.Passed + run.Failed; checked > 0 {
			points[key] = append(points[key], point{Time: run.Started, Runs: 1, Checked: checked, Failed: run.Failed, replaced: run.Replaced})
			actions[key] = run.Action
		}
	}
	for _, f := range c.env.Graph.Flows(func(f *pipeline.Flow) bool { return f.Load != nil && !isRefined(f.Node) }) {
		for _, run := range histories[f.Node.String()] {
			if run.Quarantined > 0 {
				noteReason(ruleKey{run.Target, run.Stream, rules.Malformed}, run.RunID, run.Quarantined)
			}
		}
	}
	for key, failed := range reasons { // a reason is logged only where it applied, but every run could have had it
		for _, run := range histories[key[0]] {
			if run.Stream == key[1] && run.Read > 0 {
				one := point{Time: run.Started, Runs: 1, Checked: run.Read, Failed: failed[run.RunID], replaced: run.replaced}
				points[key] = append(points[key], one)
			}
		}
	}
	return points, actions
}

// isRefined reports whether another table counts the malformed records of a bronze table as its own.
func isRefined(bronze *pipeline.Node) bool {
	return slices.ContainsFunc(bronze.Readers, func(f *pipeline.Flow) bool { return f.Refine != nil && f.FromLoad() != nil && f.SQL == "" })
}

func (c *call) ruleQuality(since time.Time, histories map[string][]pastRun) ([]ruleQuality, error) {
	runs, err := c.events.RuleRuns(c.ctx, since)
	points, actions := c.rulePoints(runs, histories)
	found := []ruleQuality{}
	for key, history := range points {
		table, granted := c.scope.Find(key[0])
		if !granted {
			continue
		}
		rule := ruleQuality{Table: key[0], Stream: key[1], Name: key[2], Action: actions[key], series: seriesOf(history)}
		if rule.Total.Checked == 0 { // the table was rebuilt without it
			continue
		}
		rule.BuiltIn = slices.Contains(rules.BuiltInReasons, rule.Name)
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
		found = append(found, rule)
	}
	rate := func(r ruleQuality) float64 { return float64(r.Total.Failed) / float64(r.Total.Checked) }
	slices.SortFunc(found, func(a, b ruleQuality) int {
		return cmp.Or(cmp.Compare(rate(b), rate(a)), cmp.Compare(a.Table, b.Table), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Stream, b.Stream))
	})
	return found, err
}

func (c *call) tableQuality(histories map[string][]pastRun) ([]tableQuality, error) {
	now, err := c.state.survey(c.ctx, c.env)
	if err != nil {
		return nil, err
	}
	tables := []tableQuality{}
	for _, n := range c.nodes(now) {
		table, _ := c.env.Graph.Find(n.Name)
		if table.Node.Kind == templates.View {
			continue
		}
		t := tableQuality{Name: n.Name, Layer: n.Layer, Status: n.Status, LastData: n.LastData, Refined: isRefined(table.Node)}
		var points []point
		for _, run := range histories[n.Name] {
			if run.Status == eventlog.Failed {
				t.FailedRuns++
			}
			if run.Status != eventlog.Skipped {
				points = append(points, point{run.Started, 1, run.Read, run.Dropped + run.Quarantined, run.Rescued, run.Seconds, run.replaced})
			}
		}
		t.Freshness, t.series = table.Node.Flows[0].Definition.Freshness, seriesOf(points)
		tables = append(tables, t)
	}
	return tables, nil
}
