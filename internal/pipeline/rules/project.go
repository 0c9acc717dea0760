package rules

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"ingest/internal/engine"
	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/engine/sqlparse"
	"ingest/internal/fault"
)

// output is one entry of `columns` once stars are expanded: a column of the input, an expression,
// or a pattern that gives several columns.
type output struct {
	name    string
	input   *schema.Field
	from    expression
	value   sqlb.SQL
	several bool
}

func (o output) reads() []string {
	switch {
	case o.input != nil:
		return []string{o.input.Name}
	case o.several:
		return nil
	}
	return o.from.Columns()
}

// uses reports whether an output reads an earlier one. A name that the input has too means the input's column.
func (j *judge) uses(later, earlier output) bool {
	return later.input == nil && !earlier.several && !j.in.Columns.Has(earlier.name) && schema.HasName(later.from.Columns(), earlier.name)
}

// inSteps has each output that a later one uses computed in a step of its own, so that it is computed once
// and its name means nothing else. It returns the outputs as they are after those steps.
func (j *judge) inSteps(outputs []output, step func(output)) []output {
	outputs = slices.Clone(outputs)
	for i, o := range outputs {
		if slices.ContainsFunc(outputs[i+1:], func(later output) bool { return j.uses(later, o) }) {
			step(o)
			outputs[i] = passOn(schema.Field{Name: o.name}, o.name)
		}
	}
	return outputs
}

// behind returns some outputs, and the earlier ones from which they are computed.
func (j *judge) behind(names ...string) (found []output) {
	for _, o := range slices.Backward(j.outputs) {
		if schema.HasName(names, o.name) || slices.ContainsFunc(found, func(later output) bool { return j.uses(later, o) }) {
			found = append(found, o)
		}
	}
	return found
}

// inputsBehind returns the input's columns from which an output is made.
func (j *judge) inputsBehind(name string) (inputs []string) {
	for _, o := range j.behind(name) {
		inputs = append(inputs, o.reads()...)
	}
	return slices.DeleteFunc(inputs, func(name string) bool { return !j.in.Columns.Has(name) })
}

func (j *judge) origins() map[string][]string {
	made := map[string][]string{}
	for _, o := range j.outputs {
		if !o.several && (o.input == nil || !strings.EqualFold(o.name, o.input.Name)) {
			made[o.name] = j.inputsBehind(o.name)
		}
	}
	return made
}

func (j *judge) listOutputs(ctx context.Context) error {
	columns := j.set.columns
	if len(columns) == 0 {
		columns = []column{{item: &sqlparse.Item{Star: &sqlparse.Star{}}}}
	}
	for _, c := range columns {
		more, err := j.expand(ctx, c)
		if err != nil {
			return c.blame(err)
		}
		j.outputs = append(j.outputs, more...)
	}
	return j.name(ctx, j.outputs)
}

func passOn(f schema.Field, name string) output {
	return output{name: name, input: &f, value: sqlb.Ident(f.Name)}
}

func (j *judge) expand(ctx context.Context, c column) ([]output, error) {
	switch item := c.item; {
	case item.Star != nil:
		return j.expandStar(ctx, c, item.Star)
	case item.Qualified != nil && strings.EqualFold(item.Qualified.Of, j.in.Name):
		return j.expandStar(ctx, c, item.Qualified)
	case item.Many:
		return j.expandPattern(ctx, c)
	}
	if f, ok := j.in.Columns.Find(c.item.Column); ok {
		return []output{passOn(f, cmp.Or(c.item.Alias, f.Name))}, nil
	}
	return j.computed(ctx, c.expression, c.item.Name)
}

// computed returns the outputs of an expression, which has one for each name.
func (j *judge) computed(ctx context.Context, from expression, names ...string) ([]output, error) {
	each, err := j.expandColumns(ctx, from.Expr, j.in.Columns)
	if err != nil {
		return nil, err
	}
	if len(each) != len(names) {
		return nil, fmt.Errorf("it gives %d values for %d column(s)", len(each), len(names))
	}
	outputs := make([]output, len(each))
	for i, one := range each {
		from.Expr = one
		outputs[i] = output{name: names[i], from: from}
		if outputs[i].value, err = one.Bind(j.in.Resolve); err != nil {
			return nil, err
		}
	}
	return outputs, nil
}

// expandPattern lists the columns of COLUMNS(…) and * LIKE …, to leave out those that ingest added.
func (j *judge) expandPattern(ctx context.Context, c column) ([]output, error) {
	value, err := c.item.Bind(j.in.Resolve)
	if err != nil || c.item.Each == nil && !c.item.Picks { // a struct's members
		return []output{{from: c.expression, value: value, several: true}}, err
	}
	names, err := j.namesOf(ctx, value, j.in.Columns)
	if err != nil {
		return nil, err
	}
	c.Expr = c.item.Each
	if c.Expr != nil {
		return j.computed(ctx, c.expression, names...)
	}
	var outputs []output
	for _, f := range j.in.Columns.Where(func(f schema.Field) bool { return schema.HasName(names, f.Name) }) {
		outputs = append(outputs, passOn(f, f.Name))
	}
	return outputs, nil
}

// expandStar lists the columns itself, to leave out those that ingest added.
func (j *judge) expandStar(ctx context.Context, c column, star *sqlparse.Star) ([]output, error) {
	var outputs []output
	for _, f := range j.in.Columns.Data() {
		outputs = append(outputs, passOn(f, f.Name))
	}
	find := func(name string) (int, error) {
		i := slices.IndexFunc(outputs, func(o output) bool { return strings.EqualFold(o.name, name) })
		if i < 0 {
			return 0, fmt.Errorf("there is no column %q%s", name, fault.DidYouMean(name, j.in.Columns.Data().Names()))
		}
		return i, nil
	}
	for _, name := range star.Exclude {
		if j.in.Columns.Meta().Has(name) {
			continue
		}
		i, err := find(name)
		if err != nil {
			return nil, err
		}
		outputs = slices.Delete(outputs, i, i+1)
	}
	for _, replacement := range star.Replace {
		i, err := find(replacement.Column)
		if err != nil {
			return nil, err
		}
		replaced, err := j.computed(ctx, expression{replacement.Expr, c.field, c.label, c.text}, outputs[i].name)
		if err != nil {
			return nil, err
		}
		outputs[i] = replaced[0]
	}
	for _, renaming := range star.Rename {
		i, err := find(renaming.From)
		if err != nil {
			return nil, err
		}
		outputs[i].name = renaming.To
	}
	return outputs, nil
}

// name finds the output's columns, asking the engine only if some are computed.
func (j *judge) name(ctx context.Context, outputs []output) error {
	seen := map[string]bool{}
	for _, o := range outputs {
		if schema.IsHelper(o.name) {
			return Error{"columns", fmt.Errorf("names that start with %s are ingest's own; give the column %q another", schema.HelperPrefix, o.name)}
		}
		key := strings.ToLower(o.name)
		if !o.several && seen[key] {
			return Error{"columns", fmt.Errorf("columns gives %q twice; to change a column in place, write * REPLACE (… AS %s)", o.name, o.name)}
		}
		seen[key] = true
	}
	if !slices.ContainsFunc(outputs, func(o output) bool { return o.input == nil }) {
		for _, o := range outputs {
			j.columns = append(j.columns, schema.Field{Name: o.name, Type: o.input.Type})
		}
		return nil
	}
	var err error
	for n := range outputs {
		// When all of them fail together, the first that fails with those before it is the one to blame.
		if n == 0 {
			if j.columns, err = j.session.Describe(ctx, j.selecting(outputs)); err == nil {
				return nil
			}
		}
		if _, err := j.session.Describe(ctx, j.selecting(outputs[:n+1])); err != nil && outputs[n].input == nil {
			return outputs[n].from.blame(explainColumns(err, j.in.Columns))
		}
	}
	return err
}

func (j *judge) selecting(outputs []output) sqlb.SQL {
	rows := j.in.Rows
	outputs = j.inSteps(outputs, func(o output) { rows = j.over(rows, sqlb.F("*"), sqlb.As(o.value, o.name)) })
	return j.over(rows, sqlb.Each(outputs, func(o output) sqlb.SQL {
		if o.several {
			return o.value
		}
		return sqlb.As(o.value, o.name)
	})...)
}

// over selects from a query, under the source table's name so that expressions may use it.
func (j *judge) over(query sqlb.SQL, columns ...sqlb.SQL) sqlb.SQL {
	return sqlb.F("SELECT $1 FROM ($2) AS $3", sqlb.List(columns...), query, sqlb.Ident(j.in.Name))
}

// explainColumns replaces an engine's list of candidates, which has our helper columns in it, by the user's.
func explainColumns(err error, columns schema.Schema) error {
	failure, _ := errors.AsType[engine.BindError](err)
	switch failure.Cause {
	case engine.UnknownQualifier:
		return fmt.Errorf("a name that starts with %q is no column; write a column's name by itself, one of: %s",
			failure.Name+".", strings.Join(columns.Data().Names(), ", "))
	case engine.UnknownColumn:
		if strings.EqualFold(failure.Name, schema.RescuedData) {
			return fmt.Errorf("there is no column %q: * leaves it in bronze; select it by name in the table that reads the source, "+
				"or move this there", failure.Name)
		}
		return fmt.Errorf("there is no column %q%s", failure.Name, fault.DidYouMean(failure.Name, columns.Names()))
	default:
		return err
	}
}

func original(i int) string { return "__ingest_in" + strconv.Itoa(i) }
