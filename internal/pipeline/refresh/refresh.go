// Package refresh keeps a materialized view equal to its SQL, at a cost that follows the change.
//
// Every technique ends in the same two bags of rows, those that the view gains and those that it
// loses. Whatever a technique cannot do, for any cause, a full recompute does, and says why.
package refresh

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"ingest/internal/engine"
	"ingest/internal/engine/sqlb"
	"ingest/internal/engine/sqlparse"
	"ingest/internal/fault"
	"ingest/internal/lake"
	"ingest/internal/pipeline/rules"
)

// Incremental, like Full, is what a stream's `refresh` may demand.
const Incremental = "incremental"

// NotIncremental is the error of a view that demands Incremental, and has a reason why it cannot have it.
func NotIncremental(reason string) error {
	return fmt.Errorf("refresh is incremental, but the view can only be recomputed in full: %s; change the SQL, or set refresh: auto", reason)
}

// Input is a table that a view reads, at the one version that this refresh sees.
type Input struct {
	Head *lake.Head
	Role lake.Role
}

// Spec defines a materialized view.
type Spec struct {
	SQL   string `field:"sql"`
	Rules rules.Spec
	// Alias is what the rules may call the query's rows, if not the view's own name.
	Alias string
	// Demand is Incremental or Full. Anything else leaves the technique open.
	Demand      string   `field:"refresh"`
	PartitionBy []string `field:"partition_by"`
	ClusterBy   []string `field:"cluster_by"`
}

// View is a materialized view, and all that it reads.
type View struct {
	// Key names the view's entry in its group's Flows.
	Key string
	Spec
	// Named has each named view that the SQL or a rule reads, at any depth.
	Named map[string]*sqlparse.Query
	// Inputs has each table that they read, by layer.table.
	Inputs map[string]Input
	// Quarantine names the table for rejected rows, if that is not to be the view's own name.
	Quarantine string
	// Unread is set if no flow reads the view, so that it needs no change data feed.
	Unread bool
	// Vectors is set if the view has deletion vectors.
	Vectors bool
	// Reset asks for a new epoch, as sync --full-refresh does.
	Reset   bool
	Parser  *sqlparse.Parser
	Dialect sqlb.Dialect
}

// Choice is a technique. Reason is set when it is Full.
type Choice struct {
	Technique string `json:"technique"`
	Reason    string `json:"reason,omitempty"`
}

// Result is a refresh that is ready to commit.
type Result struct {
	Choice
	// Tx is nil if there is nothing to commit.
	Tx *lake.Tx
	// Counts are of the rows that were new to the view; after a full recompute, of all.
	lake.Counts
	Effect
	Rules []rules.Count
	// Reasons counts the rows that were quarantined for something other than a rule.
	Reasons map[string]int64
	// SchemaChanges say in words how the view's columns changed.
	SchemaChanges []string
}

// memory is what a view keeps in its progress.
type memory struct {
	Format int `json:"format"`
	// Definition is a digest of the view's text, and Types of the types that its rows and state were computed from.
	Definition string `json:"definition"`
	Types      string `json:"types,omitempty"`
	// Volatile is set if the view may change though no input does.
	Volatile bool   `json:"restless,omitempty"`
	Last     Choice `json:"last"`
	// Stages is a digest of what the state tables hold.
	Stages string `json:"stages,omitempty"`
	Pause  pause  `json:"pause,omitzero"`
	// Clock is the time for which the rows and the state were computed, if they follow the clock.
	Clock time.Time `json:"clock,omitzero"`
}

// memoryFormat changes whenever state tables are laid out otherwise. Any other format means a full recompute.
const memoryFormat = 1

func digest(parts ...any) string {
	text, _ := json.Marshal(parts)
	sum := sha256.Sum256(text)
	return hex.EncodeToString(sum[:12])
}

func (v *View) definition() string {
	named := map[string]string{}
	for name, query := range v.Named {
		named[name] = query.Text()
	}
	parts := []any{v.SQL, named, v.Rules.Expectations, v.PartitionBy, v.Dialect}
	if v.Rules.Filter != "" || len(v.Rules.Columns) > 0 { // an aggregate in a streaming table may have them
		parts = append(parts, v.Rules.Filter, v.Rules.Columns)
	}
	return digest(parts...)
}

func (v *View) remembered(head *lake.Head) (m memory) {
	if json.Unmarshal(head.Flows[v.Key].Memory, &m) != nil || m.Format != memoryFormat {
		return memory{}
	}
	return m
}

// Last returns how the view was last refreshed, or the zero Choice.
func (v *View) Last(head *lake.Head) Choice { return v.remembered(head).Last }

// Current reports, without an engine, that the view needs no refresh.
func (v *View) Current(head *lake.Head) bool {
	m, read := v.remembered(head), head.Flows[v.Key].Inputs
	if v.Reset || m.Volatile || m.Definition != v.definition() || !head.Has(lake.Target) {
		return false
	}
	for _, input := range v.Inputs {
		if input.Head.Changed(input.Role, read[input.Head.InputKey(input.Role)]) {
			return false
		}
	}
	return true
}

// Run refreshes the view that follows a head. It commits nothing. After an error, Result.Rules may still be set.
func (v *View) Run(ctx context.Context, session *lake.Session, head *lake.Head) (Result, error) {
	if v.Current(head) {
		return Result{Choice: Choice{Technique: Noop}}, nil
	}
	r, err := v.prepare(ctx, session, head)
	if err != nil {
		return Result{}, err
	}
	choice := r.choose()
	if choice.Technique != Full {
		result, err := r.attempt(choice, r.increment)
		if !r.mayFallBack(err) {
			return result, err
		}
		choice = Choice{Full, reasonFor(err)}
		if errors.Is(err, errCostly) && r.changedLittle() {
			r.pause = r.pause.again()
		}
	}
	if r.pause.Left > 0 && r.plan != nil && len(r.plan.stages) > 0 {
		r.plan = nil
	}
	if r.plan != nil && (len(r.plan.stages) > 0 || r.volatile) {
		result, err := r.attempt(choice, r.rebuild)
		if !r.mayFallBack(err) {
			return result, err
		}
		// The state may cover rows that the query never looks at, and one of them may fail.
		choice.Reason, r.plan = reasonFor(err), nil
	}
	result, err := r.attempt(choice, r.recompute)
	if _, onAValue := errors.AsType[engine.ValueError](err); onAValue {
		err = r.blame(err)
	}
	return result, err
}

// Explain returns how the view's SQL is refreshed when all is well, and how it would be now. It writes nothing.
func (v *View) Explain(ctx context.Context, session *lake.Session, head *lake.Head) (usual, next Choice, err error) {
	r, err := v.prepare(ctx, session, head)
	if err != nil {
		return usual, next, err
	}
	usual = Choice{Full, r.unplanned}
	if r.plan != nil {
		usual = Choice{Technique: r.plan.technique()}
	}
	if v.Current(head) {
		return usual, Choice{Technique: Noop}, nil
	}
	return usual, r.choose(), nil
}

// choose picks the technique, and loads the inputs' changes if it is incremental.
func (r *run) choose() Choice {
	m := r.remembered(r.head)
	if r.Demand != Incremental && !r.Reset && m.Definition == r.definition() {
		r.pause = pause{m.Pause.Length, max(0, m.Pause.Left-1)}
	}
	var why string
	switch {
	case r.plan == nil:
		why = r.unplanned
	case r.Reset:
		why = "--full-refresh was given"
	case !r.head.Has(lake.Target):
		why = "it is the view's first refresh"
	case m.Definition != r.definition():
		why = "its SQL, rules, partitions or engine changed"
	case r.pause.Left > 0:
		why = string(errCostly)
	case m.Types == "":
		why = "its last refresh kept no state"
	default:
		why = r.loadChanges()
	}
	if why == "" && m.Stages != r.plan.digest() {
		why = "its state needs another layout"
	} else if why == "" && m.Types != r.types {
		why = "the columns of an input changed"
	}
	if why != "" {
		return Choice{Full, why}
	}
	return Choice{Technique: r.plan.technique()}
}

// largeInput is the size from which a change to most rows is not worth following.
var largeInput int64 = 500_000

// loadChanges returns a reason if the changes cannot or should not be followed.
func (r *run) loadChanges() string {
	r.changes = map[string]*lake.Changes{}
	for _, name := range slices.Sorted(maps.Keys(r.Inputs)) {
		input := r.Inputs[name]
		from := r.head.Flows[r.Key].Inputs[input.Head.InputKey(input.Role)]
		if !input.Head.Changed(input.Role, from) {
			continue
		}
		if from.Epoch == "" || input.Head.Rebuilt(from) {
			return name + " was rebuilt"
		}
		changes, err := input.Head.Since(r.ctx, input.Role, from, 0)
		if err != nil {
			return reasonFor(err)
		}
		rows := changes.Table.Rows()
		if r.Demand != Incremental && !changes.AppendOnly() && changes.Rows() >= max(rows, largeInput) {
			return "the change touches most of " + name
		}
		r.changes[name] = changes
	}
	return ""
}

// mayFallBack reports whether a plainer way might succeed where this error came.
func (r *run) mayFallBack(err error) bool {
	_, judged := errors.AsType[rules.Error](err)
	_, memory := errors.AsType[engine.MemoryError](err)
	final := judged || memory || fault.IsTransient(err) || errors.Is(err, lake.ErrConflict) || errors.Is(err, lake.ErrDamagedFile)
	return err != nil && !final && r.ctx.Err() == nil
}

// reasonFor turns an error into the reason for a full recompute.
func reasonFor(err error) string {
	if o, ok := errors.AsType[needsFull](err); ok {
		return string(o)
	}
	if errors.Is(err, lake.ErrDiverged) {
		return "an input was put back from an older copy"
	}
	if errors.Is(err, lake.ErrHistoryGone) || errors.Is(err, lake.ErrMissingFile) {
		return "the files or the log that hold an input's changes are gone"
	}
	message, _, _ := strings.Cut(err.Error(), "\n")
	return "its incremental form failed (" + message + ")"
}

// attempt runs one way of refreshing in a batch of its own, and records the progress.
func (r *run) attempt(choice Choice, refresh func(*Result) error) (Result, error) {
	result := Result{Choice: choice, Tx: r.head.Begin()}
	result.Tx.Quarantine = cmp.Or(r.Quarantine, result.Tx.Quarantine)
	var err error
	if r.Reset {
		err = result.Tx.Reset(r.ctx)
	}
	if err == nil {
		err = result.Tx.UseVectors(r.ctx, r.session, r.Vectors)
	}
	if err == nil {
		err = refresh(&result)
	}
	if err != nil {
		result.Tx = nil
		return result, err
	}
	m := memory{Format: memoryFormat, Definition: r.definition(), Volatile: r.volatile, Last: choice}
	if r.plan != nil {
		m.Types, m.Stages = r.types, r.plan.digest()
	}
	if choice.Technique == Full {
		m.Pause = r.pause
	}
	if r.plan != nil && r.volatile {
		m.Clock = r.plan.clock.now
		if choice.Technique != Full && len(r.changes) == 0 && result.Effect == (Effect{}) && !r.requarantined && !r.plan.wrote() {
			m.Clock = r.plan.clock.before // what is stored is as right for that time, and so there is nothing to commit
		}
	}
	progress := result.Tx.Flows[r.Key]
	progress.Inputs = map[string]lake.Bookmark{}
	for _, input := range r.Inputs {
		progress.Inputs[input.Head.InputKey(input.Role)] = input.Head.Bookmark(input.Role)
	}
	if result.Effect != (Effect{}) { // so that recomputing the same rows commits nothing
		progress.Totals.Add(result.Counts)
	}
	if progress.Memory, err = json.Marshal(m); err != nil {
		return Result{}, fmt.Errorf("recording progress: %w", err)
	}
	result.Tx.Flows = map[string]lake.Progress{r.Key: progress}
	return result, nil
}
