// Package builtin registers the sinks that ship with ingest. The engine imports it, so programs need not.
package builtin

import (
	"ingest/internal/lake/storage"
	"ingest/sinks"
	"ingest/sinks/internal/deltasink"
	"ingest/sinks/internal/files"
	"ingest/sinks/internal/kafka"
	"ingest/sinks/internal/sqltable"
)

func init() {
	for _, scheme := range append([]string{"file"}, storage.BucketSchemes...) {
		sinks.Register(scheme, files.Connector())
	}
	sinks.Register("delta", deltasink.Connector())
	sinks.Register("kafka", kafka.Connector())
	sinks.Register("postgres", sqltable.PostgresConnector())
	sinks.Register("postgresql", sqltable.PostgresConnector())
	sinks.Register("sqlite", sqltable.SQLiteConnector())
}
