package controltable

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"

	"ingest/internal/fault"
	"ingest/internal/metadata"
	"ingest/internal/metadata/controldb"
)

// Errors about a row's name.
var (
	ErrNotFound = errors.New("unknown stream")
	ErrExists   = errors.New("there is already a stream named")
)

// Table is a workspace's control table. It is safe for concurrent use, also by several processes.
// Each change is recorded in the history under the actor's name.
type Table struct {
	dir string
	db  *sql.DB
}

// Open opens the control table of the workspace in a folder, and creates it if there is none.
func Open(dir string) (*Table, error) {
	db, err := controldb.Open(dir)
	if err != nil {
		return nil, err
	}
	t := &Table{dir, db}
	if err := t.forgetSecrets(context.Background()); err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return t, nil
}

// Close releases the database.
func (t *Table) Close() error { return t.db.Close() }

// Load returns the rows and settings for an environment, or for none if it is "". It reads no YAML.
func (t *Table) Load(ctx context.Context, env string) (*Metadata, error) {
	s, err := readState(ctx, t.db)
	if err != nil {
		return nil, controldb.Explain(err)
	}
	return s.load(env)
}

// Apply writes the YAML that changed to the table. With force, YAML wins each conflict.
func (t *Table) Apply(ctx context.Context, actor string, force bool) (report Report, err error) {
	return t.apply(ctx, actor, force, func([]rawFile, string) bool { return true })
}

func (t *Table) appliedFingerprint(ctx context.Context) (applied string, err error) {
	err = t.db.QueryRowContext(ctx, "SELECT ifnull(max(fingerprint), '') FROM yaml_applied").Scan(&applied)
	return applied, controldb.Explain(err)
}

// apply leaves alone the files that isReady does not accept.
func (t *Table) apply(ctx context.Context, actor string, force bool, isReady func([]rawFile, string) bool) (report Report, err error) {
	files, fingerprint, err := readFiles(t.dir)
	if err != nil {
		return report, err
	}
	applied, err := t.appliedFingerprint(ctx)
	if err != nil {
		return report, err
	}
	if !isReady(files, fingerprint) || applied == fingerprint && !force {
		return report, t.forgetSecrets(ctx)
	}
	err = t.edit(ctx, actor, func(s *state) error {
		// Read again under the lock, so that a slow process cannot undo a later edit.
		if files, fingerprint, err = readFiles(t.dir); err != nil || !isReady(files, fingerprint) {
			return err
		}
		var next *state
		next, report = merge(s, files, fingerprint, force)
		*s = *next
		return nil
	})
	return report, err
}

func (t *Table) edit(ctx context.Context, actor string, change func(*state) error) error {
	err := controldb.Write(ctx, t.db, func(tx *sql.Tx) error {
		old, err := readState(ctx, tx)
		if err != nil {
			return err
		}
		next := old.clone()
		if err := change(next); err != nil {
			return err
		}
		return saveWithoutSecrets(ctx, tx, actor, old, next)
	})
	if err != nil {
		return err
	}
	return controldb.Erase(ctx, t.db)
}

// Insert adds a row. It refuses one that is invalid whatever its variables hold.
func (t *Table) Insert(ctx context.Context, actor string, row Row) error {
	data, err := json.Marshal(row)
	if err != nil {
		return fmt.Errorf("stream %s: %w", row.Name, err)
	}
	var fields Fields
	if err := json.Unmarshal(data, &fields); err != nil {
		return err
	}
	return t.InsertFields(ctx, actor, fields)
}

// InsertFields is Insert for a row as it is written, where any field may be a variable.
func (t *Table) InsertFields(ctx context.Context, actor string, fields Fields) error {
	return t.edit(ctx, actor, func(s *state) error {
		name := nameIn(fields)
		if s.rows[keyOf(name)] != nil {
			return fmt.Errorf("%w %q; choose another name", ErrExists, name)
		}
		row, err := s.masker().edited(cells{}, fields)
		s.rows[keyOf(name)] = row
		return err
	})
}

// Update sets some fields of a row; null clears one. Like a SQL edit, it stands until YAML changes that field.
func (t *Table) Update(ctx context.Context, actor, name string, fields Fields) error {
	return t.edit(ctx, actor, func(s *state) error {
		current, err := s.find(name)
		if err == nil {
			s.rows[keyOf(name)], err = s.masker().edited(current, fields)
		}
		return err
	})
}

// Delete removes a row, and none of its data.
func (t *Table) Delete(ctx context.Context, actor, name string) error {
	return t.edit(ctx, actor, func(s *state) error {
		_, err := s.find(name)
		delete(s.rows, keyOf(name))
		return err
	})
}

func (s *state) find(name string) (cells, error) {
	if row := s.rows[keyOf(name)]; row != nil {
		return row, nil
	}
	return nil, fmt.Errorf("%w %q%s", ErrNotFound, name, fault.DidYouMean(name, slices.Sorted(maps.Keys(s.rows))))
}

func nameIn(fields Fields) string {
	v, _ := metadata.ParseJSON(string(fields["name"])) // anything but text is reported when the row is checked
	return v.Text
}

// edited returns a row with some fields set. The error joins the Problems that the edit brings.
func (m masker) edited(current cells, fields Fields) (cells, error) {
	var c checker
	next := current
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		v, err := metadata.ParseJSON(string(fields[name]))
		if err != nil && fields[name] != nil {
			c.fail(name, v.At, "%v", err)
		}
		set := cellsOf(shaper{&c, true}.object(rowFields, "", metadata.Value{}.With(name, v)))
		if f := findField(rowFields, name); f != nil && !sameCell(f, set[name], current[name]) {
			next = next.with(name, m.unmasked(f, set[name], current[name]))
		}
	}
	if current["name"] != "" && next["name"] != current["name"] {
		c.fail("name", metadata.Position{}, "a stream's name is its identity; to change it, add a stream with renamed_from")
	}
	before := plainMistakes(current)
	for _, found := range plainMistakes(next) {
		if current["name"] == "" || !slices.Contains(before, found) {
			c.errors = append(c.errors, found)
		}
	}
	var problems []error
	for _, found := range c.errors {
		problems = append(problems, Problem{Stream: next["name"], Field: found.path, Message: found.message})
	}
	return next, errors.Join(problems...)
}

// plainMistakes finds what is wrong with a row in every environment.
func plainMistakes(row cells) []finding {
	var c checker
	v := row.value(&c)
	c.row(v)
	return withoutDeferred(c.errors, v)
}

// Proposal says what to preview.
type Proposal struct {
	Env   string
	Force bool
	// Rows are set after the YAML is applied: each updates the row of its name, or is inserted.
	Rows []Fields
	// SkipYAML previews only Rows.
	SkipYAML bool
}

// Outcome is the control table before and after a proposal.
type Outcome struct {
	Report
	Before, After *Metadata
}

// Preview works out what Apply would do. It writes nothing, and does not create control.db.
func Preview(ctx context.Context, dir string, p Proposal) (*Outcome, error) {
	old, err := peek(ctx, dir)
	if err != nil {
		return nil, err
	}
	m := merger{state: old.clone()}
	if !p.SkipYAML {
		files, fingerprint, err := readFiles(dir)
		if err != nil {
			return nil, err
		}
		m.state, m.Report = merge(old, files, fingerprint, p.Force)
	}
	if len(p.Rows) > 0 {
		m.masker = m.state.masker()
	}
	for _, fields := range p.Rows {
		key := keyOf(nameIn(fields))
		current := m.rows[key]
		if current == nil {
			current = cells{}
		}
		row, err := m.masker.edited(current, fields)
		if err != nil {
			return nil, err
		}
		m.change(key, row, "", "")
	}
	outcome := &Outcome{Report: m.Report}
	outcome.After, err = m.load(p.Env)
	if errors.Is(err, ErrUnknownEnvironment) && !m.OK() {
		outcome.After, err = m.load("") // a refused file may declare it, and the refusal is what to report
	}
	if err != nil {
		return nil, err
	}
	if outcome.Before, err = old.load(p.Env); err != nil {
		outcome.Before, err = old.load("") // the environment is new
	}
	return outcome, err
}

// peek reads a workspace's state without changing anything.
func peek(ctx context.Context, dir string) (*state, error) {
	db, err := controldb.OpenExisting(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return newState(), nil
	} else if err != nil {
		return nil, err
	}
	defer db.Close()
	s, err := readState(ctx, db)
	return s, controldb.Explain(err)
}
