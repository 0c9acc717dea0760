package kafkaconn

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"slices"
	"strings"
	"testing"

	"github.com/segmentio/kafka-go/protocol"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// encode makes a batch that spans base to last and holds a record at each of some offsets, as compaction leaves it.
func encode(base, last int64, attributes protocol.Attributes, offsets ...int64) []byte {
	batch := kmsg.RecordBatch{
		FirstOffset: base, Magic: 2, Attributes: int16(attributes), LastOffsetDelta: int32(last - base),
		FirstTimestamp: 1000, MaxTimestamp: 2000, NumRecords: int32(len(offsets)),
	}
	for _, offset := range offsets {
		record := kmsg.Record{OffsetDelta: int32(offset - base), Value: []byte("value")}
		record.Length = int32(len(record.AppendTo(nil)) - 1)
		batch.Records = record.AppendTo(batch.Records)
	}
	return seal(batch.AppendTo(nil))
}

func seal(raw []byte) []byte {
	binary.BigEndian.PutUint32(raw[8:], uint32(len(raw)-batchPrefix))
	binary.BigEndian.PutUint32(raw[17:], crc32.Checksum(raw[21:], crc32.MakeTable(crc32.Castagnoli)))
	return raw
}

func legacyMessage(t *testing.T) []byte {
	var framed bytes.Buffer
	set := protocol.RecordSet{Version: 1, Records: protocol.NewRecordReader(protocol.Record{Value: protocol.NewBytes([]byte("value"))})}
	if _, err := set.WriteTo(&framed); err != nil {
		t.Fatal(err)
	}
	return framed.Bytes()[4:]
}

func TestCommitted(t *testing.T) {
	whole := encode(10, 19, 0, 11, 15)
	for name, c := range map[string]struct {
		batches     []byte
		from, until int64
		want        []int64
		next, gap   int64
	}{
		"gaps and a lost tail":  {whole, 0, 99, []int64{11, 15}, 20, 0},
		"starts in the batch":   {whole, 12, 99, []int64{15}, 20, 12},
		"starts in a lost tail": {whole, 16, 99, nil, 20, 16},
		"ends in the batch":     {whole, 0, 15, []int64{11}, 15, 0},
		"ends in a gap":         {whole, 0, 5, nil, 5, 0},
		"emptied batch":         {encode(0, 9, protocol.Gzip), 3, 99, nil, 10, 3},
		"emptied marker":        {encode(4, 4, protocol.Control|protocol.Transactional), 4, 5, nil, 5, NoGap},
		"gap inside":            {encode(0, 2, 0, 0, 2), 0, 99, []int64{0, 2}, 3, 1},
		"gap after the end":     {encode(0, 2, 0, 0, 2), 0, 1, []int64{0}, 1, NoGap},
		"last batch cut":        {slices.Concat(encode(0, 0, 0, 0), whole[:len(whole)-1]), 0, 99, []int64{0}, 1, NoGap},
		"old format, then new":  {slices.Concat(legacyMessage(t), whole), 0, 99, []int64{0, 11, 15}, 20, 1},
	} {
		run, err := Fetched{batches: c.batches}.Committed(c.from, c.until)
		var got []int64
		for _, message := range run.Messages {
			if string(message.Value) == "value" {
				got = append(got, message.Offset)
			}
		}
		if err != nil || run.Next != c.next || run.Gap != c.gap || !slices.Equal(got, c.want) {
			t.Errorf("%s: offsets %v, next %d, gap %d, %v", name, got, run.Next, run.Gap, err)
		}
	}
}

func TestLogAppendTime(t *testing.T) {
	run, err := Fetched{batches: encode(0, 0, logAppendTime, 0)}.Committed(0, 1)
	if err != nil || run.Messages[0].Time.UnixMilli() != 2000 {
		t.Errorf("got %v, %v", run, err)
	}
}

func TestADamagedBatchIsAnError(t *testing.T) {
	flipped := encode(0, 1, 0, 0, 1)
	flipped[len(flipped)-2] ^= 1
	short := encode(0, 1, 0, 0, 1)
	for _, batch := range [][]byte{flipped, seal(short[:len(short)-3]), encode(0, 0, protocol.Zstd, 0), encode(0, 0, 7, 0)} {
		if _, err := (Fetched{batches: batch}).Committed(0, 9); err == nil || !strings.Contains(err.Error(), "damaged") {
			t.Errorf("% x: %v", batch, err)
		}
	}
}
