package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"ingest/controltable"
	"ingest/generic"
	"ingest/internal/engine"
	"ingest/internal/metadata"
	"ingest/internal/pipeline/flow"
	"ingest/internal/workspace"
)

// The groups of commands in the help.
const (
	groupStart   = "start"
	groupRun     = "run"
	groupChange  = "change"
	groupInspect = "inspect"
)

// commands holds each command's constructor; a command's file adds its own with register.
var commands []func(*app) *cobra.Command

func register(command func(*app) *cobra.Command) struct{} { //nolint:unparam // a result lets it be called outside a function
	commands = append(commands, command)
	return struct{}{}
}

// app is what all commands share.
type app struct {
	stdout, stderr io.Writer
	// The global flags.
	dir, env, memoryLimit string
	verbose               bool
	// started is set once the command line is understood.
	started   bool
	workspace *generic.Workspace
}

func (a *app) root() *cobra.Command {
	root := &cobra.Command{
		Use:   "ingest",
		Short: "Keep Delta Lake tables up to date from the rows of a control table",
		Long: `ingest turns each row of a control table into bronze, silver and gold Delta Lake tables.

Exit status: 0 done; 1 a stream failed or is invalid; 2 bad usage, or YAML refused;
3 another live run holds the streams; 130 interrupted.`,
		Example:       "  ingest demo\n  ingest -C ingest-demo sync",
		Version:       version(),
		SilenceUsage:  true,
		SilenceErrors: true,
		PersistentPreRunE: func(command *cobra.Command, _ []string) error {
			if err := command.ValidateRequiredFlags(); err != nil {
				return err
			}
			a.started = true
			if a.verbose {
				command.SetContext(engine.WithLog(command.Context(), a.newLog(false)))
			}
			return nil
		},
	}
	root.SetOut(a.stdout)
	root.SetErr(a.stderr)
	flags := root.PersistentFlags()
	flags.StringVarP(&a.dir, "dir", "C", "", "the workspace's folder (default: the current one)")
	flags.StringVar(&a.env, "env", "", "the environment whose vars and settings apply")
	flags.StringVar(&a.memoryLimit, "memory-limit", "", "the memory that all flows share, such as 2GB (default: 80% of the machine's)")
	flags.BoolVar(&a.verbose, "verbose", false, "log each SQL statement and its time to stderr")
	flags.VisitAll(func(flag *pflag.Flag) {
		variable := "INGEST_" + strings.ToUpper(strings.ReplaceAll(flag.Name, "-", "_"))
		flag.Usage += " [$" + variable + "]"
		_ = flag.Value.Set(os.Getenv(variable))
	})
	root.AddGroup(
		&cobra.Group{ID: groupStart, Title: "Get started:"}, &cobra.Group{ID: groupRun, Title: "Run:"},
		&cobra.Group{ID: groupChange, Title: "Change the metadata:"}, &cobra.Group{ID: groupInspect, Title: "Look:"},
	)
	for _, command := range commands {
		root.AddCommand(command(a))
	}
	root.InitDefaultCompletionCmd()
	if completion, _, err := root.Find([]string{"completion"}); err == nil {
		completion.Example = "  source <(ingest completion bash)"
	}
	return root
}

// open opens the workspace for a command that changes the lake.
func (a *app) open() (*generic.Workspace, error) { return a.openAs(false) }

// openReadOnly opens the workspace for a command that only looks at the lake.
func (a *app) openReadOnly() (*generic.Workspace, error) { return a.openAs(true) }

func (a *app) openAs(readOnly bool) (*generic.Workspace, error) {
	const leastMemory = 64_000_000
	limit, err := metadata.ParseSize(cmp.Or(a.memoryLimit, "0"))
	if err != nil {
		return nil, usage("--memory-limit: %w", err)
	}
	if limit > 0 && limit < leastMemory {
		return nil, usage("--memory-limit: %s is too little; give at least %s", limit, metadata.Size(leastMemory))
	}
	a.close()
	resources, err := workspace.Open(workspace.Config{Dir: a.dir, Env: a.env, MemoryLimit: int64(limit), ReadOnly: readOnly})
	if err != nil {
		return nil, err
	}
	a.workspace = &generic.Workspace{Resources: resources}
	return a.workspace, nil
}

// look returns the streams as the next sync would find them, and the lake, without changing either.
func (a *app) look(ctx context.Context) (*flow.Env, error) {
	env, _, err := a.preview(ctx)
	return env, err
}

// preview is look, with what applying the YAML would report.
func (a *app) preview(ctx context.Context) (*flow.Env, controltable.Report, error) {
	w, err := a.openReadOnly()
	if err != nil {
		return nil, controltable.Report{}, err
	}
	return w.Preview(ctx)
}

func (a *app) close() {
	if a.workspace != nil {
		_ = a.workspace.Close() // all that matters is committed by now
		a.workspace = nil
	}
}

func (a *app) warn(messages ...string) {
	for _, message := range messages {
		fmt.Fprintln(a.stderr, "warning:", oneLine(message))
	}
}

// refusals prints the mistakes and conflicts in the YAML, and reports whether there were any.
func (a *app) refusals(report controltable.Report) bool {
	a.problems(slices.Concat(report.Refusals, report.Conflicts))
	return !report.OK()
}

func (a *app) problems(problems []controltable.Problem) {
	for _, problem := range problems {
		fmt.Fprintln(a.stderr, "error:", printable(problem.Error()))
	}
}

// completeStreams completes the names of streams.
func (a *app) completeStreams(command *cobra.Command, _ []string, _ string) ([]string, cobra.ShellCompDirective) {
	var names []string
	if outcome, err := controltable.Preview(command.Context(), cmp.Or(a.dir, "."), controltable.Proposal{Env: a.env}); err == nil {
		for _, stream := range outcome.After.Streams {
			names = append(names, stream.Name)
		}
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}
