package deltasink

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"ingest/internal/engine"
	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/fault"
	"ingest/internal/lake"
	"ingest/internal/lake/delta"
)

// partition lays out a table that is new, or starts over.
func (c *commit) partition() error {
	c.metadata.PartitionColumns = nil
	for _, name := range c.config.PartitionBy {
		f, found := c.rows.Columns.Find(name)
		switch {
		case !found:
			return fmt.Errorf("partition_by: the sink has no column %q%s", name, fault.DidYouMean(name, c.rows.Columns.Names()))
		case f.Type.IsNested() || f.Type.Kind == schema.Binary || len(c.config.PartitionBy) >= len(c.rows.Columns):
			return errors.New("partition_by takes columns of plain types, and must leave at least one column out")
		}
		c.metadata.PartitionColumns = append(c.metadata.PartitionColumns, f.Name)
	}
	return nil
}

// evolve decides the table's columns, and reports whether its files must be written again for them.
func (c *commit) evolve(ctx context.Context) (rewrite bool, err error) {
	c.columns = slices.Clone(c.stored)
	for _, f := range c.rows.Columns {
		i := c.columns.Index(f.Name)
		if i < 0 {
			if strings.ContainsAny(f.Name, " ,;{}()=\n\t") {
				return false, fmt.Errorf("a Delta column cannot be named %q; give it a plain name with AS in the sink's columns", f.Name)
			}
			c.columns = append(c.columns, schema.Field{Name: f.Name, Type: f.Type})
			continue
		}
		old := c.stored[i]
		if c.columns[i].Type, err = c.typeFor(ctx, old, f); err != nil {
			return false, err
		}
		rewrite = rewrite || !c.columns[i].Type.Stored().Extends(old.Type.Stored())
	}
	if c.columns.Equal(c.stored) {
		return false, nil
	}
	return rewrite, c.encodeColumns()
}

// typeFor returns a type that keeps both a column's stored values and the batch's.
func (c *commit) typeFor(ctx context.Context, old, incoming schema.Field) (schema.Type, error) {
	t := old.Type
	// Only the table's owner may change a type in a way that rewrites it.
	if wider, widens := schema.Widen(old.Type, incoming.Type); widens && (c.owner || old.Type.Kind == schema.Null || wider.Extends(old.Type)) {
		t = wider
	} else if c.owner && incoming.Type.Kind == schema.String && !old.Type.IsNested() {
		t = incoming.Type
	}
	survives, err := lake.Survives(ctx, c.rows.Session, c.rows.Query, incoming, t)
	if survives && !t.Equal(old.Type) {
		var stored sqlb.SQL
		if stored, err = c.scan(ctx, c.live); err == nil {
			survives, err = lake.Survives(ctx, c.rows.Session, stored, old, t)
		}
	}
	if err == nil && !survives {
		err = fmt.Errorf("column %s is %s there and %s here, and a value would change; cast it in the sink's columns",
			old.Name, old.Type, incoming.Type)
	}
	return t, err
}

// fields are the columns in a schemaString, each kept whole.
type fields struct {
	Type   string            `json:"type"`
	Fields []json.RawMessage `json:"fields"`
}

// encodeColumns keeps what the table's owner said of the columns that have not changed.
func (c *commit) encodeColumns() error {
	var old, next fields
	if err := json.Unmarshal([]byte(delta.EncodeSchema(c.columns)), &next); err != nil {
		return err
	}
	if len(c.stored) > 0 {
		if err := json.Unmarshal([]byte(c.metadata.SchemaString), &old); err != nil {
			return err
		}
	}
	for i, f := range c.stored {
		if f.Type.Equal(c.columns[i].Type) {
			next.Fields[i] = old.Fields[i]
		}
	}
	text, err := json.Marshal(next)
	c.metadata.SchemaString = string(text)
	return err
}

// checkRequired refuses rows that have NULL where the table forbids it.
func (c *commit) checkRequired(ctx context.Context, rows sqlb.SQL) error {
	var declared struct {
		Fields []struct {
			Name     string `json:"name"`
			Nullable bool   `json:"nullable"`
		} `json:"fields"`
	}
	if err := json.Unmarshal([]byte(c.metadata.SchemaString), &declared); err != nil {
		return err
	}
	for _, f := range declared.Fields {
		if f.Nullable {
			continue
		}
		nulls, err := engine.Count(ctx, c.rows.Session, sqlb.F("SELECT 1 FROM ($1) AS incoming WHERE $2 IS NULL", rows, sqlb.Ident(f.Name)))
		if err != nil {
			return err
		}
		if nulls > 0 {
			return fmt.Errorf("its column %s is NOT NULL, and %d rows have no value; "+
				"give them one in the sink's columns, or filter them out", f.Name, nulls)
		}
	}
	return nil
}
