package sinks

import "context"

// Surveyor is a Sink that can tell what its target holds. ingest asks before a sink's first batch and before a restart,
// and refuses a target that another lake writes, or a restart that would delete rows which the sink did not send.
type Surveyor interface {
	// Survey changes nothing.
	Survey(ctx context.Context) (Survey, error)
}

// Survey is what a target holds.
type Survey struct {
	// Writers are the sinks that have written to it, this one too.
	Writers []Writer
	// Empties is set if a restart takes away all that this sink sent before.
	Empties bool
	// Rows counts what a restart would delete, where that may be more than the sink sent.
	// Sent is how many of those it did send, or -1 if that is not known.
	Rows, Sent int64
}

// Writer is a sink that has written to a target.
type Writer struct {
	// Identity is its Config.Identity, or at least the first 8 characters of that.
	Identity string
	// Stream is its Config.FirstName or else Config.Stream, or empty if that is not known.
	Stream string
}
