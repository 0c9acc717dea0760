// Package mysql reads MySQL and MariaDB: by query, and from the binary log.
package mysql

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strings"
	"time"

	driver "github.com/go-sql-driver/mysql"

	"ingest/internal/connector"
	"ingest/internal/fault"
	"ingest/sources"
	"ingest/sources/internal/database"
)

// Connector serves mysql:// and mariadb://.
func Connector() sources.Connector {
	return database.Engine[*server]{Kind: "mysql", Connect: connect, Follow: follow, Traits: database.Traits{HasLog: true}}.Connector()
}

type server struct {
	database.Prober
	db     *sql.DB
	config *driver.Config
	stream database.Stream
}

func connect(ctx context.Context, stream database.Stream) (*server, error) {
	address, err := stream.Address()
	if err != nil {
		return nil, err
	}
	config, err := configure(address, stream.Dir)
	if err != nil {
		return nil, err
	}
	connector, err := driver.NewConnector(config)
	if err != nil {
		return nil, err
	}
	dialer := database.Dialer{Connector: connector}
	s := &server{dialer, sql.OpenDB(dialer), config, stream}
	s.db.SetMaxIdleConns(1)
	s.db.SetConnMaxIdleTime(time.Minute)
	if err := s.db.PingContext(ctx); err != nil {
		_ = s.Close()
		return nil, s.explain(fmt.Errorf("cannot connect to MySQL at %s: %w", config.Addr, err))
	}
	return s, nil
}

func configure(address *url.URL, dir string) (*driver.Config, error) {
	config := driver.NewConfig()
	config.Net, config.Addr = "tcp", net.JoinHostPort(cmp.Or(address.Hostname(), "localhost"), cmp.Or(address.Port(), "3306"))
	config.User, config.DBName = address.User.Username(), strings.TrimPrefix(address.Path, "/")
	config.Passwd, _ = address.User.Password()
	config.Timeout, config.Logger = database.Patience, &driver.NopLogger{}
	config.Params = map[string]string{"time_zone": "'+00:00'", "net_write_timeout": "600"}
	query, known := address.Query(), []string{"tls", "tls_ca", "tls_cert", "tls_key"}
	for name := range query {
		if !slices.Contains(known, name) {
			return nil, fmt.Errorf("unknown parameter %q in the MySQL URL%s", name, fault.DidYouMean(name, known))
		}
	}
	var err error
	files := connector.TLSFiles{Prefix: "tls_", CA: query.Get("tls_ca"), Cert: query.Get("tls_cert"), Key: query.Get("tls_key")}
	if config.TLS, err = files.Load(dir); err != nil {
		return nil, fmt.Errorf("in the MySQL URL: %s", strings.ReplaceAll(err.Error(), "options.", ""))
	}
	config.TLS.ServerName = address.Hostname()
	mode := cmp.Or(query.Get("tls"), "preferred")
	if files.CA != "" && !query.Has("tls") {
		mode = "true"
	}
	switch mode {
	case "true":
	case "false":
		config.TLS = nil
	case "skip-verify", "preferred":
		config.TLS.InsecureSkipVerify, config.AllowFallbackToPlaintext = true, mode == "preferred"
	default:
		return nil, fmt.Errorf("tls=%s in the MySQL URL; choose from true, skip-verify, preferred, false", mode)
	}
	return config, nil
}

func (s *server) Close() error { return s.db.Close() }

func quote(name string) string { return "`" + strings.ReplaceAll(name, "`", "``") + "`" }

func (s *server) name() (database.Name, error) {
	name, err := database.SplitName(s.stream.Options.Table)
	name.Schema = cmp.Or(name.Schema, s.config.DBName)
	if err == nil && name.Schema == "" {
		err = errors.New("no database is named; end the URL in /database, or write options.table as database.table")
	}
	return name, err
}

func (s *server) Describe(ctx context.Context) (database.Relation, error) {
	if s.stream.Options.Table != "" {
		t, err := s.describeTable(ctx, s.db)
		return t.relation(), s.explain(err)
	}
	relation := database.Relation{From: s.stream.Options.Subquery()}
	err := s.readOnly(ctx, func(tx *sql.Tx) error {
		types, err := database.ResultTypes(ctx, tx, relation.From)
		for _, t := range types {
			native, unsigned := strings.CutPrefix(strings.ToLower(t.DatabaseTypeName()), "unsigned ")
			relation.Columns = append(relation.Columns, column{Name: t.Name(), Kind: native, Unsigned: unsigned}.selected())
		}
		return err
	})
	return relation, s.explain(err)
}

func (s *server) readOnly(ctx context.Context, read func(*sql.Tx) error) error {
	tx, err := s.db.BeginTx(ctx, &sql.TxOptions{Isolation: sql.LevelRepeatableRead, ReadOnly: true})
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	return read(tx)
}

func (s *server) Scan(ctx context.Context, query string, columns []database.Column, each func(database.Row) error) error {
	return s.explain(s.readOnly(ctx, func(tx *sql.Tx) error { return scan(ctx, tx, query, columns, each) }))
}

type preparer interface {
	PrepareContext(ctx context.Context, query string) (*sql.Stmt, error)
}

// scan prepares its query, because only the binary protocol gives every digit of a FLOAT.
func scan(ctx context.Context, db preparer, query string, columns []database.Column, each func(database.Row) error) error {
	statement, err := db.PrepareContext(ctx, query)
	if err != nil {
		return err
	}
	defer statement.Close()
	rows := func() (*sql.Rows, error) { return statement.QueryContext(ctx) }
	return database.ScanRows(rows, len(columns), func(text []byte, i int, value any) ([]byte, error) {
		return formatValue(text, &columns[i], value)
	}, each)
}

func (s *server) First(query string, rows int) string { return fmt.Sprint(query, " LIMIT ", rows) }

func (s *server) Literal(column database.Column, value string) string {
	switch {
	case column.Type == "blob":
		return "X" + database.Text(strings.TrimPrefix(value, `\x`))
	case column.Type == "float" && database.IsNumber(value):
		return "CAST(" + value + " AS FLOAT)"
	case column.Type != "varchar" && database.IsNumber(value):
		return value
	case strings.Contains(value, `\`): // whose meaning in quotes depends on sql_mode
		return fmt.Sprintf("_utf8mb4 X'%x'", value)
	}
	return database.Text(value)
}

func (s *server) Tables(ctx context.Context, schema string) ([]sources.Table, error) {
	schema = cmp.Or(schema, s.config.DBName)
	tables, err := database.ListTables(ctx, s.db, `
		SELECT t.table_schema, t.table_name, coalesce(k.column_name, '') FROM information_schema.tables t
		LEFT JOIN information_schema.statistics k ON k.table_schema = ? AND k.index_name = 'PRIMARY'
			AND CAST(k.table_name AS BINARY) = CAST(t.table_name AS BINARY)
		WHERE t.table_schema = ? AND t.table_type IN ('BASE TABLE', 'SYSTEM VERSIONED')
		ORDER BY CAST(t.table_name AS BINARY), k.seq_in_index`, schema, schema)
	return tables, s.explain(err)
}
