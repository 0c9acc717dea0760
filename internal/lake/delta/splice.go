package delta

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"reflect"
	"strings"

	"github.com/apache/thrift/lib/go/thrift"
	"github.com/xitongsys/parquet-go/parquet"
)

// Patch is the row groups of a Parquet file that hold some of its rows. The others can be copied as they are, which takes
// a small part of the time that decoding and encoding them would.
type Patch struct {
	// First and End bound the groups' rows. End is not among them.
	First, End int64

	path     string
	footer   *parquet.FileMetaData
	from, to int
}

// PatchOf returns the row groups that hold a file's rows from low to high.
func PatchOf(path string, low, high int64) (Patch, error) {
	footer, _, err := readFooter(path)
	if err != nil {
		return Patch{}, err
	}
	p := Patch{path: path, footer: footer}
	for _, group := range footer.RowGroups {
		if p.End <= high {
			p.End, p.to = p.End+group.NumRows, p.to+1
		}
		if p.End <= low {
			p.First, p.from = p.End, p.to
		}
	}
	return p, nil
}

// ErrOtherColumns marks a file whose row groups cannot stand among another's.
var ErrOtherColumns = errors.New("the files store their columns differently")

// Apply writes the file anew, with the row groups of some others in the place of the patch.
func (p Patch) Apply(ctx context.Context, path string, inserted ...string) error {
	runs := []run{{p.path, p.footer.RowGroups[:p.from]}}
	for _, other := range inserted {
		footer, _, err := readFooter(other)
		if err != nil {
			return err
		}
		if !reflect.DeepEqual(footer.Schema, p.footer.Schema) || footer.GetCreatedBy() != p.footer.GetCreatedBy() {
			return ErrOtherColumns
		}
		runs = append(runs, run{other, footer.RowGroups})
	}
	return splice(ctx, path, *p.footer, append(runs, run{p.path, p.footer.RowGroups[p.to:]})...)
}

// CopyColumns writes some columns of a file that DuckDB wrote as a file of their own.
func CopyColumns(ctx context.Context, from, to string, names []string) error {
	footer, _, err := readFooter(from)
	if err != nil {
		return err
	}
	if !strings.HasPrefix(footer.GetCreatedBy(), "DuckDB") { // another writer's footer may describe the columns a second time
		return ErrOtherColumns
	}
	columns := columnsIn(footer.Schema)
	footer.Schema, footer.Schema[0].NumChildren = footer.Schema[:1:1], new(int32(len(names)))
	var leaves []int
	for _, name := range names {
		column, ok := columns[name]
		if !ok {
			return ErrOtherColumns
		}
		footer.Schema, leaves = append(footer.Schema, column.elements...), append(leaves, column.leaves...)
	}
	footer.ColumnOrders = pick(footer.ColumnOrders, leaves)
	for _, group := range footer.RowGroups {
		group.Columns, group.TotalByteSize, group.TotalCompressedSize = pick(group.Columns, leaves), 0, nil
		for _, chunk := range group.Columns {
			group.TotalByteSize += chunk.MetaData.TotalUncompressedSize
		}
	}
	return splice(ctx, to, *footer, run{from, footer.RowGroups})
}

// storedColumn is a column at the top of a file: its part of the schema, and the positions of its chunks in a row group.
type storedColumn struct {
	elements []*parquet.SchemaElement
	leaves   []int
}

func columnsIn(elements []*parquet.SchemaElement) map[string]*storedColumn {
	columns := map[string]*storedColumn{}
	var column *storedColumn
	leaf, below := 0, int32(0)
	for _, element := range elements[1:] {
		if below == 0 {
			column, below = &storedColumn{}, 1
			columns[element.Name] = column
		}
		column.elements, below = append(column.elements, element), below+element.GetNumChildren()-1
		if element.GetNumChildren() == 0 {
			column.leaves, leaf = append(column.leaves, leaf), leaf+1
		}
	}
	return columns
}

// pick returns the items at some positions, if there are any items.
func pick[T any](items []T, positions []int) (picked []T) {
	for _, i := range positions {
		if i < len(items) {
			picked = append(picked, items[i])
		}
	}
	return picked
}

// run is some row groups of a file.
type run struct {
	path   string
	groups []*parquet.RowGroup
}

// splice writes a file of row groups that have a footer's schema.
func splice(ctx context.Context, path string, footer parquet.FileMetaData, runs ...run) error {
	out, err := os.Create(path)
	if err != nil {
		return err
	}
	defer out.Close()
	if _, err := out.WriteString(magic); err != nil {
		return err
	}
	footer.RowGroups, footer.NumRows = nil, 0
	for _, r := range runs {
		if err := copyGroups(out, r.path, r.groups); err != nil {
			return err
		}
		for _, group := range r.groups {
			footer.RowGroups, footer.NumRows = append(footer.RowGroups, group), footer.NumRows+group.NumRows
		}
	}
	serializer := thrift.NewTSerializer()
	serializer.Protocol = thrift.NewTCompactProtocolConf(serializer.Transport, nil)
	tail, err := serializer.Write(ctx, &footer)
	if err != nil {
		return err
	}
	_, err = out.Write(append(binary.LittleEndian.AppendUint32(tail, uint32(len(tail))), magic...))
	return errors.Join(err, out.Close())
}

const magic = "PAR1"

// copyGroups appends row groups' pages to a file, and moves their offsets with them. Indexes, which lie elsewhere, are left out.
func copyGroups(out *os.File, from string, groups []*parquet.RowGroup) error {
	in, err := os.Open(from)
	if err != nil {
		return err
	}
	defer in.Close()
	for _, group := range groups {
		group.FileOffset, group.Ordinal = nil, nil
		for _, chunk := range group.Columns {
			meta := chunk.MetaData
			start := meta.DataPageOffset
			if dictionary := meta.GetDictionaryPageOffset(); dictionary > 0 {
				start = min(start, dictionary)
			}
			at, err := out.Seek(0, io.SeekCurrent)
			if err == nil {
				_, err = in.Seek(start, io.SeekStart)
			}
			if err == nil {
				_, err = io.CopyN(out, in, meta.TotalCompressedSize)
			}
			if err != nil {
				return err
			}
			if meta.GetDictionaryPageOffset() > 0 {
				*meta.DictionaryPageOffset += at - start
			}
			meta.DataPageOffset += at - start
			meta.IndexPageOffset, meta.BloomFilterOffset, *chunk = nil, nil, parquet.ColumnChunk{MetaData: meta}
		}
	}
	return nil
}
