package pipeline

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"ingest/controltable"
	"ingest/internal/lake"
)

// Stamps name the definitions that a flow runs under: its stream's, and those of the named views that it reads,
// which have no progress of their own.
func (f *Flow) Stamps() []lake.Stamp {
	stamps := []lake.Stamp{f.stamp()}
	for _, view := range f.Views() {
		isListed := slices.ContainsFunc(stamps, func(stamp lake.Stamp) bool { return stamp.Row == view.Name })
		if !isListed && len(view.Problems) == 0 {
			stamps = append(stamps, view.stamp())
		}
	}
	return stamps
}

// CheckStamps stops a flow that last ran under a definition which control.db has never held. Then control.db was lost or
// is an older copy, and edits made in it, such as a column left out, may be gone. Where the YAML said all, both then and
// now, nothing can be gone, and a difference is an edit of the YAML.
func (f *Flow) CheckStamps(ctx context.Context, head *lake.Head) error {
	if f.Share != 0 { // a branch rebuilds a table whose definition changes
		return nil
	}
	last := head.Flows[f.ID()]
	// The first release kept only a digest of the flow, so there a control.db is told by its age.
	digest := last.Shape[DefinitionKey]
	if last.Stamps == nil && digest != "" && !strings.HasPrefix(f.Digest(), digest) {
		return f.checkRecalled(ctx, head, lake.Stamp{Row: f.Name})
	}
	for _, now := range f.Stamps() {
		i := slices.IndexFunc(last.Stamps, func(stamp lake.Stamp) bool { return strings.EqualFold(stamp.Row, now.Row) })
		if i < 0 || len(last.Stamps[i].Edited)+len(now.Edited) == 0 || last.Stamps[i].Digest == now.Digest {
			continue
		}
		if err := f.checkRecalled(ctx, head, last.Stamps[i]); err != nil {
			return err
		}
	}
	return nil
}

func (f *Flow) checkRecalled(ctx context.Context, head *lake.Head, stamp lake.Stamp) error {
	table, err := controltable.Open(f.builder.Dir)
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
		"or an older copy. Restore it or make those edits again; to go on with the stream as it is now, run: ingest sync --accept-definition %s",
		f.Node, stamp.Row, edits, f.Name)
}
