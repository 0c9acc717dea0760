// Package engine is what a flow asks of DuckDB or Spark: SQL and explicit file lists in,
// Parquet files out. An engine never commits.
package engine
