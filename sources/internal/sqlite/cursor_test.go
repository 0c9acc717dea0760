package sqlite

import (
	"context"
	"fmt"
	"maps"
	"strings"
	"testing"

	"ingest/sources/internal/conformance"
	"ingest/sources/internal/database"
)

func TestOffsetsInAnyNotation(t *testing.T) {
	d := suite.New(t)
	d.Exec(t, "CREATE TABLE t (at TEXT)")
	stream := d.Stream(t, `{"table": "t", "cursor": "at"}`)
	for _, at := range []string{
		"2025-03-01T17:00:00+0700", "2025-03-01 12:01:00+02", "2025-03-01 10:02:00 UTC", "2025-03-01 05:03:00.5 -0500 EST",
		"2025-03-01T15:34:00,25+0530", "2025-03-01T11:05+01:00[Europe/Paris]", "2025-03-01 10:06:00",
	} {
		d.Exec(t, "INSERT INTO t VALUES ('"+at+"')")
		conformance.Want(t, stream.Sync(), "at", at)
		if marks := stream.Lake.At.Marks; len(marks) != 2 {
			t.Fatalf("%s did not raise the floor: %v", at, marks)
		}
	}
}

// asFirstRelease gives a stream the position that it had when only a floor and the rows' hashes were kept.
func asFirstRelease(stream *conformance.Stream, cursor, floor, scale string) {
	const position = `{"version":1,"reads":"t by the cursor %s","state":{"floor":%q,"scale":%q}}`
	stream.Lake.At.Cursor = fmt.Appendf(nil, position, cursor, floor, scale)
	maps.DeleteFunc(stream.Lake.At.Marks, func(name, _ string) bool { return strings.HasPrefix(name, "prints ") })
}

func TestPositionsOfTheFirstRelease(t *testing.T) {
	d := suite.New(t)
	d.Exec(t, "CREATE TABLE t (id INTEGER, at TEXT)", "INSERT INTO t VALUES (1, '2025-03-01T16:00:00+0700'), (3, '2025-03-01T17:00:00+0700')")
	byID, byTime := d.Stream(t, `{"table": "t", "cursor": "id"}`), d.Stream(t, `{"table": "t", "cursor": "at"}`)
	byID.Sync()
	byTime.Sync()
	asFirstRelease(byID, "id", "3", "number")
	asFirstRelease(byTime, "at", "2025-03-01T17:00:00+0700", "text")
	d.Exec(t, "INSERT INTO t VALUES (4, '2025-03-01T18:00:00+0700')")
	conformance.Want(t, byID.Sync(), "id", "4")
	conformance.Want(t, byTime.Sync(), "id", "4")

	asFirstRelease(byTime, "at", "2025-03-01T18:00:00+0700", "text")
	d.Exec(t, "INSERT INTO t VALUES (5, '2025-03-01T12:00:00+0000')")
	byTime.Fails("compared as text", "options.moved")
	byTime.Config.Options = d.Config(t, `{"table": "t", "cursor": "at", "moved": true}`).Options
	conformance.Want(t, byTime.Sync(), "id", "5")

	d.Exec(t, "DELETE FROM t", "INSERT INTO t VALUES (1, 'again')")
	byID.Fails("started again")
}

func TestColumnsChangeUnderAWindowTooLargeForFingerprints(t *testing.T) {
	d := suite.New(t)
	d.Exec(t, "CREATE TABLE t (id INTEGER, day DATE, a, b, c, d, e, f)", `WITH RECURSIVE n(id) AS
		(SELECT 1 UNION ALL SELECT id + 1 FROM n WHERE id < 40000) INSERT INTO t (id, day, a) SELECT id, '2025-03-01', id FROM n`)
	stream := d.Stream(t, `{"table": "t", "cursor": "day"}`)
	if _, err := stream.Try(); err != nil || len(stream.Lake.At.Marks) != 1 {
		t.Fatalf("got %d marks, %v", len(stream.Lake.At.Marks), err)
	}
	d.Exec(t, "ALTER TABLE t ADD g DEFAULT 1", "ALTER TABLE t RENAME a TO z", "INSERT INTO t (id, day) VALUES (0, '2025-03-01')")
	conformance.Want(t, stream.Sync(), "id", "0")
	d.Exec(t, "ALTER TABLE t DROP z")
	stream.Fails("dropped or changed", "options.moved")
}

// versioned stands in for SQL Server, whose tests have no server: a table holds its lowest active rowversion.
type versioned struct{ *server }

func (versioned) LowestUncommitted(database.Column) string { return "(SELECT lowest FROM active)" }

func TestTheFloorStaysBelowTheLowestUncommittedVersion(t *testing.T) {
	d := suite.New(t)
	d.Connector = database.Engine[versioned]{Connect: func(ctx context.Context, stream database.Stream) (versioned, error) {
		s, err := connect(ctx, stream)
		return versioned{s}, err
	}, Traits: database.Traits{IsFile: true}}.Connector()
	d.Exec(t, "CREATE TABLE active AS SELECT x'02' AS lowest", "CREATE TABLE t (version BLOB)", "INSERT INTO t VALUES (x'01'), (x'03')")
	stream := d.Stream(t, `{"table": "t", "cursor": "version"}`)
	conformance.Want(t, stream.Sync(), "version", `\x01`, `\x03`)
	d.Exec(t, "INSERT INTO t VALUES (x'02')", "UPDATE active SET lowest = x'04'")
	conformance.Want(t, stream.Sync(), "version", `\x02`)
	conformance.Equal(t, stream.Sync())
}
