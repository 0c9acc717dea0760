package secret

import (
	"regexp"
	"slices"
	"strings"
	"sync"

	"ingest/internal/fault"
	"ingest/internal/metadata"
)

var (
	settingName = regexp.MustCompile(`(?i)(?:password|passwd|passphrase|secret|credentials?|authorization|` +
		`connection_string|jaas[._]config|` +
		`(?:secret|access|api|private|account)[_-]?key(?:_id)?|(?:access|auth|api|bearer|session|refresh|registry|sas|private)[_-]?token|` +
		`^token|(?:^|[_-])(?:pwd|pw)|db_pass)$`)
	// plainHeader matches the headers that say what is wanted, and never who asks.
	plainHeader = regexp.MustCompile(`(?i)^(?:accept(?:-\w+)?|content-type|user-agent|prefer|cache-control|.*version)$`)

	declared sync.Map
)

// DeclareOptions records which of a connector's options hold secrets. It takes the connector's Options, which may be nil.
func DeclareOptions(defaults func() any) {
	if defaults == nil {
		return
	}
	for _, spec := range metadata.OptionSpecs(defaults()) {
		if spec.Secret {
			declared.Store(spec.Name, true)
		}
	}
}

// IsSetting reports whether a variable or a template's parameter is named as a secret, perhaps with a slip.
func IsSetting(name string) bool {
	name = strings.ToLower(name)
	usual := []string{"password", "secret", "client_secret", "api_key", "secret_access_key", "access_key_id"}
	return settingName.MatchString(name) || slices.ContainsFunc(usual, func(meant string) bool {
		return fault.IsTypo(name, meant) || fault.IsTypo(lastWord(name), meant)
	})
}

// IsOption reports whether an option holds a secret, or is meant for one that does. Options are few, so more names are.
func IsOption(name string) bool {
	if name == "tls_key" || name == "schema_registry_key" {
		return false // a path, unless the text itself is a key
	}
	_, isDeclared := declared.Load(name)
	last := strings.ToLower(lastWord(name))
	return isDeclared || IsSetting(name) || fault.IsTypo(last, "token") ||
		slices.Contains([]string{"pass", "auth", "bearer", "jwt", "sas"}, last)
}

func lastWord(name string) string { return name[strings.LastIndexAny(name, "_-")+1:] }

// IsPlainHeader reports whether a header's value is known to be no credential. Any other may be one.
func IsPlainHeader(name string) bool { return plainHeader.MatchString(name) }
