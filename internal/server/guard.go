package server

import (
	"net"
	"net/http"
	"net/netip"
	"os"
	"slices"
	"strings"
)

// policy lets a page use this server's own files and nothing else, and forbids making markup of text.
const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// hostGuard turns away the requests that another site could make a browser send.
type hostGuard struct {
	// private is set if only this machine can reach the server.
	private bool
	// anyAddress accepts an IP address as a host. Only a name can be rebound to another address.
	anyAddress bool
	names      []string
}

func newHostGuard(listen string, hosts []string) hostGuard {
	d := hostGuard{anyAddress: !isLoopback(hostOf(listen)), names: []string{hostOf(listen)}}
	d.private = !d.anyAddress
	for _, host := range hosts {
		d.names, d.private = append(d.names, hostOf(host)), d.private && isLoopback(hostOf(host))
	}
	if own, err := os.Hostname(); err == nil && d.anyAddress {
		d.names = append(d.names, strings.ToLower(own))
	}
	return d
}

// isPrivate reports whether only this machine can reach a server with an address and some further names.
func isPrivate(listen string, hosts []string) bool { return newHostGuard(listen, hosts).private }

func hostOf(address string) string {
	if host, _, err := net.SplitHostPort(address); err == nil {
		address = host
	}
	return strings.ToLower(strings.TrimSuffix(strings.Trim(address, "[]"), "."))
}

func isLoopback(host string) bool {
	address, err := netip.ParseAddr(host)
	return host == "localhost" || err == nil && address.IsLoopback()
}

func (d hostGuard) knows(host string) bool {
	_, notAddress := netip.ParseAddr(host)
	return isLoopback(host) || d.anyAddress && notAddress == nil || host != "" && slices.Contains(d.names, host)
}

func (d hostGuard) wrap(next http.Handler) http.Handler {
	origins := http.NewCrossOriginProtection()
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		header := w.Header()
		header.Set("Content-Security-Policy", policy)
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("Referrer-Policy", "no-referrer")
		header.Set("Cross-Origin-Resource-Policy", "same-origin")
		header.Set("Cross-Origin-Opener-Policy", "same-origin")
		header.Set("Cache-Control", "no-store")
		// A link from elsewhere may open the page, which holds no data, and nothing more.
		site := r.Header.Get("Sec-Fetch-Site")
		foreign := (site == "cross-site" || site == "same-site") && r.URL.Path != "/"
		switch {
		case !d.knows(hostOf(r.Host)):
			writeError(w, refuse(http.StatusForbidden,
				"this server does not answer to the name %q; if that is its name, pass it to `ingest serve --host`", hostOf(r.Host)))
		case foreign || origins.Check(r) != nil:
			writeError(w, refuse(http.StatusForbidden, "a request from another site is refused"))
		default:
			next.ServeHTTP(w, r)
		}
	})
}
