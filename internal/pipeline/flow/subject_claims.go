package flow

import (
	"crypto/aes"
	"crypto/cipher"
	"encoding/json"
	"fmt"
	"math/big"
	"slices"
	"strings"
)

// A change event that names nobody, such as a delete or a partial update, belongs to whoever has its key at that point.

// claim says that a key is someone's from some point in its sequence on.
type claim struct {
	// Owner is a forgotten subject's token. It is empty for anyone else.
	Owner string `json:"owner,omitempty"`
	// At is empty for a claim that comes before every event, and where events go by arrival.
	At []string `json:"at,omitempty"`
	// Sealed takes the place of At while a forgotten subject's claim is stored.
	Sealed []byte `json:"sealed,omitempty"`
}

func (c claim) isForgotten() bool { return c.Owner != "" }

// seal keeps the sequences in a key's claims from anyone who does not know that key. It is a hash that is not stored.
type seal string

func (s seal) cipher() (cipher.AEAD, error) {
	block, err := aes.NewCipher([]byte(s))
	if err != nil {
		return nil, err
	}
	return cipher.NewGCMWithRandomNonce(block)
}

func (s seal) close(claims []claim) ([]claim, error) {
	aead, err := s.cipher()
	claims = slices.Clone(claims)
	for i, c := range claims {
		if err == nil && c.isForgotten() && len(c.At) > 0 {
			at, _ := json.Marshal(c.At)
			claims[i] = claim{Owner: c.Owner, Sealed: aead.Seal(nil, nil, at, nil)}
		}
	}
	return claims, err
}

func (s seal) open(claims []claim) ([]claim, error) {
	aead, err := s.cipher()
	if err != nil {
		return nil, err
	}
	claims = slices.Clone(claims)
	for i, c := range claims {
		if c.Sealed == nil {
			continue
		}
		claims[i].Sealed = nil
		at, err := aead.Open(nil, nil, c.Sealed, nil)
		if err == nil {
			err = json.Unmarshal(at, &claims[i].At)
		}
		if err != nil {
			return nil, fmt.Errorf("what is remembered of a forgotten subject's key is damaged: %w", err)
		}
	}
	return claims, nil
}

// keyEvent is a record of one key, or an earlier claim to it.
type keyEvent struct {
	claim
	isNamed bool
	// row numbers the record among those that are judged, from 1. digest stands for its values.
	row    int64
	digest string
}

func (e keyEvent) isAnothers() bool { return e.isNamed && !e.isForgotten() }

func eventsOf(claims ...claim) (events []keyEvent) {
	for _, c := range claims {
		events = append(events, keyEvent{claim: c, isNamed: true})
	}
	return events
}

func compareSequences(a, b []string) int {
	return slices.CompareFunc(a, b, func(a, b string) int {
		x, _, errX := big.ParseFloat(a, 10, 256, big.ToZero)
		y, _, errY := big.ParseFloat(b, 10, 256, big.ToZero)
		if errX != nil || errY != nil {
			return strings.Compare(a, b)
		}
		return x.Cmp(y)
	})
}

// tenure is what follows from one key's events.
type tenure struct {
	// theirs are the records that name nobody, and came while a forgotten subject had the key.
	// inherited are the same, where only an earlier claim says so.
	theirs, inherited []keyEvent
	// takeovers are the records by which a forgotten subject took the key from someone else.
	takeovers []keyEvent
	// claims are what later events need to know.
	claims []claim
}

// tenureOf takes events in their order of arrival, and sorts them. Those before the first that names someone are that one's.
func tenureOf(events []keyEvent) (t tenure) {
	slices.SortStableFunc(events, func(a, b keyEvent) int { return compareSequences(a.At, b.At) })
	first := slices.IndexFunc(events, func(e keyEvent) bool { return e.isNamed })
	if first < 0 {
		return t
	}
	holder := events[first]
	var takenAt []string // of a takeover whose record may come again
	for _, e := range events {
		switch {
		case e.isNamed:
			isTakeover := e.isForgotten() && !holder.isForgotten()
			if e.row > 0 && e.isForgotten() && (isTakeover || len(takenAt) > 0 && compareSequences(e.At, takenAt) == 0) {
				t.takeovers, takenAt = append(t.takeovers, e), nil
			} else if isTakeover {
				takenAt = e.At
			}
			t.note(e.claim)
			holder = e
		case e.row <= 0 || !holder.isForgotten():
		case holder.row == 0:
			t.inherited = append(t.inherited, e)
		default:
			t.theirs = append(t.theirs, e)
		}
	}
	if last := len(t.claims) - 1; last > 1 && len(t.claims[last].At) == 0 {
		t.claims = []claim{t.claims[0], t.claims[last]}
	}
	return t
}

// note keeps the first and the last claim of each turn. Without the last, a late event of an earlier owner would take the key back.
func (t *tenure) note(c claim) {
	last := len(t.claims) - 1
	switch {
	case last < 0 || t.claims[last].Owner != c.Owner:
	case c.isForgotten() && slices.Equal(t.claims[last].At, c.At):
		return
	case last > 0 && t.claims[last-1].Owner == c.Owner:
		t.claims = t.claims[:last]
	}
	t.claims = append(t.claims, c)
}
