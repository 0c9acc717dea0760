package mysql

import (
	"context"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/go-mysql-org/go-mysql/replication"

	"ingest/sources/internal/database"
)

// cascade is a foreign key by which a change to a parent can reach the stream's table, perhaps through others.
// InnoDB makes such changes itself, and the log has only the parent's.
type cascade struct {
	parent             table
	onDelete, onUpdate bool
	// referenced are the positions of the parent's columns that the key refers to.
	referenced []int
}

const quotedName = "(?:`(?:[^`]|``)+`|\"(?:[^\"]|\"\")+\")"

var (
	quotedNames = regexp.MustCompile(quotedName)
	foreignKeys = regexp.MustCompile(strings.ReplaceAll(
		`(?m)^\s*CONSTRAINT NAME FOREIGN KEY \((?:NAME,? ?)+\) REFERENCES ((?:NAME\.?)+) \(((?:NAME,? ?)+)\)(.*)$`, "NAME", quotedName))
	cascadesDeletes = regexp.MustCompile(`ON DELETE (CASCADE|SET)`)
	cascadesUpdates = regexp.MustCompile(`ON UPDATE (CASCADE|SET)`)
)

// cascadesInto finds them in SHOW CREATE TABLE, since MariaDB's catalog hides them from a user who may only read.
func (f *follower) cascadesInto(ctx context.Context, t table) (all []cascade, err error) {
	children := []database.Name{t.Name}
	for next := 0; next < len(children); next++ {
		var name, definition string
		if err := f.db.QueryRowContext(ctx, "SHOW CREATE TABLE "+children[next].Quoted(quote)).Scan(&name, &definition); err != nil {
			return nil, err
		}
		for _, key := range foreignKeys.FindAllStringSubmatch(definition, -1) {
			c := cascade{onDelete: cascadesDeletes.MatchString(key[3]), onUpdate: cascadesUpdates.MatchString(key[3])}
			if !c.onDelete && !c.onUpdate {
				continue
			}
			if c.parent, c.referenced, err = f.parentOf(ctx, children[next], key[1], key[2]); err != nil {
				return nil, err
			}
			all = append(all, c)
			if !slices.Contains(children, c.parent.Name) {
				children = append(children, c.parent.Name)
			}
		}
	}
	return all, nil
}

func (f *follower) parentOf(ctx context.Context, child database.Name, quotedTable, quotedColumns string) (table, []int, error) {
	name, err := database.SplitName(quotedTable)
	if err != nil {
		return table{}, nil, err
	}
	if name.Schema == "" {
		name.Schema = child.Schema
	}
	parent, err := f.describeNamed(ctx, f.db, name)
	if isDenied(err) {
		return parent, nil, f.needs(fmt.Errorf("changes to %s cascade to %s, so its keys must be known: %w", name, child, err),
			"SELECT ON "+name.Quoted(quote))
	} else if err != nil {
		return parent, nil, err
	}
	var referenced []int
	for _, quoted := range quotedNames.FindAllString(quotedColumns, -1) {
		column, _ := database.SplitName(quoted) // it matched as one name
		position, err := database.Find(selected(parent.columns), "a foreign key of "+child.String(), column.Table)
		if err != nil {
			return parent, nil, err
		}
		referenced = append(referenced, position)
	}
	return parent, referenced, nil
}

// isSetOffBy reports whether a change to the parent's rows may have cascaded.
func (c cascade) isSetOffBy(e *replication.RowsEvent) bool {
	switch {
	case e.Type() == replication.EnumRowsEventTypeInsert:
		return false
	case e.Type() == replication.EnumRowsEventTypeDelete:
		return c.onDelete
	case !c.onUpdate:
		return false
	case int(e.ColumnCount) != len(c.parent.columns): // it was altered since, so the key may be anywhere
		return true
	}
	for i := 1; i < len(e.Rows); i += 2 {
		differs := func(column int) bool { return !reflect.DeepEqual(e.Rows[i-1][column], e.Rows[i][column]) }
		if slices.ContainsFunc(c.referenced, differs) {
			return true
		}
	}
	return false
}

// noteCascades marks the position if an event may have changed the table without a trace.
func (r *reader) noteCascades(e *replication.RowsEvent) {
	for _, c := range r.cascades {
		if r.same(c.parent.Name, string(e.Table.Schema), string(e.Table.Table)) && c.isSetOffBy(e) {
			r.at.Cascaded = c.parent.String()
		}
	}
}

// decodedTables are those whose rows the reader looks into.
func (f *follower) decodedTables() []database.Name {
	names := []database.Name{f.table.Name}
	for _, c := range f.cascades {
		if c.onUpdate {
			names = append(names, c.parent.Name)
		}
	}
	return names
}
