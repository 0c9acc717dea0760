package debezium

import (
	"cmp"
	"slices"
	"strconv"
)

// PostgreSQL's lsn says where a change was written, not where it was committed. A transaction that was open at
// a snapshot has lower ones than the snapshot's rows, which do not have its changes. Those go just above the snapshot.

const (
	mostSnapshots = 16
	// mostOverlaps is the room above a snapshot: no record in PostgreSQL's log is shorter than 24 bytes.
	mostOverlaps = 22
	// mostStraddlers bounds one sink's memory. The changes that matter are the first after a snapshot.
	mostStraddlers = 10_000
)

type snapshot struct {
	LSN       uint64 `json:"lsn"`
	Time      int64  `json:"time"`
	Failovers int    `json:"failovers,omitempty"`
	// Overlaps are the positions, in order, of the first changes that were moved above it. Further ones tie.
	Overlaps []uint64 `json:"overlaps,omitempty"`
}

func (o *observations) addPostgres(p place) {
	switch last := len(o.snapshots) - 1; {
	case p.isIncremental: // its rows are read between the log's transactions
	case p.isSnapshot && last >= 0 && o.snapshots[last].LSN == p.lsn:
		o.snapshots[last].Time = min(o.snapshots[last].Time, p.time)
	case p.isSnapshot:
		o.snapshots = append(o.snapshots, snapshot{LSN: p.lsn, Time: p.time})
	case p.hasSequence && (p.lastCommit == 0 || p.lsn <= p.lastCommit) && len(o.straddlers) < mostStraddlers:
		o.straddlers = append(o.straddlers, p)
	}
}

func (h *History) addSnapshots(found []snapshot, straddlers []place) {
	for _, s := range found {
		s.Failovers = h.failoversBefore(place{file: s.LSN >> segmentBits, time: s.Time})
		h.Snapshots = append(h.Snapshots, s)
	}
	// Of equal ones the first stays, which is the one that was stored.
	order := func(a, b snapshot) int {
		return cmp.Or(cmp.Compare(a.Failovers, b.Failovers), cmp.Compare(a.LSN, b.LSN))
	}
	slices.SortStableFunc(h.Snapshots, order)
	h.Snapshots = slices.CompactFunc(h.Snapshots, func(a, b snapshot) bool { return order(a, b) == 0 })
	h.Snapshots = h.Snapshots[max(len(h.Snapshots)-mostSnapshots, 0):]

	slices.SortFunc(straddlers, func(a, b place) int { return cmp.Compare(a.lsn, b.lsn) })
	for _, p := range straddlers {
		s := h.overlapped(p, h.failoversBefore(p))
		// Only at the end, so that no stored change has its rank taken.
		if s != nil && len(s.Overlaps) < mostOverlaps && (len(s.Overlaps) == 0 || p.lsn > s.Overlaps[len(s.Overlaps)-1]) {
			s.Overlaps = append(slices.Clip(s.Overlaps), p.lsn)
		}
	}
}

// overlapped returns the last snapshot that came between a change and its commit, or nil.
func (h *History) overlapped(p place, failovers int) *snapshot {
	if !p.hasSequence {
		return nil
	}
	for i := range slices.Backward(h.Snapshots) {
		s := &h.Snapshots[i]
		if s.Failovers != failovers || s.LSN < p.lsn {
			continue
		}
		// The first transaction after a connector's first snapshot has no commit before it.
		isFirst := p.lastCommit == 0 && p.time >= s.Time-hour && (i == 0 || h.Snapshots[i-1].Failovers != failovers)
		if s.LSN == p.lsn || p.lastCommit >= s.LSN || p.time > s.Time || isFirst {
			return s
		}
	}
	return nil
}

func (h *History) afterSnapshot(p place, failovers int, number string) string {
	s := h.overlapped(p, failovers)
	if s == nil {
		return number
	}
	rank, _ := slices.BinarySearch(s.Overlaps, p.lsn)
	return strconv.FormatUint(s.LSN+1+uint64(rank), 10)
}
