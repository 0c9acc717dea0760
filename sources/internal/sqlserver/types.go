package sqlserver

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	mssql "github.com/microsoft/go-mssqldb"

	"ingest/sources/internal/database"
)

// field is a column of a result, or else the failure to describe it.
type field struct {
	name, kind       string
	precision, scale int
	failure          string
}

var lakeTypes = map[string]string{
	"bit": "boolean", "tinyint": "smallint", "smallint": "smallint", "int": "integer", "bigint": "bigint",
	"real": "float", "float": "double", "money": "decimal(19,4)", "smallmoney": "decimal(10,4)",
	"date": "date", "smalldatetime": "timestamp", "datetime": "timestamp", "datetime2": "timestamp", "datetimeoffset": "timestamptz",
	"binary": "blob", "varbinary": "blob", "image": "blob", "timestamp": "blob", // which is rowversion
}

func (f field) column() database.Column {
	column := database.Column{Name: f.name, Type: lakeTypes[f.kind], Native: f.kind, Select: quote(f.name)}
	switch f.kind {
	case "decimal", "numeric":
		column.Type = database.Decimal(f.precision, f.scale)
	case "timestamp":
		column.Select = "CAST(" + column.Select + " AS binary(8))"
	case "geometry", "geography":
		column.Type, column.Select = "blob", "CAST("+column.Select+" AS varbinary(max))"
	case "sql_variant":
		column.Type, column.Select = "varchar", "CONVERT(nvarchar(max), "+column.Select+", 126)"
	case "hierarchyid", "xml":
		column.Type, column.Select = "varchar", "CAST("+column.Select+" AS nvarchar(max))"
	}
	if column.Type == "" {
		column.Type = "varchar"
	}
	return column
}

func format(text []byte, column *database.Column, value any) ([]byte, error) {
	switch value := value.(type) {
	case bool:
		return strconv.AppendBool(text, value), nil
	case int64:
		return strconv.AppendInt(text, value, 10), nil
	case float32:
		return database.AppendFloat(text, float64(value), 32), nil
	case float64:
		if column.Type == "float" {
			return database.AppendFloat(text, value, 32), nil
		}
		return database.AppendFloat(text, value, 64), nil
	case string:
		return append(text, value...), nil
	case time.Time:
		return value.AppendFormat(text, timeLayout(column.Native)), nil
	case []byte:
		return formatBytes(text, column, value)
	}
	return text, fmt.Errorf("column %s: unexpected value of type %T", column.Name, value)
}

func timeLayout(kind string) string {
	switch kind {
	case "date":
		return time.DateOnly
	case "time":
		return "15:04:05.9999999"
	case "datetimeoffset":
		return "2006-01-02 15:04:05.9999999-07:00"
	}
	return "2006-01-02 15:04:05.9999999"
}

func formatBytes(text []byte, column *database.Column, value []byte) ([]byte, error) {
	switch {
	case column.Native == "uniqueidentifier": // whose first three groups travel backwards
		var id mssql.UniqueIdentifier
		err := id.Scan(value)
		return append(text, strings.ToLower(id.String())...), err
	case strings.HasPrefix(column.Type, "decimal"):
		return append(text, value...), nil
	}
	return database.AppendBytes(text, value), nil
}
