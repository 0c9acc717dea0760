package access

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"database/sql"
	"encoding/hex"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"
	"unicode/utf8"

	"ingest/internal/metadata/controldb"
	"ingest/internal/workspace/eventlog"
)

// tokenPrefix lets a scanner of leaked secrets tell a token.
const tokenPrefix = "ingest_"

// Errors about tokens.
var (
	ErrName    = errors.New("bad token name")
	ErrUnknown = errors.New("the token is not valid; it may have been revoked, or have expired")
)

// The length is checked apart: a counted repeat of \pL takes milliseconds to compile, at every start.
var tokenName = regexp.MustCompile(`^[\pL\d][\pL\d_.@-]*$`)

// Tokens are a workspace's tokens.
type Tokens struct{ db *sql.DB }

// NewTokens returns those in a control database.
func NewTokens(db *sql.DB) Tokens { return Tokens{db} }

// Token is what is known of a token, which is not the token itself.
type Token struct {
	Principal
	CreatedAt time.Time `json:"created_at"`
	CreatedBy string    `json:"created_by"`
	RevokedAt time.Time `json:"revoked_at,omitzero"`
	RevokedBy string    `json:"revoked_by,omitempty"`
}

// HasExpired reports whether the token worked until its time was up.
func (t Token) HasExpired() bool {
	return !t.ExpiresAt.IsZero() && !t.ExpiresAt.After(cmp.Or(t.RevokedAt, time.Now()))
}

// inUse is the condition for a token that works.
const inUse = `revoked_at IS NULL AND ifnull(expires_at > strftime('%Y-%m-%dT%H:%M:%SZ', 'now'), TRUE)`

// A token is 260 random bits, so a fast hash is safe, and the time of a look-up by it gives nothing away.
func hash(token string) string {
	sum := sha256.Sum256([]byte(token))
	return "sha256:" + hex.EncodeToString(sum[:])
}

func now() string { return time.Now().UTC().Format(time.RFC3339) }

// NewToken returns a random token that is not stored.
func NewToken() string { return tokenPrefix + strings.ToLower(rand.Text()+rand.Text()) }

// Create makes a token and returns it. It cannot be shown again.
func (t Tokens) Create(ctx context.Context, actor string, p Principal) (string, error) {
	if !tokenName.MatchString(p.Name) || utf8.RuneCountInString(p.Name) > 64 {
		return "", fmt.Errorf("%w: %q must start with a letter or digit, and have at most 64 of letters, digits and _ . @ -", ErrName, p.Name)
	}
	if strings.EqualFold(p.Name, "sql") {
		return "", fmt.Errorf("%w: the history uses sql for edits made outside ingest; choose another", ErrName)
	}
	token := NewToken()
	// One that has expired gives its name up.
	_, err := t.change(ctx, `UPDATE tokens SET revoked_at = ?1, revoked_by = ?2 WHERE name = ?3 AND revoked_at IS NULL AND expires_at <= ?1`,
		now(), actor, p.Name)
	if err != nil {
		return "", err
	}
	expiry := sql.NullString{String: p.ExpiresAt.UTC().Format(time.RFC3339), Valid: !p.ExpiresAt.IsZero()}
	made, err := t.change(ctx, `INSERT INTO tokens (name, role, hash, created_at, created_by, expires_at) VALUES (?, ?, ?, ?, ?, ?)
		ON CONFLICT DO NOTHING`, p.Name, p.Role.String(), hash(token), now(), actor, expiry)
	if err != nil {
		return "", err
	}
	if !made {
		return "", fmt.Errorf("%w: %s already has a token; to replace it, run `ingest token revoke %[2]s` first", ErrName, p.Name)
	}
	t.record(ctx, fmt.Sprintf("%s created the %s token %s", actor, p.Role, p.Name))
	return token, nil
}

// Revoke ends a token at once. Its name may be used again.
func (t Tokens) Revoke(ctx context.Context, actor, name string) error {
	found, err := t.change(ctx, `UPDATE tokens SET revoked_at = ?, revoked_by = ? WHERE name = ? AND revoked_at IS NULL`, now(), actor, name)
	if err != nil {
		return err
	}
	if !found {
		return fmt.Errorf("%w: no token in use is named %q; `ingest token list` shows them", ErrName, name)
	}
	t.record(ctx, fmt.Sprintf("%s revoked the token %s", actor, name))
	return nil
}

func (t Tokens) change(ctx context.Context, statement string, args ...any) (bool, error) {
	result, err := t.db.ExecContext(ctx, statement, args...)
	if err != nil {
		return false, controldb.Explain(err)
	}
	changed, err := result.RowsAffected()
	return changed > 0, err
}

func (t Tokens) record(ctx context.Context, message string) {
	// The tokens table already says who did it and when, so the change stands even if this fails.
	_ = eventlog.New(t.db).Add(ctx, eventlog.Event{Level: eventlog.Info, Kind: "token", Message: message})
}

// List returns every token, revoked ones too, by name.
func (t Tokens) List(ctx context.Context) ([]Token, error) {
	return t.where(ctx, "true")
}

// Any reports whether some token is in use.
func (t Tokens) Any(ctx context.Context) (bool, error) {
	tokens, err := t.where(ctx, "rowid = (SELECT min(rowid) FROM tokens WHERE "+inUse+")")
	return len(tokens) > 0, err
}

// AnyAdmin reports whether an admin's token is in use.
func (t Tokens) AnyAdmin(ctx context.Context) (bool, error) {
	tokens, err := t.where(ctx, "role = 'admin' AND "+inUse)
	return len(tokens) > 0, err
}

// Find returns whose a token is, or ErrUnknown.
func (t Tokens) Find(ctx context.Context, token string) (Principal, error) {
	tokens, err := t.where(ctx, "hash = ? AND "+inUse, hash(token))
	if err != nil {
		return Principal{}, err
	}
	if len(tokens) == 0 {
		return Principal{}, ErrUnknown
	}
	return tokens[0].Principal, nil
}

func (t Tokens) where(ctx context.Context, condition string, args ...any) ([]Token, error) {
	rows, err := t.db.QueryContext(ctx, `SELECT name, role, created_at, created_by, ifnull(revoked_at, ''), ifnull(revoked_by, ''),
		ifnull(expires_at, '') FROM tokens WHERE `+condition+` ORDER BY name, rowid`, args...)
	if err != nil {
		return nil, controldb.Explain(err)
	}
	defer rows.Close()
	tokens := []Token{}
	for rows.Next() {
		var token Token
		var role, created, revoked, expires string
		if err := rows.Scan(&token.Name, &role, &created, &token.CreatedBy, &revoked, &token.RevokedBy, &expires); err != nil {
			return nil, err
		}
		if token.Role, err = ParseRole(role); err != nil {
			return nil, err
		}
		token.CreatedAt, _ = time.Parse(time.RFC3339, created) // written by now
		token.RevokedAt, _ = time.Parse(time.RFC3339, revoked) // zero if empty
		token.ExpiresAt, _ = time.Parse(time.RFC3339, expires) // likewise
		tokens = append(tokens, token)
	}
	return tokens, controldb.Explain(rows.Err())
}
