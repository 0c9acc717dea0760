package builtin

import (
	"ingest/internal/lake/storage"
	"ingest/sources"
	"ingest/sources/internal/files"
)

func init() {
	for _, scheme := range storage.BucketSchemes {
		sources.Register(scheme, files.BucketConnector())
	}
}
