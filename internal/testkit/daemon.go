package testkit

import (
	"net"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"
	"time"
)

// daemon is the home of a throw-away database server: a folder, a loopback port and an account.
type daemon struct {
	dir  string
	port int

	t       testing.TB
	account *syscall.Credential
}

// newDaemon makes a home that lasts for the test. Servers refuse to run as root, so under root
// their programs run as the named account.
func newDaemon(t testing.TB, account string) *daemon {
	t.Helper()
	// Not t.TempDir: another account cannot enter it, and socket paths must be short.
	dir, err := os.MkdirTemp("", "ingest-"+account+"-")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	d := &daemon{dir: dir, port: listener.Addr().(*net.TCPAddr).Port, t: t}
	if os.Geteuid() != 0 {
		return d
	}
	owner, err := user.Lookup(account)
	if err != nil {
		Missing(t, "the account "+account)
	}
	uid, _ := strconv.Atoi(owner.Uid)
	gid, _ := strconv.Atoi(owner.Gid)
	if err := os.Chown(dir, uid, gid); err != nil {
		t.Fatal(err)
	}
	d.account = &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}
	return d
}

func (d *daemon) command(program string, args []string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Dir = d.dir
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: d.account}
	return cmd
}

// write makes a file that the server can read, and returns its path.
func (d *daemon) write(name, text string) string {
	d.t.Helper()
	path := filepath.Join(d.dir, name)
	if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
		d.t.Fatal(err)
	}
	return path
}

// run runs a set-up program to its end.
func (d *daemon) run(program string, args ...string) {
	d.t.Helper()
	if output, err := d.command(program, args).CombinedOutput(); err != nil {
		d.t.Fatalf("%s: %v\n%s", program, err, output)
	}
}

// serve starts the server, waits until ready succeeds, and sends it the signal stop when the test ends.
func (d *daemon) serve(ready func() error, stop os.Signal, program string, args ...string) {
	d.t.Helper()
	log, err := os.Create(filepath.Join(d.dir, "server.log"))
	if err != nil {
		d.t.Fatal(err)
	}
	defer log.Close()
	cmd := d.command(program, args)
	cmd.Stdout, cmd.Stderr = log, log
	if err := cmd.Start(); err != nil {
		d.t.Fatal(err)
	}
	exited := make(chan struct{})
	go func() { _ = cmd.Wait(); close(exited) }()
	d.t.Cleanup(func() { _ = cmd.Process.Signal(stop); <-exited })

	deadline := time.After(2 * time.Minute)
	for err := ready(); err != nil; err = ready() {
		select {
		case <-time.After(50 * time.Millisecond):
			continue
		case <-exited:
		case <-deadline:
		}
		output, _ := os.ReadFile(log.Name())
		d.t.Fatalf("%s did not start: %v\n%s", program, err, output)
	}
}
