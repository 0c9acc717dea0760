package files

import (
	"cmp"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/zeebo/xxh3"
)

// A mark records that a file was read. It is stored under the file's name as
// "1,<stamp>,<state>,<digest>,<size>,<time>", or as "2,…,<time>,<label>"; there may be millions, so it is short.
type mark struct {
	// stamp stands for the Version at which the file was last examined.
	stamp string
	state state
	// digest and size are those of the content that was read.
	digest string
	size   int64
	// time, in microseconds, is when the file was modified, or 0 if that was not kept. For a snapshot that is not
	// in the archive, it is the snapshot's time.
	time int64
	// label is the _source_file of a file that has moved: the name under which it was first read.
	label string
}

type state string

const (
	loaded    state = ""
	rowless   state = "n" // it had no records, so it is read again when it or the stream's settings change
	unparsed  state = "e" // as rowless, but the first release may have quarantined records of it
	unended   state = "u" // it is to be archived, but its last line has no break
	deleted   state = "d" // it was gone when a later file arrived
	changed   state = "r" // at stamp, its content does not start with what was read
	retracted state = "x" // its records were taken back
	differed  state = "c" // as changed, but by the first release, which did not look whether it had only grown
)

const (
	markFormat     = "1,"
	labelledFormat = "2,"
	radix          = 36
)

func stampOf(entry fileEntry) string {
	return strconv.FormatUint(xxh3.HashString(entry.Version), radix)
}

func (m mark) isRowless() bool { return m.state == rowless || m.state == unparsed }

func (m mark) labelOr(name string) string { return cmp.Or(m.label, name) }

func (m mark) String() string {
	fields := strings.Join([]string{
		m.stamp, string(m.state), m.digest, strconv.FormatInt(m.size, radix), strconv.FormatInt(m.time, radix),
	}, ",")
	if m.label == "" {
		return markFormat + fields
	}
	return labelledFormat + fields + "," + m.label
}

// stampFor returns the stamp of a mark in some state that is current.
func (s *fileSource) stampFor(entry fileEntry, of state) string {
	if (mark{state: of}).isRowless() && !s.config.Snapshots {
		entry.Version += " " + s.config.Settings
	}
	return stampOf(entry)
}

// isCurrent reports, without parsing all of it, whether a mark says that an entry is loaded as it stands.
func (s *fileSource) isCurrent(stored string, entry fileEntry) bool {
	if !strings.HasPrefix(stored, markFormat) && !strings.HasPrefix(stored, labelledFormat) {
		return false
	}
	stamp, rest, _ := strings.Cut(stored[len(markFormat):], ",")
	of, _, _ := strings.Cut(rest, ",")
	return state(of) != changed && state(of) != differed && stamp == s.stampFor(entry, state(of))
}

// digestIn returns a stored mark's digest without parsing the rest.
func digestIn(stored string) string {
	for range 3 {
		_, stored, _ = strings.Cut(stored, ",")
	}
	digest, _, _ := strings.Cut(stored, ",")
	return digest
}

func parseMark(name, stored string) (mark, error) {
	parts := strings.SplitN(stored, ",", 7)
	if len(parts) == 6 && strings.HasPrefix(stored, markFormat) || len(parts) == 7 && strings.HasPrefix(stored, labelledFormat) {
		size, sizeErr := strconv.ParseInt(parts[4], radix, 64)
		at, timeErr := strconv.ParseInt(parts[5], radix, 64)
		if state(parts[2]) == differed { // without a stamp, it is examined again
			parts[1], parts[2] = "", string(changed)
		}
		if sizeErr == nil && timeErr == nil {
			return mark{parts[1], state(parts[2]), parts[3], size, at, strings.Join(parts[6:], "")}, nil
		}
	}
	return mark{}, fmt.Errorf("the record of reading %s is damaged, or was written by a newer ingest; "+
		"upgrade, or run sync --full-refresh --reread", name)
}

// digestOf hashes content as sources.FileResult.Digest does.
func digestOf(content io.Reader) (string, error) {
	hash := xxh3.New()
	if _, err := io.Copy(hash, content); err != nil {
		return "", err
	}
	return hexSum(hash), nil
}

func hexSum(hash *xxh3.Hasher) string {
	sum := hash.Sum128().Bytes()
	return hex.EncodeToString(sum[:])
}

// digestPrefixes hashes, in one pass, a file's first so many bytes for each size that it reaches.
func digestPrefixes(path string, sizes []int64) (map[int64]string, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	digests, hash, at := map[int64]string{}, xxh3.New(), int64(0)
	for _, size := range slices.Compact(slices.Sorted(slices.Values(sizes))) {
		_, err := io.CopyN(hash, file, size-at)
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, err
		}
		digests[size], at = hexSum(hash), size
	}
	return digests, nil
}
