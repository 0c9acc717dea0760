package decode

import (
	"strings"

	"ingest/internal/decode/csvtext"
	"ingest/internal/decode/infer"
	"ingest/internal/decode/record"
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
	after := c.nodes[last].Seen
	if after != before && seemsCut(cells[last].Text, before, after) && (c.Known == nil || !c.Known(c.Keys[last])) {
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
	layout := b.options.layout(b.terms.Locale)
	if len(b.terms.Stored) > 0 {
		layout.Known = b.isKnown
	}
	return layout
}

// seemsCut reports whether a value that upsets a column of dates or numbers is the start of one.
// A cut row can be taken back, but the type that it gives a new column would stay.
func seemsCut(value string, before, after infer.Seen) bool {
	had, gained := before&infer.Kinds, after&^before&(infer.Text|infer.Number)
	if had == 0 || gained == 0 {
		return false
	}
	return had&^infer.Temporal == 0 && strings.Trim(value, "0123456789-/.:+T ") == "" || had == infer.Number && value == "-"
}
