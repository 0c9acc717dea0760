package ops

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"ingest/generic"
	"ingest/internal/lake"
	"ingest/internal/pipeline"
	"ingest/internal/pipeline/flow"
	"ingest/internal/workspace/eventlog"
	"ingest/sources"
	"ingest/templates"
)

// Drop is what dropping a stream, or one table, would do.
type Drop struct {
	Name string
	// Groups are deleted, the most derived first, so that a crash never leaves a table without its source.
	Groups   []lake.Name
	Warnings []string

	loads []*pipeline.Flow
}

// PlanDrop works out what to delete. It spares a table that another stream also feeds.
func PlanDrop(ctx context.Context, env *flow.Env, name string) (*Drop, error) {
	groups, err := Groups(ctx, env, []string{name})
	if err != nil {
		return nil, err
	}
	drop := &Drop{Name: name}
	if len(groups) > 0 && !slices.ContainsFunc(groups, env.Lake.Owns) {
		return nil, env.Lake.CheckOwns(groups[0])
	}
	groups = slices.DeleteFunc(groups, func(group lake.Name) bool { return !env.Lake.Owns(group) })
	wholeTable := strings.Contains(name, ".")
	mine := func(f *pipeline.Flow) bool { return strings.EqualFold(f.Name, name) }
	for _, group := range slices.Backward(groups) {
		table, declared := env.Graph.Find(strings.Replace(group.String(), lake.Sinks, "sink", 1))
		if !declared {
			drop.Groups = append(drop.Groups, group)
			continue
		}
		if other := otherFeed(ctx, env, table.Node, mine); other != "" && !wholeTable {
			drop.Warnings = append(drop.Warnings, fmt.Sprintf("%s stays, with the rows that %s put there, because %s also writes it; "+
				"sync --full-refresh --allow-loss rebuilds it without them once the stream %[2]s is deleted", group, name, other))
			continue
		}
		for _, f := range table.Node.Flows {
			if f.Protected {
				return nil, fmt.Errorf("%s is protected; to drop %s, first set protected to false", f.Name, group)
			}
		}
		drop.Groups = append(drop.Groups, group)
		for _, reader := range table.Node.Readers {
			if !mine(reader) && reader.IsEnabled() {
				drop.Warnings = append(drop.Warnings, fmt.Sprintf("%s reads %s", reader.Name, group))
			}
		}
	}
	// A source may keep something on its server before any row has reached the lake.
	drop.loads = env.Graph.Flows(func(f *pipeline.Flow) bool {
		return f.Kind == templates.Load && f.Share == 0 && len(f.Problems) == 0 && (mine(f) || slices.Contains(drop.Groups, f.Node.Name))
	})
	return drop, nil
}

// otherFeed names another stream that is switched on for a table, or has rows in it.
func otherFeed(ctx context.Context, env *flow.Env, node *pipeline.Node, mine func(*pipeline.Flow) bool) string {
	for _, f := range node.Flows {
		if mine(f) {
			continue
		}
		if f.IsEnabled() {
			return f.Name
		}
		// One that was dropped before has no claim.
		if f.From.Node != nil {
			if source, err := env.Head(ctx, f.From.Node); err != nil || source.Batch > 0 {
				return f.Name
			}
		}
	}
	return ""
}

// Run deletes the tables, and what the sources keep on their servers. It replaces Warnings with its own.
func (d *Drop) Run(ctx context.Context, w *generic.Workspace, env *flow.Env, actor string, wait bool) error {
	d.Warnings = nil
	unlock, err := w.LockAll(ctx, d.Groups, wait)
	if err != nil {
		return err
	}
	defer unlock()
	for _, f := range d.loads {
		if err := release(ctx, env, f, d.warn); err != nil {
			d.Warnings = append(d.Warnings, w.Scrub(fmt.Sprintf(
				"what %s keeps on its server, if anything, is still there; run drop again when it can be reached: %v", f.Name, err)))
		}
	}
	var events []eventlog.Event
	for _, group := range d.Groups {
		if err := env.Lake.Drop(ctx, group); err != nil {
			return err
		}
		events = append(events, eventlog.Event{
			Stream: d.Name, Target: group.String(), Level: eventlog.Warning, Kind: "drop", Message: "dropped by " + actor,
		})
	}
	log, err := w.Events()
	if err != nil {
		return err
	}
	if err := log.Forget(ctx, d.Name); err != nil {
		return err
	}
	return log.Add(ctx, events...)
}

func (d *Drop) warn(message string) { d.Warnings = append(d.Warnings, message) }

func release(ctx context.Context, env *flow.Env, f *pipeline.Flow, warn func(string)) error {
	if !f.IsRemote() {
		return nil
	}
	source, _, err := flow.OpenSource(ctx, env, f, warn)
	if err != nil {
		return err
	}
	defer source.Close()
	dropper, ok := source.(sources.Dropper)
	if !ok {
		return nil
	}
	var at sources.Position
	if head, err := env.Lake.Open(ctx, f.Node.Name); err == nil {
		at, _ = flow.PositionOf(ctx, head, f) // a damaged journal must not keep a slot alive
	}
	return dropper.Drop(ctx, at)
}
