package duck

import (
	"os"
	"path/filepath"
	"testing"

	"ingest/internal/engine"
	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
)

func TestWideDecimalsKeepEveryDigit(t *testing.T) {
	s := open(t)
	columns := schema.Schema{{Name: "a", Type: schema.DecimalOf(38, 0)}, {Name: "b", Type: schema.DecimalOf(38, 2)}}
	const whole, fraction = "-99999999999999999999999999999999999999", "10000000000000000.01"
	for format, content := range map[engine.PartFormat]string{
		engine.CSV: whole + "," + fraction + "\n1.5e3,-9999999999999999.99\n7.0,1e20\n,\n",
		engine.JSONLines: `{"a":` + whole + `,"b":"` + fraction + "\"}\n" + `{"a":1.5e3,"b":"-9999999999999999.99"}` + "\n" +
			`{"a":7.0,"b":1e20}` + "\n{}\n",
	} {
		part := engine.Part{Path: filepath.Join(t.TempDir(), "part"), Format: format, Delimiter: ','}
		for _, f := range columns {
			part.Columns = append(part.Columns, engine.PartColumn{InFile: f.Name, Name: f.Name, Type: f.Type})
		}
		if err := os.WriteFile(part.Path, []byte(content), 0o666); err != nil {
			t.Fatal(err)
		}
		query := sqlb.F("SELECT * FROM ($1) AS r", must(s.Read(t.Context(), []engine.Part{part}, columns)))
		want := whole + "|" + fraction + "|\n1500|-9999999999999999.99|\n7|100000000000000000000.00|\n||\n"
		if got := show(must(s.Rows(t.Context(), query))); got != want {
			t.Errorf("%q is read as\n%s", content, got)
		}
	}
}
