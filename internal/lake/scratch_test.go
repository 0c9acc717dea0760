package lake

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
)

func TestASweepTakesOnlyWhatADeadRunLeft(t *testing.T) {
	in := t.TempDir()
	live, remove, err := TempFolder(in)
	if err != nil {
		t.Fatal(err)
	}
	defer remove()
	dead := filepath.Join(in, "ingest-run-ABCDEFGHIJKLMNOPQRSTUVWXYZ")
	lockless := filepath.Join(in, "ingest-run-ZYXWVUTSRQPONMLKJIHGFEDCBA")
	users := filepath.Join(in, "ingest-run-nightly")
	err = errors.Join(os.Mkdir(dead, 0o700), os.Mkdir(lockless, 0o700), os.Mkdir(users, 0o700),
		os.WriteFile(dead+".lock", nil, 0o600), os.WriteFile(users+".lock", nil, 0o600))
	if err != nil {
		t.Fatal(err)
	}
	SweepTemp(in)
	for path, stays := range map[string]bool{live: true, lockless: true, users: true, users + ".lock": true, dead: false} {
		if _, err := os.Stat(path); (err == nil) != stays {
			t.Errorf("%s should stay: %t, but its state is: %v", filepath.Base(path), stays, err)
		}
	}
}
