package controltable

import (
	"context"
	"database/sql"
	"errors"
	"maps"
	"slices"
	"strings"

	"ingest/internal/metadata"
	"ingest/internal/metadata/controldb"
)

// state is all that the control table holds. Applying YAML is a function from one state to the next,
// which a plan shows and Apply saves.
type state struct {
	// rows and origins are keyed by keyOf(name).
	rows    map[string]cells
	origins map[string]origin
	// twins are rows whose names differ from another's only in a case that SQLite does not fold.
	twins []cells
	// shared is each file's last good vars, environments, templates, grants and settings, as JSON.
	shared map[string]string
	// fingerprint is the hash of the YAML, if all of it is applied.
	fingerprint string
}

// origin is what YAML last said of a row. Its JSON is parsed only when needed.
type origin struct {
	name, file    string
	cells, places string
	removed       bool
}

func newState() *state {
	return &state{rows: map[string]cells{}, origins: map[string]origin{}, shared: map[string]string{}}
}

func (s *state) clone() *state {
	return &state{maps.Clone(s.rows), maps.Clone(s.origins), s.twins, maps.Clone(s.shared), s.fingerprint}
}

// sharedByFile returns what each file declares besides rows, in name order.
func (s *state) sharedByFile() (files []string, parts []metadata.Value) {
	files = slices.Sorted(maps.Keys(s.shared))
	for _, file := range files {
		part, _ := metadata.ParseJSON(s.shared[file]) // written by Value.JSON
		parts = append(parts, part)
	}
	return files, parts
}

type querier interface {
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
}

// separator joins a record's columns. UTF-8 has none of these bytes, and text in another encoding,
// such as a UTF-16 file that readfile() brought in, does not have them in a row.
const separator = "\xff\xf8\xfd\xfa"

// stateQuery reads everything in one statement, and so from one snapshot. Each record is a single
// text, because the driver's cost is by the column, and most of a row's columns are NULL.
func stateQuery(stored []string) string {
	fields := fieldNames(rowFields)
	for i, name := range fields {
		fields[i] = `"` + name + `"`
		if !slices.Contains(stored, name) {
			fields[i] = "NULL" // a control.db that is only read is not upgraded
		}
	}
	record := func(kind, table string, columns ...string) string {
		const between = ", x'fff8fdfa', "
		return "SELECT concat('" + kind + "'" + between + strings.Join(columns, between) + ") FROM " + table
	}
	return strings.Join([]string{
		record("row", "streams", fields...),
		record("origin", "yaml_rows", "name", "file", "cells", "places", "removed"),
		record("file", "yaml_files", "file", "shared"),
		record("applied", "yaml_applied", "fingerprint"),
	}, " UNION ALL ")
}

func storedColumns(ctx context.Context, db querier) ([]string, error) {
	none, err := db.QueryContext(context.WithoutCancel(ctx), "SELECT * FROM streams LIMIT 0")
	if err != nil {
		return nil, err
	}
	defer none.Close()
	columns, err := none.Columns()
	return columns, errors.Join(err, none.Err())
}

func readState(ctx context.Context, db querier) (*state, error) {
	stored, err := storedColumns(ctx, db)
	if err != nil {
		return nil, err
	}
	// With a context that can be cancelled, the driver starts a goroutine for each record.
	records, err := db.QueryContext(context.WithoutCancel(ctx), stateQuery(stored))
	if err != nil {
		return nil, err
	}
	defer records.Close()
	s := newState()
	var parts []string
	for records.Next() {
		var record string
		if err := records.Scan(&record); err != nil {
			return nil, err
		}
		parts = slices.AppendSeq(parts[:0], strings.SplitSeq(record, separator))
		switch parts[0] {
		case "row":
			s.addRow(parts[1:])
		case "origin":
			s.origins[keyOf(parts[1])] = origin{parts[1], parts[2], parts[3], parts[4], parts[5] == "1"}
		case "file":
			s.shared[parts[1]] = parts[2]
		default:
			s.fingerprint = parts[1]
		}
	}
	return s, records.Err()
}

func (s *state) addRow(columns []string) {
	row := cells{}
	if len(columns) != len(rowFields) {
		// A cell holds the separator. Keep that, so that the row is reported as not being UTF-8.
		row = cells{"name": columns[0], "comment": separator}
		columns = nil
	}
	for i, cell := range columns {
		if cell != "" {
			row[rowFields[i].Name] = cell
		}
	}
	if key := keyOf(row["name"]); s.rows[key] == nil {
		s.rows[key] = row
	} else {
		s.twins = append(s.twins, row)
	}
}

// save writes the difference between two states, and nothing if there is none.
func save(tx *sql.Tx, actor string, old, next *state) error {
	w := &controldb.Writer{Tx: tx}
	if !maps.EqualFunc(old.rows, next.rows, maps.Equal) {
		w.Exec("INSERT INTO streams_actor VALUES (?)", actor)
		saveRows(w, old.rows, next.rows)
		w.Exec("DELETE FROM streams_actor")
	}
	for key, was := range old.origins {
		if next.origins[key].name != was.name {
			w.Exec("DELETE FROM yaml_rows WHERE name = ?", was.name)
		}
	}
	for key, o := range next.origins {
		if o != old.origins[key] {
			w.Exec("INSERT OR REPLACE INTO yaml_rows VALUES (?, ?, ?, ?, ?)", o.name, o.file, o.cells, o.places, o.removed)
		}
	}
	if !maps.Equal(old.shared, next.shared) {
		w.Exec("DELETE FROM yaml_files")
		for file, shared := range next.shared {
			w.Exec("INSERT INTO yaml_files VALUES (?, ?)", file, shared)
		}
	}
	if old.fingerprint != next.fingerprint {
		w.Exec("DELETE FROM yaml_applied")
		w.Exec("INSERT INTO yaml_applied VALUES (?)", next.fingerprint)
	}
	return w.Err
}

func saveRows(w *controldb.Writer, old, next map[string]cells) {
	for key, row := range old {
		if next[key] == nil {
			w.Exec("DELETE FROM streams WHERE name = ?", row["name"])
		}
	}
	columns := `("` + strings.Join(fieldNames(rowFields), `", "`) + `")`
	marks := "(?" + strings.Repeat(", ?", len(rowFields)-1) + ")"
	for _, key := range slices.Sorted(maps.Keys(next)) {
		if maps.Equal(old[key], next[key]) {
			continue
		}
		values := make([]any, len(rowFields))
		for i, f := range rowFields {
			if cell, set := next[key][f.Name]; set {
				values[i] = cell
			} else if f.Name == "enabled" {
				values[i] = 1 // so that WHERE enabled finds the row
			}
		}
		if old[key] == nil {
			w.Exec("INSERT INTO streams "+columns+" VALUES "+marks, values...)
		} else {
			w.Exec("UPDATE streams SET "+columns+" = "+marks+" WHERE name = ?", append(values, old[key]["name"])...)
		}
	}
}
