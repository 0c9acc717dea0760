// Package postgres reads PostgreSQL: by COPY, and by logical replication through pgoutput.
package postgres

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"

	"ingest/internal/fault"
	"ingest/sources"
	"ingest/sources/internal/database"
)

// Connector serves postgres:// and postgresql://.
func Connector() sources.Connector {
	traits := database.Traits{HasLog: true, HasSlots: true}
	return database.Engine[*server]{Kind: "postgres", Connect: connect, Follow: follow, Traits: traits}.Connector()
}

type server struct {
	*pool
	stream database.Stream
}

func connect(ctx context.Context, stream database.Stream) (*server, error) {
	address, err := stream.Address()
	if err != nil {
		return nil, err
	}
	shared, err := openPool(address)
	if err != nil {
		return nil, err
	}
	s := &server{shared, stream}
	if err := fault.Watch(ctx, database.Patience, s.Probe, s.db.PingContext); err != nil {
		_ = s.Close()
		return nil, s.explain(err)
	}
	return s, nil
}

// table is what the catalog says of options.table.
type table struct {
	database.Name
	oid         uint32
	kind        string
	isPartition bool
}

func (t table) quoted() string { return t.Quoted(database.Quote) }

// find takes the name as written, or else in lower case as SQL would.
func (s *server) find(ctx context.Context) (table, error) {
	name, err := database.SplitName(s.stream.Options.Table)
	if err != nil {
		return table{}, err
	}
	var t table
	err = s.db.QueryRowContext(ctx, `
		SELECT n.nspname, c.relname, c.oid, c.relkind::text, c.relispartition
		FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
		WHERE c.oid = coalesce(to_regclass($1), to_regclass(lower($1)))`,
		name.Quoted(database.Quote)).Scan(&t.Schema, &t.Table, &t.oid, &t.kind, &t.isPartition)
	if errors.Is(err, sql.ErrNoRows) {
		others, _ := s.Tables(ctx, name.Schema)
		return t, database.NoTable(name, others)
	}
	return t, err
}

func (s *server) Describe(ctx context.Context) (relation database.Relation, err error) {
	defer func() { err = s.explain(err) }()
	var t table
	from := s.stream.Options.Subquery()
	if s.stream.Options.Table != "" {
		if t, err = s.find(ctx); err != nil {
			return relation, err
		}
		from = t.quoted()
	}
	conn, err := s.db.Conn(ctx)
	if err != nil {
		return relation, err
	}
	defer conn.Close()
	return describe(ctx, conn, from, t.oid)
}

func describe(ctx context.Context, conn *sql.Conn, from string, tableOID uint32) (database.Relation, error) {
	var fields []field
	err := raw(conn, func(pg *pgconn.PgConn) error {
		statement, err := pg.Prepare(ctx, "", "SELECT * FROM "+from, nil)
		if err != nil {
			return err
		}
		for _, f := range statement.Fields {
			fields = append(fields, field{f.Name, f.DataTypeOID, f.TypeModifier})
		}
		return nil
	})
	if err != nil {
		return database.Relation{}, err
	}
	if len(fields) == 0 {
		return database.Relation{}, fmt.Errorf("%s has no columns", from)
	}
	columns, err := columnsOf(ctx, conn, tableOID, fields)
	return database.Relation{From: from, Columns: columns}, err
}

func raw(conn *sql.Conn, use func(*pgconn.PgConn) error) error {
	return conn.Raw(func(driver any) error { return use(driver.(*stdlib.Conn).Conn().PgConn()) })
}

func (s *server) Scan(ctx context.Context, query string, columns []database.Column, each func(database.Row) error) error {
	return s.explain(s.readOnly(ctx, func(conn *sql.Conn) error { return copyOut(ctx, conn, query, columns, each) }))
}

// readOnly runs read in a transaction that sees one moment and can change nothing.
func (s *server) readOnly(ctx context.Context, read func(*sql.Conn) error) error {
	conn, err := s.db.Conn(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	defer restore(ctx, conn, "ROLLBACK")
	// With row_security off, a policy is an error. With it on, the rows that a policy hides would pass for deleted.
	begin := fmt.Sprint("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL row_security = ", s.stream.Options.RowSecurity)
	if _, err := conn.ExecContext(ctx, begin); err != nil {
		return err
	}
	return read(conn)
}

// Order asks for the type of a column that the lake keeps as text or bytes, and whether the server can find its highest value.
func (s *server) Order(ctx context.Context, relation database.Relation, column database.Column) (database.Column, error) {
	if column.Type != "varchar" && column.Type != "blob" {
		return column, nil
	}
	var kind string
	err := s.db.QueryRowContext(ctx, fmt.Sprintf(`
		SELECT CASE typtype WHEN 'e' THEN 'enum' ELSE format_type(coalesce(nullif(typbasetype, 0), oid), NULL) END
		FROM pg_type WHERE oid = pg_typeof((SELECT %s FROM %s LIMIT 0))`, column.Select, relation.From)).Scan(&kind)
	if err == nil {
		_, err = s.db.ExecContext(ctx, fmt.Sprintf("SELECT max(%s) FROM %s WHERE false", column.Select, relation.From))
	}
	if sqlState(err) == undefinedFunction && kind != "" || err == nil && database.IsUnordered(kind) {
		return column, database.UnorderedCursor(column, kind)
	}
	return column, s.explain(err)
}

func (s *server) First(query string, rows int) string { return fmt.Sprint(query, " LIMIT ", rows) }

func (s *server) Literal(column database.Column, value string) string {
	if strings.Contains(column.Type, "int") && database.IsNumber(value) { // a floor may be a fraction, or out of range
		return value
	}
	return database.Text(value)
}

func (s *server) Tables(ctx context.Context, schema string) ([]sources.Table, error) {
	tables, err := database.ListTables(ctx, s.db, `
		SELECT n.nspname, c.relname, coalesce(a.attname, '')
		FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
		LEFT JOIN pg_constraint k ON k.conrelid = c.oid AND k.contype = 'p'
		LEFT JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum = ANY (k.conkey)
		WHERE n.nspname = coalesce(nullif($1, ''), current_schema()) AND c.relkind IN ('r', 'p') AND NOT c.relispartition
		ORDER BY c.relname, array_position(k.conkey, a.attnum)`, schema)
	return tables, s.explain(err)
}
