package conformance

import (
	"testing"
	"time"

	"ingest/internal/testkit"
	"ingest/sources"
	"ingest/sources/internal/database"
)

// Silent checks that a connector gives up on a server that never answers. The test must not be parallel.
func Silent(t *testing.T, connector sources.Connector, scheme string) {
	defer func(usual time.Duration) { database.Patience = usual }(database.Patience)
	database.Patience = 200 * time.Millisecond
	address, _ := testkit.Silent(t)
	d := Database{Connector: connector, URL: scheme + "://user:s3cret@" + address + "/db"}
	d.Stream(t, `{"table": "t"}`).Fails(address, "no answer in 200ms")
}

// Frozen checks that a connector gives up on a server that falls silent during a read. The test must not be parallel.
func Frozen(t *testing.T, d Database) {
	defer func(usual time.Duration) { database.Patience = usual }(database.Patience)
	database.Patience = 2 * time.Second
	d.Exec(t, "CREATE TABLE frozen (id int)")
	d.URL = testkit.Freezing(t, d.URL, "max(")
	d.Stream(t, `{"table": "frozen", "cursor": "id"}`).Fails("stopped answering")
}
