package flow

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"ingest/internal/engine/schema"
	"ingest/internal/fault"
	"ingest/internal/lake"
	"ingest/internal/pipeline"
	"ingest/internal/pipeline/rules"
)

// checkFailure is the error of a batch that a check holds back. Its first line quotes no data.
type checkFailure struct {
	Check *pipeline.Check
	// Flow is the one whose batch is held.
	Flow *pipeline.Flow
	Finding

	isReplay, isRefresh bool
}

func (f checkFailure) Error() string {
	remedy := "Later data or a retraction may cure it; to let it through once, run: ingest sync " + f.Flow.Name
	if f.isRefresh {
		remedy += " --full-refresh"
	} else if f.isReplay {
		remedy = "Replay other rows, or to let these through, add"
	}
	headline := fmt.Sprintf("the check %s failed: %s; %s stays as it is. %s --accept %s",
		f.Check.Name, f.Summary, f.Flow.Node, remedy, shellWord(f.Check.Name))
	return strings.Join(append([]string{headline}, f.Examples...), "\n")
}

func shellWord(text string) string {
	if strings.ContainsAny(text, " \"'`$&|;<>()*?[]{}#~!\\") {
		return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
	}
	return text
}

// Acceptance names the checks that may fail, for some flows, without holding their batches back.
type Acceptance struct {
	Checks []string
	Flows  []*pipeline.Flow
	// By is who said so.
	By string
}

// Validate refuses a name that is no check of the flows' tables.
func (a Acceptance) Validate() error {
	var known []string
	for _, f := range a.Flows {
		for _, check := range f.Node.Checks {
			known = append(known, check.Name)
		}
	}
	for _, name := range a.Checks {
		if !schema.HasName(known, name) {
			return fmt.Errorf("the streams that are named have no check %q%s", name, fault.DidYouMean(name, known))
		}
	}
	return nil
}

// Gate stands between a transaction and its commit, whatever kind of flow filled it.
type Gate struct {
	Env *Env
	Tx  *lake.Tx
	// Reports has what each flow of one node put into the transaction. Judge adds how the checks fared.
	Reports  map[*pipeline.Flow]*Report
	Accepted Acceptance

	// writers are the flows in Reports, in their node's order.
	writers []*pipeline.Flow
	target  *lake.Draft
	// isIdle is set if only the checks are new.
	isIdle bool
}

// Judge holds the table as it would be against its contracts and checks, and records that in the flows' progress.
// It looks at nothing unless the table has some, and they or its rows are new.
func (g Gate) Judge(ctx context.Context) error {
	var node *pipeline.Node
	for f := range g.Reports {
		node = f.Node
	}
	if node == nil || !node.IsStored() {
		return nil
	}
	g.writers = slices.DeleteFunc(slices.Clone(node.Flows), func(f *pipeline.Flow) bool { return g.Reports[f] == nil })
	promises := node.Promises()
	if promises != "" {
		g.isIdle = !g.Tx.Alters(lake.Target) && !slices.ContainsFunc(g.writers, func(f *pipeline.Flow) bool { return g.Reports[f].Read > 0 })
		if g.isIdle && !slices.ContainsFunc(g.writers, func(f *pipeline.Flow) bool { return g.isUnjudged(f, promises) }) {
			return nil
		}
		isComplete, err := g.judge(ctx, node)
		if err != nil {
			return err
		}
		if !isComplete {
			promises = ""
		}
	}
	for _, f := range g.writers {
		if f.Refine != nil {
			g.remember(f, g.written(f))
		}
	}
	for id, progress := range g.Tx.Flows {
		progress.Judged = promises
		if g.Tx.IsReset() {
			progress.Volumes = g.Tx.Base().Flows[id].Volumes
		}
		g.Tx.Flows[id] = progress
	}
	return nil
}

func (g *Gate) isUnjudged(f *pipeline.Flow, promises string) bool {
	progress, hasRun := g.Tx.Flows[f.ID()]
	return hasRun && progress.Judged != promises
}

// judge reports whether there was a table to judge, and no check has to wait for another.
func (g *Gate) judge(ctx context.Context, node *pipeline.Node) (isComplete bool, err error) {
	if g.target, err = g.Tx.Table(ctx, lake.Target); err != nil || !g.target.Exists() {
		return false, err
	}
	for _, f := range node.Flows {
		if err := checkContract(f, g.target.Schema); err != nil && f.IsEnabled() {
			return false, Place(f, err)
		}
	}
	isComplete = true
	var failures []error
	for _, check := range node.Checks {
		writer := g.writers[max(0, slices.Index(g.writers, check.Flow))]
		if len(check.Volume) > 0 && writer != check.Flow {
			continue
		}
		finding, err := g.try(ctx, check)
		if err != nil {
			return false, Place(check.Flow, err)
		}
		isComplete = isComplete && !finding.isPremature
		failures = append(failures, g.decide(check, writer, finding))
	}
	return isComplete, errors.Join(failures...)
}

// decide adds a finding to a flow's report, and returns the checkFailure if it holds the batch back.
func (g *Gate) decide(check *pipeline.Check, writer *pipeline.Flow, finding Finding) (failure error) {
	report := g.Reports[writer]
	result := rules.CheckResult{
		Name: check.Name, Action: cmp.Or(check.Action, rules.Fail), Status: rules.CheckFailed, Offending: finding.Offending,
	}
	isNamed := slices.ContainsFunc(g.writers, func(f *pipeline.Flow) bool { return slices.Contains(g.Accepted.Flows, f) })
	switch {
	case finding.isSkipped || finding.isPremature:
		result.Status = rules.CheckSkipped
	case finding.Summary == "":
		result.Status = rules.CheckPassed
	case check.Warns():
		warning := fmt.Sprintf("the check %s failed: %s; it only warns", check.Name, finding.Summary)
		if len(finding.Examples) > 0 {
			warning += ". Such as: " + strings.Join(finding.Examples, "; ")
		}
		report.warn(warning)
	case isNamed && schema.HasName(g.Accepted.Checks, check.Name):
		result.Status, result.AcceptedBy = rules.CheckAccepted, g.Accepted.By
		report.warn(fmt.Sprintf("the check %s failed: %s; %s accepted that for %s", check.Name, finding.Summary, g.Accepted.By, writer.Node))
	default:
		failure = checkFailure{check, writer, finding, report.Technique == replayed, g.Tx.IsReset()}
	}
	report.Checks = append(report.Checks, result)
	return failure
}
