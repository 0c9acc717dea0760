// Package secret fills in ${env:NAME} and ${file:PATH} at run time, and keeps their values out of messages.
package secret

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
)

var reference = regexp.MustCompile(`\$\{(env|file):([^}]*)\}`)

// shortest is the length below which a value is not looked for in messages: it would garble them.
const shortest = 4

// Vault reads secrets and remembers them, in order to scrub them. It is safe for concurrent use.
type Vault struct {
	dir string

	mu    sync.Mutex
	masks map[string]string
	// replacer applies the masks; it is nil when they have changed.
	replacer *strings.Replacer
}

// New returns a vault whose relative file paths start at a folder.
func New(dir string) *Vault { return &Vault{dir: dir, masks: map[string]string{}} }

// In reports whether text refers to a secret.
func In(text string) bool { return strings.Contains(text, "${") && reference.MatchString(text) }

// Resolve fills in the secrets of a text. One in a URL's user or password is escaped for that place.
func (v *Vault) Resolve(text string) (string, error) {
	var out strings.Builder
	rest := 0
	for _, at := range reference.FindAllStringSubmatchIndex(text, -1) {
		value, err := v.read(text[at[2]:at[3]], text[at[4]:at[5]])
		if err != nil {
			return "", fmt.Errorf("%s: %w", text[at[0]:at[1]], err)
		}
		v.hide(value, text[at[0]:at[1]])
		if inUserInfo(text[:at[0]], text[at[1]:]) {
			value = escape(value)
		}
		out.WriteString(text[rest:at[0]] + value)
		rest = at[1]
	}
	resolved := out.String() + text[rest:]
	if strings.Contains(resolved, "://") {
		if match := urlPassword.FindStringSubmatch(resolved); match != nil && isPassword(match) {
			password, _ := url.PathUnescape(match[2])
			v.hide(password, "***")
		}
	}
	return resolved, nil
}

// ResolveJSON fills in the secrets in the strings of a JSON value.
func (v *Vault) ResolveJSON(raw json.RawMessage) (json.RawMessage, error) {
	if !In(string(raw)) {
		return raw, nil
	}
	var problems error
	resolved := jsonString.ReplaceAllFunc(raw, func(quoted []byte) []byte {
		var text string
		_ = json.Unmarshal(quoted, &text)
		text, err := v.Resolve(text)
		problems = errors.Join(problems, err)
		quoted, _ = json.Marshal(text)
		return quoted
	})
	return resolved, problems
}

var jsonString = regexp.MustCompile(`"(?:[^"\\]|\\.)*"`)

func (v *Vault) read(kind, name string) (string, error) {
	if kind == "env" {
		value, set := os.LookupEnv(name)
		if !set {
			return "", fmt.Errorf("the environment variable %s is not set", name)
		}
		return value, nil
	}
	if !filepath.IsAbs(name) {
		name = filepath.Join(v.dir, name)
	}
	content, err := os.ReadFile(name)
	return strings.TrimRight(string(content), "\r\n"), err
}

func inUserInfo(before, after string) bool {
	_, authority, isURL := strings.Cut(reference.ReplaceAllString(before, ""), "://")
	after = reference.ReplaceAllString(after, "")
	end := strings.IndexAny(after, "@/?")
	return isURL && !strings.ContainsAny(authority, "@/?") && end >= 0 && after[end] == '@'
}

func escape(value string) string { return strings.ReplaceAll(url.QueryEscape(value), "+", "%20") }

// sparkEscapes give a value as it stands in a literal of Spark's SQL.
var sparkEscapes = strings.NewReplacer(`\`, `\\`, "'", `\'`, "$", `\u0024`)

// Hide makes Scrub mask a value that was written out in a stream.
func (v *Vault) Hide(value string) { v.hide(value, "***") }

func (v *Vault) hide(value, mask string) {
	if len(value) < shortest {
		return
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	quoted := strconv.Quote(value) // as %q shows it
	inDuckDB, inSpark := strings.ReplaceAll(value, "'", "''"), sparkEscapes.Replace(value)
	for _, form := range []string{value, escape(value), url.QueryEscape(value), quoted[1 : len(quoted)-1], inDuckDB, inSpark} {
		if _, known := v.masks[form]; !known {
			v.masks[form], v.replacer = mask, nil
		}
	}
}

// Scrub replaces every secret read so far by its reference, and masks passwords in URLs.
func (v *Vault) Scrub(text string) string {
	v.mu.Lock()
	if v.replacer == nil && len(v.masks) > 0 {
		var pairs []string
		for _, value := range slices.SortedFunc(maps.Keys(v.masks), func(a, b string) int { return len(b) - len(a) }) {
			pairs = append(pairs, value, v.masks[value])
		}
		v.replacer = strings.NewReplacer(pairs...)
	}
	replacer := v.replacer
	v.mu.Unlock()
	if replacer != nil {
		text = replacer.Replace(text)
	}
	return Mask(text)
}
