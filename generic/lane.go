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
	// A continuous stream commits at this pace. In between it lets go of its table, for commands run beside it.
	intakePace = 500 * time.Millisecond
	intakeRest = 60 * time.Millisecond
	// intakeWait is how long a continuous source may wait for data in one read.
	intakeWait = 100 * time.Millisecond
	// followPace is how often a continuous row looks at tables that another process may have changed.
	followPace = 2 * time.Second
	// A lane that has nothing to do, or the same warning to give, says so only this often.
	idleRecordPace = 30 * time.Second
	warningPace    = 10 * time.Minute
)

var serviceBackoff = fault.Backoff{First: 2 * time.Second, Longest: 5 * time.Minute}

// backoff is a flow, or a row without flows, that the service leaves alone for a while because it failed.
type backoff struct {
	failures int
	until    time.Time
}

func backoffKey(f *pipeline.Flow) string { return f.Step + " " + f.Node.String() }

// lane is a part of the graph that the service runs as one, never twice at once. A row has one for each
// continuous source, one for each sink, and one for the rest of its flows with all that follows them.
// So a source is read while the last batch is refined, and a sink that is down holds up only itself.
type lane struct {
	name string
	laneShape

	// due is when it should run next, or zero; it does not run before notBefore.
	due, notBefore time.Time
	running        bool
	// planned is what the clock said when due was chosen.
	planned time.Time
	// actor asked for the next run.
	actor string

	// The rest belongs to the run in progress, if there is one.
	source   flow.Stepper // a continuous source, kept open
	sourceOf string       // the definition that it was opened for
	recorded time.Time    // when a run last succeeded and was recorded
	warnings sync.Map     // message to time.Time
	// intakeRun is laneShape's intake, as it was when the run began.
	intakeRun bool
}

// laneShape is what the metadata says of a lane.
type laneShape struct {
	stream *controltable.Stream
	flows  []*pipeline.Flow
	intake bool
	// definition changes when the row does.
	definition string
}

func (l *lane) isIntake() bool { return l != nil && l.intakeRun }

func (l *lane) isQuiet() bool {
	if time.Since(l.recorded) < idleRecordPace {
		return true
	}
	l.recorded = time.Now()
	return false
}

func (l *lane) hasWarned(message string) bool {
	l.warnings.Range(func(old, at any) bool {
		if time.Since(at.(time.Time)) > warningPace {
			l.warnings.Delete(old)
		}
		return true
	})
	_, warned := l.warnings.LoadOrStore(message, time.Now())
	return warned
}

func (l *lane) closeSource() {
	if l.source != nil {
		_ = l.source.Close() // all that it read is committed
		l.source = nil
	}
}

func (l *lane) runAt(at time.Time) {
	if !at.IsZero() && (l.due.IsZero() || at.Before(l.due)) {
		l.due = at
	}
}

func isContinuous(stream *controltable.Stream) bool {
	plan, _ := metadata.ParseSchedule(stream.Schedule)
	return plan.Continuous
}

// laneName returns the name of the lane that a flow starts in.
func laneName(f *pipeline.Flow) string {
	if f.Kind == templates.Deliver || f.Kind == templates.Load && isContinuous(f.Stream) {
		return strings.ToLower(f.Node.String())
	}
	return strings.ToLower(f.Name)
}

// shapeLanes divides a graph into lanes.
func shapeLanes(g *pipeline.Graph) map[string]laneShape {
	shapes := map[string]laneShape{}
	for _, f := range g.Flows((*pipeline.Flow).IsEnabled) {
		shape := shapes[laneName(f)]
		row, _ := json.Marshal(f.Flow)
		shape.stream, shape.flows, shape.definition = f.Stream, append(shape.flows, f), shape.definition+string(row)
		shape.intake = f.Kind == templates.Load && isContinuous(f.Stream)
		shapes[laneName(f)] = shape
	}
	for name, shape := range shapes {
		if !shape.intake {
			shape.flows = slices.DeleteFunc(g.Following(shape.flows, func(f *pipeline.Flow) bool {
				return f.Kind != templates.Deliver && (f.Stream == shape.stream || !keepsOwnTime(f.Stream))
			}), func(f *pipeline.Flow) bool { return !f.IsEnabled() })
			shapes[name] = shape
		}
	}
	// A row too wrong to have flows gets a lane that reports it.
	for name := range g.Invalid {
		if stream := g.Metadata.Find(name); isOn(stream) && shapes[strings.ToLower(name)].stream == nil {
			row, _ := json.Marshal(stream.Row)
			shapes[strings.ToLower(name)] = laneShape{stream: stream, definition: string(row)}
		}
	}
	return shapes
}
