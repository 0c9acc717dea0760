// Command ingest keeps Delta Lake tables up to date from the rows of a control table.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"syscall"

	"ingest/controltable"
	"ingest/generic"
	"ingest/internal/pipeline/flow"
	"ingest/internal/workspace"
)

// The exit statuses.
const (
	exitFailed      = 1
	exitUsage       = 2
	exitBusy        = 3
	exitInterrupted = 130
)

// exit, as a command's error, sets the status after the command has said all there is to say.
type exit int

func (e exit) Error() string { return fmt.Sprintf("exit status %d", int(e)) }

// usageError is a mistake in how a command was called.
type usageError struct{ error }

func usage(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

func main() { os.Exit(run()) }

// ballast is never touched, so it takes no memory itself. Go collects garbage whenever the heap has doubled,
// and with so small a heap as most runs have, it would do that all the time.
var ballast = make([]byte, 16<<20)

func run() int {
	defer runtime.KeepAlive(ballast)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	// A second signal ends the process at once, which is as safe as the first.
	context.AfterFunc(ctx, stop)
	a := &app{stdout: os.Stdout, stderr: os.Stderr}
	defer a.close()
	command, err := a.root().ExecuteContextC(ctx)
	if err != nil && ctx.Err() != nil {
		fmt.Fprintln(a.stderr, "interrupted")
		return exitInterrupted
	}
	if status, said := errors.AsType[exit](err); said || err == nil {
		return int(status)
	}
	fmt.Fprintln(a.stderr, "error:", a.scrub(err.Error()))
	if !a.started {
		fmt.Fprintf(a.stderr, "See '%s --help'.\n", command.CommandPath())
		return exitUsage
	}
	return statusOf(err)
}

func statusOf(err error) int {
	if _, ok := errors.AsType[usageError](err); ok {
		return exitUsage
	}
	for _, mistake := range []error{
		generic.ErrOptions, workspace.ErrNotWorkspace, workspace.ErrSettings, controltable.ErrUnknownEnvironment, controltable.ErrNotFound,
		flow.ErrNoQuarantine,
	} {
		if errors.Is(err, mistake) {
			return exitUsage
		}
	}
	if errors.Is(err, workspace.ErrBusy) {
		return exitBusy
	}
	return exitFailed
}
