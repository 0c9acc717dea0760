package testkit

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
)

// Services are servers that scripts/services started. They stop with this process at the latest.
type Services struct {
	Dir string
	// Env holds the variables that point a client at them.
	Env map[string]string

	script string
}

// The folder is read at start-up, because tests may leave it.
var packageDir, _ = os.Getwd()

// startServices runs servers, by their names in scripts/services, until the test ends.
func startServices(t testing.TB, names ...string) *Services {
	t.Helper()
	root := packageDir
	for _, err := os.Stat(root + "/go.mod"); err != nil && root != "/"; _, err = os.Stat(root + "/go.mod") {
		root = filepath.Dir(root)
	}
	// Not t.TempDir: socket paths must be short.
	dir, err := os.MkdirTemp("", "ingest-services-")
	if err != nil {
		t.Fatal(err)
	}
	s := &Services{Dir: dir, Env: map[string]string{}, script: root + "/scripts/services"}
	t.Cleanup(func() {
		if _, err := s.run("stop"); err != nil {
			t.Error(err)
		}
	})
	output, err := s.run(append([]string{"start"}, names...)...)
	if err != nil {
		t.Fatal(err)
	}
	for word := range strings.FieldsSeq(output) {
		if name, value, found := strings.Cut(word, "="); found {
			s.Env[name] = value
		}
	}
	return s
}

func (s *Services) run(args ...string) (string, error) {
	cmd := exec.Command(s.script, args...)
	cmd.Env = append(os.Environ(), "SERVICES_DIR="+s.Dir, "INGEST_TEST_TOOLS="+Tools(),
		"SERVICES_PORT="+strconv.Itoa(freePorts(12)), "SERVICES_OWNER="+strconv.Itoa(os.Getpid()))
	var problems bytes.Buffer
	cmd.Stderr = &problems
	output, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("scripts/services %s: %w\n%s", args[0], err, problems.Bytes())
	}
	return string(output), nil
}

// freePorts returns the first of a run of free ports, below those that the system hands out.
func freePorts(count int) int {
	first, free := 0, 0
	for tries := 0; free < count && tries < 1000; tries++ {
		first = 20000 + count*rand.N(10000/count)
		for free = 0; free < count; free++ {
			listener, err := net.Listen("tcp", "127.0.0.1:"+strconv.Itoa(first+free))
			if err != nil {
				break
			}
			_ = listener.Close()
		}
	}
	return first
}

// Kill ends one of the servers and its children, as a power cut would.
func (s *Services) Kill(t testing.TB, name string) {
	if _, err := s.run("kill", name); err != nil {
		t.Fatal(err)
	}
}
