package kafkaconn

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"slices"
	"time"

	"github.com/segmentio/kafka-go/protocol"
	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"ingest/sources"
)

const (
	// batchPrefix is the size of the offset and length that start a batch of any version.
	batchPrefix = 12
	magicAt     = 16
	// checkedFrom is where the bytes that the checksum covers start.
	checkedFrom = 21
	// logAppendTime is the attribute of a batch whose records all take the broker's time.
	logAppendTime protocol.Attributes = 1 << 3
	abortMarker                       = 0
	// maxInflated bounds one batch after decompression, and enoughInflated those that one call takes.
	maxInflated    = 1 << 30
	enoughInflated = 16 << 20
)

// Run is what a stretch of a log holds.
type Run struct {
	// Messages point into the response.
	Messages []sources.Message
	// Next is the offset to fetch next.
	Next int64
	// Epochs holds each change of the batches' leader epoch, with the first offset that was written under it.
	Epochs []EpochStart
	// Gap is the first offset whose record was removed from the log, or NoGap.
	Gap int64
}

// NoGap stands for a run from which nothing was removed.
const NoGap = -1

// EpochStart is where the batches of a leader epoch start.
type EpochStart struct {
	Offset int64
	Epoch  int32
}

// EpochBefore returns the epoch of the last batch that starts before an offset, or NoEpoch.
func (r Run) EpochBefore(offset int64) int32 {
	for _, start := range slices.Backward(r.Epochs) {
		if start.Offset < offset {
			return start.Epoch
		}
	}
	return NoEpoch
}

// Committed returns the messages from one offset until another that no aborted transaction wrote.
//
// It reads the batches itself because kafka-go drops a batch's last offset, without which a batch that
// compaction emptied can never be passed, and ignores the broker's timestamps.
func (f Fetched) Committed(from, until int64) (run Run, err error) {
	walk := walk{partition: f.Partition, next: from, until: until, gap: NoGap, aborting: map[int64]bool{}}
	walk.aborted = slices.SortedFunc(slices.Values(f.aborted), func(a, b abortedTransaction) int {
		return cmp.Compare(a.FirstOffset, b.FirstOffset)
	})
	for rest := f.batches; len(rest) > magicAt && walk.next < until && walk.inflated < enoughInflated; {
		size := batchPrefix + int64(binary.BigEndian.Uint32(rest[8:]))
		if size > int64(len(rest)) {
			break // a broker cuts the last batch at the size that was asked for
		}
		if rest[magicAt] < 2 {
			err = walk.legacy(rest[:size])
		} else {
			err = walk.batch(rest[:size])
		}
		if err != nil {
			return Run{}, fmt.Errorf("%s: the record batch at offset %d is damaged: %w", f.Partition, walk.next, err)
		}
		rest = rest[size:]
	}
	return Run{Messages: walk.messages, Next: min(walk.next, until), Epochs: walk.epochs, Gap: walk.gap}, nil
}

type walk struct {
	partition   Partition
	next, until int64
	messages    []sources.Message
	epochs      []EpochStart
	gap         int64
	inflated    int
	// aborted lists the transactions that are still ahead, and aborting the producers that are inside one.
	aborted  []abortedTransaction
	aborting map[int64]bool
}

var errShortRecord = errors.New("a record is cut short")

func (k *walk) batch(raw []byte) error {
	var batch kmsg.RecordBatch
	switch err := batch.ReadFrom(raw); {
	case batch.Magic != 2:
		return fmt.Errorf("unknown format %d", batch.Magic)
	case err != nil:
		return errShortRecord
	case uint32(batch.CRC) != crc32.Checksum(raw[checkedFrom:], crc32.MakeTable(crc32.Castagnoli)):
		return errors.New("wrong checksum")
	}
	attributes, last := protocol.Attributes(batch.Attributes), batch.FirstOffset+int64(batch.LastOffsetDelta)
	for len(k.aborted) > 0 && k.aborted[0].FirstOffset <= last {
		k.aborting[k.aborted[0].ProducerID] = true
		k.aborted = k.aborted[1:]
	}
	aborted := !attributes.Control() && attributes.Transactional() && k.aborting[batch.ProducerID]
	if n := len(k.epochs); n == 0 || k.epochs[n-1].Epoch != batch.PartitionLeaderEpoch {
		k.epochs = append(k.epochs, EpochStart{batch.FirstOffset, batch.PartitionLeaderEpoch})
	}
	k.skipTo(batch.FirstOffset)
	if batch.NumRecords > 0 && !aborted {
		if err := k.records(&batch, attributes); err != nil {
			return err
		}
	}
	if !aborted && !attributes.Control() {
		k.skipTo(last + 1)
	}
	k.next = max(k.next, last+1)
	return nil
}

// skipTo passes over offsets that have no record.
func (k *walk) skipTo(offset int64) {
	if offset <= k.next {
		return
	}
	if k.gap == NoGap && k.next < k.until {
		k.gap = k.next
	}
	k.next = offset
}

func (k *walk) records(batch *kmsg.RecordBatch, attributes protocol.Attributes) error {
	rest, err := k.inflate(batch.Records, attributes)
	if err != nil {
		return err
	}
	k.messages = slices.Grow(k.messages, min(int(batch.NumRecords), len(rest)))
	var record kmsg.Record
	for range batch.NumRecords {
		length, prefix := kbin.Varint(rest)
		size := prefix + int(length)
		if prefix <= 0 || length < 0 || size > len(rest) || record.ReadFrom(rest[:size]) != nil {
			return errShortRecord
		}
		rest = rest[size:]
		if !attributes.Control() {
			k.add(messageOf(batch, &record))
		} else if len(record.Key) >= 4 && binary.BigEndian.Uint16(record.Key[2:]) == abortMarker {
			delete(k.aborting, batch.ProducerID)
		}
	}
	return nil
}

func (k *walk) add(message sources.Message) {
	k.skipTo(message.Offset)
	if message.Offset >= k.next && message.Offset < k.until {
		message.Topic, message.Partition = k.partition.Topic, k.partition.Index
		k.messages = append(k.messages, message)
	}
	k.next = max(k.next, message.Offset+1)
}

func (k *walk) inflate(records []byte, attributes protocol.Attributes) ([]byte, error) {
	if attributes.Compression() == 0 {
		return records, nil
	}
	codec := attributes.Compression().Codec()
	if codec == nil {
		return nil, fmt.Errorf("unknown compression %d", attributes.Compression())
	}
	reader := codec.NewReader(bytes.NewReader(records))
	defer reader.Close()
	inflated := bytes.NewBuffer(make([]byte, 0, 4*len(records)))
	if _, err := inflated.ReadFrom(io.LimitReader(reader, maxInflated)); err != nil {
		return nil, err
	}
	if inflated.Len() == maxInflated {
		return nil, errors.New("it inflates to more than 1 GiB")
	}
	k.inflated += inflated.Len()
	return inflated.Bytes(), nil
}

func messageOf(batch *kmsg.RecordBatch, record *kmsg.Record) sources.Message {
	at := batch.FirstTimestamp + record.TimestampDelta64
	if protocol.Attributes(batch.Attributes)&logAppendTime != 0 {
		at = batch.MaxTimestamp
	}
	message := sources.Message{Offset: batch.FirstOffset + int64(record.OffsetDelta), Time: timeOf(at), Key: record.Key, Value: record.Value}
	for _, header := range record.Headers {
		message.Headers = append(message.Headers, sources.Header{Key: header.Key, Value: header.Value})
	}
	return message
}

// timeOf returns the zero time for a record that has none.
func timeOf(milliseconds int64) time.Time {
	if milliseconds == none {
		return time.Time{}
	}
	return time.UnixMilli(milliseconds).UTC()
}

// legacy reads a message, or a compressed set of them, from before Kafka 0.11. These know no transactions.
func (k *walk) legacy(raw []byte) error {
	var set protocol.RecordSet
	framed := append(binary.BigEndian.AppendUint32(nil, uint32(len(raw))), raw...)
	if _, err := set.ReadFrom(bytes.NewBuffer(framed)); err != nil {
		return err
	}
	for set.Records != nil {
		record, err := set.Records.ReadRecord()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return err
		}
		key, keyErr := protocol.ReadAll(record.Key)
		value, valueErr := protocol.ReadAll(record.Value)
		if err := errors.Join(keyErr, valueErr); err != nil {
			return err
		}
		k.add(sources.Message{Offset: record.Offset, Time: timeOf(record.Time.UnixMilli()), Key: key, Value: value})
	}
	return nil
}
