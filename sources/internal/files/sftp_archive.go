package files

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"time"

	"github.com/pkg/sftp"
)

// Archive renames on the server. SFTP's own rename never overwrites, but not every server keeps to that.
func (f *sftpFolder) Archive(ctx context.Context, listed fileEntry, to string) error {
	from, to := f.locateEntry(listed), path.Join(f.archive, to)
	return f.do(ctx, func(c *sftp.Client) error {
		if err := c.MkdirAll(path.Dir(to)); err != nil { // not wrapped: it must not pass for a file that is gone
			return errors.New("the folder " + path.Dir(to) + " cannot be made: " + err.Error())
		}
		if err := checkVersion(c, from, listed); err != nil {
			return err
		}
		if err := renameVacant(c, from, to); err != nil {
			return err
		}
		if err := checkVersion(c, to, listed); !errors.Is(err, errChanged) {
			return nil // a link may lead nowhere now, and some servers hide what is archived
		}
		if err := renameVacant(c, to, from); err != nil {
			return fmt.Errorf("it changed as it was moved, and %s has content that was not read; move that back under another name", f.url(to))
		}
		return errChanged
	})
}

func renameVacant(c *sftp.Client, from, to string) error {
	if existsOn(c, to) {
		return fs.ErrExist
	}
	return c.Rename(from, to)
}

func (f *sftpFolder) Archived(ctx context.Context, place string, size int64) (digest string, err error) {
	err = f.do(ctx, func(c *sftp.Client) error {
		info, err := c.Stat(path.Join(f.archive, place))
		if err == nil && !info.Mode().IsRegular() {
			err = fs.ErrNotExist
		}
		if err == nil {
			digest, err = remoteDigest(c, path.Join(f.archive, place), size)
		}
		return err
	})
	return digest, err
}

func (f *sftpFolder) archivedEntry(ctx context.Context, name, place string) fileEntry {
	listed := fileEntry{Name: name, Path: place, archived: true}
	listed.Err = f.do(ctx, func(c *sftp.Client) error {
		info, err := c.Stat(f.locateEntry(listed))
		if err == nil {
			listed.Size, listed.Modified, listed.Version = info.Size(), info.ModTime(), remoteVersion(info)
		}
		return err
	})
	f.listedAt.Store(new(time.Now()))
	return listed
}

func (f *sftpFolder) InArchive(name string) string { return f.url(path.Join(f.archive, name)) }

func (f *sftpFolder) ReadLedger(ctx context.Context, name string) (content []byte, err error) {
	err = f.do(ctx, func(c *sftp.Client) error {
		file, err := c.Open(path.Join(f.archive, name))
		if err != nil {
			return fmt.Errorf("%s: %w", f.InArchive(name), err)
		}
		defer file.Close()
		content, err = io.ReadAll(file)
		return err
	})
	return content, err
}

func (f *sftpFolder) WriteLedger(ctx context.Context, name string, content []byte) error {
	final := path.Join(f.archive, name)
	return f.do(ctx, func(c *sftp.Client) error {
		file, err := c.OpenFile(final+".new", os.O_WRONLY|os.O_CREATE|os.O_TRUNC)
		if err != nil {
			return fmt.Errorf("%s, the list of archived files, cannot be written: %w", f.InArchive(name), err)
		}
		_, err = file.Write(content)
		if err = errors.Join(err, file.Close()); err != nil {
			return err
		}
		if _, replaces := c.HasExtension("posix-rename@openssh.com"); replaces {
			return c.PosixRename(final+".new", final)
		}
		_ = c.Remove(final) // if it stays, the rename fails
		return c.Rename(final+".new", final)
	})
}
