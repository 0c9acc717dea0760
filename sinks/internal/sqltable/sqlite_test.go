package sqltable

import (
	"database/sql"
	"encoding/base64"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"ingest/internal/engine/schema"
	"ingest/internal/fault"
	"ingest/sinks"
	"ingest/sinks/internal/conformance"
)

func fixture(t *testing.T) (conformance.Fixture, *sql.DB) {
	dir := t.TempDir()
	db, err := sql.Open("sqlite3", filepath.Join(dir, "out.db"))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { db.Close() })
	config := sinks.Config{URL: "sqlite://out.db", Dir: dir, Options: &sqliteOptions{Timeout: 50 * time.Millisecond}}
	return conformance.Fixture{
		Connector: SQLiteConnector(), Config: config, Unusable: sinks.Config{URL: "sqlite://" + filepath.Dir(dir), Options: config.Options},
		Read: func() []conformance.Record {
			_, _ = db.Exec("SELECT count(*) FROM sqlite_master") // the driver would name the columns from the schema that it last saw
			return conformance.FromSQL(t, db, "SELECT * FROM t")
		},
		Same: func(t schema.Type, sent, read string) bool {
			return t.Kind == schema.Bool && read == "1" || sent == "-Infinity" && read == "-Inf" ||
				t.Kind == schema.Binary && sent == base64.StdEncoding.EncodeToString([]byte(read)) ||
				t.Kind == schema.Timestamp && sent == strings.Replace(read, " ", "T", 1)+"Z"
		},
	}, db
}

func TestConformance(t *testing.T) {
	conformance.Run(t, func(t *testing.T) conformance.Fixture {
		f, _ := fixture(t)
		return f
	})
}

func TestATableThatTheUserMade(t *testing.T) {
	f, db := fixture(t)
	trial := conformance.NewTrial(t, f)
	_, err := db.Exec(`CREATE TABLE T (ID INTEGER PRIMARY KEY, amount DECIMAL(30,2) CHECK (amount > 0),
		theirs TEXT DEFAULT 'new') WITHOUT ROWID;
		INSERT INTO t VALUES (1, 1, 'kept')`)
	trial.Must(err)
	trial.Deliver(trial.Changes("SELECT range AS id, 2.50::DECIMAL(30,2) AS amount, FALSE FROM range(1, 3)", "id"))
	trial.Refuses(trial.Changes("SELECT 1 AS id, 12345678901234567.89 AS amount, FALSE", "id"), "would change the value 12345678901234567.89")
	trial.Refuses(trial.Changes("SELECT range AS id, 3 - range AS amount, FALSE FROM range(4)", "id"), "nothing of the batch was written")
	trial.Has("ID amount theirs", "1 2.5 kept", "2 2.5 new")

	holder, err := db.Begin()
	trial.Must(err)
	defer func() { trial.Must(holder.Rollback()) }()
	_, err = holder.Exec("DELETE FROM t")
	trial.Must(err)
	if err := trial.Try(trial.Batch("SELECT 9 AS id")); !fault.IsTransient(err) {
		t.Errorf("while the file is locked: %v", err)
	}
}
