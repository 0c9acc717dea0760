// Package unpack opens gzip, zstd, bzip2, zip and tar files, which it knows by their first bytes.
package unpack

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"strings"
)

// Limits on one packed file.
const (
	maxLayers  = 4       // archives within archives
	maxMembers = 100_000 // files within it
)

// Member is a file that is not packed.
type Member struct {
	Path string
	// Name is what the file would be called unpacked, so its extension gives the format:
	// a.csv for a.csv.gz, and b.zip/x/a.csv for a member of b.zip.
	Name string
	// Archived is set for a member of a zip or tar file.
	Archived bool
}

// Options say where to unpack, and how much.
type Options struct {
	// Scratch returns the folder for unpacked files. It is called only if there are any.
	Scratch func() (string, error)
	// MaxBytes, the stream's options.max_unpacked, replaces the limit on expansion unless it is zero.
	MaxBytes int64
}

// Open returns the plain files in a file, in name order: the file itself if it is not packed.
// Folders, hidden files and __MACOSX are left out. After an error no unpacked file remains.
func Open(ctx context.Context, path, name string, options Options) ([]Member, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	u := unpacker{ctx: ctx, scratch: options.Scratch, budget: NewBudget(info.Size(), options.MaxBytes)}
	members, err := u.open(Member{Path: path, Name: name}, 0)
	if err != nil {
		for _, made := range u.made {
			os.Remove(made)
		}
	}
	return members, err
}

type unpacker struct {
	ctx     context.Context
	scratch func() (string, error)
	budget  *Budget
	made    []string
}

func (u *unpacker) open(packed Member, layer int) ([]Member, error) {
	file, err := os.Open(packed.Path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	head := make([]byte, headBytes)
	n, err := file.ReadAt(head, 0)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	kind := kindOf(string(head[:n]), packed.Name)
	switch {
	case kind == nil:
		packed.Name = InnerName(packed.Name)
		return []Member{packed}, nil
	case kind.open == nil:
		return nil, fmt.Errorf("%s files cannot be opened; unpack it first, or use gzip, zstd, bzip2 or zip", kind.name)
	case layer == maxLayers:
		return nil, fmt.Errorf("it is packed more than %d layers deep; unpack it first", maxLayers)
	}
	inner, err := kind.open(u, file, packed)
	if errors.Is(err, errDocument) {
		return []Member{packed}, nil
	}
	if err != nil {
		return nil, u.explain(kind.name, err)
	}
	if layer > 0 {
		os.Remove(packed.Path)
	}
	var members []Member
	for _, member := range inner {
		plain, err := u.open(member, layer+1)
		if err != nil {
			return nil, fmt.Errorf("in %s: %w", path.Base(member.Name), err)
		}
		members = append(members, plain...)
	}
	return members, nil
}

// refusal is an error that already says what is wrong.
type refusal struct{ error }

func (r refusal) Unwrap() error { return r.error }

func (u *unpacker) explain(kind string, err error) error {
	_, refused := errors.AsType[refusal](err)
	_, onDisk := errors.AsType[*os.PathError](err)
	switch {
	case refused, onDisk, u.ctx.Err() != nil:
		return err
	case errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, io.EOF):
		return fmt.Errorf("the %s file is truncated", kind)
	}
	return fmt.Errorf("the %s file is truncated or corrupt: %w", kind, err)
}

// land copies unpacked bytes into a scratch file, whose name owes nothing to the archive.
func (u *unpacker) land(content io.Reader) (string, error) {
	if len(u.made) == maxMembers {
		return "", refusal{fmt.Errorf("it holds more than %d files; split it", maxMembers)}
	}
	dir, err := u.scratch()
	if err != nil {
		return "", refusal{err}
	}
	file, err := os.CreateTemp(dir, "unpacked-")
	if err != nil {
		return "", err
	}
	u.made = append(u.made, file.Name())
	_, err = io.Copy(file, u.budget.Reader(u.ctx, content))
	return file.Name(), errors.Join(err, file.Close())
}

var suffixes = map[string]string{
	".gz": "", ".gzip": "", ".zst": "", ".zstd": "", ".bz2": "", ".bzip2": "",
	".tgz": ".tar", ".tbz2": ".tar", ".tzst": ".tar",
}

// InnerName returns a name without the extensions of gzip, zstd and bzip2.
func InnerName(name string) string {
	for {
		ext := path.Ext(name)
		inner, packed := suffixes[strings.ToLower(ext)]
		if !packed {
			return name
		}
		name = strings.TrimSuffix(name, ext) + inner
	}
}

// Skipped reports whether a file or folder's name marks it as hidden, unfinished or a desktop's own.
func Skipped(name string) bool {
	return strings.HasPrefix(name, ".") || strings.HasPrefix(name, "_") || strings.HasPrefix(name, "~$") ||
		Unfinished(name) || name == "Thumbs.db" || name == "desktop.ini"
}

// Unfinished reports whether a name is one that a file has while it is being written.
func Unfinished(name string) bool {
	switch strings.ToLower(path.Ext(name)) {
	case ".tmp", ".part", ".crdownload", ".filepart":
		return true
	}
	return false
}
