package mysql

import (
	"testing"

	"ingest/internal/testkit"
	"ingest/sources/internal/conformance"
)

func TestASilentServer(t *testing.T) { conformance.Silent(t, Connector(), "mysql") }

func TestAServerThatFreezes(t *testing.T) {
	d := suiteOn(testkit.MySQL(t)).New(t)
	d.URL += "?tls=false" // so that the proxy can read the query
	conformance.Frozen(t, d)
}
