package connector

import (
	"errors"
	"net/url"
	"strings"
)

// ParseDatabaseURL reads a URL, and gives it a password unless that is empty. The error starts with "is not".
func ParseDatabaseURL(text, password string) (*url.URL, error) {
	address, err := url.Parse(text)
	if err != nil || cutsLogin(address) {
		address, err = url.Parse(escapeLogin(text))
	}
	if err != nil { // its text would show the password
		return nil, errors.New("is not a URL like scheme://user:password@host:port/database")
	}
	address.Scheme = strings.ToLower(address.Scheme)
	if password != "" {
		address.User = url.UserPassword(address.User.Username(), password)
	}
	return address, nil
}

// cutsLogin reports whether an @ has ended up where only the end of a misread password could put it.
func cutsLogin(address *url.URL) bool {
	firstParameter, _, _ := strings.Cut(address.RawQuery, "=")
	return strings.Contains(address.Path+firstParameter+address.Fragment, "@")
}

// escapeLogin mends a URL whose password was filled in from a secret, with its / ? # or % unescaped.
func escapeLogin(address string) string {
	scheme, rest, _ := strings.Cut(address, "://")
	at := strings.LastIndex(rest, "@")
	if at < 0 {
		return address
	}
	user, password, _ := strings.Cut(rest[:at], ":")
	return scheme + "://" + url.UserPassword(user, password).String() + rest[at:]
}
