package decode

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"

	"ingest/internal/decode/avro"
	"ingest/internal/decode/unpack"
)

const (
	formatCSV      = "csv"
	formatJSON     = "json"
	formatParquet  = "parquet"
	formatAvro     = "avro"
	formatXLSX     = "xlsx"
	formatXML      = "xml"
	formatText     = "text"
	formatDebezium = "debezium"
)

// formats makes the first pass over an input, and sets it up for the second.
var formats = map[string]func(*Batch, context.Context, *input) error{
	formatCSV: (*Batch).scanCSV, formatJSON: (*Batch).scanJSON, formatDebezium: (*Batch).scanJSON, formatText: (*Batch).scanText,
	formatParquet: (*Batch).scanParquet, formatAvro: (*Batch).scanAvro, formatXLSX: (*Batch).scanXLSX, formatXML: (*Batch).scanXML,
}

var extensions = map[string]string{
	".csv": formatCSV, ".tsv": formatCSV, ".tab": formatCSV, ".psv": formatCSV,
	".json": formatJSON, ".jsonl": formatJSON, ".ndjson": formatJSON, ".geojson": formatJSON,
	".parquet": formatParquet, ".pq": formatParquet, ".avro": formatAvro, ".xlsx": formatXLSX, ".xlsm": formatXLSX, ".xls": formatXLSX,
	".xml": formatXML, ".txt": formatText, ".text": formatText, ".log": formatText,
}

func extension(name string) string { return strings.ToLower(path.Ext(name)) }

// FormatOf returns the format that a file's name stands for, or "".
func FormatOf(name string) string { return extensions[extension(unpack.InnerName(name))] }

// stated returns the format that the source or the row gives. Extensions such as tsv may stand for it.
func (b *Batch) stated(f *file) string {
	format := cmp.Or(f.Format, b.config.Format)
	return cmp.Or(extensions["."+format], format)
}

// binaryFormat knows the formats that start with a signature.
func binaryFormat(head string) string {
	switch {
	case strings.HasPrefix(head, "PAR1") && len(head) > 4 && head[4] < ' ' && !strings.ContainsAny(head[4:5], "\t\r\n"):
		return formatParquet
	case strings.HasPrefix(head, avro.Magic):
		return formatAvro
	case strings.HasPrefix(head, "PK\x03\x04"):
		return formatXLSX // any other zip file has been unpacked
	}
	return ""
}

var (
	startsJSON = regexp.MustCompile(`^\s*(?:\[\s*)?\{\s*"[^"]*"\s*:`)
	startsHTML = regexp.MustCompile(`(?i)^\s*<(?:!doctype html|html[\s>])`)
)

// otherText names text that would pass for a header and rows, such as the error page that a failed download saves.
func otherText(head string) string {
	switch {
	case startsJSON.MatchString(head):
		return "JSON"
	case startsHTML.MatchString(head):
		return "a web page"
	case strings.HasPrefix(head, "<?xml"):
		return "XML"
	}
	return ""
}

func (b *Batch) formatOf(in *input) (string, error) {
	format, signed := b.stated(in.file), binaryFormat(in.head)
	switch {
	case in.file.Columns != nil:
	case format == "":
		start := strings.TrimLeft(in.head, "\ufeff \t\r\n") + " "
		format = cmp.Or(signed, FormatOf(in.name), map[byte]string{'{': formatJSON, '[': formatJSON, '<': formatXML}[start[0]])
	case signed != "" && signed != format:
		return "", fmt.Errorf("it is %s, but the stream's format is %s; move it away, or narrow the source with a pattern such as *.%[2]s", signed, format)
	}
	if format == "" {
		return "", fmt.Errorf("its name does not tell its format; set `format` to csv, json, parquet, avro, xlsx, xml or text")
	}
	if formats[format] == nil {
		return "", fmt.Errorf("files cannot be read with the format %q", format)
	}
	return format, nil
}

// wanted leaves out what else an archive holds, such as a README, if it has members that are plainly the data.
func (b *Batch) wanted(f *file, members []unpack.Member) []unpack.Member {
	stated := strings.Replace(b.stated(f), formatDebezium, formatJSON, 1)
	isData := func(m unpack.Member) bool {
		format := FormatOf(m.Name)
		return format != "" && (format == stated || stated == "" && format != formatText)
	}
	if len(members) < 2 || !slices.ContainsFunc(members, isData) {
		return members
	}
	return slices.DeleteFunc(members, func(m unpack.Member) bool {
		if !isData(m) {
			f.warnings = append(f.warnings, m.Name+" was not read: its name is not that of the stream's format")
		}
		return !isData(m)
	})
}

func (b *Batch) scanAvro(ctx context.Context, in *input) error {
	in.read = func(ctx context.Context, _ *piece, p *pass) error {
		return in.withFile(func(file *os.File) error {
			return avro.Read(ctx, io.LimitReader(file, in.size), in.size, int64(b.options.MaxUnpacked), p)
		})
	}
	return in.profile(ctx)
}
