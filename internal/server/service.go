package server

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"ingest/generic"
	"ingest/internal/ops/access"
	"ingest/internal/workspace"
)

// Config says how to serve.
type Config struct {
	Workspace *generic.Workspace
	Listen    string
	// Hosts are further names by which browsers reach it.
	Hosts []string
	// TLSCert and TLSKey, if set, name the PEM files with which it speaks HTTPS.
	TLSCert, TLSKey string
	// Retain is how long vacuum keeps old versions readable.
	Retain time.Duration
	Log    *slog.Logger
	// OnSignIn is given the address that signs in as admin, if no admin has a token. It is a secret, so it is not logged.
	OnSignIn func(address string)
}

// ErrListen marks an address that cannot, or may not, be served.
var ErrListen = errors.New("cannot listen")

// shutdownGrace is how long requests and notifications in progress get once the service stops.
const shutdownGrace = 3 * time.Second

type service struct {
	Config
	metrics  *metrics
	requests chan generic.Request
	// unhealthy counts the flows that were so at the last check.
	unhealthy atomic.Int64
}

// Run serves until the context ends.
func Run(ctx context.Context, config Config) error {
	s := &service{Config: config, metrics: newMetrics(), requests: make(chan generic.Request, 100)}
	// Mistakes that stop everything are reported before anything listens.
	if _, _, err := config.Workspace.Apply(ctx, workspace.Actor()); err != nil {
		return err
	}
	secure, err := config.tls()
	if err != nil {
		return fmt.Errorf("%w: %w", ErrListen, err)
	}
	listener, err := net.Listen("tcp", config.Listen)
	if err != nil {
		return fmt.Errorf("%w: %w; choose another address with --listen", ErrListen, err)
	}
	defer listener.Close()
	address := "http://" + listener.Addr().String()
	if secure != nil {
		address, listener = "https://"+listener.Addr().String(), tls.NewListener(listener, secure)
	}
	token, err := s.startToken(ctx, listener.Addr())
	if err != nil {
		return err
	}
	handler, err := newHandler(handlerConfig{
		Workspace: s.Workspace, Listen: listener.Addr().String(), Hosts: s.Hosts, StartToken: token,
		RunNow: s.runNow, Metrics: s.metrics.handler(), Health: http.HandlerFunc(s.healthz),
	})
	if err != nil {
		return fmt.Errorf("%w: %w", ErrListen, err)
	}
	base := context.WithoutCancel(ctx) // requests in progress outlive it, by shutdownGrace
	server := &http.Server{
		Handler: handler, ReadHeaderTimeout: 10 * time.Second, ErrorLog: slog.NewLogLogger(s.Log.Handler(), slog.LevelWarn),
		BaseContext: func(net.Listener) context.Context { return base },
	}
	s.Log.Info("serving", "url", address, "workspace", config.Workspace.Config().Dir)
	if token != "" {
		s.OnSignIn(address + "/#token=" + token)
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		return s.Workspace.Serve(ctx, generic.ServeOptions{Requests: s.requests, OnRun: s.ran, OnNotice: s.notice})
	})
	group.Go(func() error { return s.watchHealth(ctx) })
	group.Go(func() error { return s.keepMaintained(ctx) })
	group.Go(func() error { return server.Serve(listener) })
	<-ctx.Done()
	grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), shutdownGrace)
	defer cancel()
	if server.Shutdown(grace) != nil {
		_ = server.Close()
	}
	err = group.Wait()
	s.Workspace.Notifier().Flush(grace)
	s.Log.Info("stopped")
	if errors.Is(err, http.ErrServerClosed) || errors.Is(err, context.Canceled) {
		return nil
	}
	return err
}

// tls is nil for plain HTTP.
func (c Config) tls() (*tls.Config, error) {
	if c.TLSCert == "" && c.TLSKey == "" {
		return nil, nil
	}
	pair, err := tls.LoadX509KeyPair(c.TLSCert, c.TLSKey)
	if err != nil {
		return nil, fmt.Errorf("--tls-cert and --tls-key must name a PEM certificate and its key: %w", err)
	}
	return &tls.Config{Certificates: []tls.Certificate{pair}, MinVersion: tls.VersionTLS12}, nil
}

// startToken makes the token of a first use: on this machine alone, and before any admin has one.
func (s *service) startToken(ctx context.Context, address net.Addr) (string, error) {
	db, err := s.Workspace.DB()
	if err != nil {
		return "", err
	}
	some, err := access.NewTokens(db).AnyAdmin(ctx)
	if some || err != nil || !isPrivate(address.String(), s.Hosts) {
		return "", err
	}
	return access.NewToken(), nil
}

// healthz answers 200 as long as the service runs: a stream that fails is no reason to restart it.
func (s *service) healthz(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	fmt.Fprintf(w, "{\"status\":\"ok\",\"unhealthy_flows\":%d}\n", s.unhealthy.Load())
}

func (s *service) runNow(request generic.Request) error {
	select {
	case s.requests <- request:
		return nil
	default:
		return errors.New("too many runs are waiting; try again in a moment")
	}
}

func (s *service) notice(notice generic.Notice) {
	level, attributes := slog.LevelInfo, []any{}
	if notice.Warning {
		level = slog.LevelWarn
	}
	if notice.Stream != "" {
		attributes = append(attributes, "stream", notice.Stream)
	}
	s.Log.Log(context.Background(), level, notice.Message, attributes...)
}

func (s *service) ran(result generic.Result) {
	for _, f := range result.Flows {
		s.metrics.count(f)
		log := s.Log.With("run_id", result.RunID, "stream", f.Stream, "target", f.Target)
		if f.Status == generic.Failed {
			log.Error("flow failed", "error", f.Error)
		}
		if f.Changed {
			log.Info("flow", "technique", f.Technique, "read", f.Read, "written", f.Written, "dropped", f.Dropped,
				"quarantined", f.Quarantined, "filtered", f.Filtered, "rescued", f.Rescued, "seconds", f.Seconds)
		}
	}
}
