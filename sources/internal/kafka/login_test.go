package kafka

import (
	"crypto/hmac"
	"crypto/sha256"
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"ingest/internal/fault"
	"ingest/internal/testkit"
)

// takeBearers makes a broker answer OAUTHBEARER logins. judge gets the client's first message, and may fill in the answer.
func takeBearers(broker *testkit.Broker, judge func(message string, answer *kmsg.SASLAuthenticateResponse)) {
	broker.Fake.Control(func(r kmsg.Request) (kmsg.Response, error, bool) {
		broker.Fake.KeepControl()
		response := r.ResponseKind()
		switch request := r.(type) {
		case *kmsg.SASLHandshakeRequest:
			return response, nil, request.Mechanism == "OAUTHBEARER"
		case *kmsg.SASLAuthenticateRequest:
			judge(string(request.SASLAuthBytes), response.(*kmsg.SASLAuthenticateResponse))
			return response, nil, true
		}
		return nil, nil, false
	})
}

func TestOAuthBearer(t *testing.T) {
	var grants, lifetime, status atomic.Int64
	lifetime.Store(3600)
	issuer := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		client, secret, _ := r.BasicAuth()
		asked := []string{client, secret, r.FormValue("grant_type"), r.FormValue("scope"), r.FormValue("audience")}
		switch {
		case status.Load() != 0:
			w.WriteHeader(int(status.Load()))
		case strings.Join(asked, ",") != "ann,s3cret,client_credentials,a b,x":
			w.WriteHeader(http.StatusUnauthorized)
			fmt.Fprintf(w, `{"error": "invalid_client", "error_description": "not %s"}`, r.FormValue("client_secret"))
		default:
			grants.Add(1)
			fmt.Fprintf(w, `{"access_token": "s3cret.token", "token_type": "Bearer", "expires_in": %d}`, lifetime.Load())
		}
	}))
	defer issuer.Close()
	broker := testkit.StartFakeKafka(t)
	broker.Produce(broker.Topic("t", 3), 0, "a")
	takeBearers(broker, func(message string, answer *kmsg.SASLAuthenticateResponse) {
		switch message {
		case "n,,\x01auth=Bearer s3cret.token\x01identityPoolId=pool-1\x01logicalCluster=lkc-1\x01\x01":
		case "n,,\x01auth=Bearer s3cret.token\x01\x01":
			answer.ErrorCode, answer.ErrorMessage = kerr.SaslAuthenticationFailed.Code, new("s3cret.token lacks logicalCluster")
		default:
			answer.SASLAuthBytes = []byte(`{"status":"invalid_token"}`)
		}
	})
	const extensions = `, "oauth_extensions": {"logicalCluster": "lkc-1", "identityPoolId": "pool-1"}`
	grant := `"oauth_token_url": "` + issuer.URL + `", "oauth_scope": ["a", "b"], "oauth_params": {"audience": "x"}, ` +
		`"oauth_client_id": "ann", "oauth_client_secret": "s3cret"`
	with := func(options string) *stream { return newStream(t, broker.URL("t"), options) }

	with(grant + extensions).gives("a")
	if grants.Load() != 1 {
		t.Errorf("%d tokens for one run", grants.Load())
	}
	lifetime.Store(30)
	with(grant + extensions).gives("a")
	if grants.Load() < 3 {
		t.Error("a token that was about to expire was used again")
	}
	with(`"sasl_mechanism": "OAUTHBEARER", "oauth_token": "s3cret.token\n"` + extensions).gives("a")
	with(grant).refused("OAUTHBEARER authentication failed", "lacks logicalCluster", "oauth_extensions")
	with(`"oauth_token": "other"`).refused("invalid_token")
	with(grant).set(`"oauth_client_secret": "s3cret2"`).refused("401", "invalid_client", "oauth_client_secret")
	with(`"sasl_mechanism": "oauthbearer"`).refused("oauth_token_url")
	with(grant + `, "oauth_extensions": {"extension_logicalCluster": "x"}`).refused("letters only")
	with(grant + `, "username": "ann"`).refused("takes no options.username")
	status.Store(http.StatusServiceUnavailable)
	if err := with(grant+`, "timeout": "100ms"`).fails("oauth_token_url", "503"); !fault.IsTransient(err) {
		t.Errorf("a token server that is down must be retried: %v", err)
	}
}

func TestAConnectionIsNotUsedAfterItsLoginExpires(t *testing.T) {
	broker := testkit.StartFakeKafka(t, kfake.NumBrokers(1))
	broker.Produce(broker.Topic("t", 1), 0, "a")
	var logins atomic.Int64
	takeBearers(broker, func(_ string, answer *kmsg.SASLAuthenticateResponse) {
		if logins.Add(1) == 1 {
			answer.SessionLifetimeMillis = 1
			return
		}
		answer.SessionLifetimeMillis = time.Hour.Milliseconds()
	})
	s := newStream(t, broker.URL("t"), `"oauth_token": "x"`)
	source := s.open()
	time.Sleep(2 * time.Millisecond)
	if err := s.drain(source); err != nil || logins.Load() != 2 {
		t.Errorf("%d logins, %v", logins.Load(), err)
	}
}

// isolateAWS leaves the SDK no credentials but those in a file of the test's, and no service to ask for others.
func isolateAWS(t *testing.T, credentials string) {
	for _, setting := range os.Environ() {
		if name, _, _ := strings.Cut(setting, "="); strings.HasPrefix(name, "AWS_") {
			t.Setenv(name, "")
		}
	}
	file := filepath.Join(t.TempDir(), "credentials")
	if err := os.WriteFile(file, []byte(credentials), 0o600); err != nil {
		t.Fatal(err)
	}
	t.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	t.Setenv("AWS_SHARED_CREDENTIALS_FILE", file)
	t.Setenv("AWS_CONFIG_FILE", file+".none")
}

func TestMSKIAM(t *testing.T) {
	isolateAWS(t, "[ann]\naws_access_key_id = AKID\naws_secret_access_key = s3cret\naws_session_token = a+b/c=\n"+
		"[eve]\naws_access_key_id = AKID\naws_secret_access_key = wrong\n")
	server := testkit.NewIdentity(t, "broker")
	broker := testkit.StartFakeKafka(t, kfake.TLS(&tls.Config{Certificates: []tls.Certificate{server.Pair}}))
	broker.Login = []kgo.Opt{kgo.DialTLSConfig(&tls.Config{RootCAs: server.Pool})}
	broker.Produce(broker.Topic("t", 1), 0, "a")
	takeBearers(broker, func(message string, answer *kmsg.SASLAuthenticateResponse) {
		token := strings.TrimSuffix(strings.TrimPrefix(message, "n,,\x01auth=Bearer "), "\x01\x01")
		if !isSignedByAnn(token) {
			answer.ErrorCode, answer.ErrorMessage = kerr.SaslAuthenticationFailed.Code, new("Access denied")
		}
	})
	with := func(options string) *stream {
		return newStream(t, broker.URL("t"), fmt.Sprintf(`"sasl_mechanism": "AWS_MSK_IAM", "tls_ca": %q, %s`, server.Cert, options))
	}
	with(`"aws_region": "eu-west-1", "aws_profile": "ann"`).gives("a")
	with(`"aws_region": "eu-west-1", "aws_profile": "eve"`).refused("IAM authentication failed", "Access denied", "kafka-cluster:Connect")
	with(`"aws_region": "us-east-1", "aws_profile": "ann"`).refused("IAM authentication failed", "aws_region")
	with(`"aws_profile": "ann"`).refused("set options.aws_region")
	with(`"aws_profile": "nobody"`).refused("AWS settings", "nobody")
	_ = with(`"aws_region": "eu-west-1", "timeout": "100ms"`).fails("no AWS credentials")
}

// isSignedByAnn works out Signature Version 4 without the SDK.
func isSignedByAnn(token string) bool {
	text, _ := base64.RawURLEncoding.DecodeString(token)
	signed, err := url.Parse(string(text))
	if err != nil || signed.Host != "kafka.eu-west-1.amazonaws.com" {
		return false
	}
	query := signed.Query()
	got, date := query.Get("X-Amz-Signature"), query.Get("X-Amz-Date")
	query.Del("X-Amz-Signature")
	query.Del("User-Agent")
	scope := fmt.Sprintf("%.8s/eu-west-1/kafka-cluster/aws4_request", date)
	canonical := fmt.Sprintf("GET\n/\n%s\nhost:%s\n\nhost\n%x", query.Encode(), signed.Host, sha256.Sum256(nil))
	toSign := fmt.Sprintf("AWS4-HMAC-SHA256\n%s\n%s\n%x", date, scope, sha256.Sum256([]byte(canonical)))
	key := []byte("AWS4s3cret")
	for _, part := range append(strings.Split(scope, "/"), toSign) {
		mac := hmac.New(sha256.New, key)
		mac.Write([]byte(part))
		key = mac.Sum(nil)
	}
	return got == fmt.Sprintf("%x", key) && query.Get("Action") == "kafka-cluster:Connect" && query.Get("X-Amz-Security-Token") == "a+b/c="
}
