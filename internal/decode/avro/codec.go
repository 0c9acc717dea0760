package avro

import (
	"bytes"
	"compress/bzip2"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"strings"

	"github.com/klauspost/compress/flate"
	"github.com/klauspost/compress/snappy"
	"github.com/klauspost/compress/zstd"
	"github.com/ulikunitz/xz"

	"ingest/internal/decode/unpack"
)

var errBigBlock = fmt.Errorf("an Avro block is larger than the limit of %d MiB; write the file with smaller blocks", maxBlockBytes>>20)

// codec unpacks a file's blocks.
type codec struct {
	name string
	zstd *zstd.Decoder
}

func (c *codec) close() {
	if c.zstd != nil {
		c.zstd.Close()
	}
}

func (c *codec) unpack(packed []byte, budget *unpack.Budget) (string, error) {
	switch c.name {
	case "", "null":
		return string(packed), nil
	case "snappy":
		return unpackSnappy(packed, budget)
	}
	content, err := c.open(bytes.NewReader(packed))
	if err != nil {
		return "", err
	}
	var block strings.Builder
	size, err := io.Copy(&block, io.LimitReader(budget.Reader(context.Background(), content), maxBlockBytes+1))
	if size > maxBlockBytes {
		return "", errBigBlock
	}
	return block.String(), err
}

func (c *codec) open(packed io.Reader) (_ io.Reader, err error) {
	switch c.name {
	case "deflate":
		return flate.NewReader(packed), nil
	case "bzip2":
		return bzip2.NewReader(packed), nil
	case "xz":
		return xz.NewReader(packed)
	case "zstandard":
		if c.zstd == nil {
			if c.zstd, err = zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxBlockBytes)); err != nil {
				return nil, err
			}
		}
		return c.zstd, c.zstd.Reset(packed)
	}
	return nil, fmt.Errorf("the codec %q is unknown; use null, deflate, snappy, zstandard, bzip2 or xz", c.name)
}

// unpackSnappy takes a block that ends in the checksum of its content.
func unpackSnappy(packed []byte, budget *unpack.Budget) (string, error) {
	end := len(packed) - crc32.Size
	size, err := snappy.DecodedLen(packed[:max(end, 0)])
	if err != nil {
		return "", err
	}
	if size > maxBlockBytes {
		return "", errBigBlock
	}
	if err := budget.Spend(size); err != nil {
		return "", err
	}
	block, err := snappy.Decode(nil, packed[:end])
	if err == nil && crc32.ChecksumIEEE(block) != binary.BigEndian.Uint32(packed[end:]) {
		err = errors.New("its checksum is wrong")
	}
	return string(block), err
}
