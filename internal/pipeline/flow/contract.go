package flow

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/pipeline"
	"ingest/internal/pipeline/rules"
)

// Breach is the error for columns that are not what a flow's contract promises.
type Breach struct {
	Flow *pipeline.Flow
	// Faults say what is wrong with each column.
	Faults []string
}

func (b Breach) Error() string {
	field := "columns"
	if b.Flow.SQL != "" {
		field = "sql"
	} else if b.Flow.Load != nil {
		field = "schema"
	}
	return fmt.Sprintf("%s would break its contract: %s; give it the promised names and types in `%s`, or change the contract",
		b.Flow.Node, strings.Join(b.Faults, ", and "), field)
}

// checkContract holds a table's columns against one flow's contract. The table may have more.
func checkContract(f *pipeline.Flow, columns schema.Schema) error {
	var faults []string
	for _, name := range slices.Sorted(maps.Keys(f.Definition.Contract)) {
		promised, err := schema.Parse(f.Definition.Contract[name])
		switch column, found := columns.Find(name); {
		case err != nil:
			return rules.Error{Field: "contract." + name, Err: err}
		case !found:
			faults = append(faults, "it would have no column "+name)
		case !keeps(column.Type, promised):
			faults = append(faults, fmt.Sprintf("%s would be %s, not %s", name, column.Type, promised))
		}
	}
	return breachOf(f, faults)
}

func breachOf(f *pipeline.Flow, faults []string) error {
	if len(faults) == 0 {
		return nil
	}
	return rules.Error{Field: "contract", Err: Breach{f, faults}}
}

// keeps reports whether a type is the promised one. A struct may have more members,
// and what has only ever been NULL has no type to be wrong about.
func keeps(t, promised schema.Type) bool {
	if t.Kind != promised.Kind || !t.IsNested() {
		return t.Kind == schema.Null || t.Equal(promised)
	}
	lacksMember := slices.ContainsFunc(promised.Fields, func(want schema.Field) bool {
		member, found := t.Fields.Find(want.Name)
		return !found || !keeps(member.Type, want.Type)
	})
	return !lacksMember && (t.Key == nil || keeps(*t.Key, *promised.Key)) && (t.Elem == nil || keeps(*t.Elem, *promised.Elem))
}

// checkRemoved refuses an edit that takes promised columns away from a table, since no full refresh could carry it out.
func checkRemoved(f *pipeline.Flow, removed []string) error {
	var faults []string
	for _, name := range slices.Sorted(maps.Keys(f.Definition.Contract)) {
		if len(f.Node.Flows) == 1 && schema.HasName(removed, name) {
			faults = append(faults, "it would have no column "+name)
		}
	}
	return breachOf(f, faults)
}

// CheckView holds a named view, which commits nothing, against its contract. For any other flow it does nothing.
func (e *Env) CheckView(ctx context.Context, f *pipeline.Flow) error {
	if f.Node.View() == nil || len(f.Definition.Contract) == 0 {
		return nil
	}
	session := e.Session(f)
	defer session.Close()
	_, columns, err := e.bindQuery(ctx, session, f, func(of pipeline.Table) (sqlb.SQL, schema.Schema, error) {
		table, err := e.Table(ctx, of)
		if err != nil {
			return sqlb.SQL{}, nil, err
		}
		return sqlb.Empty(table.Schema), table.Schema, nil
	})
	if _, waiting := errors.AsType[Waiting](err); waiting {
		return nil
	}
	if err == nil {
		err = checkContract(f, columns)
	}
	return Place(f, err)
}
