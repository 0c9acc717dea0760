package postgres

import (
	"encoding/json"
	"fmt"
	"net/url"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"ingest/internal/fault"
	"ingest/internal/testkit"
	"ingest/sources/internal/conformance"
)

func suiteOn(server *testkit.DatabaseServer) conformance.DatabaseSuite {
	return conformance.DatabaseSuite{
		Unordered: []string{"uuid", "boolean", "json", "jsonb", "int[]", "int4range", "point", "time"}, Time: "timestamptz", CDC: true,
		New: func(t *testing.T) conformance.Database {
			address, db := server.Database(t)
			return conformance.Database{Connector: Connector(), URL: address, DB: db}
		},
	}
}

// The server's own settings must change no value.
var unusualSettings = []string{
	"timezone=Asia/Kolkata", "datestyle=SQL,DMY", "bytea_output=escape", "extra_float_digits=0", "intervalstyle=iso_8601",
}

func TestSuite(t *testing.T) { suiteOn(testkit.Postgres(t, "timezone=UTC")).Run(t) }

func TestAServerThatFreezes(t *testing.T) { conformance.Frozen(t, suiteOn(testkit.Postgres(t)).New(t)) }

func TestValues(t *testing.T) {
	suite := suiteOn(testkit.Postgres(t, unusualSettings...))
	d := suite.New(t)
	d.Exec(t, "CREATE DOMAIN price AS numeric(8,2)", "CREATE DOMAIN prices AS price[]", "CREATE TYPE mood AS ENUM ('so so')")
	suite.CheckValues(t, d, []conformance.Value{
		{"boolean", "true", "boolean", "t"},
		{"smallint", "-32768", "smallint", "-32768"},
		{"bigint", "9223372036854775807", "bigint", "9223372036854775807"},
		{"oid", "4294967295", "bigint", "4294967295"},
		{"real", "0.12345678", "float", "0.12345678"},
		{"float8", "0.30000000000000004", "double", "0.30000000000000004"},
		{"float8", "'-inf'", "double", "-Infinity"},
		{"numeric(38,10)", "1234567890123456789012345678.0123456789", "decimal(38,10)", "1234567890123456789012345678.0123456789"},
		{"numeric", "-0.050", "decimal(38,3)", "-0.050"},
		{"numeric", "'NaN'", "decimal(38,0)", "NaN"},
		{"numeric(60,1)", "1e40", "varchar", "1" + strings.Repeat("0", 40) + ".0"},
		{"numeric(3,-2)", "12300", "decimal(38,0)", "12300"},
		{"price", "1.5", "decimal(8,2)", "1.50"},
		{"text", `E'a\tb\n"c",\\N é'`, "varchar", "a\tb\n\"c\",\\N é"},
		{"text", `'\N'`, "varchar", `\N`},
		{"text", "''", "varchar", ""},
		{"char(3)", "'a'", "varchar", "a  "},
		{"bytea", `'\x00ff5c'`, "blob", `\x00ff5c`},
		{"date", "'2024-02-03'", "date", "2024-02-03"},
		{"date", "'infinity'", "date", "infinity"},
		{"timestamp", "'2024-02-03 04:05:06.123456'", "timestamp", "2024-02-03 04:05:06.123456"},
		{"timestamptz", "'2024-02-03 04:05:06+02'", "timestamptz", "2024-02-03 02:05:06+00"},
		{"interval", "'1 day 2 hours'", "varchar", "1 day 02:00:00"},
		{"uuid", "'A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11'", "varchar", "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"},
		{"jsonb", `'{"n":12345678901234567890.10}'`, "varchar", `{"n": 12345678901234567890.10}`},
		{"mood", "'so so'", "varchar", "so so"},
		{"int[]", "'{1,NULL}'", "integer[]", "[1,null]"},
		{"int[]", "'{}'", "integer[]", "[]"},
		{"int[][]", "'{{1},{2}}'", "integer[][]", "[[1],[2]]"},
		{"int[]", "'[0:0]={1}'", "integer[]", "[0:0]={1}"},
		{"bool[]", "'{t,f}'", "boolean[]", "[true,false]"},
		{"float8[]", "'{NaN,1e100}'", "double[]", `["NaN",1e+100]`},
		{"text[]", `ARRAY['NULL', '', 'a"\', E'{\n}', NULL]`, "varchar[]", `["NULL","","a\"\\","{\u000a}",null]`},
		{"bytea[]", `ARRAY['\x01'::bytea]`, "blob[]", `["\\x01"]`},
		{"prices", "'{1.5}'", "decimal(8,2)[]", "[1.50]"},
		{"numeric[]", "'{1.50}'", "varchar[]", `["1.50"]`},
		{"box[]", "ARRAY[box '(1,1),(0,0)']", "varchar", "{(1,1),(0,0)}"},
	})
}

func TestArrayOfAnyText(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		items := rapid.SliceOf(rapid.StringOf(rapid.RuneFrom([]rune("a\\\"{},\n é")))).Draw(t, "items")
		var quoted []string
		for _, item := range items {
			quoted = append(quoted, `"`+strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(item)+`"`)
		}
		var got []string
		err := json.Unmarshal(appendArray(nil, []byte("{"+strings.Join(quoted, ",")+"}"), textItems), &got)
		if err != nil || fmt.Sprintf("%q", got) != fmt.Sprintf("%q", items) {
			t.Fatalf("got %q, %v", got, err)
		}
	})
}

func TestRefusals(t *testing.T) {
	d := suiteOn(testkit.Postgres(t, "wal_level=replica")).New(t)
	d.Exec(t, `CREATE TABLE "Orders" (id int PRIMARY KEY)`, "CREATE SEQUENCE counter", `CREATE ROLE reader LOGIN PASSWORD 'p@ss/w#rd%'`)
	d.Stream(t, `{"table": "Orders"}`, "id").Fails("ALTER SYSTEM SET wal_level = logical;")
	d.Stream(t, `{"table": "order"}`).Fails(`did you mean "Orders"`)
	d.Stream(t, `{"query": "SELECT nextval('counter')"}`).Fails("read-only")

	d.URL = strings.Replace(d.URL, "postgres:"+testkit.DatabasePassword, "reader:p@ss/w#rd%", 1)
	d.Stream(t, `{"table": "Orders"}`).Fails(`GRANT SELECT ON "Orders" TO "reader";`)
	d.Stream(t, `{"table": "Orders"}`, "id").Fails(`ALTER ROLE "reader" WITH REPLICATION;`)

	wrong := d.Stream(t, `{"table": "Orders", "password": "wrong-word"}`)
	if message := wrong.Fails("password authentication failed"); strings.Contains(message, "wrong-word") {
		t.Error(message)
	}
	wrong.Config.URL += "&connect_timeout=soon"
	if message := wrong.Fails("URL is not valid"); strings.Contains(message, "wrong-word") {
		t.Error(message)
	}
}

func TestUnreachable(t *testing.T) {
	var stream conformance.Database
	t.Run("a server that then stops", func(t *testing.T) { stream = suiteOn(testkit.Postgres(t)).New(t) })
	if stream.URL == "" {
		t.Skip()
	}
	address, _ := url.Parse(stream.URL)
	_, err := stream.Stream(t, `{"table": "t"}`).Try()
	if !fault.IsTransient(err) || !strings.Contains(err.Error(), address.Host) || strings.Contains(err.Error(), testkit.DatabasePassword) {
		t.Errorf("got %v, want a transient error that names the server", err)
	}
}
