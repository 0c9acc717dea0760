package testkit

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	_ "github.com/go-sql-driver/mysql" // the driver "mysql"
)

// mysqld is MySQL's own server, if the tests are to run on that.
var mysqld = os.Getenv("INGEST_TEST_MYSQLD")

// IsMariaDB reports whether MySQL starts MariaDB, as it does unless INGEST_TEST_MYSQLD is the path of a mysqld.
func IsMariaDB() bool { return mysqld == "" }

// MySQL runs a server that keeps a row-based binary log until the test ends. Flags are passed to it.
func MySQL(t testing.TB, flags ...string) *DatabaseServer {
	t.Helper()
	server, install, installFlag := mysqld, mysqld, "--initialize-insecure"
	if IsMariaDB() {
		server = Program(t, "mariadbd", "/usr/sbin/mariadbd")
		install, installFlag = Program(t, "mariadb-install-db"), "--skip-test-db"
	}
	home := newDaemon(t, "mysql")
	common := []string{
		"--no-defaults", "--datadir=" + filepath.Join(home.dir, "data"), "--tmpdir=" + home.dir,
		"--loose-innodb-log-file-size=16M", "--innodb-flush-log-at-trx-commit=0", "--loose-mysqlx=OFF",
	}
	home.run(install, append(common, installFlag)...)

	setup := home.write("setup.sql", fmt.Sprintf("CREATE USER admin@'127.0.0.1' IDENTIFIED BY '%s';\n", DatabasePassword)+
		"GRANT ALL ON *.* TO admin@'127.0.0.1' WITH GRANT OPTION;\n")
	s := &DatabaseServer{
		driver: "mysql",
		url: func(database string) string {
			return fmt.Sprintf("mysql://admin:%s@127.0.0.1:%d/%s", DatabasePassword, home.port, database)
		},
		dsn: func(database string) string { // the mode lets in zero dates
			const settings = "multiStatements=true&sql_mode=STRICT_ALL_TABLES"
			return fmt.Sprintf("admin:%s@tcp(127.0.0.1:%d)/%s?%s", DatabasePassword, home.port, database, settings)
		},
	}
	s.admin = s.open(t, "")
	home.serve(s.admin.Ping, syscall.SIGKILL, server, slices.Concat(common, []string{
		"--bind-address=127.0.0.1", fmt.Sprint("--port=", home.port), "--skip-name-resolve",
		"--socket=" + filepath.Join(home.dir, "socket"), "--init-file=" + setup, "--character-set-server=utf8mb4",
		"--log-bin=binlog", "--binlog-format=ROW", "--sync-binlog=0", "--server-id=1",
	}, flags)...)
	return s
}
