package kafka

import (
	"crypto/tls"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"ingest/internal/fault"
	"ingest/internal/testkit"
)

// refused wants an error that names its cause, and is not retried.
func (s *stream) refused(words ...string) {
	s.t.Helper()
	if err := s.fails(words...); fault.IsTransient(err) || strings.Contains(err.Error(), "s3cret") {
		s.t.Errorf("retried, or shows the password: %v", err)
	}
}

func TestSASL(t *testing.T) {
	mechanisms := []string{"PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"}
	options := []kfake.Opt{kfake.EnableSASL()}
	for _, mechanism := range mechanisms {
		options = append(options, kfake.Superuser(mechanism, "ann", "s3cret/@"))
	}
	broker := testkit.StartFakeKafka(t, options...)
	broker.Login = []kgo.Opt{kgo.SASL(plain.Auth{User: "ann", Pass: "s3cret/@"}.AsMechanism())}
	broker.Produce(broker.Topic("t", 1), 0, "a")
	for _, mechanism := range mechanisms {
		login := `"sasl_mechanism": "` + mechanism + `", "username": "ann", "password": `
		newStream(t, broker.URL("t"), login+`"s3cret/@"`).gives("a")
		newStream(t, broker.URL("t"), login+`"s3cret!"`).refused("authentication failed", "password")
	}
	newStream(t, "kafka://ann:s3cret%2F%40@"+broker.Address+"/t", "").gives("a")
	newStream(t, broker.URL("t"), `"username": "ann"`).refused("options.password")
	_ = newStream(t, broker.URL("t"), `"timeout": "200ms"`).fails("SASL login")
}

func TestTLS(t *testing.T) {
	server, client, stranger := testkit.NewIdentity(t, "broker"), testkit.NewIdentity(t, "ann"), testkit.NewIdentity(t, "eve")
	broker := testkit.StartFakeKafka(t, kfake.TLS(&tls.Config{
		Certificates: []tls.Certificate{server.Pair}, ClientCAs: client.Pool, ClientAuth: tls.RequireAndVerifyClientCert,
	}))
	broker.Login = []kgo.Opt{kgo.DialTLSConfig(&tls.Config{RootCAs: server.Pool, Certificates: []tls.Certificate{client.Pair}})}
	broker.Produce(broker.Topic("t", 1), 0, "a")
	url := broker.URL("t")
	as := func(who testkit.Identity) string {
		return fmt.Sprintf(`"tls_cert": %q, "tls_key": %q`, who.Cert, who.Key)
	}
	trust := fmt.Sprintf(`"tls_ca": %q`, server.Cert)

	s := newStream(t, url, as(client)+`, "tls_ca": "ca.pem"`)
	s.refused("tls_ca", "no such file")
	if err := os.WriteFile(filepath.Join(s.config.Dir, "ca.pem"), []byte(server.Cert), 0o600); err != nil {
		t.Fatal(err)
	}
	s.gives("a")
	newStream(t, url, as(client)).refused("certificate is not trusted", "tls_ca")
	newStream(t, url, as(client)+","+trust+`, "tls_server_name": "other"`).refused("certificate is for another name")
	newStream(t, url, trust).refused("client certificate", "tls_cert")
	newStream(t, url, as(stranger)+","+trust).refused("refused the client certificate")
	_ = newStream(t, url, `"timeout": "200ms"`).fails("TLS")
	_ = newStream(t, testkit.StartFakeKafka(t).URL("t"), `"tls": true, "timeout": "200ms"`).fails("broker")
}

func TestWrongAddressOrTopic(t *testing.T) {
	broker := testkit.StartFakeKafka(t)
	broker.Produce(broker.Topic("orders", 1), 0, "a")
	newStream(t, broker.URL("ordres"), "").refused(`"ordres" does not exist`, `"orders"`)

	web := httptest.NewServer(http.NotFoundHandler())
	address := web.Listener.Addr().String()
	_ = newStream(t, "kafka://"+address+"/t", `"timeout": "200ms"`).fails("cannot reach Kafka", address)
	web.Close()
	if err := newStream(t, "kafka://"+address+"/t", `"timeout": "200ms"`).fails("cannot reach Kafka", "refused"); !fault.IsTransient(err) {
		t.Errorf("a broker that is down must be retried: %v", err)
	}
	newStream(t, "kafka://"+address+","+broker.Address+"/orders", "").gives("a")
}

func TestAGroupThatRefusesIsOnlyAWarning(t *testing.T) {
	broker := testkit.StartFakeKafka(t)
	broker.Produce(broker.Topic("t", 1), 0, "a")
	broker.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.OffsetCommit}, Err: kerr.GroupAuthorizationFailed, Count: -1})
	s := newStream(t, broker.URL("t"), "")
	s.gives("a")
	if len(s.warnings) != 1 || !strings.Contains(s.warnings[0], "ingest.s") {
		t.Errorf("warnings: %q", s.warnings)
	}
	quiet := newStream(t, broker.URL("t"), `"group": "none"`)
	quiet.gives("a")
	if quiet.warnings != nil {
		t.Errorf("warnings: %q", quiet.warnings)
	}
}
