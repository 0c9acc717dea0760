package unpack

import (
	"archive/tar"
	"bufio"
	"compress/bzip2"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/klauspost/compress/zip"
	"github.com/klauspost/compress/zstd"
	"golang.org/x/text/encoding/charmap"
)

// errDocument says that a zip file is an office document, which its own reader opens.
var errDocument = errors.New("not an archive")

const (
	zipEncrypted = 1
	zipBzip2     = 12
)

func (u *unpacker) zipMembers(file *os.File, packed Member) ([]Member, error) {
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	archive, err := zip.NewReader(file, info.Size())
	if err != nil && !errors.Is(err, zip.ErrInsecurePath) {
		return nil, err
	}
	if slices.ContainsFunc(archive.File, marksDocument) {
		return nil, errDocument
	}
	archive.RegisterDecompressor(zstd.ZipMethodWinZip, zstd.ZipDecompressor())
	archive.RegisterDecompressor(zipBzip2, func(r io.Reader) io.ReadCloser { return io.NopCloser(bzip2.NewReader(r)) })
	var members []Member
	for _, entry := range archive.File {
		name, wanted := memberName(entry.Name)
		if !wanted || !entry.Mode().IsRegular() {
			continue
		}
		landed, err := u.landZipEntry(entry, name)
		if err != nil {
			return nil, err
		}
		members = append(members, Member{Path: landed, Name: packed.Name + "/" + name, Archived: true})
	}
	return byName(members), nil
}

func marksDocument(entry *zip.File) bool {
	return entry.Name == "[Content_Types].xml" || entry.Name == "xl/workbook.xml" || entry.Name == "META-INF/manifest.xml"
}

func (u *unpacker) landZipEntry(entry *zip.File, name string) (string, error) {
	if entry.Flags&zipEncrypted != 0 {
		return "", refusal{fmt.Errorf("%s in the zip file has a password; pack it without one", name)}
	}
	if err := u.budget.Allows(entry.UncompressedSize64); err != nil {
		return "", err
	}
	content, err := entry.Open()
	if errors.Is(err, zip.ErrAlgorithm) {
		return "", refusal{fmt.Errorf("%s in the zip file is packed by method %d, which cannot be opened; pack it with deflate",
			name, entry.Method)}
	}
	if err != nil {
		return "", err
	}
	defer content.Close()
	return u.land(content)
}

func (u *unpacker) tarMembers(file *os.File, packed Member) ([]Member, error) {
	tail := &endWatcher{from: bufio.NewReader(file)}
	archive := tar.NewReader(tail)
	var members []Member
	for {
		entry, err := archive.Next()
		switch {
		case errors.Is(err, io.EOF) && tail.reached:
			return nil, io.ErrUnexpectedEOF
		case errors.Is(err, io.EOF):
			return byName(members), nil
		case err != nil && !errors.Is(err, tar.ErrInsecurePath):
			return nil, err
		}
		name, wanted := memberName(entry.Name)
		if !wanted || entry.Typeflag != tar.TypeReg && entry.Typeflag != tar.TypeGNUSparse {
			continue
		}
		landed, err := u.land(archive)
		if err != nil {
			return nil, err
		}
		members = append(members, Member{Path: landed, Name: packed.Name + "/" + name, Archived: true})
	}
}

// endWatcher notices the end of a file. A whole tar file has an end marker before that, which
// archive/tar does not insist on.
type endWatcher struct {
	from    io.Reader
	reached bool
}

func (w *endWatcher) Read(p []byte) (int, error) {
	n, err := w.from.Read(p)
	w.reached = w.reached || errors.Is(err, io.EOF)
	return n, err
}

// memberName tidies an entry's name, and reports whether it is one to read.
func memberName(name string) (string, bool) {
	if !utf8.ValidString(name) {
		name, _ = charmap.CodePage437.NewDecoder().String(name)
	}
	name = path.Clean("/" + strings.ReplaceAll(name, `\`, "/"))[1:]
	return name, name != "" && !slices.ContainsFunc(strings.Split(name, "/"), Skipped)
}

func byName(members []Member) []Member {
	slices.SortStableFunc(members, func(a, b Member) int { return strings.Compare(a.Name, b.Name) })
	return members
}
