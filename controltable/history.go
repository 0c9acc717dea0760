package controltable

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"ingest/internal/metadata"
	"ingest/internal/metadata/controldb"
)

// Revision is one change to a row, by ingest or by SQL. Passwords are masked.
type Revision struct {
	Stream string `json:"stream"`
	// Version counts the row's changes from 1.
	Version int       `json:"version"`
	At      time.Time `json:"at"`
	// Actor is "sql" for a change that did not come through ingest.
	Actor string `json:"actor"`
	// Action is insert, update or delete.
	Action  string       `json:"action"`
	Old     Fields       `json:"old"`
	New     Fields       `json:"new"`
	Changes []Difference `json:"changes"`
}

// ErrNoVersion is returned for a version to which a row cannot go back.
var ErrNoVersion = errors.New("no such version")

// record is a revision as it is stored, with the rows as JSON.
type record struct {
	Revision
	id        int64
	old, next string
}

func readHistory(ctx context.Context, db querier, where string, args ...any) (records []record, err error) {
	const query = "SELECT id, name, version, at, actor, action, ifnull(old, ''), ifnull(new, '') FROM streams_history"
	rows, err := db.QueryContext(ctx, query+where+" ORDER BY id", args...)
	if err != nil {
		return nil, controldb.Explain(err)
	}
	defer rows.Close()
	for rows.Next() {
		var r record
		var at string
		if err := rows.Scan(&r.id, &r.Stream, &r.Version, &at, &r.Actor, &r.Action, &r.old, &r.next); err != nil {
			return nil, err
		}
		r.At, _ = time.Parse(time.RFC3339, at) // written by the trigger
		records = append(records, r)
	}
	return records, controldb.Explain(rows.Err())
}

// History returns the changes to one row, or to all if name is "", oldest first.
// A row's history outlives the row.
func (t *Table) History(ctx context.Context, name string) ([]Revision, error) {
	records, m, err := t.recordsOf(ctx, name)
	revisions := make([]Revision, len(records))
	for i, r := range records {
		old, next := parseCells(r.old), parseCells(r.next)
		r.Old, r.New, r.Changes = m.fields(old), m.fields(next), m.differences(old, next)
		for _, f := range rowFields {
			// If the two records are alike, what changed is masked.
			if r.old == r.next && f.Secrets && strings.Contains(next[f.Name], hidden) {
				r.Changes = append(r.Changes, Difference{f.Name, r.Old[f.Name], r.New[f.Name], f.Class})
			}
		}
		revisions[i] = r.Revision
	}
	return revisions, err
}

func (t *Table) recordsOf(ctx context.Context, name string) (records []record, m masker, err error) {
	if err := t.forgetSecrets(ctx); err != nil {
		return nil, nil, err
	}
	s, err := readState(ctx, t.db)
	if err != nil {
		return nil, nil, controldb.Explain(err)
	}
	if name == "" {
		records, err = readHistory(ctx, t.db, "")
		return records, s.masker(), err
	}
	records, err = readHistory(ctx, t.db, " WHERE name = ?", name)
	if err == nil && len(records) == 0 {
		_, err = s.find(name)
	}
	return records, s.masker(), err
}

// Versions returns what a row has been, newest first, as an environment would load it today.
func (t *Table) Versions(ctx context.Context, env, name string) (rows []Row, err error) {
	records, _, err := t.recordsOf(ctx, name)
	if err != nil {
		return nil, err
	}
	s, err := readState(ctx, t.db)
	if err != nil {
		return nil, controldb.Explain(err)
	}
	for _, r := range slices.Backward(records) {
		if r.next == "" {
			continue
		}
		s.rows = map[string]cells{keyOf(name): parseCells(r.next)}
		m, err := s.load(env)
		if err != nil {
			return nil, err
		}
		rows = append(rows, m.Streams[0].Row)
	}
	return rows, nil
}

// Rollback makes a row what it was at a version, as a new version, and returns what that changed.
// Like a SQL edit, it stands until YAML changes the same fields. It touches no data.
// The history keeps no secret that was written out, so the row's present one takes its place.
func (t *Table) Rollback(ctx context.Context, actor, name string, version int) (changed []Difference, err error) {
	records, m, err := t.recordsOf(ctx, name)
	if err != nil {
		return nil, err
	}
	i := slices.IndexFunc(records, func(r record) bool { return r.Version == version })
	switch {
	case i < 0 || name == "":
		return nil, fmt.Errorf("%w: %s has only 1 to %d; `ingest history %[2]s` lists them", ErrNoVersion, name, len(records))
	case records[i].next == "":
		return nil, fmt.Errorf("%w: version %d of %s is its deletion; choose version %d for the stream as it was before",
			ErrNoVersion, version, name, version-1)
	}
	err = t.edit(ctx, actor, func(s *state) error {
		current, earlier := s.rows[keyOf(name)], parseCells(records[i].next)
		earlier["name"] = records[i].Stream // the version may be from before a rename
		for _, f := range rowFields {
			earlier = earlier.with(f.Name, m.unmasked(&f, earlier[f.Name], current[f.Name]))
			// A deleted row has no good state to keep. It comes back, and stops until its secret is filled in.
			if current != nil && earlier[f.Name] != current[f.Name] && m.lacksSecret(&f, earlier[f.Name]) {
				return fmt.Errorf("%w to go back to: in version %d of %s, %s had a secret written out, which the history does not keep; "+
					"set it to %s with ${env:NAME} in place of %s, and roll back again",
					ErrNoVersion, version, name, f.Name, earlier[f.Name], hidden)
			}
		}
		changed, s.rows[keyOf(name)] = m.differences(current, earlier), earlier
		return nil
	})
	return changed, err
}

// lacksSecret reports whether a cell has a secret that is still masked.
func (m masker) lacksSecret(f *Field, cell string) (lacks bool) {
	v, _ := cellValue(f, cell) // bad JSON gives its text
	v.Rewrite(f.Name, func(path string, text metadata.Value) metadata.Value {
		lacks = lacks || m.isMasked(path, text.Text)
		return text
	})
	return lacks
}
