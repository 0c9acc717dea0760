package connector

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
)

// TLSFiles are the values of three options, each a path or PEM text.
type TLSFiles struct {
	// Prefix starts the options' names, which end in ca, cert and key.
	Prefix        string
	CA, Cert, Key string
}

// Load reads the files. A relative path is relative to dir.
func (f TLSFiles) Load(dir string) (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if f.CA != "" {
		pem, err := f.read(dir, "ca", f.CA)
		if err != nil {
			return nil, err
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("options.%sca holds no PEM certificate", f.Prefix)
		}
	}
	if f.Cert == "" && f.Key == "" {
		return config, nil
	}
	if f.Cert == "" || f.Key == "" {
		return nil, fmt.Errorf("a client certificate needs both options.%scert and options.%[1]skey", f.Prefix)
	}
	cert, certErr := f.read(dir, "cert", f.Cert)
	key, keyErr := f.read(dir, "key", f.Key)
	if err := errors.Join(certErr, keyErr); err != nil {
		return nil, err
	}
	pair, err := tls.X509KeyPair(cert, key)
	if err != nil {
		return nil, fmt.Errorf("options.%scert and options.%[1]skey must be a PEM certificate and its unencrypted key: %w", f.Prefix, err)
	}
	config.Certificates = []tls.Certificate{pair}
	return config, nil
}

func (f TLSFiles) read(dir, name, value string) ([]byte, error) {
	if strings.Contains(value, "-----BEGIN") {
		return []byte(value), nil
	}
	if !filepath.IsAbs(value) {
		value = filepath.Join(dir, value)
	}
	pem, err := os.ReadFile(value)
	if failed, ok := errors.AsType[*fs.PathError](err); ok {
		// Without the path: it may be a key that lost its PEM header.
		return nil, fmt.Errorf("options.%s%s is neither PEM text nor a file that can be read: %w", f.Prefix, name, failed.Err)
	}
	return pem, err
}

// Explain returns the cause and the way out if err is one side's refusal of the other's certificate, else nil.
func (f TLSFiles) Explain(err error) error {
	if _, ok := errors.AsType[x509.HostnameError](err); ok {
		return fmt.Errorf("the server's certificate is for another name (%w); connect by a name that it lists", err)
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return fmt.Errorf("the server's certificate is not trusted (%w); set options.%sca to the authority that signed it", err, f.Prefix)
	}
	if alert, ok := errors.AsType[*net.OpError](err); ok && alert.Op == "remote error" {
		if f.Cert == "" {
			return fmt.Errorf("the server refused the TLS handshake (%w); "+
				"if it wants a client certificate, set options.%scert and options.%[2]skey", err, f.Prefix)
		}
		return fmt.Errorf("the server refused the client certificate (%w); check options.%scert and who signed it", err, f.Prefix)
	}
	return nil
}
