package ops

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"ingest/controltable"
	"ingest/generic"
	"ingest/internal/lake"
	"ingest/internal/pipeline"
	"ingest/internal/pipeline/flow"
)

// DiffBranch compares the tables that a branch builds with its parent's. It changes neither.
func DiffBranch(ctx context.Context, w *generic.Workspace, env *flow.Env, options DiffOptions) (*Diff, error) {
	if w.Branch() == nil {
		return nil, fmt.Errorf("%w: this workspace is no branch; make one with ingest branch DIR, "+
			"or compare a table with its past: ingest diff TABLE --version N", generic.ErrOptions)
	}
	return diffBranch(ctx, w, env, options, nil)
}

// DiffPlan shows which stored rows a proposal would alter. It builds them in a branch that lasts only for this call.
// The env is the workspace's own, with the graph of outcome.After.
func DiffPlan(ctx context.Context, w *generic.Workspace, env *flow.Env, outcome *controltable.Outcome, proposal controltable.Proposal,
	options DiffOptions,
) (*Diff, error) {
	branch := w.Branch()
	if branch == nil {
		branch = new(branchOf(ctx, env, outcome.Before))
	}
	t, err := startTrial(ctx, w, env, env.Dir, *branch, proposal)
	if err != nil {
		return nil, err
	}
	defer t.close()
	d, err := diffBranch(ctx, w, t.env, options, t.failures)
	if err == nil {
		d.NoteUnapplied(outcome.Report)
	}
	return d, err
}

// NoteUnapplied keeps edits that were refused, or are in conflict, from passing for ones that change no row.
func (d *Diff) NoteUnapplied(report controltable.Report) {
	for _, problem := range report.Refusals {
		d.Untried = append(d.Untried, problem.Place+": the file is refused, so none of its edits is tried")
	}
	for _, problem := range report.Conflicts {
		d.Untried = append(d.Untried, problem.Place+": the field is in conflict, so its edit is not tried")
	}
}

// branchDiffer compares a branch's tables, in the graph's order.
type branchDiffer struct {
	*differ
	// failures are the errors of the sync that built the branch, by table, if they are known.
	failures map[string]string
	// sampled are the nodes that follow from a sample, and baseline the parent's streams run on that sample, if they could be.
	sampled  map[*pipeline.Node]bool
	baseline *trialBranch
	// unbuilt are the nodes that are not as they are defined, and caveats what else may make a node differ.
	unbuilt map[*pipeline.Node]bool
	caveats map[*pipeline.Node][]string
}

func diffBranch(ctx context.Context, w *generic.Workspace, env *flow.Env, options DiffOptions, failures map[string]string) (*Diff, error) {
	d := branchDiffer{
		differ: newDiffer(env, options), failures: failures,
		sampled: map[*pipeline.Node]bool{}, unbuilt: map[*pipeline.Node]bool{}, caveats: map[*pipeline.Node][]string{},
	}
	chosen, err := d.choose(ctx)
	if err != nil {
		return nil, err
	}
	for _, problem := range env.Graph.Untried {
		d.Untried = append(d.Untried, env.Secrets.Scrub(problem.Error()))
	}
	if err := d.startBaseline(ctx, w); err != nil {
		return nil, err
	}
	defer d.baseline.close()
	for _, node := range env.Graph.Nodes {
		if len(d.Ignore) > 0 && node.IsStored() { // one command may serve edits to any table
			if table, err := env.Table(ctx, node.Target()); err == nil {
				d.columns = append(d.columns, table.Schema.Names()...)
			}
		}
		if node.Flows[0].Share != pipeline.Built {
			continue
		}
		if err := d.compareNode(ctx, node, chosen); err != nil {
			return nil, err
		}
	}
	return d.result()
}

// choose returns what accepts the tables that were asked for.
func (d *branchDiffer) choose(ctx context.Context) (func(pipeline.Table) bool, error) {
	var tables []pipeline.Table
	for _, name := range d.Names {
		flows := d.env.Graph.FlowsOf(name)
		for _, f := range flows {
			tables = append(tables, f.Node.Tables()...)
		}
		if len(flows) == 0 {
			table, err := storedTable(ctx, d.env, name)
			if err != nil {
				return nil, err
			}
			tables = append(tables, table)
		}
	}
	return func(table pipeline.Table) bool { return len(d.Names) == 0 || slices.Contains(tables, table) }, nil
}

// startBaseline builds, on a branch's sample, the parent's form of each table that follows from it.
func (d *branchDiffer) startBaseline(ctx context.Context, w *generic.Workspace) (err error) {
	samples := d.env.Graph.Flows(func(f *pipeline.Flow) bool { return f.Share == pipeline.Sampled })
	if len(samples) == 0 {
		return nil
	}
	branch := *w.Branch()
	for _, f := range d.env.Graph.Following(samples, func(f *pipeline.Flow) bool { return f.Share != pipeline.Inherited }) {
		d.sampled[f.Node], branch.Builds = true, append(branch.Builds, f.Node.Name)
	}
	d.baseline, err = startTrial(ctx, w, d.env, filepath.Join(w.Config().Dir, baselineDir), branch, controltable.Proposal{})
	return err
}

func (d *branchDiffer) compareNode(ctx context.Context, node *pipeline.Node, chosen func(pipeline.Table) bool) error {
	own, err := d.env.Lake.Alone().Open(ctx, node.Name)
	if err != nil {
		return err
	}
	parents, err := d.env.Lake.Parent().Open(ctx, node.Name)
	if err != nil {
		return err
	}
	failure, err := d.whyNotBuilt(ctx, node, own)
	if d.unbuilt[node] = failure != ""; err != nil || failure != "" {
		if slices.ContainsFunc(node.Tables(), chosen) {
			d.Failures = append(d.Failures, node.String()+": "+failure)
		}
		return err
	}
	if own.Batch == 0 {
		if parents.Has(lake.Target) && slices.ContainsFunc(node.Tables(), chosen) {
			d.Untried = append(d.Untried, node.String()+" now waits for a table that has no data, so its edit is not tried")
		}
		return nil
	}
	if err := d.noteCaveats(ctx, node, own, parents); err != nil {
		return err
	}
	found := TableDiff{Notes: slices.Clip(d.caveats[node])}
	if d.sampled[node] && parents.Batch > 0 {
		if parents, err = d.onSample(ctx, node, parents, &found); err != nil {
			return err
		}
	}
	for _, table := range slices.DeleteFunc(node.Tables(), func(table pipeline.Table) bool { return !chosen(table) }) {
		before, errBefore := parents.Table(ctx, table.Role)
		after, errAfter := own.Table(ctx, table.Role)
		if err := errors.Join(errBefore, errAfter); err != nil {
			return err
		}
		if err := d.compare(ctx, table, before, after, countsArrivalsAnew(node, parents, after.Schema), found); err != nil {
			return err
		}
	}
	return nil
}

// whyNotBuilt is empty for a node that is built as it is defined, or that waits for data.
func (d *branchDiffer) whyNotBuilt(ctx context.Context, node *pipeline.Node, own *lake.Head) (string, error) {
	if failure := d.failures[node.String()]; failure != "" {
		return failure, nil
	}
	isWaiting := false
	for _, f := range node.Flows {
		for _, read := range f.StoredReads() {
			head, err := d.env.Head(ctx, read)
			if err != nil || d.unbuilt[read] {
				return fmt.Sprintf("it reads %s, which is not built", read), err
			}
			isWaiting = isWaiting || len(node.Flows) == 1 && !head.Has(lake.Target)
		}
	}
	departs, err := node.Departs(ctx, own, d.env.Head)
	if err != nil || !departs || isWaiting || d.failures != nil {
		return "", err
	}
	return "the branch has not built it since the last edit; run ingest sync there", nil
}

// noteCaveats finds whether the two sides of a node, or of one that it reads, were built from different records.
func (d *branchDiffer) noteCaveats(ctx context.Context, node *pipeline.Node, own, parents *lake.Head) error {
	var caveats []string
	for _, f := range node.Flows {
		for _, read := range f.StoredReads() {
			caveats = append(caveats, d.caveats[read]...)
		}
	}
	for _, side := range []struct {
		name   string
		tables *lake.Lake
		head   *lake.Head
	}{{"branch", d.env.Lake, own}, {"parent", d.env.Lake.Parent(), parents}} {
		for _, progress := range side.head.Flows {
			for key, bookmark := range progress.Inputs {
				name, role := lake.ParseInputKey(key)
				input, err := side.tables.Open(ctx, name)
				if err != nil {
					return err
				}
				if !progress.Done && input.Changed(role, bookmark) {
					caveats = append(caveats, fmt.Sprintf("the %s is behind %s, so rows may differ for that alone; sync it first", side.name, name))
				}
			}
		}
	}
	slices.Sort(caveats)
	d.caveats[node] = slices.Compact(caveats)
	return nil
}

// onSample returns the parent's form of a node as built on the sample. If that cannot be had, it says so, and returns the whole.
func (d *branchDiffer) onSample(ctx context.Context, node *pipeline.Node, whole *lake.Head, found *TableDiff) (*lake.Head, error) {
	base := d.baseline.env
	table, declared := base.Graph.Find(node.String())
	isLike := declared && d.baseline.failures[node.String()] == "" && table.Node.Flows[0].Share == pipeline.Built
	if isLike {
		departs, err := table.Node.Departs(ctx, whole, base.Head)
		if err != nil {
			return nil, err
		}
		isLike = !departs
	}
	if isLike {
		found.Sample = d.env.Graph.Branch.Sample
		return base.Head(ctx, table.Node)
	}
	found.Notes = append(found.Notes, "the branch built this from a sample, and it is compared with the parent's whole table, "+
		"whose stream has changed since the branch was made or fails on the sample; most differences are due to that")
	return whole, nil
}
