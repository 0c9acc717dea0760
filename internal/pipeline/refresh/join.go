package refresh

import (
	"slices"

	"ingest/internal/engine/sqlb"
	"ingest/internal/engine/sqlparse"
)

// Semi and anti joins meet a stage that counts the rows of their right side by the columns that
// are compared. Right and full joins are an inner join, and anti joins for the rows without a partner.

// isOptional reports whether a source decides on the rows before it, and gives none of its own.
func isOptional(source sqlparse.Source) bool {
	return source.Kind == sqlparse.LeftJoin || isTest(source)
}

func isTest(source sqlparse.Source) bool {
	return source.Kind == sqlparse.SemiJoin || source.Kind == sqlparse.AntiJoin
}

func keepsUnmatched(source sqlparse.Source) bool {
	return source.Kind == sqlparse.RightJoin || source.Kind == sqlparse.FullJoin
}

func joinedAs(source sqlparse.Source, kind sqlparse.JoinKind) sqlparse.Source {
	source.Kind, source.Comma, source.Unmatched, source.Partners = kind, false, nil, nil
	source.Join = map[sqlparse.JoinKind]sqlb.SQL{
		sqlparse.InnerJoin: sqlb.F("JOIN"), sqlparse.LeftJoin: sqlb.F("LEFT JOIN"),
		sqlparse.SemiJoin: sqlb.F("SEMI JOIN"), sqlparse.AntiJoin: sqlb.F("ANTI JOIN"),
	}[kind]
	return source
}

// alone makes a source the first of a FROM clause.
func alone(source sqlparse.Source) sqlparse.Source {
	return sqlparse.Source{Relation: source.Relation, Call: source.Call, Alias: source.Alias, Name: source.Name, Renames: source.Renames}
}

// leftSide returns where the left side of the jth source's join starts: a comma binds less tightly than JOIN.
func leftSide(from []sqlparse.Source, j int) int {
	for j > 0 && !from[j].Comma {
		j--
	}
	return j
}

// planJoin prepares the jth source's join. All sources up to it are linear.
func (p *plan) planJoin(s *sqlparse.Select, j int) {
	source := &s.From[j]
	if isTest(*source) && source.Relation != nil && p.reads(source.Relation) {
		*source = p.counted(*source)
	}
	if (source.Kind == sqlparse.InnerJoin || source.Kind == sqlparse.LeftJoin) && source.Relation != nil {
		*source = p.filtered(*source)
	}
	start := leftSide(s.From, j)
	split := len(slices.DeleteFunc(slices.Clone(s.From[:j]), func(earlier sqlparse.Source) bool { return earlier.Partners == nil }))
	switch {
	case source.Kind == sqlparse.FullJoin && split >= mostSplits:
		p.refuse("it has more than %d full joins in a row", mostSplits)
		return
	case source.Kind == sqlparse.FullJoin, source.Kind == sqlparse.LeftJoin && split < mostSplits/2 && p.outweighs(*source, s.From[start:j]):
		source.Partners = new(p.counted(joinedAs(*source, sqlparse.AntiJoin)))
	}
	if !keepsUnmatched(*source) {
		return
	}
	sides := &sqlparse.Select{From: s.From[start : j+1]}
	isCall := func(source sqlparse.Source) bool { return source.Relation == nil }
	if slices.ContainsFunc(sides.From, isCall) || slices.ContainsFunc(slotsOf(sides), p.isLive) {
		p.refuse("a right or full join goes with a table function, a LATERAL subquery or a subquery after ON")
		return
	}
	if source.Name == "" {
		source.Name = numbered("__right", j+1)[j]
		source.Alias = sqlb.F("AS $1", sqlb.Ident(source.Name))
	}
	left := &sqlparse.Select{From: slices.Concat([]sqlparse.Source{alone(s.From[start])}, s.From[start+1:j]), Where: source.On}
	if source.Using != nil {
		left.Where = equalities(source.Using, source.Name)
		p.checkUsing(left.From, *source)
	}
	n := p.addSlot(left, sqlparse.AsWhether)
	p.decorrelate(p.slots[n], left)
	source.Unmatched = &sqlparse.Select{
		Columns: []sqlparse.Column{sqlparse.Everything()}, From: []sqlparse.Source{alone(*source)},
		Where: constant(sqlb.F("NOT EXISTS ($1)", sqlb.Slot(n))),
	}
}

// mostSplits bounds the joins that have Partners: each doubles the cases to follow.
const mostSplits = 4

// outweighs reports whether the right side of a left join is so much the larger that counting its
// rows by key is cheaper than looking through it for the partners of each changed row.
func (p *plan) outweighs(right sqlparse.Source, left []sqlparse.Source) bool {
	rows := p.rowsRead(right.Relation)
	return rows >= largeInput && rows > 2*p.rowsRead(&sqlparse.Select{From: left}) && len(right.On.SQL().Slots()) == 0
}

// equalities writes USING as a condition, for a subquery of the left side.
func equalities(names []string, right string) sqlparse.Value {
	var all []sqlparse.Conjunct
	for _, name := range names {
		mine := sqlparse.Named(name)
		theirs := sqlparse.Value{Parts: []sqlparse.Part{{SQL: sqlb.F("$1.$2", sqlb.Ident(right), mine.SQL()), Column: []string{right, name}}}}
		whole := sqlparse.Value{Parts: slices.Concat(mine.Parts, constant(sqlb.F(" = ")).Parts, theirs.Parts)}
		all = append(all, sqlparse.Conjunct{Value: whole, Operator: sqlparse.Equals, Operands: []sqlparse.Value{mine, theirs}})
	}
	return sqlparse.AllOf(all)
}

// checkUsing requires that the joined columns have one type, whichever side they come from.
func (p *plan) checkUsing(left []sqlparse.Source, right sqlparse.Source) {
	columns := func(last sqlparse.Source) []typed {
		return p.columnsOf(&sqlparse.Select{Columns: []sqlparse.Column{sqlparse.Everything()}, From: append(slices.Clip(left), last)})
	}
	if !slices.EqualFunc(columns(right), columns(joinedAs(right, sqlparse.InnerJoin)), typed.same) {
		p.refuse("the USING columns of its right or full join differ in type; cast one")
	}
}

// filtered moves the conditions on a source alone beneath its join, if they have a subquery or the clock.
// There a change in one reaches few rows.
func (p *plan) filtered(source sqlparse.Source) sqlparse.Source {
	slots := source.On.SQL().Slots()
	if !slices.ContainsFunc(slots, p.isLive) || slices.ContainsFunc(slots, p.isCorrelated) || source.On.Hidden {
		return source
	}
	side := &sqlparse.Select{Columns: []sqlparse.Column{sqlparse.Everything()}, From: []sqlparse.Source{alone(source)}, Where: source.On}
	local, linked := newScope(p, side).split()
	side.Where = sqlparse.AllOf(local)
	source.Relation, source.On = side, sqlparse.AllOf(linked)
	if len(linked) == 0 {
		source.On = constant(sqlb.F("TRUE"))
	}
	return source
}

// counted replaces the right side of a semi or anti join by the different values that the join compares.
func (p *plan) counted(source sqlparse.Source) sqlparse.Source {
	side := &sqlparse.Select{From: []sqlparse.Source{alone(source)}, Where: source.On}
	scope := &scope{plan: p, query: side}
	local, linked := scope.split()
	names := slices.Clone(source.Using)
	for _, part := range sqlparse.AllOf(linked).Parts {
		if part.Column == nil || scope.isOuter(part.Column) {
			continue
		}
		name := part.Column[0]
		if len(part.Column) > 1 && isNamed(source, name) {
			name = part.Column[1]
		}
		names = append(names, name)
	}
	if source.On.Hidden || slices.ContainsFunc(source.On.SQL().Slots(), p.isCorrelated) || len(names) == 0 {
		return source
	}
	side.Where = sqlparse.AllOf(local)
	for _, name := range names {
		if !slices.ContainsFunc(side.Columns, func(c sqlparse.Column) bool { return c.Value.Same(sqlparse.Named(name)) }) {
			side.Columns = append(side.Columns, column(sqlparse.Named(name), name))
		}
	}
	source.Relation, source.On, source.Renames = p.distinct(side), sqlparse.AllOf(linked), false
	if source.Name != "" {
		source.Alias = sqlb.F("AS $1", sqlb.Ident(source.Name))
	}
	return source
}

// cases returns SELECTs without right and full joins, or with nothing on their left, whose rows add up to those of one with them.
func (a algebra) cases(s *sqlparse.Select) []*sqlparse.Select {
	j := len(s.From) - 1
	for j >= 0 && s.From[j].Unmatched == nil && s.From[j].Partners == nil {
		j--
	}
	if j < 0 {
		return []*sqlparse.Select{s}
	}
	source := s.From[j]
	with := func(start int, sources ...sqlparse.Source) []*sqlparse.Select {
		changed := *s
		changed.From = slices.Concat(s.From[:start], sources, s.From[j+1:])
		return a.cases(&changed)
	}
	emptied := func(source sqlparse.Source) sqlparse.Source {
		source.Relation = &sqlparse.Fixed{SQL: sqlb.Where(a.at(source.Relation, never), sqlb.F("FALSE"))}
		source.Unmatched, source.Partners = nil, nil
		return source
	}
	all := with(j, joinedAs(source, sqlparse.InnerJoin))
	if source.Partners != nil {
		all = append(all, with(j, *source.Partners, emptied(joinedAs(source, sqlparse.LeftJoin)))...)
	}
	if source.Unmatched == nil {
		return all
	}
	start := leftSide(s.From, j)
	var padded []sqlparse.Source
	for _, earlier := range s.From[start:j] {
		padded = append(padded, emptied(earlier))
	}
	source.Relation, source.Unmatched, source.Partners = source.Unmatched, nil, nil
	return append(all, with(start, append(padded, source)...)...)
}

// joinFilters says which rows of the jth source can meet the touched rows of the kth.
func (a algebra) joinFilters(s *sqlparse.Select, k, j int, touched sqlb.SQL) (filters []filter) {
	changing, other := s.From[k], s.From[j]
	if isOptional(changing) && j > k || isTest(other) && j < k || changing.Renames || other.Relation == nil || !a.isLarge(other.Relation) {
		return nil
	}
	joining := s.From[max(j, k)]
	pairs := equalColumns(joining.On)
	for _, name := range joining.Using {
		pairs = append(pairs, [2][]string{{name}, {name}})
	}
	// A condition does not see past a comma, so a name in it may not mean what it seems to.
	if leftSide(s.From, max(j, k)) > min(j, k) {
		pairs = nil
	}
	if !isOptional(changing) && !isTest(other) {
		pairs = append(pairs, equalColumns(s.Where)...)
	}
	for _, pair := range pairs {
		for side := range pair {
			mine, theirs := pair[side], pair[1-side]
			if a.supplies(changing, mine) && a.supplies(other, theirs) != (j == k && joining.Using == nil) {
				if j == k && a.isText(s.From[k:k+1], mine) && !a.isText(slices.DeleteFunc(slices.Clone(s.From[:k]), isTest), theirs) {
					break
				}
				if j == k {
					theirs = mine
				}
				filters = append(filters, filter{column: theirs, values: sqlb.Select(touched, sqlb.Ident(mine[len(mine)-1]))})
				break
			}
		}
	}
	return filters
}

// equalColumns lists the pairs of columns that a condition requires to be equal.
func equalColumns(condition sqlparse.Value) (pairs [][2][]string) {
	for _, c := range condition.Conjuncts() {
		if c.Operator == sqlparse.Equals && c.Operands[0].Column() != nil && c.Operands[1].Column() != nil {
			pairs = append(pairs, [2][]string{c.Operands[0].Column(), c.Operands[1].Column()})
		}
	}
	return pairs
}
