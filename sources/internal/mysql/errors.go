package mysql

import (
	"errors"
	"fmt"

	protocol "github.com/go-mysql-org/go-mysql/mysql"
	driver "github.com/go-sql-driver/mysql"

	"ingest/internal/fault"
	"ingest/sources/internal/database"
)

// errorNumber returns the server's number for an error that came through either client, or 0.
func errorNumber(err error) uint16 {
	if failure, ok := errors.AsType[*driver.MySQLError](err); ok {
		return failure.Number
	}
	if failure, ok := errors.AsType[*protocol.MyError](err); ok {
		return failure.Code
	}
	return 0
}

func isDenied(err error) bool {
	return errorNumber(err) == protocol.ER_TABLEACCESS_DENIED_ERROR || errorNumber(err) == protocol.ER_COLUMNACCESS_DENIED_ERROR
}

// explain adds the way out to a server's error, and marks the transient ones.
func (s *server) explain(err error) error {
	switch errorNumber(err) {
	case protocol.ER_CON_COUNT_ERROR, protocol.ER_TOO_MANY_USER_CONNECTIONS, protocol.ER_SERVER_SHUTDOWN,
		protocol.ER_LOCK_WAIT_TIMEOUT, protocol.ER_LOCK_DEADLOCK, protocol.ER_TABLE_DEF_CHANGED:
		return fault.Transient(err)
	case protocol.ER_TABLEACCESS_DENIED_ERROR, protocol.ER_COLUMNACCESS_DENIED_ERROR:
		if name, notTable := s.name(); notTable == nil {
			return s.needs(err, "SELECT ON "+name.Quoted(quote))
		}
	case protocol.ER_SPECIFIC_ACCESS_DENIED_ERROR:
		return s.needs(err, replicationPrivileges)
	}
	if errors.Is(err, driver.ErrInvalidConn) || errors.Is(err, protocol.ErrBadConn) {
		return fault.Transient(err)
	}
	return err
}

const replicationPrivileges = "REPLICATION SLAVE, REPLICATION CLIENT ON *.*"

// needs returns an error that explain will leave alone.
func (s *server) needs(err error, privileges string) error {
	var host string
	if s.db.QueryRow("SELECT substring_index(current_user(), '@', -1)").Scan(&host) != nil {
		host = "%"
	}
	return fmt.Errorf("%s; to fix it, run: GRANT %s", err.Error(),
		privileges+" TO "+database.Text(s.config.User)+"@"+database.Text(host)+";")
}
