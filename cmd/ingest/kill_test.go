package main

import (
	"errors"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"ingest/generic"
	"ingest/internal/lake"
	"ingest/internal/testkit"
)

func ingestIn(dir string, args ...string) *exec.Cmd {
	command := exec.Command("ingest", args...)
	command.Dir = dir
	return command
}

func mustRun(t *testing.T, dir string, args ...string) string {
	t.Helper()
	var stderr strings.Builder
	command := ingestIn(dir, args...)
	command.Stderr = &stderr
	stdout, err := command.Output()
	if err != nil {
		t.Fatalf("ingest %s: %v\n%s", strings.Join(args, " "), err, stderr.String())
	}
	return string(stdout)
}

func checkStep(t *testing.T, dir string, step testkit.Step) {
	t.Helper()
	if wrong := mustRun(t, dir, "query", "--format", "csv", step.Check(dir)); wrong != "wrong\n" {
		t.Fatalf("after %s: %s", step.Name, wrong)
	}
	mustRun(t, dir, "verify")
}

// interrupt signals a command at random moments, later each time, until it ends by itself.
func interrupt(t *testing.T, dir string, args []string, signal syscall.Signal, random *rand.Rand, between func()) (interrupted int) {
	for window := 60 * time.Millisecond; ; window += window / 5 {
		var output strings.Builder
		command := ingestIn(dir, args...)
		command.Stderr = &output
		if err := command.Start(); err != nil {
			t.Fatal(err)
		}
		timer := time.AfterFunc(window/3+time.Duration(random.Int64N(int64(window))), func() { _ = command.Process.Signal(signal) })
		err := command.Wait()
		timer.Stop()
		if err == nil {
			return interrupted
		}
		if status := command.ProcessState.ExitCode(); status != -1 && (signal == syscall.SIGKILL || status != exitInterrupted) {
			t.Fatalf("ingest %s: %v\n%s", strings.Join(args, " "), err, output.String())
		}
		interrupted++
		between()
	}
}

func TestASignalAtAnyMomentLosesAndRepeatsNothing(t *testing.T) {
	for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGINT} {
		t.Run(signal.String(), func(t *testing.T) {
			t.Parallel()
			dir, random, interrupted := t.TempDir(), rand.New(rand.NewPCG(uint64(signal), 7)), 0
			for _, step := range testkit.Scenario(20_000) {
				step.Prepare(t, dir)
				interrupted += interrupt(t, dir, step.Args, signal, random, func() {
					if files, _ := filepath.Glob(filepath.Join(dir, "control.db*")); random.IntN(4) == 0 {
						for _, file := range files {
							_ = os.Remove(file)
						}
					}
				})
				checkStep(t, dir, step)
			}
			t.Logf("interrupted %d times", interrupted)
			if interrupted < 5 {
				t.Errorf("only %d runs were interrupted", interrupted)
			}
			if left, _ := filepath.Glob(filepath.Join(dir, "lake", "_scratch", "*", "*")); len(left) > 0 {
				t.Errorf("scratch files are left: %v", left)
			}
		})
	}
}

func TestARunLeavesHeldTablesAloneOrWaitsForThem(t *testing.T) {
	t.Parallel()
	r := newRig(t, "streams: [{name: held, source: landing}, {name: free, source: landing}]")
	r.write("landing/1.csv", "id,v\n1,a\n")
	w, err := generic.Open(generic.Config{Dir: r.dir})
	r.must(err)
	defer w.Close()
	unlock, err := w.LockAll(t.Context(), []lake.Name{lake.ParseName("silver.held")}, false)
	r.must(err)
	defer unlock()
	waiter := r.command("sync", "--wait", "held")
	r.must(waiter.Start())
	r.run(exitBusy, "sync")
	r.want("SELECT name FROM system.tables WHERE layer = 'silver' AND rows > 0", "silver.free")
	unlock()
	r.must(waiter.Wait())
	r.want("SELECT id FROM silver.held", "1")
}

// The journal alone keeps this true, whether or not the locks work.
func TestOverlappingRunsLoseAndRepeatNothing(t *testing.T) {
	dir := t.TempDir()
	for _, step := range testkit.Scenario(20_000)[:3] {
		step.Prepare(t, dir)
		var group sync.WaitGroup
		for _, args := range [][]string{{"sync"}, {"sync"}, {"sync", "--wait"}, {"sync", "history"}} {
			group.Go(func() {
				output, err := ingestIn(dir, args...).CombinedOutput()
				failure, _ := errors.AsType[*exec.ExitError](err)
				if err != nil && (failure == nil || failure.ExitCode() != exitBusy || args[len(args)-1] == "--wait") {
					t.Errorf("%v: %v\n%s", args, err, output)
				}
			})
		}
		group.Wait()
		checkStep(t, dir, step)
	}
}
