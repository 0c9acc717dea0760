//go:build !linux && !darwin

package files

import (
	"errors"
	"io/fs"
	"time"
)

func changeTime(info fs.FileInfo) time.Time { return info.ModTime() }

func renameNew(_, _ string) error { return errors.ErrUnsupported }

func isOpenForWriting(string) (isOpen, isKnown bool) { return false, false }
