package mysql

import (
	"strings"
	"testing"

	"ingest/internal/testkit"
)

func TestCursorWaitsForOpenTransactions(t *testing.T) {
	suite := suiteOn(testkit.MySQL(t))
	d := suite.New(t)
	d.Exec(t, "CREATE USER plain@'127.0.0.1' IDENTIFIED BY '"+testkit.DatabasePassword+"'", "GRANT SELECT ON * TO plain@'127.0.0.1'")
	suite.OpenTransactions(t, d, strings.Replace(d.URL, "//admin:", "//plain:", 1))
}
