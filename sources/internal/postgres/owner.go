package postgres

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/zeebo/xxh3"
)

// A copy of a lake has the original's identity, so a claim also says where its lake is.

// home is where a lake is.
type home struct {
	Path string `json:"path"`
	// Host and Inode tell a folder from one with the same path on another machine. Either may change alone,
	// as in a container, or when a backup is put back.
	Host  string `json:"host,omitempty"`
	Inode uint64 `json:"inode,omitempty"`
}

func homeAt(location string) home {
	h := home{Path: location}
	info, err := os.Stat(location)
	if err != nil { // an object store
		return h
	}
	if resolved, err := filepath.EvalSymlinks(location); err == nil {
		h.Path = resolved
	}
	if stat, ok := info.Sys().(*syscall.Stat_t); ok {
		h.Inode = stat.Ino
	}
	h.Host, _ = os.Hostname() // the inode is then all there is
	return h
}

func (h home) is(other home) bool {
	return h.Path == other.Path && (h.Host == other.Host || h.Inode == other.Inode)
}

func (h home) String() string {
	if h.Host == "" {
		return h.Path
	}
	return h.Path + " on " + h.Host
}

// TakeOver lets the stream go on with a publication that a lake in another place has claimed.
func (f *follower) TakeOver() { f.takesOver = true }

// firstPublication is the name that a stream takes unless the original of its lake has it.
func (f *follower) firstPublication() string {
	return fmt.Sprintf("ingest_%016x", xxh3.HashString(f.stream.Identity))
}

// isOthers reports whether a claim is that of a lake in another place. Those of earlier releases do not say.
func (f *follower) isOthers(c claim) bool { return c.Home != nil && !c.Home.is(f.home) }

// choosePublication finds the stream's own when it has no position. If it must leave the first to another lake, it returns that.
func (f *follower) choosePublication(ctx context.Context) (original *home, err error) {
	claims, err := allClaims(ctx, f.db)
	if err != nil {
		return nil, err
	}
	first := f.firstPublication()
	for name, c := range claims {
		if strings.HasPrefix(name, first) && c.Home != nil && c.Home.is(f.home) {
			f.publication = name
			return nil, nil
		}
	}
	f.publication = first
	if !f.isOthers(claims[first]) || f.takesOver {
		return nil, nil
	}
	f.publication = fmt.Sprintf("%s_%016x", first, xxh3.HashString(fmt.Sprint(f.home, f.home.Inode)))
	return claims[first].Home, nil
}

func (f *follower) leftTo(original *home) string {
	return fmt.Sprintf("the publication %s stays with the lake at %s, of which this one is a copy; "+
		"if that lake is gone, release its log with: DROP PUBLICATION %[1]s;", f.firstPublication(), original)
}

// ownClaim returns the claim of a position's publication, which is zero if there is none, or an error if it is another lake's.
func (f *follower) ownClaim(ctx context.Context, at cursor) (claim, error) {
	f.publication = cmp.Or(at.Publication, f.firstPublication())
	claims, err := allClaims(ctx, f.db)
	c := claims[f.publication]
	switch {
	case err != nil || c.Slot == "":
		return claim{}, err
	case f.isOthers(c) && !f.takesOver:
		return claim{}, othersError{f.stream.Stream, *c.Home}
	case c.Home == nil || *c.Home != f.home:
		return c, f.writeClaim(ctx, c)
	}
	return c, nil
}

// othersError says that the changes which a stream would read are owed to another lake.
type othersError struct {
	stream string
	owner  home
}

func (e othersError) Error() string {
	return fmt.Sprintf("the server keeps this stream's changes for the lake at %s, so none were taken. "+
		"If that lake has moved here, run: ingest sync --take-over %s. "+
		"If this is a copy, to follow the table beside the original, run: ingest sync --resync %[2]s", e.owner, e.stream)
}
