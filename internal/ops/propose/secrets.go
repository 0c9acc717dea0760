package propose

import (
	"encoding/json"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"ingest/internal/decode"
	"ingest/internal/metadata"
	"ingest/internal/metadata/secret"
	"ingest/internal/pipeline"
	"ingest/sources"
)

var (
	references   = regexp.MustCompile(`\$\{[^{}]*\}`)
	urlParameter = regexp.MustCompile(`[?&;]([^=&;?]+)=([^&;]*)`)
	authScheme   = regexp.MustCompile(`^(?i:bearer|basic|token) `)
	notInEnv     = regexp.MustCompile(`[^A-Z0-9]+`)
)

// maskReferences hides the colons and slashes inside references, and keeps every position.
func maskReferences(text string) string {
	return references.ReplaceAllStringFunc(text, func(found string) string { return strings.Repeat("$", len(found)) })
}

// hider puts references to environment variables in place of the secrets that were written out.
type hider struct {
	vault *secret.Vault
	// sourceName comes from the source without its secrets, and starts the variables' names.
	sourceName string
	secrets    map[string]bool
	variables  []string
}

func (p *proposer) newHider() *hider {
	h := &hider{vault: p.vault, secrets: map[string]bool{}}
	structs := []any{decode.DefaultOptions()}
	address, _ := pipeline.ResolveAddress("source", p.Row.Source, p.vault)
	if connector, err := sources.Lookup(address, p.Row.Format); err == nil && connector.Options != nil {
		structs = append(structs, connector.Options())
	}
	for _, spec := range metadata.OptionSpecs(structs...) {
		h.secrets[spec.Name] = spec.Secret
	}
	// A first pass teaches the vault the secrets, before any error can quote them.
	trial := draft{Proposal: Proposal{Row: p.Row}}
	h.hide(&trial)
	h.sourceName = nameOf(trial.Row.Source)
	return h
}

func (h *hider) hide(d *draft) {
	h.variables = nil
	d.Row.Source = h.inURL(d.Row.Source, "")
	options := make(map[string]json.RawMessage, len(d.Row.Options))
	for _, name := range slices.Sorted(maps.Keys(d.Row.Options)) {
		v, _ := metadata.ParseJSON(string(d.Row.Options[name])) // the command line's parser wrote it
		options[name] = h.inOption(name, v, h.secrets[name]).JSON()
	}
	d.Row.Options = options
	if len(h.variables) > 0 {
		d.note("secrets are not shown or saved: the stream reads them from the environment, so set %s before a sync",
			strings.Join(h.variables, " and "))
	}
}

func (h *hider) inOption(name string, v metadata.Value, isSecret bool) metadata.Value {
	switch {
	case v.Kind == metadata.Map:
		for i, member := range v.Items {
			v.Items[i] = h.inOption(member.Key, member, isSecret || secret.IsName(member.Key) || name == "headers" && isKeyHeader(member.Key))
		}
	case !v.IsScalar() || v.Kind == metadata.Bool:
	case !isSecret:
		v.Text = h.inURL(v.Text, name+"_")
	case strings.HasSuffix(name, "tls_key") && !strings.Contains(v.Text, "-----BEGIN"): // a path
	default:
		scheme := authScheme.FindString(v.Text)
		v.Kind, v.Text = metadata.Text, scheme+h.refer(name, v.Text[len(scheme):])
	}
	return v
}

func isKeyHeader(name string) bool {
	name = strings.ToLower(name)
	return strings.Contains(name, "key") || strings.Contains(name, "token") || strings.Contains(name, "auth")
}

// refer returns what to write in a secret's place.
func (h *hider) refer(what, value string) string {
	if references.ReplaceAllString(value, "") == "" {
		return value
	}
	h.vault.Hide(value)
	if unescaped, err := url.PathUnescape(value); err == nil {
		h.vault.Hide(unescaped)
	}
	variable := strings.Trim(notInEnv.ReplaceAllString(strings.ToUpper(h.sourceName+"_"+what), "_"), "_")
	if variable == "" || variable[0] <= '9' {
		variable = "SOURCE_" + variable
	}
	if !slices.Contains(h.variables, variable) {
		h.variables = append(h.variables, variable)
	}
	return "${env:" + variable + "}"
}

func (h *hider) inURL(text, prefix string) string {
	scheme, rest, isURL := strings.Cut(text, "://")
	if !isURL {
		return text
	}
	isWeb, login := strings.HasPrefix(strings.ToLower(scheme), "http"), ""
	if at := endOfLogin(maskReferences(rest), isWeb); at >= 0 {
		login, rest = rest[:at], rest[at:]
		if colon := strings.IndexByte(maskReferences(login), ':'); colon >= 0 && colon < len(login)-1 {
			login = login[:colon+1] + h.refer(prefix+"password", login[colon+1:])
		} else if isWeb { // a login with no password is a key
			login = h.refer(prefix+"key", strings.TrimSuffix(login, ":"))
		}
	}
	return scheme + "://" + login + urlParameter.ReplaceAllStringFunc(rest, func(pair string) string {
		parts := urlParameter.FindStringSubmatch(pair)
		if !secret.IsName(parts[1]) {
			return pair
		}
		return pair[:len(pair)-len(parts[2])] + h.refer(prefix+parts[1], parts[2])
	})
}

var hostAndPath = regexp.MustCompile(`^(?:\[[^\]]*\]|[^:/?#@]*)(?::\d+)?[/?#]`)

// endOfLogin returns where the @ is that ends a URL's login, or -1. A password may
// have an unescaped @ / ? or #, and a path or a parameter may have an @ too.
func endOfLogin(rest string, isWeb bool) int {
	last := strings.LastIndexByte(rest, '@')
	first := strings.IndexByte(rest, '@')
	if hostAndPath.MatchString(rest) && (isWeb || last < 0 || !strings.Contains(rest[:strings.IndexAny(rest, "/?#")], ":") ||
		inParameter(rest, first)) {
		return -1
	}
	for at := first; at < last; at += 1 + strings.IndexByte(rest[at+1:], '@') {
		if after := rest[at+1:]; hostAndPath.MatchString(after) && (isWeb || inParameter(after, strings.IndexByte(after, '@'))) {
			return at
		}
	}
	return last
}

func inParameter(text string, at int) bool {
	_, query, _ := strings.Cut(text[:at], "?")
	return strings.Contains(query, "=")
}
