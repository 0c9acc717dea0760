package server

import (
	"bufio"
	"errors"
	"mime"
	"net/http"
	"regexp"
	"strings"
	"unicode"

	"ingest/internal/engine"
	"ingest/internal/ops/catalog"
	"ingest/internal/pipeline/flow"
)

var (
	// A spreadsheet that expects semicolons or tabs ignores our quotes, so a cell may also start after one of those.
	formulaStart = regexp.MustCompile(`(^|[;\t\r\n])([\s\p{Z}"]*[=+\-@＝＋－＠])`)
	plainNumber  = regexp.MustCompile(`^-?\d+(\.\d+)?(e[+-]?\d+)?$`)
)

// spreadsheetCell quotes a value so that no spreadsheet takes it for a formula.
func spreadsheetCell(text string) string {
	if plainNumber.MatchString(text) {
		return text
	}
	text = formulaStart.ReplaceAllString(text, "$1'$2")
	if strings.HasPrefix(text, "\t") || strings.HasPrefix(text, "\r") {
		text = "'" + text
	}
	return `"` + strings.ReplaceAll(text, `"`, `""`) + `"`
}

func (c *call) rejectedCSV() error {
	table, err := c.namedQuarantine()
	if err != nil {
		return err
	}
	session := catalog.NewQuerySession(c.env)
	defer session.Close()
	choice, _, err := c.choose(table, c.param("rule"), strings.FieldsFunc(c.param("ids"), unicode.IsPunct), c.param("shown"))
	if err != nil {
		return err
	}
	rows, err := c.rejected(session, table, choice)
	if _, none := errors.AsType[flow.Waiting](err); none {
		return refuse(http.StatusNotFound, "%s has no data yet", table)
	} else if err != nil {
		return err
	}
	result, err := session.Result(c.ctx, rows)
	if err != nil {
		return err
	}
	c.w.Header().Set("Content-Type", "text/csv; charset=utf-8")
	c.w.Header().Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": table.String() + ".csv"}))
	out, cells := bufio.NewWriter(c.w), make([]string, len(result.Columns))
	for i, name := range result.Columns {
		cells[i] = spreadsheetCell(name)
	}
	// Without the byte order mark, Excel reads UTF-8 as the local code page. Flush reports any error.
	_, _ = out.WriteString("\ufeff" + strings.Join(cells, ",") + "\r\n")
	err = result.Each(c.ctx, func(row engine.Row) error {
		for i, value := range row {
			cells[i] = ""
			if value.Valid {
				cells[i] = spreadsheetCell(value.String)
			}
		}
		_, err := out.WriteString(strings.Join(cells, ",") + "\r\n")
		return err
	})
	if err != nil || out.Flush() != nil {
		panic(http.ErrAbortHandler) // so that a file cut short does not pass for a whole one
	}
	return nil
}
