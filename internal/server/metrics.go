package server

import (
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"ingest/generic"
	"ingest/internal/workspace/health"
)

type metrics struct {
	registry                                       *prometheus.Registry
	runs, rows, seconds, checks, tableChecks       *prometheus.CounterVec
	healthy, tableRows, quarantined, lastData, lag *prometheus.GaugeVec
	// shown are the flows that have gauges, so that those of a stream that is gone can be removed.
	shown map[[2]string]bool
}

func newMetrics() *metrics {
	m := &metrics{registry: prometheus.NewRegistry()}
	m.registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		vector := prometheus.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, append([]string{"stream", "target"}, labels...))
		m.registry.MustRegister(vector)
		return vector
	}
	gauge := func(name, help string, labels ...string) *prometheus.GaugeVec {
		vector := prometheus.NewGaugeVec(prometheus.GaugeOpts{Name: name, Help: help}, append([]string{"stream", "target"}, labels...))
		m.registry.MustRegister(vector)
		return vector
	}
	m.runs = counter("ingest_flow_runs_total", "Runs of a flow, by how they ended.", "status")
	m.rows = counter("ingest_rows_total", "Rows committed, by what became of them.", "outcome")
	m.seconds = counter("ingest_flow_seconds_total", "Time spent running a flow.")
	m.checks = counter("ingest_expectation_rows_total", "Rows that a rule checked, by result.", "rule", "result")
	m.tableChecks = counter("ingest_checks_total", "Batches that a check judged, by result.", "check", "result")
	m.healthy = gauge("ingest_flow_healthy", "1 unless the flow failed, is invalid or has missed its freshness.")
	m.tableRows = gauge("ingest_table_rows", "Rows in the table.")
	m.quarantined = gauge("ingest_quarantine_rows", "Rows in the table's quarantine.")
	m.lastData = gauge("ingest_last_data_timestamp_seconds", "When the table's rows last changed.")
	m.lag = gauge("ingest_source_lag", "How far the source is ahead.", "unit")
	return m
}

func (m *metrics) handler() http.Handler {
	return promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{})
}

func (m *metrics) count(f generic.Flow) {
	m.runs.WithLabelValues(f.Stream, f.Target, f.Status).Inc()
	m.seconds.WithLabelValues(f.Stream, f.Target).Add(f.Seconds)
	for outcome, rows := range map[string]int64{
		"read": f.Read, "written": f.Written, "dropped": f.Dropped, "quarantined": f.Quarantined, "filtered": f.Filtered, "rescued": f.Rescued,
	} {
		m.rows.WithLabelValues(f.Stream, f.Target, outcome).Add(float64(max(rows, 0)))
	}
	for _, check := range f.Checks {
		m.tableChecks.WithLabelValues(f.Stream, f.Target, check.Name, check.Status).Inc()
	}
	for _, rule := range f.Expectations {
		m.checks.WithLabelValues(f.Stream, f.Target, rule.Name, "passed").Add(float64(rule.Passed))
		m.checks.WithLabelValues(f.Stream, f.Target, rule.Name, "failed").Add(float64(rule.Failed))
	}
}

// gauge shows the flows' health, and returns how many are unhealthy.
func (m *metrics) gauge(flows []health.Flow, withLag bool) (unhealthy int64) {
	gone := m.shown
	m.shown = map[[2]string]bool{}
	if withLag {
		m.lag.Reset()
	}
	for _, f := range flows {
		key, healthy := [2]string{f.Stream, f.Target}, 1.0
		delete(gone, key)
		m.shown[key] = true
		if !f.Healthy {
			healthy = 0
			unhealthy++
		}
		m.healthy.WithLabelValues(key[:]...).Set(healthy)
		m.tableRows.WithLabelValues(key[:]...).Set(float64(f.Rows))
		m.quarantined.WithLabelValues(key[:]...).Set(float64(f.Quarantined))
		if !f.LastData.IsZero() {
			m.lastData.WithLabelValues(key[:]...).Set(float64(f.LastData.Unix()))
		}
		if f.Lag != nil {
			m.lag.WithLabelValues(f.Stream, f.Target, f.LagUnit).Set(float64(*f.Lag))
		}
	}
	for key := range gone {
		for _, vector := range []*prometheus.GaugeVec{m.healthy, m.tableRows, m.quarantined, m.lastData} {
			vector.DeleteLabelValues(key[:]...)
		}
	}
	return unhealthy
}
