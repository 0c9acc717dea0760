package spark

import (
	"cmp"
	"errors"
	"net"
	"net/url"
	"strings"
)

// connectAddress is a Spark Connect connection string: sc://host:port/;name=value;name=value.
type connectAddress struct {
	// Host has the port too. It is all that messages may show.
	Host    string
	tls     bool
	user    string
	token   string
	headers []string
}

var errAddress = errors.New("write Spark's address as sc://host:port, or sc://host:port/;token=…;use_ssl=true")

// parseAddress reads a connection string. Its error quotes none of it.
func parseAddress(text string) (connectAddress, error) {
	server, params, _ := strings.Cut(text, ";")
	u, err := url.Parse(server)
	if err != nil || u.Scheme != "sc" || u.Hostname() == "" || u.User != nil || u.RawQuery != "" || len(u.Path) > 1 {
		return connectAddress{}, errAddress
	}
	a := connectAddress{Host: net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), "15002")), user: "ingest"}
	for param := range strings.FieldsFuncSeq(params, func(r rune) bool { return r == ';' }) {
		name, value, isPair := strings.Cut(param, "=")
		if value, err = url.PathUnescape(value); err != nil || !isPair {
			return connectAddress{}, errAddress
		}
		switch name {
		case "use_ssl":
			a.tls = a.tls || strings.EqualFold(value, "true")
		case "user_id":
			a.user = value
		case "token":
			// A token crosses no network in the clear.
			local := u.Hostname() == "localhost" || net.ParseIP(u.Hostname()).IsLoopback()
			a.token, a.tls, a.headers = value, a.tls || !local, append(a.headers, "authorization", "Bearer "+value)
		case "session_id", "user_agent": // ingest needs a session of its own
		default:
			a.headers = append(a.headers, name, value)
		}
	}
	return a, nil
}
