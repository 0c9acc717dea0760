package files

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"
	"sync/atomic"
	"time"

	"github.com/pkg/sftp"
	"golang.org/x/crypto/ssh"

	"ingest/internal/fault"
	"ingest/internal/metadata"
	"ingest/sources"
)

// sftpFolder is the store of an SFTP server. Its paths are absolute.
type sftpFolder struct {
	*sftpClient
	root string
	// only is the name of the file in root, if the source is one file.
	only    string
	pattern pathPattern
	archive string
	// listedAt is when versions were last taken.
	listedAt atomic.Pointer[time.Time]
}

func openSFTP(ctx context.Context, config sources.Config, o *sftpOptions) (*sftpFolder, error) {
	address, err := parseSFTP(config.URL, o)
	if err != nil {
		return nil, err
	}
	methods, loginErr := loginMethods(address.password, o)
	check, err := hostKeyCheck(o, config.Dir)
	if err = errors.Join(loginErr, err); err != nil {
		return nil, err
	}
	login := ssh.ClientConfig{User: address.user, Auth: methods, HostKeyCallback: check}
	f := &sftpFolder{sftpClient: &sftpClient{sftpAddress: address, config: login, timeout: o.Timeout}}
	if err := f.do(ctx, func(c *sftp.Client) error { return f.locate(c, o.Archive) }); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

// locate splits the source into a folder and what to take from it. What exists is never a glob.
func (f *sftpFolder) locate(c *sftp.Client, archive string) error {
	home, err := c.Getwd()
	if err != nil {
		return fmt.Errorf("%s does not say which folder the user logs in to: %w", f.origin, err)
	}
	absolute := func(name string) string {
		if path.IsAbs(name) {
			return path.Clean(name)
		}
		return path.Join("/", home, strings.TrimPrefix(name, "~/"))
	}
	if archive != "" {
		f.archive = absolute(archive)
	}
	var glob string
	for f.root = absolute(f.path); isGlob(f.root) && !existsOn(c, f.root); {
		f.root, glob = path.Dir(f.root), path.Join(path.Base(f.root), glob)
	}
	info, err := c.Stat(f.root)
	switch {
	case errors.Is(err, fs.ErrNotExist) && glob == "" && archive != "" && existsOn(c, path.Join(f.archive, path.Base(f.root))):
		// The one file has been archived, and the next has not come.
		f.root, f.only = path.Dir(f.root), path.Base(f.root)
	case errors.Is(err, fs.ErrNotExist) && path.IsAbs(f.path) && home != "/":
		return fmt.Errorf("%w; a path beneath the user's own folder starts with /~/", f.explain(err))
	case err != nil:
		return f.explain(err)
	case info.IsDir() && existsOn(c, path.Join(f.root, "_delta_log")):
		return fmt.Errorf("the source %s is a Delta table, whose files also hold deleted rows; copy it to a folder or a bucket, "+
			"and set format: delta", f.url(f.root))
	case info.IsDir():
		if f.pattern, err = newPattern(glob); err != nil {
			return err
		}
	case glob != "":
		return fmt.Errorf("%s is not a folder; correct the stream's source", f.url(f.root))
	default:
		f.root, f.only = path.Dir(f.root), path.Base(f.root)
	}
	if t := (sftpTree{f, c}); archive != "" {
		if _, inside := within(t.resolve(f.archive), t.resolve(f.root)); inside {
			return metadata.OptionError{Name: "archive", Message: "must be the path of a folder that does not contain the source"}
		}
	}
	return nil
}

func existsOn(c *sftp.Client, name string) bool {
	_, err := c.Lstat(name)
	return err == nil
}

func (f *sftpFolder) url(name string) string { return f.origin + name }

func (f *sftpFolder) explain(err error) error {
	source := f.url(path.Join(f.root, f.only))
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("the source %s does not exist; create it, or correct the stream's source", source)
	}
	return fmt.Errorf("the source %s cannot be read: %w", source, err)
}

// sftpTree is what a walker needs of a server.
type sftpTree struct {
	*sftpFolder
	client *sftp.Client
}

func (t sftpTree) readDir(name string) ([]fs.FileInfo, error) { return t.client.ReadDir(name) }

func (t sftpTree) stat(name string) (fs.FileInfo, error) { return t.client.Stat(name) }

func (t sftpTree) resolve(name string) string {
	real, _ := t.client.RealPath(name) // a path that does not exist has no links
	return cmp.Or(real, name)
}

func (f *sftpFolder) entry(relative string, info fs.FileInfo) fileEntry {
	listed := fileEntry{Name: f.url(strings.TrimSuffix(f.root, "/") + "/" + relative), Path: relative}
	if info != nil {
		listed.Size, listed.Modified, listed.Version = info.Size(), info.ModTime(), remoteVersion(info)
	}
	return listed
}

// remoteVersion has all that SFTP tells of a file. Its times are whole seconds.
func remoteVersion(info fs.FileInfo) string {
	return fmt.Sprint(info.ModTime().Unix(), " ", info.Size())
}

func (f *sftpFolder) List(ctx context.Context) (entries []fileEntry, err error) {
	defer func() { f.listedAt.Store(new(time.Now())) }()
	err = f.do(ctx, func(c *sftp.Client) (err error) {
		if entries, err = f.list(ctx, sftpTree{f, c}); err != nil {
			return f.explain(err)
		}
		// The walk takes a failure for one folder's own.
		_, err = c.Getwd()
		return err
	})
	return entries, err
}

func (f *sftpFolder) list(ctx context.Context, t sftpTree) ([]fileEntry, error) {
	if f.only == "" {
		var barred []string
		if f.archive != "" {
			barred = append(barred, t.resolve(f.archive))
		}
		return walk(ctx, t, t.resolve(f.root), f.pattern, barred)
	}
	info, err := t.stat(path.Join(f.root, f.only))
	if errors.Is(err, fs.ErrNotExist) && f.archive != "" {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return []fileEntry{f.entry(f.only, info)}, nil
}

func (f *sftpFolder) locateEntry(listed fileEntry) string {
	if listed.archived {
		return path.Join(f.archive, listed.Path)
	}
	return path.Join(f.root, listed.Path)
}

// checkVersion fails with errChanged unless a file is as it was listed.
func checkVersion(c *sftp.Client, name string, listed fileEntry) error {
	info, err := c.Stat(name)
	if err == nil && remoteVersion(info) != listed.Version {
		return errChanged
	}
	return err
}

const (
	// remoteTick is more than it takes a server's clock to move on. Until then, a file could be written again and keep its version.
	remoteTick = 1200 * time.Millisecond
	// mostSkew is how wrong a server's times may be: some give local time as UTC.
	mostSkew = 15 * time.Hour
)

// Fetch downloads a file once it has kept its version for a tick, which also shows most uploads that are under way.
func (f *sftpFolder) Fetch(ctx context.Context, listed fileEntry, scratch func() (string, error)) (string, error) {
	if time.Since(listed.Modified).Abs() < mostSkew {
		if err := fault.Sleep(ctx, max(0, remoteTick-time.Since(*f.listedAt.Load()))); err != nil {
			return "", err
		}
	}
	dir, err := scratch()
	if err != nil {
		return "", err
	}
	local, err := os.CreateTemp(dir, "download-")
	if err != nil {
		return "", err
	}
	var hasGrown bool
	err = f.do(ctx, func(c *sftp.Client) (err error) {
		hasGrown, err = f.download(c, listed, local)
		return err
	})
	if err = errors.Join(err, local.Close()); err != nil {
		return "", err
	}
	if hasGrown {
		return local.Name(), errChanged
	}
	return local.Name(), nil
}

// download copies a file. If it has grown since it was listed, the copy is sound as far as the listed size.
func (f *sftpFolder) download(c *sftp.Client, listed fileEntry, local *os.File) (hasGrown bool, err error) {
	name := f.locateEntry(listed)
	remote, err := c.Open(name)
	if err != nil {
		return false, err
	}
	size, err := io.Copy(local, remote)
	if err = errors.Join(err, remote.Close()); err == nil {
		err = checkVersion(c, name, listed)
	}
	switch {
	case err == nil && size != listed.Size:
		return false, fmt.Errorf("the server sent %d bytes of a file that it lists with %d", size, listed.Size)
	case !errors.Is(err, errChanged) || size <= listed.Size:
		return false, err
	}
	// It may have been replaced in the middle of the copy.
	again, err := remoteDigest(c, name, listed.Size)
	if err != nil {
		return false, err
	}
	copied, err := digestOf(io.NewSectionReader(local, 0, listed.Size))
	if err == nil && copied != again {
		err = errChanged
	}
	return true, err
}

func remoteDigest(c *sftp.Client, name string, size int64) (string, error) {
	remote, err := c.Open(name)
	if err != nil {
		return "", err
	}
	defer remote.Close()
	// Large reads are made as several requests at once.
	return digestOf(bufio.NewReaderSize(io.LimitReader(remote, size), 1<<20))
}

func (f *sftpFolder) Intact(fileEntry) bool { return true }
