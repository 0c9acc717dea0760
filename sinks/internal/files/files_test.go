package files

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"ingest/internal/connector/delivery"
	"ingest/sinks"
	"ingest/sinks/internal/conformance"
)

// contents returns a folder's files in name order. The folder must hold nothing else.
func contents(t *testing.T, dir, extension string) (files [][]byte) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		content, err := os.ReadFile(filepath.Join(dir, entry.Name()))
		if err != nil || filepath.Ext(entry.Name()) != "."+extension {
			t.Fatalf("the folder has %s: %v", entry.Name(), err)
		}
		files = append(files, content)
	}
	return files
}

// A CSV value and what ends it. The standard library's reader cannot tell NULL from "", and drops a quoted CR.
var csvValue = regexp.MustCompile(`("(?:[^"]|"")*"|[^,\n]*)([,\n])`)

func fromCSV(text []byte) (records []conformance.Record) {
	var names, values []string
	for _, match := range csvValue.FindAllStringSubmatch(string(text), -1) {
		values = append(values, match[1])
		if match[2] == "," {
			continue
		}
		record := conformance.Record{Values: map[string]string{}}
		for i, value := range values {
			if strings.HasPrefix(value, `"`) {
				values[i] = strings.ReplaceAll(value[1:len(value)-1], `""`, `"`)
			}
			if names != nil && value != "" {
				record.Values[names[i]] = values[i]
			}
		}
		record.Deleted = record.Values[delivery.ChangeType] == "delete"
		if names == nil {
			names = values
		} else {
			records = append(records, record)
		}
		values = nil
	}
	return records
}

func fixture(t *testing.T, format string) conformance.Fixture {
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "file"), nil, 0o600); err != nil {
		t.Fatal(err)
	}
	config := sinks.Config{URL: "out[1]", Dir: dir, Format: format, Options: Connector().Options()}
	return conformance.Fixture{
		Connector: Connector(), Config: config, Unusable: sinks.Config{URL: "file/out", Options: config.Options},
		Read: func() (records []conformance.Record) {
			for _, content := range contents(t, filepath.Join(dir, config.URL), format) {
				if format == "csv" {
					records = append(records, fromCSV(content)...)
				} else {
					records = append(records, conformance.FromJSONLines(t, content)...)
				}
			}
			return records
		},
	}
}

func TestText(t *testing.T) {
	for _, format := range []string{"csv", "json"} {
		t.Run(format, func(t *testing.T) {
			conformance.Run(t, func(t *testing.T) conformance.Fixture { return fixture(t, format) })
		})
	}
}

func TestParquet(t *testing.T) {
	python := conformance.StartPython(t)
	conformance.Run(t, func(t *testing.T) conformance.Fixture {
		f := fixture(t, "")
		dir := filepath.Join(f.Config.Dir, f.Config.URL)
		f.Read = func() []conformance.Record {
			contents(t, dir, "parquet")
			return python.Read(t, "parquet(glob.escape(path))", dir)
		}
		return f
	})
}

func TestCSVOptions(t *testing.T) {
	trial := conformance.NewTrial(t, fixture(t, ""))
	trial.Config.URL, trial.Config.Options = "out.csv", &options{Delimiter: "tab", EscapeFormulas: true}
	trial.Deliver(trial.Batch(`SELECT '=1+1' AS a, -1 AS b, 'x,y' AS c, E'x\ty' AS d`))
	if got := string(contents(t, filepath.Join(trial.Config.Dir, "out.csv"), "csv")[0]); got != "'=1+1\t-1\tx,y\t\"x\ty\"\n" {
		t.Errorf("got %q", got)
	}
	trial.Config.URL = "lake/silver/x"
	trial.Refuses(trial.Batch("SELECT 1 AS id"), "outside the lake")
	trial.Config.Format = "xlsx"
	trial.Refuses(trial.Batch("SELECT 1 AS id"), "parquet, csv, json or delta")
}
