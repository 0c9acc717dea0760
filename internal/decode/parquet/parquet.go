// Package parquet looks into Parquet files through DuckDB, which also reads the clean ones in place.
package parquet

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"ingest/internal/decode/infer"
	"ingest/internal/engine"
	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
)

// File is a Parquet file whose every page has been read once.
type File struct {
	Columns []*Column
	Rows    int64
	// Physical differs between files whose columns are not stored alike.
	Physical string
	// Groups has the rows of each row group, for a file that is worth reading a slice at a time.
	Groups []int64
	// Ranges bound the numbers at places in the columns' types.
	Ranges map[*schema.Type]infer.Range

	source sqlb.SQL
	size   int64
	// rawInt96 is set if source gives the bytes of the INT96 timestamps.
	hasInt96, rawInt96 bool
	// instants has the places in the columns' types that are marked in Column.utc.
	instants map[*schema.Type]bool
}

// Column is a column at the top of a file.
type Column struct {
	// Key is the file's name for it. InEngine is DuckDB's, which differs if names collide.
	Key, InEngine string
	Type          schema.Type
	// Zoneless is set if it has timestamps with no zone, and Finer if one has digits past the microsecond.
	Zoneless, Finer bool

	native string
	// asText is Type with text for every scalar, and DuckDB's names. elements are the file's own names within the column.
	asText   schema.Type
	elements []string
	// utc is set for each scalar within the column that is an instant though DuckDB gives it no zone, as an INT96 is.
	utc []bool
}

// Spool writes a scratch file, and returns its path.
type Spool func(write func(*bufio.Writer) error) (string, error)

// Open reads a file's schema, and then all of it, so that a corrupt page costs only this file.
func Open(ctx context.Context, session engine.Session, path string, size int64, spool Spool) (*File, error) {
	f := &File{size: size, instants: map[*schema.Type]bool{}, Ranges: map[*schema.Type]infer.Range{}}
	hasNanos, err := f.readElements(ctx, session, path)
	if err == nil {
		err = verifyPages(ctx, session, path, size)
	}
	if err != nil {
		return nil, unreadable(ctx, err, path)
	}
	if hasNanos {
		if path, err = spool(func(out *bufio.Writer) error { return copyEdited(ctx, path, size, out, zonelessNanos) }); err != nil {
			return nil, err
		}
	}
	f.source = sqlb.F("read_parquet($1, hive_partitioning = false)", sqlb.LiteralPath(path))
	if err = f.describe(ctx, session); err == nil {
		err = f.check(ctx, session)
	}
	if err == nil && size > engine.SliceBytes && !f.hidesRowNumber() {
		err = f.readGroups(ctx, session, path)
	}
	if err = unreadable(ctx, err, path); err == nil && f.hasInt96 {
		err = f.checkInt96(ctx, session, path, spool)
	}
	for _, c := range f.Columns {
		c.asText = c.Type.AsText(func(schema.Kind) bool { return true }) // so that no digit passes through a JSON number
		restoreNames(&c.Type, c.elements[1:])
	}
	return f, err
}

// restoreNames takes off the numbers that DuckDB adds to members whose names collide, and returns the elements left over.
func restoreNames(t *schema.Type, elements []string) []string {
	if t.Elem != nil {
		elements = restoreNames(t.Elem, elements)
	}
	for i := range t.Fields {
		f := &t.Fields[i]
		at := slices.IndexFunc(elements, func(name string) bool {
			return name == f.Name || strings.HasPrefix(f.Name, name+"_") && t.Fields[:i].Has(name)
		})
		if at >= 0 {
			f.Name, elements = elements[at], restoreNames(&f.Type, elements[at+1:])
		}
	}
	return elements
}

var errTooWide = fmt.Errorf("a table holds %d at most; export it as text, or with fewer digits", schema.MaxPrecision)

func unreadable(ctx context.Context, err error, path string) error {
	if _, isMemory := errors.AsType[engine.MemoryError](err); err == nil || isMemory || errors.Is(err, errTooWide) || ctx.Err() != nil {
		return err
	}
	return fmt.Errorf("it is truncated, corrupt or not Parquet that can be read: %s", strings.ReplaceAll(err.Error(), path, "the file"))
}

// readElements walks the file's own schema, for what DuckDB's types do not show.
func (f *File) readElements(ctx context.Context, session engine.Session, path string) (hasNanos bool, err error) {
	query := sqlb.F(`SELECT name, num_children, type, "precision", logical_type FROM parquet_schema($1)`, sqlb.LiteralPath(path))
	elements, err := session.Rows(ctx, query)
	if err != nil || len(elements) == 0 {
		return false, err
	}
	below := int64(0)
	for _, element := range elements[1:] {
		name, logical := element[0].String, element[4].String
		if below == 0 {
			f.Columns, below = append(f.Columns, &Column{Key: name}), 1
		}
		below += element.Int(1) - 1
		isNanos := strings.HasPrefix(logical, "TimestampType(isAdjustedToUTC=1") && strings.Contains(logical, "NanoSeconds")
		hasNanos = hasNanos || isNanos
		c := f.Columns[len(f.Columns)-1]
		c.elements = append(c.elements, name)
		if element.Int(1) == 0 {
			c.utc = append(c.utc, isNanos || element[2].String == "INT96")
		}
		f.hasInt96 = f.hasInt96 || element[2].String == "INT96"
		if digits := element.Int(3); digits > schema.MaxPrecision {
			return false, fmt.Errorf("column %s is a decimal of %d digits, and %w", name, digits, errTooWide)
		}
	}
	return hasNanos, nil
}

func (f *File) readGroups(ctx context.Context, session engine.Session, path string) error {
	const query = "SELECT max(row_group_num_rows) FROM parquet_metadata($1) GROUP BY row_group_id ORDER BY row_group_id"
	groups, err := session.Rows(ctx, sqlb.F(query, sqlb.LiteralPath(path)))
	for _, group := range groups {
		f.Groups = append(f.Groups, group.Int(0))
	}
	return err
}

// hidesRowNumber reports whether a column has the name by which DuckDB gives a row's position.
func (f *File) hidesRowNumber() bool {
	return strings.Contains(strings.ToLower(f.Physical), `"file_row_number"`)
}

var zoneless = regexp.MustCompile(`\bTIMESTAMP(_[A-Z]+)?([^ _]|$)`)

func (f *File) describe(ctx context.Context, session engine.Session) error {
	all := sqlb.F("SELECT * FROM $1", f.source)
	stored, err := session.Describe(ctx, all)
	if err != nil {
		return err
	}
	natives, err := session.Rows(ctx, sqlb.F("SELECT column_type FROM (DESCRIBE $1)", all))
	if err != nil {
		return err
	}
	if len(stored) != len(f.Columns) {
		return fmt.Errorf("its schema lists %d columns, but it has %d", len(f.Columns), len(stored))
	}
	for i, field := range stored {
		c := f.Columns[i]
		c.InEngine, c.Type, c.native = field.Name, field.Type, natives[i][0].String
		before := len(f.instants)
		f.markInstants(&c.Type, c.utc)
		c.Zoneless = len(zoneless.FindAllString(c.native, -1)) > len(f.instants)-before
		f.Physical += fmt.Sprintf("%q %s %t, ", field.Name, c.native, c.utc)
	}
	return nil
}

// markInstants pairs a type's scalars with the file's, which are in the same order, and returns those left over.
func (f *File) markInstants(t *schema.Type, utc []bool) []bool {
	if t.Key != nil {
		utc = f.markInstants(t.Key, utc)
	}
	if t.Elem != nil {
		utc = f.markInstants(t.Elem, utc)
	}
	for i := range t.Fields {
		utc = f.markInstants(&t.Fields[i].Type, utc)
	}
	if t.IsNested() || len(utc) == 0 {
		return utc
	}
	if utc[0] && t.Kind == schema.Timestamp {
		f.instants[t] = true
	}
	return utc[1:]
}

// Keep leaves out the columns that are not wanted.
func (f *File) Keep(wanted func(key string) bool) {
	f.Columns = slices.DeleteFunc(f.Columns, func(c *Column) bool { return !wanted(c.Key) })
}
