package ops

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"ingest/generic"
	"ingest/internal/fault"
	"ingest/internal/lake"
	"ingest/internal/ops/access"
	"ingest/internal/pipeline"
	"ingest/internal/pipeline/flow"
	"ingest/internal/workspace/eventlog"
)

// Question asks what became of the records that meet a condition, on their way into a table.
type Question struct {
	// Table may also be a stream, which stands for its silver table.
	Table, Where string
	// Limit bounds the records of each kind that are listed for a flow.
	Limit int
}

// Answer is the fate of each record: first at the table, then at those from which it is made.
type Answer struct {
	Table   string      `json:"table"`
	Where   string      `json:"where"`
	Records []flow.Fate `json:"records"`
	// More is set if older records match too.
	More         bool     `json:"more"`
	RulesChanged bool     `json:"rules_changed"`
	Notes        []string `json:"notes"`
}

type asking struct {
	*flow.Inquest
	env      *flow.Env
	scope    *access.Scope
	statuses map[string]eventlog.Status
	// visited has each table with each form of the condition that was put to it.
	visited map[[2]string]bool
	// loads are those whose records were searched.
	loads []*pipeline.Flow
	// isSuited is set once some table had the condition's columns. unsuited says why the first did not.
	isSuited bool
	unsuited error
}

// Why answers a question from what a scope may see. It changes nothing.
func Why(ctx context.Context, env *flow.Env, scope *access.Scope, question Question) (*Answer, error) {
	table, err := askedTable(scope, question.Table)
	if err != nil {
		return nil, err
	}
	session := env.LocalSession()
	defer session.Close()
	a := &asking{env: env, scope: scope, visited: map[[2]string]bool{}}
	if a.Inquest, err = flow.NewInquest(ctx, env, session, question.Where, question.Limit); err != nil {
		return nil, err
	}
	a.statuses, err = eventlog.Read(env.Dir, func(log *eventlog.Log) (map[string]eventlog.Status, error) { return log.Statuses(ctx) })
	if err != nil {
		return nil, err
	}
	if err := a.visit(ctx, table.Node); err != nil {
		return nil, err
	}
	if !a.isSuited && a.unsuited != nil {
		return nil, a.unsuited
	}
	if len(a.Fates) == 0 {
		a.noteUnsearched()
	}
	answer := &Answer{Table: table.String(), Where: question.Where, More: a.More, RulesChanged: a.RulesChanged, Notes: []string{}}
	answer.Records = append([]flow.Fate{}, a.Fates...)
	for i, fate := range answer.Records {
		answer.Records[i].Detail = scope.Redact(env.Secrets.Scrub(fate.Detail))
		if _, isGranted := scope.Find(fate.Quarantine); !isGranted {
			answer.Records[i].Quarantine, answer.Records[i].QuarantineID = "", ""
		}
	}
	for _, note := range a.Notes {
		answer.Notes = append(answer.Notes, scope.Redact(env.Secrets.Scrub(note)))
	}
	return answer, nil
}

func askedTable(scope *access.Scope, name string) (pipeline.Table, error) {
	table, ok := scope.Find(name)
	for _, f := range scope.Graph.FlowsOf(name) {
		if (!ok || f.Refine != nil && table.Node.Load() != nil) && scope.Sees(f.Node.Target()) {
			table, ok = f.Node.Target(), true
		}
	}
	switch {
	case !ok:
		return table, fmt.Errorf("%w: there is no table %q%s", generic.ErrOptions, name, fault.DidYouMean(name, scope.Graph.TableNames()))
	case table.Role != lake.Target:
		return table, fmt.Errorf("%w: %s is a quarantine; ask about the table that it guards", generic.ErrOptions, table)
	case table.Node.Flows[0].Deliver != nil:
		return table, fmt.Errorf("%w: %s is a sink, which keeps no rows; ask about the table that it reads", generic.ErrOptions, table)
	}
	return table, nil
}

// noteUnsearched says why there may be a record although none was found.
func (a *asking) noteUnsearched() {
	if a.Failure != nil {
		cause, _, _ := strings.Cut(a.Failure.Error(), "\n")
		a.Note("The condition may have a mistake, since it cannot be computed: %s", cause)
	}
	for _, load := range a.loads {
		if status := a.statusOf(load); status.Status != eventlog.Failed && !status.CheckedAt.IsZero() {
			a.Note("The source of %s was last read at %s. What has come there since was not searched.",
				load.Node, status.CheckedAt.UTC().Format(time.RFC3339))
		}
	}
}

// suited reports whether a step could put the condition to a table, and passes on any other error.
func (a *asking) suited(node *pipeline.Node, err error) (bool, error) {
	if _, isEmpty := errors.AsType[flow.Waiting](err); isEmpty {
		a.Note("%v.", err)
		return false, nil
	}
	if !errors.Is(err, flow.ErrCondition) {
		a.isSuited = a.isSuited || err == nil
		return err == nil, err
	}
	if a.unsuited == nil {
		a.unsuited = err
	}
	a.Note("The condition does not suit the columns of %s, so that table was not searched.", node)
	return false, nil
}

// visit follows the records into a node, and then into the nodes from which it is made.
func (a *asking) visit(ctx context.Context, node *pipeline.Node) error {
	key := [2]string{node.String(), a.Condition.String()}
	if a.visited[key] || !a.scope.Sees(node.Target()) {
		return nil
	}
	a.visited[key] = true
	start := len(a.Fates)
	var onward []flow.Passage
	for _, f := range node.Flows {
		passages, err := a.Passages(ctx, f)
		if err == nil {
			err = a.trace(ctx, f, passages)
		}
		if err != nil {
			return err
		}
		if f.Load == nil && loadBehind(f) == nil { // or else bronze's records have been followed already
			onward = append(onward, a.followable(f, passages)...)
		}
	}
	if err := a.addUntraced(ctx, node, start); err != nil {
		return err
	}
	for _, passage := range onward {
		a.Condition = passage.Condition
		if a.Condition.String() != key[1] && a.scope.Sees(passage.From) {
			a.Note("In %s, the condition is %s.", passage.From, a.Condition)
		}
		if err := a.visit(ctx, passage.From.Node); err != nil {
			return err
		}
	}
	return nil
}

// followable leaves out the passages to quarantines, and says so if the trail ends.
func (a *asking) followable(f *pipeline.Flow, passages []flow.Passage) []flow.Passage {
	var inputs []string
	for _, input := range f.Inputs {
		inputs = append(inputs, input.String())
	}
	if len(passages) == 0 && len(inputs) > 0 {
		a.Note("The trail ends at %s. It goes on only where the condition's columns all come unchanged from one table. "+
			"Ask about %s by the columns there.", f.Node, strings.Join(inputs, " or "))
	}
	for _, passage := range passages {
		if passage.From.Role != lake.Target {
			a.Note("The trail ends at %s. Ask about the table that it guards.", passage.From)
		}
	}
	return slices.DeleteFunc(passages, func(passage flow.Passage) bool { return passage.From.Role != lake.Target })
}

func (a *asking) trace(ctx context.Context, f *pipeline.Flow, passages []flow.Passage) error {
	if f.Load == nil && !a.scope.SeesInputs(f) {
		a.Note("%s is made from a table that you have no grant for, so its records cannot be traced.", f.Node)
		return nil
	}
	if f.Load == nil && !flow.IsFollowed(f) {
		return a.traceView(ctx, f, passages)
	}
	load, start := f, len(a.Fates)
	var isSuited bool
	var err error
	if f.Refine != nil {
		load = loadBehind(f)
		isSuited, err = a.suited(f.Node, a.Refined(ctx, f))
	} else {
		isSuited, err = a.suited(f.Node, a.Stored(ctx, f.Node.Target()))
	}
	if err == nil {
		err = a.explainWaiting(ctx, f, a.Fates[start:])
	}
	if err == nil {
		err = a.LeftOut(ctx, f, passages)
	}
	if err != nil || load == nil {
		return err
	}
	if quarantine, ok := f.Node.Rejected(); ok && f != load && isSuited && a.scope.Sees(quarantine) {
		if err := a.Outlived(ctx, f, passages); err != nil {
			return err
		}
	}
	return a.traceBronze(ctx, f, load, isSuited)
}

// traceBronze looks for what a load's table lacks: records that are still in the source, retracted or malformed.
func (a *asking) traceBronze(ctx context.Context, f, load *pipeline.Flow, isSuited bool) error {
	a.loads = append(a.loads, load)
	if status := a.statusOf(load); status.Status == eventlog.Failed {
		a.Note("Records may still wait in the source, since the last run of %s failed: %s", load.Node, a.scope.Message(load, status.Error))
	}
	if isSuited {
		if err := a.Retracted(ctx, f); err != nil {
			return err
		}
	}
	if quarantine, ok := f.Node.Rejected(); ok && !a.scope.Sees(quarantine) {
		a.Note("Malformed records were not searched, since you have no grant for the quarantine.")
		return nil
	}
	isSuited, err := a.Malformed(ctx, f, load.Node)
	a.isSuited = a.isSuited || isSuited
	return err
}

// loadBehind returns the load whose records a refine flow takes as they are, or nil.
func loadBehind(f *pipeline.Flow) *pipeline.Flow {
	if f.SQL != "" || f.OnChange() == pipeline.ReadChanges {
		return nil
	}
	return f.FromLoad()
}

func (a *asking) statusOf(f *pipeline.Flow) eventlog.Status {
	return a.statuses[eventlog.StatusKey(f.Name, f.Node.String())]
}

// traceView lists the own rows of a table whose records cannot be judged again one by one: its SQL may join or sum,
// or it is made from past changes.
func (a *asking) traceView(ctx context.Context, f *pipeline.Flow, passages []flow.Passage) error {
	start := len(a.Fates)
	isSuited, err := a.suited(f.Node, a.Stored(ctx, f.Node.Target()))
	if err != nil {
		return err
	}
	if quarantine, ok := f.Node.Rejected(); ok && isSuited && a.scope.Sees(quarantine) {
		if err := a.Stored(ctx, quarantine); err != nil && !errors.Is(err, flow.ErrCondition) {
			return err
		}
	}
	if err := a.LeftOut(ctx, f, passages); err != nil {
		return err
	}
	if err := a.explainWaiting(ctx, f, a.Fates[start:]); err != nil {
		return err
	}
	if isSuited && len(a.Fates) == start {
		a.Note("%s has no such row.", f.Node)
	}
	if a.isBehind(ctx, f) {
		a.Note("%s is behind: what it reads has changed since it was last brought up to date.", f.Node)
	}
	if status := a.statusOf(f); status.Status == eventlog.Failed || status.Status == eventlog.Skipped {
		a.Note("%s is as its last good run left it: %s", f.Node, a.scope.Message(f, status.Error))
	}
	return nil
}

func (a *asking) isBehind(ctx context.Context, f *pipeline.Flow) bool {
	if !f.Node.IsStored() {
		return false
	}
	head, err := a.env.Head(ctx, f.Node)
	return err == nil && a.env.HasBacklog(ctx, head.Flows[f.ID()])
}

// addUntraced lists the table's matching rows if no record explains them, as when the records have expired.
func (a *asking) addUntraced(ctx context.Context, node *pipeline.Node, start int) error {
	isPresent := func(fate flow.Fate) bool { return fate.Fate == flow.FatePresent }
	f := node.Flows[0]
	isListed := f.Load != nil || !flow.IsFollowed(f) && a.scope.SeesInputs(f)
	if isListed || slices.ContainsFunc(a.Fates[start:], isPresent) || f.Merge().History && len(a.Fates) > start {
		return nil
	}
	err := a.Stored(ctx, node.Target())
	isKnown := a.isSuited || a.unsuited != nil
	if isKnown && errors.Is(err, flow.ErrCondition) {
		return nil
	}
	_, err = a.suited(node, err)
	return err
}

// explainWaiting says what keeps a flow from the records that it has yet to take.
func (a *asking) explainWaiting(ctx context.Context, f *pipeline.Flow, fates []flow.Fate) error {
	status := a.statusOf(f)
	var holding []string
	if status.Status != eventlog.OK && status.Status != "" && len(f.Node.Checks) > 0 {
		outcomes, err := eventlog.Read(a.env.Dir, func(log *eventlog.Log) ([]eventlog.CheckOutcome, error) {
			return log.LastChecks(ctx, f.Node.String())
		})
		if err != nil {
			return err
		}
		for _, outcome := range outcomes {
			if outcome.Holds && strings.EqualFold(outcome.Stream, f.Name) {
				holding = append(holding, outcome.Name)
			}
		}
	}
	for i := range fates {
		switch fate := &fates[i]; {
		case fate.Fate != flow.FatePending:
		case !f.IsSwitchedOn():
			fate.Detail += "; the stream is disabled"
		case len(holding) > 0:
			fate.Fate, fate.Rules, fate.Detail = flow.FateHeld, holding, "its batch is held back by the check "+strings.Join(holding, ", ")
		case status.Status == eventlog.Failed || status.Status == eventlog.Skipped:
			cause, _, _ := strings.Cut(a.scope.Message(f, status.Error), "\n")
			fate.Detail += "; the last run stopped: " + cause
		}
	}
	return nil
}
