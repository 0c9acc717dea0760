package main

import (
	"archive/zip"
	"bytes"
	"errors"
	"math/big"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/hamba/avro/v2/ocf"
	"github.com/rogpeppe/go-internal/testscript"
	"github.com/xuri/excelize/v2"

	"ingest/internal/testkit"
)

// TestFormats runs the scripts that need files which other libraries write.
func TestFormats(t *testing.T) {
	python := testkit.Python(t)
	testscript.Run(t, testscript.Params{Dir: "testdata/formats", RequireExplicitExec: true, Setup: func(env *testscript.Env) error {
		env.Setenv("PYTHON", python)
		return errors.Join(writeWorkbook(env.WorkDir), writeAvro(env.WorkDir))
	}})
}

func writeWorkbook(dir string) error {
	const sheet, dateFormat = "Sheet1", 14
	book := excelize.NewFile()
	padded, paddedErr := book.NewStyle(&excelize.Style{CustomNumFmt: new("00000")})
	dated, datedErr := book.NewStyle(&excelize.Style{NumFmt: dateFormat})
	_, sheetErr := book.NewSheet("Notes")
	return errors.Join(paddedErr, datedErr, sheetErr,
		book.SetCellValue(sheet, "B1", "Orders in March"),
		book.SetSheetRow(sheet, "B3", &[]any{"id", "zip", "amount", "day", "seen", "paid"}),
		book.SetSheetRow(sheet, "B4", &[]any{1, 1234, 1.234, 46085, time.Date(2026, 3, 4, 10, 30, 0, 0, time.UTC), true}),
		book.SetSheetRow(sheet, "B6", &[]any{2, 99999, 0.30000000000000004, 46086, nil, false}),
		book.SetSheetRow(sheet, "B7", &[]any{"Total", nil, 1.534}),
		book.SetCellStyle(sheet, "C4", "C6", padded), book.SetCellStyle(sheet, "E4", "E6", dated),
		book.SetSheetCol("Notes", "A1", &[]any{"note", "hello"}),
		book.SaveAs(filepath.Join(dir, "book.xlsx")))
}

func writeAvro(dir string) error {
	var rows, packed bytes.Buffer
	encoder, err := ocf.NewEncoder(`{"type": "record", "name": "r", "fields": [
		{"name": "id", "type": "int"}, {"name": "code", "type": "string"}, {"name": "never", "type": ["null", "double"]},
		{"name": "price", "type": {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}},
		{"name": "attributes", "type": {"type": "map", "values": "string"}}, {"name": "lines", "type": {"type": "array", "items": "long"}}]}`,
		&rows, ocf.WithCodec(ocf.Snappy))
	if err != nil {
		return err
	}
	row := map[string]any{
		"id": 1, "code": "007", "never": nil, "price": big.NewRat(25, 2), "attributes": map[string]string{"k": "v"}, "lines": []int64{1, 2},
	}
	err = errors.Join(encoder.Encode(row), encoder.Close())
	archive := zip.NewWriter(&packed)
	for _, name := range []string{"a.avro", "x/b.avro", "__MACOSX/._a.avro"} {
		member, createErr := archive.Create(name)
		if createErr != nil {
			return createErr
		}
		_, writeErr := member.Write(rows.Bytes())
		err = errors.Join(err, writeErr)
	}
	return errors.Join(err, archive.Close(),
		os.WriteFile(filepath.Join(dir, "rows.avro"), rows.Bytes(), 0o644), os.WriteFile(filepath.Join(dir, "packed.zip"), packed.Bytes(), 0o644))
}
