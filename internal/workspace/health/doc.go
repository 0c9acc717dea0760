// Package health judges whether streams are up to date, and tells the outside world about runs: alerts to a webhook,
// and OpenLineage events. Requests go out in the background, and one that fails never fails a stream.
package health
