package storage

import (
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"strconv"
	"strings"
)

// The first release wrote to S3 and Azure through a library that stores the key "a%b" as "a__0x25__b". Its tables'
// logs have the true keys, so a store finds an object under its former key too, and lists it under the true one.

// rewrittenEverywhere matches a slash after two dots, and the start of what looks like an escape already.
const rewrittenEverywhere = `\.\./|__0x[[:xdigit:]]+__`

var formerEscape = regexp.MustCompile(`__0x[[:xdigit:]]{1,2}__`)

// formerKey returns the key under which the first release stored an object.
func (p *provider) formerKey(key string) string {
	if p.rewritten == nil {
		return key
	}
	return p.rewritten.ReplaceAllStringFunc(key, func(found string) string {
		if found == "../" {
			return "..__0x2f__"
		}
		return fmt.Sprintf("__%#x__%s", found[0], found[1:])
	})
}

// trueKey reverses formerKey, and leaves any key that it cannot have given.
func (p *provider) trueKey(stored string) string {
	if !strings.Contains(stored, "__0x") {
		return stored
	}
	key := formerEscape.ReplaceAllStringFunc(stored, func(found string) string {
		code, _ := strconv.ParseUint(strings.Trim(found, "_"), 0, 8) // the pattern allows nothing else
		return string(rune(code))
	})
	if p.formerKey(key) != stored {
		return stored
	}
	return key
}

// underEitherKey calls look with an object's whole key and, if nothing is there, with its former one.
func (s *bucketStore) underEitherKey(key string, look func(whole string) error) error {
	whole := s.whole(key)
	err := look(whole)
	if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if former := s.bucket.provider.formerKey(whole); former != whole {
		return look(former)
	}
	return err
}

// PlainFolder escapes what a store would take for part of a former key, in a folder's name that is percent-encoded.
func PlainFolder(name string) string { return strings.ReplaceAll(name, "__0x", "__%30x") }
