package kafkaconn

import (
	"cmp"
	"context"
	"time"

	"github.com/segmentio/kafka-go/protocol"
	"github.com/twmb/franz-go/pkg/kmsg"

	"ingest/internal/fault"
)

// The versions of the request that are used. The first is the first that lists aborted transactions.
const firstCommittedFetch, newestFetch = 4, 11

// From is where to read a partition.
type From struct {
	Partition
	Offset int64
	// LeaderEpoch makes any other leader refuse the request, unless it is NoEpoch.
	LeaderEpoch int32
}

// Fetched is one partition's share of a response.
type Fetched struct {
	Partition
	Err error
	// End is the first offset that is not yet committed.
	End int64

	aborted []abortedTransaction
	batches []byte
}

type abortedTransaction = kmsg.FetchResponseTopicPartitionAbortedTransaction

// Empty reports whether the broker had nothing to give.
func (f Fetched) Empty() bool { return len(f.batches) == 0 }

// Fetch asks one broker for about size bytes of each partition, waiting at most wait for the first.
// Only the first partition that has data is sure to get a batch that is larger than size.
func (c *Client) Fetch(ctx context.Context, broker string, from []From, size int32, wait time.Duration) ([]Fetched, error) {
	// The limit is on each partition: some brokers leave out the aborted transactions when the total is what stops them.
	request := kmsg.NewPtrFetchRequest()
	request.IsolationLevel, request.MinBytes = readCommitted, 1
	request.MaxWaitMillis = int32(min(wait, c.options.Timeout/2).Milliseconds())
	for _, f := range from {
		if n := len(request.Topics); n == 0 || request.Topics[n-1].Topic != f.Topic {
			request.Topics = append(request.Topics, kmsg.FetchRequestTopic{Topic: f.Topic})
		}
		topic := &request.Topics[len(request.Topics)-1]
		topic.Partitions = append(topic.Partitions, kmsg.FetchRequestTopicPartition{
			Partition: f.Index, CurrentLeaderEpoch: f.LeaderEpoch, FetchOffset: f.Offset, LogStartOffset: none, PartitionMaxBytes: size,
		})
	}
	var response kmsg.FetchResponse
	err := c.with(ctx, broker, func(conn *conn) error {
		request.Version = min(conn.newest[protocol.Fetch], newestFetch)
		return conn.exchange(request, &response, maxResponse)
	})
	if err := cmp.Or(err, Error(response.ErrorCode)); err != nil {
		return nil, err
	}
	var fetched []Fetched
	for _, topic := range response.Topics {
		for _, p := range topic.Partitions {
			fetched = append(fetched, Fetched{
				Partition: Partition{topic.Topic, p.Partition}, Err: Error(p.ErrorCode), End: p.LastStableOffset,
				aborted: p.AbortedTransactions, batches: p.RecordBatches,
			})
		}
	}
	if response.ThrottleMillis == 0 {
		return fetched, nil
	}
	return fetched, fault.Sleep(ctx, min(time.Duration(response.ThrottleMillis)*time.Millisecond, c.options.Timeout))
}
