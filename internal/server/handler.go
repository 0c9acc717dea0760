package server

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"

	"ingest/controltable"
	"ingest/generic"
	"ingest/internal/ops/access"
	"ingest/internal/workspace/eventlog"
)

// handlerConfig says what to serve.
type handlerConfig struct {
	Workspace *generic.Workspace
	// Listen is the address that the server is bound to.
	Listen string
	// Hosts are further names by which browsers reach it, such as a proxy's.
	Hosts []string
	// StartToken, if set, signs in as admin for as long as this server runs. It is not stored.
	StartToken string
	// RunNow queues a sync of some streams, or of all if there are none, and returns at once.
	RunNow func(generic.Request) error
	// Metrics, if set, is served at /metrics behind the checks of host and token.
	Metrics http.Handler
	// Health, if set, is served at /healthz behind the check of host alone.
	Health http.Handler
}

// errNoTokens is the error of a server that other machines could reach, and that has no token which can be revoked.
var errNoTokens = errors.New("that takes a token which can be revoked; " +
	"run `ingest token create NAME --role admin` first, or listen on 127.0.0.1")

type server struct {
	handlerConfig
	guard  hostGuard
	tokens access.Tokens
	table  *controltable.Table
	events *eventlog.Log
	state  *state
	// editing makes the check of an edit and its writing one step.
	editing sync.Mutex
}

// newHandler returns the workbench's handler.
func newHandler(config handlerConfig) (http.Handler, error) {
	db, err := config.Workspace.DB()
	if err != nil {
		return nil, err
	}
	table, err := config.Workspace.Control()
	if err != nil {
		return nil, err
	}
	s := &server{handlerConfig: config, table: table, tokens: access.NewTokens(db), events: eventlog.New(db)}
	s.guard = newHostGuard(config.Listen, config.Hosts)
	s.state = &state{workspace: config.Workspace, db: db, events: s.events}
	if some, err := s.tokens.Any(context.Background()); err != nil {
		return nil, err
	} else if !some && !s.guard.private {
		return nil, fmt.Errorf("there are no tokens, and %s is served beyond loopback: %w", config.Listen, errNoTokens)
	}
	mux := http.NewServeMux()
	for _, r := range routes {
		mux.Handle(r.method+" "+apiRoot+r.path, s.api(r.least, r.handle))
	}
	if config.Metrics != nil {
		mux.Handle("GET /metrics", s.api(access.Viewer, (*call).metrics))
	}
	if config.Health != nil {
		mux.Handle("GET /healthz", config.Health)
	}
	mux.Handle("/", pages())
	return s.guard.wrap(mux), nil
}
