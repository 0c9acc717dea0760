package sqltable

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"ingest/internal/connector/delivery"
	"ingest/internal/engine/schema"
	"ingest/sinks"
)

const ledgerColumns = `(sink TEXT NOT NULL, target TEXT NOT NULL, stream TEXT NOT NULL, batch BIGINT NOT NULL,
	batch_id TEXT NOT NULL, delivered_at TEXT NOT NULL, notes TEXT NOT NULL, PRIMARY KEY (sink, target))`

// entry is a sink's row in the ledger.
type entry struct {
	number int64
	id     string
	notes  notes
}

const notesVersion = 1

type notes struct {
	Version int `json:"version"`
	// Owner is set if the table was empty when the sink began.
	Owner bool `json:"owner"`
	// Rows counts the rows that the sink has in a table that it owns. It is nil in a ledger that did not count from the start.
	Rows *int64 `json:"rows,omitempty"`
	// Created is set if the sink made the table.
	Created bool `json:"created"`
	// Made holds the columns that the sink made, by name in lower case, with the type that each was made for.
	Made map[string]schema.Type `json:"made"`
}

func (d *attempt) readLedger(ctx context.Context, identity string) error {
	d.last.notes = notes{Version: notesVersion, Made: map[string]schema.Type{}}
	var text []byte
	err := d.tx.QueryRowContext(ctx, "SELECT batch, batch_id, notes FROM "+d.names.Ledger+" WHERE sink = $1 AND target = $2",
		identity, d.names.Bare).Scan(&d.last.number, &d.last.id, &text)
	if errors.Is(err, sql.ErrNoRows) {
		return nil
	} else if err != nil {
		return err
	}
	if err := json.Unmarshal(text, &d.last.notes); err != nil || d.last.notes.Version != notesVersion || d.last.notes.Made == nil {
		return fmt.Errorf("its row in %s was edited, or written by a newer ingest", ledger)
	}
	return nil
}

func (d *attempt) writeLedger(ctx context.Context) error {
	text, err := json.Marshal(d.last.notes)
	if err != nil {
		return err
	}
	_, err = d.tx.ExecContext(ctx, "INSERT INTO "+d.names.Ledger+` VALUES ($1, $2, $3, $4, $5, $6, $7) ON CONFLICT (sink, target) DO UPDATE
		SET batch = excluded.batch, batch_id = excluded.batch_id, delivered_at = excluded.delivered_at, notes = excluded.notes`,
		d.config.Identity, d.names.Bare, delivery.NameOf(d.config), d.batch.Number, d.batch.ID,
		time.Now().UTC().Format(time.RFC3339), string(text))
	return err
}

// follow makes sure that the batch is the one that the table needs next, and empties the table for a restart.
func (d *attempt) follow(ctx context.Context, exists bool) (err error) {
	if !exists {
		d.last.number = 0
	}
	if err := delivery.CheckSequence(d.config, d.batch, d.last.number); err != nil || d.batch.Number > 1 && !d.batch.Restart {
		return err
	}
	hasRows := false
	if exists {
		if hasRows, err = d.tx.Any(ctx, "SELECT 1 FROM "+d.names.Table); err != nil {
			return err
		}
	}
	if !hasRows {
		d.last.notes.Owner, d.last.notes.Rows = true, new(int64)
		return nil
	}
	if d.last.number == 0 {
		delivery.StartShared(d.config, d.batch)
		return nil
	}
	writers, err := d.writers(ctx)
	if err != nil {
		return err
	}
	if d.last.notes.Owner && !slices.ContainsFunc(writers, func(w sinks.Writer) bool { return w.Identity != d.config.Identity }) {
		d.last.notes.Rows = new(int64)
		return d.tx.Do(ctx, "DELETE FROM "+d.names.Table)
	}
	d.last.notes.Created = false // its index is others' business too
	return delivery.RestartShared(d.config, d.batch)
}
