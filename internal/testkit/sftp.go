package testkit

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"syscall"
	"testing"

	"golang.org/x/crypto/ssh"
)

// SFTPServer is an OpenSSH server on loopback. It takes one key, and no password: that would need an account of its own.
type SFTPServer struct {
	// Address is host:port, and Home the folder that User logs in to.
	Address, User, Home string
	PrivateKey          ed25519.PrivateKey
	// HostKeys are an Ed25519 key and an ECDSA one.
	HostKeys []ssh.PublicKey
}

const sshdConfig = `ListenAddress %[1]s
HostKey %[2]s/host0
HostKey %[2]s/host1
AuthorizedKeysFile %[2]s/authorized
PidFile none
StrictModes no
UsePAM no
PasswordAuthentication no
KbdInteractiveAuthentication no
DisableForwarding yes
Subsystem sftp internal-sftp
ForceCommand internal-sftp -d %[2]s/home -u 0
`

// StartSFTP starts a server that lasts for the test.
// Under root it runs as the account daemon, so its files must be open to all.
func StartSFTP(t testing.TB) *SFTPServer {
	t.Helper()
	sshd := Program(t, "sshd", "/usr/sbin/sshd")
	d := newDaemon(t, "daemon")
	account, err := user.Current()
	check := func(err error) {
		if err != nil {
			t.Fatal(err)
		}
	}
	check(err)
	s := &SFTPServer{Address: fmt.Sprint("127.0.0.1:", d.port), User: account.Username, Home: filepath.Join(d.dir, "home")}
	if d.account != nil {
		s.User = "daemon"
	}
	d.run("mkdir", s.Home)
	_, s.PrivateKey, _ = ed25519.GenerateKey(nil)
	_, first, _ := ed25519.GenerateKey(nil)
	second, _ := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	for i, key := range []any{first, second} {
		block, err := ssh.MarshalPrivateKey(key, "")
		check(err)
		d.run("install", "-m", "600", d.write("key", string(pem.EncodeToMemory(block))), fmt.Sprint("host", i))
		signer, err := ssh.NewSignerFromKey(key)
		check(err)
		s.HostKeys = append(s.HostKeys, signer.PublicKey())
	}
	public, err := ssh.NewPublicKey(s.PrivateKey.Public())
	check(err)
	d.write("authorized", string(ssh.MarshalAuthorizedKey(public)))
	// The log says that the port is this server's.
	listening := func() error {
		if log, _ := os.ReadFile(filepath.Join(d.dir, "server.log")); !bytes.Contains(log, []byte("Server listening")) {
			return errors.New("it does not listen")
		}
		return nil
	}
	d.serve(listening, syscall.SIGTERM, sshd, "-D", "-e", "-f", d.write("config", fmt.Sprintf(sshdConfig, s.Address, d.dir)))
	t.Cleanup(func() {
		if log, _ := os.ReadFile(filepath.Join(d.dir, "server.log")); t.Failed() {
			t.Logf("the log of sshd:\n%s", log)
		}
	})
	return s
}
