package httpapi

import (
	"cmp"
	"errors"
	"net/url"
	"regexp"
	"slices"
	"strings"
)

// parseAddress reads an http(s) URL, and takes its login off. Its errors do not show it.
func parseAddress(text string) (*url.URL, *url.Userinfo, error) {
	address, err := url.Parse(text)
	if err != nil || address.Hostname() == "" || address.Scheme != "http" && address.Scheme != "https" {
		return nil, nil, errors.New("it is not a URL like https://host/path; in a password, write / ? # and % as %2F %3F %23 and %25")
	}
	login := address.User
	address.User, address.Fragment = nil, ""
	address.RawQuery = strings.ReplaceAll(address.RawQuery, " ", "%20")
	return address, login, nil
}

var loginPart = regexp.MustCompile(`://[^/]*@`)

// bare returns a URL without the parts that may hold a credential.
func bare(text string) string {
	if end := strings.IndexAny(text, "?#"); end >= 0 {
		text = text[:end]
	}
	return loginPart.ReplaceAllString(text, "://")
}

func origin(u *url.URL) string {
	return u.Scheme + "://" + strings.ToLower(u.Hostname()) + ":" + cmp.Or(u.Port(), map[string]string{"http": "80", "https": "443"}[u.Scheme])
}

// isOwn reports whether a URL has the stream's origin, or is the same host's https after its plain http.
func isOwn(own, other *url.URL) bool {
	host := strings.ToLower(own.Hostname())
	return origin(own) == origin(other) || origin(own) == "http://"+host+":80" && origin(other) == "https://"+host+":443"
}

// follow resolves a link against the URL that it came from.
func follow(from *url.URL, link string) (*url.URL, error) {
	to, err := from.Parse(strings.TrimSpace(link))
	if err == nil {
		to, _, err = parseAddress(to.String())
	}
	if err != nil {
		return nil, errors.New("it is not an http or https URL")
	}
	return to, nil
}

func escape(text string) string { return strings.ReplaceAll(url.QueryEscape(text), "+", "%20") }

// without removes a parameter. The others keep their order and encoding, which a signature may cover.
func without(u *url.URL, name string) *url.URL {
	changed := *u
	changed.RawQuery = strings.Join(slices.DeleteFunc(strings.Split(u.RawQuery, "&"), func(pair string) bool {
		key, _, _ := strings.Cut(pair, "=")
		key, _ = url.QueryUnescape(key)
		return key == name || pair == ""
	}), "&")
	return &changed
}

// with sets a parameter.
func with(u *url.URL, name, value string) *url.URL {
	changed := without(u, name)
	changed.RawQuery = strings.TrimPrefix(changed.RawQuery+"&"+escape(name)+"="+escape(value), "&")
	return changed
}

var (
	link     = regexp.MustCompile(`<([^>]*)>((?:"(?:[^"\\]|\\.)*"|[^,"<])*)`)
	linkPart = regexp.MustCompile(`;\s*([\w*-]+)\s*=\s*(?:"((?:[^"\\]|\\.)*)"|([^;\s]*))`)
)

// nextLink returns the target of rel="next" among Link headers, or "".
func nextLink(headers []string) string {
	for _, found := range link.FindAllStringSubmatch(strings.Join(headers, ","), -1) {
		for _, part := range linkPart.FindAllStringSubmatch(strings.ToLower(found[2]), -1) {
			if part[1] == "rel" && slices.Contains(strings.Fields(part[2]+part[3]), "next") {
				return found[1]
			}
		}
	}
	return ""
}
