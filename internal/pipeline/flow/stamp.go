package flow

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"ingest/controltable"
	"ingest/internal/lake"
	"ingest/internal/pipeline"
	"ingest/templates"
)

// Stamp records with a flow's progress which control rows it ran under.
func (e *Env) Stamp(tx *lake.Tx, f *pipeline.Flow) {
	progress, known := tx.Flows[f.ID()]
	if !known {
		return
	}
	progress.Stamps = nil
	for _, row := range rowsBehind(f, nil) {
		progress.Stamps = append(progress.Stamps, e.stampOf(row))
	}
	tx.Flows[f.ID()] = progress
}

func (e *Env) stampOf(row *controltable.Stream) lake.Stamp {
	stamp, known := e.stamps.Load(row)
	if !known {
		stamp, _ = e.stamps.LoadOrStore(row, lake.Stamp{Row: row.Name, Digest: row.Stamp(), Edited: row.EditedFields()})
	}
	return stamp.(lake.Stamp)
}

// rowsBehind adds a flow's row to some, and those of the named views that it reads, which have no progress of their own.
func rowsBehind(f *pipeline.Flow, rows []*controltable.Stream) []*controltable.Stream {
	if !slices.Contains(rows, f.Stream) {
		rows = append(rows, f.Stream)
	}
	for _, read := range f.Reads {
		if view := read.Flows[0]; read.Kind == templates.View && len(view.Problems) == 0 { // a cycle is one, so this recursion ends
			rows = rowsBehind(view, rows)
		}
	}
	return rows
}

// CheckStamp stops a flow that last ran under a row which control.db has never held. Then control.db was lost or is an
// older copy, and edits made in it, such as a column left out, may be gone. Where the YAML said all, both then and
// now, nothing can be gone, and a difference is an edit of the YAML.
func (e *Env) CheckStamp(ctx context.Context, f *pipeline.Flow) error {
	head, err := e.Head(ctx, f.Node)
	if err != nil {
		return err
	}
	last := head.Flows[f.ID()]
	// The first release kept only a digest of the flow, so there a control.db is told by its age.
	if digest := last.Shape[definitionKey]; last.Stamps == nil && digest != "" && !strings.HasPrefix(definition(f), digest) {
		return e.checkRecalled(ctx, f, head, lake.Stamp{Row: f.Name})
	}
	for _, row := range rowsBehind(f, nil) {
		i := slices.IndexFunc(last.Stamps, func(stamp lake.Stamp) bool { return strings.EqualFold(stamp.Row, row.Name) })
		now := e.stampOf(row)
		if i < 0 || len(last.Stamps[i].Edited)+len(now.Edited) == 0 || last.Stamps[i].Digest == now.Digest {
			continue
		}
		if err := e.checkRecalled(ctx, f, head, last.Stamps[i]); err != nil {
			return err
		}
	}
	return nil
}

func (e *Env) checkRecalled(ctx context.Context, f *pipeline.Flow, head *lake.Head, stamp lake.Stamp) error {
	table, err := controltable.Open(e.Dir)
	if err != nil {
		return err
	}
	defer table.Close()
	recalls, since, err := table.Recalls(ctx, stamp.Row, stamp.Digest)
	if err != nil || recalls || stamp.Digest == "" && !since.After(head.Time) {
		return err
	}
	edits := ""
	if len(stamp.Edited) > 0 {
		edits = fmt.Sprintf(", with %s set outside the YAML", strings.Join(stamp.Edited, ", "))
	}
	return fmt.Errorf("%s was last written under a definition of %s that this control.db has never held%s: control.db is new, "+
		"or an older copy. Restore it or make those edits again; to go on with the row as it is now, run: ingest sync --accept-definition %s",
		f.Node, stamp.Row, edits, f.Name)
}
