package delta

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"math/big"
	"os"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/xitongsys/parquet-go/parquet"
	"github.com/xitongsys/parquet-go/reader"

	"ingest/internal/engine/schema"
)

const (
	// indexedColumns is twice Delta's default, so that it covers that however a reader counts.
	indexedColumns = 64
	boundRunes     = 32
)

// Describe reads a Parquet file's footer, and returns its size and statistics as a File without a path.
func Describe(path string, columns schema.Schema) (File, error) {
	footer, size, err := readFooter(path)
	if err != nil {
		return File{}, fmt.Errorf("%s: %w", path, err)
	}
	stats := Stats{
		NumRecords: footer.NumRows,
		MinValues:  map[string]json.RawMessage{}, MaxValues: map[string]json.RawMessage{}, NullCount: map[string]json.RawMessage{},
	}
	chunks := map[string][]*parquet.ColumnMetaData{}
	for _, group := range footer.RowGroups {
		for _, chunk := range group.Columns {
			if meta := chunk.MetaData; meta != nil && len(meta.PathInSchema) == 1 {
				chunks[meta.PathInSchema[0]] = append(chunks[meta.PathInSchema[0]], meta)
			}
		}
	}
	complete := true
	for _, column := range columns[:min(len(columns), indexedColumns)] {
		complete = stats.add(column, chunks[column.Name]) && complete
	}
	// The protocol lets a column go without bounds, but delta-rs then takes them for NULL and skips the
	// file. A file with no bounds at all is read by everyone.
	if !complete {
		stats.MinValues, stats.MaxValues = nil, nil
	}
	text, err := json.Marshal(stats)
	return File{Size: size, ModificationTime: time.Now().UnixMilli(), DataChange: true, Stats: string(text)}, err
}

func readFooter(path string) (footer *parquet.FileMetaData, size int64, err error) {
	defer asError(&err)
	file, err := os.Open(path)
	if err != nil {
		return nil, 0, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, 0, err
	}
	var end [8]byte
	_, err = file.ReadAt(end[:], info.Size()-8)
	length := int64(binary.LittleEndian.Uint32(end[:])) + 8
	if err != nil || string(end[4:]) != "PAR1" || length > info.Size() {
		return nil, 0, errors.New("not a whole Parquet file")
	}
	tail := make([]byte, length)
	if _, err := file.ReadAt(tail, info.Size()-length); err != nil {
		return nil, 0, err
	}
	parsed := reader.ParquetReader{PFile: newMemoryFile(tail)}
	err = parsed.ReadFooter()
	return parsed.Footer, info.Size(), err
}

// add records a column's statistics, and reports false if it should have bounds but has none.
func (s Stats) add(column schema.Field, chunks []*parquet.ColumnMetaData) bool {
	var nulls int64
	var low, high []byte
	bounded := true
	for _, chunk := range chunks {
		found := chunk.Statistics
		if found == nil || found.NullCount == nil {
			return false
		}
		nulls += *found.NullCount
		if *found.NullCount == chunk.NumValues {
			continue
		}
		// Writers leave the bounds out, or make them NaN, when a chunk holds a NaN.
		if found.MinValue == nil || found.MaxValue == nil || isNaN(chunk.Type, found.MinValue) || isNaN(chunk.Type, found.MaxValue) {
			bounded = false
			continue
		}
		if low == nil || compareBounds(chunk.Type, found.MinValue, low) < 0 {
			low = found.MinValue
		}
		if high == nil || compareBounds(chunk.Type, found.MaxValue, high) > 0 {
			high = found.MaxValue
		}
	}
	if len(chunks) > 0 {
		s.NullCount[column.Name] = strconv.AppendInt(nil, nulls, 10)
	}
	if column.Type.Kind == schema.Binary || bounded && low == nil {
		return true
	}
	if !bounded {
		return false
	}
	least, greatest := formatBound(column.Type, chunks[0].Type, low, false), formatBound(column.Type, chunks[0].Type, high, true)
	s.MinValues[column.Name], s.MaxValues[column.Name] = least, greatest
	return least != nil && greatest != nil
}

func plainInt(raw []byte) int64 {
	if len(raw) == 4 {
		return int64(int32(binary.LittleEndian.Uint32(raw)))
	}
	return int64(binary.LittleEndian.Uint64(raw))
}

func plainFloat(raw []byte) float64 {
	if len(raw) == 4 {
		return float64(math.Float32frombits(binary.LittleEndian.Uint32(raw)))
	}
	return math.Float64frombits(binary.LittleEndian.Uint64(raw))
}

// unscaled reads a decimal's digits: an integer, or big-endian two's complement.
func unscaled(t parquet.Type, raw []byte) *big.Int {
	if t == parquet.Type_INT32 || t == parquet.Type_INT64 {
		return big.NewInt(plainInt(raw))
	}
	return schema.Unscaled(raw)
}

func isFloat(t parquet.Type) bool { return t == parquet.Type_FLOAT || t == parquet.Type_DOUBLE }

func isNaN(t parquet.Type, raw []byte) bool { return isFloat(t) && math.IsNaN(plainFloat(raw)) }

func compareBounds(t parquet.Type, a, b []byte) int {
	switch {
	case t == parquet.Type_INT32 || t == parquet.Type_INT64:
		return cmp.Compare(plainInt(a), plainInt(b))
	case t == parquet.Type_FIXED_LEN_BYTE_ARRAY:
		return unscaled(t, a).Cmp(unscaled(t, b))
	case isFloat(t):
		return cmp.Compare(plainFloat(a), plainFloat(b))
	}
	return bytes.Compare(a, b)
}

// formatBound returns a bound as JSON, rounded outwards, or nil if it cannot be written safely.
func formatBound(t schema.Type, physical parquet.Type, raw []byte, upper bool) json.RawMessage {
	fixed := len(raw) == 4 || len(raw) == 8
	switch {
	case t.Kind == schema.String:
		return stringBound(string(raw), upper)
	case t.Kind == schema.Bool && len(raw) == 1:
		return strconv.AppendBool(nil, raw[0] != 0)
	case t.Kind == schema.Decimal && physical != parquet.Type_BYTE_ARRAY:
		return json.RawMessage(schema.FormatDecimal(unscaled(physical, raw), t.Scale))
	case !fixed:
		return nil
	case t.IsInteger():
		return strconv.AppendInt(nil, plainInt(raw), 10)
	case t.Kind == schema.Float32 || t.Kind == schema.Float64:
		text, _ := json.Marshal(plainFloat(raw)) // nil for an infinity
		return text
	case t.Kind == schema.Date:
		return timeBound(time.Unix(plainInt(raw)*24*60*60, 0), time.DateOnly)
	case t.Kind == schema.Timestamp:
		at := time.UnixMicro(plainInt(raw))
		if upper {
			at = at.Add(time.Millisecond - time.Microsecond)
		}
		return timeBound(at, "2006-01-02T15:04:05.000Z")
	}
	return nil
}

func timeBound(at time.Time, layout string) json.RawMessage {
	at = at.UTC()
	if at.Year() < 1 || at.Year() > 9999 {
		return nil
	}
	return strconv.AppendQuote(nil, at.Format(layout))
}

func stringBound(text string, upper bool) json.RawMessage {
	end := 0
	for runes := 0; runes < boundRunes && end < len(text); runes++ {
		_, size := utf8.DecodeRuneInString(text[end:])
		end += size
	}
	bound := text[:end]
	if !utf8.ValidString(bound) {
		return nil
	}
	if upper && end < len(text) {
		last, size := utf8.DecodeLastRuneInString(bound)
		if !utf8.ValidRune(last + 1) {
			return nil
		}
		bound = bound[:end-size] + string(last+1)
	}
	quoted, _ := json.Marshal(bound)
	return quoted
}
