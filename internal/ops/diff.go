package ops

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"ingest/generic"
	"ingest/internal/engine/schema"
	"ingest/internal/fault"
	"ingest/internal/lake"
	"ingest/internal/pipeline"
	"ingest/internal/pipeline/flow"
)

// Diff is how some tables differ from another form of them.
type Diff struct {
	// Tables are those that differ, each after the ones that it reads.
	Tables []TableDiff `json:"diff"`
	// Same are the tables that were compared, and do not differ.
	Same []string `json:"same"`
	// Failures say which tables could not be compared, and Untried what a branch cannot try.
	Failures []string `json:"not_compared"`
	Untried  []string `json:"not_tried"`
}

// DiffOptions say what to compare, and how.
type DiffOptions struct {
	// Names are tables or streams. None means all.
	Names []string
	// Keys pair the rows of each table that has these columns, in place of its own keys.
	Keys []string
	// Ignore names more columns whose values are not compared.
	Ignore []string
}

// differ is one comparison in progress.
type differ struct {
	Diff
	DiffOptions
	env *flow.Env
	// usedKeys is set once a table had Keys. lackedKey says which did not.
	usedKeys  bool
	lackedKey error
	// columns are those that Ignore may name.
	columns []string
}

func newDiffer(env *flow.Env, options DiffOptions) *differ {
	empty := Diff{Tables: []TableDiff{}, Same: []string{}, Failures: []string{}, Untried: []string{}}
	return &differ{Diff: empty, DiffOptions: options, env: env}
}

func (d *differ) result() (*Diff, error) {
	if d.lackedKey != nil && !d.usedKeys {
		return nil, d.lackedKey
	}
	for _, name := range d.Ignore {
		if !schema.HasName(d.columns, name) && len(d.columns) > 0 {
			known := slices.Compact(slices.Sorted(slices.Values(d.columns)))
			return nil, fmt.Errorf("%w: there is no column %q to ignore%s", generic.ErrOptions, name, fault.DidYouMean(name, known))
		}
	}
	return &d.Diff, nil
}

// DiffVersion compares an earlier version of a table with the table as it is.
func DiffVersion(ctx context.Context, env *flow.Env, name string, version int64, options DiffOptions) (*Diff, error) {
	table, err := storedTable(ctx, env, name)
	if err != nil {
		return nil, err
	}
	head, err := env.Head(ctx, table.Node)
	if err != nil {
		return nil, err
	}
	switch latest := head.Tables[table.Role].Version; {
	case !head.Has(table.Role):
		return nil, fmt.Errorf("%s has no data yet; run ingest sync, and see ingest status", table)
	case version < 0 || version > latest:
		return nil, fmt.Errorf("%w: %s has no version %d; its latest is %d", generic.ErrOptions, table, version, latest)
	}
	after, err := head.Table(ctx, table.Role)
	if err != nil {
		return nil, err
	}
	before, err := head.TableAt(ctx, table.Role, version)
	if err != nil {
		return nil, err
	}
	d := newDiffer(env, options)
	if err := d.compare(ctx, table, before, after, false, TableDiff{}); err != nil {
		return nil, err
	}
	return d.result()
}

// storedTable finds a table by its name, also one whose stream is gone.
func storedTable(ctx context.Context, env *flow.Env, name string) (pipeline.Table, error) {
	if table, ok := env.Graph.Find(name); ok && table.Node.IsStored() {
		return table, nil
	} else if ok {
		return table, fmt.Errorf("%w: %s stores no rows; name a table", generic.ErrOptions, table)
	}
	groups, err := env.Lake.Names(ctx, lake.Bronze, lake.Silver, lake.Gold)
	if i := slices.IndexFunc(groups, func(group lake.Name) bool { return strings.EqualFold(group.String(), name) }); i >= 0 {
		return (&pipeline.Node{Name: groups[i]}).Target(), nil
	}
	hint := env.Graph.DidYouMean(name, env.Graph.TableNames())
	if hint == "" && !strings.Contains(name, ".") {
		hint = "; name one as layer.table" + fault.DidYouMean("silver."+name, env.Graph.TableNames())
	}
	return pipeline.Table{}, errors.Join(err, fmt.Errorf("%w: there is no table %q%s", generic.ErrOptions, name, hint))
}

// compare adds one table's outcome. found has what is known of it beforehand.
func (d *differ) compare(ctx context.Context, table pipeline.Table, before, after *lake.Table, isRenumbered bool, found TableDiff) error {
	if !before.Exists() && !after.Exists() {
		return nil
	}
	c := rowComparison{pairing: pairingOf(ctx, d.env, table, after.Schema), session: d.env.LocalSession(), before: before, after: after}
	defer c.session.Close()
	c.ignored, d.columns = append(c.ignored, d.Ignore...), slices.Concat(d.columns, before.Schema.Names(), after.Schema.Names())
	shared := slices.DeleteFunc(slices.Clone(c.keys), func(key string) bool { return lacking([]string{key}, before, after) != "" })
	if c.hasSums && len(shared) > 0 { // under GROUP BY ALL, any new column is a key
		c.keys = shared
	}
	switch asked, own := lacking(d.Keys, before, after), lacking(c.keys, before, after); {
	case len(d.Keys) > 0 && asked == "":
		c.keys, d.usedKeys = d.Keys, true
	case own != "":
		c.keys, found.Notes = nil, append(found.Notes, "rows are not paired, since only one side has the key "+own)
		fallthrough
	default:
		c.isRenumbered = isRenumbered && c.keys != nil
		if asked != "" {
			d.lackedKey = fmt.Errorf("%w: %s has no column %q on both sides%s",
				generic.ErrOptions, table, asked, fault.DidYouMean(asked, after.Schema.Names()))
		}
	}
	found.Table, found.New = table.String(), !before.Exists() && table.Role == lake.Target
	if err := c.run(ctx, &found); err != nil {
		return fmt.Errorf("%s: %w", table, err)
	}
	if found.isEmpty() {
		d.Same = append(d.Same, found.Table)
	} else {
		d.Tables = append(d.Tables, found)
	}
	return nil
}
