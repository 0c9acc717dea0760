package lake

import (
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strconv"
	"strings"
	"time"
)

// forgottenDir holds numbered copies of Suppressed, of which the last counts. It is in the lake, so that every host
// and every backup has it.
const forgottenDir = "_ingest/forgotten"

// Suppressed remembers the subjects that were erased, without their values.
type Suppressed struct {
	Format int `json:"format"`
	// Key is random, so that a hash cannot be looked up in a table of known ones, or matched with another lake's.
	Key []byte `json:"key"`
	// Hashes are by kind of subject, sorted.
	Hashes map[string][]string `json:"hashes"`
	// Tokens, by hash, are what a bronze table's Owners call each subject. One who is let in and forgotten again gets another.
	Tokens map[string]string `json:"tokens,omitempty"`
	// Unfinished are the erasures that have begun, by kind.
	Unfinished map[string]Erasure `json:"unfinished,omitempty"`

	number int64
}

// Erasure is what a run must know to finish an erasure that another began, when the subjects' records are gone from bronze.
type Erasure struct {
	// Since has, for each bronze table that has held the subjects, a time before which it did not.
	Since map[string]time.Time `json:"since"`
	// Before marks the tables as they were when it began, by Head.InputKey.
	Before map[string]Bookmark `json:"before,omitempty"`
	// Latest marks them as they were when it was last given new subjects. A table that was rebuilt since has none of those.
	Latest map[string]Bookmark `json:"latest,omitempty"`
}

func forgottenKey(number int64) string { return fmt.Sprintf("%s/%020d.json", forgottenDir, number) }

func (l *Lake) forgottenCopies(ctx context.Context) ([]int64, error) {
	entries, err := l.store.List(ctx, forgottenDir)
	var numbers []int64
	for _, entry := range entries {
		if number, err := strconv.ParseInt(strings.TrimSuffix(entry, ".json"), 10, 64); err == nil {
			numbers = append(numbers, number)
		}
	}
	return numbers, err
}

// Forgotten reads the subjects that were erased.
func (l *Lake) Forgotten(ctx context.Context) (*Suppressed, error) {
	if l.parent != nil {
		return l.parent.Forgotten(ctx)
	}
	numbers, err := l.forgottenCopies(ctx)
	if err != nil {
		return nil, err
	}
	f := &Suppressed{Hashes: map[string][]string{}, Tokens: map[string]string{}, Unfinished: map[string]Erasure{}}
	if len(numbers) == 0 {
		f.Key = []byte(rand.Text())
		return f, nil
	}
	f.number = slices.Max(numbers)
	key := forgottenKey(f.number)
	data, err := l.store.Get(ctx, key)
	if errors.Is(err, fs.ErrNotExist) { // a newer one has taken its place
		return nil, ErrConflict
	} else if err != nil {
		return nil, err
	}
	if err := json.Unmarshal(data, f); err != nil {
		return nil, l.damaged(key, err)
	}
	return f, l.checkFormat(key, f.Format)
}

// ChangeForgotten applies a change, which must be one that can be repeated, and returns the result.
// It ends only when it reads the change back, so rivals cannot undo each other's.
func (l *Lake) ChangeForgotten(ctx context.Context, change func(*Suppressed)) (*Suppressed, error) {
	for {
		f, err := l.Forgotten(ctx)
		if errors.Is(err, ErrConflict) {
			continue
		} else if err != nil {
			return nil, err
		}
		f.Format = formatVersion
		before, _ := json.Marshal(f)
		change(f)
		after, _ := json.Marshal(f)
		if slices.Equal(before, after) {
			return f, l.trimForgotten(ctx, f.number)
		}
		if err := l.store.Create(ctx, forgottenKey(f.number+1), after); err != nil && !errors.Is(err, fs.ErrExist) {
			return nil, err
		}
	}
}

func (l *Lake) trimForgotten(ctx context.Context, keep int64) error {
	numbers, err := l.forgottenCopies(ctx)
	for _, number := range numbers {
		if err == nil && number < keep {
			err = l.store.Delete(ctx, forgottenKey(number))
		}
	}
	return err
}

// Hasher returns the keyed hash of a kind's values, which is not safe for concurrent use.
func (f *Suppressed) Hasher(kind string) func(value string) string {
	mac, buffer := hmac.New(sha256.New, f.Key), []byte(nil)
	return func(value string) string {
		mac.Reset()
		buffer = append(append(append(buffer[:0], kind...), 0), value...)
		mac.Write(buffer)
		buffer = mac.Sum(buffer[:0])
		return hex.EncodeToString(buffer[:16])
	}
}

// Has returns the test for a kind's forgotten values, or nil if it has none. The test is not safe for concurrent use.
func (f *Suppressed) Has(kind string) func(value string) bool {
	hashes, hash := f.Hashes[kind], f.Hasher(kind)
	if len(hashes) == 0 {
		return nil
	}
	return func(value string) bool {
		_, found := slices.BinarySearch(hashes, hash(value))
		return found
	}
}

// Token returns the token of each of a kind's values, which is empty unless it is forgotten. It is not safe for concurrent use.
func (f *Suppressed) Token(kind string) func(value string) string {
	hash := f.Hasher(kind)
	return func(value string) string { return f.Tokens[hash(value)] }
}

// Add remembers some values of a kind.
func (f *Suppressed) Add(kind string, values []string) {
	hashes, hash := slices.Clone(f.Hashes[kind]), f.Hasher(kind)
	for _, value := range values {
		hashed := hash(value)
		hashes, f.Tokens[hashed] = append(hashes, hashed), cmp.Or(f.Tokens[hashed], rand.Text())
	}
	slices.Sort(hashes)
	f.Hashes[kind] = slices.Compact(hashes)
}

// Lift undoes Add.
func (f *Suppressed) Lift(kind string, values []string) {
	lifted, hash := map[string]bool{}, f.Hasher(kind)
	for _, value := range values {
		lifted[hash(value)] = true
		delete(f.Tokens, hash(value))
	}
	f.Hashes[kind] = slices.DeleteFunc(f.Hashes[kind], func(each string) bool { return lifted[each] })
	if len(f.Hashes[kind]) == 0 {
		delete(f.Hashes, kind)
	}
}

// RecordKey returns the key for the hashes of a group's retracted records. Whoever stores such hashes must have it kept.
func (h *Head) RecordKey(ctx context.Context, keep bool) (string, error) {
	l := h.lake.holder(ctx, h.name).Alone()
	for {
		f, err := l.Forgotten(ctx)
		switch {
		case errors.Is(err, ErrConflict):
			continue
		case err != nil:
			return "", err
		case f.number > 0 || !keep:
			return f.Hasher("")("records"), nil
		}
		f.Format = formatVersion
		data, _ := json.Marshal(f)
		if err := l.store.Create(ctx, forgottenKey(1), data); err != nil && !errors.Is(err, fs.ErrExist) {
			return "", err
		}
	}
}

// forgotten copies the subjects that were erased, so that a restored lake keeps them out too.
func (c *copier) forgotten(ctx context.Context) error {
	f, err := c.from.Forgotten(ctx)
	if err != nil || f.number == 0 {
		return err
	}
	return c.copy(ctx, forgottenKey(f.number))
}

// Finish ends a kind's erasure, unless a rival has begun on more subjects than were known.
func (f *Suppressed) Finish(kind string, known *Suppressed) {
	isNew := func(hash string) bool {
		_, found := slices.BinarySearch(known.Hashes[kind], hash)
		return !found
	}
	if !slices.ContainsFunc(f.Hashes[kind], isNew) {
		delete(f.Unfinished, kind)
	}
}
