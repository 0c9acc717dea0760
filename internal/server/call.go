package server

import (
	"context"
	"crypto/subtle"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"strconv"
	"strings"

	"github.com/zeebo/xxh3"

	"ingest/controltable"
	"ingest/internal/ops/access"
	"ingest/internal/ops/catalog"
	"ingest/internal/pipeline"
	"ingest/internal/pipeline/flow"
	"ingest/internal/workspace"
)

const largestBody = 1 << 20

// call is one request by a known principal.
type call struct {
	*server
	ctx   context.Context
	w     http.ResponseWriter
	r     *http.Request
	scope *access.Scope
	// env sees the lake as it is now.
	env *flow.Env
}

// failure is an error whose message may be shown to any caller.
type failure struct {
	status   int
	Message  string                 `json:"error"`
	Problems []controltable.Problem `json:"problems,omitempty"`
	// Removes counts the rows that a replay would remove, if that is why it was refused.
	Removes int64 `json:"removes,omitempty"`
}

func (f *failure) Error() string { return f.Message }

func refuse(status int, format string, args ...any) *failure {
	return &failure{status: status, Message: fmt.Sprintf(format, args...)}
}

func writeError(w http.ResponseWriter, f *failure) {
	if f.status == http.StatusUnauthorized {
		w.Header().Set("WWW-Authenticate", "Bearer")
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(f.status)
	_ = json.NewEncoder(w).Encode(f) // fails only if the client left
}

func (s *server) api(least access.Role, handle func(*call) error) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		c := &call{server: s, ctx: r.Context(), w: w, r: r}
		principal, err := c.identify()
		if err == nil {
			err = c.enter(principal, least)
		}
		if err == nil {
			err = handle(c)
		}
		if err != nil {
			writeError(w, s.explain(principal, err))
		}
	})
}

func (c *call) identify() (access.Principal, error) {
	scheme, token, _ := strings.Cut(c.r.Header.Get("Authorization"), " ")
	token = strings.TrimSpace(token)
	if !strings.EqualFold(scheme, "Bearer") || token == "" {
		return access.Principal{}, refuse(http.StatusUnauthorized,
			"send a token, as Authorization: Bearer TOKEN; `ingest token create` makes one")
	}
	if subtle.ConstantTimeCompare([]byte(token), []byte(c.StartToken)) == 1 {
		return access.Principal{Name: workspace.Actor(), Role: access.Admin}, nil
	}
	return c.tokens.Find(c.ctx, token)
}

func (c *call) enter(principal access.Principal, least access.Role) error {
	exact, env, err := c.state.current(c.ctx)
	if err != nil {
		return err
	}
	if c.r.Method != http.MethodGet { // a change is judged by the streams as they are
		env = exact
	}
	c.env, c.scope = env.Fresh(), access.NewScope(env.Graph, principal)
	if role := c.scope.Highest(); role < least {
		return refuse(http.StatusForbidden, "this takes the role %s, and %s is a %s", least, principal.Name, role)
	}
	return nil
}

// explain turns an error into an answer. One that nobody has judged may name anything, so only admins read it.
func (s *server) explain(principal access.Principal, err error) *failure {
	if f, ok := errors.AsType[*failure](err); ok {
		f.Message = s.Workspace.Scrub(f.Message)
		return f
	}
	for known, status := range map[error]int{
		access.ErrUnknown: http.StatusUnauthorized, access.ErrDenied: http.StatusForbidden, catalog.ErrNotFound: http.StatusNotFound,
	} {
		if errors.Is(err, known) {
			return refuse(status, "%v", err)
		}
	}
	if principal.Role != access.Admin {
		return refuse(http.StatusInternalServerError, "the server failed; an admin who makes the same request is shown why")
	}
	return refuse(http.StatusInternalServerError, "%s", s.Workspace.Scrub(err.Error()))
}

// reply sends a value, or only says that the caller has it already.
func (c *call) reply(status int, value any) error {
	body, err := json.Marshal(value)
	if err != nil {
		return err
	}
	tag := fmt.Sprintf(`"%x"`, xxh3.Hash(body))
	c.w.Header().Set("ETag", tag)
	if c.r.Method == http.MethodGet && c.r.Header.Get("If-None-Match") == tag {
		c.w.WriteHeader(http.StatusNotModified)
		return nil
	}
	c.w.Header().Set("Content-Type", "application/json")
	c.w.WriteHeader(status)
	_, _ = c.w.Write(append(body, '\n')) // fails only if the client left
	return nil
}

// ok sends an object with one member.
func (c *call) ok(name string, value any) error {
	return c.reply(http.StatusOK, map[string]any{name: value})
}

// read parses the body. A form on another site cannot send its content type.
func (c *call) read(into any) error {
	if kind, _, _ := mime.ParseMediaType(c.r.Header.Get("Content-Type")); kind != "application/json" {
		return refuse(http.StatusUnsupportedMediaType, "send JSON, with Content-Type: application/json")
	}
	decoder := json.NewDecoder(http.MaxBytesReader(c.w, c.r.Body, largestBody))
	decoder.DisallowUnknownFields()
	err := decoder.Decode(into)
	if _, large := errors.AsType[*http.MaxBytesError](err); large {
		return refuse(http.StatusRequestEntityTooLarge, "a request may have at most 1 MiB")
	}
	if err != nil && !errors.Is(err, io.EOF) {
		return refuse(http.StatusBadRequest, "the body is not what this route takes: %v", err)
	}
	if decoder.More() {
		return refuse(http.StatusBadRequest, "the body must be one JSON object")
	}
	return nil
}

func (c *call) param(name string) string { return c.r.URL.Query().Get(name) }

// number reads a parameter that is a whole number within bounds.
func (c *call) number(name string, usual, least, most int) (int, error) {
	if c.param(name) == "" {
		return usual, nil
	}
	n, err := strconv.Atoi(c.param(name))
	if err != nil || n < least || n > most {
		return 0, refuse(http.StatusBadRequest, "%s must be a whole number from %d to %d", name, least, most)
	}
	return n, nil
}

// namedTable finds the table in the path.
func (c *call) namedTable() (pipeline.Table, error) {
	table, ok := c.scope.Find(c.r.PathValue("name"))
	if !ok {
		return pipeline.Table{}, refuse(http.StatusNotFound, "there is no table %q, or it is not granted to you", c.r.PathValue("name"))
	}
	return table, nil
}

// namedStream finds a stream on which the caller has a role.
func (c *call) namedStream(name string, least access.Role) (*controltable.Stream, error) {
	stream := c.env.Graph.Metadata.Find(name)
	if stream == nil || c.scope.OnStream(stream) < access.Viewer {
		return nil, refuse(http.StatusNotFound, "there is no stream %q, or it is not granted to you", name)
	}
	if c.scope.OnStream(stream) < least {
		return nil, refuse(http.StatusForbidden, "you are not a %s of %s", least, stream.Name)
	}
	return stream, nil
}

func (c *call) me() error {
	return c.reply(http.StatusOK, struct {
		access.Principal
		Highest  access.Role          `json:"highest_role"`
		SignedIn bool                 `json:"signed_in"`
		Grants   []controltable.Grant `json:"grants"`
	}{c.scope.Principal, c.scope.Highest(), true, access.GrantsOf(c.env.Graph.Metadata, c.scope.Name)})
}

func (c *call) metrics() error {
	if !c.scope.SeesSystem() {
		return refuse(http.StatusForbidden, "metrics name every stream, so they take an admin, or the grant {principal: %s, layer: system}",
			c.scope.Name)
	}
	c.Metrics.ServeHTTP(c.w, c.r)
	return nil
}
