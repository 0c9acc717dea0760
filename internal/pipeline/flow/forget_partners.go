package flow

import (
	"context"
	"slices"
	"strings"

	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlparse"
	"ingest/internal/pipeline"
)

// A join's row may have values that its partner has since lost. How the two were joined says whether those can be a subject's.

// doubt is which of a join's rows may have a subject's values from one input, and not say so.
type doubt int

const (
	inNone    doubt = iota // a column of the row names the partner's subject
	inOrphans              // the partner is always the same person, so only the rows that have none now
	inStale                // all whose values are not their partner's of today
)

// hasSubjects reports whether a table is made from records that name the kind of subject.
func (e Erasure) hasSubjects(node *pipeline.Node) bool {
	return len(node.SubjectPaths(e.Kind)) > 0 || slices.ContainsFunc(node.Flows, func(f *pipeline.Flow) bool {
		isMadeFrom := func(input pipeline.Table) bool { return e.hasSubjects(input.Node) }
		return len(f.Problems) == 0 && slices.ContainsFunc(storedInputs(f), isMadeFrom) // a cycle is a problem
	})
}

// side is an entry of a FROM clause that has subjects.
type side struct {
	table pipeline.Table
	// subject is its column that names them, if it has just one, and equals are the columns which that must equal.
	subject []string
	equals  [][]string
}

func isSameColumn(a, b []string) bool {
	shared := min(len(a), len(b))
	return shared > 0 && slices.EqualFunc(a[len(a)-shared:], b[len(b)-shared:], strings.EqualFold)
}

// subjectReads counts how often a flow reads the tables that have subjects.
func (e Erasure) subjectReads(ctx context.Context, f *pipeline.Flow) (reads int) {
	var refs []sqlparse.TableRef
	for _, query := range f.Queries() {
		refs = append(refs, query.Refs()...)
	}
	for _, text := range f.Rules().Columns {
		if item, err := e.Env.Parser.Item(ctx, text, f.Dialect()); err == nil { // or the flow fails with it
			refs = append(refs, item.Refs()...)
		}
	}
	for _, ref := range refs {
		if table, ok := e.Env.Graph.Find(ref.String()); ok && table.Node.View() == nil && e.hasSubjects(table.Node) {
			reads++
		}
	}
	if f.Query == nil && e.hasSubjects(f.From.Node) {
		reads++
	}
	return reads
}

// sides returns nothing unless a flow is one SELECT whose FROM clause has all that it reads of those tables.
func (e Erasure) sides(ctx context.Context, f *pipeline.Flow) (query *sqlparse.Select, sides []side) {
	if shaped, _ := f.Query.Shape(func(string) *sqlparse.Query { return nil }); shaped != nil {
		query, _ = shaped.Root.(*sqlparse.Select)
	}
	if query == nil {
		return nil, nil
	}
	var pairs [][2][]string
	conditions := query.Where.Conjuncts()
	for _, source := range query.From {
		conditions = slices.Concat(conditions, source.On.Conjuncts())
		for _, name := range source.Using {
			pairs = append(pairs, [2][]string{{source.Name, name}, {query.From[0].Name, name}})
		}
		stored, isStored := source.Relation.(*sqlparse.Table)
		if !isStored || source.Renames {
			continue
		}
		if table, ok := e.Env.Graph.Find(stored.Name); ok && e.hasSubjects(table.Node) {
			sides = append(sides, side{table: table})
			if paths := e.Env.subjectPaths(ctx, table, e.Kind); len(paths) == 1 {
				sides[len(sides)-1].subject = append([]string{source.Name}, strings.Split(paths[0], ".")...)
			}
		}
	}
	for _, c := range conditions {
		if c.Operator == sqlparse.Equals {
			pairs = append(pairs, [2][]string{c.Operands[0].Column(), c.Operands[1].Column()})
		}
	}
	if len(sides) != e.subjectReads(ctx, f) {
		return nil, nil
	}
	for i := range sides {
		sides[i].findEquals(pairs)
	}
	return query, sides
}

func (s *side) findEquals(pairs [][2][]string) {
	for _, pair := range pairs {
		for i, column := range pair {
			if isSameColumn(column, s.subject) {
				s.equals = append(s.equals, pair[1-i])
			}
		}
	}
}

// isOnePersons reports whether each of a table's rows is made from the records of one subject.
func (e Erasure) isOnePersons(ctx context.Context, node *pipeline.Node) bool {
	for _, f := range node.Flows {
		isMixed := func(input pipeline.Table) bool { return e.hasSubjects(input.Node) && !e.isOnePersons(ctx, input.Node) }
		if len(f.Problems) > 0 || len(node.SubjectPaths(e.Kind)) > 1 || slices.ContainsFunc(storedInputs(f), isMixed) {
			return false
		}
		if f.Load != nil || e.subjectReads(ctx, f) < 2 {
			continue
		}
		_, sides := e.sides(ctx, f)
		for i := 1; i < len(sides); i++ {
			isEarliers := func(column []string) bool {
				return slices.ContainsFunc(sides[:i], func(earlier side) bool { return isSameColumn(column, earlier.subject) })
			}
			if !slices.ContainsFunc(sides[i].equals, isEarliers) {
				return false
			}
		}
		if sides == nil {
			return false
		}
	}
	return true
}

// doubtIn judges what a flow has copied from one input.
func (e Erasure) doubtIn(ctx context.Context, f *pipeline.Flow, input pipeline.Table) doubt {
	if !e.isOnePersons(ctx, input.Node) {
		return inStale
	}
	query, sides := e.sides(ctx, f)
	if sides == nil {
		return inOrphans
	}
	kept := slices.DeleteFunc(e.Env.arrivedPaths(ctx, f, e.Kind), func(path string) bool {
		return len(e.Env.projectedPaths(ctx, f, []string{path})) == 0
	})
	isKept := func(column []string) bool {
		return len(column) > 0 && slices.ContainsFunc(query.Columns, func(c sqlparse.Column) bool {
			if name := column[len(column)-1:]; c.Star { // of several such columns, a bare star gives the first this name
				isIts := len(column) == 1 || strings.EqualFold(c.Qualifier, column[0]) ||
					c.Qualifier == "" && strings.EqualFold(query.From[0].Name, column[0])
				return isIts && schema.HasName(kept, name[0])
			}
			return isSameColumn(c.Value.Column(), column) && schema.HasName(kept, c.Name())
		})
	}
	worst := inNone
	for _, s := range sides {
		switch {
		case s.table != input || isKept(s.subject) || slices.ContainsFunc(s.equals, isKept):
		case len(s.equals) > 0:
			worst = max(worst, inOrphans)
		default:
			worst = inStale
		}
	}
	return worst
}
