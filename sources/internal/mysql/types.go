package mysql

import (
	"bytes"
	"fmt"
	"strconv"

	"ingest/sources/internal/database"
)

func (c column) selected() database.Column {
	return database.Column{Name: c.Name, Type: c.lakeType(), Native: c.Kind, Select: quote(c.Name)}
}

func (c column) lakeType() string {
	integer := func(signed, unsigned string) string {
		if c.Unsigned {
			return unsigned
		}
		return signed
	}
	switch c.Kind {
	case "tinyint":
		return integer("tinyint", "smallint")
	case "smallint":
		return integer("smallint", "integer")
	case "mediumint":
		return "integer"
	case "int":
		return integer("integer", "bigint")
	case "bigint":
		return integer("bigint", "decimal(20,0)")
	case "bit":
		if c.Precision > 0 && c.Precision < 64 {
			return "bigint"
		}
		return "decimal(20,0)"
	case "year":
		return "smallint"
	case "decimal":
		return database.Decimal(c.Precision, c.Scale)
	case "float", "double", "date":
		return c.Kind
	case "datetime":
		return "timestamp"
	case "timestamp":
		return "timestamptz"
	case "binary", "varbinary", "tinyblob", "blob", "mediumblob", "longblob", "vector", "geometry", "point", "linestring",
		"polygon", "multipoint", "multilinestring", "multipolygon", "geometrycollection", "geomcollection":
		return "blob"
	}
	return "varchar"
}

// formatValue appends a value that a query gave.
func formatValue(text []byte, column *database.Column, value any) ([]byte, error) {
	switch value := value.(type) {
	case int64:
		return strconv.AppendInt(text, value, 10), nil
	case uint64:
		return strconv.AppendUint(text, value, 10), nil
	case float32:
		return database.AppendFloat(text, float64(value), 32), nil
	case float64:
		return database.AppendFloat(text, value, 64), nil
	case []byte:
		return formatBytes(text, column, value), nil
	}
	return text, fmt.Errorf("column %s: unexpected value of type %T", column.Name, value)
}

func formatBytes(text []byte, column *database.Column, value []byte) []byte {
	switch {
	case column.Type == "blob":
		return database.AppendBytes(text, value)
	case column.Native == "bit":
		var number uint64
		for _, b := range value {
			number = number<<8 | uint64(b)
		}
		return strconv.AppendUint(text, number, 10)
	case column.Native == "decimal":
		for len(value) > 1 && value[0] == '0' && value[1] != '.' { // ZEROFILL
			value = value[1:]
		}
	case column.Native == "timestamp" && !bytes.HasPrefix(value, []byte("0000")):
		return append(append(text, value...), "+00"...)
	}
	return append(text, value...)
}
