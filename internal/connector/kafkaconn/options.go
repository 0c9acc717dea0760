package kafkaconn

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"time"

	"ingest/internal/connector"
)

// Options say how to reach and log in to a cluster.
type Options struct {
	TLS           bool          `option:"tls" doc:"Connect with TLS. Any other tls_ option turns it on too."`
	CA            string        `option:"tls_ca" doc:"Who signed the brokers' certificates, if no public authority: a path, or PEM text."`
	Cert          string        `option:"tls_cert" doc:"The client certificate for mTLS: a path, or PEM text."`
	Key           string        `option:"tls_key" secret:"true" doc:"Its private key: a path, or PEM text from a secret."`
	ServerName    string        `option:"tls_server_name" doc:"The name to expect in the brokers' certificates, if not their host's."`
	SkipVerify    bool          `option:"tls_skip_verify" doc:"Accept any certificate. For trials only."`
	SASLMechanism string        `option:"sasl_mechanism" doc:"plain (the default), scram-sha-256, scram-sha-512, oauthbearer or aws-msk-iam."`
	Username      string        `option:"username" doc:"The SASL user."`
	Password      string        `option:"password" secret:"true" doc:"The SASL password."`
	AWSRegion     string        `option:"aws_region" doc:"The region of an MSK cluster, if its brokers' names do not tell it."`
	AWSProfile    string        `option:"aws_profile" doc:"The AWS profile that logs in to MSK. The SDK's usual credentials by default."`
	ClientID      string        `option:"client_id" doc:"The name that brokers see in logs and quotas."`
	Timeout       time.Duration `option:"timeout" doc:"How long to wait for an answer, or for a broker to come back."`
	OAuthOptions
}

// Defaults returns the options of a stream that sets none.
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
	return o.checkLogin()
}

func (o Options) tlsFiles() connector.TLSFiles {
	return connector.TLSFiles{Prefix: "tls_", CA: o.CA, Cert: o.Cert, Key: o.Key}
}

// tlsConfig returns nil for a plain connection.
func (o Options) tlsConfig(dir string) (*tls.Config, error) {
	if !o.TLS && !o.SkipVerify && o.CA+o.Cert+o.Key+o.ServerName == "" && o.mechanismName() != saslMSK {
		return nil, nil
	}
	config, err := o.tlsFiles().Load(dir)
	if err != nil {
		return nil, err
	}
	config.ServerName, config.InsecureSkipVerify = o.ServerName, o.SkipVerify
	return config, nil
}
