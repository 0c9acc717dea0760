package parquet

import (
	"bufio"
	"context"
	"fmt"
	"hash/crc32"
	"io"
	"os"

	"github.com/apache/thrift/lib/go/thrift"
	format "github.com/xitongsys/parquet-go/parquet"

	"ingest/internal/engine"
	"ingest/internal/engine/sqlb"
)

// verifyPages checks the checksums that writers such as Spark give their pages. DuckDB ignores them, and
// reads a damaged page as other values.
func verifyPages(ctx context.Context, session engine.Session, path string, size int64) error {
	const signature = 4
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	pages := bufio.NewReader(io.NewSectionReader(file, signature, size))
	if nextChecksummed(ctx, pages) == nil {
		return nil
	}
	chunks, err := session.Rows(ctx, sqlb.F(`SELECT least(nullif(dictionary_page_offset, 0), nullif(data_page_offset, 0)), `+
		`total_compressed_size, path_in_schema FROM parquet_metadata($1)`, sqlb.LiteralPath(path)))
	if err != nil {
		return err
	}
	buffer := make([]byte, 64<<10)
	for _, chunk := range chunks {
		pages.Reset(io.NewSectionReader(file, chunk.Int(0), chunk.Int(1)))
		for page := nextChecksummed(ctx, pages); page != nil; page = nextChecksummed(ctx, pages) {
			sum, length := crc32.NewIEEE(), int64(page.CompressedPageSize)
			read, err := io.CopyBuffer(sum, io.LimitReader(pages, length), buffer)
			if err != nil {
				return err
			}
			// Some writers understate a chunk's size, which cuts its last page short here.
			if read == length && int32(sum.Sum32()) != page.GetCrc() {
				return fmt.Errorf("a page of column %s does not match its checksum", chunk[2].String)
			}
		}
	}
	return ctx.Err()
}

// nextChecksummed reads a page's header. It returns nil if there is none, or if it has no checksum.
func nextChecksummed(ctx context.Context, pages *bufio.Reader) *format.PageHeader {
	var header format.PageHeader
	protocol := thrift.NewTCompactProtocolConf(&thrift.StreamTransport{Reader: pages}, nil)
	if ctx.Err() != nil || header.Read(ctx, protocol) != nil || header.GetCrc() == 0 {
		return nil
	}
	return &header
}
