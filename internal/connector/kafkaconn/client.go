// Package kafkaconn connects the Kafka source and sink to a cluster.
//
// It pools kafka-go's protocol connections itself. The library's Transport answers metadata
// requests from a cache that hides both an outage and a recreated topic.
package kafkaconn

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol"
	"github.com/segmentio/kafka-go/sasl"

	"ingest/internal/fault"
)

// Client is safe for concurrent use.
type Client struct {
	seeds   []string
	options Options
	tls     *tls.Config
	sasl    sasl.Mechanism
	// reached is set once the cluster has answered: from then on, a dropped connection is not a wrong setting.
	reached atomic.Bool

	mu      sync.Mutex
	idle    map[string][]*conn
	brokers []string
	closed  bool
}

// New returns a client that has not yet connected. Relative paths in options are relative to dir.
func New(address Address, options Options, dir string) (*Client, error) {
	mechanism, saslErr := options.mechanism(address, dir)
	config, tlsErr := options.tlsConfig(dir)
	if err := errors.Join(saslErr, tlsErr); err != nil {
		return nil, err
	}
	return &Client{seeds: address.Brokers, options: options, tls: config, sasl: mechanism, idle: map[string][]*conn{}}, nil
}

// Close closes the idle connections, and each busy one when its request ends.
func (c *Client) Close() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closed = true
	for broker := range c.idle {
		c.dropIdle(broker)
	}
	return nil
}

func (c *Client) dropIdle(broker string) {
	for _, conn := range c.idle[broker] {
		_ = conn.Close()
	}
	delete(c.idle, broker)
}

// Do sends one of kafka-go's requests to a broker.
func Do[Response protocol.Message](ctx context.Context, c *Client, broker string, request protocol.Message) (response Response, err error) {
	err = c.with(ctx, broker, func(conn *conn) error {
		message, err := conn.RoundTrip(request)
		response, _ = message.(Response)
		return err
	})
	return response, err
}

// with lends a connection to one request.
func (c *Client) with(ctx context.Context, broker string, request func(*conn) error) error {
	conn, err := c.take(ctx, broker)
	if err == nil {
		err = conn.within(ctx, c.options.Timeout, func() error { return request(conn) })
	}
	if ctx.Err() != nil && err != nil {
		return ctx.Err()
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if err != nil {
		c.dropIdle(broker) // they went the same way
		return fmt.Errorf("broker %s: %w", broker, c.explain(err))
	}
	c.idle[broker] = append(c.idle[broker], conn)
	if c.closed {
		c.dropIdle(broker)
	}
	return nil
}

func (c *Client) take(ctx context.Context, broker string) (*conn, error) {
	if conn := c.takeIdle(broker); conn != nil {
		return conn, nil
	}
	return c.dial(ctx, broker)
}

func (c *Client) takeIdle(broker string) *conn {
	c.mu.Lock()
	defer c.mu.Unlock()
	for last := len(c.idle[broker]) - 1; last >= 0; last-- {
		conn := c.idle[broker][last]
		c.idle[broker] = c.idle[broker][:last]
		if conn.retireAt.IsZero() || time.Now().Before(conn.retireAt) {
			return conn
		}
		_ = conn.Close()
	}
	return nil
}

// ErrHungUp marks a connection that a broker closed, in a cluster that had answered before.
var ErrHungUp = errors.New("it closed the connection")

// refusal is a failure that only another setting can cure.
type refusal struct{ error }

func refuse(format string, args ...any) error { return refusal{fmt.Errorf(format, args...)} }

// explain names the likely cause of a failed exchange, and marks whether it is transient.
func (c *Client) explain(err error) error {
	if _, refused := errors.AsType[refusal](err); refused {
		return fault.Final(err)
	}
	if explained := c.options.tlsFiles().Explain(err); explained != nil {
		return fault.Final(explained)
	}
	if _, notTLS := errors.AsType[tls.RecordHeaderError](err); notTLS {
		return fault.Final(errors.New("it does not speak TLS on this port; use its TLS port, or remove the tls options"))
	}
	switch {
	case !hungUp(err):
	case c.reached.Load():
		err = fmt.Errorf("%w: %w", ErrHungUp, err)
	case c.tls == nil && c.sasl == nil:
		err = errors.New("it closed the connection; it may want TLS (options.tls) or a SASL login (options.username and options.password)")
	case c.tls == nil:
		err = errors.New("it closed the connection; it may want TLS (options.tls)")
	default:
		err = errors.New("it closed the connection; it may not use TLS on this port, or may want a client certificate " +
			"(options.tls_cert) or a SASL login (options.username and options.password)")
	}
	return fault.Transient(err)
}

func hungUp(err error) bool {
	if failed, ok := errors.AsType[*net.OpError](err); ok {
		return failed.Op != "dial" && !failed.Timeout()
	}
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
}

// Error turns a response's error code into an error, or nil.
func Error(code int16) error {
	err := kafka.Error(code)
	switch {
	case code == 0:
		return nil
	case err == kafka.TopicAuthorizationFailed, err == kafka.GroupAuthorizationFailed, err == kafka.ClusterAuthorizationFailed:
		return fault.Final(fmt.Errorf("%w; grant this user access in the cluster's ACLs", err))
	case err.Temporary(), err == kafka.BrokerNotAvailable, err == kafka.ReplicaNotAvailable,
		err == kafka.FencedLeaderEpoch, err == kafka.UnknownLeaderEpoch:
		return fault.Transient(err)
	}
	return fault.Final(err)
}

// firstContact bounds the wait for a cluster that has never answered, which is more often a wrong address than a restart.
const firstContact = 2 * time.Second

var pauses = fault.Backoff{First: 20 * time.Millisecond, Longest: time.Second}

// Outage times a run of failures. The zero value has seen none.
type Outage struct {
	since    time.Time
	failures int
}

// AwaitRecovery waits and returns nil if the request that failed with err deserves another try, and else the error to report.
func (c *Client) AwaitRecovery(ctx context.Context, outage *Outage, err error) error {
	if !fault.IsTransient(err) {
		return err
	}
	outage.failures++
	if outage.failures == 1 {
		outage.since = time.Now()
	}
	waited := time.Since(outage.since)
	if !c.reached.Load() && waited > min(firstContact, c.options.Timeout) {
		return fmt.Errorf("cannot reach Kafka: %w", err)
	}
	if waited > c.options.Timeout {
		return fmt.Errorf("gave up on Kafka after %s (options.timeout): %w", c.options.Timeout, err)
	}
	return fault.Sleep(ctx, pauses.Wait(outage.failures))
}

// Retry calls try until it succeeds, fails for good, or the cluster has been away too long.
func (c *Client) Retry(ctx context.Context, try func() error) error {
	var outage Outage
	for {
		err := try()
		if err == nil {
			return nil
		}
		if err := c.AwaitRecovery(ctx, &outage, err); err != nil {
			return err
		}
	}
}
