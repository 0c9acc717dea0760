// Package duck is the embedded engine: one DuckDB instance, whose memory limit all flows share.
package duck

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"

	"github.com/duckdb/duckdb-go/v2/mapping"

	"ingest/internal/engine"
	"ingest/internal/engine/sqlb"
)

// Config sizes an instance.
type Config struct {
	// MemoryLimit is in bytes; 0 leaves DuckDB's default.
	MemoryLimit int64
	// SpillDir returns the folder for what does not fit in memory; its parent must exist.
	// When nil, nothing is spilled.
	SpillDir func() (string, error)
}

// DB starts DuckDB on first use, so a run with nothing to do does not pay for it.
type DB struct {
	config Config
	mu     sync.Mutex
	// database is nil until it is started.
	database  *mapping.Database
	hasMacros bool
}

// New returns an instance that is not yet started.
func New(config Config) *DB { return &DB{config: config} }

// The host's time zone and locale must change no result. GeoParquet's shapes stay bytes, which Delta can store.
// DuckDB 1.5 can push a join's filter beneath the LIMIT of a subquery, which then gives rows that are not among its first.
const setUp = `SET GLOBAL TimeZone = 'UTC'; SET GLOBAL Calendar = 'gregorian'; SET GLOBAL enable_geoparquet_conversion = false;
	SET GLOBAL disabled_optimizers = 'join_filter_pushdown';`

func (db *DB) connect() (*conn, error) {
	db.mu.Lock()
	defer db.mu.Unlock()
	if db.database == nil {
		if err := db.start(); err != nil {
			return nil, fmt.Errorf("start DuckDB: %w", err)
		}
	}
	return connect(*db.database)
}

func (db *DB) settings() (settings map[string]string, err error) {
	settings = map[string]string{
		"autoinstall_known_extensions": "false",
		"autoload_known_extensions":    "false",
		"allow_community_extensions":   "false",
		"enable_external_file_cache":   "false", // the system's page cache does this, outside our budget
		"temp_directory":               "",
	}
	if db.config.MemoryLimit > 0 {
		settings["memory_limit"] = strconv.FormatInt(db.config.MemoryLimit, 10) + "B"
	}
	if db.config.SpillDir != nil {
		settings["temp_directory"], err = db.config.SpillDir()
	}
	return settings, err
}

func (db *DB) start() error {
	settings, err := db.settings()
	if err != nil {
		return err
	}
	var config mapping.Config
	defer mapping.DestroyConfig(&config)
	if mapping.CreateConfig(&config) == mapping.StateError {
		return errors.New("out of memory")
	}
	for name, value := range settings {
		if mapping.SetConfig(config, name, value) == mapping.StateError {
			return fmt.Errorf("it refuses %s = %q", name, value)
		}
	}
	var database mapping.Database
	var message string
	if mapping.OpenExt("", &database, config, &message) == mapping.StateError {
		return errors.New(message)
	}
	c, err := connect(database)
	if err == nil {
		err = c.run(context.Background(), setUp, nil)
		c.close()
	}
	if err != nil {
		mapping.Close(&database)
		return err
	}
	db.database = &database
	return nil
}

// Text runs a query that returns one text value.
func (db *DB) Text(ctx context.Context, query sqlb.SQL) (text string, err error) {
	c, err := db.connect()
	if err != nil {
		return "", err
	}
	defer c.close()
	_, err = c.stream(ctx, query.In(sqlb.DuckDB), func(row engine.Row) error {
		text = row[0].String
		return nil
	})
	return text, err
}

// Close stops DuckDB, if it was started, once its sessions are closed.
func (db *DB) Close() error {
	db.mu.Lock()
	defer db.mu.Unlock()
	if db.database != nil {
		mapping.Close(db.database)
	}
	db.database, db.hasMacros = nil, false
	return nil
}
