package controltable

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/zeebo/xxh3"
)

// Stamp returns a digest of the fields of a row that bear on its data, as they are stored, without their secrets.
func (s Stream) Stamp() string { return s.masker.stamp(s.stored) }

func (m masker) stamp(row cells) string {
	var text []byte
	for i := range rowFields {
		f := &rowFields[i]
		if f.Class == Cosmetic || row[f.Name] == "" {
			continue
		}
		if value := canonical(f, m.shownCell(f, row[f.Name])); !value.IsEmpty() {
			text = append(append(text, f.Name...), value.JSON()...)
		}
	}
	return fmt.Sprintf("%016x", xxh3.Hash(text))
}

// EditedFields names the fields that bear on a row's data and are not as its YAML has them. Only control.db holds those.
func (s Stream) EditedFields() (names []string) {
	written := s.origin.said(s.stored)
	for i := range rowFields {
		if f := &rowFields[i]; f.Class != Cosmetic && f.Name != "name" && !sameCell(f, s.stored[f.Name], written[f.Name]) {
			names = append(names, f.Name)
		}
	}
	return names
}

// Recalls reports whether a row has ever had a Stamp in this control table, and since when the table has had the row.
func (t *Table) Recalls(ctx context.Context, name, stamp string) (recalls bool, since time.Time, err error) {
	records, m, err := t.recordsOf(ctx, name)
	if len(records) > 0 {
		since = records[0].At
	}
	return slices.ContainsFunc(records, func(r record) bool { return r.next != "" && m.stamp(parseCells(r.next)) == stamp }), since, err
}
