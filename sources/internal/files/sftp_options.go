package files

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/url"
	"path"
	"strings"
	"time"

	"ingest/internal/metadata"
	"ingest/sources"
)

type sftpOptions struct {
	Options
	Username   string        `option:"username" doc:"The user, if the URL has none."`
	Password   string        `option:"password" secret:"true" doc:"The user's password."`
	PrivateKey string        `option:"private_key" secret:"true" doc:"The text of the user's private key, as ${file:PATH} gives it."`
	Passphrase string        `option:"passphrase" secret:"true" doc:"What the private key is encrypted with."`
	HostKey    []string      `option:"host_key" doc:"The server's key: its SHA256: fingerprint, or the public key. Any of several will do."`
	KnownHosts string        `option:"known_hosts" doc:"The file that has the server's key, in place of ~/.ssh/known_hosts."`
	Timeout    time.Duration `option:"timeout" doc:"How long the server may stay silent."`
}

// SFTPConnector opens folders, files and globs on SFTP servers.
func SFTPConnector() sources.Connector {
	return sources.Connector{
		Kind: "files", MarksFiles: true, Retract: retractMarks,
		Options: func() any { return &sftpOptions{Options: *defaultOptions(), Timeout: 30 * time.Second} },
		Open: func(ctx context.Context, config sources.Config) (sources.Source, error) {
			options := config.Options.(*sftpOptions)
			store, err := openSFTP(ctx, config, options)
			if err != nil {
				return nil, err
			}
			return newSource(ctx, store, config, &options.Options)
		},
	}
}

// Check reports a URL or an option that cannot work.
func (o *sftpOptions) Check(config sources.Config) error {
	if _, err := parseSFTP(config.URL, o); err != nil && !strings.Contains(config.URL, "${") {
		return err
	}
	for _, key := range o.HostKey {
		if fingerprintOf(key) == "" && !strings.Contains(key, "${") {
			return metadata.OptionError{Name: "host_key", Message: "write a fingerprint such as SHA256:…, or a key such as ssh-ed25519 AAAA…"}
		}
	}
	switch {
	case o.HostKey != nil && o.KnownHosts != "":
		return metadata.OptionError{Name: "known_hosts", Message: "has no use with options.host_key; remove one of the two"}
	case o.Timeout <= 0:
		return metadata.OptionError{Name: "timeout", Message: "must be more than 0"}
	case strings.Contains(o.Archive, "://"):
		return metadata.OptionError{Name: "archive", Message: "must be the path of a folder on the same server, such as /outgoing/done"}
	}
	return o.Options.Check(config)
}

// sftpAddress is what an sftp:// URL and the options say of where the files are.
type sftpAddress struct {
	// server is host:port, and origin the start of files' names, which has no login.
	server, origin string
	user, password string
	// path is as it was typed. It is relative if it starts in the folder that the user logs in to.
	path string
}

// parseSFTP's errors never quote the URL, which may hold a password.
func parseSFTP(text string, o *sftpOptions) (sftpAddress, error) {
	_, rest, _ := strings.Cut(text, "://")
	authority, remote, hasPath := strings.Cut(rest, "/")
	u, err := url.Parse("sftp://" + authority)
	if err != nil || u.Hostname() == "" || strings.ContainsAny(authority, "?#") {
		return sftpAddress{}, errors.New("write the source as sftp://user@host:port/folder, and give the password as options.password")
	}
	inURL, _ := u.User.Password()
	a := sftpAddress{
		server: net.JoinHostPort(strings.ToLower(u.Hostname()), cmp.Or(u.Port(), "22")),
		user:   cmp.Or(u.User.Username(), o.Username), password: cmp.Or(o.Password, inURL), path: path.Clean("/" + remote),
	}
	a.origin = "sftp://" + strings.TrimSuffix(a.server, ":22")
	if inHome, found := strings.CutPrefix(remote+"/", "~/"); found || !hasPath {
		a.path = path.Clean("./" + inHome)
	}
	if a.user == "" {
		return a, errors.New("the source names no user; write it as sftp://user@host/folder, or set options.username")
	}
	return a, nil
}
