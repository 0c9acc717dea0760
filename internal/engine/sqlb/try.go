package sqlb

// Both optimizers would compute a part that occurs twice in a value, as in BETWEEN, once and outside
// the trap. Neither moves anything out of a CASE, so each value is in one that is always taken.

// Try is a value, or NULL where it cannot be computed.
func Try(value SQL) SQL {
	return Either("CASE WHEN random() >= 0 THEN TRY($1) END", "CASE WHEN NOT $2 THEN $1 END", value, Fails(value))
}

// Fails is TRUE on a row for which a value cannot be computed, and else FALSE. A list of the value is
// NULL only on an error. Spark has no TRY, but try_to_binary traps the errors of its argument too.
func Fails(value SQL) SQL {
	return Either("(CASE WHEN random() >= 0 THEN TRY([$1]) END IS NULL)",
		"(try_to_binary(CASE WHEN spark_partition_id() >= 0 THEN CAST(array($1) AS STRING) END, 'utf-8') IS NULL)", value)
}
