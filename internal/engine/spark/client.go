package spark

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/apache/arrow-go/v18/arrow/ipc"
	"github.com/google/uuid"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"

	"ingest/internal/engine"
	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/fault"
)

const (
	service = "/spark.connect.SparkConnectService/"
	// A server that has just started needs most of greetingTime to make its first session.
	dialTime, greetingTime, partingTime = 5 * time.Second, time.Minute, 3 * time.Second
)

// connectSession is a session on the server. It is safe for concurrent use.
type connectSession struct {
	address connectAddress
	conn    *grpc.ClientConn
	id      string
	// incarnation goes with each request. Without it, a restarted server would quietly make
	// a new session of the same id, which would lack our settings.
	incarnation string
	lost        atomic.Bool
}

// openConnectSession starts a session with some settings.
func openConnectSession(ctx context.Context, address connectAddress, settings map[string]string) (*connectSession, error) {
	transport := insecure.NewCredentials()
	if address.tls {
		transport = credentials.NewTLS(&tls.Config{MinVersion: tls.VersionTLS12})
	}
	dialer := net.Dialer{Timeout: dialTime} // its keep-alives notice a dead host during a long job
	conn, err := grpc.NewClient("passthrough:///"+address.Host, grpc.WithTransportCredentials(transport),
		grpc.WithContextDialer(func(ctx context.Context, host string) (net.Conn, error) { return dialer.DialContext(ctx, "tcp", host) }),
		grpc.WithConnectParams(grpc.ConnectParams{MinConnectTimeout: 2 * dialTime, Backoff: backoff.DefaultConfig}),
		grpc.WithDefaultCallOptions(grpc.ForceCodec(codec{}), grpc.MaxCallRecvMsgSize(math.MaxInt32)))
	if err != nil {
		return nil, err
	}
	s := &connectSession{address: address, conn: conn, id: uuid.NewString()}
	greeting, cancel := context.WithTimeout(ctx, greetingTime)
	defer cancel()
	reply, err := s.call(greeting, "Config", s.request().with(3, nest(message{}.withMap(1, settings), 1)))
	if err != nil {
		_ = conn.Close()
		return nil, cmp.Or(ctx.Err(), s.unreachable(err))
	}
	s.incarnation = string(reply.at(4))
	return s, nil
}

// Lost reports whether the server or the session has gone, so that a new one is needed.
func (s *connectSession) Lost() bool { return s.lost.Load() }

// request returns the fields that all requests start with.
func (s *connectSession) request() message {
	return message{}.withText(1, s.id).with(2, message{}.withText(1, s.address.user))
}

func (s *connectSession) outgoing(ctx context.Context) context.Context {
	return metadata.AppendToOutgoingContext(ctx, s.address.headers...)
}

func (s *connectSession) call(ctx context.Context, method string, request message) (reply message, err error) {
	err = s.conn.Invoke(s.outgoing(ctx), service+method, request, &reply)
	return reply, err
}

// tell makes a call whose failure changes no result, even when the caller has been cancelled.
func (s *connectSession) tell(ctx context.Context, method string, request message) message {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), partingTime)
	defer cancel()
	reply, _ := s.call(ctx, method, request)
	return reply
}

// Close ends the session, and with it whatever still runs there.
func (s *connectSession) Close() error {
	s.tell(context.Background(), "ReleaseSession", s.request())
	return s.conn.Close()
}

// The fields of spark.connect.Plan.
const planRows, planCommand = 1, 2

// execute runs a plan, and returns the server's replies. The log shows it as a statement.
func (s *connectSession) execute(ctx context.Context, statement string, plan message) (replies []message, err error) {
	err = engine.Trace(ctx, "spark", statement, func() error {
		replies, err = s.run(ctx, plan)
		return err
	})
	return replies, err
}

func (s *connectSession) run(ctx context.Context, plan message) ([]message, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	operation := uuid.NewString()
	// The interrupt must come first: once the call is dropped, the server forgets it and its job runs on.
	call, drop := context.WithCancel(context.WithoutCancel(ctx))
	defer drop()
	defer context.AfterFunc(ctx, func() {
		const byOperation = 3
		for range 3 { // the first may overtake the call
			s.tell(ctx, "Interrupt", s.request().withNumber(4, byOperation).withText(6, operation))
			if fault.Sleep(call, time.Second) != nil {
				break
			}
		}
		drop()
	})()
	replies, err := s.stream(call, s.request().with(3, plan).withText(4, "ingest").withText(6, operation).withText(8, s.incarnation))
	return replies, s.classify(ctx, err)
}

func (s *connectSession) stream(ctx context.Context, request message) (replies []message, err error) {
	stream, err := s.conn.NewStream(s.outgoing(ctx), &grpc.StreamDesc{ServerStreams: true}, service+"ExecutePlan")
	if err != nil {
		return nil, err
	}
	// After io.EOF from sending, receiving gives the cause.
	if err := stream.SendMsg(request); err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	for {
		var reply message
		if err := stream.RecvMsg(&reply); errors.Is(err, io.EOF) {
			return replies, nil
		} else if err != nil {
			return nil, err
		}
		if reply.at(replyRows) != nil || reply.at(replyObserved) != nil {
			replies = append(replies, reply)
		}
	}
}

// The fields of spark.connect.ExecutePlanResponse.
const replyRows, replyObserved = 2, 6

// Describe returns a relation's columns, as the lake would store them.
func (s *connectSession) Describe(ctx context.Context, r planRelation) (schema.Schema, error) {
	var reply message
	err := engine.Trace(ctx, "spark", "DESCRIBE "+r.text, func() (err error) {
		reply, err = s.call(ctx, "AnalyzePlan", s.request().with(4, nest(r.encoded, 1, planRows)).withText(17, s.incarnation))
		return s.classify(ctx, err)
	})
	if err != nil {
		return nil, err
	}
	t, err := decodeType(reply.at(2, 1))
	return t.Fields, err
}

// Texts runs a relation whose columns are all text, and returns its rows.
func (s *connectSession) Texts(ctx context.Context, r planRelation) ([]engine.Row, error) {
	replies, err := s.execute(ctx, r.text, nest(r.encoded, planRows))
	if err != nil {
		return nil, err
	}
	rows := []engine.Row{}
	for _, reply := range replies {
		if reply.number(replyRows, 1) == 0 {
			continue
		}
		if rows, err = appendRows(rows, reply.at(replyRows, 2)); err != nil {
			return nil, fmt.Errorf("the result that Spark sent cannot be read: %w", err)
		}
	}
	return rows, nil
}

// appendRows reads an Arrow stream.
func appendRows(rows []engine.Row, stream []byte) ([]engine.Row, error) {
	batches, err := ipc.NewReader(bytes.NewReader(stream))
	if err != nil {
		return nil, err
	}
	defer batches.Release()
	for batches.Next() {
		batch := batches.RecordBatch()
		for i := range int(batch.NumRows()) {
			row := make(engine.Row, batch.NumCols())
			for n, column := range batch.Columns() {
				if column.IsValid(i) {
					row[n] = sql.NullString{String: strings.Clone(column.ValueStr(i)), Valid: true}
				}
			}
			rows = append(rows, row)
		}
	}
	return rows, batches.Err()
}

// CreateView names a relation within the session.
func (s *connectSession) CreateView(ctx context.Context, name string, r planRelation) error {
	_, err := s.execute(ctx, "CREATE TEMP VIEW "+name+" AS "+r.text, nest(r.asInput().withText(2, name), planCommand, 3))
	return err
}

// DropViews frees names, as far as the server still listens.
func (s *connectSession) DropViews(names []string) {
	ctx, cancel := context.WithTimeout(context.Background(), partingTime)
	defer cancel()
	const dropTempView = 15
	for _, name := range names {
		if _, err := s.run(ctx, nest(message(name), planRows, kindCatalog, dropTempView, 1)); err != nil {
			return
		}
	}
}

// uncounted is the count of a write on a busy server, which waits only a moment for its own metrics.
const uncounted = -1

// WriteParquet stores a relation in an empty folder, and returns how many rows its tasks wrote.
func (s *connectSession) WriteParquet(ctx context.Context, r planRelation, to engine.Output) (int64, error) {
	const writeOperation, appending, long = 2, 1, 7
	counted := r.then(kindObserve, r.asInput().withText(2, uuid.NewString()).with(3, expression(sqlb.F("count(1) AS written"))))
	dir := "file:" + to.Dir
	write := counted.asInput().withText(2, "parquet").withText(3, dir).withNumber(5, appending).
		withText(7, to.PartitionKeys()...).withMap(9, writeOptions(to))
	replies, err := s.execute(ctx, "INSERT INTO DIRECTORY '"+dir+"' "+r.text, nest(write, planCommand, writeOperation))
	if err != nil {
		return 0, err
	}
	for _, reply := range slices.Backward(replies) {
		if count := reply.at(replyObserved, 2); count != nil {
			return count.number(long), nil
		}
	}
	return uncounted, nil
}
