package ops

import (
	"context"
	"errors"
	"io/fs"

	"ingest/internal/metadata/controldb"
	"ingest/internal/pipeline"
	"ingest/internal/workspace/eventlog"
)

// lastRun returns a flow's last run that did something or failed, or nil. It neither creates nor upgrades control.db.
func lastRun(ctx context.Context, dir string, f *pipeline.Flow) (*eventlog.TimedRun, error) {
	db, err := controldb.OpenExisting(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer db.Close()
	return eventlog.New(db).LastTimedRun(ctx, f.Name, f.Node.String())
}
