package lake

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/lake/delta"
)

// ErrHistoryGone marks changes that can no longer be told, because the table was rebuilt or its log trimmed.
var ErrHistoryGone = errors.New("the changes since the last run are no longer known")

// Changes are a table's row-level changes between two bookmarks.
type Changes struct {
	// Table is the table as it is at the head. Queries give its columns.
	Table *Table
	// Next is the bookmark of one who has read these changes; More says that there are later ones.
	Next Bookmark
	More bool
	// Steps are the commits that changed rows, oldest first.
	Steps []Step

	// netted selects so many rows that come before those of Steps: see Net.
	netted     sqlb.SQL
	nettedRows int64
	// areGone marks the rows that went. They are only looked for, so they are not sorted, and their numbers may have gaps.
	areGone bool
}

// Step is one commit's changes: Feed if the commit has a change data feed, else Added and Removed.
type Step struct {
	Version              int64
	Added, Removed, Feed []delta.File
	// Foreign marks a commit of another tool.
	Foreign bool

	before, after schema.Schema // the columns, hidden ones too, that Removed and the others were written with
}

// Since returns the changes after a bookmark; after the zero one, the table's rows as inserts.
// If maxRows is not zero it stops, between commits or files, once it has that many.
func (h *Head) Since(ctx context.Context, role Role, from Bookmark, maxRows int64) (*Changes, error) {
	return h.Between(ctx, role, from, h.Tables[role].Version, maxRows)
}

// Between is Since, going no further than a version.
func (h *Head) Between(ctx context.Context, role Role, from Bookmark, through, maxRows int64) (*Changes, error) {
	if h.Rebuilt(from) {
		return nil, fmt.Errorf("%s was rebuilt: %w", h.name, ErrHistoryGone)
	}
	if err := h.CheckBookmark(ctx, role, from); errors.Is(err, ErrDiverged) {
		return nil, fmt.Errorf("%w: %w", ErrHistoryGone, err)
	} else if err != nil {
		return nil, err
	}
	table, err := h.Table(ctx, role)
	if err != nil {
		return nil, err
	}
	changes := &Changes{Table: table, Next: from}
	switch {
	case !h.Has(role):
		return changes, nil
	case from.Epoch == "":
		changes.Next = h.Bookmark(role)
		changes.Next.Version, changes.Next.Commit = through, h.Tables[role].commitAt(through)
		fallthrough
	case from.Files != 0:
		err = changes.readSnapshot(ctx, h, role, maxRows)
	default:
		err = changes.readLog(ctx, through, maxRows)
	}
	if errors.Is(err, fs.ErrNotExist) {
		err = fmt.Errorf("%s: %w: %w", h.name, ErrHistoryGone, err)
	}
	changes.More = h.Changed(role, changes.Next)
	return changes, err
}

func (c *Changes) readSnapshot(ctx context.Context, h *Head, role Role, maxRows int64) error {
	table, err := h.TableAt(ctx, role, c.Next.Version)
	if err != nil {
		return err
	}
	step := Step{Version: table.Version, after: slices.Concat(table.Schema, table.Hidden)}
	files, rows := table.Files(), int64(0)
	start := min(max(c.Next.Files, 0), len(files))
	for c.Next.Files = start; c.Next.Files < len(files) && (maxRows == 0 || rows < maxRows); c.Next.Files++ {
		rows += files[c.Next.Files].Rows()
	}
	c.Next.Files = nextCut(files, c.Next.Files)
	step.Added = files[start:c.Next.Files]
	if c.Next.Files == len(files) {
		c.Next.Files = 0
	}
	if len(step.Added) > 0 {
		c.Steps = []Step{step}
	}
	return nil
}

func (c *Changes) readLog(ctx context.Context, through, maxRows int64) error {
	log, from := c.Table.lake.log(c.Table.root), c.Next.Version
	// columns stays nil until a commit sets the schema; earlier steps are filled in below.
	var columns schema.Schema
	for rows := int64(0); c.Next.Version < through && (maxRows == 0 || rows < maxRows); c.Next.Version++ {
		actions, err := log.Entry(ctx, c.Next.Version+1)
		if err != nil {
			return err
		}
		step, err := newStep(c.Next.Version+1, actions, columns)
		if err != nil {
			return err
		}
		columns, c.Next.Commit, c.Next.Before = step.after, commitID(actions), 0
		if len(step.Added)+len(step.Removed)+len(step.Feed) > 0 {
			c.Steps = append(c.Steps, step)
			rows += RowsIn(step.Added)
		}
	}
	if len(c.Steps) == 0 || c.Steps[0].before != nil {
		return nil
	}
	start := c.Table
	if columns != nil || c.Next.Version < start.Version {
		var err error
		if start, err = start.lake.load(ctx, start.root, from); err != nil {
			return err
		}
	}
	for i := range c.Steps {
		for _, unknown := range []*schema.Schema{&c.Steps[i].before, &c.Steps[i].after} {
			if *unknown == nil {
				*unknown = slices.Concat(start.Schema, start.Hidden)
			}
		}
	}
	return nil
}

func newStep(version int64, actions []delta.Action, columns schema.Schema) (Step, error) {
	step := Step{Version: version, Foreign: commitInfo(actions).EngineInfo != engineInfo, before: columns, after: columns}
	for _, action := range actions {
		switch {
		case action.Metadata != nil:
			visible, hidden, err := columnsOf(*action.Metadata)
			if err != nil {
				return step, err
			}
			step.after = slices.Concat(visible, hidden)
		case !changesRows(action):
		case action.Add != nil:
			step.Added = append(step.Added, *action.Add)
		case action.Remove != nil:
			step.Removed = append(step.Removed, action.Remove.File())
		default:
			step.Feed = append(step.Feed, *action.CDC)
		}
	}
	inArrivalOrder(step.Added)
	return step, nil
}

// Empty reports whether no row changed.
func (c *Changes) Empty() bool { return len(c.Steps) == 0 && c.nettedRows == 0 }

// AppendOnly reports whether rows were only added. It reads no file.
func (c *Changes) AppendOnly() bool {
	return !slices.ContainsFunc(c.Steps, func(step Step) bool { return len(step.Removed) > 0 })
}

// Rows returns the number of rows that Query gives.
func (c *Changes) Rows() int64 {
	rows := c.nettedRows
	for _, step := range c.Steps {
		if len(step.Feed) > 0 && len(step.Removed) > 0 {
			rows += RowsIn(step.Feed)
		} else {
			rows += RowsIn(step.Added) + RowsIn(step.Removed)
		}
	}
	return rows
}

// source is files that one scan can read.
type source struct {
	files   []delta.File
	columns schema.Schema
	change  string // empty if the files have the column
	version int64
}

func (s Step) feed() source {
	return source{s.Feed, append(slices.Clone(s.after), schema.Field{Name: delta.ChangeType, Type: schema.Of(schema.String)}), "", s.Version}
}

// Inserts returns a SELECT of the rows that were added, in arrival order. The changes must be AppendOnly.
func (c *Changes) Inserts(ctx context.Context, s *Session, read Read) (sqlb.SQL, error) {
	if c.nettedRows > 0 {
		return c.nettedInserts(ctx, s, read)
	}
	var sources []source
	for _, step := range c.Steps {
		if last := len(sources) - 1; last >= 0 && sources[last].columns.Equal(step.after) {
			sources[last].files = append(sources[last].files, step.Added...)
		} else {
			sources = append(sources, source{files: slices.Clone(step.Added), columns: step.after})
		}
	}
	if !c.Table.HasPlaces() || read.Ordinal != "" || read.AnyOrder || read.Hidden {
		return c.query(ctx, s, sources, read, false)
	}
	read.Ordinal = schema.HelperPrefix + "ordinal"
	rows, err := c.query(ctx, s, sources, read, false)
	return sqlb.F("SELECT $1 FROM ($2) AS inserts ORDER BY $3", sqlb.Idents(c.Table.Schema.Names()...), rows, sqlb.Ident(read.Ordinal)), err
}

// Query returns a SELECT of every change, with delta.ChangeType and delta.CommitVersion after the table's
// columns. A commit without a change data feed gives its removed files as deletes, then its added ones as inserts.
func (c *Changes) Query(ctx context.Context, s *Session, read Read) (sqlb.SQL, error) {
	var sources []source
	for _, step := range c.Steps {
		if len(step.Feed) > 0 && len(step.Removed) > 0 {
			sources = append(sources, step.feed())
			continue
		}
		sources = append(sources,
			source{step.Removed, step.before, delta.Delete, step.Version},
			source{step.Added, step.after, delta.Insert, step.Version})
	}
	return c.query(ctx, s, sources, read, true)
}

// FeedColumns are the columns that Query adds.
var FeedColumns = schema.Schema{
	{Name: delta.ChangeType, Type: schema.Of(schema.String), Meta: true},
	{Name: delta.CommitVersion, Type: schema.Of(schema.Int64), Meta: true},
}

func (c *Changes) query(ctx context.Context, s *Session, sources []source, read Read, feed bool) (sqlb.SQL, error) {
	var ordinal schema.Schema
	read.FileIndex = ""
	if read.Ordinal != "" {
		ordinal = schema.Schema{{Name: read.Ordinal, Type: schema.Of(schema.Int64)}}
	}
	want := c.Table.Schema
	if feed {
		want = slices.Concat(want, FeedColumns)
	}
	if read.Hidden {
		want = slices.Concat(want, c.Table.Hidden)
	}
	want = slices.Concat(want, ordinal)
	var queries []sqlb.SQL
	for _, from := range sources {
		if len(from.files) == 0 {
			continue
		}
		if err := c.Table.checkStored(ctx, from.files); err != nil {
			return sqlb.SQL{}, err
		}
		query, err := c.Table.scan(ctx, s, from.files, from.columns, read)
		if err != nil {
			return sqlb.SQL{}, err
		}
		read.First += RowsIn(from.files)
		have := slices.Concat(from.columns, ordinal)
		if feed {
			added := sqlb.As(sqlb.Cast(sqlb.Int(from.version), schema.Of(schema.Int64)), delta.CommitVersion)
			if from.change != "" {
				added = sqlb.List(sqlb.As(sqlb.String(from.change), delta.ChangeType), added)
			}
			query, have = sqlb.F("SELECT *, $1 FROM ($2) AS changed", added, query), slices.Concat(have, FeedColumns)
		}
		if !have.Equal(want) {
			query = sqlb.Conform(query, have, want)
		}
		queries = append(queries, query)
	}
	switch len(queries) {
	case 0:
		return sqlb.Empty(want), nil
	case 1:
		return queries[0], nil
	}
	return sqlb.F("SELECT * FROM ($1) AS changes", sqlb.UnionAll(queries...)), nil
}
