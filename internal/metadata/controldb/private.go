package controldb

import (
	"context"
	"database/sql"
	"fmt"
	"os"
	"sync"

	"github.com/mattn/go-sqlite3"
)

// creating keeps connections out while a new file is open here: closing it would drop their locks.
var creating sync.Mutex

// makePrivate creates the file for its owner alone, or closes it to others. SQLite gives new -wal and -shm files its mode.
func makePrivate(path string) {
	creating.Lock()
	defer creating.Unlock()
	file, err := os.OpenFile(path, os.O_CREATE|os.O_EXCL, 0o600)
	if err == nil { // else it is there, or SQLite will say what is wrong
		_ = file.Close()
	}
	for _, suffix := range []string{"", "-wal", "-shm"} {
		Restrict(path + suffix)
	}
}

// Restrict closes a file or a folder to all but its owner, and its group if that may write, as a team's does.
func Restrict(path string) {
	info, err := os.Stat(path)
	if err != nil {
		return
	}
	mode := info.Mode() &^ 0o007
	if mode&0o020 == 0 {
		mode &^= 0o070
	}
	if mode != info.Mode() {
		_ = os.Chmod(path, mode) // only the owner can, and some file systems have no modes
	}
}

// RequestErasure is the statement that has Erase do its work.
const RequestErasure = "INSERT INTO erasures_due VALUES (NULL)"

// Erase rewrites the file and empties its log, if that was requested, so that nothing deleted is left in either.
// While another program has a transaction open, the request stands for a later call.
func Erase(ctx context.Context, db *sql.DB) error {
	var due int64
	err := db.QueryRowContext(ctx, "SELECT ifnull(max(id), 0) FROM erasures_due").Scan(&due)
	if err != nil || due == 0 {
		return Explain(err)
	}
	conn, err := db.Conn(ctx)
	if err != nil {
		return Explain(err)
	}
	defer conn.Close()
	usualTimeout := fmt.Sprint("PRAGMA busy_timeout = ", busyTimeout.Milliseconds())
	defer func() { _, _ = conn.ExecContext(context.WithoutCancel(ctx), usualTimeout) }() // it only sets a number
	// The first checkpoint finds a reader that would make the rewrite useless.
	const checkpoint = "PRAGMA wal_checkpoint(TRUNCATE)"
	done := fmt.Sprint("DELETE FROM erasures_due WHERE id <= ", due)
	for _, statement := range []string{"PRAGMA busy_timeout = 500", checkpoint, "VACUUM", checkpoint, done} {
		var blocked, frames int
		if statement == checkpoint {
			err = conn.QueryRowContext(ctx, statement).Scan(&blocked, &frames, &frames)
		} else {
			_, err = conn.ExecContext(ctx, statement)
		}
		if blocked != 0 || codeOf(err) == sqlite3.ErrBusy {
			return nil
		}
		if err != nil {
			return Explain(err)
		}
	}
	return nil
}
