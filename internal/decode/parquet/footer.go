package parquet

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"os"

	"github.com/apache/thrift/lib/go/thrift"
	format "github.com/xitongsys/parquet-go/parquet"
)

// An edit changes an element of a file's schema, and reports whether it did.
type edit func(*format.SchemaElement) bool

// zonelessNanos lets DuckDB see every nanosecond: it cuts them off a timestamp that is marked as UTC, but not off one that has no zone.
func zonelessNanos(element *format.SchemaElement) bool {
	if !element.IsSetLogicalType() || !element.LogicalType.IsSetTIMESTAMP() {
		return false
	}
	timestamp := element.LogicalType.TIMESTAMP
	if !timestamp.IsAdjustedToUTC || !timestamp.Unit.IsSetNANOS() {
		return false
	}
	timestamp.IsAdjustedToUTC = false
	return true
}

// copyEdited writes a copy of a file with another schema.
func copyEdited(ctx context.Context, path string, size int64, out *bufio.Writer, change edit) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	var tail [8]byte // the footer's length, and the signature
	if _, err := file.ReadAt(tail[:], size-8); err != nil {
		return err
	}
	start := size - 8 - int64(binary.LittleEndian.Uint32(tail[:]))
	if start < 0 {
		return errors.New("its footer is longer than the file")
	}
	if _, err := io.CopyN(out, file, start); err != nil {
		return err
	}
	footer, err := io.ReadAll(io.LimitReader(file, size-8-start))
	if err != nil {
		return err
	}
	if footer, err = editSchema(ctx, footer, change); err != nil {
		return err
	}
	_, err = out.Write(append(binary.LittleEndian.AppendUint32(footer, uint32(len(footer))), tail[4:]...))
	return err
}

// editSchema encodes only the changed elements anew. The Thrift types drop what they do not know, such as FLOAT16.
func editSchema(ctx context.Context, footer []byte, change edit) ([]byte, error) {
	in, out := &thrift.TMemoryBuffer{Buffer: bytes.NewBuffer(footer)}, thrift.NewTMemoryBuffer()
	reader, writer := thrift.NewTCompactProtocolConf(in, nil), thrift.NewTCompactProtocolConf(out, nil)
	count, err := seekSchema(ctx, reader)
	if err != nil {
		return nil, err
	}
	copied := 0
	for range count {
		var element format.SchemaElement
		start := len(footer) - in.Len()
		if err := element.Read(ctx, reader); err != nil {
			return nil, err
		}
		if change(&element) {
			out.Write(footer[copied:start])
			if err := element.Write(ctx, writer); err != nil {
				return nil, err
			}
			copied = len(footer) - in.Len()
		}
	}
	return append(out.Bytes(), footer[copied:]...), nil
}

// seekSchema reads a footer up to the first element of its schema, and returns how many there are.
func seekSchema(ctx context.Context, footer thrift.TProtocol) (int, error) {
	const schemaField = 2
	for {
		_, kind, field, err := footer.ReadFieldBegin(ctx)
		if err != nil {
			return 0, err
		}
		if field == schemaField {
			_, count, err := footer.ReadListBegin(ctx)
			return count, err
		}
		if err := footer.Skip(ctx, kind); err != nil {
			return 0, err
		}
	}
}
