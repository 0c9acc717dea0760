package files

import (
	"bytes"
	"context"
	"io"
)

var _ Ledgers = (*store)(nil)

func (s *store) InArchive(name string) string { return s.archive.URL(s.archive.Folder() + name) }

func (s *store) ReadLedger(ctx context.Context, name string) (content []byte, err error) {
	err = s.archive.Read(ctx, s.archive.Folder()+name, "", func(object io.Reader) (err error) {
		content, err = io.ReadAll(object)
		return err
	})
	return content, err
}

func (s *store) WriteLedger(ctx context.Context, name string, content []byte) error {
	return s.archive.Put(ctx, s.archive.Folder()+name, bytes.NewReader(content))
}
