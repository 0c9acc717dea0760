package delivery

import (
	"cmp"
	"path"
	"regexp"
	"slices"
	"strings"

	"ingest/sinks"
)

var sinkFile = regexp.MustCompile(`^(.+)-([0-9A-Za-z]{8})-\d{10}-[0-9A-Za-z]{1,8}[.-]`)

// NameOf returns the name by which a sink's target knows it.
func NameOf(config sinks.Config) string { return cmp.Or(config.FirstName, config.Stream) }

// writerOf reads a name that Place.Name began.
func writerOf(key string) (sinks.Writer, bool) {
	parts := sinkFile.FindStringSubmatch(path.Base(key))
	if parts == nil || strings.HasSuffix(key, "/") {
		return sinks.Writer{}, false
	}
	return sinks.Writer{Identity: parts[2], Stream: parts[1]}, true
}

// Writers returns the sinks that wrote some files.
func Writers(keys []string) (writers []sinks.Writer) {
	for _, key := range keys {
		if writer, ok := writerOf(key); ok && !slices.Contains(writers, writer) {
			writers = append(writers, writer)
		}
	}
	return writers
}

// Replaces reports whether a restart replaces a file: one of this sink's, or of a sink that it succeeds.
func (p *Place) Replaces(key string, batch sinks.Batch) bool {
	if p.Owns(key) || len(batch.Succeeds) == 0 {
		return p.Owns(key)
	}
	writer, ok := writerOf(key)
	return ok && slices.ContainsFunc(batch.Succeeds, func(former sinks.Writer) bool {
		return strings.HasPrefix(former.Identity, writer.Identity)
	})
}
