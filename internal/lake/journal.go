package lake

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"

	"ingest/internal/fault"
	"ingest/internal/lake/delta"
)

// marksInterval is how often a record holds all the marks. Records before the one before that
// are deleted, so a journal has at most twice this many.
const marksInterval = 100

// ErrConflict is the error of a batch that lost to another writer. Nothing of it was committed.
var ErrConflict = fault.Transient(errors.New("another writer committed first"))

// A record is three lines of JSON, so that a reader parses only what it needs:
// the head, the Delta commits, and the changes to the marks.
type record struct {
	head           *Head
	commits, marks []byte
}

type commit struct {
	Role    Role           `json:"role"`
	Version int64          `json:"version"`
	Actions []delta.Action `json:"actions"`
}

func journalDir(name Name) string { return name.root() + "/_ingest/journal" }

func recordKey(name Name, batch int64) string {
	return fmt.Sprintf("%s/%020d.json", journalDir(name), batch)
}

// batches lists a journal's records, oldest first.
func (l *Lake) batches(ctx context.Context, name Name) ([]int64, error) {
	entries, err := l.store.List(ctx, journalDir(name))
	var batches []int64
	for _, entry := range entries {
		if batch, err := strconv.ParseInt(strings.TrimSuffix(entry, ".json"), 10, 64); err == nil {
			batches = append(batches, batch)
		}
	}
	return batches, err
}

func (l *Lake) readLines(ctx context.Context, name Name, batch int64) ([][]byte, error) {
	data, err := l.store.Get(ctx, recordKey(name, batch))
	if err != nil {
		return nil, err
	}
	return bytes.Split(data, []byte("\n")), nil
}

var errCutShort = errors.New("it is cut short")

func (l *Lake) readRecord(ctx context.Context, name Name, batch int64) (record, error) {
	key := recordKey(name, batch)
	lines, err := l.readLines(ctx, name, batch)
	if err != nil {
		return record{}, err
	}
	head := &Head{name: name, lake: l}
	err = json.Unmarshal(lines[0], head)
	if err := l.checkFormat(key, head.Format); err != nil {
		return record{}, err
	}
	if err == nil && len(lines) < 4 {
		err = errCutShort
	}
	if err != nil {
		return record{}, l.damaged(key, err)
	}
	if head.Format == 1 {
		head.dateBookmarks()
	}
	return record{head: head, commits: lines[1], marks: lines[2]}, nil
}

func encodeRecord(head *Head, commits []commit, marks map[string]string) ([]byte, error) {
	var data bytes.Buffer
	encoder := json.NewEncoder(&data)
	err := errors.Join(encoder.Encode(head), encoder.Encode(commits), encoder.Encode(marks))
	return data.Bytes(), err
}

// append creates the record of the head that follows base. This is the commit point.
func (l *Lake) append(ctx context.Context, base, head *Head, commits []commit, marks map[string]string) error {
	if l.readOnly {
		return errors.New("the lake was opened for reading only")
	}
	if err := l.checkBase(ctx, base, head, commits); err != nil {
		return err
	}
	data, err := encodeRecord(head, commits, marks)
	if err != nil {
		return err
	}
	key := recordKey(head.name, head.Batch)
	err = l.store.Create(ctx, key, data)
	if errors.Is(err, fs.ErrExist) {
		// It is ours if an earlier try succeeded but did not hear so.
		var existing []byte
		if existing, err = l.store.Get(ctx, key); err == nil && !bytes.Equal(existing, data) {
			return ErrConflict
		}
	}
	if err != nil {
		return err
	}
	// The number may have come free only after that look.
	batches, err := l.batches(ctx, head.name)
	switch {
	case err != nil:
	case base.Batch == 0:
		err = l.checkBase(ctx, base, head, commits)
	case !slices.Contains(batches, base.Batch):
		err = ErrConflict
	}
	if errors.Is(err, ErrConflict) || len(batches) > 0 && batches[len(batches)-1] >= head.Batch+marksInterval {
		return errors.Join(ErrConflict, l.store.Delete(ctx, key))
	}
	return err
}

// checkBase returns ErrConflict if a batch's number is free only because the journal was trimmed, or the group dropped, since it began.
func (l *Lake) checkBase(ctx context.Context, base, head *Head, commits []commit) (err error) {
	if head.Dropped {
		return nil // a damaged group can be dropped too
	}
	if base.Batch > 0 {
		var stored record
		stored, err = l.readRecord(ctx, base.name, base.Batch)
		if err == nil && (stored.head.Epoch != base.Epoch || !stored.head.Time.Equal(base.Time)) {
			return ErrConflict
		}
	} else if key, ok := firstFile(head, commits); ok {
		// A first batch follows no record, but a drop has deleted the files that it had written by then.
		_, err = l.store.Stat(ctx, key)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return ErrConflict
	}
	return err
}

// firstFile returns the key of the file that a batch wrote first.
func firstFile(head *Head, commits []commit) (key string, ok bool) {
	var first string
	for _, c := range commits {
		for _, action := range c.Actions {
			if action.Add != nil && (!ok || path.Base(action.Add.Path) < first) {
				first, key, ok = path.Base(action.Add.Path), head.Tables[c.Role].Root+"/"+action.Add.Key(), true
			}
		}
	}
	return key, ok
}

// trim deletes the records before a batch.
func (l *Lake) trim(ctx context.Context, name Name, before int64) error {
	batches, err := l.batches(ctx, name)
	for _, batch := range batches {
		if err == nil && batch < before {
			err = l.store.Delete(ctx, recordKey(name, batch))
		}
	}
	return err
}

// Marks loads the group's marks: state too large to repeat in every record, such as the files read.
func (h *Head) Marks(ctx context.Context) (map[string]string, error) {
	if h.stored != nil {
		return h.stored.Marks(ctx)
	}
	marks, next := h.recallMarks(ctx)
	for batch := next; batch <= h.Batch; batch++ {
		lines, err := h.lake.readLines(ctx, h.name, batch)
		if errors.Is(err, fs.ErrNotExist) {
			return nil, h.missing(ctx, batch)
		} else if err != nil {
			return nil, err
		}
		var changes map[string]string
		err = errCutShort
		if len(lines) >= 4 {
			err = json.Unmarshal(lines[2], &changes)
		}
		if err != nil {
			return nil, h.lake.damaged(recordKey(h.name, batch), err)
		}
		marks = ApplyMarks(marks, changes)
	}
	if next <= h.Batch {
		h.rememberMarks(marks)
	}
	return ApplyMarks(marks, nil), nil
}

// ApplyMarks changes marks in place, and returns them. An empty value removes a mark.
func ApplyMarks(marks, changes map[string]string) map[string]string {
	if marks == nil {
		marks = make(map[string]string, len(changes))
	}
	for key, value := range changes {
		marks[key] = value
		if value == "" {
			delete(marks, key)
		}
	}
	return marks
}

func (h *Head) clone() *Head {
	next := *h
	next.torn = nil
	next.Tables, next.Flows = map[Role]Pin{}, map[string]Progress{}
	maps.Copy(next.Tables, h.Tables)
	for flow, progress := range h.Flows {
		progress.Inputs = maps.Clone(progress.Inputs)
		next.Flows[flow] = progress
	}
	return &next
}
