package ops

import (
	"context"
	"maps"
	"time"

	"ingest/internal/lake"
	"ingest/internal/pipeline/flow"
)

// PlanForget says what Forget would do, and changes nothing.
func PlanForget(ctx context.Context, env *flow.Env, subjects Subjects) (Erased, error) {
	e := newErasure(env, subjects)
	forgotten, err := env.Lake.Forgotten(ctx)
	if err != nil {
		return e.Erased, err
	}
	forgotten.Add(subjects.Kind, subjects.Values)
	begun := lake.Erasure{Since: map[string]time.Time{}}
	maps.Copy(begun.Since, forgotten.Unfinished[subjects.Kind].Since)
	e.Forgotten, e.DryRun, forgotten.Unfinished[subjects.Kind] = forgotten, true, begun
	session := env.LocalSession()
	defer session.Close()
	for _, node := range e.origins {
		head, err := env.Head(ctx, node)
		if err != nil {
			return e.Erased, err
		}
		held, err := e.InBronze(ctx, session, node.Load(), head)
		if err != nil {
			return e.Erased, err
		}
		since, ever, err := heldSince(ctx, head, held)
		if err != nil {
			return e.Erased, err
		}
		if ever {
			begun.Since[node.String()] = since
		}
		e.report(node, held)
	}
	for _, table := range e.tables() {
		rows, err := e.Count(ctx, session, table)
		if err != nil {
			return e.Erased, err
		}
		if table.Role == lake.Target || rows != nil && *rows > 0 {
			e.Tables = append(e.Tables, ErasedTable{table.String(), rows})
		}
	}
	e.noteUnmatched(subjects)
	e.checkRunnable(ctx)
	e.listOutOfReach(ctx)
	return e.Erased, e.checkAbandoned(ctx)
}
