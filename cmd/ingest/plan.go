package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"ingest/controltable"
	"ingest/internal/metadata"
	"ingest/internal/ops"
)

var _ = register(func(a *app) *cobra.Command {
	var force, withDiff bool
	var flags diffFlags
	command := &cobra.Command{
		Use:     "plan",
		GroupID: groupChange,
		Short:   "Show what the YAML would change, and what that costs",
		Long: `Show how the YAML differs from the control table, field by field, and change nothing.

Each change is cosmetic, applies to new rows, recomputes a view, or needs a full refresh. The plan says
how much data that touches, what lies downstream, and how many stored rows each new rule would reject.
With --diff it also builds the changed tables, in a temporary branch, and shows which stored rows would differ.
The exit status is 0 whenever the metadata is valid and, with --diff, those tables can be built.`,
		Example: "  ingest plan\n  ingest plan --env prod --json\n  ingest plan --diff --format markdown    # for a pull request",
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if err := flags.check(command.Flags()); err != nil {
				return err
			}
			if !withDiff && len(flags.Keys)+len(flags.Ignore) > 0 {
				return usage("--keys and --ignore go with --diff")
			}
			return a.plan(command.Context(), force, withDiff, flags)
		},
	}
	command.Flags().BoolVar(&force, "force", false, "show what apply --force would do")
	command.Flags().BoolVar(&withDiff, "diff", false, "show which stored rows a full refresh under the YAML would alter")
	flags.addTo(command.Flags())
	return command
})

func (a *app) plan(ctx context.Context, force, withDiff bool, flags diffFlags) error {
	w, err := a.openReadOnly()
	if err != nil {
		return err
	}
	proposal := controltable.Proposal{Env: w.Config().Env, Force: force}
	outcome, err := controltable.Preview(ctx, w.Config().Dir, proposal)
	if err != nil {
		return err
	}
	env, err := w.Env(ctx, outcome.After)
	if err != nil {
		return err
	}
	p, err := ops.MakePlan(ctx, env, outcome)
	if err != nil {
		return err
	}
	var d *ops.Diff
	if withDiff {
		if d, err = ops.DiffPlan(ctx, w, env, outcome, proposal, flags.DiffOptions); err != nil {
			return err
		}
	}
	switch {
	case flags.asJSON:
		err = printJSON(a.stdout, struct {
			*ops.Plan
			*ops.Diff
		}{p, d})
	case flags.format == "markdown":
		printMarkdownPlan(a.stdout, p, d)
	case withDiff:
		printPlan(a.stdout, p)
		fmt.Fprint(a.stdout, "\nAfter a full refresh under the YAML:\n\n")
		printDiff(a.stdout, d)
	default:
		printPlan(a.stdout, p)
	}
	// A conflict is no mistake in the metadata, so it does not fail the plan.
	a.warnings(slices.Concat(p.Conflicts, p.Warnings))
	a.problems(slices.Concat(p.Refusals, p.Problems))
	if withDiff {
		a.diffProblems(d)
	}
	return exitStatus(err, len(p.Refusals) > 0, len(p.Problems) > 0 || withDiff && len(d.Failures) > 0)
}

// printMarkdownPlan has the problems too, since whoever reads a pull request does not see stderr.
func printMarkdownPlan(w io.Writer, p *ops.Plan, d *ops.Diff) {
	var text strings.Builder
	printPlan(&text, p)
	for _, problem := range slices.Concat(p.Refusals, p.Problems) {
		fmt.Fprintln(&text, "error:", problem.Error())
	}
	for _, problem := range slices.Concat(p.Conflicts, p.Warnings) {
		fmt.Fprintln(&text, "warning:", problem.Error())
	}
	printCodeBlock(w, "### Plan", "text", []string{strings.TrimSpace(text.String())})
	if d != nil {
		printMarkdownDiff(w, d)
	}
}

func printPlan(w io.Writer, p *ops.Plan) {
	for _, d := range p.Definitions {
		printDifference(w, "", d, "")
	}
	var classes [controltable.FullRefresh + 1]int
	for i, s := range p.Streams {
		if i+len(p.Definitions) > 0 {
			fmt.Fprintln(w)
		}
		printStreamPlan(w, s)
		classes[s.Class]++
	}
	var summary []string
	for class, n := range classes {
		if n > 0 {
			summary = append(summary, fmt.Sprintf("%s: %d", controltable.Class(class), n))
		}
	}
	switch {
	case len(p.Streams) > 0:
		fmt.Fprintf(w, "\n%s to change (%s). `ingest apply` or the next sync applies the YAML.\n",
			plural(len(p.Streams), "stream"), strings.Join(summary, ", "))
	case len(p.Conflicts) > 0:
		fmt.Fprintf(w, "%s with SQL edits, and no other change. `ingest plan --force` shows what the YAML would change.\n",
			plural(len(p.Conflicts), "conflict"))
	case len(p.Definitions)+len(p.Refusals) == 0:
		fmt.Fprintln(w, "No changes: the control table has all of the YAML.")
	}
}

var streamActions = map[string]string{
	"insert": "+ %s: new", "update": "~ %s: changed", "indirect": "~ %s: changed by a variable or its template",
	"rename":  "~ %s: renamed; its tables, progress and history go with it",
	"disable": "- %s: removed from the YAML, so disabled; its tables are kept",
}

func printStreamPlan(w io.Writer, s ops.PlannedStream) {
	say := func(format string, args ...any) { fmt.Fprintln(w, oneLine(fmt.Sprintf(format, args...))) }
	say(streamActions[s.Action], s.Name)
	for _, d := range s.Fields {
		switch {
		case s.Action == "disable", d.Field == "name" && s.Action == "insert":
		case s.Action == "insert":
			printDifference(w, "    ", d, "")
		default:
			printDifference(w, "    ", d, labelOf(d))
		}
	}
	if s.Suggestion != "" {
		say("  %s", s.Suggestion)
	}
	// What params or a template's new text come to is visible only in the flows.
	throughTemplate := len(s.Fields) == 0 || slices.ContainsFunc(s.Fields, func(d controltable.Difference) bool { return d.Field == "params" })
	for _, t := range s.Tables {
		say("  %s: %s", t.Name, effectOn(t))
		if throughTemplate {
			for _, d := range t.Fields {
				printDifference(w, "    ", d, labelOf(d))
			}
		}
	}
	for _, t := range s.Downstream {
		say("  downstream %s: %s", t.Name, effectOn(t))
	}
	for _, filter := range s.Filters {
		removes := fmt.Sprintf("would remove %s of %s in %s", count(filter.Removed), plural(filter.Checked, "row"), filter.Source)
		say("  the filter: %s", cmp.Or(filter.Note, removes))
	}
	for _, rule := range s.Rules {
		say("  rule %s (%s): %s", rule.Name, rule.Action, outcomeOf(rule))
		for _, example := range rule.Examples {
			say("      %s", example)
		}
	}
}

// labelOf is a change's class, but for a new promise: that alters no row, and yet is more than cosmetic.
func labelOf(d controltable.Difference) string {
	if d.New != nil && (d.Field == "checks" || d.Field == "contract") {
		return "may stop the stream"
	}
	return d.Class.String()
}

func effectOn(t ops.PlannedTable) string {
	holds, reads := fmt.Sprintf("%s (%s)", plural(t.Rows, "row"), metadata.Size(t.Bytes)), plural(t.InputRows, "row")
	switch {
	case t.Action == "follow" && t.Bytes == 0 && t.Kind != "view" && t.Kind != "deliver":
		return "holds no rows yet"
	case t.Action == "leave":
		return "no longer written; its " + holds + " are kept"
	case t.Action == "create" && t.Rows == 0 && t.InputRows == 0:
		return "new"
	case t.Action == "create" && t.Class != controltable.FullRefresh:
		return "new, from " + reads
	case t.Class == controltable.Cosmetic && t.Action == "follow":
		return "gets no new rows from it"
	case t.Class == controltable.Cosmetic:
		return "no data changes"
	case t.Kind == "view":
		return "a named query, so its readers are affected"
	case t.Kind == "deliver" && t.Class == controltable.FullRefresh:
		return fmt.Sprintf("needs a full refresh, which sends its %s again; stops until `ingest sync --full-refresh %s`", reads, t.Stream)
	case t.Kind == "deliver":
		return "applies to what it delivers from now on"
	case t.Class == controltable.NewRows && t.Action == "follow":
		return "follows as new rows arrive; holds " + holds
	case t.Class == controltable.NewRows:
		return "applies to new rows only; keeps its " + holds
	case t.Class == controltable.Recompute:
		return fmt.Sprintf("recomputes its %s from %s", holds, reads)
	case t.Kind == "load":
		return fmt.Sprintf("needs a full refresh of its %s, from the source; stops until `ingest sync --full-refresh --reread %s`",
			holds, t.Stream)
	case t.Action == "follow":
		return fmt.Sprintf("needs a full refresh of its %s: with its source's, or by `ingest sync --full-refresh %s`", holds, t.Stream)
	}
	return fmt.Sprintf("needs a full refresh of its %s from %s; stops until `ingest sync --full-refresh %s`", holds, reads, t.Stream)
}

func outcomeOf(rule ops.PlannedRule) string {
	if rule.Checked == 0 && rule.Note != "" {
		return rule.Note
	}
	verb := map[string]string{"warn": "warn of", "fail": "fail on"}[rule.Action]
	if verb == "" {
		verb = "reject"
	}
	text := fmt.Sprintf("would %s %s of %s in %s", verb, count(rule.Failed), plural(rule.Checked, "row"), rule.Source)
	if rule.Failed > 0 {
		text += fmt.Sprintf(" (%.3g%%)", 100*float64(rule.Failed)/float64(rule.Checked))
	}
	if rule.Note != "" {
		text += "; " + rule.Note
	}
	return text
}
