package postgres

import (
	"errors"
	"fmt"
	"net"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"ingest/internal/fault"
	"ingest/sources/internal/database"
)

// The SQLSTATEs that get their own treatment.
const (
	noPrivilege       = "42501"
	undefinedColumn   = "42703"
	undefinedFunction = "42883"
	slotInUse         = "55006"
	idleTooLong       = "25P03"
	limitExceeded     = "53400"
)

func sqlState(err error) string {
	if failure, ok := errors.AsType[*pgconn.PgError](err); ok {
		return failure.Code
	}
	return ""
}

func (s *server) role() string { return database.Quote(s.config.User) }

// explain adds the way out to a server's error, and marks the transient ones.
func (s *server) explain(err error) error {
	failure, fromServer := errors.AsType[*pgconn.PgError](err)
	if !fromServer {
		if _, connecting := errors.AsType[*pgconn.ConnectError](err); connecting {
			err = fmt.Errorf("cannot reach PostgreSQL at %s: %w", net.JoinHostPort(s.config.Host, fmt.Sprint(s.config.Port)), err)
		}
		if pgconn.SafeToRetry(err) {
			return fault.Transient(err)
		}
		return err
	}
	name, notTable := database.SplitName(s.stream.Options.Table)
	switch class := failure.Code[:min(2, len(failure.Code))]; {
	case failure.Code == limitExceeded:
		return fault.Transient(fmt.Errorf("%w; a first copy needs one free slot for a moment: "+
			"ALTER SYSTEM SET max_replication_slots = 20; then restart the server", err))
	case class == "08", class == "40", class == "53", class == "57" && failure.Code != "57014", failure.Code == slotInUse:
		return fault.Transient(err) // connections, conflicts, resources, shutdown
	case failure.Code != noPrivilege || errors.Is(err, errExplained):
		return err
	case failure.Routine == "check_enable_rls":
		return withFix(fmt.Errorf("%w: the lake would lack the rows that it hides (in the snapshot and cursor modes, "+
			"options.row_security: true accepts that)", err), "ALTER ROLE "+s.role()+" BYPASSRLS;")
	case notTable != nil:
		return err
	}
	grant := fmt.Sprintf("GRANT SELECT ON %s TO %s;", name.Quoted(database.Quote), s.role())
	if name.Schema != "" && strings.Contains(failure.Message, "schema") {
		grant = fmt.Sprintf("GRANT USAGE ON SCHEMA %s TO %s; %s", database.Quote(name.Schema), s.role(), grant)
	}
	return withFix(err, grant)
}

// errExplained is part of the message of an error that already has its fix.
var errExplained = errors.New("to fix it, run")

func withFix(problem error, statements string) error {
	return fmt.Errorf("%w; %w: %s", problem, errExplained, statements)
}
