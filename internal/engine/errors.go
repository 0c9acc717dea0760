package engine

import (
	"strings"
	"syscall"
)

// Each engine gives its errors these types, so that nothing above it reads their text.

// ValueError is a statement that failed on some row's value (a cast, an overflow), not on its text.
type ValueError struct{ error }

// NewValueError marks an engine's error as caused by a value.
func NewValueError(err error) error { return ValueError{err} }

// MemoryError is a statement that ran out of the memory that all flows share. It may succeed when run alone.
type MemoryError struct{ error }

// NewMemoryError marks an engine's error as a lack of memory.
func NewMemoryError(err error) error { return MemoryError{err} }

// BindError is a statement that names something that the engine cannot resolve.
type BindError struct {
	Cause BindCause
	// Name is what was not found.
	Name    string
	Message string
}

func (e BindError) Error() string { return e.Message }

// BindCause says what a BindError is about.
type BindCause int

// The causes of a BindError.
const (
	UnknownTable BindCause = iota + 1
	// UnknownQualifier is the t of t.column, where nothing in FROM has that name.
	UnknownQualifier
	UnknownColumn
	// AmbiguousCall is a call that several of a function's forms match equally well.
	AmbiguousCall
)

type ioError struct {
	error
	errno syscall.Errno
}

func (e ioError) Unwrap() error { return e.errno }

// NewIOError is for an error that its engine classes as I/O. If the disk or the quota is full, errors.Is then finds
// the system's error, which engines pass on only as the end of a message.
func NewIOError(err error) error {
	message := strings.ToLower(err.Error())
	for _, errno := range []syscall.Errno{syscall.ENOSPC, syscall.EDQUOT} {
		if strings.HasSuffix(message, errno.Error()) {
			return ioError{err, errno}
		}
	}
	return err
}
