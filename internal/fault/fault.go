package fault

import (
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"syscall"
	"time"
)

type marked struct {
	error
	transient bool
}

func (m marked) Unwrap() error { return m.error }

// Transient marks an error that may be gone on another try.
func Transient(err error) error { return mark(err, true) }

// Final marks an error that no retry will cure, whatever it wraps.
func Final(err error) error { return mark(err, false) }

func mark(err error, transient bool) error {
	if err == nil {
		return nil
	}
	return marked{err, transient}
}

// Parts returns the errors that one joins, at any depth, or else that one alone. Nil has none.
func Parts(err error) (parts []error) {
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		for _, part := range joined.Unwrap() {
			parts = append(parts, Parts(part)...)
		}
	} else if err != nil {
		parts = []error{err}
	}
	return parts
}

var transientErrnos = []error{
	syscall.EAGAIN, syscall.EINTR, syscall.EBUSY, syscall.ESTALE, syscall.EMFILE, syscall.ENFILE,
	syscall.ETIMEDOUT, syscall.ECONNRESET, syscall.ECONNREFUSED, syscall.ECONNABORTED, syscall.EPIPE,
}

// IsTransient reports whether another try may succeed. The outermost mark decides; without one,
// timeouts and dropped connections pass, and everything else is final.
func IsTransient(err error) bool {
	if err == nil || errors.Is(err, context.Canceled) {
		return false
	}
	if m, ok := errors.AsType[marked](err); ok {
		return m.transient
	}
	if network, ok := errors.AsType[net.Error](err); ok && network.Timeout() {
		return true
	}
	for _, errno := range transientErrnos {
		if errors.Is(err, errno) {
			return true
		}
	}
	return false
}

// Backoff is a retry policy: the wait doubles from First up to Longest.
type Backoff struct {
	Tries   int
	First   time.Duration
	Longest time.Duration
}

// Operation is the policy for one request to a store or a server.
var Operation = Backoff{Tries: 4, First: 25 * time.Millisecond, Longest: time.Second}

// Wait returns how long to wait after a number of failures, with jitter so that rivals fall apart.
func (b Backoff) Wait(failures int) time.Duration {
	wait := b.First
	for ; failures > 1 && wait < b.Longest; failures-- {
		wait *= 2
	}
	wait = min(wait, b.Longest)
	return wait/2 + rand.N(wait/2+1)
}

// Do calls try until it succeeds, fails for good, or has had its tries.
func (b Backoff) Do(ctx context.Context, try func() error) error {
	for failures := 1; ; failures++ {
		err := try()
		if failures >= b.Tries || !IsTransient(err) {
			return err
		}
		if err := Sleep(ctx, b.Wait(failures)); err != nil {
			return err
		}
	}
}

// Sleep waits, unless the context ends first.
func Sleep(ctx context.Context, wait time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(wait):
		return nil
	}
}
