package testkit

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
	"testing"

	_ "github.com/jackc/pgx/v5/stdlib" // the driver "pgx"
)

// newestPostgres is where scripts/install-tools puts the newest major version. It is outside the tools
// folder, which the account postgres may not be able to enter.
const newestPostgres = "/opt/ingest-postgresql-18/bin"

// PostgresProgram finds one of PostgreSQL's programs: in the folder INGEST_TEST_POSTGRES, or else Debian's, which are off PATH.
func PostgresProgram(t testing.TB, name string) string {
	t.Helper()
	if dir := os.Getenv("INGEST_TEST_POSTGRES"); dir != "" {
		return filepath.Join(dir, name)
	}
	debian, _ := filepath.Glob("/usr/lib/postgresql/*/bin/" + name)
	slices.Reverse(debian)
	return Program(t, name, debian...)
}

// Postgres runs a cluster with wal_level=logical until the test ends. Settings are written name=value.
func Postgres(t testing.TB, settings ...string) *DatabaseServer {
	t.Helper()
	return startPostgres(t, PostgresProgram(t, "initdb"), PostgresProgram(t, "postgres"), settings)
}

// Postgres18 is Postgres for a test of what is new in that version.
func Postgres18(t testing.TB, settings ...string) *DatabaseServer {
	t.Helper()
	if _, err := os.Stat(newestPostgres); err != nil {
		Missing(t, "PostgreSQL 18")
	}
	return startPostgres(t, newestPostgres+"/initdb", newestPostgres+"/postgres", settings)
}

func startPostgres(t testing.TB, initdb, postgres string, settings []string) *DatabaseServer {
	t.Helper()
	home := newDaemon(t, "postgres")
	home.run(initdb, "--pgdata=data", "--username=postgres", "--pwfile="+home.write("password", DatabasePassword),
		"--auth=scram-sha-256", "--encoding=UTF8", "--locale=C", "--no-sync")

	args := []string{"-D", "data", "-h", "127.0.0.1", "-p", strconv.Itoa(home.port), "-k", ""}
	for _, setting := range append([]string{
		"wal_level=logical", "fsync=off", "max_replication_slots=40", "max_wal_senders=40",
	}, settings...) {
		args = append(args, "-c", setting)
	}
	url := func(database string) string {
		return fmt.Sprintf("postgres://postgres:%s@127.0.0.1:%d/%s?sslmode=disable", DatabasePassword, home.port, database)
	}
	s := &DatabaseServer{driver: "pgx", url: url, dsn: url}
	s.admin = s.open(t, "postgres")
	home.serve(s.admin.Ping, syscall.SIGQUIT, postgres, args...)
	return s
}
