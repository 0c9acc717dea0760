package server

import (
	"embed"
	"io/fs"
	"net/http"
	"path"
	"strings"
)

//go:embed ui
var ui embed.FS

// The host's own table of types may call a script text/plain, which a browser would refuse to run.
var contentTypes = map[string]string{
	".html": "text/html; charset=utf-8", ".css": "text/css; charset=utf-8", ".js": "text/javascript; charset=utf-8", ".svg": "image/svg+xml",
}

// pages serves the embedded files, and answers for every path that no route has.
func pages() http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		name := strings.TrimPrefix(r.URL.Path, "/")
		if name == "" {
			name = "index.html"
		}
		content, err := fs.ReadFile(ui, "ui/"+name)
		if err != nil || r.Method != http.MethodGet && r.Method != http.MethodHead {
			writeError(w, refuse(http.StatusNotFound, "there is no route %s %s; docs/reference/api.md lists them", r.Method, r.URL.Path))
			return
		}
		w.Header().Set("Content-Type", contentTypes[path.Ext(name)])
		_, _ = w.Write(content) // fails only if the client left
	})
}
