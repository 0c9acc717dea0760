package sqlserver

import (
	"testing"

	"ingest/sources/internal/conformance"
)

func TestASilentServer(t *testing.T) { conformance.Silent(t, Connector(), "sqlserver") }
