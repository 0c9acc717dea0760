package sqltable

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"

	"ingest/internal/connector"
	"ingest/internal/engine/schema"
	"ingest/internal/fault"
	"ingest/sinks"
)

type postgresOptions struct {
	Options
	Password string        `option:"password" secret:"true" doc:"The password, if the URL has none."`
	Timeout  time.Duration `option:"timeout" doc:"How long to wait for a connection, or for a lock."`
}

// PostgresConnector serves postgres:// targets.
func PostgresConnector() sinks.Connector {
	return sinks.Connector{Options: func() any { return &postgresOptions{Timeout: 30 * time.Second} }, Open: openPostgres, Table: true}
}

func openPostgres(_ context.Context, config sinks.Config) (sinks.Sink, error) {
	o := config.Options.(*postgresOptions)
	address, err := connector.ParseDatabaseURL(config.URL, o.Password)
	if err != nil {
		return nil, fmt.Errorf("target %w", err)
	}
	settings, err := pgx.ParseConfig(address.String())
	if err != nil { // its own text repeats the URL
		return nil, fmt.Errorf("the target's URL has a setting that cannot be used: %w", errors.Unwrap(err))
	}
	if settings.ConnectTimeout == 0 {
		settings.ConnectTimeout = o.Timeout
	}
	// Prepared statements would outlive the temporary tables that they name, and poolers refuse them.
	settings.DefaultQueryExecMode = pgx.QueryExecModeExec
	settings.RuntimeParams["client_encoding"] = "UTF8"
	if settings.RuntimeParams["application_name"] == "" {
		settings.RuntimeParams["application_name"] = "ingest"
	}
	return watched{New(stdlib.OpenDB(*settings), postgresDialect{o.Timeout}, config, o.Options), &settings.Config}, nil
}

// watched gives up on a server that freezes in the middle of a batch.
type watched struct {
	sinks.Sink
	settings *pgconn.Config
}

func (w watched) Deliver(ctx context.Context, batch sinks.Batch) error {
	deliver := func(ctx context.Context) error { return w.Sink.Deliver(ctx, batch) }
	return fault.Watch(ctx, max(w.settings.ConnectTimeout, time.Second), w.probe, deliver)
}

func (w watched) Survey(ctx context.Context) (survey sinks.Survey, err error) {
	err = fault.Watch(ctx, max(w.settings.ConnectTimeout, time.Second), w.probe, func(ctx context.Context) (err error) {
		survey, err = w.Sink.(sinks.Surveyor).Survey(ctx)
		return err
	})
	return survey, err
}

func (w watched) probe(ctx context.Context) error {
	conn, err := pgconn.ConnectConfig(ctx, w.settings)
	if err != nil {
		return err
	}
	return conn.Close(ctx)
}

type postgresDialect struct{ timeout time.Duration }

// maxName is in bytes. The server cuts a longer name short without an error.
const maxName = 63

func (postgresDialect) CheckName(column string) error {
	if len(column) > maxName {
		return fmt.Errorf("PostgreSQL would cut the column name %s to %d bytes; give it a shorter one in the sink's columns", column, maxName)
	}
	return nil
}

func (d postgresDialect) Claim(ctx context.Context, tx Tx, table, ledgerColumns string) (Names, error) {
	// Read committed, so that the ledger is read as it is once the lock is ours: a killed run's commit may still be on its way.
	err := tx.Do(ctx, "SET TRANSACTION ISOLATION LEVEL READ COMMITTED", fmt.Sprintf(`SELECT set_config('lock_timeout', '%d', true),
		set_config('TimeZone', 'UTC', true), set_config('DateStyle', 'ISO', true), set_config('extra_float_digits', '3', true),
		set_config('synchronous_commit', replace(current_setting('synchronous_commit'), 'off', 'local'), true)`, d.timeout.Milliseconds()))
	if err != nil {
		return Names{}, err
	}
	space, bare, err := resolve(ctx, tx, table)
	if err != nil {
		return Names{}, err
	}
	prefix := quote(space) + "."
	names := Names{Schema: prefix, Table: prefix + quote(bare), Ledger: prefix + ledger, Bare: bare}
	const lock = "SELECT pg_advisory_xact_lock(hashtext('ingest sink'), hashtext($1))"
	if _, err := tx.ExecContext(ctx, lock, names.Table); err != nil {
		return names, err
	}
	// Asked first, because even IF NOT EXISTS needs the right to create.
	var hasSpace, hasLedger bool
	err = tx.QueryRowContext(ctx, "SELECT to_regnamespace($1) IS NOT NULL, to_regclass($2) IS NOT NULL",
		quote(space), names.Ledger).Scan(&hasSpace, &hasLedger)
	if err != nil || hasLedger {
		return names, err
	}
	if _, err = tx.ExecContext(ctx, lock, names.Ledger); err == nil && !hasSpace {
		err = tx.Do(ctx, "CREATE SCHEMA IF NOT EXISTS "+quote(space))
	}
	if err != nil {
		return names, err
	}
	return names, tx.Do(ctx, "CREATE TABLE IF NOT EXISTS "+names.Ledger+" "+ledgerColumns)
}

// resolve finds [schema.]table as it is typed, or else in lower case. A new table is named as typed.
func resolve(ctx context.Context, tx Tx, table string) (space, bare string, err error) {
	parts := pgx.Identifier(strings.SplitN(strings.ReplaceAll(table, `"`, ""), ".", 2))
	bare = parts[len(parts)-1]
	if len(bare) > maxName || bare == "" {
		return "", "", fmt.Errorf("options.table must be a name of 1 to %d bytes, or schema.name", maxName)
	}
	if len(parts) == 2 {
		space = parts[0]
	}
	err = tx.QueryRowContext(ctx, `SELECT coalesce(nspname, nullif($3, ''), current_schema(), 'public'), coalesce(relname, $4)
		FROM (SELECT 1) AS one
		LEFT JOIN (pg_class c JOIN pg_namespace n ON n.oid = relnamespace) ON c.oid = coalesce(to_regclass($1), to_regclass($2))`,
		parts.Sanitize(), strings.ToLower(parts.Sanitize()), space, bare).Scan(&space, &bare)
	return space, bare, err
}

func (postgresDialect) Columns(ctx context.Context, tx Tx, names Names) (map[string]Stored, error) {
	return tx.Describe(ctx, `SELECT attname, format_type(atttypid, atttypmod) FROM pg_attribute
		WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped`, names.Table)
}

// typeNames are as format_type gives them.
var typeNames = map[schema.Kind]string{
	schema.Null: "text", schema.String: "text", schema.Binary: "bytea", schema.Bool: "boolean",
	schema.Int8: "smallint", schema.Int16: "smallint", schema.Int32: "integer", schema.Int64: "bigint",
	schema.Float32: "real", schema.Float64: "double precision", schema.Date: "date", schema.Timestamp: "timestamp with time zone",
	schema.Struct: "jsonb", schema.List: "jsonb", schema.Map: "jsonb",
}

func (postgresDialect) TypeFor(t schema.Type) string {
	if t.Kind == schema.Decimal {
		return fmt.Sprintf("numeric(%d,%d)", t.Precision, t.Scale)
	}
	return typeNames[t.Kind]
}

func (d postgresDialect) Retype(ctx context.Context, tx Tx, names Names, column Stored, t schema.Type) error {
	name, to := quote(column.Name), Stored{Name: column.Name, Type: d.TypeFor(t)}
	if t.IsNumber() {
		if err := checkExact(ctx, tx, names.Table, name, to, "numeric"); err != nil {
			return err
		}
	}
	return tx.Do(ctx, fmt.Sprintf("ALTER TABLE %s ALTER COLUMN %s TYPE %s USING %[2]s::text::%[3]s", names.Table, name, to.Type))
}

func (postgresDialect) RowID() []string { return []string{"tableoid", "ctid"} }

func (postgresDialect) Signature(columns []Column) string {
	return "ROW(" + join(columns, ", ", func(name string, column Column) string {
		if column.Stored.Type == "jsonb" { // a row may have been sent before its struct gained a member
			return "jsonb_strip_nulls(" + name + ")"
		}
		return name
	}) + ")::text"
}

func (postgresDialect) Explain(err error) error {
	refusal, refused := errors.AsType[*pgconn.PgError](err)
	if !refused {
		_, unreachable := errors.AsType[*pgconn.ConnectError](err)
		if unreachable || errors.Is(err, io.ErrUnexpectedEOF) || pgconn.SafeToRetry(err) {
			return fault.Transient(err)
		}
		return err
	}
	if refusal.Detail != "" {
		err = fmt.Errorf("%w: %s", err, refusal.Detail)
	}
	switch code, class := refusal.Code, fmt.Sprintf("%.2s", refusal.Code); {
	case class == "08", class == "40", class == "53", class == "57", code == "55P03":
		return fault.Transient(err)
	case class == "28":
		return fmt.Errorf("%w; check the user and password in the target", err)
	case code == "42501":
		return fmt.Errorf("%w; the user needs TEMPORARY on the database, and to read and write the table and %s "+
			"(CREATE on the schema, to make them)", err, ledger)
	case code == "22021", code == "22P05":
		return fmt.Errorf("%w; PostgreSQL cannot store the character NUL: remove it in the sink's columns, as in replace(note, chr(0), '')", err)
	case class == "22", class == "23":
		return Refused(err)
	}
	return err
}
