package deltasource

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"ingest/internal/engine/duck"
	"ingest/internal/engine/sqlb"
	"ingest/internal/testkit"
	"ingest/sources"
	"ingest/sources/internal/conformance"
)

// tools are delta-rs, which writes the tables, and DuckDB, which reads what the source hands over.
type tools struct {
	commands io.Writer
	answers  *bufio.Scanner
	db       *duck.DB
}

func startTools(t *testing.T) *tools {
	python := exec.Command(testkit.Python(t), "testdata/writer.py")
	commands, _ := python.StdinPipe()
	answers, _ := python.StdoutPipe()
	if err := python.Start(); err != nil {
		t.Fatal(err)
	}
	db := duck.New(duck.Config{})
	t.Cleanup(func() {
		commands.Close()
		_ = python.Wait()
		db.Close()
	})
	return &tools{commands, bufio.NewScanner(answers), db}
}

// upstream is a table and a stream that reads it.
type upstream struct {
	*testing.T
	*tools
	config   sources.Config
	options  *Options
	lake     conformance.Lake
	warnings string
}

func (tools *tools) newUpstream(t *testing.T) *upstream {
	u := &upstream{T: t, tools: tools, options: defaultOptions()}
	u.config = sources.Config{URL: "up", Dir: t.TempDir(), Options: u.options, Warn: func(m string) { u.warnings += m }}
	u.lake = conformance.Lake{T: t, Decode: u.rows}
	u.run(fmt.Sprintf("path = %q", u.path("")))
	return u
}

func (u *upstream) path(name string) string { return filepath.Join(u.config.Dir, "up", name) }

func (u *upstream) run(commands ...string) {
	u.Helper()
	for _, command := range commands {
		fmt.Fprintln(u.commands, command)
		if !u.answers.Scan() || u.answers.Text() != "ok" {
			u.Fatalf("%s: %s", command, u.answers.Text())
		}
	}
}

// rows formats each row as its declared columns' values, with | between.
func (u *upstream) rows(file sources.File, _ []byte) ([]string, error) {
	session := u.db.Session()
	defer session.Close()
	values := sqlb.Each(file.Columns, func(column sources.Column) sqlb.SQL {
		value := sqlb.Ident(column.Name)
		for _, constant := range file.Constants {
			if constant.Name == column.Name && constant.Value == nil {
				value = sqlb.F("NULL")
			} else if constant.Name == column.Name {
				value = sqlb.F("CAST($1 AS $2)", sqlb.String(*constant.Value), sqlb.Checked(constant.Type))
			}
		}
		return sqlb.F("coalesce($1, 'NULL')", sqlb.Text(value))
	})
	const joined = "SELECT concat_ws('|', $1) FROM read_parquet($2, hive_partitioning = false)"
	rows, err := session.Rows(u.Context(), sqlb.F(joined, sqlb.List(values...), sqlb.LiteralPath(file.Path)))
	var formatted []string
	for _, row := range slices.Concat(rows...) {
		formatted = append(formatted, row.String)
	}
	return formatted, err
}

// sync runs once, and checks the rows that it loads, in any order, and the words of its error.
func (u *upstream) sync(want string, problem ...string) {
	u.Helper()
	u.lake.Records = nil
	source, err := Connector().Open(u.Context(), u.config)
	if err == nil {
		defer source.Close()
		_, err = u.lake.Sync(u.Context(), source)
	}
	slices.Sort(u.lake.Records)
	got := strings.Join(u.lake.Records, " ")
	isMissing := func(word string) bool { return !strings.Contains(err.Error(), word) }
	if got != want || (err != nil) != (len(problem) > 0) || slices.ContainsFunc(problem, isMissing) {
		u.Fatalf("got %q, %v; want %q, %q", got, err, want, problem)
	}
}

func TestTablesThatDeltaRSWrites(t *testing.T) {
	tools := startTools(t)
	conformance.Run(t, func(t *testing.T) conformance.Fixture {
		u := tools.newUpstream(t)
		u.run(`write({"text": pa.array([], pa.string())})`)
		u.options.MaxFiles = 2
		missing := u.config
		missing.URL = "nowhere"
		return conformance.Fixture{
			Connector: Connector(), Config: u.config, Limit: 2, Decode: u.rows, Unordered: true, Missing: missing, MissingName: "nowhere",
			Produce: func(records []string) {
				list, _ := json.Marshal(records)
				u.run(fmt.Sprintf(`[write({"text": [text]}) for text in %s]`, list))
			},
		}
	})
	for name, check := range map[string]func(*upstream){
		"partitions": partitions, "maintenance": maintenance, "updates": updates, "feed": changeFeed,
		"replaced": replaced, "cleaned up": cleanedUp, "features": features, "INT96": int96Feed, "missing file": missingFile,
	} {
		t.Run(name, func(t *testing.T) { check(tools.newUpstream(t)) })
	}
}

func partitions(u *upstream) {
	u.options.MaxFiles = 1
	u.run(`write({"code": ["007", "a b/c%", None], "id": [1, 2, 3], "day": [datetime.date(2026, 1, 2)] * 3, ` +
		`"at": [datetime.datetime(2026, 1, 2, 3)] * 3}, partition_by=["day", "code"])`)
	u.sync("007|1|2026-01-02|2026-01-02 03:00:00 NULL|3|2026-01-02|2026-01-02 03:00:00 a b/c%|2|2026-01-02|2026-01-02 03:00:00")
}

func maintenance(u *upstream) {
	u.run(`write({"id": [1]})`, `write({"id": [2]})`, `table().delete("id = 1")`)
	u.sync("2")
	u.run(`write({"id": [3]})`, `table().optimize.compact()`, `table().create_checkpoint()`,
		`write({"id": [4], "v": ["new"]}, schema_mode="merge")`)
	u.sync("3 4|new")
}

func updates(u *upstream) {
	u.run(`write({"id": [1, 2]})`)
	u.sync("1 2")
	u.run(`write({"id": [3]})`, `table().delete("id = 1")`, `write({"id": [4]})`)
	u.sync("3", "version 2 (DELETE)", "options.on_change")
	u.sync("", "version 2 (DELETE)")
	u.options.OnChange = skip
	u.sync("4")
	if !strings.Contains(u.warnings, "version 2") {
		u.Errorf("got the warning %q", u.warnings)
	}
}

func changeFeed(u *upstream) {
	u.options.OnChange, u.config.Keys = feed, []string{"id"}
	u.run(`write({"id": [1, 2, 3], "p": [7, 7, 8], "v": ["a", "b", "c"]}, partition_by=["p"], ` +
		`configuration={"delta.enableChangeDataFeed": "true"})`)
	u.sync("1|7|a|snapshot|0 2|7|b|snapshot|0 3|8|c|snapshot|0")
	u.run(`table().update({"v": "'z'"}, predicate="id = 1")`, `table().update({"id": "9"}, predicate="id = 2")`, `table().delete("p = 8")`)
	u.sync("1|7|z|update|1 2|7|b|delete|2 3|8|c|delete|3 9|7|b|update|2")
	u.run(`write({"id": [1], "p": [5], "v": ["o"]}, "overwrite")`, `write({"id": [4], "p": [5], "v": ["n"]})`)
	u.sync("1|5|o|insert|4 4|5|n|insert|5 9|7|b|delete|4")
	u.config.Keys = nil
	u.run(`table().update({"v": "'y'"}, predicate="id = 4")`)
	u.sync("4|5|y|update|6")
}

func int96Feed(u *upstream) {
	u.options.OnChange = feed
	u.run(`at = datetime.datetime(2026, 1, 2, 3); utc = at.replace(tzinfo=datetime.timezone.utc)`,
		`write({"at": [utc], "all": [[utc]], "local": [at]})`,
		`import pyarrow.parquet as pq; file = table().file_uris()[0]; `+
			`pq.write_table(pq.read_table(file), file, use_deprecated_int96_timestamps=True)`)
	u.sync("2026-01-02 03:00:00|['2026-01-02 03:00:00']|2026-01-02 03:00:00|snapshot|0")
	u.run(`table().delete()`)
	u.sync("2026-01-02 03:00:00+00|['2026-01-02 03:00:00+00']|2026-01-02 03:00:00|delete|1")
}

func missingFile(u *upstream) {
	u.run(`write({"id": [1]})`, `import os; os.remove(table().file_uris()[0])`)
	u.sync("", "a data file of its newest version is missing", "restore it")
}

func replaced(u *upstream) {
	u.run(`write({"id": [1]})`)
	u.sync("1")
	os.RemoveAll(u.path(""))
	u.run(`write({"id": [2]})`, `write({"id": [3]})`)
	u.sync("", "replaced", "--reread")
}

func cleanedUp(u *upstream) {
	u.run(`write({"id": [1]})`)
	u.sync("1")
	u.run(`write({"id": [2]})`, `write({"id": [3]})`, `table().create_checkpoint()`)
	os.Remove(u.path("_delta_log/00000000000000000000.json"))
	behind := u.lake.At
	u.sync("2 3")
	os.Remove(u.path("_delta_log/00000000000000000001.json"))
	u.lake.At = behind
	u.sync("", "version 1 was cleaned up", "--reread")
	u.lake.At = sources.Position{}
	u.sync("1 2 3")
}

func features(u *upstream) {
	u.run(`write({"id": [1]}, configuration={"delta.enableDeletionVectors": "true"})`)
	u.sync("1")
	u.commit(1, `{"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, "readerFeatures": ["geospatial"]}}`)
	u.sync("", "geospatial")
}
