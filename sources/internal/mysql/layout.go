package mysql

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"unicode/utf8"

	"github.com/go-mysql-org/go-mysql/replication"
	"github.com/google/uuid"
	"golang.org/x/text/encoding/charmap"

	"ingest/sources/internal/database"
)

// layout formats the rows of the log exactly as a query would give them.
type layout struct {
	columns  []column
	selected []database.Column
	keys     []int
	// labels is nil but for an ENUM or a SET.
	labels []*labels
	// convert asks the server for text in UTF-8.
	convert       func(charset string, text []byte) ([]byte, error)
	before, after database.RowFormatter
}

func (f *follower) newLayout(ctx context.Context, columns []column) (l *layout, err error) {
	l = &layout{columns: columns, selected: selected(columns), labels: make([]*labels, len(columns))}
	l.before.Format, l.after.Format = l.format, l.format
	l.convert = func(charset string, text []byte) (converted []byte, err error) {
		query := fmt.Sprintf("SELECT CONVERT(CONVERT(X'%x' USING %s) USING utf8mb4)", text, quote(charset))
		err = f.db.QueryRowContext(ctx, query).Scan(&converted)
		return converted, err
	}
	for i, c := range columns {
		if c.Kind == "enum" || c.Kind == "set" {
			l.labels[i] = f.labelsOf(ctx, c)
		}
	}
	l.keys, err = database.KeyPositions(l.selected, f.stream.Keys, f.table.primary)
	return l, err
}

func (l *layout) format(text []byte, i int, value any) ([]byte, error) {
	switch value := value.(type) {
	case int8:
		return l.formatInteger(text, i, int64(value), 8)
	case int16:
		return l.formatInteger(text, i, int64(value), 16)
	case int32:
		if l.columns[i].Kind == "mediumint" {
			return l.formatInteger(text, i, int64(value), 24)
		}
		return l.formatInteger(text, i, int64(value), 32)
	case int64:
		return l.formatInteger(text, i, value, 64)
	case int, uint8, uint16, uint32:
		return fmt.Append(text, value), nil
	case string:
		return l.formatBytes(text, i, []byte(value))
	case []byte:
		return l.formatBytes(text, i, value)
	case *replication.JsonDiff:
		return text, unreadable("a writer logged only part of a JSON value, as binlog_row_value_options = PARTIAL_JSON does")
	}
	return formatValue(text, &l.selected[i], value)
}

// formatInteger takes a number that the log may have given the wrong sign, since it need not say which are unsigned.
func (l *layout) formatInteger(text []byte, i int, value int64, bits int) ([]byte, error) {
	switch c := &l.columns[i]; {
	case l.labels[i] != nil:
		label, err := l.labels[i].format(uint64(value))
		return append(text, label...), err
	case c.Unsigned || c.Kind == "bit":
		return strconv.AppendUint(text, uint64(value)<<(64-bits)>>(64-bits), 10), nil
	}
	return strconv.AppendInt(text, value, 10), nil
}

// padded restores the closing zero bytes that the log leaves off a value of fixed length.
func padded(value []byte, length int64) []byte {
	return slices.Concat(value, make([]byte, max(length-int64(len(value)), 0)))
}

func (l *layout) formatBytes(text []byte, i int, value []byte) (_ []byte, err error) {
	switch c := &l.columns[i]; c.Kind {
	case "binary":
		value = padded(value, c.Bytes)
	case "uuid":
		return append(text, uuid.UUID(padded(value, 16)).String()...), nil
	case "inet4":
		return netip.AddrFrom4([4]byte(padded(value, 4))).AppendTo(text), nil
	case "inet6":
		return netip.AddrFrom16([16]byte(padded(value, 16))).AppendTo(text), nil
	case "time":
		if c.Scale > 0 && !slices.Contains(value, '.') {
			value = slices.Concat(value, []byte(".000000")[:1+c.Scale])
		}
	case "json":
		if len(value) == 0 { // what a lax sql_mode stores for NULL, and reads as null
			value = []byte("null")
		}
		return appendJSON(text, value), nil
	default:
		if value, err = l.toUTF8(c.Charset, value); err != nil {
			return text, err
		}
	}
	return formatBytes(text, &l.selected[i], value), nil
}

func (l *layout) toUTF8(charset string, text []byte) ([]byte, error) {
	switch charset {
	case "", "binary", "utf8", "utf8mb3", "utf8mb4":
		return text, nil
	case "latin1":
		converted := make([]byte, 0, len(text))
		for _, b := range text {
			character := charmap.Windows1252.DecodeByte(b)
			if character == utf8.RuneError { // the server gives the five unused bytes their own numbers
				character = rune(b)
			}
			converted = utf8.AppendRune(converted, character)
		}
		return converted, nil
	case "ucs2", "utf16", "utf16le", "utf32", "swe7":
	default:
		if !slices.ContainsFunc(text, func(b byte) bool { return b >= utf8.RuneSelf }) {
			return text, nil
		}
	}
	return l.convert(charset, text)
}
