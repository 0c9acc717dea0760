package server

import (
	"errors"
	"math"
	"net/http"
	"slices"
	"strings"

	"ingest/internal/engine"
	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/lake"
	"ingest/internal/ops/catalog"
	"ingest/internal/pipeline"
	"ingest/internal/pipeline/flow"
	"ingest/templates"
)

// longestValue is how many bytes of a value an answer holds. The CSV has them all.
const longestValue = 10_000

// grid is some rows, with each value as text or null.
type grid struct {
	Columns []gridColumn `json:"columns"`
	Rows    [][]*string  `json:"rows"`
}

type gridColumn struct {
	Name   string `json:"name"`
	Type   string `json:"type"`
	Number bool   `json:"number,omitempty"`
}

func emptyGrid() grid { return grid{Columns: []gridColumn{}, Rows: [][]*string{}} }

func (c *call) gridOf(session *catalog.QuerySession, rows sqlb.SQL) (grid, error) {
	g := emptyGrid()
	result, err := session.Result(c.ctx, rows)
	if err != nil {
		return g, err
	}
	for i, name := range result.Columns {
		g.Columns = append(g.Columns, gridColumn{name, result.Types[i], result.IsNumber(i)})
	}
	err = result.Each(c.ctx, func(row engine.Row) error {
		values := make([]*string, len(row))
		for i, value := range row {
			if len(value.String) > longestValue {
				value.String = strings.ToValidUTF8(value.String[:longestValue], "") + "…"
			}
			if value.Valid {
				values[i] = &value.String
			}
		}
		g.Rows = append(g.Rows, values)
		return nil
	})
	return g, err
}

func (c *call) tableRows() error {
	table, err := c.namedTable()
	limit, badLimit := c.number("limit", 50, 1, 1000)
	offset, badOffset := c.number("offset", 0, 0, math.MaxInt32)
	if err := errors.Join(err, badLimit, badOffset); err != nil {
		return err
	}
	session := catalog.NewQuerySession(c.env)
	defer session.Close()
	rows, err := c.sample(session, table, offset+limit)
	if _, none := errors.AsType[flow.Waiting](err); none {
		return c.reply(http.StatusOK, emptyGrid())
	} else if err != nil {
		return err
	}
	if rows, err = c.matching(session, rows); err != nil {
		return err
	}
	var page struct {
		grid
		// Matching counts the rows that have the value.
		Matching int64 `json:"matching,omitempty"`
	}
	if c.param("value") != "" {
		if page.Matching, err = engine.Count(c.ctx, session, rows); err != nil {
			return err
		}
		rows = sqlb.F("$1 ORDER BY ALL", rows) // so that pages neither repeat nor skip a row
	}
	page.grid, err = c.gridOf(session, sqlb.F("SELECT * FROM ($1) AS sampled LIMIT $2 OFFSET $3", rows, sqlb.Int(limit), sqlb.Int(offset)))
	if err != nil {
		return err
	}
	return c.reply(http.StatusOK, page)
}

// sample returns a query of a table. Unless a value is sought, it reads only the newest files that fill the limit.
func (c *call) sample(session *catalog.QuerySession, of pipeline.Table, limit int) (sqlb.SQL, error) {
	switch f := of.Node.Flows[0]; {
	case f.Kind == templates.Deliver:
		return sqlb.SQL{}, refuse(http.StatusBadRequest, "%s is a sink, which keeps no rows", of)
	case f.Kind == templates.View && len(f.Problems) > 0:
		return sqlb.SQL{}, refuse(http.StatusConflict, "%s", c.scope.Message(f, f.Problems[0].Error()))
	case f.Kind == templates.View:
		return f.Query.Bind(c.env.Resolver(c.ctx, session.Session))
	}
	table, err := c.env.Table(c.ctx, of)
	if err != nil {
		return sqlb.SQL{}, err
	}
	files := table.Files()
	slices.Reverse(files)
	for i, rows := 0, int64(0); i < len(files) && c.param("value") == ""; i++ {
		rows += files[i].Rows()
		if rows >= int64(limit) {
			files = files[:i+1]
		}
	}
	return table.QueryFiles(c.ctx, session.Session, files, lake.Read{})
}

// matching keeps the rows that have the parameter `value` in the parameter `column`, or in any column.
func (c *call) matching(session *catalog.QuerySession, rows sqlb.SQL) (sqlb.SQL, error) {
	value, column := c.param("value"), c.param("column")
	if value == "" {
		return rows, nil
	}
	result, err := session.Result(c.ctx, rows)
	if err != nil {
		return rows, err
	}
	var conditions []sqlb.SQL
	if column == "_id" && slices.Contains(result.Columns, flow.Arrival.Name) {
		column = flow.Arrival.Name
	}
	for i, name := range result.Columns {
		if column == "" && name != flow.Arrival.Name || strings.EqualFold(name, column) {
			conditions = append(conditions, hasValue(sqlb.Ident(name), result.Types[i], sqlb.String(strings.TrimSpace(value))))
		}
	}
	if len(conditions) == 0 {
		return rows, refuse(http.StatusBadRequest, "there is no column %q", column)
	}
	return sqlb.F("SELECT * FROM ($1) AS searched WHERE $2", rows, sqlb.Or(conditions...)), nil
}

// hasValue compares a cell with a text by value, so 56.8 finds 56.80, and a time may be written in any zone.
func hasValue(cell sqlb.SQL, typeName string, text sqlb.SQL) sqlb.SQL {
	t, err := schema.Parse(typeName)
	isEqual := sqlb.F("$1 = TRY_CAST($2 AS $3)", cell, text, sqlb.Type(t))
	switch {
	case err != nil:
	case t.Kind == schema.Bool:
		return sqlb.F("$1 = lower($2)", sqlb.Text(cell), text)
	case t.Kind == schema.Float32 || t.Kind == schema.Float64 || t.Kind == schema.Timestamp:
		return isEqual
	case t.Kind == schema.Date:
		return sqlb.F("$1 = TRY_CAST($2 AS TIMESTAMP)", cell, text)
	case t.IsNumber(): // the cast alone would round 1.5 to 2
		return sqlb.And(isEqual, sqlb.F("CAST($1 AS DOUBLE) = TRY_CAST($2 AS DOUBLE)", sqlb.Text(cell), text))
	}
	return sqlb.F("trim($1, $2) = $3", sqlb.Text(cell), sqlb.String(" \t\r\n\u00a0"), text)
}
