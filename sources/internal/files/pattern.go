package files

import (
	"fmt"
	"net/url"
	"path"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"ingest/internal/decode/unpack"
	"ingest/sources"
)

// pathPattern says which paths beneath a source's folder belong to it. The zero value takes all but skipped names.
type pathPattern struct {
	glob string
	// levels is the glob by folder level, as far as that can be told.
	levels []string
}

// isGlob reports whether a path has characters that a glob gives a meaning.
func isGlob(path string) bool { return strings.ContainsAny(path, "*?[{") }

// newPattern takes a glob relative to the source's folder. A folder that it matches is taken whole.
func newPattern(glob string) (pathPattern, error) {
	if !doublestar.ValidatePattern(glob) {
		return pathPattern{}, fmt.Errorf("%q is not a valid pattern; close its brackets, or put \\ before them", glob)
	}
	pattern := pathPattern{glob: glob}
	for level := range strings.SplitSeq(glob, "/") {
		if level == "" || level == "**" || !doublestar.ValidatePattern(level) {
			break
		}
		pattern.levels = append(pattern.levels, level)
	}
	return pattern, nil
}

// Enters reports whether a folder may hold wanted files.
func (p pathPattern) Enters(folder string) bool {
	for i, name := range strings.Split(folder, "/") {
		if unpack.Skipped(name) || i < len(p.levels) && !doublestar.MatchUnvalidated(p.levels[i], name) {
			return false
		}
	}
	return true
}

// Wants reports whether a file is to be listed. Unfinished ones are, though they are not read,
// because they hold back the snapshot that they are part of.
func (p pathPattern) Wants(file string) bool {
	if unpack.Unfinished(file) {
		file = strings.TrimSuffix(file, path.Ext(file))
	}
	for name := range strings.SplitSeq(file, "/") {
		if unpack.Skipped(name) {
			return false
		}
	}
	for ; p.glob != "" && file != "."; file = path.Dir(file) {
		if doublestar.MatchUnvalidated(p.glob, file) {
			return true
		}
	}
	return p.glob == ""
}

// hiveNull is how Hive and Spark write NULL in a folder's name.
const hiveNull = "__HIVE_DEFAULT_PARTITION__"

// constants returns the columns that a file's key=value folders give. The innermost of a key counts.
func constants(name string) []sources.Constant {
	var found []sources.Constant
	for folder := range strings.SplitSeq(path.Dir(name), "/") {
		key, value, isPair := strings.Cut(folder, "=")
		if !isPair || key == "" {
			continue
		}
		constant := sources.Constant{Name: unescape(key)}
		if value != hiveNull && value != "" {
			constant.Value = new(unescape(value))
		}
		found = slices.DeleteFunc(found, func(c sources.Constant) bool { return strings.EqualFold(c.Name, constant.Name) })
		found = append(found, constant)
	}
	return found
}

func unescape(text string) string {
	if plain, err := url.PathUnescape(text); err == nil {
		return printable(plain)
	}
	return text
}
