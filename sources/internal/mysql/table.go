package mysql

import (
	"context"
	"database/sql"
	"errors"
	"strings"

	protocol "github.com/go-mysql-org/go-mysql/mysql"

	"ingest/sources/internal/database"
)

// column is a column as the catalog has it. The log has only values, so a position stores these.
type column struct {
	Name string `json:"name"`
	// Kind is the type's bare name, and Declared the whole of it.
	Kind      string `json:"kind"`
	Declared  string `json:"declared"`
	Unsigned  bool   `json:"unsigned,omitempty"`
	Precision int    `json:"precision,omitempty"`
	// Scale counts the digits after the point, of a decimal or of seconds.
	Scale   int    `json:"scale,omitempty"`
	Bytes   int64  `json:"bytes,omitempty"`
	Charset string `json:"charset,omitempty"`
	Filled  bool   `json:"filled,omitempty"`
}

type table struct {
	database.Name
	kind, engine string
	columns      []column
	primary      []string
}

func (t table) relation() database.Relation {
	return database.Relation{From: t.Quoted(quote), Columns: selected(t.columns)}
}

func selected(columns []column) []database.Column {
	all := make([]database.Column, len(columns))
	for i, c := range columns {
		all[i] = c.selected()
	}
	return all
}

func definitions(columns []column) []database.Definition {
	all := make([]database.Definition, len(columns))
	for i, c := range columns {
		all[i] = database.Definition{Name: c.Name, Type: c.Declared, Filled: c.Filled}
	}
	return all
}

func (s *server) describeTable(ctx context.Context, db database.Querier) (t table, err error) {
	name, err := s.name()
	if err != nil {
		return t, err
	}
	return s.describeNamed(ctx, db, name)
}

func (s *server) describeNamed(ctx context.Context, db database.Querier, name database.Name) (t table, err error) {
	t.Name = name
	// The catalog hides what a user may not read; this names it.
	_, err = db.ExecContext(ctx, "SELECT * FROM "+t.Quoted(quote)+" LIMIT 0")
	if err == nil {
		err = db.QueryRowContext(ctx, `SELECT table_schema, table_name, table_type, coalesce(engine, '')
			FROM information_schema.tables WHERE table_schema = ? AND table_name = ?`,
			t.Schema, t.Table).Scan(&t.Schema, &t.Table, &t.kind, &t.engine)
	}
	if errors.Is(err, sql.ErrNoRows) || errorNumber(err) == protocol.ER_NO_SUCH_TABLE {
		others, _ := s.Tables(ctx, t.Schema)
		return t, database.NoTable(t.Name, others)
	} else if err != nil {
		return t, err
	}
	type line struct {
		column
		isPrimary bool
	}
	lines, err := database.List(ctx, db, func(l *line) []any {
		return []any{&l.Name, &l.Kind, &l.Declared, &l.Precision, &l.Scale, &l.Bytes, &l.Charset, &l.Filled, &l.isPrimary}
	}, `SELECT column_name, lower(data_type), column_type, coalesce(numeric_precision, 0),
			coalesce(numeric_scale, datetime_precision, 0), coalesce(character_octet_length, 0), coalesce(character_set_name, ''),
			is_nullable = 'NO' OR coalesce(column_default, 'NULL') <> 'NULL' OR extra LIKE '%GENERATED%', column_key = 'PRI'
		FROM information_schema.columns WHERE table_schema = ? AND table_name = ? ORDER BY ordinal_position`, t.Schema, t.Table)
	for _, l := range lines {
		l.Unsigned = l.Precision > 0 && strings.Contains(l.Declared, " unsigned")
		t.columns = append(t.columns, l.column)
		if l.isPrimary {
			t.primary = append(t.primary, l.Name)
		}
	}
	return t, err
}
