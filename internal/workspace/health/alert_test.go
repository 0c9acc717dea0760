package health

import (
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"ingest/controltable"
	"ingest/internal/lake"
	"ingest/internal/metadata/secret"
	"ingest/internal/pipeline"
	"ingest/internal/pipeline/flow"
)

func TestAJumpInRejectedRows(t *testing.T) {
	for name, c := range map[string]struct {
		before, run lake.Counts
		want        bool
	}{
		"the first run":     {lake.Counts{}, lake.Counts{Read: 100, Dropped: 90}, false},
		"as usual":          {lake.Counts{Read: 1000, Dropped: 300}, lake.Counts{Read: 100, Dropped: 40}, false},
		"twice very little": {lake.Counts{Read: 1000, Dropped: 10}, lake.Counts{Read: 100, Dropped: 4}, false},
		"both kinds count":  {lake.Counts{Read: 1000, Dropped: 10}, lake.Counts{Read: 100, Dropped: 4, Quarantined: 4}, true},
	} {
		total := c.before
		total.Add(c.run)
		if now, usual, jumped := jump(c.run, total); jumped != c.want {
			t.Errorf("%s: %g against %g gave %v", name, now, usual, jumped)
		}
	}
}

func TestAnAlertIsSentAgainUntilItArrives(t *testing.T) {
	var posts atomic.Int64
	receiver := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if posts.Add(1) == 1 {
			w.WriteHeader(http.StatusNotFound)
		}
	}))
	defer receiver.Close()
	metadata := &controltable.Metadata{Settings: controltable.Settings{Webhook: receiver.URL}}
	env := &flow.Env{Graph: &pipeline.Graph{Metadata: metadata}, Secrets: secret.New("")}
	var n Notifier
	key := alertKey{failure, "orders", "silver.orders"}
	for round, want := range []int64{1, 2, 2} {
		for range 2 {
			n.raise(env, key, 0, "it failed")
			n.Flush(t.Context())
		}
		if posts.Load() != want {
			t.Errorf("after round %d there were %d posts, want %d", round, posts.Load(), want)
		}
		n.raised[key] = n.raised[key].Add(-resendPace)
	}
}
