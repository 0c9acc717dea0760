package controldb

import (
	"bytes"
	"database/sql"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func TestMain(m *testing.M) {
	if dir := os.Getenv("CONTROLDB_TEST_OPEN"); dir != "" {
		if _, err := Open(dir); err != nil {
			panic(err)
		}
		return
	}
	os.Exit(m.Run())
}

func mustOpen(t *testing.T, dir string, statements ...string) *sql.DB {
	t.Helper()
	db, err := Open(dir)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { db.Close() })
	for _, statement := range statements {
		if _, err := db.Exec(statement); err != nil {
			t.Fatal(err)
		}
	}
	return db
}

func wantError(t *testing.T, err error, says string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), says) {
		t.Errorf("got %v, want an error about %q", err, says)
	}
}

func TestProcessesCreateItAtOnce(t *testing.T) {
	for range 5 {
		dir, failures := t.TempDir(), make(chan string)
		const rivals = 6
		for range rivals {
			go func() {
				child := exec.Command(os.Args[0])
				child.Env = append(os.Environ(), "CONTROLDB_TEST_OPEN="+dir)
				output, _ := child.CombinedOutput()
				failures <- string(output)
			}()
		}
		for range rivals {
			if output := <-failures; strings.Contains(output, "panic") {
				t.Error(output)
			}
		}
		var mode string
		if err := mustOpen(t, dir).QueryRow("PRAGMA journal_mode").Scan(&mode); err != nil || mode != "wal" {
			t.Errorf("journal mode %q, %v", mode, err)
		}
	}
}

func TestOpeningACurrentFileWritesNothing(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "odd ?#% name")
	if _, err := OpenExisting(dir); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("got %v, want ErrNotExist", err)
	}
	if err := os.Mkdir(dir, 0o700); err != nil {
		t.Fatal(err)
	}
	mustOpen(t, dir).Close()
	before, _ := os.ReadFile(filepath.Join(dir, FileName))
	mustOpen(t, dir).Close()
	db, err := OpenExisting(dir)
	if err != nil {
		t.Fatal(err)
	}
	_, err = db.Exec("INSERT INTO streams (name) VALUES ('a')")
	wantError(t, err, "readonly")
	db.Close()
	after, _ := os.ReadFile(filepath.Join(dir, FileName))
	if files, _ := os.ReadDir(dir); len(before) == 0 || !bytes.Equal(before, after) || len(files) != 1 {
		t.Errorf("the workspace changed: %v", files)
	}
}

func TestRefusals(t *testing.T) {
	newer := t.TempDir()
	mustOpen(t, newer, "PRAGMA user_version = 999")
	_, err := Open(newer)
	wantError(t, err, "newer ingest")

	foreign := t.TempDir()
	mustOpen(t, foreign, "PRAGMA user_version = 0")
	_, err = Open(foreign)
	wantError(t, err, "did not make")

	damaged := t.TempDir()
	if err := os.WriteFile(filepath.Join(damaged, FileName), bytes.Repeat([]byte("junk"), 500), 0o600); err != nil {
		t.Fatal(err)
	}
	_, err = Open(damaged)
	wantError(t, err, "move it aside")
	_, err = OpenExisting(damaged)
	wantError(t, err, "move it aside")
}

func TestALockedFileSaysWhatToDo(t *testing.T) {
	defer func(usual time.Duration) { busyTimeout = usual }(busyTimeout)
	busyTimeout = 10 * time.Millisecond
	dir := t.TempDir()
	held, err := mustOpen(t, dir).Begin()
	if err != nil {
		t.Fatal(err)
	}
	wantError(t, Write(t.Context(), mustOpen(t, dir), func(*sql.Tx) error { return nil }), "commit or close it")
	if err := held.Rollback(); err != nil {
		t.Error(err)
	}
}
