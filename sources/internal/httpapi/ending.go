package httpapi

import (
	"context"
	"errors"
	"fmt"
	"net/http"
)

func isNotFound(err error) bool {
	refused, ok := errors.AsType[*refusal](err)
	return ok && refused.status == http.StatusNotFound
}

// fetchOrEnd returns a nil page where pages go by number or offset, and a 404 shows that they have ended.
func (p *pager) fetchOrEnd(ctx context.Context, at *call) (*page, error) {
	got, missing := p.fetch(ctx, at)
	if !isNotFound(missing) || !p.options.counts() || p.options.MorePath != "" || p.last == nil {
		return got, missing
	}
	if flag, _ := firstOf(p.last.wrapper, usualFlags, isTrue); flag != "" {
		return nil, fmt.Errorf("%w, though the last page's %q says that more follow", bareRefusal(missing), flag)
	}
	if doubt := p.doubt(p.last); doubt != "" {
		return nil, fmt.Errorf("%w, and %s", bareRefusal(missing), doubt)
	}
	if len(p.last.records) < p.fullest || p.total >= 0 { // walk checks the total
		return nil, nil
	}
	// After a full page, a 404 may also be one page that is lost, or a server that is failing for a moment.
	beyond, err := p.fetch(ctx, p.counted(1))
	switch {
	case err == nil && (len(beyond.records) > 0 || beyond.path != ""):
		return nil, fmt.Errorf("%w, though the page after it is there", bareRefusal(missing))
	case err != nil && !isNotFound(err):
		return nil, fmt.Errorf("%w, and for the page after it: %w", bareRefusal(missing), err)
	}
	if _, err := p.fetch(ctx, p.lastCall); err != nil {
		return nil, fmt.Errorf("%w, and now for the page before it: %w", bareRefusal(missing), err)
	}
	if got, err = p.fetch(ctx, at); isNotFound(err) {
		return nil, nil
	}
	return got, err
}

// bareRefusal leaves out the advice to check the URL, which has served earlier pages.
func bareRefusal(err error) error {
	refused, _ := errors.AsType[*refusal](err)
	return errors.New(refused.answer)
}
