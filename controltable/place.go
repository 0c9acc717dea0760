package controltable

import (
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"
	"unicode"
)

// Place is one of a grant's sources: a folder here or in a bucket, or some topics of a Kafka cluster.
type Place struct {
	// scheme is empty for a local folder. parts are the names in a folder's path, or the patterns of topics.
	scheme, host string
	parts        []string
}

var topicPattern = regexp.MustCompile(`^[\w.*-]+$`)

// ParsePlace reads one of a grant's sources.
func ParsePlace(text string) (Place, error) {
	p, err := parseAddress(text)
	_, _, isTable := SplitTable(text)
	switch {
	case err != nil:
	case p.scheme != "kafka" && strings.Contains(text, "*"):
		err = fmt.Errorf("%q has a pattern; name the folder, which covers all that is beneath it", text)
	case p.IsLocal() && len(p.parts) == 0:
		err = fmt.Errorf("%q holds the whole workspace, and so every table; name the folder that the files land in", text)
	case isTable:
		err = fmt.Errorf("%q is a table; a steward reads one that is granted with a view. For a folder of this name, write ./%s", text, text)
	}
	return p, err
}

// parseAddress accepts only what has one reading, so that the connector cannot take it for somewhere else.
func parseAddress(text string) (p Place, err error) {
	hasSpecial := strings.ContainsAny(text, `\{}[]?#%@$~`) || strings.ContainsFunc(text, unicode.IsControl)
	if text == "" || text != strings.TrimSpace(text) || hasSpecial {
		return p, fmt.Errorf("%q must be written plainly: with no variable, password, query, escape or outer space, and no pattern but *", text)
	}
	rest := text
	if scheme, after, isURL := strings.Cut(text, "://"); isURL {
		p.scheme = scheme
		p.host, rest, _ = strings.Cut(after, "/")
		if !slices.Contains([]string{"kafka", "s3", "gs", "azblob"}, scheme) || p.host == "" {
			return p, fmt.Errorf("%q is not a folder's path, a bucket or a Kafka topic; only an admin can add other sources", text)
		}
	}
	if p.scheme == "kafka" {
		p.parts = strings.Split(rest, ",")
		if slices.ContainsFunc(p.parts, func(topic string) bool { return !topicPattern.MatchString(topic) }) {
			return p, fmt.Errorf("%q must name its topics, as in kafka://broker/finance.*", text)
		}
		return p, nil
	}
	if p.scheme == "" && path.IsAbs(rest) {
		p.host = "/"
	}
	p.parts = strings.Split(strings.TrimSuffix(rest, "/"), "/")
	if p.scheme == "" || rest == "" { // in a bucket, a//b and a/./b are not a/b
		p.parts = slices.DeleteFunc(p.parts, func(name string) bool { return name == "" || name == "." })
	}
	if slices.Contains(p.parts, "..") {
		return p, fmt.Errorf("%q has .. in it; write the path without", text)
	}
	return p, nil
}

// IsLocal reports whether the place is a folder on this machine, where a link might lead out of it.
func (p Place) IsLocal() bool { return p.scheme == "" }

// Holds reports whether all that a stream's source can mean is in the place, going by its text.
func (p Place) Holds(source string) bool {
	s, err := parseAddress(source)
	if err != nil || s.scheme != p.scheme || s.host != p.host {
		return false
	}
	if p.scheme != "kafka" {
		return len(s.parts) >= len(p.parts) && slices.Equal(s.parts[:len(p.parts)], p.parts)
	}
	// A * of the source's matches only within one of the place's, which also covers whatever it stands for.
	return !slices.ContainsFunc(s.parts, func(topic string) bool {
		return !slices.ContainsFunc(p.parts, func(pattern string) bool {
			matches, _ := path.Match(pattern, topic) // the pattern has no brackets or escapes
			return matches
		})
	})
}
