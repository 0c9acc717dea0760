package decode

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"ingest/internal/decode/csvtext"
	"ingest/internal/decode/infer"
	"ingest/internal/decode/record"
	"ingest/internal/engine"
)

var _ = register(format{
	name:           "csv",
	extensions:     []string{".csv", ".tsv", ".tab", ".psv"},
	scanFile:       (*Batch).scanCSV,
	readMessage:    (*messageReader).csv,
	isText:         true,
	quotesLines:    true,
	needsLastBreak: true,
})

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

func (b *Batch) scanCSV(ctx context.Context, in *input) error {
	if in.file.Columns != nil {
		return b.scanDeclaredCSV(ctx, in)
	}
	if other := otherText(in.head); other != "" && b.options.Delimiter == "" {
		return fmt.Errorf("it is %s, not CSV; move it away, or narrow the source with a pattern such as *.csv; "+
			"if it is CSV all the same, set options.delimiter", other)
	}
	dialect, layout := b.sniff(in)
	in.read = func(ctx context.Context, piece *piece, p *pass) error {
		return in.withWindow(ctx, piece, func(w *record.Window) error {
			rows, reader := newCellRows(p, layout, p.malformedAt("line")), csvtext.NewReader(w, dialect)
			if err := b.readRows(in, reader, rows.Add); err != nil {
				return err
			}
			err := rows.end()
			if err == nil && rows.cutLike > 0 && rows.cutLike == p.rows && in.lacksLastBreak() {
				return record.ErrUnended
			}
			p.needsRewrite = rows.NeedsRewrite || reader.NeedsRewrite || !isPlain(dialect)
			if p.encoder == nil {
				in.inPlace = in.csvInPlace(engine.Part{Delimiter: in.delimiter, Header: rows.HasHeader, CRLF: reader.CRLF}, rows.nodes)
			}
			return err
		})
	}
	return in.profile(ctx)
}

func isPlain(d csvtext.Dialect) bool {
	return slices.Contains([]string{",", ";", "|", "\t"}, d.Delimiter) && d.Quote == '"' && d.Escape == 0 && !d.Padded
}

var tabbed = []string{".tsv", ".tab"}

func (b *Batch) sniff(in *input) (csvtext.Dialect, csvtext.Settings) {
	stated, layout := b.options.dialect(), b.layout()
	sniffer := csvtext.Sniffer{Stated: stated, QuoteStated: b.options.Quote != "", Usual: ",", Layout: layout}
	if slices.Contains(tabbed, extension(in.name)) || slices.Contains(tabbed, "."+b.config.Format) {
		sniffer.Usual = "\t"
	}
	d, hintLines := sniffer.Sniff(in.head, in.isAll())
	d.Wary = !sniffer.QuoteStated
	layout.Skip = max(layout.Skip, hintLines)
	if d.Delimiter != "" {
		in.delimiter = d.Delimiter[0]
	}
	if stated.Delimiter == "" && d.Delimiter != "" {
		in.findings.Guess("delimiter", strings.Replace(d.Delimiter, "\t", "tab", 1))
	}
	if d.Quote != stated.Quote {
		in.findings.Guess("quote", string(d.Quote))
	}
	if d.Escape != stated.Escape {
		in.findings.Guess("escape", string(d.Escape))
	}
	return d, layout
}

// csvInPlace takes a node for each of the file's columns, or nil for one that has no value and is not to be read.
func (in *input) csvInPlace(part engine.Part, nodes []*infer.Node) func(*table) (engine.Part, bool) {
	part.Format, part.LongestLine = engine.CSV, record.LongestCleanLine
	return func(t *table) (engine.Part, bool) {
		proof := infer.Proof{Locale: in.context.Locale}
		part.Columns = make([]engine.PartColumn, len(nodes))
		for i, node := range nodes {
			part.Columns[i] = engine.PartColumn{InFile: "column_" + strconv.Itoa(i+1), Type: text}
			if node == nil || node.Seen&^infer.Aliased == 0 && node.Name == "" {
				continue
			}
			f, inTable := t.find(node.Name)
			if node.Seen&^infer.Aliased == 0 && (!inTable || f.Type.IsNested()) {
				continue
			}
			spelling, isClean := proof.Spelled(node, f.Type)
			if !inTable || !isClean {
				return part, false
			}
			part.Columns[i].Name, part.Columns[i].Type, part.Columns[i].Spelling = f.Name, f.Type, spelling
		}
		return part, true
	}
}

// csv takes rows whose names are options.column_names, or a header in each message if options.header is set.
func (r *messageReader) csv(p *pass, _, body string) error {
	options := r.batch.options
	dialect, keys := options.dialect(), options.ColumnNames
	dialect.Delimiter = cmp.Or(dialect.Delimiter, ",")
	isHeader := options.Header != nil && *options.Header
	return csvtext.NewReader(record.WindowOf(body+"\n"), dialect).Read(func(row *csvtext.Row) error {
		switch {
		case row.Problem != "":
			return p.Malformed(row.Raw, row.Problem)
		case row.IsBlank():
			return nil
		case isHeader:
			for _, cell := range row.Clone().Cells {
				if len(options.ColumnNames) == 0 {
					keys = append(keys, cell.Text)
				}
			}
			isHeader = false
			return nil
		case keys != nil && len(row.Cells) != len(keys):
			return p.Malformed(row.Raw, fmt.Sprintf("it has %d values, but there are %d columns", len(row.Cells), len(keys)))
		}
		fields := make([]record.Field, len(row.Cells))
		for i, cell := range row.Cells {
			fields[i] = (record.Field{Name: "column_" + strconv.Itoa(i+1), Value: cell})
			if keys != nil {
				fields[i].Name = keys[i]
			}
		}
		return p.Record(record.Value{Kind: record.Object, Fields: fields})
	})
}
