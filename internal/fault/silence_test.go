package fault

import (
	"context"
	"strings"
	"syscall"
	"testing"
	"time"
)

func TestWatchEndsWorkOnlyOnAFrozenServer(t *testing.T) {
	for name, c := range map[string]struct {
		answers []error
		frozen  bool
	}{
		"frozen":        {[]error{nil, context.DeadlineExceeded, context.DeadlineExceeded}, true},
		"slow at times": {[]error{context.DeadlineExceeded, nil, context.DeadlineExceeded, nil}, false},
		"full":          {[]error{syscall.ECONNREFUSED, syscall.ECONNREFUSED}, false},
	} {
		answers, finished := c.answers, make(chan struct{})
		err := Watch(t.Context(), time.Millisecond, func(ctx context.Context) (answer error) {
			if len(answers) == 0 {
				close(finished)
				<-ctx.Done()
				return ctx.Err()
			}
			answer, answers = answers[0], answers[1:]
			return answer
		}, func(ctx context.Context) error {
			select {
			case <-finished:
			case <-ctx.Done():
			}
			return ctx.Err()
		})
		if c.frozen != (err != nil) || c.frozen && (!IsTransient(err) || !strings.Contains(err.Error(), "stopped answering")) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
