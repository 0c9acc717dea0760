package ops

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"ingest/generic"
	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/fault"
	"ingest/internal/lake"
	"ingest/internal/metadata"
	"ingest/internal/pipeline"
	"ingest/internal/pipeline/flow"
)

// testMistake is an error in what a test expects, and not in the table.
type testMistake struct{ error }

// compare holds a table against the rows that a test expects, and reports those that differ.
func (r *testRun) compare(ctx context.Context, expected *testRows, outcomes []generic.Flow) error {
	s := r.env.LocalSession()
	defer s.Close()
	query, columns, err := r.env.Rows(ctx, s, expected.table)
	_, isUnbuilt := errors.AsType[flow.Waiting](err)
	if isUnbuilt && !hadItsTurn(expected.table.Node, outcomes) {
		return errors.New("it was never built, so there is nothing to compare; give rows, or a `schema`, for each table that it reads")
	} else if err != nil && !isUnbuilt {
		return err
	}
	texts := map[string]string{} // so that a file's 1.50 is not read as a number where the table has text
	for _, column := range columns.Where(func(f schema.Field) bool { return f.Type.Kind == schema.String && !f.Meta }) {
		texts[column.Name] = column.Type.String()
	}
	wanted, err := r.rowsOf(ctx, expected, texts)
	if err != nil {
		return testMistake{err}
	}
	var found []metadata.Value
	if len(columns) > 0 {
		if columns, err = namedColumns(wanted, columns); err != nil {
			return testMistake{err}
		}
		if found, err = valuesOf(ctx, s, query, columns); err != nil {
			return err
		}
	}
	missing, extra := pairRows(wanted, found, columns)
	if len(missing)+len(extra) > 0 {
		message := fmt.Sprintf("%d missing and %d extra, of %d expected and %d found", len(missing), len(extra), len(wanted), len(found))
		r.fail(TestFailure{Place: expected.place, Table: expected.table.String(), Message: message, Missing: missing, Extra: extra})
	}
	return nil
}

// hadItsTurn reports whether a node's flow ran, or was stopped as the test expects. Only then does no table mean no rows.
func hadItsTurn(node *pipeline.Node, outcomes []generic.Flow) bool {
	return slices.ContainsFunc(outcomes, func(outcome generic.Flow) bool {
		isStopped := outcome.Status == generic.Failed || outcome.Status == generic.Skipped
		return outcome.Target == node.String() && (isStopped || outcome.Status == generic.OK && node.IsStored())
	})
}

// namedColumns returns the table's columns that the rows name, or all if they name none.
func namedColumns(rows []metadata.Value, columns schema.Schema) (schema.Schema, error) {
	var named schema.Schema
	for i, row := range rows {
		if !isMap(row) {
			return nil, fmt.Errorf("row %d is not a record: %s", i+1, row.Describe())
		}
		if err := checkNames(row, schema.StructOf(columns...), ""); err != nil {
			return nil, err
		}
		for _, member := range row.Items {
			if column, _ := columns.Find(member.Key); !named.Has(column.Name) {
				named = append(named, column)
			}
		}
	}
	if named == nil {
		return columns, nil
	}
	return named, nil
}

// checkNames refuses a column, or a member of a struct, that a type lacks.
func checkNames(v metadata.Value, t schema.Type, path string) error {
	for _, item := range v.Items {
		var err error
		switch member, has := t.Fields.Find(item.Key); {
		case t.Elem != nil:
			err = checkNames(item, *t.Elem, path)
		case has:
			err = checkNames(item, member.Type, path+member.Name+".")
		case t.Kind == schema.Struct && isMap(v):
			err = fmt.Errorf("there is no column %q%s", path+item.Key, fault.DidYouMean(item.Key, t.Fields.Names()))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// valuesOf returns some columns of a query's rows. Each scalar goes through text, which keeps every digit.
func valuesOf(ctx context.Context, s *lake.Session, query sqlb.SQL, columns schema.Schema) ([]metadata.Value, error) {
	texts := sqlb.Each(columns, func(f schema.Field) sqlb.SQL {
		return sqlb.Cast(sqlb.Ident(f.Name), f.Type.AsText(func(schema.Kind) bool { return true }))
	})
	rows, err := s.Rows(ctx, sqlb.Select(query, sqlb.JSON(sqlb.Struct(columns.Names(), texts))))
	values := make([]metadata.Value, len(rows))
	for i := 0; i < len(rows) && err == nil; i++ {
		values[i], err = metadata.ParseJSON(rows[i][0].String)
		retype(&values[i], schema.StructOf(columns...))
	}
	return values, err
}

// retype makes numbers and booleans of the texts that stand for them.
func retype(v *metadata.Value, t schema.Type) {
	switch {
	case v.Kind == metadata.Null:
	case t.IsNumber() && metadata.IsNumber(v.Text):
		v.Kind = metadata.Number
	case t.Kind == schema.Bool:
		v.Kind = metadata.Bool
	}
	for i := range v.Items {
		if t.Elem != nil {
			retype(&v.Items[i], *t.Elem)
		} else {
			retype(&v.Items[i], t.Fields[i].Type)
		}
	}
}

// pairRows gives each wanted row a found one of its own that it matches, for as many as can have one, and returns the rest.
// A row that names few columns may match several, so an earlier choice gives way where that lets a later row in.
func pairRows(wanted, found []metadata.Value, columns schema.Schema) (missing, extra []json.RawMessage) {
	// Rows can match only if they agree in the exact columns that all of them name.
	shared := columns.Where(func(f schema.Field) bool {
		return isExact(f.Type) && !slices.ContainsFunc(wanted, func(row metadata.Value) bool {
			value, named := memberOf(row, f.Name)
			return !named || value.Kind == metadata.Map || value.Kind == metadata.List
		})
	})
	keyOf := func(row metadata.Value) string {
		var key strings.Builder
		for _, f := range shared {
			value, _ := memberOf(row, f.Name)
			key.WriteString(canonical(value, f.Type) + "\x00")
		}
		return key.String()
	}
	candidates := map[string][]int{}
	for j, row := range found {
		candidates[keyOf(row)] = append(candidates[keyOf(row)], j)
	}
	rowType, partner := schema.StructOf(columns...), slices.Repeat([]int{-1}, len(found))
	var place func(i int, tried map[int]bool) bool
	place = func(i int, tried map[int]bool) bool {
		among := candidates[keyOf(wanted[i])]
		for _, takes := range []bool{false, true} {
			for _, j := range among {
				if (partner[j] >= 0) != takes || takes && tried[j] || !matches(wanted[i], found[j], rowType) {
					continue
				}
				tried[j] = true
				if !takes || place(partner[j], tried) {
					partner[j] = i
					return true
				}
			}
		}
		return false
	}
	tried := map[int]bool{}
	for i, row := range wanted {
		if place(i, tried) {
			tried = map[int]bool{} // what led nowhere stays so until a row is placed
		} else {
			missing = append(missing, row.JSON())
		}
	}
	for j, row := range found {
		if partner[j] < 0 {
			extra = append(extra, row.JSON())
		}
	}
	slices.SortFunc(extra, slices.Compare)
	return missing, extra
}
