package server

import (
	"context"
	"time"

	"ingest/internal/fault"
	"ingest/internal/workspace/health"
)

const (
	healthPace = 2 * time.Second
	// lagPace is slower, because lag is asked of each source's server.
	lagPace = time.Minute
)

// watchHealth keeps the gauges current, and alerts on the troubles that no run shows.
func (s *service) watchHealth(ctx context.Context) error {
	var askedServers time.Time
	for {
		started, askServers := time.Now(), time.Since(askedServers) > lagPace
		// What keeps the metadata from loading is reported by the schedules.
		if env, err := s.Workspace.Current(ctx); err == nil {
			if flows, err := health.Check(ctx, env, func(string) bool { return true }, askServers); err == nil {
				s.unhealthy.Store(s.metrics.gauge(flows, askServers))
				s.Workspace.Notifier().Health(ctx, env, flows, started)
			}
		}
		// A large workspace is checked less often, so that checking takes a small share of the time.
		pause := min(lagPace, max(healthPace, 20*time.Since(started)))
		if askServers {
			askedServers, pause = started, healthPace
		}
		if err := fault.Sleep(ctx, pause); err != nil {
			return err
		}
	}
}
