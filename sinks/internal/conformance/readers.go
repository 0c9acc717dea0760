package conformance

import (
	"bufio"
	"bytes"
	"database/sql"
	_ "embed"
	"encoding/json"
	"io"
	"os"
	"os/exec"
	"testing"

	"ingest/internal/connector/delivery"
	"ingest/internal/testkit"
)

// FromJSON reads an object, which is a delete if its _change_type says so.
func FromJSON(t testing.TB, object []byte) Record {
	t.Helper()
	var members map[string]json.RawMessage
	if err := json.Unmarshal(object, &members); err != nil {
		t.Fatalf("%s: %v", object, err)
	}
	record := Record{Values: map[string]string{}}
	for name, raw := range members {
		if text := string(raw); text != "null" {
			_ = json.Unmarshal(raw, &text) // only a string changes
			record.Values[name] = text
		}
	}
	record.Deleted = record.Values[delivery.ChangeType] == "delete"
	return record
}

// FromJSONLines reads one object a line.
func FromJSONLines(t testing.TB, text []byte) (records []Record) {
	t.Helper()
	for line := range bytes.Lines(text) {
		records = append(records, FromJSON(t, line))
	}
	return records
}

// FromSQL reads a query's rows.
func FromSQL(t testing.TB, db *sql.DB, query string) (records []Record) {
	t.Helper()
	must := func(err error) {
		if err != nil {
			t.Fatal(err)
		}
	}
	rows, err := db.Query(query)
	must(err)
	defer rows.Close()
	names, err := rows.Columns()
	must(err)
	values, targets := make([]sql.NullString, len(names)), make([]any, len(names))
	for i := range values {
		targets[i] = &values[i]
	}
	for rows.Next() {
		must(rows.Scan(targets...))
		record := Record{Values: map[string]string{}}
		for i, value := range values {
			if value.Valid {
				record.Values[names[i]] = value.String
			}
		}
		records = append(records, record)
	}
	must(rows.Err())
	return records
}

//go:embed read.py
var readScript string

// Python reads with pyarrow and delta-rs. It starts slowly, so let subtests share one.
type Python struct {
	requests io.Writer
	answers  *bufio.Reader
}

// StartPython runs one until the test ends.
func StartPython(t testing.TB) *Python {
	t.Helper()
	command := exec.Command(testkit.Python(t), "-c", readScript)
	command.Stderr = os.Stderr
	requests, _ := command.StdinPipe()
	answers, _ := command.StdoutPipe()
	if err := command.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = requests.Close(), command.Wait() })
	return &Python{requests, bufio.NewReader(answers)}
}

// Read evaluates an expression of read.py, such as delta(path), in which path is given.
func (p *Python) Read(t testing.TB, expression, path string) (records []Record) {
	t.Helper()
	var rows []json.RawMessage
	err := json.NewEncoder(p.requests).Encode([]string{expression, path})
	answer, _ := p.answers.ReadBytes('\n')
	if err != nil || json.Unmarshal(answer, &rows) != nil {
		t.Fatalf("%s: %v %s", expression, err, answer)
	}
	for _, row := range rows {
		records = append(records, FromJSON(t, row))
	}
	return records
}
