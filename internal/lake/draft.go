package lake

import (
	"maps"
	"slices"
	"time"

	"github.com/google/uuid"

	"ingest/internal/engine/schema"
	"ingest/internal/lake/delta"
)

// Draft is a table as a batch has changed it so far. Set Comment, PartitionBy and ChangeFeed
// directly; columns change through Evolve.
type Draft struct {
	*Table
	// ChangeFeed turns on Delta's change data feed. A batch that removes files should then call RecordChanges.
	ChangeFeed bool
	// DeletionVectors says that rows should go by Mark. See Tx.UseVectors.
	DeletionVectors bool

	tx   *Tx
	base *delta.Snapshot
	// sealed are Delta commits already cut from the draft, and last is the table after them.
	sealed []entry
	last   *delta.Snapshot
	feed   []delta.File
}

type entry struct {
	actions []delta.Action
	// relevant is whether flows downstream must look at it.
	relevant bool
}

func newDraft(tx *Tx, table *Table, snapshot *delta.Snapshot) *Draft {
	table.files = maps.Clone(table.files)
	return &Draft{
		Table: table, ChangeFeed: snapshot.Metadata.Configuration[delta.ChangeFeedKey] == "true",
		DeletionVectors: snapshot.Protocol.HasVectors(), tx: tx, base: snapshot, last: snapshot,
	}
}

// Remove takes files out of the table.
func (d *Draft) Remove(files ...delta.File) {
	for _, file := range files {
		delete(d.files, file.Key())
	}
}

// Clear takes out every file, and forgets the columns and the partitioning.
func (d *Draft) Clear() {
	clear(d.files)
	d.Schema, d.Hidden, d.PartitionBy, d.feed = nil, nil, nil, nil
}

// Annotate sets the comments of the table and of the columns that it has.
func (d *Draft) Annotate(comment string, columns map[string]string) {
	d.Comment, d.Schema = comment, slices.Clone(d.Schema)
	for i := range d.Schema {
		d.Schema[i].Comment = ""
	}
	for name, text := range columns {
		if i := d.Schema.Index(name); i >= 0 {
			d.Schema[i].Comment = text
		}
	}
}

// Rearrange commits what move does to the files apart from the rest, as changing no data.
func (d *Draft) Rearrange(move func() error) error {
	d.seal(true)
	if err := move(); err != nil {
		return err
	}
	d.seal(false)
	return nil
}

// seal cuts what has changed so far into a Delta commit.
func (d *Draft) seal(dataChange bool) {
	actions, reshaped := d.describe()
	now := time.Now().UnixMilli()
	var removed, added []delta.File
	for key, file := range d.last.Files {
		if kept, ok := d.files[key]; !ok || !kept.Is(file) {
			removed = append(removed, file)
		}
	}
	for key, file := range d.files {
		if before, known := d.last.Files[key]; !known || !before.Is(file) {
			added = append(added, file)
		}
	}
	for _, file := range inArrivalOrder(removed) {
		actions = append(actions, delta.Action{Remove: file.Removal(now, dataChange)})
	}
	for _, file := range inArrivalOrder(added) {
		file.DataChange = dataChange
		actions = append(actions, delta.Action{Add: &file})
	}
	if !d.tx.reset && d.last.Version >= 0 { // a rebuild's files say all that there is to say
		for _, file := range d.feed {
			file.DataChange = false
			actions = append(actions, delta.Action{CDC: &file})
		}
	}
	d.feed = nil
	if len(actions) > 0 {
		d.sealed = append(d.sealed, entry{actions, reshaped || slices.ContainsFunc(actions, changesRows)})
		d.last = d.last.Next(actions)
	}
}

// describe returns the protocol and metadata actions that the draft needs, and whether its columns changed.
func (d *Draft) describe() (actions []delta.Action, reshaped bool) {
	if !d.Exists() {
		return nil, false // not created yet, or emptied and left with its old columns
	}
	old := d.last.Metadata
	metadata := old
	if metadata.ID == "" {
		metadata = delta.Metadata{ID: uuid.NewString(), Format: delta.Format{Provider: "parquet"}, CreatedTime: time.Now().UnixMilli()}
	}
	metadata.SchemaString, metadata.Description, metadata.PartitionColumns = delta.EncodeSchema(d.Schema), d.Comment, d.PartitionBy
	metadata.Configuration = map[string]string{}
	maps.Copy(metadata.Configuration, old.Configuration)
	delete(metadata.Configuration, hiddenKey)
	if len(d.Hidden) > 0 {
		metadata.Configuration[hiddenKey] = schema.StructOf(d.Hidden...).String()
	}
	// Delta reserves the feed's column names in a table that has one.
	hasFeed := d.ChangeFeed && !d.Schema.Has(delta.ChangeType) && !d.Schema.Has(delta.CommitVersion)
	hasVectors := d.DeletionVectors || d.last.Protocol.HasVectors() && slices.ContainsFunc(d.Files(), isMarked)
	for key, isOn := range map[string]bool{delta.ChangeFeedKey: hasFeed, delta.VectorsKey: hasVectors} {
		delete(metadata.Configuration, key)
		if isOn {
			metadata.Configuration[key] = "true"
		}
	}
	if protocol, differs := d.last.Protocol.For(hasFeed, hasVectors); differs {
		actions = append(actions, delta.Action{Protocol: &protocol})
	}
	if metadata.SchemaString != old.SchemaString || metadata.Description != old.Description ||
		!slices.Equal(metadata.PartitionColumns, old.PartitionColumns) || !maps.Equal(metadata.Configuration, old.Configuration) {
		actions = append(actions, delta.Action{Metadata: &metadata})
		columns, _ := old.Schema()
		reshaped = !columns.Equal(d.Schema)
	}
	return actions, reshaped
}
