package controltable

import (
	"context"
	"database/sql"
	"fmt"
	"maps"
	"strings"

	"github.com/zeebo/xxh3"

	"ingest/internal/metadata/controldb"
)

// control.db holds a secret only in the row or the definition that uses it now. This file takes it out of everything else.

// forgetSecrets masks what SQL edits, or an older ingest, put in the history, and erases what was taken out.
func (t *Table) forgetSecrets(ctx context.Context) error {
	var due bool
	err := t.db.QueryRowContext(ctx, "SELECT EXISTS (SELECT 1 FROM streams_history WHERE masked = 0)").Scan(&due)
	switch {
	case err != nil:
		return controldb.Explain(err)
	case due:
		return t.edit(ctx, "", func(*state) error { return nil })
	}
	return controldb.Erase(ctx, t.db)
}

// saveWithoutSecrets is save, with the copies of secrets left out.
func saveWithoutSecrets(ctx context.Context, tx *sql.Tx, actor string, old, next *state) error {
	before := old.masker()
	m := next.masker()
	learned := false
	for name := range m {
		learned = learned || !before[name]
	}
	if m == nil {
		m = masker{}
	}
	maps.Copy(m, before)
	for key, o := range next.origins {
		o.cells = m.replaceSecrets(o.cells, digest)
		next.origins[key] = o
	}
	if err := save(tx, actor, old, next); err != nil {
		return err
	}
	erase, err := m.maskHistory(ctx, tx, learned)
	if err == nil && (erase || !maps.Equal(old.shared, next.shared) && m.hasSecret("", old.definitions())) {
		_, err = tx.ExecContext(ctx, controldb.RequestErasure)
	}
	return err
}

// maskHistory masks the new records, or all, and reports whether any is of a row with a secret.
func (m masker) maskHistory(ctx context.Context, tx *sql.Tx, all bool) (found bool, err error) {
	where := " WHERE masked = 0"
	if all {
		where = ""
	}
	records, err := readHistory(ctx, tx, where)
	w := &controldb.Writer{Tx: tx, Err: err}
	masked := func(f *Field, cell string) string { return cellOf(m.shownCell(f, cell)) }
	for _, r := range records {
		old, next := m.replaceSecrets(r.old, masked), m.replaceSecrets(r.next, masked)
		if strings.Contains(old+next, hidden) {
			found = true
			w.Exec("UPDATE streams_history SET old = nullif(?, ''), new = nullif(?, '') WHERE id = ?", old, next, r.id)
		}
	}
	w.Exec("UPDATE streams_history SET masked = 1 WHERE masked = 0")
	return found, w.Err
}

// replaceSecrets replaces the cells that have a secret, in a row that is stored as JSON.
func (m masker) replaceSecrets(text string, replace func(f *Field, cell string) string) string {
	row := parseCells(text)
	for name, cell := range row {
		f := findField(rowFields, name)
		if f == nil || !f.Secrets || strings.HasPrefix(cell, digestPrefix) {
			continue
		}
		if strings.Contains(cellOf(m.shownCell(f, cell)), hidden) {
			row[name] = replace(f, cell)
			text = row.json()
		}
	}
	return text
}

const digestPrefix = hidden + "#"

// digest stands for a cell with a secret in what the YAML last said, where all that counts is whether it changes.
// It is too short to tell a strong password from the many others that give it.
func digest(f *Field, cell string) string {
	v, _ := cellValue(f, cell) // bad JSON gives its text
	v = shaper{new(checker), true}.value(f, "", v)
	return fmt.Sprintf("%s%08x", digestPrefix, uint32(xxh3.Hash(canonical(f, v).JSON())))
}

// said returns what the YAML last said of a row. A digest gives way to the cell of a given row that it stands for.
func (o origin) said(rows ...cells) cells {
	said := parseCells(o.cells)
	for name, cell := range said {
		for _, row := range rows {
			if f := findField(rowFields, name); f != nil && strings.HasPrefix(cell, digestPrefix) && digest(f, row[name]) == cell {
				said[name] = row[name]
			}
		}
	}
	return said
}
