package parquet

import (
	"bufio"
	"context"
	"encoding/binary"
	"strconv"
	"time"

	format "github.com/xitongsys/parquet-go/parquet"

	"ingest/internal/decode/infer"
	"ingest/internal/engine"
	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
)

// An INT96 timestamp is the nanosecond of the day and the Julian day, each little-endian. DuckDB reads it only
// to the microsecond, but gives its twelve bytes if the footer calls them a byte array, whose pages look the same.
const (
	int96Bytes  = 12
	julianEpoch = 2440588
)

// allDigits makes an INT96 a byte array, and keeps the nanoseconds of other timestamps.
func allDigits(element *format.SchemaElement) bool {
	if element.GetType() != format.Type_INT96 {
		return zonelessNanos(element)
	}
	element.Type, element.TypeLength = new(format.Type_FIXED_LEN_BYTE_ARRAY), new(int32(int96Bytes))
	return true
}

// checkInt96 finds the columns with digits past the microsecond. If there is one, the rows are read as bytes from then on.
func (f *File) checkInt96(ctx context.Context, session engine.Session, path string, spool Spool) error {
	copied, err := spool(func(out *bufio.Writer) error { return copyEdited(ctx, path, f.size, out, allDigits) })
	if err != nil {
		return err
	}
	source := sqlb.F("read_parquet($1, hive_partitioning = false)", sqlb.LiteralPath(copied))
	raw, err := session.Describe(ctx, sqlb.F("SELECT * FROM $1", source))
	if err != nil {
		return unreadable(ctx, err, copied)
	}
	facts := make([]sqlb.SQL, len(f.Columns))
	for i, c := range f.Columns {
		facts[i] = sqlb.As(sqlb.F("bool_or($1)", anyFiner(sqlb.Ident(c.InEngine), c.Type, raw[i].Type, 0)), "finer"+strconv.Itoa(i))
	}
	row, err := engine.One(ctx, session, sqlb.F("SELECT $1 FROM $2", sqlb.List(facts...), source))
	if err != nil {
		return unreadable(ctx, err, copied)
	}
	for i := range f.Columns {
		if row[i].String == "true" {
			f.Columns[i].Finer, f.source, f.rawInt96 = true, source, true
		}
	}
	return nil
}

// anyFiner tests each INT96 within a value. They are where the file's type has a timestamp and the copy's has bytes.
func anyFiner(value sqlb.SQL, t, raw schema.Type, depth int) sqlb.SQL {
	inAny := func(list sqlb.SQL, t, raw schema.Type) sqlb.SQL {
		item := sqlb.Ident("__item" + strconv.Itoa(depth))
		return sqlb.F("list_bool_or(list_transform($1, lambda $2: $3))", list, item, anyFiner(item, t, raw, depth+1))
	}
	found := sqlb.F("FALSE")
	switch {
	case t.Equal(raw):
	case t.Kind == schema.List:
		return inAny(value, *t.Elem, *raw.Elem)
	case t.Kind == schema.Map:
		keys, values := sqlb.F("map_keys($1)", value), sqlb.F("map_values($1)", value)
		return sqlb.F("($1 OR $2)", inAny(keys, *t.Key, *raw.Key), inAny(values, *t.Elem, *raw.Elem))
	case t.Kind == schema.Struct:
		for i, member := range t.Fields {
			if !member.Type.Equal(raw.Fields[i].Type) {
				found = sqlb.F("($1 OR $2)", found, anyFiner(sqlb.Member(value, member.Name), member.Type, raw.Fields[i].Type, depth))
			}
		}
	case raw.Kind == schema.Binary:
		// A day's nanoseconds fit in six bytes.
		return sqlb.F("CAST(CAST($1[6:6] || $1[5:5] || $1[4:4] || $1[3:3] || $1[2:2] || $1[1:1] AS BIT) AS BIGINT) % 1000 <> 0", value)
	}
	return found
}

// formatInt96 turns an INT96's bytes, as DuckDB prints them, into a timestamp. It leaves any other text alone.
func formatInt96(text string) string {
	raw, ok := infer.FromEscapes(text)
	if !ok || len(raw) != int96Bytes {
		return text
	}
	nanos, day := binary.LittleEndian.Uint64([]byte(raw[:8])), int32(binary.LittleEndian.Uint32([]byte(raw[8:])))
	return time.Unix((int64(day)-julianEpoch)*24*60*60, int64(nanos)).UTC().Format("2006-01-02 15:04:05.999999999")
}
