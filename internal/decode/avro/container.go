package avro

import (
	"bufio"
	"context"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"ingest/internal/decode/record"
	"ingest/internal/decode/unpack"
	"ingest/internal/engine/schema"
)

// Magic starts a container file.
const Magic = "Obj\x01"

const (
	syncBytes     = 16
	maxBlockBytes = 512 << 20
	// maxEmptyRecords bounds the records of a block that take no bytes.
	maxEmptyRecords = 1 << 20
)

var errTruncated = errors.New("the Avro file is truncated")

// Read hands the records of a container file to sink. A datum that is not a record becomes the
// column "value". maxUnpacked is the stream's options.max_unpacked.
func Read(ctx context.Context, file io.Reader, size, maxUnpacked int64, sink record.Sink) error {
	c := container{in: bufio.NewReader(file), size: size, budget: unpack.NewBudget(size, maxUnpacked), sink: sink}
	defer c.codec.close()
	if err := c.readHeader(); err != nil {
		return err
	}
	for {
		if _, err := c.in.Peek(1); errors.Is(err, io.EOF) {
			return nil
		}
		if err := errors.Join(ctx.Err(), c.readBlock()); err != nil {
			return err
		}
	}
}

type container struct {
	in     *bufio.Reader
	size   int64
	budget *unpack.Budget
	sink   record.Sink

	schema  *Schema
	codec   codec
	sync    string
	records int64
	// err is the first failure to read from in.
	err error
}

func (c *container) note(err error) {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		err = errTruncated
	}
	if c.err == nil {
		c.err = err
	}
}

func (c *container) long() int64 {
	value, err := binary.ReadVarint(c.in)
	c.note(err)
	if c.err != nil {
		return 0
	}
	return value
}

func (c *container) bytes(size int64) []byte {
	switch {
	case size < 0 || size > c.size:
		c.note(errTruncated)
	case size > maxBlockBytes:
		c.note(errBigBlock)
	}
	if c.err != nil {
		return nil
	}
	data := make([]byte, size)
	_, err := io.ReadFull(c.in, data)
	c.note(err)
	return data
}

func (c *container) readHeader() (err error) {
	if magic := c.bytes(int64(len(Magic))); c.err == nil && string(magic) != Magic {
		return errors.New("it is not an Avro container file; set the stream's format")
	}
	var schemaText string
	for count := c.long(); count != 0; count = c.long() {
		if count < 0 {
			count = -count
			c.long()
		}
		for ; count > 0 && c.err == nil; count-- {
			switch key, value := c.bytes(c.long()), c.bytes(c.long()); string(key) {
			case "avro.schema":
				schemaText = string(value)
			case "avro.codec":
				c.codec.name = string(value)
			}
		}
	}
	c.sync = string(c.bytes(syncBytes))
	if c.err != nil {
		return c.err
	}
	c.schema, err = Parse(schemaText)
	return err
}

func (c *container) readBlock() error {
	count, packed, sync := c.long(), c.bytes(c.long()), c.bytes(syncBytes)
	if c.err != nil {
		return c.err
	}
	if string(sync) != c.sync {
		return c.corrupt(errors.New("a block does not end in the file's marker"))
	}
	block, err := c.codec.unpack(packed, c.budget)
	if err != nil {
		return fmt.Errorf("the Avro block after record %d cannot be unpacked: %w", c.records, err)
	}
	if count < 0 || count > max(int64(len(block)), maxEmptyRecords) {
		return c.corrupt(fmt.Errorf("a block of %d bytes claims %d records", len(block), count))
	}
	for range count {
		if block, err = c.readRecord(block); err != nil {
			return err
		}
	}
	if block != "" {
		return c.corrupt(errors.New("a block has bytes left over"))
	}
	return nil
}

func (c *container) readRecord(block string) (rest string, err error) {
	d := decoder{rest: block}
	value := d.value(c.schema.root, 0)
	if d.err != nil {
		return "", c.corrupt(d.err)
	}
	raw := block[:len(block)-len(d.rest)]
	// Values that take no bytes still take time.
	if err := c.budget.Spend(16 * max(0, d.values-8*len(raw))); err != nil {
		return "", err
	}
	c.records++
	if len(raw) > record.MaxBytes {
		return "", fmt.Errorf("record %d is larger than the limit of %d MiB", c.records, record.MaxBytes>>20)
	}
	if d.flaw != "" {
		reason := fmt.Sprintf("record %d, shown in base64: %s", c.records, d.flaw)
		return d.rest, c.sink.Malformed(base64.StdEncoding.EncodeToString([]byte(raw)), reason)
	}
	if value.Kind != record.Object || value.Type.Kind == schema.Map || c.schema.root.logical != "" {
		value = record.Value{Kind: record.Object, Fields: []record.Field{{Name: "value", Value: value}}}
	}
	return d.rest, c.sink.Record(value)
}

func (c *container) corrupt(err error) error {
	return fmt.Errorf("the Avro file is corrupt after record %d: %w", c.records, err)
}
