package controltable

import (
	"context"
	"database/sql"
	"errors"
	"io/fs"
	"maps"
	"path"

	"ingest/internal/metadata/controldb"
)

// IsRemoved reports whether the row is only what is left of one that the YAML no longer declares.
func (s Stream) IsRemoved() bool { return s.origin.removed && !s.IsEnabled() }

// PassOn deletes what is left of a row, and puts its history before that of the row which took its place.
func (t *Table) PassOn(ctx context.Context, from, to string) error {
	return controldb.Write(ctx, t.db, func(tx *sql.Tx) error {
		s, err := readState(ctx, tx)
		if err != nil || s.rows[keyOf(to)] == nil || s.rows[keyOf(from)] != nil && !s.origins[keyOf(from)].removed {
			return err // the table has changed again since
		}
		w := &controldb.Writer{Tx: tx}
		w.Exec("DELETE FROM streams WHERE name = ?", from)
		w.Exec("DELETE FROM yaml_rows WHERE name = ?", from)
		// The row's departure is no part of its history: it lives on.
		w.Exec("DELETE FROM streams_history WHERE name = ?1 AND id > (SELECT ifnull(max(id), 0) FROM streams_history WHERE name = ?1 "+
			"AND new IS NOT NULL)", from)
		if s.origins[keyOf(from)].removed {
			w.Exec(`DELETE FROM streams_history WHERE id = (SELECT max(id) FROM streams_history WHERE name = ?)
				AND old = json_set(new, '$.enabled', '1')`, from)
		}
		// The trigger takes a row's last state from its highest version, so those of the new name must stay the last.
		w.Exec(`UPDATE streams_history SET version = version + (SELECT ifnull(max(version), 0) FROM streams_history WHERE name = ?1)
			WHERE name = ?2`, from, to)
		w.Exec(`UPDATE streams_history SET action = 'update', old = last.new, masked = 0
			FROM (SELECT version, new FROM streams_history WHERE name = ?1 ORDER BY version DESC LIMIT 1) AS last
			WHERE name = ?2 AND streams_history.version = last.version + 1`, from, to)
		w.Exec("UPDATE streams_history SET name = ? WHERE name = ?", to, from)
		return w.Err
	})
}

// Departed returns the rows that a workspace's table once had and now lacks, as they last were, with their passwords masked.
func Departed(ctx context.Context, dir, env string) ([]Stream, error) {
	db, err := controldb.OpenExisting(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer db.Close()
	records, err := readHistory(ctx, db, " WHERE action = 'delete' AND name NOT IN (SELECT name FROM streams)")
	if err != nil || len(records) == 0 {
		return nil, err
	}
	s, err := readState(ctx, db)
	if err != nil {
		return nil, controldb.Explain(err)
	}
	s.rows, s.twins = map[string]cells{}, nil
	for _, r := range records {
		s.rows[keyOf(r.Stream)] = parseCells(r.old)
	}
	maps.DeleteFunc(s.rows, func(_ string, row cells) bool { return row == nil })
	m, err := s.load(env)
	if errors.Is(err, ErrUnknownEnvironment) { // only the YAML has it yet
		m, err = s.load("")
	}
	if err != nil {
		return nil, err
	}
	return m.Streams, nil
}

// ReadsLike reports whether two streams take the same records: they have one source, and agree on what to take from it.
func (s Stream) ReadsLike(other Stream) bool {
	return (s.Source != "" || len(s.Params) > 0) && s.reading() == other.reading()
}

// reading leaves secrets out, as the history does.
func (s Stream) reading() string {
	row := s.masker.shown(s.cells())
	text := path.Clean(row.Get("source").Text) + string(row.Get("params").Sorted().JSON())
	for _, option := range []string{"table", "query", "topics", "topic_pattern", "sheet"} {
		text += " " + string(row.Get("options").Get(option).JSON())
	}
	return text
}
