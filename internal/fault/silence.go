package fault

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"
)

// IsTimeout reports whether an error is a wait that ran out.
func IsTimeout(err error) bool {
	network, ok := errors.AsType[net.Error](err)
	return ok && network.Timeout() || errors.Is(err, context.DeadlineExceeded)
}

// Watch runs work on a server, and ends it if the server has frozen. A sound statement may be silent for
// hours, so the sign is that new connections get no answer either: probe, called at a pace, times out twice in a row.
func Watch(ctx context.Context, pace time.Duration, probe, work func(context.Context) error) error {
	watched, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	go func() {
		for missed := false; missed || Sleep(watched, pace) == nil; {
			err := probe(watched)
			if missed && IsTimeout(err) {
				abort(Transient(fmt.Errorf("the server stopped answering, also to a new connection: %w", err)))
				return
			}
			missed = IsTimeout(err)
		}
	}()
	err := work(watched)
	if err != nil && ctx.Err() == nil && watched.Err() != nil {
		return context.Cause(watched)
	}
	return err
}
