package sources

import (
	"context"
	"time"
)

// Writer takes one batch, as files or as messages, in arrival order.
type Writer interface {
	// Files decodes files, in parallel, and returns one result for each.
	Files(ctx context.Context, files []File) ([]FileResult, error)
	// Message decodes one message. It keeps no slice that it is given.
	Message(ctx context.Context, message Message) error
	// Scratch returns a folder that lasts until the batch ends, for data that must be landed first.
	Scratch() (string, error)
}

// File is a file on this machine's disk. It must stay until the batch ends.
type File struct {
	Path string
	// Name becomes _source_file. Its extension gives the format if nothing else does.
	Name     string
	Modified time.Time
	// Format, if set, overrides the row's.
	Format string
	// Constants become columns, unless the file has one of that name. A nil value is NULL.
	Constants []Constant
	// Columns, if set, declares the columns of a file that the source wrote itself, so that nothing
	// is guessed. The format is then "json" (one object a line) or "csv" (no header, commas, an
	// empty unquoted value for NULL). Values are spelled as in ISO 8601 and plain decimals, booleans as
	// true, false, t or f, bytes as \x and hex digits, and lists and structs as JSON.
	Columns []Column
	// Replaces removes the rows that came from an earlier file with this Name.
	Replaces bool
	// Loaded is how many of the file's first bytes an earlier batch had, under this Name. Only the
	// records that they lacked are added, and one that they had in part is replaced.
	Loaded int64
	// Snapshot names the snapshot that the file is part of, when Config.Snapshots is set.
	// All the files of one snapshot belong in one batch.
	Snapshot string
	// Restates names a table's key columns, if the batch's snapshot events are all its rows and follow all its other events.
	// Bronze then takes only those that differ from what it has, and a delete for each key that is missing.
	// The file has _change_sequence and _change_time as Constants.
	Restates []string
}

// IsDump reports whether the source wrote the file itself in bulk, as one of any number that hold a table.
func (f File) IsDump() bool { return f.Columns != nil && f.Format == "csv" }

// Constant is a column with one value for a whole file.
type Constant struct {
	Name  string
	Value *string
	// Type is a SQL type name; when empty, it is inferred.
	Type string
}

// Column is a declared column. The names _change_op (snapshot, insert, update, delete or
// truncate), _change_sequence (decimal(38,0)) and _change_unchanged (varchar[]) make rows change events.
// Those may also have _change_time (timestamptz).
type Column struct {
	Name string
	// Type is a SQL type name, such as "bigint", "decimal(12,2)" or "varchar[]".
	Type string
}

// FileResult says how one file fared.
type FileResult struct {
	// Digest is the 128-bit XXH3 hash of the file's bytes, in hex.
	Digest string
	Rows   int64
	// Unended is set if the last record is a line without a break, and so may be cut short.
	Unended bool
	// Err is set if the file is truncated, corrupt or unreadable. None of it is in the batch.
	Err error
}

// Message is one record of a log such as Kafka.
type Message struct {
	Topic     string
	Partition int32
	Offset    int64
	Time      time.Time
	Key       []byte
	// Value is nil for a tombstone.
	Value   []byte
	Headers []Header
}

// Header is a message's header.
type Header struct {
	Key   string
	Value []byte
}
