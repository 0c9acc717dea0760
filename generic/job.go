package generic

import (
	"encoding/json"
	"slices"
	"strings"
	"sync"
	"time"

	"ingest/controltable"
	"ingest/internal/fault"
	"ingest/internal/metadata"
	"ingest/internal/pipeline"
	"ingest/internal/pipeline/flow"
	"ingest/templates"
)

const (
	// A continuous stream commits this often while records arrive, and otherwise looks for them at pollInterval.
	// In between it lets go of its table, for commands run beside it.
	commitInterval = 300 * time.Millisecond
	pollInterval   = 500 * time.Millisecond
	commitPause    = 60 * time.Millisecond
	// readWait is how long a continuous source may wait for data in one read.
	readWait = 100 * time.Millisecond
	// followInterval is how often a continuous stream looks at tables that another process may have changed.
	followInterval = 2 * time.Second
	// A job that has nothing to do, or the same warning to give, says so only this often.
	idleLogInterval = 30 * time.Second
	warningInterval = 10 * time.Minute
)

var serviceBackoff = fault.Backoff{First: 2 * time.Second, Longest: 5 * time.Minute}

// backoff is a flow, or a stream without flows, that the service leaves alone for a while because it failed.
type backoff struct {
	failures int
	until    time.Time
}

func backoffKey(f *pipeline.Flow) string { return f.Step + " " + f.Node.String() }

// job is a part of the graph that the service runs as one, never twice at once. A stream has one for each
// continuous source, one for each sink, and one for the rest of its flows with all that follows them.
// So a source is read while the last batch is refined, and a sink that is down holds up only itself.
type job struct {
	name string
	jobSpec

	// due is when it should run next, or zero; it does not run before notBefore.
	due, notBefore time.Time
	running        bool
	// planned is what the clock said when due was chosen.
	planned time.Time
	// actor asked for the next run.
	actor string
	// accepted, if set, is what the next run lets through.
	accepted *flow.Acceptance

	// The rest belongs to the run in progress, if there is one.
	source   flow.Stepper // a continuous source, kept open
	sourceOf string       // the definition that it was opened for
	recorded time.Time    // when a run last succeeded and was recorded
	warnings sync.Map     // message to time.Time
	// runsContinuousLoad is jobSpec's continuousLoad, as it was when the run began.
	runsContinuousLoad bool
}

// jobSpec is what the metadata says of a job.
type jobSpec struct {
	stream         *controltable.Stream
	flows          []*pipeline.Flow
	continuousLoad bool
	// definition changes when the stream does.
	definition string
}

func (j *job) isContinuousLoad() bool { return j != nil && j.runsContinuousLoad }

func (j *job) isQuiet() bool {
	if time.Since(j.recorded) < idleLogInterval {
		return true
	}
	j.recorded = time.Now()
	return false
}

func (j *job) hasWarned(message string) bool {
	j.warnings.Range(func(old, at any) bool {
		if time.Since(at.(time.Time)) > warningInterval {
			j.warnings.Delete(old)
		}
		return true
	})
	_, warned := j.warnings.LoadOrStore(message, time.Now())
	return warned
}

func (j *job) closeSource() {
	if j.source != nil {
		_ = j.source.Close() // all that it read is committed
		j.source = nil
	}
}

func (j *job) runAt(at time.Time) {
	if !at.IsZero() && (j.due.IsZero() || at.Before(j.due)) {
		j.due = at
	}
}

func isContinuous(stream *controltable.Stream) bool {
	plan, _ := metadata.ParseSchedule(stream.Schedule)
	return plan.Continuous
}

// jobName returns the name of the job that a flow starts in.
func jobName(f *pipeline.Flow) string {
	if f.Kind == templates.Deliver || f.Kind == templates.Load && isContinuous(f.Stream) {
		return strings.ToLower(f.Node.String())
	}
	return strings.ToLower(f.Name)
}

// planJobs divides a graph into jobs.
func planJobs(g *pipeline.Graph) map[string]jobSpec {
	specs := map[string]jobSpec{}
	for _, f := range g.Flows((*pipeline.Flow).IsEnabled) {
		spec := specs[jobName(f)]
		definition, _ := json.Marshal([]any{f.Kind, f.Step, f.Definition})
		spec.stream, spec.flows, spec.definition = f.Stream, append(spec.flows, f), spec.definition+string(definition)
		spec.continuousLoad = f.Kind == templates.Load && isContinuous(f.Stream)
		specs[jobName(f)] = spec
	}
	for name, spec := range specs {
		if !spec.continuousLoad {
			spec.flows = slices.DeleteFunc(g.Following(spec.flows, func(f *pipeline.Flow) bool {
				return f.Kind != templates.Deliver && (f.Stream == spec.stream || !hasOwnSchedule(f.Stream))
			}), func(f *pipeline.Flow) bool { return !f.IsEnabled() })
			specs[name] = spec
		}
	}
	// A stream too wrong to have flows gets a job that reports it.
	for name := range g.Invalid {
		if stream := g.Metadata.Find(name); stream.IsEnabled() && specs[strings.ToLower(name)].stream == nil {
			definition, _ := json.Marshal(stream.Row)
			specs[strings.ToLower(name)] = jobSpec{stream: stream, definition: string(definition)}
		}
	}
	return specs
}
