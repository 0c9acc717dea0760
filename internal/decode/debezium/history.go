package debezium

import (
	"cmp"
	"maps"
	"slices"
)

// History is what a stream's events have shown that no single event does. The first pass over a batch
// adds to it, the second reads events by it, and it is kept for the next batch.
type History struct {
	// Head is where the source's log has got to, and Failovers are where it started again.
	Head      head       `json:"head,omitzero"`
	Failovers []failover `json:"failovers,omitempty"`
	// Snapshots are PostgreSQL's latest.
	Snapshots []snapshot `json:"snapshots,omitempty"`
	// Decimals says how each column's values are encoded.
	Decimals map[string]encodings `json:"decimals,omitempty"`
}

// Stored describes the events of a table that has no History. A position is empty if there is no such event.
type Stored struct {
	Position, SnapshotPosition string
	// The times are milliseconds since the epoch.
	Time, SnapshotTime int64
}

// observations are what one Sink adds to a History.
type observations struct {
	connector connector
	spans     map[spanKey]*span
	snapshots []snapshot
	// straddlers are PostgreSQL's changes that may have been made before a snapshot and committed after it.
	straddlers []place
	decimals   map[string]encodings
	// ambiguous lists the columns that had a value which only History.Decimals can decode.
	ambiguous map[string]bool
}

// Learn returns the history after the events that some sinks took. Stored, if not nil, stands for the events before those.
// If again is set, the sinks would have read some event otherwise by the new history.
func (h History) Learn(stored *Stored, sinks []*Sink) (next History, again bool) {
	var spans []span
	var snapshots []snapshot
	var straddlers []place
	decimals := map[string]encodings{}
	var from connector
	for _, sink := range sinks {
		from = cmp.Or(from, sink.seen.connector)
		for _, s := range sink.seen.spans {
			spans = append(spans, *s)
		}
		snapshots, straddlers = append(snapshots, sink.seen.snapshots...), append(straddlers, sink.seen.straddlers...)
		for name, seen := range sink.seen.decimals {
			decimals[name] |= seen
		}
	}
	next = History{h.Head, slices.Clone(h.Failovers), slices.Clone(h.Snapshots), map[string]encodings{}}
	slices.SortFunc(spans, func(a, b span) int { return cmp.Or(cmp.Compare(a.first, b.first), cmp.Compare(b.high, a.high)) })
	if stored != nil {
		next.startFrom(*stored, from)
	}
	next.followLog(spans)
	next.addSnapshots(snapshots, straddlers)
	maps.Copy(next.Decimals, h.Decimals)
	maps.Copy(next.Decimals, decimals)
	for _, sink := range sinks {
		for name := range sink.seen.ambiguous {
			again = again || next.Decimals[name] != h.Decimals[name]
		}
	}
	return next, again
}

func (h *History) startFrom(stored Stored, from connector) {
	if last, ok := storedPlace(from, stored.Position, stored.Time); ok && from != 0 && last.time > 0 {
		h.Head = head{Position: last.position, File: last.file, Time: last.time}
	}
	if last, ok := storedPlace(from, stored.SnapshotPosition, stored.SnapshotTime); ok && from == fromPostgres {
		h.Snapshots = []snapshot{{LSN: last.lsn, Time: last.time}}
	}
}

// adjust returns the number that orders an event, given the one that it has by itself.
func (h *History) adjust(p place, number string) string {
	failovers := h.failoversBefore(p)
	if p.connector == fromPostgres && !p.isSnapshot {
		number = h.afterSnapshot(p, failovers, number)
	}
	return afterFailovers(failovers, number)
}
