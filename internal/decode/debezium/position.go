package debezium

import (
	"fmt"
	"math/big"
	"strconv"
	"strings"

	"ingest/internal/decode/record"
	"ingest/internal/engine/schema"
)

// position returns a number of up to 38 digits that orders the events of one row. It is empty if the
// source has positions but this event lacks one: a time would not compare with the others.
// Stored events hold these numbers, so the encodings can never change.
func position(e event) (number string, known bool, problem string) {
	var ok bool
	switch source, from := e.source, connectorOf(e.source); {
	case from == fromPostgres:
		number, ok = postgres(source)
	case from == fromMySQL:
		number, ok = mysql(source, e.op == schema.OpSnapshot)
	case has(source, "commit_lsn") && member(source, "connector").Text != "db2":
		number, ok = sqlServer(source)
	case has(source, "scn"):
		number, ok = oracle(source)
	case e.time == "":
		return "", false, ""
	default:
		number, ok = digits(e.time, 19)
	}
	if !ok {
		return "", true, "a Debezium event whose position in source cannot be read"
	}
	if number == "" && e.op == schema.OpSnapshot {
		number = "0"
	}
	if trimmed := strings.TrimLeft(number, "0"); trimmed != "" || number == "" {
		return trimmed, true, ""
	}
	return "0", true, ""
}

func connectorOf(source record.Value) connector {
	switch {
	case has(source, "lsn"):
		return fromPostgres
	case has(source, "file") && has(source, "pos"):
		return fromMySQL
	}
	return 0
}

// digits pads a whole number with zeros to a width.
func digits(text string, width int) (string, bool) {
	if text == "" || len(text) > width || strings.Trim(text, "0123456789") != "" {
		return "", false
	}
	return strings.Repeat("0", width-len(text)) + text, true
}

func postgres(source record.Value) (string, bool) {
	lsn := member(source, "lsn").Text
	if lsn == "" {
		// An incremental snapshot has its place only in sequence, as `["last commit","lsn"]`.
		parts := strings.FieldsFunc(member(source, "sequence").Text, func(r rune) bool { return r < '0' || r > '9' })
		if len(parts) == 0 {
			return "", true
		}
		lsn = parts[len(parts)-1]
	}
	if high, low, isHex := strings.Cut(lsn, "/"); isHex {
		h, errHigh := strconv.ParseUint(high, 16, 32)
		l, errLow := strconv.ParseUint(low, 16, 32)
		return strconv.FormatUint(h<<32|l, 10), errHigh == nil && errLow == nil
	}
	return digits(lsn, 20)
}

// mysql joins the log file's number, the offset in it, and the row. A snapshot comes before the first row at its offset.
func mysql(source record.Value, isSnapshot bool) (string, bool) {
	file := member(source, "file").Text
	if file == "" {
		return "", true
	}
	row := uint64(0)
	if !isSnapshot {
		row, _ = strconv.ParseUint(member(source, "row").Text, 10, 64)
		row++
	}
	number, okFile := digits(file[len(strings.TrimRight(file, "0123456789")):], fileDigits)
	offset, okOffset := digits(member(source, "pos").Text, 15)
	index, okRow := digits(strconv.FormatUint(row, 10), 9)
	return number + offset + index, okFile && okOffset && okRow
}

// An LSN of SQL Server is a log file, a block and a slot. Two of them exceed 38 digits,
// so the change's file is kept as its distance from the commit's.
const (
	lsnBits, slotBits, distanceBits, serialBits = 28, 16, 8, 2
	farthest, lastSerial                        = 1<<distanceBits - 1, 1<<serialBits - 1
)

func sqlServer(source record.Value) (string, bool) {
	if member(source, "commit_lsn").Text == "" {
		return "", true
	}
	commit, ok := parseLSN(member(source, "commit_lsn").Text)
	var change [3]uint64
	var nearness, serial uint64
	if text := member(source, "change_lsn").Text; text != "" && ok {
		change, ok = parseLSN(text)
		serial, _ = strconv.ParseUint(member(source, "event_serial_no").Text, 10, 64)
		nearness = farthest - min(farthest, commit[0]-min(commit[0], change[0]))
		if nearness == 0 {
			change, serial = [3]uint64{}, lastSerial // too far back to order: these tie, and go by arrival
		}
	}
	number := new(big.Int)
	for _, part := range [][2]uint64{
		{commit[0], lsnBits}, {commit[1], lsnBits}, {commit[2], slotBits},
		{nearness, distanceBits}, {change[1], lsnBits}, {change[2], slotBits}, {min(serial, lastSerial), serialBits},
	} {
		number.Lsh(number, uint(part[1])).Or(number, new(big.Int).SetUint64(part[0]))
	}
	return number.String(), ok
}

func parseLSN(text string) (lsn [3]uint64, ok bool) {
	n, _ := fmt.Sscanf(text, "%x:%x:%x", &lsn[0], &lsn[1], &lsn[2])
	return lsn, n == len(lsn) && lsn[0] < 1<<lsnBits && lsn[1] < 1<<lsnBits && lsn[2] < 1<<slotBits
}

// oracle orders by commit, so that a transaction that was open during the snapshot still follows it.
func oracle(source record.Value) (string, bool) {
	scn, commit := member(source, "scn").Text, member(source, "commit_scn").Text
	if scn == "" {
		return "", true
	}
	if commit == "" {
		commit = scn
	}
	high, okCommit := digits(commit, 19)
	low, okChange := digits(scn, 19)
	return high + low, okCommit && okChange
}
