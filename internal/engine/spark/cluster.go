// Package spark is the engine for streams with engine: spark. It sends SQL through Spark Connect;
// Spark reads and writes files in folders that it shares with this machine.
package spark

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"
)

// settings include all that results depend on, so that a cluster's own defaults change none.
var settings = map[string]string{
	"spark.sql.session.timeZone":                  "UTC",
	"spark.sql.ansi.enabled":                      "true",
	"spark.sql.ansi.doubleQuotedIdentifiers":      "false",
	"spark.sql.caseSensitive":                     "false",
	"spark.sql.timestampType":                     "TIMESTAMP_LTZ",
	"spark.sql.variable.substitute":               "false",
	"spark.sql.parser.escapedStringLiterals":      "false",
	"spark.sql.legacy.timeParserPolicy":           "CORRECTED",
	"spark.sql.jsonGenerator.ignoreNullFields":    "false",
	"spark.sql.columnNameOfCorruptRecord":         "__ingest_corrupt",
	"spark.sql.execution.arrow.compression.codec": "none",

	"spark.sql.parquet.outputTimestampType":       "TIMESTAMP_MICROS",
	"spark.sql.parquet.datetimeRebaseModeInRead":  "CORRECTED",
	"spark.sql.parquet.datetimeRebaseModeInWrite": "CORRECTED",
	"spark.sql.parquet.int96RebaseModeInRead":     "CORRECTED",
	"spark.sql.parquet.writeLegacyFormat":         "false",
	"spark.sql.parquet.binaryAsString":            "false",
	"spark.sql.parquet.compression.codec":         "snappy",
	"spark.sql.files.ignoreMissingFiles":          "false",
	"spark.sql.files.ignoreCorruptFiles":          "false",

	// These keep rows in the order of their files: see branches.
	"spark.sql.unionOutputPartitioning":        "false",
	"spark.sql.files.maxPartitionNum":          "2147483647",
	"spark.sql.files.maxRecordsPerFile":        "0",
	"spark.sql.maxConcurrentOutputFileWriters": "16",
	"spark.sql.sources.useV1SourceList":        "csv,json,parquet",

	// These are for speed. Branches whose generated code has one name are compiled once, and
	// Spark would cut each branch's file into a piece for every core, however small.
	"spark.sql.codegen.useIdInClassName":                     "false",
	"spark.sql.files.openCostInBytes":                        "32m",
	"spark.sql.sources.parallelPartitionDiscovery.threshold": "10000",
}

// Cluster connects on first use, and has all the flows of a run share one session on the server.
// It is safe for concurrent use.
type Cluster struct {
	address func() (string, error)
	views   atomic.Int64

	mu      sync.Mutex
	current *connectSession
	opened  []*connectSession
	// failure spares the run's other flows the wait for a cluster that does not answer.
	failure  error
	failedAt time.Time
}

// New returns the cluster at an address, which is asked for when it is first needed.
func New(address func() (string, error)) *Cluster { return &Cluster{address: address} }

func parse(text string) (connectAddress, error) {
	if text == "" {
		return connectAddress{}, errors.New("engine: spark needs a cluster: set `spark: sc://host:15002` in metadata.yaml, or SPARK_REMOTE")
	}
	return parseAddress(text)
}

func (c *Cluster) connect(ctx context.Context) (*connectSession, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.current != nil && !c.current.Lost() {
		return c.current, nil
	}
	if c.failure != nil && time.Since(c.failedAt) < 10*time.Second {
		return nil, c.failure
	}
	text, err := c.address()
	if err != nil {
		return nil, err
	}
	address, err := parse(text)
	if err != nil {
		return nil, err
	}
	if c.current, err = openConnectSession(ctx, address, settings); err == nil {
		c.opened = append(c.opened, c.current)
	} else if ctx.Err() == nil {
		c.failure, c.failedAt = err, time.Now()
	}
	return c.current, err
}

// Close ends the session on the server.
func (c *Cluster) Close() (err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, session := range c.opened {
		err = errors.Join(err, session.Close())
	}
	c.current, c.opened = nil, nil
	return err
}
