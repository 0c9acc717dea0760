// Package generic is the engine: one loop over the control table's streams, whatever their sources and
// templates. It decides what runs when, retries transient errors, and commits each batch.
//
//	workspace, err := generic.Open(generic.Config{Dir: "."})
//	…
//	defer workspace.Close()
//	result, err := workspace.Sync(ctx, generic.SyncOptions{})
package generic

import (
	"errors"

	"ingest/controltable"
	"ingest/internal/workspace"
	"ingest/internal/workspace/eventlog"
)

// Config says which workspace to open.
type Config struct {
	// Dir is the workspace's folder; empty means the current one.
	Dir string
	// Env chooses one of the metadata's environments.
	Env string
	// MemoryLimit is what all flows together may use, in bytes; 0 means most of the machine's memory.
	MemoryLimit int64
}

// Workspace is an open workspace. It is safe for concurrent use, also beside other processes.
type Workspace struct {
	// Resources are for ingest's own commands. Their type is internal, and no part of the API.
	*workspace.Resources
}

// Open opens the workspace in a folder.
func Open(config Config) (*Workspace, error) {
	resources, err := workspace.Open(workspace.Config{Dir: config.Dir, Env: config.Env, MemoryLimit: config.MemoryLimit})
	if err != nil {
		return nil, err
	}
	return &Workspace{resources}, nil
}

// Close releases the workspace.
func (w *Workspace) Close() error { return w.Resources.Close() }

// SyncOptions choose what a sync does. The zero value brings every stream up to date.
type SyncOptions struct {
	// Streams and Pipeline choose streams; what depends on them runs too.
	Streams  []string
	Pipeline string
	// Due keeps only the streams whose schedule has come round since their last run.
	Due bool
	// FullRefresh rebuilds their tables from bronze; with Reread, bronze too, from the source.
	FullRefresh, Reread bool
	// AllowLoss lets a full refresh give up rows or history that cannot be had again. Without it, that is refused.
	AllowLoss bool
	// TakeOver lets a full refresh of the sinks in Streams replace what another lake wrote to their targets.
	// It also lets the database sources in Streams go on after their lake has moved.
	TakeOver bool
	// Resync has the database sources in Streams copy their tables again, and applies the difference as changes.
	Resync bool
	// AcceptDefinition runs the chosen streams as they are, though they last ran under definitions that control.db has never held.
	AcceptDefinition bool
	// Accept names checks of the tables of Streams. In this run their failure holds nothing back, and is recorded with Actor.
	Accept []string
	// Wait waits for other runs, in place of reporting their streams as Busy.
	Wait bool
	// Actor is who asked, for the event log and the audit trail. The default is the system's user.
	Actor string
	// OnFlow is called when a flow starts, after each of its batches, and when it ends.
	// OnNotice is called with what a full refresh is about to do, and with each warning.
	// They are never called at the same time.
	OnFlow   func(Flow)
	OnNotice func(Notice)
}

// ErrOptions marks SyncOptions that name no such stream or pipeline, or contradict each other.
var ErrOptions = errors.New("bad usage")

// Notice is something that the user should know.
type Notice struct {
	Warning bool
	// Stream is empty for a notice about the whole run.
	Stream  string
	Message string
}

// The statuses of a flow. A run's is OK, Failed, Busy or Canceled.
const (
	Running = eventlog.Running
	OK      = eventlog.OK
	Failed  = eventlog.Failed
	// Skipped is a flow that reads something which failed.
	Skipped = eventlog.Skipped
	// Waiting is a flow that reads a table which has no data yet.
	Waiting = eventlog.Waiting
	// Busy is a flow that another live run holds.
	Busy     = eventlog.Busy
	Canceled = eventlog.Canceled
)

// Result is the outcome of a sync.
type Result struct {
	RunID  string `json:"run_id"`
	Status string `json:"status"`
	Flows  []Flow `json:"flows"`
	// Refused are mistakes and conflicts in the YAML. The last good streams ran in its place.
	Refused []controltable.Problem `json:"refused,omitempty"`
}

// Flow is the outcome of one flow. For one that takes new rows,
// Read = Written + Dropped + Quarantined + Filtered. Only what was committed counts.
type Flow struct {
	Stream      string `json:"stream"`
	Target      string `json:"target"`
	Status      string `json:"status"`
	Read        int64  `json:"read"`
	Written     int64  `json:"written"`
	Dropped     int64  `json:"dropped"`
	Quarantined int64  `json:"quarantined"`
	Filtered    int64  `json:"filtered"`
	// Rescued counts the rows that have a value in _rescued_data.
	Rescued int64   `json:"rescued"`
	Seconds float64 `json:"seconds"`
	// Technique is how the target was brought up to date, and Reason why, for a full recompute.
	Technique string `json:"technique"`
	Reason    string `json:"reason,omitempty"`
	// Engine is set when the flow did not run on the engine that its stream names.
	Engine       string        `json:"engine,omitempty"`
	Expectations []Expectation `json:"expectations"`
	// Checks is empty if the table was not judged.
	Checks []Check `json:"checks"`
	Error  string  `json:"error,omitempty"`
	// Changed is whether the flow committed anything.
	Changed bool `json:"changed"`
}

// Check is how one check fared.
type Check struct {
	Name   string `json:"name"`
	Action string `json:"action"`
	// Status is passed, failed, accepted, or skipped if there was nothing to judge.
	Status string `json:"status"`
	// Offending counts the repeated keys, the rows that its query returned, or those of a batch of the wrong size.
	Offending  int64  `json:"offending"`
	AcceptedBy string `json:"accepted_by,omitempty"`
}

// Expectation is how one rule fared.
type Expectation struct {
	Name   string `json:"name"`
	Action string `json:"action"`
	Passed int64  `json:"passed"`
	Failed int64  `json:"failed"`
}
