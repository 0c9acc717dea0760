package server

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"time"

	"ingest/generic"
	"ingest/internal/ops"
	"ingest/internal/pipeline/flow"
)

// longestInquest bounds what one condition, which any viewer may send, can cost.
const longestInquest = 2 * time.Minute

func (c *call) why() error {
	table, err := c.namedTable()
	limit, badLimit := c.number("limit", 50, 1, 1000)
	if err := errors.Join(err, badLimit); err != nil {
		return err
	}
	if strings.TrimSpace(c.param("where")) == "" {
		return refuse(http.StatusBadRequest, "say which records, with a condition in where, such as order_id = 141")
	}
	ctx, cancel := context.WithTimeout(c.ctx, longestInquest)
	defer cancel()
	answer, err := ops.Why(ctx, c.env, c.scope, ops.Question{Table: table.String(), Where: c.param("where"), Limit: limit})
	switch {
	case err == nil:
		return c.reply(http.StatusOK, answer)
	case ctx.Err() != nil:
		return refuse(http.StatusServiceUnavailable, "this takes too long for the server; `ingest why` has no limit")
	case errors.Is(err, flow.ErrCondition) || errors.Is(err, generic.ErrOptions):
		return refuse(http.StatusBadRequest, "%s", c.scope.Redact(err.Error()))
	}
	return err
}
