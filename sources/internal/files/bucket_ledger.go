package files

import (
	"bytes"
	"context"
	"io"
)

var _ ledgerStore = (*bucketStore)(nil)

func (s *bucketStore) InArchive(name string) string { return s.archive.URL(s.archive.Folder() + name) }

func (s *bucketStore) ReadLedger(ctx context.Context, name string) (content []byte, err error) {
	err = s.archive.Read(ctx, s.archive.Folder()+name, "", func(object io.Reader) (err error) {
		content, err = io.ReadAll(object)
		return err
	})
	return content, err
}

func (s *bucketStore) WriteLedger(ctx context.Context, name string, content []byte) error {
	return s.archive.Put(ctx, s.archive.Folder()+name, bytes.NewReader(content))
}
