package decode

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"ingest/internal/decode/csvtext"
	"ingest/internal/decode/infer"
	"ingest/internal/decode/record"
	"ingest/internal/decode/xlsx"
	"ingest/internal/engine"
	"ingest/internal/engine/schema"
)

// cellRows passes the rows of a grid to a pass.
type cellRows struct {
	csvtext.Table
	pass *pass
	// nodes has each column's profile in the first pass.
	nodes  []*infer.Node
	fields []record.Field
	record record.Value
	// cutLike is the number of the last row whose last value would fit its new column if it went on.
	cutLike int64
}

func newCellRows(p *pass, layout csvtext.Settings, malformed func(string, int64, string) error) *cellRows {
	c := &cellRows{pass: p, record: record.Value{Kind: record.Object}}
	c.Table = csvtext.Table{Settings: layout, Data: c.asRecord, Malformed: malformed, Findings: &p.findings}
	if p.encoder == nil {
		c.Data = c.observe
	}
	return c
}

func (c *cellRows) observe(cells []record.Value) error {
	if len(c.nodes) < len(cells) {
		c.nodes = c.pass.tree.Columns(c.Keys)
	}
	c.pass.rows++
	last := len(cells) - 1
	before := c.nodes[last].Seen
	for i := range cells {
		if cell := &cells[i]; cell.Kind == record.Cell {
			c.nodes[i].Cell(cell.Text)
		} else if cell.Kind != record.Null {
			c.nodes[i].Observe(cell)
		}
	}
	if after := c.nodes[last].Seen; after != before && seemsCut(cells[last].Text, before, after) && (c.Known == nil || !c.Known(c.Keys[last])) {
		c.cutLike = c.pass.rows
	}
	return nil
}

func (c *cellRows) asRecord(cells []record.Value) error {
	for len(c.fields) < len(cells) {
		c.fields = append(c.fields, record.Field{Name: c.Keys[len(c.fields)]})
	}
	for i := range cells {
		value := &c.fields[i].Value
		value.Kind, value.Text, value.Type = cells[i].Kind, cells[i].Text, cells[i].Type
	}
	c.record.Fields = c.fields[:len(cells)]
	return c.pass.record(&c.record)
}

// end leaves out the columns that have neither a name nor a value.
func (c *cellRows) end() error {
	if err := c.End(); err != nil || c.pass.encoder != nil {
		return err
	}
	c.nodes = c.pass.tree.Columns(c.Keys)
	for i, node := range c.nodes {
		if c.Unnamed[i] && c.HasHeader && node.Seen&^infer.Aliased == 0 {
			node.Drop()
		}
	}
	return nil
}

func (b *Batch) layout() csvtext.Settings {
	layout := b.options.layout(b.terms.Rules)
	if len(b.terms.Stored) > 0 {
		layout.Known = b.isKnown
	}
	return layout
}

func (b *Batch) scanCSV(ctx context.Context, in *input) error {
	if in.file.Columns != nil {
		return b.scanDeclaredCSV(ctx, in)
	}
	return b.asUTF8(ctx, in, func() error {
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
				p.odd = rows.Odd || reader.Odd || !isPlain(dialect)
				if p.encoder == nil {
					in.inPlace = in.csvInPlace(engine.Part{Delimiter: in.delimiter, Header: rows.HasHeader, CRLF: reader.CRLF}, rows.nodes)
				}
				return err
			})
		}
		return in.profile(ctx)
	})
}

func isPlain(d csvtext.Dialect) bool {
	return slices.Contains([]string{",", ";", "|", "\t"}, d.Delimiter) && d.Quote == '"' && d.Escape == 0 && !d.Padded
}

func (b *Batch) sniff(in *input) (csvtext.Dialect, csvtext.Settings) {
	stated, layout := b.options.dialect(), b.layout()
	sniffer := csvtext.Sniffer{Stated: stated, QuoteStated: b.options.Quote != "", Usual: ",", Layout: layout}
	if name := extension(in.name); name == ".tsv" || name == ".tab" || b.config.Format == "tsv" {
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
		proof := infer.Proof{Rules: in.context.Rules}
		part.Columns = make([]engine.PartColumn, len(nodes))
		for i, node := range nodes {
			part.Columns[i] = engine.PartColumn{InFile: "column_" + strconv.Itoa(i+1), Type: text}
			if node == nil || node.Seen&^infer.Aliased == 0 && node.Name == "" {
				continue
			}
			f, inTable := t.find(node.Name)
			switch {
			case node.Seen&^infer.Aliased == 0 && (!inTable || f.Type.IsNested()):
			case inTable && proof.Clean(node, f.Type):
				part.Columns[i].Name, part.Columns[i].Type = f.Name, f.Type
			default:
				return part, false
			}
		}
		return part, true
	}
}

// scanDeclaredCSV reads what a source wrote itself, in which every line is a row and nothing is guessed.
func (b *Batch) scanDeclaredCSV(ctx context.Context, in *input) error {
	columns, err := infer.DeclaredColumns(in.file.Columns)
	if err != nil {
		return err
	}
	in.read = func(ctx context.Context, piece *piece, p *pass) error {
		return in.withWindow(ctx, piece, func(w *record.Window) error {
			rows, reader := newDeclaredRows(p, columns), csvtext.NewReader(w, csvtext.Standard)
			err := reader.Read(rows.add)
			// Engines skip blank lines, which in a file of one column are rows.
			p.odd = reader.Odd || len(columns) < 2
			if p.encoder == nil {
				in.inPlace = in.csvInPlace(engine.Part{Delimiter: ',', CRLF: reader.CRLF}, rows.toRead())
			}
			return err
		})
	}
	return in.profile(ctx)
}

type declaredRows struct {
	pass    *pass
	columns schema.Schema
	nodes   []*infer.Node
	filled  []bool
	record  record.Value
}

func newDeclaredRows(p *pass, columns schema.Schema) *declaredRows {
	d := &declaredRows{pass: p, columns: columns, filled: make([]bool, len(columns))}
	d.record = record.Value{Kind: record.Object, Fields: make([]record.Field, len(columns))}
	if p.encoder == nil {
		d.nodes = p.tree.Columns(columns.Names())
		for i, node := range d.nodes {
			node.Declare(&columns[i].Type)
		}
	}
	return d
}

func (d *declaredRows) add(row *csvtext.Row) error {
	if row.Problem == "" && len(row.Cells) != len(d.columns) {
		row.Problem = fmt.Sprintf("it has %d values, but there are %d columns", len(row.Cells), len(d.columns))
	}
	if row.Problem != "" {
		return d.pass.malformedAt("line")(row.Raw, row.Number, row.Problem)
	}
	typer := infer.Typer{Bytes: infer.FromHex}
	if d.pass.encoder != nil {
		for i := range row.Cells {
			d.record.Fields[i] = record.Field{Name: d.columns[i].Name, Value: row.Cells[i]}
			typer.Apply(&d.record.Fields[i].Value, &d.columns[i].Type)
		}
		return d.pass.record(&d.record)
	}
	d.pass.rows++
	for i := range row.Cells {
		switch cell, t := &row.Cells[i], &d.columns[i].Type; {
		case cell.Kind == record.Null:
		case t.Kind < schema.Struct && (t.Kind != schema.Binary || infer.IsBytes(cell.Text)):
			d.nodes[i].Typed(cell.Text, t)
		default:
			value := *cell
			typer.Apply(&value, t)
			d.nodes[i].Observe(&value)
			d.filled[i] = true
		}
	}
	return nil
}

// toRead leaves out nested columns with no value, which would keep the file off the fast path for nothing.
func (d *declaredRows) toRead() []*infer.Node {
	for i := range d.nodes {
		if d.columns[i].Type.IsNested() && !d.filled[i] {
			d.nodes[i] = nil
		}
	}
	return d.nodes
}

func (b *Batch) scanXLSX(ctx context.Context, in *input) error {
	options := xlsx.Options{Sheet: b.options.Sheet, MaxUnpacked: int64(b.options.MaxUnpacked), Scratch: b.Scratch}
	layout := b.layout()
	layout.Sheet = true
	in.read = func(ctx context.Context, _ *piece, p *pass) error {
		return in.withFile(func(file *os.File) error {
			rows := newCellRows(p, layout, p.malformedAt("row"))
			found, err := xlsx.Read(ctx, file, in.size, options, func(number int, cells []record.Value, problem string) error {
				return rows.Add(&csvtext.Row{Number: int64(number), Cells: cells, Problem: problem})
			})
			if err != nil {
				return err
			}
			p.findings.Warnings = append(found.Warnings, p.findings.Warnings...)
			if options.Sheet == "" {
				p.findings.Guess("sheet", found.Sheet)
			}
			return rows.end()
		})
	}
	return in.profile(ctx)
}
