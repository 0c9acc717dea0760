package sqltable

import (
	"context"

	"ingest/sinks"
)

// Survey implements sinks.Surveyor.
func (s *sink) Survey(ctx context.Context) (survey sinks.Survey, err error) {
	err = s.transact(ctx, sinks.Batch{}, func(d *attempt, stored map[string]Stored) error {
		if len(stored) == 0 { // whoever wrote the table, it is gone
			survey.Empties = true
			return nil
		}
		if survey.Writers, err = d.writers(ctx); err != nil {
			return err
		}
		survey.Empties = d.last.notes.Owner && len(survey.Writers) == 1
		if !survey.Empties {
			return nil
		}
		survey.Sent = -1
		if d.last.notes.Rows != nil {
			survey.Sent = *d.last.notes.Rows
		}
		return d.tx.QueryRowContext(ctx, "SELECT count(*) FROM "+d.names.Table).Scan(&survey.Rows)
	})
	return survey, err
}

func (d *attempt) writers(ctx context.Context) (writers []sinks.Writer, err error) {
	rows, err := d.tx.QueryContext(ctx, "SELECT sink, stream FROM "+d.names.Ledger+" WHERE target = $1 ORDER BY sink", d.names.Bare)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	for rows.Next() {
		var writer sinks.Writer
		if err := rows.Scan(&writer.Identity, &writer.Stream); err != nil {
			return nil, err
		}
		writers = append(writers, writer)
	}
	return writers, rows.Err()
}

// succeed takes the place in the ledger of the sinks that the batch names. The one that had the table to itself hands that on.
func (d *attempt) succeed(ctx context.Context) error {
	for _, former := range d.batch.Succeeds {
		own := d.last
		if err := d.readLedger(ctx, former.Identity); err != nil {
			return err
		}
		if own.number > 0 && !d.last.notes.Owner {
			d.last = own
		}
		_, err := d.tx.ExecContext(ctx, "DELETE FROM "+d.names.Ledger+" WHERE sink = $1 AND target = $2", former.Identity, d.names.Bare)
		if err != nil {
			return err
		}
	}
	return nil
}

// change runs a statement that adds rows (sign 1) or deletes them (-1), and keeps count of the sink's own.
func (d *attempt) change(ctx context.Context, sign int64, statement string) (int64, error) {
	result, err := d.tx.ExecContext(ctx, statement)
	if err != nil {
		return 0, err
	}
	rows, err := result.RowsAffected()
	if own := d.last.notes.Rows; own != nil {
		*own = max(0, *own+sign*rows)
	}
	return rows, err
}
