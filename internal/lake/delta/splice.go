package delta

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"reflect"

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
	type run struct {
		path   string
		groups []*parquet.RowGroup
	}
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
	runs = append(runs, run{p.path, p.footer.RowGroups[p.to:]})
	out, err := os.Create(path)
	if err != nil {
		return err
	}
	defer out.Close()
	if _, err := out.WriteString(magic); err != nil {
		return err
	}
	footer := *p.footer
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
