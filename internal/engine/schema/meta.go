package schema

import "strings"

// Columns that ingest adds to bronze.
const (
	SourceFile  = "_source_file"
	IngestedAt  = "_ingested_at"
	RescuedData = "_rescued_data"

	// Messages carry these in place of SourceFile.
	Topic       = "_topic"
	Partition   = "_partition"
	Offset      = "_offset"
	MessageKey  = "_key"
	MessageTime = "_timestamp"
	Headers     = "_headers"

	// Change events (Debezium, a database's log, a tombstone) also carry these.
	// A CDC flow takes its deletes, truncates and order from them unless the row names its own.
	ChangeOp        = "_change_op"        // String: one of the Op values
	ChangeSequence  = "_change_sequence"  // DECIMAL(38,0): the source's position; absent if it has none
	ChangeUnchanged = "_change_unchanged" // list of String: columns whose value the event did not carry
	ChangeTable     = "_change_table"     // String: the table that changed, from Debezium
	ChangeTime      = "_change_time"      // Timestamp: when it did, from Debezium
)

// HelperPrefix starts the names of the columns that ingest carries beside users' own, unseen.
const HelperPrefix = "__ingest_"

// IsHelper reports whether a name has HelperPrefix, in any case.
func IsHelper(name string) bool { return strings.HasPrefix(strings.ToLower(name), HelperPrefix) }

// Values of ChangeOp.
const (
	OpSnapshot = "snapshot"
	OpInsert   = "insert"
	OpUpdate   = "update"
	OpDelete   = "delete"
	OpTruncate = "truncate"
)

// Columns that describe a rejected record.
const (
	FailedRules = "_failed_rules"
	Error       = "_error"
	Raw         = "_raw"
)
