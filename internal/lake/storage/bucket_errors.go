package storage

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"

	smithyhttp "github.com/aws/smithy-go/transport/http"

	"ingest/internal/fault"
)

var (
	// ErrChanged says that an object is no longer as it was listed.
	ErrChanged = errors.New("the object changed")

	errPrecondition = errors.New("the condition does not hold")
	errUnsupported  = errors.New("the server does not implement the request")
	errStalled      = errors.New("the server stopped answering")
)

// transientCodes come with a status that would otherwise be final.
var transientCodes = []string{
	"RequestTimeout", "ConditionalRequestConflict", "OperationAborted", "SlowDown", "Throttling", "ThrottlingException",
}

// explain turns a client's error into one that names the object, the cause and the way out.
// It wraps nothing of the client's, whose text may hold a signed URL, and whose missing
// file (of credentials, say) must not pass for a missing object.
func (b *Bucket) explain(verb, key string, err error) error {
	if errors.Is(err, ErrChanged) {
		return err
	}
	what := verb + " " + b.URL(key)
	reply, answered := b.provider.answer(err)
	if !answered {
		return b.explainSilence(what, err)
	}
	said := b.redact(strings.TrimSpace(fmt.Sprintf("%d %s %s", reply.status, reply.code, strings.TrimSuffix(reply.message, "."))))
	switch status := reply.status; {
	case reply.noBucket:
		return fmt.Errorf("%s: the bucket %s does not exist; create it, or correct the URL", what, b.Bucket)
	case status == http.StatusNotFound && verb != "list" && verb != "write":
		return fmt.Errorf("%s: %w", what, fs.ErrNotExist)
	case status == http.StatusPreconditionFailed:
		return fmt.Errorf("%s: %w", what, errPrecondition)
	case status == http.StatusNotImplemented:
		return fmt.Errorf("%s: %w (%s)", what, errUnsupported, said)
	case status >= 500, status == http.StatusTooManyRequests, status == http.StatusRequestTimeout, slices.Contains(transientCodes, reply.code):
		return fault.Transient(fmt.Errorf("%s: the server is busy or failing (%s); try again later", what, said))
	case status < 300:
		return fault.Transient(fmt.Errorf("%s: the server's answer was cut short, or is not that of an object store; check the endpoint", what))
	case status == http.StatusMovedPermanently, reply.code == "AuthorizationHeaderMalformed":
		return fmt.Errorf("%s: the bucket is in another region (%s); add ?region= to the URL, or set AWS_REGION", what, said)
	case status == http.StatusUnauthorized, status == http.StatusForbidden:
		return fmt.Errorf("%s: access was refused (%s); %s", what, said, b.provider.access)
	}
	return fmt.Errorf("%s: the server answered %s", what, said)
}

// credentialsError is a failure to find out who is asking, before any request for an object.
type credentialsError struct{ error }

func (e credentialsError) Unwrap() error { return e.error }

func isAboutCredentials(err error) bool {
	_, is := errors.AsType[credentialsError](err)
	return is
}

func (b *Bucket) explainSilence(what string, err error) error {
	if isAboutCredentials(err) {
		return fmt.Errorf("%s: there are no usable credentials (%s); %s", what, b.redact(innermost(err).Error()), b.provider.access)
	}
	if errors.Is(err, errStalled) { // marked as a timeout, so that a flow does not sit through it again at once
		return fault.Transient(fmt.Errorf("%s: no answer (%w: %w); check the endpoint and the network", what, errStalled, os.ErrDeadlineExceeded))
	}
	cause, dropped := err, errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
	if network, found := errors.AsType[*net.OpError](err); found {
		cause, dropped = network, true
	} else if dropped {
		cause = innermost(err)
	}
	// The request's own context is ended only by its watchdog.
	_, unsent := errors.AsType[*smithyhttp.RequestSendError](err)
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	_, notTLS := errors.AsType[tls.RecordHeaderError](err)
	if dropped || unsent && !untrusted && !notTLS || fault.IsTransient(err) || errors.Is(err, context.Canceled) {
		return fault.Transient(fmt.Errorf("%s: no answer (%s); check the endpoint and the network", what, b.redact(cause.Error())))
	}
	return fmt.Errorf("%s: %s", what, b.redact(err.Error()))
}

func innermost(err error) error {
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return err
}

var (
	secretVariables = []string{
		"AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AZURE_STORAGE_KEY", "AZURE_STORAGE_SAS_TOKEN",
		"AZURE_STORAGE_CONNECTION_STRING", "AZURE_CLIENT_SECRET",
	}
	signature = regexp.MustCompile(`(?i)\b(sig|signature|credential|security-token|accountkey)=[^&\s";,]+`)
)

func (l Location) redact(text string) string {
	secrets := []string{l.keys.id, l.keys.secret, l.keys.token}
	for _, name := range secretVariables {
		secrets = append(secrets, os.Getenv(name))
	}
	for _, secret := range secrets {
		if len(secret) >= 4 {
			text = strings.ReplaceAll(text, secret, "***")
		}
	}
	return signature.ReplaceAllString(text, "$1=***")
}
