package files

import (
	"crypto/ed25519"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pkg/sftp"
	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/knownhosts"

	"ingest/internal/fault"
	"ingest/internal/testkit"
	"ingest/sources"
	"ingest/sources/internal/conformance"
)

// remote is a new folder on the test's server, and a stream that reads beneath it.
type remote struct {
	*testing.T
	server   *testkit.SFTPServer
	dir      string
	options  *sftpOptions
	config   sources.Config
	lake     conformance.Lake
	warnings []string
	// clock dates the files long ago, so that no fetch waits.
	clock time.Time
}

func newRemote(t *testing.T, server *testkit.SFTPServer, source string) *remote {
	r := &remote{T: t, server: server, options: SFTPConnector().Options().(*sftpOptions), clock: time.Now().Add(-20 * time.Hour)}
	var err error
	r.dir, err = os.MkdirTemp(server.Home, "")
	r.must(errors.Join(err, os.Chmod(r.dir, 0o777)))
	r.mkdir("in")
	block, err := ssh.MarshalPrivateKey(server.PrivateKey, "")
	r.must(err)
	r.options.PrivateKey, r.options.HostKey = string(pem.EncodeToMemory(block)), []string{ssh.FingerprintSHA256(server.HostKeys[0])}
	r.config = sources.Config{URL: r.url(source), Dir: r.dir, Options: r.options, Warn: func(m string) { r.warnings = append(r.warnings, m) }}
	r.lake = conformance.Lake{T: t, Decode: func(file sources.File, content []byte) ([]string, error) {
		return strings.Fields(string(content[file.Loaded:])), nil
	}}
	return r
}

func (r *remote) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *remote) url(path string) string {
	return "sftp://" + r.server.User + "@" + r.server.Address + r.dir + "/" + path
}

func (r *remote) mkdir(path string) {
	r.must(os.MkdirAll(filepath.Join(r.dir, path), 0o777))
	for ; path != "."; path = filepath.Dir(path) {
		r.must(os.Chmod(filepath.Join(r.dir, path), 0o777))
	}
}

func (r *remote) write(path, content string) {
	r.mkdir(filepath.Dir(path))
	path, r.clock = filepath.Join(r.dir, path), r.clock.Add(time.Second)
	r.must(errors.Join(os.WriteFile(path+".part", []byte(content), 0o666), os.Chmod(path+".part", 0o666)))
	r.must(errors.Join(os.Chtimes(path+".part", r.clock, r.clock), os.Rename(path+".part", path)))
}

func (r *remote) try() error {
	source, err := SFTPConnector().Open(r.Context(), r.config)
	if err != nil {
		return err
	}
	batches, err := r.lake.Sync(r.Context(), source)
	for _, batch := range batches {
		err = errors.Join(err, errors.Join(batch.Advance.Unreadable...))
	}
	return errors.Join(err, source.Close())
}

// sync wants the lake to have these records afterwards.
func (r *remote) sync(want string) {
	r.Helper()
	r.must(r.try())
	if got := strings.Join(r.lake.Records, " "); got != want {
		r.Fatalf("%s: loaded %q, want %q", r.config.URL, got, want)
	}
}

func (r *remote) fails(words ...string) {
	r.Helper()
	_ = r.failure(words...)
}

func (r *remote) failure(words ...string) error {
	r.Helper()
	err := r.try()
	for _, word := range words {
		if err == nil || !strings.Contains(err.Error(), word) {
			r.Fatalf("got %v, want an error with %q", err, word)
		}
	}
	return err
}

func TestSFTP(t *testing.T) {
	t.Setenv("HOME", t.TempDir())
	server := testkit.StartSFTP(t)
	for _, archive := range []string{"", "in/done"} {
		t.Run("archive="+archive, func(t *testing.T) {
			conformance.Run(t, func(t *testing.T) conformance.Fixture { return newRemote(t, server, "in").fixture(archive) })
		})
	}
	for name, test := range map[string]func(*remote){
		"what a source takes": testRemoteSources, "grown and moved": testRemoteGrowth, "archive": testRemoteArchive,
		"changed after listing": testRemoteChange, "a fresh snapshot": testRemoteSnapshot, "host keys": testHostKeys,
		"private keys": testPrivateKeys, "passwords": testPasswords, "silence": testRemoteSilence,
	} {
		t.Run(name, func(t *testing.T) { test(newRemote(t, server, "in")) })
	}
}

func (r *remote) fixture(archive string) conformance.Fixture {
	r.options.MaxFiles = 3
	if archive != "" {
		r.options.Archive = filepath.Join(r.dir, archive)
	}
	missing := r.config
	missing.URL = r.url("nowhere")
	return conformance.Fixture{
		Connector: SFTPConnector(), Config: r.config, Limit: 3, Missing: missing, MissingName: "nowhere",
		Produce: func(records []string) {
			for _, record := range records {
				r.write("in/"+record+".csv", record)
			}
		},
	}
}

func testRemoteSources(r *remote) {
	for i, path := range []string{"in/a.csv", "in/r[1].csv", "in/x=1/b #%20?.csv", "in/_staging/c.csv", "in/d.csv.filepart", "other/e.csv"} {
		r.write(path, fmt.Sprint(i))
	}
	r.must(errors.Join(os.Symlink("a.csv", r.dir+"/in/latest.csv"), os.Symlink("../other", r.dir+"/in/z"), os.Symlink("..", r.dir+"/in/up")))
	inHome := strings.Replace(r.url("in/a.csv"), r.server.Home, "/~", 1)
	for source, want := range map[string]string{
		r.url("in"): "0 1 2 5", r.url("in/r[1].csv"): "1", r.url("in/?.csv"): "0", r.url("*/x=*/*.csv"): "2", r.url("in/*.xml"): "", inHome: "0",
	} {
		r.config.URL, r.lake = source, conformance.Lake{T: r.T, Decode: r.lake.Decode}
		r.sync(want)
	}
	r.config.URL = r.url("in")
	r.must(os.Chmod(r.dir+"/in/x=1", 0))
	r.fails("in/x=1/", "permission denied")
	r.must(os.Chmod(r.dir+"/in/x=1", 0o777))
}

func testRemoteGrowth(r *remote) {
	r.write("in/log", "1\n")
	r.sync("1")
	r.write("in/log", "1\n2\n")
	r.sync("1 2")
	r.write("in/log.1", "1\n2\n3\n")
	r.write("in/log", "4\n")
	r.sync("1 2 3 4")
	r.write("in/log", "5\n")
	r.fails("in/log was rewritten")
}

func testRemoteArchive(r *remote) {
	r.options.Archive = filepath.Base(r.dir) + "/done"
	r.write("in/a/b.csv", "1\n")
	r.sync("1")
	r.write("done/a/b.csv", "1\n2\n") // as by an upload that had paused
	r.sync("1 2")
	r.write("in/a/b.csv", "3\n")
	r.sync("1 2 3")
	archived, _ := filepath.Glob(r.dir + "/done/a/b*.csv")
	if left, _ := os.ReadDir(r.dir + "/in/a"); len(archived) != 2 || len(left) > 0 {
		r.Errorf("archived %q, and left %v", archived, left)
	}
	r.options.Archive = r.dir
	r.fails("does not contain the source")
}

func testRemoteChange(r *remote) {
	r.options.Archive = r.dir + "/done"
	large := strings.Repeat("0123456789\n", 100_000)
	r.write("in/a.csv", large)
	store, err := openSFTP(r.Context(), r.config, r.options)
	r.must(err)
	defer store.Close()
	listed, err := store.List(r.Context())
	r.must(err)
	fetch := func() (string, error) {
		local, err := store.Fetch(r.Context(), listed[0], func() (string, error) { return r.TempDir(), nil })
		content, _ := os.ReadFile(local)
		return string(content), err
	}
	store.session.end(errConnectionLost) // the next request connects again
	if content, err := fetch(); err != nil || content != large {
		r.Errorf("fetched %d bytes, %v", len(content), err)
	}
	for next, want := range map[string]string{large + "more": large + "more", "less": ""} {
		r.write("in/a.csv", next)
		content, err := fetch()
		moved := store.Archive(r.Context(), listed[0], "a.csv")
		if content != want || !errors.Is(err, errChanged) || !errors.Is(moved, errChanged) {
			r.Errorf("fetched %d bytes, %v; archiving gave %v", len(content), err, moved)
		}
	}
}

func testRemoteSnapshot(r *remote) {
	r.config.Snapshots, r.clock = true, time.Now().Add(-10*time.Second)
	r.write("in/all.csv", "1\n")
	r.sync("")
	if len(r.warnings) != 1 || !strings.Contains(r.warnings[0], "still being written") {
		r.Errorf("warned %q", r.warnings)
	}
	r.clock = time.Now().Add(-20 * time.Hour)
	r.write("in/all.csv", "1\n2\n")
	r.sync("1 2")
}

func testHostKeys(r *remote) {
	r.write("in/a", "1")
	shown, trusted := r.options.HostKey[0], r.server.HostKeys[1] // the key that the server shows only when asked
	stranger, err := ssh.NewPublicKey(r.server.PrivateKey.Public())
	r.must(err)
	r.options.HostKey = nil
	r.fails("is not known", "set options.host_key to "+shown)
	r.options.HostKey = []string{ssh.FingerprintSHA256(stranger)}
	r.fails("posing as the server", shown)
	r.options.HostKey = append(r.options.HostKey, string(ssh.MarshalAuthorizedKey(trusted)))
	r.sync("1")
	r.options.HostKey, r.options.KnownHosts = nil, "hosts"
	r.fails("known hosts cannot be read")
	r.write("hosts", knownhosts.Line([]string{r.server.Address}, stranger))
	r.fails("hosts:1 does not allow")
	r.write("hosts", knownhosts.Line([]string{r.server.Address}, trusted))
	r.sync("1")
	r.options.KnownHosts = ""
	r.write(".ssh/known_hosts", knownhosts.Line([]string{r.server.Address}, trusted))
	r.Setenv("HOME", r.dir)
	r.sync("1")
}

func testPrivateKeys(r *remote) {
	r.write("in/a", "1")
	block, err := ssh.MarshalPrivateKeyWithPassphrase(r.server.PrivateKey, "", []byte("open sesame"))
	r.must(err)
	r.options.PrivateKey = string(pem.EncodeToMemory(block))
	r.fails("options.passphrase")
	r.options.Passphrase = "open sesame"
	r.sync("1")
	r.options.PrivateKey = "keys/id"
	r.fails("${file:PATH}")
	_, other, _ := ed25519.GenerateKey(nil)
	block, _ = ssh.MarshalPrivateKey(other, "")
	r.options.PrivateKey = string(pem.EncodeToMemory(block))
	if err := r.failure("refused the login"); fault.IsTransient(err) {
		r.Error("a refused login would be tried again")
	}
}

// standIn points the stream at a server of the libraries' own, with some way to log in.
func (r *remote) standIn(config *ssh.ServerConfig, serve func(ssh.Channel)) {
	key, err := ssh.NewSignerFromKey(r.server.PrivateKey)
	r.must(err)
	config.AddHostKey(key)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	r.must(err)
	r.Cleanup(func() { _ = listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			if _, channels, _, err := ssh.NewServerConn(conn, config); err == nil {
				channel, requests, _ := (<-channels).Accept()
				_ = (<-requests).Reply(true, nil)
				go serve(channel)
			}
		}
	}()
	r.options.HostKey, r.options.PrivateKey = []string{ssh.FingerprintSHA256(key.PublicKey())}, ""
	r.config.URL = "sftp://vendor%40acme:p%2Fss@" + listener.Addr().String() + r.dir + "/in"
}

func serveSFTP(channel io.ReadWriteCloser) {
	server, _ := sftp.NewServer(channel, sftp.ReadOnly())
	_ = server.Serve()
}

func testPasswords(r *remote) {
	r.write("in/a", "1")
	var tries atomic.Int32
	byPassword := func(conn ssh.ConnMetadata, password []byte) (*ssh.Permissions, error) {
		tries.Add(1)
		if conn.User() != "vendor@acme" || string(password) != "p/ss" {
			return nil, errors.New("no")
		}
		return &ssh.Permissions{}, nil
	}
	byPrompt := func(conn ssh.ConnMetadata, ask ssh.KeyboardInteractiveChallenge) (*ssh.Permissions, error) {
		answers, _ := ask("", "", []string{"Password:"}, []bool{false})
		return byPassword(conn, []byte(strings.Join(answers, "")))
	}
	for _, config := range []*ssh.ServerConfig{{PasswordCallback: byPassword}, {KeyboardInteractiveCallback: byPrompt}} {
		r.options.Password, r.lake = "", conformance.Lake{T: r.T, Decode: r.lake.Decode}
		r.standIn(config, func(channel ssh.Channel) { serveSFTP(channel) })
		r.sync("1")
		r.options.Password = "mistyped"
		if err := r.failure("refused the login"); strings.Contains(err.Error(), "mistyped") {
			r.Errorf("the password is in: %v", err)
		}
		tries.Store(0)
		r.options.HostKey = nil
		r.fails("is not known")
		if tries.Load() > 0 {
			r.Error("a server that is not known was sent the password")
		}
	}
}

// fading passes so many bytes of a server's answers, and then none. With hangUp it closes instead.
type fading struct {
	ssh.Channel
	left   int
	hangUp bool
}

func (f *fading) Write(answer []byte) (int, error) {
	if f.left -= len(answer); f.left >= 0 {
		return f.Channel.Write(answer)
	}
	if f.hangUp {
		return 0, errors.Join(io.ErrClosedPipe, f.Close())
	}
	return len(answer), nil
}

func testRemoteSilence(r *remote) {
	r.write("in/a", strings.Repeat("0123456789\n", 100_000))
	r.options.Timeout = 300 * time.Millisecond
	silent, _ := testkit.Silent(r.T)
	r.config.URL = "sftp://user@" + silent + "/in"
	r.fails("options.timeout")
	for _, bytes := range []int{0, 500_000} {
		r.standIn(&ssh.ServerConfig{NoClientAuth: true}, func(channel ssh.Channel) { serveSFTP(&fading{channel, bytes, false}) })
		if err := r.failure("options.timeout"); !fault.IsTimeout(err) {
			r.Errorf("%v is not marked as a timeout", err)
		}
	}
	r.options.Timeout = time.Minute
	r.standIn(&ssh.ServerConfig{NoClientAuth: true}, func(channel ssh.Channel) { serveSFTP(&fading{channel, 500_000, true}) })
	if err := r.failure("was lost"); !fault.IsTransient(err) || len(r.lake.Records) > 0 {
		r.Errorf("a cut download gave %v and %d records", err, len(r.lake.Records))
	}
}
