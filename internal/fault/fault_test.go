package fault

import (
	"context"
	"errors"
	"fmt"
	"syscall"
	"testing"
	"time"
)

func TestOnlyFaultsThatMayPassAreTriedAgain(t *testing.T) {
	plain := errors.New("no")
	for _, c := range []struct {
		err   error
		tries int
	}{
		{nil, 1}, {plain, 1}, {syscall.ENOSPC, 1}, {Final(syscall.ECONNRESET), 1}, {Final(Transient(plain)), 1}, {Transient(context.Canceled), 1},
		{Transient(Final(plain)), 3}, {fmt.Errorf("read: %w", syscall.ECONNRESET), 3},
	} {
		tries := 0
		err := Backoff{Tries: 3}.Do(t.Context(), func() error { tries++; return c.err })
		if tries != c.tries || !errors.Is(err, c.err) {
			t.Errorf("%v was tried %d times and gave %v; want %d", c.err, tries, err, c.tries)
		}
	}
}

func TestAWaitIsBoundedAndCanBeCanceled(t *testing.T) {
	policy := Backoff{Tries: 2, First: time.Hour, Longest: 4 * time.Hour}
	if wait := policy.Wait(1000); wait < 2*time.Hour || wait > 4*time.Hour {
		t.Errorf("the wait is %s", wait)
	}
	ctx, cancel := context.WithCancel(t.Context())
	if err := policy.Do(ctx, func() error { cancel(); return syscall.EAGAIN }); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}
