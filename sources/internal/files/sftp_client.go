package files

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pkg/sftp"
	"golang.org/x/crypto/ssh"

	"ingest/internal/fault"
)

// sftpClient keeps one connection, and makes another after that is lost.
type sftpClient struct {
	sftpAddress
	config  ssh.ClientConfig
	timeout time.Duration

	mu      sync.Mutex
	session *sftpSession
}

// sftpSession is one connection. Its context ends with it, and has the cause.
type sftpSession struct {
	context.Context
	end    context.CancelCauseFunc
	client *sftp.Client
	// heard is when the SFTP service last sent anything. SSH's own keepalives do not count.
	heard   atomic.Pointer[time.Time]
	replies io.Reader
}

func (s *sftpSession) Read(into []byte) (int, error) {
	n, err := s.replies.Read(into)
	s.heard.Store(new(time.Now()))
	return n, err
}

var errConnectionLost = fault.Transient(errors.New("the connection to the server was lost"))

// watch ends a session if work is cancelled, or waits too long for the server. It then returns the cause.
func (c *sftpClient) watch(ctx context.Context, s *sftpSession, work func() error) error {
	done := make(chan error, 1)
	go func() { done <- work() }()
	for wait := c.timeout; s.Err() == nil; wait = c.timeout - time.Since(*s.heard.Load()) {
		if wait <= 0 { // as a timeout, so that a flow does not sit through it again at once
			s.end(fault.Transient(fmt.Errorf("the server was silent for %s, which is options.timeout: %w", c.timeout, os.ErrDeadlineExceeded)))
			break
		}
		select {
		case err := <-done:
			if !isDisconnect(err) && s.Err() == nil {
				return err
			}
			s.end(errConnectionLost)
			return context.Cause(s)
		case <-ctx.Done():
			s.end(errConnectionLost)
		case <-time.After(wait):
		}
	}
	<-done
	return cmp.Or(ctx.Err(), context.Cause(s))
}

func isDisconnect(err error) bool {
	_, isNetwork := errors.AsType[*net.OpError](err)
	return isNetwork || errors.Is(err, sftp.ErrSSHFxConnectionLost) || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
}

// do makes some requests. What comes of a connection that is lost meanwhile is not trusted: a listing may be cut short.
func (c *sftpClient) do(ctx context.Context, work func(*sftp.Client) error) error {
	s, err := c.connected(ctx)
	if err != nil {
		return fmt.Errorf("%s: %w", c.origin, err)
	}
	err = c.watch(ctx, s, func() error { return work(s.client) })
	if fault.IsTransient(err) {
		return fmt.Errorf("%s: %w", c.origin, err)
	}
	return err
}

func (c *sftpClient) connected(ctx context.Context) (*sftpSession, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.session != nil && c.session.Err() == nil {
		return c.session, nil
	}
	// A server has several keys and shows one at a time. Any of them may be the one that is trusted.
	var firstRefused error
	for algorithms := slices.Clone(hostKeyAlgorithms); ; {
		s, err := c.connect(ctx, slices.Concat(algorithms...))
		if _, isExhausted := errors.AsType[*ssh.AlgorithmNegotiationError](err); isExhausted && firstRefused != nil {
			return nil, firstRefused
		}
		refused, isRefused := errors.AsType[*untrustedKey](err)
		if !isRefused {
			c.session = s
			return s, err
		}
		firstRefused = cmp.Or(firstRefused, error(refused))
		shown := slices.IndexFunc(algorithms, func(group []string) bool { return slices.Contains(group, refused.key.Type()) })
		if shown < 0 || len(algorithms) == 1 {
			return nil, firstRefused
		}
		algorithms = slices.Delete(algorithms, shown, shown+1)
	}
}

func (c *sftpClient) connect(ctx context.Context, algorithms []string) (*sftpSession, error) {
	conn, err := (&net.Dialer{Timeout: c.timeout}).DialContext(ctx, "tcp", c.server)
	if lookup, _ := errors.AsType[*net.DNSError](err); lookup != nil && lookup.IsNotFound {
		return nil, fmt.Errorf("there is no host named %s", lookup.Name)
	} else if err != nil {
		return nil, fault.Transient(fmt.Errorf("the server cannot be reached: %w", err))
	}
	s := &sftpSession{}
	s.Context, s.end = context.WithCancelCause(context.Background())
	s.heard.Store(new(time.Now()))
	context.AfterFunc(s, func() { _ = conn.Close() })
	if err := c.watch(ctx, s, func() error { return c.logIn(s, conn, algorithms) }); err != nil {
		s.end(err)
		return nil, err
	}
	go func() {
		_ = s.client.Wait()
		s.end(errConnectionLost)
	}()
	return s, nil
}

func (c *sftpClient) logIn(s *sftpSession, conn net.Conn, algorithms []string) error {
	var isTrusted atomic.Bool
	config := c.config
	config.HostKeyAlgorithms = algorithms
	config.HostKeyCallback = func(host string, remote net.Addr, key ssh.PublicKey) error {
		err := c.config.HostKeyCallback(host, remote, key)
		isTrusted.Store(err == nil)
		return err
	}
	secured, channels, requests, err := ssh.NewClientConn(conn, c.server, &config)
	if err != nil && isTrusted.Load() && !isDisconnect(err) {
		return fmt.Errorf("the server refused the login of %s (%w); check the user, and options.password or options.private_key", c.user, err)
	} else if err != nil {
		return err
	}
	channel, err := ssh.NewClient(secured, channels, requests).NewSession()
	if err != nil {
		return err
	}
	commands, pipeErr := channel.StdinPipe()
	s.replies, err = channel.StdoutPipe()
	if err = errors.Join(err, pipeErr, channel.RequestSubsystem("sftp")); err == nil {
		s.client, err = sftp.NewClientPipe(s, commands)
	}
	if err != nil { // not wrapped: an end of file here is the server's refusal, and no lost connection
		return errors.New("the login worked, but the server's SFTP service did not start: " + err.Error())
	}
	return nil
}

func (c *sftpClient) Close() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.session != nil {
		c.session.end(errConnectionLost)
	}
	return nil
}
