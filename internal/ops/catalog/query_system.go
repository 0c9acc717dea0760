package catalog

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"ingest/controltable"
	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/fault"
	"ingest/internal/lake"
	"ingest/internal/metadata/controldb"
	"ingest/internal/metadata/secret"
)

// systemTable is copied out as JSON lines whenever a statement reads it.
type systemTable struct {
	columns string
	// logged is the table of control.db that has these columns; else rows makes them.
	logged string
	rows   func(ctx context.Context, s *QuerySession, out *json.Encoder) error
}

const (
	runColumns  = "run_id varchar, started_at timestamp, finished_at timestamp, status varchar, command varchar, actor varchar, host varchar"
	flowKey     = "run_id varchar, stream varchar, target varchar, started_at timestamp, "
	flowColumns = flowKey + "seconds double, status varchar, read bigint, written bigint, dropped bigint, " +
		"quarantined bigint, filtered bigint, rescued bigint, technique varchar, reason varchar, error varchar"
	expectationColumns = flowKey + "name varchar, action varchar, passed bigint, failed bigint"
	checkColumns       = flowKey + "name varchar, action varchar, status varchar, offending bigint, accepted_by varchar"
	eventColumns       = "id bigint, time timestamp, run_id varchar, stream varchar, target varchar, " +
		"level varchar, kind varchar, message varchar"
	historyColumns = "stream varchar, version bigint, at timestamp, actor varchar, action varchar, old varchar, new varchar"
	tableColumns   = "name varchar, layer varchar, version bigint, rows bigint, files bigint, bytes bigint, updated_at timestamp"
)

func systemTables() map[string]systemTable {
	return map[string]systemTable{
		"runs":         {logged: "runs", columns: runColumns},
		"flows":        {logged: "flow_runs", columns: flowColumns},
		"expectations": {logged: "expectation_runs", columns: expectationColumns},
		"checks":       {logged: "check_runs", columns: checkColumns},
		"events":       {logged: "events", columns: eventColumns},
		"streams":      {rows: streamRows, columns: streamColumns()},
		"history":      {rows: historyRows, columns: historyColumns},
		"tables":       {rows: tableRows, columns: tableColumns},
	}
}

// SystemTables lists the names of the system tables.
func SystemTables() []string {
	names := slices.Sorted(maps.Keys(systemTables()))
	for i := range names {
		names[i] = "system." + names[i]
	}
	return names
}

func (s *QuerySession) system(ctx context.Context, name string) (sqlb.SQL, error) {
	table, ok := systemTables()[name]
	if !ok {
		return sqlb.SQL{}, fmt.Errorf("there is no table system.%s; there are %s%s", name, strings.Join(SystemTables(), ", "), nearest(name))
	}
	row, err := schema.Parse("struct(" + table.columns + ")")
	if err != nil {
		return sqlb.SQL{}, err
	}
	dir, err := s.TempDir()
	if err != nil {
		return sqlb.SQL{}, err
	}
	file, err := os.Create(filepath.Join(dir, name+".json"))
	if err != nil {
		return sqlb.SQL{}, err
	}
	out := bufio.NewWriter(file)
	if table.rows != nil {
		err = table.rows(ctx, s, json.NewEncoder(out))
	} else {
		err = s.copyLogged(ctx, table.logged, row.Fields, out)
	}
	declared := sqlb.Each(row.Fields, func(f schema.Field) sqlb.SQL {
		return sqlb.F("$1: $2", sqlb.String(f.Name), sqlb.String(f.Type.String()))
	})
	return sqlb.F("SELECT * FROM read_json($1, format = 'newline_delimited', hive_partitioning = false, columns = {$2})",
		sqlb.LiteralPath(file.Name()), sqlb.List(declared...)), errors.Join(err, out.Flush(), file.Close())
}

func nearest(name string) string {
	if near := fault.Nearest(name, slices.Collect(maps.Keys(systemTables()))); near != "" {
		return `; did you mean "system.` + near + `"?`
	}
	return ""
}

func (s *QuerySession) copyLogged(ctx context.Context, table string, columns schema.Schema, out *bufio.Writer) error {
	db, err := controldb.OpenExisting(s.env.Dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer db.Close()
	var exists bool // a control.db that is only read is not upgraded
	if err := db.QueryRowContext(ctx, "SELECT count(*) FROM sqlite_master WHERE name = ?", table).Scan(&exists); err != nil || !exists {
		return controldb.Explain(err)
	}
	members := sqlb.Each(columns.Names(), func(name string) sqlb.SQL { return sqlb.List(sqlb.String(name), sqlb.Ident(name)) })
	query := sqlb.F("SELECT json_object($1) FROM $2 ORDER BY rowid", sqlb.List(members...), sqlb.Ident(table))
	rows, err := db.QueryContext(ctx, query.In(sqlb.DuckDB)) // SQLite quotes alike
	if err != nil {
		return controldb.Explain(err)
	}
	defer rows.Close()
	for rows.Next() {
		var line string
		if err := rows.Scan(&line); err != nil {
			return err
		}
		_, _ = out.WriteString(strings.ToValidUTF8(line, "\uFFFD") + "\n") // Flush reports the error
	}
	return controldb.Explain(rows.Err())
}

func streamColumns() string {
	var columns []string
	for _, field := range controltable.RowFields() {
		if field.Type == controltable.Boolean {
			columns = append(columns, field.Name+" boolean")
		} else {
			columns = append(columns, field.Name+" varchar")
		}
	}
	return strings.Join(columns, ", ")
}

func streamRows(_ context.Context, s *QuerySession, out *json.Encoder) error {
	for _, stream := range s.env.Graph.Metadata.Streams {
		fields := maps.Clone(stream.Written())
		// What is written may be a variable or left out, so these come from the resolved row.
		resolved, _ := json.Marshal(map[string]any{
			"template": stream.Template, "pipeline": stream.Pipeline, "enabled": stream.Enabled, "once": stream.Once,
			"protected": stream.Protected, "ignore_null_updates": stream.IgnoreNullUpdates, "source": secret.Mask(stream.Source),
			"private": stream.Private,
		})
		if err := errors.Join(json.Unmarshal(resolved, &fields), out.Encode(fields)); err != nil {
			return err
		}
	}
	return nil
}

func historyRows(ctx context.Context, s *QuerySession, out *json.Encoder) error {
	if _, err := os.Stat(filepath.Join(s.env.Dir, controldb.FileName)); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	table, err := controltable.Open(s.env.Dir)
	if err != nil {
		return err
	}
	defer table.Close()
	revisions, err := table.History(ctx, "")
	for _, revision := range revisions {
		err = errors.Join(err, out.Encode(revision))
	}
	return err
}

func tableRows(ctx context.Context, s *QuerySession, out *json.Encoder) error {
	names, err := s.env.Lake.Names(ctx, lake.Bronze, lake.Silver, lake.Gold)
	if err != nil {
		return err
	}
	for _, name := range names {
		head, err := s.head(ctx, name)
		if err != nil {
			return err
		}
		for _, role := range []lake.Role{lake.Target, lake.Rejected} {
			pin, ok := head.Tables[role]
			if !ok {
				continue
			}
			layer, table, _ := strings.Cut(pin.Root, "/")
			err := out.Encode(struct {
				Name    string    `json:"name"`
				Layer   string    `json:"layer"`
				Version int64     `json:"version"`
				Rows    int64     `json:"rows"`
				Files   int       `json:"files"`
				Bytes   int64     `json:"bytes"`
				Updated time.Time `json:"updated_at,omitzero"`
			}{layer + "." + table, layer, pin.Version, pin.Rows, pin.Files, pin.Bytes, pin.ChangedAt})
			if err != nil {
				return err
			}
		}
	}
	return nil
}
