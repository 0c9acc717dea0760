package server

import (
	"context"
	"crypto/tls"
	"log/slog"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"ingest/internal/ops/access"
	"ingest/internal/testkit"
)

func TestAnExpiredTokenIsRefusedAndFreesItsName(t *testing.T) {
	s := newWorkspace(t, t.TempDir(), map[string]string{"metadata.yaml": "streams: []\n"}).listen(nil)
	tokens := access.NewTokens(must(s.workspace.DB()))
	create := func(life time.Duration) (err error) {
		principal := access.Principal{Name: "ops", Role: access.Admin, ExpiresAt: time.Now().Add(life)}
		s.tokens["ops"], err = tokens.Create(t.Context(), "test", principal)
		return err
	}
	if err := create(-time.Minute); err != nil || must(tokens.AnyAdmin(t.Context())) || must(tokens.Any(t.Context())) {
		t.Fatalf("an expired token counts as one in use, or: %v", err)
	}
	s.expect("ops", "GET /me", "", 401, "expired")
	if err := create(24 * time.Hour); err != nil {
		t.Fatal(err)
	}
	s.expect("ops", "GET /me", "", 200, "expires_at")
	if create(time.Hour) == nil {
		t.Error("a token in use was replaced")
	}
}

func TestServeSpeaksTLS(t *testing.T) {
	identity := testkit.NewIdentity(t, "lake")
	s := newWorkspace(t, t.TempDir(), map[string]string{"metadata.yaml": "streams: []\n", "cert.pem": identity.Cert, "key.pem": identity.Key})
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	signIn, stopped := make(chan string, 1), make(chan error, 1)
	go func() {
		stopped <- Run(ctx, Config{
			Workspace: s.workspace, Listen: "127.0.0.1:0", Retain: time.Hour, Log: slog.New(slog.DiscardHandler),
			TLSCert: filepath.Join(s.dir, "cert.pem"), TLSKey: filepath.Join(s.dir, "key.pem"),
			OnSignIn: func(address string) { signIn <- address },
		})
	}()
	var address string
	select {
	case address = <-signIn:
	case err := <-stopped:
		t.Fatal(err)
	}
	url, token, _ := strings.Cut(address, "/#token=")
	request := must(http.NewRequest(http.MethodGet, url+apiRoot+"/me", nil))
	request.Header.Set("Authorization", "Bearer "+token)
	client := http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: identity.Pool}, DisableKeepAlives: true}}
	response, err := client.Do(request)
	if err != nil {
		t.Fatal(err)
	}
	response.Body.Close()
	if response.StatusCode != http.StatusOK || response.TLS == nil {
		t.Errorf("%s answered %d, over %v", url, response.StatusCode, response.TLS)
	}
	stop()
	if err := <-stopped; err != nil {
		t.Error(err)
	}
}
