package xlsx

import (
	"archive/zip"
	"bytes"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/xuri/excelize/v2"

	"ingest/internal/decode/record"
	"ingest/internal/testkit"
)

func must(t testing.TB, errs ...error) {
	t.Helper()
	for _, err := range errs {
		if err != nil {
			t.Fatal(err)
		}
	}
}

func saved(t testing.TB, book *excelize.File) []byte {
	data, err := book.WriteToBuffer()
	must(t, err)
	return data.Bytes()
}

func read(t testing.TB, data []byte, sheet string) (string, Found, error) {
	var rows []string
	options := Options{Sheet: sheet, MaxUnpacked: 1 << 22, Scratch: func() (string, error) { return t.TempDir(), nil }}
	file := bytes.NewReader(data)
	found, err := Read(t.Context(), file, file.Size(), options, func(number int, cells []record.Value, problem string) error {
		rows = append(rows, fmt.Sprint(number, testkit.FormatValue(record.Value{Kind: record.Array, Items: cells}), problem))
		return nil
	})
	return strings.Join(rows, " "), found, err
}

// handmade is a workbook with only what it must have.
func handmade(rows, texts string) []byte {
	var data bytes.Buffer
	archive := zip.NewWriter(&data)
	for name, content := range map[string]string{
		"xl/workbook.xml":            `<x:workbook><x:sheets><x:sheet name="S" r:id="a"/></x:sheets></x:workbook>`,
		"xl/_rels/workbook.xml.rels": `<Relationships><Relationship Id="a" Target="/xl/Sheet.xml"/></Relationships>`,
		"xl/sheet.xml":               `<worksheet><sheetData>` + rows + `</sheetData></worksheet>`,
		"xl/sharedStrings.xml":       `<sst>` + texts + `</sst>`,
	} {
		part, _ := archive.Create(name)
		fmt.Fprint(part, content)
	}
	archive.Close()
	return data.Bytes()
}

func TestFormatsGiveNumbersTheirMeaning(t *testing.T) {
	for _, c := range []struct {
		value    any
		format   any
		date1904 bool
		want     string
	}{
		{value: 46023, format: 14, want: "2026-01-01::date"},
		{value: 44561, format: 14, date1904: true, want: "2026-01-01::date"},
		{value: 59, format: "[$-407]d\\. mmmm yyyy;@", want: "1900-02-28::date"},
		{value: 60, format: 14, want: "60"},
		{value: 61, format: "mmm", want: "1900-03-01::date"},
		{value: 3e6, format: 14, want: "3000000"},
		{value: 46023, format: 22, want: "2026-01-01T00:00:00::timestamptz"},
		{value: 46023.5, format: 14, want: "2026-01-01T12:00:00::timestamptz"},
		{value: time.Date(2026, 3, 4, 23, 59, 59, 0, time.UTC), format: "yyyy-mm-dd hh:mm:ss.000", want: "2026-03-04T23:59:59::timestamptz"},
		{value: 0.385416666666667, format: "h:mm AM/PM", want: `"09:15:00"`},
		{value: 1.5625, format: "[h]:mm", want: `"37:30:00"`},
		{value: 1234, format: "00000", want: `"01234"`},
		{value: 12345678, format: `000\-00\-0000`, want: `"012-34-5678"`},
		{value: 1.5, format: "000", want: "1.5"},
		{value: 1234.567, format: `[Red]#,##0.0 "days";[$USD]0`, want: "1234.567"},
		{value: 5, format: "0 days", want: "5"},
		{value: 5, format: "General", want: "5"},
		{value: 0.125, format: "0.00E+00", want: "0.125"},
		{value: 0.125, format: 10, want: "0.125"},
		{value: true, format: 0, want: "true"},
		{value: " 007\r\n", format: 49, want: "< 007\r\n>"},
	} {
		book := excelize.NewFile()
		var style excelize.Style
		if code, custom := c.format.(string); custom {
			style.CustomNumFmt = &code
		} else {
			style.NumFmt = c.format.(int)
		}
		id, err := book.NewStyle(&style)
		must(t, err, book.SetWorkbookProps(&excelize.WorkbookPropsOptions{Date1904: &c.date1904}),
			book.SetCellValue("Sheet1", "A1", c.value), book.SetCellStyle("Sheet1", "A1", "A1", id))
		if got, _, err := read(t, saved(t, book), ""); err != nil || got != "1["+c.want+"]" {
			t.Errorf("%v as %v: got %s, %v; want %s", c.value, c.format, got, err, c.want)
		}
	}
}

func TestStoredCells(t *testing.T) {
	defer func(usual int) { textsInMemory = usual }(textsInMemory)
	textsInMemory = 3
	texts := `<si><r><t>a</t></r><r><t>b_x000D__x005F_x0041_</t></r><rPh><t>no</t></rPh></si><si><t/></si><si><t>z</t></si>`
	for _, c := range []struct{ cells, want, warning string }{
		{
			cells: `<c><v>1.1000000000000001</v></c><c><v>0.30000000000000004</v></c><c><v>3.141592653589793</v></c>`,
			want:  "1.1 0.3 3.141592653589793",
		},
		{
			cells: `<c><v>12345678901234567890</v></c><c><v>1.2E+16</v></c><c><v>5.0000000000000001E-4</v></c><c><v>2.0</v></c>`,
			want:  "12345678901234567890 12000000000000000 0.0005 2",
		},
		{cells: `<c t="s"><v>0</v></c><c t="s"><v>1</v></c><c r="D1" t="s"><v>2</v></c><c s="1"/>`, want: "<ab\r_x0041_> null null <z>"},
		{cells: `<c t="inlineStr"><is><t>i</t></is></c><c t="d"><v>2026-01-02T00:00:00</v></c>`, want: "<i> 2026-01-02::date"},
		{cells: `<c t="str"><f>""</f><v></v></c><c><f>1+1</f><v>2</v></c>`, want: "null 2"},
		{cells: `<c t="e"><v>#DIV/0!</v></c>`, want: "<#DIV/0!>", warning: "cell A1 has an error"},
	} {
		got, found, err := read(t, handmade("<row>"+c.cells+"</row>", texts), "")
		warned := strings.Join(found.Warnings, "")
		if err != nil || got != "1["+c.want+"]" || !strings.Contains(warned, c.warning) || c.warning == "" && warned != "" {
			t.Errorf("%s: got %q, %q, %v; want %q", c.cells, got, warned, err, c.want)
		}
	}
}

func TestAFormulaWithNoValueSpoilsItsRow(t *testing.T) {
	got, _, err := read(t, handmade(`<row><c><f>1+1</f><v/></c><c><v>1</v></c></row><row><c><v>2</v></c></row>`, ""), "")
	if err != nil || !strings.HasPrefix(got, "1[null 1]the formula in A1 was never") || !strings.HasSuffix(got, " 2[2]") {
		t.Errorf("got %s, %v", got, err)
	}
}

func TestMergedCellsFillDownOnly(t *testing.T) {
	book := excelize.NewFile()
	for place, value := range map[string]any{"A1": "title", "A3": "eu", "B3": 1, "B4": 2, "B5": 3} {
		must(t, book.SetCellValue("Sheet1", place, value))
	}
	must(t, book.MergeCell("Sheet1", "A1", "B2"), book.MergeCell("Sheet1", "A3", "A4"))
	if got, _, err := read(t, saved(t, book), ""); err != nil || got != "1[<title>] 3[<eu> 1] 4[<eu> 2] 5[null 3]" {
		t.Errorf("got %s, %v", got, err)
	}
}

func TestChoiceOfSheet(t *testing.T) {
	book := excelize.NewFile()
	for _, name := range []string{"Hidden", "Read me", "Data", "2"} {
		_, err := book.NewSheet(name)
		must(t, err, book.SetCellValue(name, "A1", name))
	}
	must(t, book.SetSheetVisible("Hidden", false))
	if _, _, err := read(t, saved(t, book), ""); err == nil || !strings.Contains(err.Error(), `["Data" "2"]; set options.sheet`) {
		t.Errorf("two sheets of data: got %v", err)
	}
	must(t, book.SetSheetVisible("2", false))
	data := saved(t, book)
	for sheet, want := range map[string]string{"": "1[<Data>]", "hidden": "1[<Hidden>]", "4": "1[<Data>]", "2": "1[<2>]", "1": ""} {
		if got, found, err := read(t, data, sheet); err != nil || got != want || (len(found.Warnings) > 0) != (sheet == "") {
			t.Errorf("sheet %q: got %s, %+v, %v", sheet, got, found, err)
		}
	}
	if _, _, err := read(t, data, "Dta"); err == nil || !strings.Contains(err.Error(), `did you mean "Data"`) {
		t.Errorf("got %v", err)
	}
}

func TestRefusals(t *testing.T) {
	whole := handmade(`<row><c><v>1</v></c></row>`, "")
	for want, data := range map[string][]byte{
		"truncated":         whole[:len(whole)-10],
		"old .xls":          []byte(compoundMagic + "rest"),
		"cell B1":           handmade(`<row><c/><c t="s"><v>0</v></c></row>`, ""),
		"no cell's name":    handmade(`<row><c r="ZZZZZZ1"><v>0</v></c></row>`, ""),
		"tags do not match": handmade(`<row><c>`, ""),
		"unpacks to more": handmade(strings.Repeat(`<row><c t="s"><v>0</v></c></row>`, 50),
			"<si><t>"+strings.Repeat("x", 1<<17)+"</t></si>"),
		"options.max_unpacked": handmade(strings.Repeat("<row/>", 1<<20), ""),
	} {
		if _, _, err := read(t, data, ""); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func FuzzSheet(f *testing.F) {
	f.Add(`<row r="2"><c r="B2" t="s"><v>0</v></c><c><f>1</f><v>-1.5e3</v></c></row><mergeCell ref="B2:B3"/>`, `<si><t>_x0041_</t></si>`)
	f.Fuzz(func(t *testing.T, rows, texts string) {
		if got, _, _ := read(t, handmade(rows, texts), ""); strings.Contains(got, "null]") && !strings.Contains(rows+texts, "null") {
			t.Fatalf("a row ends in an empty cell: %s", got)
		}
	})
}

func FuzzNumber(f *testing.F) {
	f.Add("46023.5", "[$-409]yyyy-mm-dd h:mm", false)
	f.Add("-12", `00\-0`, true)
	f.Fuzz(func(t *testing.T, stored, code string, date1904 bool) {
		if value := parseFormat(code).numberValue(stored, date1904); value.Kind == record.Number && !json.Valid([]byte(value.Text)) {
			t.Fatalf("%q gave the number %q", stored, value.Text)
		}
	})
}
