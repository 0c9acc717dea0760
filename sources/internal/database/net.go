package database

import (
	"bufio"
	"encoding/binary"
	"io"
	"os"
	"slices"

	"github.com/zeebo/xxh3"

	"ingest/internal/engine/schema"
)

// IsEnforced reports whether a table's own unique key keeps the stream's keys unique after every changed row.
func IsEnforced(columns []Column, keys []int, unique []string) bool {
	isKey := func(name string) bool {
		return slices.ContainsFunc(keys, func(key int) bool { return columns[key].Name == name })
	}
	return len(unique) > 0 && !slices.ContainsFunc(unique, func(name string) bool { return !isKey(name) })
}

// Net reduces a transaction to its net effect, for keys that need be unique only at commit. Row by row,
// SET id = id + 1 gives two rows one key for a moment, and the removal of the old one would take the new one with it.
// The rows wait on disk; memory holds their hashes.
type Net struct {
	scratch func() (string, error)
	file    *os.File
	spool   *bufio.ReadWriter
	spooled int
	rows    map[xxh3.Uint128]netRow
	line    []byte
}

type netRow struct {
	key xxh3.Uint128
	// count is how often the row was added, less how often it was removed.
	count int
}

// Net returns the batch's own.
func (l *Landing) Net() *Net {
	if l.net == nil {
		l.net = &Net{scratch: l.out.Scratch}
	}
	return l.net
}

// Change notes that a whole row took the place of another. Before is nil for an insert, and after for a delete.
func (n *Net) Change(keys []int, before, after Row) error {
	if err := n.add(keys, before, -1); err != nil {
		return err
	}
	return n.add(keys, after, 1)
}

func (n *Net) add(keys []int, row Row, count int) error {
	if row == nil {
		return nil
	}
	if err := n.open(); err != nil {
		return err
	}
	n.line = n.line[:0]
	for _, key := range keys {
		n.line = appendSized(n.line, row[key])
	}
	key := xxh3.Hash128(n.line)
	n.line = n.line[:0]
	for _, value := range row {
		n.line = appendSized(n.line, value)
	}
	hash := xxh3.Hash128(n.line)
	n.rows[hash] = netRow{key, n.rows[hash].count + count}
	n.spooled++
	_, _ = n.spool.Write(binary.AppendUvarint(n.spool.AvailableBuffer(), uint64(len(n.line)))) // the next write reports it
	_, err := n.spool.Write(n.line)
	return err
}

func (n *Net) open() error {
	if n.rows == nil {
		n.rows = map[xxh3.Uint128]netRow{}
	}
	if n.file != nil {
		return nil
	}
	dir, err := n.scratch()
	if err == nil {
		n.file, err = os.CreateTemp(dir, "transaction-*")
		n.spool = bufio.NewReadWriter(bufio.NewReader(n.file), bufio.NewWriter(n.file))
	}
	return err
}

// appendSized puts the length plus one before a value, or 0 for NULL.
func appendSized(line, value []byte) []byte {
	if value == nil {
		return append(line, 0)
	}
	return append(binary.AppendUvarint(line, uint64(len(value))+1), value...)
}

func splitSized(line []byte) (row Row) {
	for len(line) > 0 {
		size, width := binary.Uvarint(line)
		line = line[width:]
		if size == 0 {
			row = append(row, nil)
			continue
		}
		row, line = append(row, line[:size-1:size-1]), line[size-1:]
	}
	return row
}

// Commit lands one change for each key whose row differs, and starts the next transaction.
func (n *Net) Commit(land func(op string, row Row) error) error {
	if n.spooled == 0 {
		return nil
	}
	had, has := map[xxh3.Uint128]bool{}, map[xxh3.Uint128]bool{}
	for _, row := range n.rows {
		had[row.key], has[row.key] = had[row.key] || row.count < 0, has[row.key] || row.count > 0
	}
	return n.replay(func(line []byte) error {
		hash := xxh3.Hash128(line)
		row := n.rows[hash]
		delete(n.rows, hash)
		switch {
		case row.count > 0 && had[row.key]:
			return land(schema.OpUpdate, splitSized(line))
		case row.count > 0:
			return land(schema.OpInsert, splitSized(line))
		case row.count < 0 && !has[row.key]:
			return land(schema.OpDelete, splitSized(line))
		}
		return nil
	})
}

// replay visits the spooled rows, and empties the spool.
func (n *Net) replay(visit func(line []byte) error) error {
	if err := n.spool.Flush(); err != nil {
		return err
	}
	n.spool.Reader.Reset(io.NewSectionReader(n.file, 0, 1<<62))
	for ; n.spooled > 0; n.spooled-- {
		size, err := binary.ReadUvarint(n.spool)
		if err != nil {
			return err
		}
		n.line = slices.Grow(n.line[:0], int(size))[:size]
		if _, err := io.ReadFull(n.spool, n.line); err != nil {
			return err
		}
		if err := visit(n.line); err != nil {
			return err
		}
	}
	n.rows = nil
	_, err := n.file.Seek(0, io.SeekStart)
	return err
}
