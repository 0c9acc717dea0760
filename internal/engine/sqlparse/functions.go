package sqlparse

import (
	"slices"
	"strings"
)

// names is a set, written as words between spaces.
type names string

func (set names) has(name string) bool {
	for each := range strings.FieldsSeq(string(set)) {
		if each == name {
			return true
		}
	}
	return false
}

// A test compares these lists with the catalog of the linked DuckDB.
const (
	aggregates names = `any_value approx_count_distinct approx_quantile approx_top_k arbitrary arg_max arg_max_null
		arg_max_nulls_last arg_min arg_min_null arg_min_nulls_last argmax argmin array_agg avg bit_and bit_or bit_xor
		bitstring_agg bool_and bool_or corr count count_if count_star countif covar_pop covar_samp entropy favg first fsum
		geomean geometric_mean group_concat histogram histogram_exact json_group_array json_group_object
		json_group_structure kahan_sum kurtosis kurtosis_pop last list listagg mad max max_by mean median min min_by mode
		percentile_cont percentile_disc product quantile quantile_cont quantile_disc regr_avgx regr_avgy regr_count
		regr_intercept regr_r2 regr_slope regr_sxx regr_sxy regr_syy reservoir_quantile sem skewness stddev stddev_pop
		stddev_samp string_agg sum sum_no_overflow sumkahan var_pop var_samp variance wavg weighted_avg`
	sparkAggregates names = `any approx_percentile bitmap_construct_agg bitmap_or_agg collect_list collect_set
		count_min_sketch every first_value histogram_numeric hll_sketch_agg hll_union_agg last_value percentile
		percentile_approx some std try_avg try_sum`

	// generators make several rows of one.
	generators      names = `unnest unlist generate_subscripts regexp_split_to_table`
	sparkGenerators names = `explode explode_outer posexplode posexplode_outer inline inline_outer stack json_tuple`

	clockFunctions names = `now today ago current_date current_timestamp current_localtime current_localtimestamp
		get_current_time get_current_timestamp transaction_timestamp pg_conf_load_time pg_postmaster_start_time
		curdate localtimestamp current_time`
	clockWords      names = `current_date current_time current_timestamp localtime localtimestamp`
	randomFunctions names = `random uuid uuidv4 uuidv7 gen_random_uuid reservoir_quantile
		rand randn randstr uniform shuffle monotonically_increasing_id spark_partition_id`

	// forbiddenFunctions read or change the engine's settings, its catalog or the world outside.
	forbiddenFunctions names = `getenv getvariable current_setting nextval currval setseed sleep_ms pg_sleep write_log
		stats current_query current_query_id current_connection_id current_transaction_id txid_current current_schema
		current_schemas current_database current_catalog in_search_path json_serialize_plan get_block_size format_type
		pg_get_viewdef pg_get_constraintdef
		reflect try_reflect java_method identifier input_file_name input_file_block_start input_file_block_length`

	// tableFunctions make rows from their arguments alone.
	tableFunctions names = `range generate_series unnest json_each json_tree hop tumble`
)

func (s *source) isAggregate(n node) bool {
	return n.class() == "FUNCTION" && (aggregates.has(n.function()) || s.spark() && isSparkAggregate(n.function()))
}

func (s *source) isGenerator(n node) bool {
	return n.class() == "FUNCTION" && (generators.has(n.function()) || s.spark() && sparkGenerators.has(n.function()))
}

// volatility says why a call with this many arguments may give another result each time, or "".
func volatility(function string, arguments int) string {
	switch {
	case clockFunctions.has(function), function == "age" && arguments == 1, function == "unix_timestamp" && arguments == 0:
		return "it uses the clock (" + function + ")"
	case randomFunctions.has(function):
		return "it uses randomness (" + function + ")"
	}
	return ""
}

// MayReadTables is false only for an expression that cannot hold a subquery. It needs no DuckDB.
func MayReadTables(text string) bool {
	words := strings.FieldsFunc(strings.ToLower(text), func(r rune) bool { return r < 'a' || r > 'z' })
	return slices.ContainsFunc(words, names(`from table pivot unpivot pivot_wider pivot_longer describe desc show summarize`).has)
}

func isSparkAggregate(function string) bool {
	return sparkAggregates.has(function) || strings.Contains(function, "_agg") || strings.HasPrefix(function, "approx_")
}
