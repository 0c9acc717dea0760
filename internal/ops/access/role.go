// Package access says who is asking, and which tables they may see and change.
package access

import (
	"fmt"
	"slices"
	"time"

	"ingest/internal/fault"
)

// Role is what someone may do. Each role includes those before it.
type Role int

// The roles.
const (
	Nobody Role = iota
	// Viewer reads the granted tables.
	Viewer
	// Steward also runs them, changes their rules and acts on their quarantine.
	Steward
	// Admin needs no grants, and alone chooses sources, sinks and secrets.
	Admin
)

var roleNames = []string{"none", "viewer", "steward", "admin"}

func (r Role) String() string { return roleNames[r] }

// MarshalText writes the role's name.
func (r Role) MarshalText() ([]byte, error) { return []byte(r.String()), nil }

// ParseRole reads viewer, steward or admin.
func ParseRole(name string) (Role, error) {
	if i := slices.Index(roleNames, name); i > 0 {
		return Role(i), nil
	}
	return Nobody, fmt.Errorf("there is no role %q%s", name, fault.DidYouMean(name, roleNames[1:]))
}

// Principal is someone who has shown who they are.
type Principal struct {
	Name string `json:"name"`
	Role Role   `json:"role"`
	// ExpiresAt, if set, is when its token stops working.
	ExpiresAt time.Time `json:"expires_at,omitzero"`
}
