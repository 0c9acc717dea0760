package sqlb

// Hash is a hash of several values of fixed types, under which NULL equals NULL.
func Hash(values ...SQL) SQL { return Either("hash($1)", "xxhash64($1)", List(values...)) }

// Repeat selects some columns of a query, each row as many times as a positive expression says.
func Repeat(query SQL, columns []string, times SQL) SQL {
	return F("SELECT $1 FROM (SELECT *, $2 AS __copy FROM ($3) AS counted) AS copies", Idents(columns...), Copies(times), query)
}

// Copies is an entry of a select list that gives its row as many times as a positive expression says.
func Copies(times SQL) SQL {
	return Either("unnest(range(CAST($1 AS BIGINT)))", "explode(sequence(1, CAST($1 AS BIGINT)))", times)
}
