package sqlite

import (
	"cmp"
	"database/sql"
	"regexp"

	"github.com/mattn/go-sqlite3"
)

// driverName is SQLite with the function standard_time.
const driverName = "sqlite3 with standard_time"

func init() {
	sql.Register(driverName, &sqlite3.SQLiteDriver{ConnectHook: func(conn *sqlite3.SQLiteConn) error {
		return conn.RegisterFunc("standard_time", standardTime, true)
	}})
}

// comparableTime returns SQL for a time in UTC, whatever its offset and separator. It is NULL for other text.
func comparableTime(text string) string {
	utc := func(text string) string { return "strftime('%Y-%m-%d %H:%M:%f', " + text + ")" }
	return "coalesce(" + utc(text) + ", " + utc("standard_time("+text+")") + ")"
}

// otherTime matches what SQLite itself does not read: +0700, +02, UTC, a decimal comma, and a zone's name after an offset.
var otherTime = regexp.MustCompile(`(?i)^(\d{4}-\d\d-\d\d)[ T](\d\d:\d\d(?::\d\d)?)(?:[.,](\d+))? ?(?:Z|UTC|GMT)?` +
	`(?:([+-]\d\d):?(\d\d)?(?:[ \[].*)?)?$`)

// standardTime rewrites a time as SQLite reads it. Anything else becomes empty.
func standardTime(value any) string {
	text, _ := value.(string)
	parts := otherTime.FindStringSubmatch(text)
	if parts == nil {
		return ""
	}
	day, clock, fraction, hours, minutes := parts[1], parts[2], parts[3], parts[4], parts[5]
	if fraction != "" {
		clock += "." + fraction
	}
	return day + " " + clock + cmp.Or(hours, "+00") + ":" + cmp.Or(minutes, "00")
}
