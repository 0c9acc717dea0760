package ops

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/lake"
	"ingest/internal/lake/delta"
	"ingest/internal/pipeline"
	"ingest/internal/pipeline/flow"
	"ingest/templates"
)

// Verified is the outcome of checking one table and its companions.
type Verified struct {
	Table    string   `json:"table"`
	Files    int      `json:"files"`
	Rows     int64    `json:"rows"`
	Problems []string `json:"problems"`
}

func (v *Verified) problem(format string, args ...any) {
	v.Problems = append(v.Problems, fmt.Sprintf(format, args...))
}

// Verify checks a group's files against its logs, and its row counts against its journal and its source's.
// With deep, it also compares each file with its checksum, and decodes every value.
func Verify(ctx context.Context, env *flow.Env, name lake.Name, deep bool) Verified {
	v := Verified{Table: name.String(), Problems: []string{}}
	head, err := env.Lake.Open(ctx, name)
	if err == nil {
		_, err = head.Marks(ctx)
		err = cmp.Or(head.Whole(), head.CheckJournal(ctx), err)
	}
	if err != nil {
		v.problem("%v", err)
		return v
	}
	rows := map[lake.Role]int64{}
	for _, role := range slices.Sorted(maps.Keys(head.Tables)) {
		table, err := head.Table(ctx, role)
		if err = cmp.Or(err, head.CheckCompanion(ctx, role)); err != nil {
			v.problem("%v", err)
			return v
		}
		rows[role] = table.Rows()
		v.checkFiles(ctx, env, table, deep)
	}
	v.Rows = rows[lake.Target]
	if !v.checkBookmarks(ctx, env, head) {
		return v
	}
	if table, declared := env.Graph.Find(name.String()); declared && head.Batch > 0 {
		v.checkCounts(ctx, env, table.Node, head, rows)
	}
	return v
}

// checkBookmarks reports whether every table that the group's flows read still has the version that they got to.
func (v *Verified) checkBookmarks(ctx context.Context, env *flow.Env, head *lake.Head) bool {
	before := len(v.Problems)
	for _, id := range slices.Sorted(maps.Keys(head.Flows)) {
		progress := head.Flows[id]
		for _, key := range slices.Sorted(maps.Keys(progress.Inputs)) {
			name, role := lake.ParseInputKey(key)
			source, err := env.Lake.Open(ctx, name) // after the head, so that it is not merely older
			if err != nil || progress.Done {
				continue // reported with that table, or read no more
			}
			if err := source.CheckBookmark(ctx, role, progress.Inputs[key]); err != nil {
				v.problem("%s cannot carry on: %v; run ingest sync, which repairs this or names the way out", id, err)
			}
		}
	}
	return len(v.Problems) == before
}

func (v *Verified) checkFiles(ctx context.Context, env *flow.Env, table *lake.Table, deep bool) {
	for _, file := range table.Files() {
		v.Files++
		if err := checkFile(ctx, env, table, file, deep); err != nil && ctx.Err() == nil {
			v.problem("%v", err)
		}
	}
}

func checkFile(ctx context.Context, env *flow.Env, table *lake.Table, file delta.File, deep bool) error {
	const remedy = "restore it from a backup, or rebuild the table with sync --full-refresh (for bronze, with --reread)"
	session := env.LocalSession()
	defer session.Close()
	paths, err := table.Paths(ctx, session, []delta.File{file})
	if err != nil {
		return err
	}
	found, err := delta.Describe(paths[0], nil)
	if err != nil {
		return fmt.Errorf("%w; %s", err, remedy)
	}
	if found.Size != file.Size || found.Rows() != file.StoredRows() {
		return fmt.Errorf("%s has %d bytes and %d rows, but the log says %d and %d; %s",
			paths[0], found.Size, found.Rows(), file.Size, file.StoredRows(), remedy)
	}
	if err := table.CheckVectors(ctx, file); err != nil || !deep {
		return err
	}
	if err := table.CheckFiles(ctx, file); err != nil {
		return err
	}
	rows, err := table.QueryFiles(ctx, session, []delta.File{file}, lake.Read{})
	if err == nil {
		columns := sqlb.Each(table.Schema, func(f schema.Field) sqlb.SQL { return sqlb.Ident(f.Name) })
		_, err = session.Rows(ctx, sqlb.F("SELECT max(hash($1)) FROM ($2) AS checked", sqlb.List(columns...), rows))
	}
	if err != nil {
		return fmt.Errorf("%s cannot be read (%w); %s", paths[0], err, remedy)
	}
	return nil
}

func (v *Verified) checkCounts(ctx context.Context, env *flow.Env, node *pipeline.Node, head *lake.Head, rows map[lake.Role]int64) {
	if node.Kind != templates.Load && node.Kind != templates.Refine {
		return
	}
	var total lake.Counts
	keyed := false
	for id, progress := range head.Flows {
		t := progress.Totals
		if t.Read != t.Written+t.Dropped+t.Quarantined+t.Filtered {
			v.problem("%s read %d rows, but accounts for %d", id, t.Read, t.Written+t.Dropped+t.Quarantined+t.Filtered)
		}
		total.Add(lake.Counts{Written: t.Written - progress.Withdrawn.Written, Quarantined: t.Quarantined - progress.Withdrawn.Quarantined})
		keyed = keyed || progress.Shape["cdc_keys"] != ""
	}
	rejected := lake.Rejected
	if node.Kind == templates.Load {
		rejected = lake.Malformed
	}
	total.Written -= head.Expired[lake.Target].Rows
	total.Quarantined -= head.Expired[rejected].Rows
	if !keyed && rows[lake.Target] != total.Written {
		v.problem("its flows wrote %d rows, but it has %d; has another tool changed it?", total.Written, rows[lake.Target])
	}
	if rows[rejected] != total.Quarantined {
		v.problem("its flows set %d rows aside, but %d are there; has another tool changed them?", total.Quarantined, rows[rejected])
	}
	for _, f := range node.Flows {
		if f.Kind == templates.Refine && f.From.Node != nil && f.SQL == "" && f.OnChange() == pipeline.FailOnChange && f.Unresolved == nil {
			v.checkAgainstSource(ctx, env, f, head.Flows[f.ID()])
		}
	}
}

// checkAgainstSource checks that a flow has read exactly the rows that its source had at its bookmarks.
func (v *Verified) checkAgainstSource(ctx context.Context, env *flow.Env, f *pipeline.Flow, progress lake.Progress) {
	source, err := env.Lake.Open(ctx, f.From.Node.Name)
	if err != nil || source.Batch == 0 {
		return // reported with that table, or dropped
	}
	var had int64
	for _, role := range []lake.Role{f.From.Role, lake.Malformed} {
		bookmark, read := progress.Inputs[source.InputKey(role)]
		if source.Rebuilt(bookmark) || source.Expired[role].Rows > 0 {
			return
		}
		if !read || role == lake.Malformed && f.From.Role == lake.Malformed && had > 0 {
			continue
		}
		table, err := source.TableAt(ctx, role, bookmark.Version)
		if err != nil {
			v.problem("%s cannot carry on from where it stopped in %s: %v", f.Name, f.From, err)
			return
		}
		files := table.Files()
		if bookmark.Files > 0 {
			files = files[:bookmark.Files]
		}
		had += lake.RowsIn(files)
	}
	if read := progress.Totals.Read - progress.Withdrawn.Read; had != read {
		v.problem("%s has read %d rows of %s, which had %d by then", f.Name, read, f.From, had)
	}
}
