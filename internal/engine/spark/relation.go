package spark

import (
	"fmt"

	"google.golang.org/protobuf/encoding/protowire"

	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
)

// planRelation is a plan that gives rows.
type planRelation struct {
	encoded message
	// text is the query, or the kind of files, that the plan starts from. It is for the log.
	text string
}

// The kinds of spark.connect.Relation. Each that has an input has it in field 1.
const (
	kindRead        = 2
	kindProject     = 3
	kindSetOp       = 6
	kindSort        = 7
	kindSQL         = 10
	kindRepartition = 17
	kindRename      = 18
	kindObserve     = 29
	kindCatalog     = 200
)

// then returns a plan whose body has r as its input.
func (r planRelation) then(kind protowire.Number, body message) planRelation {
	return planRelation{nest(body, kind), r.text}
}

func (r planRelation) asInput() message { return nest(r.encoded, 1) }

func expression(e sqlb.SQL) message { return nest(message(e.In(sqlb.Spark)), 4, 1) }

// sqlRelation is a query's rows.
func sqlRelation(query sqlb.SQL) planRelation {
	text := query.In(sqlb.Spark)
	return planRelation{nest(message(text), kindSQL, 1), text}
}

// filesRelation reads files in a format. With no columns, Spark infers them.
func filesRelation(format string, columns schema.Schema, options map[string]string, paths []string) planRelation {
	source := message{}.withText(1, format).withMap(3, options).withText(4, paths...)
	if len(columns) > 0 {
		declared := sqlb.Each(columns, func(f schema.Field) sqlb.SQL { return sqlb.F("$1 $2", sqlb.Ident(f.Name), sqlb.Type(f.Type)) })
		source = source.withText(2, sqlb.List(declared...).In(sqlb.Spark))
	}
	return planRelation{nest(source, kindRead, 2), "/* a scan of " + format + " files */"}
}

// Select computes columns.
func (r planRelation) Select(columns ...sqlb.SQL) planRelation {
	body := r.asInput()
	for _, column := range columns {
		body = body.with(3, expression(column))
	}
	return r.then(kindProject, body)
}

// Rename names the columns by position.
func (r planRelation) Rename(names ...string) planRelation {
	return r.then(kindRename, r.asInput().withText(2, names...))
}

// InOneTask has one task read all the rows.
func (r planRelation) InOneTask() planRelation {
	return r.then(kindRepartition, r.asInput().withNumber(2, 1))
}

// Sort orders the rows within each task, or across all of them.
func (r planRelation) Sort(across bool, keys ...sqlb.SQL) planRelation {
	const ascending, nullsFirst = 1, 1
	body := r.asInput().withNumber(3, protowire.EncodeBool(across))
	for _, key := range keys {
		body = body.with(2, nest(expression(key), 1).withNumber(2, ascending).withNumber(3, nullsFirst))
	}
	return r.then(kindSort, body)
}

// unionRelation joins relations by position, as a shallow tree.
func unionRelation(relations []planRelation) planRelation {
	const union = 2
	if len(relations) == 1 {
		return relations[0]
	}
	left, right := unionRelation(relations[:len(relations)/2]), unionRelation(relations[len(relations)/2:])
	return left.then(kindSetOp, left.asInput().with(2, right.encoded).withNumber(3, union).withNumber(4, 1))
}

// storedAs maps the kinds of spark.connect.DataType that have no parameters to those that hold their values.
var storedAs = map[protowire.Number]schema.Kind{
	1: schema.Null, 2: schema.Binary, 3: schema.Bool, 4: schema.Int8, 5: schema.Int16, 6: schema.Int32, 7: schema.Int64,
	8: schema.Float32, 9: schema.Float64, 11: schema.String, 12: schema.String, 13: schema.String,
	14: schema.Date, 15: schema.Timestamp, 16: schema.Timestamp,
	17: schema.String, 18: schema.String, 19: schema.String, 28: schema.String, // intervals and TIME
}

func decodeType(encoded message) (schema.Type, error) {
	const decimal, array, structure, mapping = 10, 20, 21, 22
	kind, _, _ := protowire.ConsumeTag(encoded)
	body := encoded.at(kind)
	switch kind {
	case decimal:
		return schema.DecimalOf(int(body.number(2)), int(body.number(1))), nil
	case array:
		item, err := decodeType(body.at(1))
		return schema.ListOf(item), err
	case mapping:
		key, err := decodeType(body.at(1))
		if err != nil {
			return key, err
		}
		value, err := decodeType(body.at(2))
		return schema.MapOf(key, value), err
	case structure:
		var fields schema.Schema
		for _, field := range body.all(1) {
			t, err := decodeType(field.at(2))
			if err != nil {
				return t, fmt.Errorf("column %s: %w", field.at(1), err)
			}
			fields = append(fields, schema.Field{Name: string(field.at(1)), Type: t})
		}
		return schema.StructOf(fields...), nil
	}
	if stored, found := storedAs[kind]; found {
		return schema.Of(stored), nil
	}
	return schema.Type{}, errUnstorable
}
