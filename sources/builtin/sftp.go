package builtin

import (
	"ingest/sources"
	"ingest/sources/internal/files"
)

func init() { sources.Register("sftp", files.SFTPConnector()) }
