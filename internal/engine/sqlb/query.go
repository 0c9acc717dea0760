package sqlb

// Select computes columns over a query's rows. Like Where, it is zero if the query is.
func Select(query SQL, columns ...SQL) SQL {
	if query.IsZero() {
		return query
	}
	return F("SELECT $1 FROM ($2) AS q", List(columns...), query)
}

// Extend adds columns to a query's own.
func Extend(query SQL, columns ...SQL) SQL { return Select(query, F("*"), List(columns...)) }

// Where keeps the rows of a query that meet a condition.
func Where(query, condition SQL) SQL {
	if query.IsZero() {
		return query
	}
	return F("SELECT * FROM ($1) AS q WHERE $2", query, condition)
}

// Matching keeps the rows of a query that agree in some columns with a row of another.
func Matching(query, other SQL, columns []string) SQL {
	return F("SELECT a.* FROM ($1) AS a SEMI JOIN ($2) AS b ON $3", query, other, Agree(columns))
}

// Lacking keeps the rows that Matching leaves out.
func Lacking(query, other SQL, columns []string) SQL {
	return F("SELECT a.* FROM ($1) AS a ANTI JOIN ($2) AS b ON $3", query, other, Agree(columns))
}

// Agree is the condition that the sides of a join, named a and b, are the Same in some columns.
func Agree(columns []string) SQL {
	return And(Each(columns, func(name string) SQL { return Same(F("a.$1", Ident(name)), F("b.$1", Ident(name))) })...)
}

// OneOf is the condition that a column holds one of some texts.
func OneOf(column string, texts ...string) SQL {
	return F("$1 IN ($2)", Ident(column), List(Each(texts, String)...))
}

// Object is some columns as the text of a JSON object.
func Object(columns ...string) SQL { return JSON(Struct(columns, Each(columns, Ident))) }
