package kafkaconn

import (
	"context"
	"crypto/tls"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/segmentio/kafka-go/protocol"
	"github.com/segmentio/kafka-go/sasl"
	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	connectTimeout = 10 * time.Second
	// maxResponse is beyond anything that is asked for, and keeps another protocol's text from being taken for a size.
	maxResponse = 1 << 30
	// maxGreeting bounds the first answer, a list of versions.
	maxGreeting = 1 << 20
)

// conn is a connection that is ready for requests.
type conn struct {
	*protocol.Conn
	formatter *kmsg.RequestFormatter
	// newest holds the newest version of each request that the broker knows.
	newest map[protocol.ApiKey]int16
	// retireAt is shortly before the login expires, or zero if it does not.
	retireAt time.Time
}

func (c *Client) dial(ctx context.Context, broker string) (*conn, error) {
	// A token is fetched first, since a broker gives a new connection little time to log in.
	var session sasl.StateMachine
	var greeting []byte
	if c.sasl != nil {
		var err error
		if session, greeting, err = c.sasl.Start(ctx); err != nil {
			return nil, err
		}
	}
	timeout := min(connectTimeout, c.options.Timeout)
	var dialer interface {
		DialContext(ctx context.Context, network, address string) (net.Conn, error)
	} = &net.Dialer{Timeout: timeout}
	if c.tls != nil {
		dialer = &tls.Dialer{NetDialer: &net.Dialer{Timeout: timeout}, Config: c.tls}
	}
	socket, err := dialer.DialContext(ctx, "tcp", broker)
	if err != nil {
		return nil, err
	}
	conn := &conn{
		Conn:      protocol.NewConn(socket, c.options.ClientID),
		formatter: kmsg.NewRequestFormatter(kmsg.FormatterClientID(c.options.ClientID)),
	}
	return conn, conn.within(ctx, timeout, func() error {
		if err := conn.agreeOnVersions(); err != nil || c.sasl == nil {
			return err
		}
		return c.logIn(ctx, conn, session, greeting)
	})
}

// within runs an exchange, and closes the connection if it fails, is late or is cancelled.
func (c *conn) within(ctx context.Context, timeout time.Duration, exchange func() error) error {
	stop := context.AfterFunc(ctx, func() { _ = c.Close() })
	_ = c.SetDeadline(time.Now().Add(timeout)) // on a closed connection, the exchange says so
	err := exchange()
	if !stop() {
		err = ctx.Err()
	}
	if err != nil {
		_ = c.Close()
	}
	return err
}

func (c *conn) agreeOnVersions() error {
	var response kmsg.ApiVersionsResponse
	if err := c.exchange(&kmsg.ApiVersionsRequest{}, &response, maxGreeting); err != nil {
		return err
	}
	if err := Error(response.ErrorCode); err != nil {
		return err
	}
	c.newest = map[protocol.ApiKey]int16{}
	agreed := map[protocol.ApiKey]int16{}
	for _, api := range response.ApiKeys {
		key := protocol.ApiKey(api.ApiKey)
		c.newest[key], agreed[key] = api.MaxVersion, key.SelectVersion(api.MinVersion, api.MaxVersion)
	}
	c.SetVersions(agreed)
	if c.newest[protocol.Fetch] < firstCommittedFetch {
		return refuse("it is older than Kafka 0.11, the first that can read committed transactions only")
	}
	return nil
}

// exchange sends a request in kmsg's types, which have what kafka-go's lack: the ids of topics, and record batches as bytes.
func (c *conn) exchange(request kmsg.Request, response kmsg.Response, limit uint32) error {
	const correlation = 0 // one request at a time, and a connection that fails is closed
	if _, err := c.Write(c.formatter.AppendRequest(nil, request, correlation)); err != nil {
		return err
	}
	frame, err := c.readFrame(limit)
	if err != nil {
		return err
	}
	body := kbin.Reader{Src: frame}
	body.Int32() // the correlation
	if request.IsFlexible() {
		kmsg.SkipTags(&body)
	}
	response.SetVersion(request.GetVersion())
	if err := response.ReadFrom(body.Src); err != nil {
		return fmt.Errorf("its answer to %s is cut short: %w", kmsg.NameForKey(request.Key()), err)
	}
	return nil
}

func (c *conn) readFrame(limit uint32) ([]byte, error) {
	head := make([]byte, 4)
	if _, err := io.ReadFull(c, head); err != nil {
		return nil, err
	}
	const tlsAlert = 0x15
	size := binary.BigEndian.Uint32(head)
	switch {
	case size > limit && head[0] == tlsAlert:
		return nil, refuse("it wants TLS; set options.tls")
	case size > limit || size < 4:
		return nil, refuse("it does not answer as a Kafka broker does; check the host and port")
	}
	response := make([]byte, size)
	_, err := io.ReadFull(c, response)
	return response, err
}
