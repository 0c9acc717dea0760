package delivery

import (
	"encoding/json"
	"strconv"

	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
)

// text formats a value as sinks.Row says, and is NULL for NULL. DuckDB's to_json is used only for
// strings: it rounds decimals through DOUBLE, and writes NaN, which is not JSON.
func text(value sqlb.SQL, t schema.Type, depth int) sqlb.SQL {
	item := sqlb.Ident("__item" + strconv.Itoa(depth))
	join := func(list, each sqlb.SQL) sqlb.SQL {
		return sqlb.F("coalesce(array_to_string(list_transform($1, lambda $2: $3), ','), '')", list, item, each)
	}
	switch t.Kind {
	case schema.Null:
		return sqlb.Null(t.Stored())
	case schema.Float32, schema.Float64:
		return sqlb.F("CASE WHEN isfinite($1) THEN $2 WHEN isnan($1) THEN 'NaN' WHEN $1 > 0 THEN 'Infinity' WHEN $1 < 0 THEN '-Infinity' END",
			value, sqlb.Text(value))
	case schema.Decimal:
		if t.Precision == t.Scale { // DuckDB leaves out the 0 of 0.5
			return sqlb.F("replace($1, '.', '0.')", sqlb.Text(value))
		}
	case schema.Binary:
		return sqlb.F("to_base64($1)", value)
	case schema.Timestamp:
		return sqlb.F("CASE WHEN isfinite($1) THEN replace($2, ' ', 'T') || 'Z' ELSE $3 END",
			value, sqlb.Text(sqlb.F("make_timestamp(epoch_us($1))", value)), sqlb.Text(value))
	case schema.List:
		return enclose(value, "[", "]", join(value, jsonText(item, *t.Elem, depth+1)))
	case schema.Map:
		entry := sqlb.F("$1 || ':' || $2", sqlb.JSON(text(sqlb.Member(item, "key"), *t.Key, depth+1)),
			jsonText(sqlb.Member(item, "value"), *t.Elem, depth+1))
		return enclose(value, "{", "}", join(sqlb.F("map_entries($1)", value), entry))
	case schema.Struct:
		members := sqlb.Each(t.Fields, func(f schema.Field) sqlb.SQL {
			name, _ := json.Marshal(f.Name)
			return sqlb.F("$1 || $2", sqlb.String(string(name)+":"), jsonText(sqlb.Member(value, f.Name), f.Type, depth))
		})
		return enclose(value, "{", "}", sqlb.F("concat_ws(',', $1)", sqlb.List(members...)))
	}
	return sqlb.Text(value)
}

func enclose(value sqlb.SQL, opener, closer string, inside sqlb.SQL) sqlb.SQL {
	return sqlb.F("CASE WHEN $1 IS NOT NULL THEN $2 || $3 || $4 END", value, sqlb.String(opener), inside, sqlb.String(closer))
}

// jsonText formats a value as JSON, and is never NULL.
func jsonText(value sqlb.SQL, t schema.Type, depth int) sqlb.SQL {
	formatted := text(value, t, depth)
	switch t.Kind {
	case schema.Float32, schema.Float64:
		formatted = sqlb.F("CASE WHEN isfinite($1) THEN $2 ELSE $3 END", value, sqlb.Text(value), sqlb.JSON(formatted))
	case schema.String, schema.Binary, schema.Date, schema.Timestamp:
		formatted = sqlb.JSON(formatted)
	}
	return sqlb.F("coalesce($1, 'null')", formatted)
}
