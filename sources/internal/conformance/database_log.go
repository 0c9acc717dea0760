package conformance

import (
	"bytes"
	"fmt"
	"testing"
	"time"

	"ingest/internal/engine/schema"
	"ingest/sources"
)

// copies checks the copies that the cdc mode takes of a table.
func (s DatabaseSuite) copies(t *testing.T) {
	t.Run("resync", s.resync)
	t.Run("an earlier release's table gains times", s.gainsTimes)
	if !s.Unbounded {
		t.Run("a first copy resumes", s.interruptedCopy)
	}
}

// interruptedCopy stops a first copy after each batch, and changes rows on both sides of where it has got.
func (s DatabaseSuite) interruptedCopy(t *testing.T) {
	d := s.New(t)
	s.create(t, d, "t", "a int, b varchar(9), n int, PRIMARY KEY (b, a)")
	for i := range 12 {
		d.Exec(t, fmt.Sprintf("INSERT INTO t VALUES (%d, '%s', 0)", i, []string{"a", "B", "it''s"}[i%3]))
	}
	stream := d.Stream(t, `{"table": "t", `+s.following(3)+`}`, "a", "b")
	for round := range 3 {
		err := stream.With(func(source sources.Source) error {
			batch, err := stream.Lake.Read(t.Context(), source)
			stream.Lake.Commit(batch)
			stream.Take(batch)
			return err
		})
		if err != nil || len(stream.Bronze) != 3*(round+1) {
			t.Fatalf("%d batches of the copy gave %d rows, %v", round+1, len(stream.Bronze), err)
		}
		d.Exec(t, fmt.Sprintf("UPDATE t SET n = n + 1 WHERE a %% 2 = %d", round%2))
	}
	d.Exec(t, "DELETE FROM t WHERE a < 3", "UPDATE t SET b = 'A0' WHERE a = 11")
	stream.Mirrors("t")
	copied := map[string]bool{}
	for _, row := range stream.Bronze {
		if row[schema.ChangeOp] == schema.OpSnapshot && copied[row["a"]+row["b"]] {
			t.Errorf("%v was copied twice", row)
		}
		copied[row["a"]+row["b"]] = row[schema.ChangeOp] == schema.OpSnapshot
	}
}

func (s DatabaseSuite) resync(t *testing.T) {
	d, began := s.New(t), time.Now().Add(-time.Minute)
	s.create(t, d, "t", "id int PRIMARY KEY, n int")
	d.Exec(t, "INSERT INTO t VALUES (1, 0), (2, 0)")
	stream := d.Stream(t, `{"table": "t", "mode": "cdc"}`, "id")
	stream.Sync()
	d.Exec(t, "DELETE FROM t WHERE id = 2")
	Want(t, stream.Resync(), schema.ChangeOp, "delete", "snapshot")
	d.Exec(t, "UPDATE t SET n = 1")
	Want(t, stream.Mirrors("t"), schema.ChangeOp, "update")
	for _, row := range stream.Bronze {
		at, err := time.Parse("2006-01-02 15:04:05-07", row[schema.ChangeTime])
		if row[schema.ChangeOp] != schema.OpTruncate && (err != nil || at.Before(began) || at.After(time.Now().Add(time.Minute))) {
			t.Errorf("%v has no time of its change: %v", row, err)
		}
	}
}

func (s DatabaseSuite) gainsTimes(t *testing.T) {
	d := s.New(t)
	s.create(t, d, "t", "id int PRIMARY KEY")
	stream := d.Stream(t, `{"table": "t", "mode": "cdc"}`, "id")
	stream.Sync()
	clear(stream.Types)
	stream.Lake.At.Cursor = bytes.Replace(stream.Lake.At.Cursor, []byte(`{"version":2`), []byte(`{"version":1`), 1)
	Equal(t, stream.Sync())
	if stream.Types[schema.ChangeTime] != "timestamptz" {
		t.Errorf("an idle sync declared %v", stream.Types)
	}
}
