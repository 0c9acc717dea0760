package avro

import (
	"strconv"

	"ingest/internal/decode/debezium"
	"ingest/internal/decode/record"
	"ingest/internal/engine/schema"
)

// Kafka Connect writes its own logical types as connect.name, and Debezium's have no logicalType beside that.

const variableDecimal = "io.debezium.data.VariableScaleDecimal"

// applyConnectType types a primitive that Avro's own logical types have left as it is.
func (n *node) applyConnectType(object map[string]any) {
	name, _ := object["connect.name"].(string)
	if t, format, ok := debezium.Counted(name); ok && (n.kind == "int" || n.kind == "long") {
		n.declared, n.formatCount = t, format
	}
	if t := debezium.TypeOfText(name); t != nil && n.kind == "string" {
		n.declared = *t
	}
	if name != "org.apache.kafka.connect.data.Decimal" || n.kind != "bytes" {
		return
	}
	parameters, _ := object["connect.parameters"].(map[string]any)
	text, _ := parameters["scale"].(string)
	if scale, err := strconv.Atoi(text); err == nil { // which may be negative, or come without a precision
		n.logical, n.scale, n.declared = "decimal", scale, schema.DecimalOf(schema.MaxPrecision, max(scale, 0))
		if scale > schema.MaxPrecision {
			n.declared = schema.Of(schema.String)
		}
	}
}

// applyConnectRecord makes a number of a record that holds a scale and digits. Only its values can tell its type.
func (n *node) applyConnectRecord(object map[string]any) {
	if object["connect.name"] == variableDecimal && len(n.members) == 2 && n.members[0].kind == "int" && n.members[1].kind == "bytes" {
		n.kind, n.declared, n.columns = variableDecimal, schema.Type{}, 1
	}
}

func (d *decoder) variableDecimal() record.Value {
	scale := d.long()
	return record.Value{Kind: record.Number, Text: d.formatDecimal(d.take(d.long()), scale)}
}
