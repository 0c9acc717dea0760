package testkit

import (
	"bytes"
	"context"
	"io"
	"net"
	"net/url"
	"sync"
	"sync/atomic"
	"testing"
)

// accept serves loopback until the test ends.
func accept(t testing.TB, serve func(net.Conn)) (address string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	ctx := t.Context()
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			context.AfterFunc(ctx, func() { _ = conn.Close() })
			go serve(conn)
		}
	}()
	return listener.Addr().String()
}

// Silent starts a server that accepts connections and never answers. The channel closes at the first one.
func Silent(t testing.TB) (address string, connected <-chan struct{}) {
	first := make(chan struct{})
	tell := sync.OnceFunc(func() { close(first) })
	return accept(t, func(net.Conn) { tell() }), first
}

// Freezing returns the URL of a proxy to a test's server, which falls silent for good once a client has sent some word.
func Freezing(t testing.TB, server, word string) string {
	address, err := url.Parse(server)
	if err != nil {
		t.Fatal(err)
	}
	var frozen atomic.Bool
	behind := address.Host
	address.Host = accept(t, func(client net.Conn) {
		if frozen.Load() {
			return
		}
		upstream, err := net.Dial("tcp", behind)
		if err != nil {
			return
		}
		defer upstream.Close()
		go func() { _, _ = io.Copy(client, upstream) }()
		sent := make([]byte, 1<<16)
		for n, err := client.Read(sent); err == nil; n, err = client.Read(sent) {
			if bytes.Contains(sent[:n], []byte(word)) {
				frozen.Store(true)
			} else if !frozen.Load() {
				_, _ = upstream.Write(sent[:n])
			}
		}
	})
	return address.String()
}
