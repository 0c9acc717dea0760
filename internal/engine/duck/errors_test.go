package duck

import (
	"errors"
	"syscall"
	"testing"

	"ingest/internal/engine"
	"ingest/internal/engine/sqlb"
)

func TestErrorsHaveTypes(t *testing.T) {
	db := New(Config{})
	defer db.Close()
	session := db.Session()
	defer session.Close()
	for _, c := range []struct {
		statement sqlb.SQL
		cause     engine.BindCause
		name      string
	}{
		{sqlb.F("FROM nowhere"), engine.UnknownTable, "nowhere"},
		{sqlb.F("SELECT t.a FROM (SELECT 1 AS a) u"), engine.UnknownQualifier, "t"},
		{sqlb.F("SELECT b FROM (SELECT 1 AS a)"), engine.UnknownColumn, "b"},
		{sqlb.F("SELECT b + 1 AS b FROM (SELECT 1 AS a)"), engine.UnknownColumn, "b"},
		{sqlb.F("SELECT year(NULL)"), engine.AmbiguousCall, "year"},
		{sqlb.F(`SELECT error('Binder Error: Referenced column "b" not found')`), 0, ""},
		{sqlb.F("SELECT error('No space left on device')"), 0, ""},
	} {
		_, err := session.Exec(t.Context(), c.statement)
		got, _ := errors.AsType[engine.BindError](err)
		if err == nil || got.Cause != c.cause || got.Name != c.name || errors.Is(err, syscall.ENOSPC) {
			t.Errorf("%s gave %#v", c.statement.In(sqlb.DuckDB), err)
		}
	}
}
