package flow

import (
	"context"
	"fmt"
	"strings"

	"ingest/controltable"
	"ingest/internal/graph"
	"ingest/internal/lake"
)

// Stamp records with a flow's progress which control row it ran under.
func Stamp(tx *lake.Tx, f *graph.Flow) {
	if progress, known := tx.Flows[f.ID()]; known {
		progress.Row, progress.Edited = f.Stream.Stamp(), f.Stream.EditedFields()
		tx.Flows[f.ID()] = progress
	}
}

// CheckStamp stops a flow that last ran under a row which control.db has never held. Then control.db was lost or is an
// older copy, and edits made in it, such as a column left out, may be gone. Where the YAML said all, both then and
// now, nothing can be gone, and a difference is an edit of the YAML.
func (e *Env) CheckStamp(ctx context.Context, f *graph.Flow) error {
	head, err := e.Head(ctx, f.Node)
	if err != nil {
		return err
	}
	last := head.Flows[f.ID()]
	if last.Row == "" && (last.Shape[definitionKey] == "" || last.Shape[definitionKey] == definition(f)) {
		return nil
	}
	if last.Row != "" && (last.Row == f.Stream.Stamp() || len(last.Edited)+len(f.Stream.EditedFields()) == 0) {
		return nil
	}
	table, err := controltable.Open(e.Dir)
	if err != nil {
		return err
	}
	defer table.Close()
	recalls, since, err := table.Recalls(ctx, f.Name, last.Row)
	if err != nil || recalls || last.Row == "" && !since.After(head.Time) { // progress without a stamp has only its time to go by
		return err
	}
	edits := ""
	if len(last.Edited) > 0 {
		edits = fmt.Sprintf(", with %s set outside the YAML", strings.Join(last.Edited, ", "))
	}
	return fmt.Errorf("%s was last written under a definition that this control.db has never held%s: control.db is new, or an older copy. "+
		"Restore it or make those edits again; to go on with the row as it is now, run: ingest sync --accept-definition %s", f.Node, edits, f.Name)
}
