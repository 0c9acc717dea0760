package debezium

import (
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
)

// After a failover, a reset or a move to a new server, positions may start lower. That shows as a later event with a
// lower position. Events from then on get the number of failovers in front of their position, so those before keep theirs.

// hour is longer than any statement is taken to run. MySQL dates an event by when its statement began.
const hour = int64(time.Hour / time.Millisecond)

// span sums up the events of one server, file and second, or those of one snapshot.
type span struct {
	spanKey
	low, high   string
	first, last int64
}

type spanKey struct {
	server string
	file   uint64
	second int64
	// snapshot is a snapshot's position.
	snapshot string
}

func (o *observations) addToSpan(p place) {
	key := spanKey{server: p.server, file: p.file, second: p.time / 1000}
	if p.isSnapshot {
		key.server, key.second, key.snapshot = "", 0, p.position
	}
	s := o.spans[key]
	if s == nil {
		key.server = strings.Clone(key.server)
		s = &span{key, p.position, p.position, p.time, p.time}
		o.spans[key] = s
	}
	s.low, s.high, s.first, s.last = min(s.low, p.position), max(s.high, p.position), min(s.first, p.time), max(s.last, p.time)
}

// head is the highest position since the last failover, and the latest time.
type head struct {
	Position string `json:"position"`
	File     uint64 `json:"file"`
	Time     int64  `json:"time"`
	// Servers have written to that file. A replica's log may have several.
	Servers []string `json:"servers,omitempty"`
	// Recent has the files of the last hour, and when each last had an event.
	Recent map[uint64]int64 `json:"recent,omitempty"`
}

type failover struct {
	// Before is where the old log ended, and Time when the new one had its first event.
	Before head  `json:"before"`
	Time   int64 `json:"time"`
}

// followLog moves the head through spans in the order of their time.
func (h *History) followLog(spans []span) {
	h.Head.Recent = maps.Clone(h.Head.Recent)
	// A table's turn in a snapshot may come long after changes that follow the snapshot's position.
	// So a snapshot must also lie below a file that was reached before any of those.
	reached := h.Head.File
	for _, s := range spans {
		isSnapshot := s.snapshot != ""
		if (!isSnapshot || s.file < reached) && h.Head.isRestartedBy(s) {
			h.Head.Recent = nil
			h.Failovers, h.Head = append(h.Failovers, failover{h.Head, s.first}), head{}
			reached = s.file
		}
		if isSnapshot {
			reached = max(reached, s.file)
		}
		wasBefore := len(h.Failovers) > 0 && h.Failovers[len(h.Failovers)-1].follows(s.server, s.file, s.first)
		if !wasBefore && (!isSnapshot || s.high >= h.Head.Position) {
			h.Head.advance(s)
		}
	}
}

func (h *head) isRestartedBy(s span) bool {
	if s.low >= h.Position || s.first < h.Time || s.first == h.Time && s.file == h.File {
		return false
	}
	// A long statement is logged after later ones, but those continue the files of the time before it.
	belowRecent := s.file < h.File
	for file := range h.Recent {
		belowRecent = belowRecent && s.file < file
	}
	switch {
	case s.snapshot != "":
		return belowRecent
	case s.server != "" && len(h.Servers) > 0 && !slices.Contains(h.Servers, s.server):
		return true
	case s.server != "" && len(h.Servers) == 0 && belowRecent:
		return true
	}
	return belowRecent && s.file+1 < h.File || s.first-h.Time > hour
}

func (h *head) advance(s span) {
	if s.file > h.File {
		h.Servers = nil
	}
	if s.server != "" && s.file >= h.File && !slices.Contains(h.Servers, s.server) {
		h.Servers = append(slices.Clip(h.Servers), s.server)
	}
	h.Position, h.File, h.Time = max(h.Position, s.high), max(h.File, s.file), max(h.Time, s.first)
	if s.snapshot == "" {
		h.Time = max(h.Time, s.last)
	}
	if h.Recent == nil {
		h.Recent = map[uint64]int64{}
	}
	if _, known := h.Recent[s.file]; !known {
		maps.DeleteFunc(h.Recent, func(_ uint64, last int64) bool { return h.Time-last > hour })
	}
	h.Recent[s.file] = max(h.Recent[s.file], s.first)
}

// follows reports whether the failover came after an event. Either log's events may arrive late.
func (f failover) follows(server string, file uint64, time int64) bool {
	oldServer := server == "" || len(f.Before.Servers) == 0 || slices.Contains(f.Before.Servers, server)
	oldLog := oldServer && file >= f.Before.File
	return time < f.Before.Time || oldLog && (time < f.Time || time == f.Before.Time)
}

func (h *History) failoversBefore(p place) int {
	count := len(h.Failovers)
	for count > 0 && h.Failovers[count-1].follows(p.server, p.file, p.time) {
		count--
	}
	return count
}

// afterFailovers leaves 34 digits for a position, since MySQL numbers its files in 31 bits.
func afterFailovers(count int, number string) string {
	const width = 34
	if count == 0 {
		return number
	}
	return strconv.Itoa(count) + strings.Repeat("0", max(width-len(number), 0)) + number
}
