package files

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/knownhosts"

	"ingest/internal/metadata"
)

// loginMethods returns the ways to log in that a stream has the secrets for.
func loginMethods(password string, o *sftpOptions) (methods []ssh.AuthMethod, err error) {
	if o.PrivateKey != "" {
		signer, err := parsePrivateKey(o)
		if err != nil {
			return nil, err
		}
		methods = append(methods, ssh.PublicKeys(signer))
	}
	if password != "" {
		// Some servers take a password only as the answer to a prompt.
		answer := func(_, _ string, prompts []string, _ []bool) ([]string, error) {
			return slices.Repeat([]string{password}, len(prompts)), nil
		}
		methods = append(methods, ssh.Password(password), ssh.KeyboardInteractive(answer))
	}
	return methods, nil
}

func parsePrivateKey(o *sftpOptions) (ssh.Signer, error) {
	signer, err := ssh.ParsePrivateKey([]byte(o.PrivateKey))
	if _, isEncrypted := errors.AsType[*ssh.PassphraseMissingError](err); isEncrypted {
		if signer, err = ssh.ParsePrivateKeyWithPassphrase([]byte(o.PrivateKey), []byte(o.Passphrase)); err != nil {
			return nil, metadata.OptionError{Name: "passphrase", Message: "the private key is encrypted, and this is not set or does not open it"}
		}
	}
	if err != nil {
		return nil, metadata.OptionError{Name: "private_key", Message: "it is not the text of a private key in OpenSSH's format or PEM; " +
			"for a file write ${file:PATH}, and convert a .ppk with puttygen"}
	}
	return signer, nil
}

var fingerprint = regexp.MustCompile(`^SHA256:[A-Za-z0-9+/]{43}$`)

// fingerprintOf reads one of options.host_key. It returns "" if that is neither a fingerprint nor a key.
func fingerprintOf(text string) string {
	if key, _, _, _, err := ssh.ParseAuthorizedKey([]byte(text)); err == nil {
		return ssh.FingerprintSHA256(key)
	}
	return fingerprint.FindString(strings.TrimSuffix(text, "="))
}

// hostKeyAlgorithms are grouped by the key that they show, in OpenSSH's order of plain keys.
var hostKeyAlgorithms = [][]string{
	{ssh.KeyAlgoED25519}, {ssh.KeyAlgoECDSA256}, {ssh.KeyAlgoECDSA384}, {ssh.KeyAlgoECDSA521},
	{ssh.KeyAlgoRSASHA512, ssh.KeyAlgoRSASHA256, ssh.KeyAlgoRSA},
	{ssh.CertAlgoED25519v01}, {ssh.CertAlgoECDSA256v01}, {ssh.CertAlgoRSASHA512v01, ssh.CertAlgoRSASHA256v01, ssh.CertAlgoRSAv01},
}

// untrustedKey is a host key that was refused, before any secret was sent.
type untrustedKey struct {
	key ssh.PublicKey
	// expected says where another key is recorded for the host, or is "".
	expected string
}

func (u *untrustedKey) Error() string {
	shown := u.key.Type() + " " + ssh.FingerprintSHA256(u.key)
	if u.expected == "" {
		return fmt.Sprintf("the server's host key is not known, so no login was tried; ask its owner whether it is %s, "+
			"and if so set options.host_key to %s", shown, ssh.FingerprintSHA256(u.key))
	}
	return fmt.Sprintf("the server's host key is %s, which %s does not allow, so no login was tried; someone may be posing as the server. "+
		"If its owner confirms the new key, set options.host_key to it", shown, u.expected)
}

// hostKeyCheck accepts options.host_key or, without one, what known_hosts has.
func hostKeyCheck(o *sftpOptions, dir string) (ssh.HostKeyCallback, error) {
	if len(o.HostKey) > 0 {
		return func(_ string, _ net.Addr, key ssh.PublicKey) error {
			if slices.ContainsFunc(o.HostKey, func(text string) bool { return fingerprintOf(text) == ssh.FingerprintSHA256(key) }) {
				return nil
			}
			return &untrustedKey{key, "options.host_key"}
		}, nil
	}
	known, err := knownhosts.New(knownHostsFiles(o.KnownHosts, dir)...)
	if err != nil {
		return nil, fmt.Errorf("the known hosts cannot be read (%w); correct that file or options.known_hosts, or set options.host_key", err)
	}
	return func(host string, remote net.Addr, key ssh.PublicKey) error {
		err := known(host, remote, key)
		refused := &untrustedKey{key: key}
		if other, _ := errors.AsType[*knownhosts.KeyError](err); other != nil && len(other.Want) > 0 {
			refused.expected = fmt.Sprintf("%s:%d", other.Want[0].Filename, other.Want[0].Line)
		} else if revoked, _ := errors.AsType[*knownhosts.RevokedError](err); revoked != nil {
			refused.expected = fmt.Sprintf("%s:%d", revoked.Revoked.Filename, revoked.Revoked.Line)
		} else if err == nil {
			return nil
		}
		return refused
	}, nil
}

func knownHostsFiles(option, dir string) []string {
	home, _ := os.UserHomeDir() // without one, the usual file is not found
	switch inHome, isInHome := strings.CutPrefix(option, "~/"); {
	case isInHome:
		return []string{filepath.Join(home, inHome)}
	case filepath.IsAbs(option):
		return []string{option}
	case option != "":
		return []string{filepath.Join(dir, option)}
	}
	usual := []string{home + "/.ssh/known_hosts", "/etc/ssh/ssh_known_hosts"}
	return slices.DeleteFunc(usual, func(file string) bool { return !exists(file) })
}
