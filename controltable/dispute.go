package controltable

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/zeebo/xxh3"

	"ingest/internal/metadata/controldb"
)

// Dispute is a part of a row that its file and the table have each changed. Passwords are masked.
type Dispute struct {
	Stream string `json:"stream"`
	// Field is empty if the dispute is over the whole row. Item names one of the field's rules, checks or views.
	Field string `json:"field,omitempty"`
	Item  string `json:"item,omitempty"`
	Place string `json:"place,omitempty"`
	// Stored is the table's value, which is in force, and Written the file's. Each is nil if it is not set.
	Stored  json.RawMessage `json:"stored"`
	Written json.RawMessage `json:"written"`
}

// ID names the dispute for as long as neither value changes.
func (d Dispute) ID() string {
	return fmt.Sprintf("%016x", xxh3.Hash(fmt.Appendf(nil, "%q %q %q %q %q", d.Stream, d.Field, d.Item, d.Stored, d.Written)))
}

// Side is one of a dispute's two values.
type Side string

// The sides.
const (
	StoredSide Side = "stored"
	FileSide   Side = "written"
)

type ruling struct {
	id     string
	side   Side
	isUsed bool
}

// ErrDisputeChanged is the error for a dispute that is no longer as it was seen.
var ErrDisputeChanged = errors.New("this conflict is settled already, or its file or its stream has just changed; look at it again")

// Unapplied returns what Apply would report. It is quick while all of the YAML is applied.
func (t *Table) Unapplied(ctx context.Context) (Report, error) {
	files, fingerprint, err := readFiles(t.dir)
	if err != nil {
		return Report{}, err
	}
	applied, err := t.appliedFingerprint(ctx)
	if err != nil || applied == fingerprint {
		return Report{}, err
	}
	s, err := readState(ctx, t.db)
	if err != nil {
		return Report{}, controldb.Explain(err)
	}
	_, report := merge(s, files, fingerprint, false)
	return report, nil
}

// Settle ends the dispute with an ID. A stored value that wins stands until the file changes it again.
func (t *Table) Settle(ctx context.Context, actor, id string, winner Side) error {
	return t.edit(ctx, actor, func(s *state) error {
		files, fingerprint, err := readFiles(t.dir)
		if err != nil {
			return err
		}
		// Nothing else may go in with it: a file may be half saved, and its changes are not the actor's.
		_, waiting := merge(s, files, fingerprint, false)
		m := merger{ruling: &ruling{id: id, side: winner}}
		next, _ := m.merge(s, files, fingerprint)
		if !m.ruling.isUsed || len(waiting.Changes)+len(waiting.Definitions) > 0 {
			return ErrDisputeChanged
		}
		*s = *next
		return nil
	})
}
