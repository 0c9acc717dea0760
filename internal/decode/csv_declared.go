package decode

import (
	"context"
	"fmt"

	"ingest/internal/decode/csvtext"
	"ingest/internal/decode/infer"
	"ingest/internal/decode/record"
	"ingest/internal/engine"
	"ingest/internal/engine/schema"
)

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
			p.needsRewrite = reader.NeedsRewrite || len(columns) < 2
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
