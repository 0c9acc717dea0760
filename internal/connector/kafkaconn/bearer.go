package kafkaconn

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/segmentio/kafka-go/sasl"
	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"

	"ingest/internal/connector"
)

// OAuthOptions say where the tokens for SASL OAUTHBEARER come from.
type OAuthOptions struct {
	TokenURL     string            `option:"oauth_token_url" doc:"Where to get OAuth 2 tokens, by the client-credentials grant."`
	Client       string            `option:"oauth_client_id" doc:"The OAuth 2 client."`
	ClientSecret string            `option:"oauth_client_secret" secret:"true" doc:"Its secret."`
	Scope        []string          `option:"oauth_scope" doc:"The scopes to ask for."`
	Params       map[string]string `option:"oauth_params" doc:"More fields of the token request, such as audience."`
	TokenCA      string            `option:"oauth_ca" doc:"The authority that signed the token server's certificate: a path, or PEM text."`
	Token        string            `option:"oauth_token" secret:"true" doc:"A ready token, in place of oauth_token_url."`
	Extensions   map[string]string `option:"oauth_extensions" doc:"SASL extensions, such as Confluent's logicalCluster and identityPoolId."`
}

func (o OAuthOptions) usesOAuth() bool {
	return o.TokenURL+o.Client+o.ClientSecret+o.TokenCA+o.Token != "" || len(o.Scope)+len(o.Params)+len(o.Extensions) > 0
}

func (o OAuthOptions) checkExtensions() error {
	legal := regexp.MustCompile(`^[A-Za-z]+\x01[ -~\t\r\n]+$`) // RFC 7628, section 3.1
	for name, value := range o.Extensions {
		if !legal.MatchString(name+separator+value) || name == "auth" {
			return fmt.Errorf("options.oauth_extensions: %q needs a name of letters only, as in logicalCluster, and a value in ASCII", name)
		}
	}
	return nil
}

// separator ends each part of an OAUTHBEARER message.
const separator = "\x01"

// bearer is SASL OAUTHBEARER.
type bearer struct {
	token      func(context.Context) (string, error)
	extensions map[string]string
}

func (bearer) Name() string { return "OAUTHBEARER" }

func (b bearer) Start(ctx context.Context) (sasl.StateMachine, []byte, error) {
	token, err := b.token(ctx)
	if err != nil {
		return nil, nil, err
	}
	parts := []string{"n,,", "auth=Bearer " + token}
	for _, name := range slices.Sorted(maps.Keys(b.extensions)) {
		parts = append(parts, name+"="+b.extensions[name])
	}
	return bearerSession{token}, []byte(strings.Join(parts, separator) + separator + separator), nil
}

type bearerSession struct{ token string }

// Next takes the broker's answer, which is empty unless it says why the token is refused.
func (s bearerSession) Next(_ context.Context, challenge []byte) (done bool, answer []byte, err error) {
	if len(challenge) > 0 {
		return false, nil, errors.New(string(challenge))
	}
	return true, nil, nil
}

func (o OAuthOptions) mechanism(dir string) (sasl.Mechanism, error) {
	switch {
	case o.Token != "" && o.TokenURL == "":
		ready := func(context.Context) (string, error) { return strings.TrimSpace(o.Token), nil }
		return bearer{ready, o.Extensions}, nil
	case o.Token != "" || o.TokenURL == "" || o.Client == "":
		return nil, errors.New("SASL OAUTHBEARER needs either options.oauth_token_url, oauth_client_id and oauth_client_secret, " +
			"or options.oauth_token")
	}
	if server, err := url.Parse(o.TokenURL); err != nil || server.Host == "" || server.Scheme != "https" && server.Scheme != "http" {
		return nil, errors.New("options.oauth_token_url must be a URL like https://host/oauth2/token")
	}
	server := &tokenServer{
		tls:   connector.TLSFiles{Prefix: "oauth_", CA: o.TokenCA},
		grant: clientcredentials.Config{TokenURL: o.TokenURL, ClientID: o.Client, ClientSecret: o.ClientSecret, Scopes: o.Scope},
	}
	server.grant.EndpointParams = url.Values{}
	for name, value := range o.Params {
		server.grant.EndpointParams.Set(name, value)
	}
	config, err := server.tls.Load(dir)
	server.http = &http.Client{
		Timeout:   connectTimeout,
		Transport: &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: config, DisableKeepAlives: true},
		// A redirect could take the client's secret to another host.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	return bearer{server.token, o.Extensions}, err
}

// tokenServer gets tokens by the client-credentials grant, and uses each until it is about to expire.
type tokenServer struct {
	grant clientcredentials.Config
	tls   connector.TLSFiles
	http  *http.Client

	mu   sync.Mutex
	last oauth2.Token
}

func (s *tokenServer) token(ctx context.Context) (string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if time.Until(s.last.Expiry) < time.Minute {
		token, err := s.grant.Token(context.WithValue(ctx, oauth2.HTTPClient, s.http))
		if err != nil {
			return "", s.explain(err)
		}
		s.last = *token
	}
	return s.last.AccessToken, nil
}

// explain wraps no error, so that a failure of the token server is not taken for the broker's.
func (s *tokenServer) explain(err error) error {
	const noToken = "no token from options.oauth_token_url: "
	if explained := s.tls.Explain(err); explained != nil {
		return refuse(noToken+"%v", explained)
	}
	if failed, ok := errors.AsType[*url.Error](err); ok {
		return errors.New(noToken + failed.Err.Error()) // without the URL, which may hold a key
	}
	answer, ok := errors.AsType[*oauth2.RetrieveError](err)
	if !ok {
		return refuse(noToken + "its answer is not JSON with an access_token")
	}
	status := answer.Response.StatusCode
	if status >= http.StatusInternalServerError || status == http.StatusTooManyRequests || status == http.StatusRequestTimeout {
		return errors.New(noToken + "it answered " + answer.Response.Status)
	}
	reason := cmp.Or(strings.TrimSpace(answer.ErrorCode+" "+answer.ErrorDescription), "no reason given")
	return refuse(noToken+"it answered %s (%s); check options.oauth_client_id, oauth_client_secret and oauth_scope",
		answer.Response.Status, excerpt(reason, s.grant.ClientSecret))
}

// excerpt shortens a server's words to a line, without a secret that they may repeat.
func excerpt(text, secret string) string {
	if secret != "" {
		text = strings.ReplaceAll(text, secret, "***")
	}
	return fmt.Sprintf("%.300s", strings.Join(strings.Fields(text), " "))
}
