package storage

import (
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

// FlushAhead has the disk take a folder's files while they are being written, so that syncing them has little to wait for.
// It is only a hint: the sync still makes them durable, and reports any failure.
func FlushAhead(dir string) (stop func()) {
	stopped := make(chan struct{})
	go func() {
		for {
			select {
			case <-stopped:
				return
			case <-time.After(25 * time.Millisecond):
			}
			entries, _ := os.ReadDir(dir)
			for _, entry := range entries {
				if entry.Type().IsRegular() {
					startFlush(filepath.Join(dir, entry.Name()))
				}
			}
		}
	}()
	return func() { close(stopped) }
}

func startFlush(path string) {
	if file, err := os.Open(path); err == nil {
		_ = unix.SyncFileRange(int(file.Fd()), 0, 0, unix.SYNC_FILE_RANGE_WRITE)
		file.Close()
	}
}
