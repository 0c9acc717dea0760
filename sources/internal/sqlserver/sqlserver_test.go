package sqlserver

import (
	"database/sql"
	"fmt"
	"math/rand/v2"
	"net/url"
	"os"
	"testing"
	"time"

	"ingest/sources/internal/conformance"
	"ingest/sources/internal/database"
)

// suite needs a server on which it may create and drop databases. No package provides one, so even CI skips it.
func suite(t *testing.T) conformance.DatabaseSuite {
	address, err := url.Parse(os.Getenv("INGEST_TEST_SQLSERVER"))
	if err != nil || address.Host == "" {
		t.Skip("SKIPPED: set INGEST_TEST_SQLSERVER to a URL such as sqlserver://sa:password@localhost:1433")
	}
	open := func(t *testing.T, name string) conformance.Database {
		address, query := *address, address.Query()
		query.Set("database", name)
		address.RawQuery = query.Encode()
		db, err := sql.Open("sqlserver", address.String())
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { db.Close() })
		return conformance.Database{Connector: Connector(), URL: address.String(), DB: db}
	}
	return conformance.DatabaseSuite{Unordered: []string{"uniqueidentifier", "bit", "xml", "text", "time"},
		Time: "datetime2", CDC: true, Unbounded: true, Track: "ALTER TABLE %s ENABLE CHANGE_TRACKING",
		New: func(t *testing.T) conformance.Database {
			master, name := open(t, "master"), fmt.Sprintf("ingest_test_%x", rand.Uint64())
			alter := "ALTER DATABASE " + name + " SET "
			master.Exec(t, "CREATE DATABASE "+name, alter+"CHANGE_TRACKING = ON", alter+"ALLOW_SNAPSHOT_ISOLATION ON")
			t.Cleanup(func() { master.Exec(t, alter+"SINGLE_USER WITH ROLLBACK IMMEDIATE", "DROP DATABASE "+name) })
			return open(t, name)
		},
	}
}

func TestSuite(t *testing.T) { suite(t).Run(t) }

func TestValues(t *testing.T) {
	s := suite(t)
	s.CheckValues(t, s.New(t), []conformance.Value{
		{"bit", "1", "boolean", "true"},
		{"tinyint", "255", "smallint", "255"},
		{"real", "0.1", "float", "0.1"},
		{"decimal(38,10)", "1234567890123456789012345678.0123456789", "decimal(38,10)", "1234567890123456789012345678.0123456789"},
		{"money", "1.5", "decimal(19,4)", "1.5000"},
		{"datetime", "'2024-02-03T04:05:06.007'", "timestamp", "2024-02-03 04:05:06.007"},
		{"datetimeoffset", "'2024-02-03 04:05:06 +02:00'", "timestamptz", "2024-02-03 04:05:06+02:00"},
		{"time", "'04:05:06.1234567'", "varchar", "04:05:06.1234567"},
		{"uniqueidentifier", "'6F9619FF-8B86-D011-B42D-00C04FC964FF'", "varchar", "6f9619ff-8b86-d011-b42d-00c04fc964ff"},
		{"nvarchar(max)", "N'日本'", "varchar", "日本"},
		{"varbinary(9)", "0x00ff", "blob", `\x00ff`},
		{"xml", "'<a/>'", "varchar", "<a/>"},
		{"hierarchyid", "'/1/'", "varchar", "/1/"},
	})
}

func TestFormatOfTheDriversValues(t *testing.T) {
	instant := time.Date(2024, 2, 3, 4, 5, 6, 123456700, time.FixedZone("", 7200))
	for _, c := range []struct {
		kind  string
		value any
		want  string
	}{
		{"real", float64(float32(0.1)), "0.1"},
		{"money", []byte("-1.5000"), "-1.5000"},
		{"timestamp", []byte{0, 1}, `\x0001`},
		{"date", instant, "2024-02-03"},
		{"datetime2", instant, "2024-02-03 04:05:06.1234567"},
		{"datetimeoffset", instant, "2024-02-03 04:05:06.1234567+02:00"},
		{"uniqueidentifier", []byte("\xff\x19\x96\x6f\x86\x8b\x11\xd0\xb4\x2d\x00\xc0\x4f\xc9\x64\xff"), "6f9619ff-8b86-d011-b42d-00c04fc964ff"},
	} {
		column := field{kind: c.kind}.column()
		if got, err := format(nil, &column, c.value); err != nil || string(got) != c.want {
			t.Errorf("%s is formatted %s (%v), want %s", c.kind, got, err, c.want)
		}
	}
}

func TestChangesQueryTakesKeysFromTheChange(t *testing.T) {
	relation := database.Relation{From: "[dbo].[t]", Columns: []database.Column{
		field{name: "i]d", kind: "int"}.column(), field{name: "doc", kind: "xml"}.column(),
	}}
	want := "SELECT c.[i]]d], CAST(t.[doc] AS nvarchar(max)), CASE WHEN t.[i]]d] IS NULL THEN N'D' ELSE c.SYS_CHANGE_OPERATION END, " +
		"c.SYS_CHANGE_VERSION FROM CHANGETABLE(CHANGES [dbo].[t], 7) AS c LEFT OUTER JOIN [dbo].[t] AS t ON t.[i]]d] = c.[i]]d]"
	if got := changesQuery(relation, []string{"i]d"}, 7); got != want {
		t.Errorf("got %s", got)
	}
}
