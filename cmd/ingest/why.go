package main

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"ingest/generic"
	"ingest/internal/ops"
	"ingest/internal/ops/access"
	"ingest/internal/pipeline/flow"
)

var _ = register(func(a *app) *cobra.Command {
	var question ops.Question
	var asJSON bool
	command := &cobra.Command{
		Use:     "why TABLE --where CONDITION",
		GroupID: groupInspect,
		Short:   "Say what became of some records: why a row is missing, or is there",
		Long: `Find the records that meet a condition, and follow each from its file or offset into the table: not yet processed,
held, malformed, filtered, dropped, quarantined, a duplicate, superseded, deleted, retracted or present. Nothing is changed.`,
		Example: `  ingest why silver.orders --where 'order_id = 141'
  ingest why clicks --where '_partition = 2 AND _offset = 500' --json`,
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: a.completeStreams,
		RunE: func(command *cobra.Command, args []string) error {
			if strings.TrimSpace(question.Where) == "" {
				return usage("say which records, as in: --where 'order_id = 141'")
			}
			if question.Table = args[0]; question.Limit < 1 {
				return usage("--limit must be at least 1")
			}
			env, err := a.look(command.Context())
			if err != nil {
				return err
			}
			answer, err := ops.Why(command.Context(), env, access.Everything(env.Graph), question)
			switch {
			case errors.Is(err, flow.ErrCondition) || errors.Is(err, generic.ErrOptions):
				return usageError{err}
			case err != nil:
				return err
			case asJSON:
				return printJSON(a.stdout, answer)
			}
			return printAnswer(a.stdout, answer)
		},
	}
	command.Flags().StringVar(&question.Where, "where", "", "a SQL condition over the table's columns, or its source's")
	command.Flags().IntVar(&question.Limit, "limit", 50, "follow at most so many records, the newest")
	command.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return command
})

func printAnswer(out io.Writer, answer *ops.Answer) error {
	var lines []string
	record := func(label string, r flow.Record) {
		if text := strings.TrimSpace(r.Place() + "  " + r.Text); text != "" {
			lines = append(lines, "    "+label+oneLine(text))
		}
	}
	for i, fate := range answer.Records {
		if i == 0 || answer.Records[i-1].Table != fate.Table {
			lines = append(lines, fate.Table)
		}
		lines = append(lines, "  "+fate.Fate+": "+oneLine(fate.Detail))
		record("", fate.Record)
		if fate.Other != nil {
			record("the other record: ", *fate.Other)
		}
		if fate.QuarantineID != "" {
			lines = append(lines, fmt.Sprintf("    in %s, with the id %s", fate.Quarantine, fate.QuarantineID))
		}
	}
	if len(answer.Records) == 0 {
		lines = append(lines, "No such record was found.")
	}
	if answer.More {
		lines = append(lines, "Older records match too; narrow the condition, or raise --limit.")
	}
	for _, note := range answer.Notes {
		lines = append(lines, "note: "+oneLine(note))
	}
	_, err := fmt.Fprintln(out, strings.Join(lines, "\n"))
	return err
}
