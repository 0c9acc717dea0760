package secret

import (
	"regexp"
	"strings"
)

var (
	secretName = regexp.MustCompile(`(?i)(?:password|passwd|secret|authorization|cookie|(?:api|access|auth|secret|app|subscription)[_-]?key|` +
		`(?:access|auth|api|bearer|session|security|private|refresh)[_-]?token|signature|^(?:key|pwd|sig|auth|token|appid)|` +
		`(?:consumer|user|license|client|service|private|account)[_-]?key|(?:app|user|client|id|sas|ws)[_-]?token|^(?:jwt|pass))$`)
	onlyReferences = regexp.MustCompile(`^(?:\w+ )?(?:(?:\w+="?)?(?:\$\{[^{}]+\}|\{\{[^{}]+\}\})[":;, ]*)+$`)
	// A password may hold an unescaped @, / or space, so it runs to the last @. A mistyped URL may lack a slash.
	urlPassword = regexp.MustCompile(`(\w*://?(?:\$\{[^{}]*\}|[^:/\s"{])*:)([^\s"]+|[^\s"/][^"/\n]*[^\s"/])@`)
	// A web address whose login has no password has a key there.
	urlKey      = regexp.MustCompile(`(?i)(\bhttps?://)([^\s/:@"?#]+)(:?@)`)
	portAndRest = regexp.MustCompile(`^(?:\d+|\$\{[^{}:]+\})(?:[/?]|[,;:)]?\s)`)
	// A database's name has no @, so one before the parameters ends a password.
	databaseLogin = regexp.MustCompile(`^(?:postgres|postgresql|mysql|mariadb|sqlserver):[^?\s]*$`)
	urlParameter  = regexp.MustCompile(`([?&;]([\w.-]+)=)([^&;\s"']+)`)
	// Drivers' own connection strings are no sources, but they get pasted in, and then quoted by the error.
	keywordPassword = regexp.MustCompile(`(?i)(\b(?:host|server|data source|dbname|user|user id|uid)=[^"\n]*?` +
		`[ ;](?:password|pwd)=)('[^']*'|[^;\s"]+)()`)
	azureKey      = regexp.MustCompile(`(?i)(\b(?:AccountKey|SharedAccessKey|SharedAccessSignature)=)([^;\s"]+)()`)
	mysqlPassword = regexp.MustCompile(`(\w:)([^\s"]+?)(@(?:tcp|unix)\()`)
)

// IsName reports whether a URL's parameter or a header usually holds a credential.
func IsName(name string) bool { return secretName.MatchString(name) }

// IsReference reports whether a value only refers to secrets, variables or parameters, and so may be shown.
func IsReference(value string) bool { return onlyReferences.MatchString(value) }

// Mask hides the passwords and tokens that are written out in the URLs and connection strings of a text.
func Mask(text string) string { return MaskWith(text, "***") }

// MaskWith is Mask, with the text to put in their place.
func MaskWith(text, mask string) string {
	if strings.ContainsAny(text, "=@") {
		text = maskBetween(mysqlPassword, maskBetween(keywordPassword, maskBetween(azureKey, text, mask), mask), mask)
	}
	if !strings.Contains(text, ":/") {
		return text
	}
	text = maskBetween(urlKey, text, mask)
	text = urlPassword.ReplaceAllStringFunc(text, func(match string) string {
		parts := urlPassword.FindStringSubmatch(match)
		if password, _, _ := strings.Cut(parts[2], "@"); IsReference(password) || !isPassword(parts) {
			return match
		}
		return parts[1] + mask + "@"
	})
	return urlParameter.ReplaceAllStringFunc(text, func(match string) string {
		if parts := urlParameter.FindStringSubmatch(match); IsName(parts[2]) && !IsReference(parts[3]) {
			return parts[1] + mask
		}
		return match
	})
}

// isPassword tells a match of urlPassword from a port that has an @ somewhere after it.
func isPassword(parts []string) bool {
	return !portAndRest.MatchString(parts[2]) || databaseLogin.MatchString(parts[0])
}

// maskBetween hides the second of a pattern's three groups.
func maskBetween(pattern *regexp.Regexp, text, mask string) string {
	return pattern.ReplaceAllStringFunc(text, func(match string) string {
		if parts := pattern.FindStringSubmatch(match); !IsReference(parts[2]) {
			return parts[1] + mask + parts[3]
		}
		return match
	})
}
