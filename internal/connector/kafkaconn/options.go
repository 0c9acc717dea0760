package kafkaconn

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/segmentio/kafka-go/sasl"
	"github.com/segmentio/kafka-go/sasl/plain"
	"github.com/segmentio/kafka-go/sasl/scram"

	"ingest/internal/connector"
	"ingest/internal/fault"
)

// Options say how to reach and log in to a cluster.
type Options struct {
	TLS           bool          `option:"tls" doc:"Connect with TLS. Any other tls_ option turns it on too."`
	CA            string        `option:"tls_ca" doc:"The authority that signed the brokers' certificates: a path, or PEM text. The system's by default."`
	Cert          string        `option:"tls_cert" doc:"The client certificate for mTLS: a path, or PEM text."`
	Key           string        `option:"tls_key" secret:"true" doc:"Its private key: a path, or PEM text from a secret."`
	ServerName    string        `option:"tls_server_name" doc:"The name to expect in the brokers' certificates, if not their host's."`
	SkipVerify    bool          `option:"tls_skip_verify" doc:"Accept any certificate. For trials only."`
	SASLMechanism string        `option:"sasl_mechanism" doc:"plain (the default with a username), scram-sha-256 or scram-sha-512."`
	Username      string        `option:"username" doc:"The SASL user."`
	Password      string        `option:"password" secret:"true" doc:"The SASL password."`
	ClientID      string        `option:"client_id" doc:"The name that brokers see in logs and quotas."`
	Timeout       time.Duration `option:"timeout" doc:"How long to wait for an answer, or for a broker to come back."`
}

// Defaults returns the options of a row that sets none.
func Defaults() Options { return Options{ClientID: "ingest", Timeout: 30 * time.Second} }

// Address is a parsed kafka://[user:password@]host:port[,host:port…]/topic[,topic…].
type Address struct {
	Brokers []string
	Topics  []string

	username, password string
}

const defaultPort = "9092"

// Parse reads a URL. Its errors never repeat the URL, which may hold a password.
func Parse(rawURL string) (Address, error) {
	var address Address
	_, rest, _ := strings.Cut(rawURL, "://")
	if at := strings.LastIndex(rest, "@"); at >= 0 {
		username, password, _ := strings.Cut(rest[:at], ":")
		address.username, address.password = unescape(username), unescape(password)
		rest = rest[at+1:]
	}
	if strings.Contains(rest, "=") {
		return Address{}, errors.New("a kafka:// URL takes no ?name=value settings; put them in options")
	}
	hosts, topics, _ := strings.Cut(rest, "/")
	for broker := range strings.SplitSeq(hosts, ",") {
		broker = strings.TrimSpace(broker)
		host, port, err := net.SplitHostPort(broker)
		if err != nil {
			host, port = strings.Trim(broker, "[]"), defaultPort
		}
		if _, err := strconv.ParseUint(port, 10, 16); err != nil || host == "" {
			return Address{}, errors.New("a Kafka URL needs a broker's host and port, as in kafka://host:9092/topic")
		}
		address.Brokers = append(address.Brokers, net.JoinHostPort(host, port))
	}
	for topic := range strings.SplitSeq(strings.TrimSuffix(topics, "/"), ",") {
		topic = strings.TrimSpace(topic)
		if topic != "" {
			address.Topics = append(address.Topics, topic)
		}
	}
	return address, nil
}

func unescape(text string) string {
	if unescaped, err := url.PathUnescape(text); err == nil {
		return unescaped
	}
	return text
}

// CheckTopic refuses a name that no topic can have.
func CheckTopic(name string) error {
	if legal, _ := regexp.MatchString(`^[a-zA-Z0-9._-]{1,249}$`, name); !legal {
		return fmt.Errorf("%q cannot be a topic: a name has up to 249 letters, digits, dots, dashes and underscores", name)
	}
	return nil
}

// Check finds the mistakes that show without reading a file or a secret.
func (o Options) Check() error {
	if o.Timeout <= 0 {
		return errors.New("options.timeout must be more than 0")
	}
	_, err := o.mechanismName()
	return err
}

func (o Options) mechanismName() (string, error) {
	name := strings.ReplaceAll(strings.ToLower(o.SASLMechanism), "_", "-")
	switch name {
	case "", "plain", "scram-sha-256", "scram-sha-512":
		return name, nil
	}
	return "", fmt.Errorf("options.sasl_mechanism: unknown value %q%s",
		o.SASLMechanism, fault.DidYouMean(name, []string{"plain", "scram-sha-256", "scram-sha-512"}))
}

// mechanism returns nil when the row does not log in.
func (o Options) mechanism(address Address) (sasl.Mechanism, error) {
	name, err := o.mechanismName()
	username, password := cmp.Or(o.Username, address.username), cmp.Or(o.Password, address.password)
	switch {
	case err != nil || name == "" && username == "" && password == "":
		return nil, err
	case username == "" || password == "":
		return nil, errors.New("logging in to Kafka needs both options.username and options.password")
	case name == "" || name == "plain":
		return plain.Mechanism{Username: username, Password: password}, nil
	}
	algorithm := scram.SHA256
	if name == "scram-sha-512" {
		algorithm = scram.SHA512
	}
	mechanism, err := scram.Mechanism(algorithm, username, password)
	if err != nil { // the library's message quotes the password
		return nil, errors.New("options.username or options.password holds a character that SCRAM does not allow")
	}
	return mechanism, nil
}

func (o Options) tlsFiles() connector.TLSFiles {
	return connector.TLSFiles{Prefix: "tls_", CA: o.CA, Cert: o.Cert, Key: o.Key}
}

// tlsConfig returns nil for a plain connection.
func (o Options) tlsConfig(dir string) (*tls.Config, error) {
	if !o.TLS && !o.SkipVerify && o.CA+o.Cert+o.Key+o.ServerName == "" {
		return nil, nil
	}
	config, err := o.tlsFiles().Load(dir)
	if err != nil {
		return nil, err
	}
	config.ServerName, config.InsecureSkipVerify = o.ServerName, o.SkipVerify
	return config, nil
}
