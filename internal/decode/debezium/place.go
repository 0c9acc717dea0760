package debezium

import (
	"strconv"
	"strings"

	"ingest/internal/engine/schema"
)

// connector names a source whose positions a History may adjust.
type connector uint8

const (
	fromPostgres connector = iota + 1
	fromMySQL
)

const (
	// placeDigits is the width of MySQL's positions, of which fileDigits number the file.
	placeDigits, fileDigits = 36, 12
	// segmentBits make files of PostgreSQL's log.
	segmentBits = 24
)

// place is where and when an event of PostgreSQL or MySQL was logged.
type place struct {
	connector connector
	// position grows from commit to commit, and has placeDigits.
	position string
	file     uint64
	// server is where a change of MySQL's was first made.
	server string
	// time is in milliseconds since the epoch.
	time                      int64
	isSnapshot, isIncremental bool

	// PostgreSQL's sequence has the last commit before the event, which is 0 if the connector has seen none.
	lsn, lastCommit uint64
	hasSequence     bool
}

// storedPlace returns as much of a place as a stored number tells.
func storedPlace(from connector, number string, time int64) (p place, ok bool) {
	p = place{connector: from, time: time}
	if p.position, ok = digits(number, placeDigits); !ok {
		return p, false
	}
	if from == fromMySQL {
		p.file, _ = strconv.ParseUint(p.position[:fileDigits], 10, 64)
		return p, true
	}
	p.lsn, _ = strconv.ParseUint(number, 10, 64)
	p.file = p.lsn >> segmentBits
	return p, true
}

// placeOf fails for another connector's event, and for one with no position or time.
func placeOf(e event) (place, bool) {
	time, err := strconv.ParseInt(member(e.source, "ts_ms").Text, 10, 64)
	from := connectorOf(e.source)
	if from == 0 || e.position == "0" || err != nil && from == fromMySQL {
		return place{}, false
	}
	p, ok := storedPlace(from, e.position, time)
	p.isSnapshot, p.isIncremental = e.op == schema.OpSnapshot, member(e.source, "snapshot").Text == "incremental"
	if from == fromMySQL {
		if p.server = member(e.source, "server_id").Text; p.server == "0" {
			p.server = ""
		}
		return p, ok
	}
	var commit string
	commit, _, p.hasSequence = strings.Cut(member(e.source, "sequence").Text, ",")
	p.lastCommit, _ = strconv.ParseUint(strings.Trim(commit, `[" `), 10, 64)
	if p.lastCommit > p.lsn {
		p.position, _ = digits(strconv.FormatUint(p.lastCommit, 10), placeDigits)
		p.file = p.lastCommit >> segmentBits
	}
	return p, ok
}

func (o *observations) addPlace(p place) {
	o.connector = p.connector
	if p.connector == fromPostgres {
		o.addPostgres(p)
	}
	// Without the last commit, a long transaction of PostgreSQL's would look like a failover.
	if p.time > 0 && (p.connector == fromMySQL || p.lastCommit > 0 || p.isSnapshot && p.hasSequence) {
		o.addToSpan(p)
	}
}
