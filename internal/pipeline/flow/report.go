package flow

import (
	"slices"
	"sync"

	"ingest/internal/lake"
	"ingest/internal/pipeline/rules"
)

// Report says what a flow did.
type Report struct {
	lake.Counts
	// Technique is how the table was brought up to date, and Reason why, where that needs saying.
	Technique, Reason string
	// Engine is set when the flow did not run on the engine that its stream names.
	Engine string
	Rules  []rules.Count
	// Reasons counts the rows that were quarantined for something other than a rule, such as malformed.
	Reasons       map[string]int64
	Checks        []rules.CheckResult
	SchemaChanges []string
	// Guesses say what was detected about each file.
	Guesses  []string
	Warnings []string
}

// Add folds in a later batch's report.
func (r *Report) Add(later Report) {
	r.Counts.Add(later.Counts)
	if later.Technique != "" && (r.Technique == "" || r.Technique == Noop) {
		r.Technique, r.Reason = later.Technique, later.Reason
	}
	if later.Engine != "" {
		r.Engine = later.Engine
	}
	for _, count := range later.Rules {
		if i := slices.IndexFunc(r.Rules, func(c rules.Count) bool { return c.Name == count.Name }); i >= 0 {
			r.Rules[i].Passed, r.Rules[i].Failed = r.Rules[i].Passed+count.Passed, r.Rules[i].Failed+count.Failed
		} else {
			r.Rules = append(r.Rules, count)
		}
	}
	for name, rows := range later.Reasons {
		if r.Reasons == nil {
			r.Reasons = map[string]int64{}
		}
		r.Reasons[name] += rows
	}
	r.Checks = append(r.Checks, later.Checks...)
	r.SchemaChanges, r.Guesses = append(r.SchemaChanges, later.SchemaChanges...), append(r.Guesses, later.Guesses...)
	for _, warning := range later.Warnings {
		r.warn(warning)
	}
}

// warn adds a warning, unless it is empty or has been given.
func (r *Report) warn(warning string) {
	if warning != "" && !slices.Contains(r.Warnings, warning) {
		r.Warnings = append(r.Warnings, warning)
	}
}

// Techniques that more than one kind of flow reports.
const (
	Noop   = "noop"
	Append = "append"
	Full   = "full"
)

// warnings collects what a connector or a decoder reports, from any goroutine.
type warnings struct {
	mu       sync.Mutex
	messages []string
}

func (w *warnings) add(message string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.messages = append(w.messages, message)
}

func (w *warnings) take() []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	messages := w.messages
	w.messages = nil
	return messages
}
