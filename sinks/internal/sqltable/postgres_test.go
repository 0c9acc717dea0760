package sqltable

import (
	"database/sql"
	"encoding/base64"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"ingest/internal/engine/schema"
	"ingest/internal/testkit"
	"ingest/sinks"
	"ingest/sinks/internal/conformance"
)

func sameValue(t schema.Type, sent, read string) bool {
	instant, notTime := time.Parse(time.RFC3339Nano, read)
	number, _ := strconv.ParseFloat(read, 64)
	return sent == "-Infinity" && read == "-Inf" || t.Kind == schema.Float32 && sent == strconv.FormatFloat(number, 'g', -1, 32) ||
		t.Kind == schema.Binary && sent == base64.StdEncoding.EncodeToString([]byte(read)) ||
		notTime == nil && (sent == instant.UTC().Format(time.RFC3339Nano) || t.Kind == schema.Date && sent == instant.Format(time.DateOnly))
}

func TestPostgres(t *testing.T) {
	server := testkit.Postgres(t, "timezone=Asia/Tokyo")
	fixture := func(t *testing.T) (conformance.Fixture, *sql.DB) {
		url, db := server.Database(t)
		db.SetMaxIdleConns(0) // a kept connection would keep the plan of SELECT * too
		config := sinks.Config{URL: url, Options: PostgresConnector().Options()}
		return conformance.Fixture{
			Connector: PostgresConnector(), Config: config, Same: sameValue,
			Unusable: sinks.Config{URL: strings.Replace(url, testkit.DatabasePassword, "wrong/s3cret", 1), Options: config.Options},
			Read:     func() []conformance.Record { return conformance.FromSQL(t, db, "SELECT * FROM t") },
		}, db
	}
	conformance.Run(t, func(t *testing.T) conformance.Fixture {
		f, _ := fixture(t)
		return f
	})

	t.Run("a server that freezes", func(t *testing.T) {
		f, _ := fixture(t)
		sink, err := openPostgres(t.Context(), sinks.Config{
			URL: testkit.Freezing(t, f.Config.URL, "pg_advisory"), Source: "silver.t", Options: &postgresOptions{Timeout: 2 * time.Second},
		})
		if err != nil {
			t.Fatal(err)
		}
		defer sink.Close()
		if err := sink.Deliver(t.Context(), sinks.Batch{}); err == nil || !strings.Contains(err.Error(), "stopped answering") {
			t.Errorf("got %v", err)
		}
	})

	t.Run("a table that the user made", func(t *testing.T) {
		f, db := fixture(t)
		trial := conformance.NewTrial(t, f)
		_, err := db.Exec(`CREATE TABLE t (id int PRIMARY KEY, amount numeric(6,2), code varchar(3), at timestamp(0),
			tags int[], u uuid, theirs text DEFAULT 'new');
			INSERT INTO t (id, theirs) VALUES (1, 'kept')`)
		trial.Must(err)
		const u = "00000000-0000-0000-0000-000000000001"
		trial.Deliver(trial.Changes(`SELECT range::DECIMAL(9,1) AS "ID", 0.1::DOUBLE AS amount, 'abc' AS code, '2026-03-01T12:00:00+02:00' AS at,
			[1, 2] AS tags, '`+u+`' AS u, FALSE FROM range(1, 3)`, "id"))
		long := strings.Repeat("n", 63)
		for value, words := range map[string]string{
			"1.005 AS amount": "would change the value 1.005", "'abcd' AS code": "too long", "'a' || chr(0) AS code": "NUL",
			"TIMESTAMPTZ '2026-03-01 12:00:00.5' AS at": "would change", "[1.5] AS tags": "converting tags",
			"1 AS " + long + "1, 2 AS " + long + "2": "shorter",
		} {
			trial.Refuses(trial.Changes("SELECT 1 AS id, "+value+", FALSE", "id"), words)
		}
		rest := " 0.1 abc 2026-03-01T10:00:00Z {1,2} " + u
		trial.Has("id theirs amount code at tags u", "1 kept"+rest, "2 new"+rest)
	})

	t.Run("rival runs with one batch, into a new schema", func(t *testing.T) {
		f, db := fixture(t)
		f.Config.Options = &postgresOptions{Timeout: time.Minute}
		f.Config.Options.(*postgresOptions).Table = "Mart.Orders"
		var rivals errgroup.Group
		for range 4 {
			trial := conformance.NewTrial(t, f)
			batch := trial.Batch("SELECT 1 AS id")
			batch.ID = "same"
			rivals.Go(func() error { return trial.Try(batch) })
		}
		if err := rivals.Wait(); err != nil {
			t.Fatal(err)
		}
		if rows := conformance.FromSQL(t, db, `SELECT * FROM "Mart"."Orders"`); len(rows) != 1 {
			t.Errorf("got %v", rows)
		}
	})
}
