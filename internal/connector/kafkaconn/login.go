package kafkaconn

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol/saslauthenticate"
	"github.com/segmentio/kafka-go/protocol/saslhandshake"
	"github.com/segmentio/kafka-go/sasl"
	"github.com/segmentio/kafka-go/sasl/plain"
	"github.com/segmentio/kafka-go/sasl/scram"

	"ingest/internal/fault"
)

const (
	saslPlain    = "plain"
	saslSCRAM256 = "scram-sha-256"
	saslSCRAM512 = "scram-sha-512"
	saslOAuth    = "oauthbearer"
	saslMSK      = "aws-msk-iam"
)

// mechanismName returns the mechanism that the options name or imply, or "" for PLAIN or none.
func (o Options) mechanismName() string {
	if o.SASLMechanism == "" && o.usesOAuth() {
		return saslOAuth
	}
	return strings.ReplaceAll(strings.ToLower(o.SASLMechanism), "_", "-")
}

func (o Options) checkLogin() error {
	name, known := o.mechanismName(), []string{saslPlain, saslSCRAM256, saslSCRAM512, saslOAuth, saslMSK}
	switch {
	case name != "" && !slices.Contains(known, name):
		return fmt.Errorf("options.sasl_mechanism: unknown value %q%s", o.SASLMechanism, fault.DidYouMean(name, known))
	case name != saslOAuth && o.usesOAuth():
		return fmt.Errorf("the oauth_ options are for sasl_mechanism: %s, not %s", saslOAuth, name)
	case name != saslMSK && o.AWSRegion+o.AWSProfile != "":
		return fmt.Errorf("options.aws_region and options.aws_profile need sasl_mechanism: %s", saslMSK)
	case (name == saslOAuth || name == saslMSK) && o.Username+o.Password != "":
		return fmt.Errorf("sasl_mechanism: %s takes no options.username or options.password", name)
	}
	return o.checkExtensions()
}

// mechanism returns nil when the stream does not log in.
func (o Options) mechanism(address Address, dir string) (sasl.Mechanism, error) {
	name, err := o.mechanismName(), o.checkLogin()
	username, password := cmp.Or(o.Username, address.username), cmp.Or(o.Password, address.password)
	switch {
	case err != nil || name == "" && username == "" && password == "":
		return nil, err
	case name == saslOAuth:
		return o.OAuthOptions.mechanism(dir)
	case name == saslMSK:
		return o.mskIAM(address), nil
	case username == "" || password == "":
		return nil, errors.New("logging in to Kafka needs both options.username and options.password")
	case name == "" || name == saslPlain:
		return plain.Mechanism{Username: username, Password: password}, nil
	}
	algorithm := scram.SHA256
	if name == saslSCRAM512 {
		algorithm = scram.SHA512
	}
	mechanism, err := scram.Mechanism(algorithm, username, password)
	if err != nil { // the library's message quotes the password
		return nil, errors.New("options.username or options.password holds a character that SCRAM does not allow")
	}
	return mechanism, nil
}

// logIn runs a SASL session, whose first message is answer.
func (c *Client) logIn(ctx context.Context, conn *conn, session sasl.StateMachine, answer []byte) error {
	if err := conn.chooseMechanism(c.sasl.Name()); err != nil {
		return err
	}
	for done := false; !done; {
		message, err := conn.RoundTrip(&saslauthenticate.Request{AuthBytes: answer})
		if hungUp(err) && !c.reached.Load() { // as some brokers do on a wrong password
			return c.loginRefused(session, "it closed the connection")
		} else if err != nil {
			return err
		}
		challenge := message.(*saslauthenticate.Response)
		if challenge.ErrorCode != 0 {
			return c.loginRefused(session, cmp.Or(challenge.ErrorMessage, kafka.Error(challenge.ErrorCode).Title()))
		}
		if done, answer, err = session.Next(ctx, challenge.AuthBytes); err != nil {
			return c.loginRefused(session, err.Error())
		}
		// A broker closes a connection that is used after its session has ended (KIP-368).
		if lifetime := min(challenge.SessionLifetimeMs, forever.Milliseconds()); lifetime > 0 {
			conn.retireAt = time.Now().Add(time.Duration(lifetime) * time.Millisecond / 10 * 9)
		}
	}
	return nil
}

func (c *conn) chooseMechanism(name string) error {
	message, err := c.RoundTrip(&saslhandshake.Request{Mechanism: name})
	if err != nil {
		return err
	}
	handshake := message.(*saslhandshake.Response)
	switch kafka.Error(handshake.ErrorCode) {
	case 0:
		return nil
	case kafka.UnsupportedSASLMechanism:
		offered := strings.ToLower(strings.Join(handshake.Mechanisms, ", "))
		return refuse("it does not take SASL %s; set options.sasl_mechanism to one of: %s", name, offered)
	}
	return refuse("it takes no SASL login on this port (%w); remove the login's options, or use its SASL port", Error(handshake.ErrorCode))
}

func (c *Client) loginRefused(session sasl.StateMachine, reason string) error {
	bearing, isBearer := session.(bearerSession)
	switch {
	case !isBearer:
		return refuse("SASL %s authentication failed: wrong user name or password; "+
			"check options.username, options.password and options.sasl_mechanism", c.sasl.Name())
	case c.options.mechanismName() == saslMSK:
		return refuse("IAM authentication failed (%s); check options.aws_region, and that the AWS identity is allowed "+
			"kafka-cluster:Connect on this cluster", excerpt(reason, bearing.token))
	}
	return refuse("SASL OAUTHBEARER authentication failed (%s); check the token's scope, audience and expiry, "+
		"and options.oauth_extensions", excerpt(reason, bearing.token))
}
