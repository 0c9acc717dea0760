package flow

import (
	"context"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"

	"github.com/zeebo/xxh3"

	"ingest/internal/engine"
	"ingest/internal/pipeline"
	"ingest/sinks"
)

// sinkIdentity is the same for every run of a sink in one lake.
func sinkIdentity(lakeID, stream string) string {
	digest := xxh3.HashString128(lakeID + "/" + strings.ToLower(stream)).Bytes()
	return hex.EncodeToString(digest[:])
}

// home is the environment that a lake is used in, and a digest of its `lake` setting.
type home struct {
	Environment string `json:"environment"`
	Lake        string `json:"lake"`
}

func (d *deliver) home() *home {
	metadata := d.env.Graph.Metadata
	return &home{metadata.Environment, fmt.Sprintf("%08x", uint32(xxh3.HashString(metadata.Settings.Lake)))}
}

// isCopy reports whether the lake was copied for another environment, with its id. One that only moved stays in its own.
func (d *deliver) isCopy(state *deliveries) bool {
	was, now := state.Home, d.home()
	return was != nil && was.Environment != now.Environment && was.Lake != now.Lake
}

// open connects to the target, once.
func (d *deliver) open(ctx context.Context) error {
	if d.sink != nil {
		return nil
	}
	defer timed(ctx, engine.Sink)()
	id, err := d.env.Lake.ID(ctx)
	if err != nil {
		return err
	}
	first, err := d.env.originOf(ctx, d.flow)
	if err != nil {
		return err
	}
	config := d.connection.Config
	config.Stream, config.Identity, config.Warn = d.flow.Step, sinkIdentity(id, first.Stream), d.warnings.add
	config.FirstName, config.Source, d.firstName = first.Stream, firstSource(first, config.Source), first.Stream
	sink, err := d.connection.Connector.Open(ctx, config)
	if err == nil {
		d.sink = sink
	}
	return err
}

// clearance is how a sink may begin, or begin again, in its target.
type clearance struct {
	// empties is set if a restart takes the earlier rows away by itself, without deletes.
	empties bool
	// succeeds are the other lakes' sinks that this one replaces.
	succeeds []sinks.Writer
}

// checkTarget refuses a target that is another lake's, and a restart that would delete rows which others added.
func (d *deliver) checkTarget(ctx context.Context, state *deliveries) (clearance, error) {
	next := state.Pending
	if err := d.open(ctx); err != nil {
		return clearance{}, err
	}
	surveyor, ok := d.sink.(sinks.Surveyor)
	if !ok {
		return clearance{empties: d.connection.Connector.Table}, nil
	}
	survey, err := surveyor.Survey(ctx)
	if err != nil {
		return clearance{}, err
	}
	lakeID, err := d.env.Lake.ID(ctx)
	if err != nil {
		return clearance{}, err
	}
	rivals := slices.DeleteFunc(slices.Clone(survey.Writers), func(w sinks.Writer) bool { return !d.isRival(lakeID, w) })
	hasBegun := slices.ContainsFunc(survey.Writers, func(w sinks.Writer) bool { return isSink(w, lakeID, d.firstName) })
	if survey.Sent < 0 {
		survey.Sent = next.AtMost
	}
	switch {
	case len(rivals) > 0 && next.TakeOver:
		return clearance{empties: true, succeeds: rivals}, nil
	case len(rivals) > 0 && !hasBegun:
		return clearance{}, d.takenBy(rivals[0])
	case hasBegun && d.isCopy(state) && !next.TakeOver:
		return clearance{}, d.takenBy(sinks.Writer{Stream: d.flow.Step})
	case next.Restart && survey.Rows > survey.Sent && !next.AllowLoss:
		return clearance{}, Loss{d.flow, fmt.Sprintf("%d of the target's %d rows for good (others added them)",
			survey.Rows-survey.Sent, survey.Rows)}
	}
	return clearance{empties: survey.Empties}, nil
}

func isSink(w sinks.Writer, lakeID, stream string) bool {
	return strings.HasPrefix(sinkIdentity(lakeID, stream), w.Identity)
}

// isRival reports whether a sink is of another lake, and not one that the stream agrees to share its target with.
// It cannot share with its namesake: that is this stream under another environment.
func (d *deliver) isRival(lakeID string, w sinks.Writer) bool {
	isShared := d.connection.Delivery.Shared && w.Stream != "" && !strings.EqualFold(w.Stream, d.firstName)
	if isShared || isSink(w, lakeID, w.Stream) || isSink(w, lakeID, d.firstName) {
		return false
	}
	return len(d.env.Graph.Flows(func(f *pipeline.Flow) bool { return f.Deliver != nil && isSink(w, lakeID, f.Step) })) == 0
}

func (d *deliver) takenBy(rival sinks.Writer) error {
	who, share := "a sink", ""
	if rival.Stream != "" {
		who = "the sink " + rival.Stream
	}
	if rival.Stream != "" && !strings.EqualFold(rival.Stream, d.flow.Step) {
		share = ", or set options.shared to write beside it"
	}
	return fmt.Errorf("its target belongs to %s of another lake (another environment's, or one that is gone), so nothing was sent; "+
		"give this lake a target of its own, as with a variable%s. To delete what that sink wrote and send this lake's rows in its place, "+
		"run: ingest sync --full-refresh --take-over %s", who, share, d.flow.Name)
}
