// Package deltasink writes a Delta table outside the lake. A batch is one commit,
// whose txn actions make delivery exactly once.
package deltasink

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"time"

	"github.com/google/uuid"
	"github.com/zeebo/xxh3"

	"ingest/internal/connector/delivery"
	"ingest/internal/engine/schema"
	"ingest/internal/fault"
	"ingest/internal/lake/delta"
	"ingest/internal/lake/storage"
	"ingest/sinks"
)

type options struct{ storage.BucketOptions }

// Check is called by validation.
func (o *options) Check(config sinks.Config) error {
	return delivery.CheckPlace(config, o.BucketOptions)
}

// Connector serves the rows whose format is delta.
func Connector() sinks.Connector {
	return sinks.Connector{Options: func() any { return &options{} }, Open: open, Table: true, Partitions: true}
}

// ownerKey is the table setting that names the sink that made the table.
const ownerKey = "ingest.sink"

type sink struct {
	*delivery.Place
	config sinks.Config
	log    delta.Log
}

func open(_ context.Context, config sinks.Config) (sinks.Sink, error) {
	where, err := delivery.OpenPlace(config, config.Options.(*options).BucketOptions)
	if err != nil {
		return nil, err
	}
	return &sink{Place: where, config: config, log: delta.Log{Store: where.Store, OthersVacuum: true}}, nil
}

var rivals = fault.Backoff{Tries: 5, First: 50 * time.Millisecond, Longest: time.Second}

var errRival = fault.Transient(errors.New("another writer keeps committing first"))

func (s *sink) Deliver(ctx context.Context, batch sinks.Batch) error {
	rows, isOurs := batch.Rows.(delivery.Rows)
	if !isOurs {
		return errors.New("the Delta sink takes only the rows that ingest itself hands it")
	}
	for tries := 1; ; tries++ {
		err := s.try(ctx, batch, rows)
		if errors.Is(err, errRival) && tries < rivals.Tries {
			if err = fault.Sleep(ctx, rivals.Wait(tries)); err == nil {
				continue
			}
		}
		if err != nil {
			return fmt.Errorf("the Delta table %s: %w", s.Store.Locate(""), err)
		}
		return nil
	}
}

// txns mark a batch: by its number, and by its ID, which tells it from another that had that number.
func (s *sink) txns(batch sinks.Batch) (number, id delta.Txn) {
	app, now := appPrefix+s.config.Identity, time.Now().UnixMilli()
	return delta.Txn{AppID: app, Version: batch.Number, LastUpdated: now},
		delta.Txn{AppID: app + ":id", Version: int64(xxh3.HashString(batch.ID) >> 12), LastUpdated: now}
}

func (s *sink) try(ctx context.Context, batch sinks.Batch, rows delivery.Rows) error {
	base, err := s.log.Snapshot(ctx, delta.Latest)
	if errors.Is(err, delta.ErrNoTable) {
		base = delta.Empty()
	} else if err != nil {
		return err
	}
	number, id := s.txns(batch)
	if done, known := base.Txns[id.AppID]; known && done.Version == id.Version {
		return nil
	}
	if base.Protocol.HasVectors() {
		return delta.Lacking(delta.VectorsFeature)
	}
	last := base.Txns[number.AppID].Version
	if err := errors.Join(base.CheckWritable(), delivery.CheckSequence(s.config, batch, last)); err != nil {
		return err
	}
	c := &commit{sink: s, batch: batch, rows: rows, base: base, metadata: base.Metadata}
	defer c.release()
	if err := c.start(last); err != nil {
		return err
	}
	if err := s.WithScratch(func(dir string) error { return c.change(ctx, dir) }); err != nil {
		return err
	}
	actions, err := c.actions(number, id)
	if err != nil {
		return err
	}
	if err := s.log.Commit(ctx, base.Version+1, actions); errors.Is(err, fs.ErrExist) {
		for _, file := range slices.Concat(c.added, c.feed) {
			_ = s.Store.Delete(ctx, file.Key()) // no log names it, so one that stays does no harm
		}
		return errRival
	} else if err != nil {
		return err
	}
	if _, err := s.log.CheckpointIfDue(ctx, base.Next(actions)); err != nil {
		s.config.Warn("the batch is committed, but: " + err.Error())
	}
	return nil
}

// commit is one try at a batch.
type commit struct {
	*sink
	batch    sinks.Batch
	rows     delivery.Rows
	base     *delta.Snapshot
	metadata delta.Metadata
	// owner is set if every row of the table is this sink's.
	owner bool
	// stored are the columns of live, and columns those of the table after the commit.
	stored, columns      schema.Schema
	live, removed, added []delta.File
	// feed are the files of the change data feed. sameRows is set if files are written again though no row changes.
	feed     []delta.File
	sameRows bool
	releases []func()
}

func (c *commit) release() {
	for _, release := range c.releases {
		release()
	}
}

// start decides which of the table's files and columns stay.
func (c *commit) start(last int64) (err error) {
	if c.base.Version < 0 {
		c.metadata = delta.Metadata{
			ID: uuid.NewString(), Format: delta.Format{Provider: "parquet"}, CreatedTime: time.Now().UnixMilli(),
			Configuration: map[string]string{ownerKey: c.config.Identity},
		}
	}
	c.owner, c.live = c.owns(c.base, c.batch), slices.Collect(maps.Values(c.base.Files))
	if c.owner {
		c.metadata.Configuration = maps.Clone(c.metadata.Configuration)
		c.metadata.Configuration[ownerKey] = c.config.Identity
	}
	switch {
	case c.owner && (c.batch.Restart || c.base.Version < 0):
		c.live, c.removed, c.metadata.SchemaString = nil, c.live, ""
		return c.partition()
	case len(c.live) > 0 && last == 0 && len(c.batch.Succeeds) == 0:
		delivery.StartShared(c.config, c.batch)
	case len(c.live) > 0 && c.batch.Restart:
		if err := delivery.RestartShared(c.config, c.batch); err != nil {
			return err
		}
	}
	c.stored, err = c.metadata.Schema()
	return err
}

func (c *commit) actions(txns ...delta.Txn) ([]delta.Action, error) {
	now, operation := time.Now().UnixMilli(), "WRITE"
	if len(c.removed) > 0 {
		operation = "MERGE"
		if c.metadata.Configuration["delta.appendOnly"] == "true" {
			return nil, errors.New("it is set to delta.appendOnly, and this batch changes rows; " +
				"remove that setting, or set options.mode: append")
		}
	}
	info := delta.CommitInfo{Timestamp: now, Operation: operation, EngineInfo: "ingest", TxnID: uuid.NewString()}
	actions := []delta.Action{{CommitInfo: &info}}
	if c.base.Version < 0 {
		actions = append(actions, delta.Action{Protocol: &delta.Protocol{MinReaderVersion: 1, MinWriterVersion: 2}})
	}
	before, after := c.base.Metadata, c.metadata
	if after.SchemaString != before.SchemaString || !slices.Equal(after.PartitionColumns, before.PartitionColumns) ||
		!maps.Equal(after.Configuration, before.Configuration) {
		actions = append(actions, delta.Action{Metadata: &c.metadata})
	}
	for _, former := range c.batch.Succeeds { // a txn cannot be removed, but batch 0 is none
		txns = append(txns, delta.Txn{AppID: appPrefix + former.Identity, LastUpdated: now})
	}
	for _, txn := range txns {
		actions = append(actions, delta.Action{Txn: &txn})
	}
	for _, file := range c.removed {
		actions = append(actions, delta.Action{Remove: file.Removal(now, !c.sameRows)})
	}
	for _, file := range c.added {
		file.DataChange = !c.sameRows
		actions = append(actions, delta.Action{Add: &file})
	}
	for _, file := range c.feed {
		actions = append(actions, delta.Action{CDC: &delta.File{Path: file.Path, PartitionValues: file.PartitionValues, Size: file.Size}})
	}
	return actions, nil
}
