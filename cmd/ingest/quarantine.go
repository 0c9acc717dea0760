package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"ingest/generic"
	"ingest/internal/engine"
	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/ops/catalog"
	"ingest/internal/pipeline/flow"
	"ingest/internal/pipeline/rules"
	"ingest/quarantine"
)

var _ = register(func(a *app) *cobra.Command {
	var request quarantine.Request
	command := &cobra.Command{
		Use:     "quarantine",
		GroupID: groupRun,
		Short:   "List, replay or discard rejected rows",
		Example: "  ingest quarantine list orders --rule paid\n  ingest quarantine replay orders",
		Args:    cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			return usage("say what to do: quarantine list, replay or discard")
		},
	}
	flags := command.PersistentFlags()
	flags.StringVar(&request.Rule, "rule", "", "only rows that failed this rule, or have this reason (such as malformed)")
	flags.StringVar(&request.Where, "where", "", "only rows for which this SQL condition is true")
	flags.Int64SliceVar(&request.IDs, "id", nil, "only the rows with these ids, as list shows them")
	for _, sub := range []*cobra.Command{a.quarantineList(&request), a.quarantineReplay(&request), a.quarantineDiscard(&request)} {
		sub.Args, sub.ValidArgsFunction = cobra.ExactArgs(1), a.completeStreams
		sub.PreRunE = func(_ *cobra.Command, args []string) error {
			request.Name = args[0]
			// A script's unset variable must not turn a few rows into all of them.
			for _, name := range []string{"rule", "where"} {
				if flag := flags.Lookup(name); flag.Changed && strings.TrimSpace(flag.Value.String()) == "" {
					return usage("--%s is empty; leave it out to take every row", name)
				}
			}
			return nil
		}
		command.AddCommand(sub)
	}
	return command
})

func (a *app) quarantineList(request *quarantine.Request) *cobra.Command {
	var format string
	var limit int64
	command := &cobra.Command{
		Use:     "list NAME",
		Short:   "Show a stream's rejected rows, and why each was rejected",
		Example: "  ingest quarantine list orders\n  ingest quarantine list orders --where 'amount < 0' --format csv",
		RunE: func(command *cobra.Command, _ []string) error {
			if !command.Flags().Changed("limit") && format != "table" {
				limit = 0
			}
			return a.listQuarantine(command.Context(), *request, format, limit)
		},
	}
	formatFlag(command, &format)
	command.Flags().Int64VarP(&limit, "limit", "n", 100, "how many to show in a table; 0 for all")
	return command
}

func (a *app) listQuarantine(ctx context.Context, request quarantine.Request, format string, limit int64) error {
	env, err := a.look(ctx)
	if err != nil {
		return err
	}
	flows, err := flow.Quarantined(env.Graph, request.Name)
	if err != nil {
		return err
	}
	if last := flows[len(flows)-1]; last.Node != flows[0].Node {
		return usage("%s has several quarantines; name one table, such as %s", request.Name, last.Node)
	}
	session := catalog.NewQuerySession(env)
	defer session.Close()
	choice := flow.Choice{Rule: request.Rule, Where: request.Where, IDs: request.IDs}
	rows, columns, err := flow.RejectedRows(ctx, env, session.Session, flows, choice)
	if _, none := errors.AsType[flow.Waiting](err); none {
		fmt.Fprintln(a.stderr, "nothing is in quarantine")
		if format == "table" {
			return nil
		}
		// A program still gets what it asked for, with the columns that every quarantine has.
		columns = rules.Explanation
		rows = sqlb.Empty(append(schema.Schema{flow.Arrival}, columns...))
	} else if err != nil {
		return err
	}
	total, err := engine.Count(ctx, session, rows)
	if err != nil {
		return err
	}
	if doubt := choice.DoubtOfRule(flows); total == 0 && doubt != "" {
		a.warn(doubt)
	}
	id := sqlb.Ident(flow.Arrival.Name)
	rows = sqlb.F("SELECT $1 AS _id, $2 FROM ($3) ORDER BY $1", id, sqlb.Idents(columns.Names()...), rows)
	if limit > 0 && total > limit {
		rows = sqlb.F("$1 LIMIT $2", rows, sqlb.Int(limit))
		defer fmt.Fprintf(a.stderr, "the first %s of %s; --limit 0 shows all\n", count(limit), plural(total, "row"))
	}
	result, err := session.Result(ctx, rows)
	if err != nil {
		return err
	}
	return a.printRows(ctx, result, format)
}

func (a *app) quarantineReplay(request *quarantine.Request) *cobra.Command {
	command := &cobra.Command{
		Use:   "replay NAME",
		Short: "Run today's rules over the quarantine",
		Long: `Run today's filter, columns and rules over a stream's quarantine. Rows that pass move on, once;
rows that today's rules drop or filter leave it; the rest, and malformed records, stay.`,
		Example: "  ingest quarantine replay orders && ingest sync",
	}
	command.Flags().StringArrayVar(&request.Accept, "accept", nil, "let the rows through, though this `CHECK` fails")
	return a.quarantineAction(command, request, quarantine.Replay, func(o quarantine.Outcome) string {
		return fmt.Sprintf("replayed %s: %d written, %d still in quarantine, %d dropped, %d filtered",
			plural(o.Read, "row"), o.Written, o.Quarantined, o.Dropped, o.Filtered)
	})
}

func (a *app) quarantineDiscard(request *quarantine.Request) *cobra.Command {
	var yes bool
	command := &cobra.Command{
		Use:     "discard NAME",
		Short:   "Delete rows from the quarantine",
		Long:    "Delete rows from a stream's quarantine. Bronze keeps them, so a full refresh judges them again.",
		Example: "  ingest quarantine discard orders --rule malformed",
	}
	command.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask on a terminal")
	discard := func(ctx context.Context, w *generic.Workspace, r quarantine.Request) (quarantine.Outcome, error) {
		if all := r.Rule == "" && r.Where == "" && len(r.IDs) == 0; all && !yes {
			if err := a.confirm(ctx, "Discard the whole quarantine of "+r.Name+"?"); err != nil {
				return quarantine.Outcome{}, err
			}
		}
		return quarantine.Discard(ctx, w, r)
	}
	return a.quarantineAction(command, request, discard, func(o quarantine.Outcome) string { return "discarded " + plural(o.Dropped, "row") })
}

func (a *app) quarantineAction(command *cobra.Command, request *quarantine.Request,
	act func(context.Context, *generic.Workspace, quarantine.Request) (quarantine.Outcome, error), describe func(quarantine.Outcome) string,
) *cobra.Command {
	asJSON := command.Flags().Bool("json", false, "print JSON")
	command.Flags().BoolVar(&request.Wait, "wait", false, "wait for a run that holds the table")
	command.RunE = func(command *cobra.Command, _ []string) error {
		w, err := a.open()
		if err != nil {
			return err
		}
		outcome, err := act(command.Context(), w, *request)
		a.warn(outcome.Warnings...)
		switch {
		case err != nil:
		case *asJSON:
			err = printJSON(a.stdout, outcome)
		default:
			_, err = fmt.Fprintln(a.stdout, describe(outcome))
		}
		return err
	}
	return command
}
