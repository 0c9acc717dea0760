package server

import (
	"errors"
	"net/http"
	"slices"
	"strings"

	"ingest/internal/engine"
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
	if err := errors.Join(err, badLimit); err != nil {
		return err
	}
	session := catalog.NewQuerySession(c.env)
	defer session.Close()
	rows, err := c.sample(session, table, limit)
	if _, none := errors.AsType[flow.Waiting](err); none {
		return c.reply(http.StatusOK, emptyGrid())
	} else if err != nil {
		return err
	}
	if rows, err = c.matching(session, rows); err != nil {
		return err
	}
	g, err := c.gridOf(session, sqlb.F("SELECT * FROM ($1) AS sampled LIMIT $2", rows, sqlb.Int(limit)))
	if err != nil {
		return err
	}
	return c.reply(http.StatusOK, g)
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

// matching keeps the rows in which the parameter `value` is the text of the parameter `column`, or of any column.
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
	for _, name := range result.Columns {
		if column == "" && name != flow.Arrival.Name || strings.EqualFold(name, column) {
			conditions = append(conditions, sqlb.F("$1 = $2", sqlb.Text(sqlb.Ident(name)), sqlb.String(value)))
		}
	}
	if len(conditions) == 0 {
		return rows, refuse(http.StatusBadRequest, "there is no column %q", column)
	}
	return sqlb.F("SELECT * FROM ($1) AS searched WHERE $2", rows, sqlb.Or(conditions...)), nil
}
