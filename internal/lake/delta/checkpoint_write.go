package delta

import (
	"bytes"
	"reflect"
	"slices"
	"strings"

	"github.com/xitongsys/parquet-go/common"
	"github.com/xitongsys/parquet-go/layout"
	"github.com/xitongsys/parquet-go/parquet"
	parquetschema "github.com/xitongsys/parquet-go/schema"
	"github.com/xitongsys/parquet-go/writer"
)

// A checkpoint's columns are the fields of Action, under their JSON names. We split actions into
// columns ourselves: parquet-go's JSON marshaller fails on a NULL partition value, and its struct marshaller writes NULL only for pointers.

// checkpointFields returns a struct's fields that a checkpoint holds, by name.
func checkpointFields(t reflect.Type, reading bool) (names []string, fields []reflect.StructField) {
	for _, f := range reflect.VisibleFields(t) {
		if use := f.Tag.Get("checkpoint"); use == "" || use == "read" && reading {
			name, _, _ := strings.Cut(f.Tag.Get("json"), ",")
			names, fields = append(names, name), append(fields, f)
		}
	}
	return names, fields
}

func withoutPointer(t reflect.Type) reflect.Type {
	if t.Kind() == reflect.Pointer {
		return t.Elem()
	}
	return t
}

// leaf is one Parquet column: the way to a scalar, a list, or a map's keys or values.
type leaf struct {
	path      []reflect.StructField
	mapValues bool
}

type checkpointLayout struct {
	elements []*parquet.SchemaElement
	leaves   []leaf
}

func (c *checkpointLayout) group(name string, repetition parquet.FieldRepetitionType, children int, as *parquet.ConvertedType) {
	c.elements = append(c.elements, &parquet.SchemaElement{
		Name: name, RepetitionType: &repetition, NumChildren: new(int32(children)), ConvertedType: as,
	})
}

func (c *checkpointLayout) scalar(name string, repetition parquet.FieldRepetitionType, kind reflect.Kind, at leaf) {
	element := &parquet.SchemaElement{Name: name, RepetitionType: &repetition}
	switch kind {
	case reflect.Bool:
		element.Type = new(parquet.Type_BOOLEAN)
	case reflect.Int32:
		element.Type = new(parquet.Type_INT32)
	case reflect.Int64:
		element.Type = new(parquet.Type_INT64)
	default:
		element.Type, element.ConvertedType = new(parquet.Type_BYTE_ARRAY), new(parquet.ConvertedType_UTF8)
	}
	c.elements, c.leaves = append(c.elements, element), append(c.leaves, at)
}

func (c *checkpointLayout) add(name string, t reflect.Type, path []reflect.StructField) {
	const required, optional, repeated = parquet.FieldRepetitionType_REQUIRED, parquet.FieldRepetitionType_OPTIONAL,
		parquet.FieldRepetitionType_REPEATED
	t = withoutPointer(t)
	switch t.Kind() {
	case reflect.Struct:
		names, fields := checkpointFields(t, false)
		if path == nil {
			c.group(name, required, len(fields), nil)
		} else {
			c.group(name, optional, len(fields), nil)
		}
		for i, f := range fields {
			c.add(names[i], f.Type, append(slices.Clone(path), f))
		}
	case reflect.Map:
		c.group(name, optional, 1, new(parquet.ConvertedType_MAP))
		c.group("key_value", repeated, 2, nil)
		c.scalar("key", required, reflect.String, leaf{path: path})
		c.scalar("value", optional, reflect.String, leaf{path: path, mapValues: true})
	case reflect.Slice:
		c.group(name, optional, 1, new(parquet.ConvertedType_LIST))
		c.group("list", repeated, 1, nil)
		c.scalar("element", required, reflect.String, leaf{path: path})
	default:
		c.scalar(name, optional, t.Kind(), leaf{path: path})
	}
}

// shred appends one action's values for this column, with their repetition and definition levels.
func (l leaf) shred(value reflect.Value, column *layout.Table) {
	put := func(value any, position int, defined int32) {
		column.Values = append(column.Values, value)
		column.RepetitionLevels = append(column.RepetitionLevels, int32(min(position, 1)))
		column.DefinitionLevels = append(column.DefinitionLevels, defined)
	}
	var level int32
	for _, f := range l.path {
		value = value.FieldByIndex(f.Index)
		if value.IsZero() && strings.HasSuffix(f.Tag.Get("json"), ",omitempty") {
			put(nil, 0, level)
			return
		}
		value, level = reflect.Indirect(value), level+1
	}
	switch kind := value.Kind(); {
	case kind != reflect.Map && kind != reflect.Slice:
		put(value.Interface(), 0, level)
	case value.Len() == 0:
		put(nil, 0, level)
	case kind == reflect.Slice:
		for i := range value.Len() {
			put(value.Index(i).String(), i, level+1)
		}
	default:
		keys := value.MapKeys()
		slices.SortFunc(keys, func(a, b reflect.Value) int { return strings.Compare(a.String(), b.String()) })
		for i, key := range keys {
			switch entry := reflect.Indirect(value.MapIndex(key)); {
			case !l.mapValues:
				put(key.String(), i, level+1)
			case entry.IsValid():
				put(entry.String(), i, level+2)
			default:
				put(nil, i, level+1)
			}
		}
	}
}

func (c *checkpointLayout) marshal(actions []any, handler *parquetschema.SchemaHandler) (*map[string]*layout.Table, error) {
	columns := map[string]*layout.Table{}
	for i, name := range handler.ValueColumns {
		index := handler.MapIndex[name]
		column := layout.NewEmptyTable()
		column.Path, column.Schema, column.Info = common.StrToPath(name), handler.SchemaElements[index], handler.Infos[index]
		column.RepetitionType = column.Schema.GetRepetitionType()
		column.MaxDefinitionLevel, _ = handler.MaxDefinitionLevel(column.Path)
		column.MaxRepetitionLevel, _ = handler.MaxRepetitionLevel(column.Path)
		for _, action := range actions {
			c.leaves[i].shred(reflect.ValueOf(action), column)
		}
		columns[name] = column
	}
	return &columns, nil
}

func encodeCheckpoint(actions []Action) ([]byte, error) {
	var columns checkpointLayout
	columns.add("checkpoint", reflect.TypeFor[Action](), nil)
	var out bytes.Buffer
	file, err := writer.NewParquetWriterFromWriter(&out, columns.elements, 1)
	if err != nil {
		return nil, err
	}
	// One page a column: parquet-go would cut a page in the middle of a row's map.
	file.MarshalFunc, file.PageSize = columns.marshal, 1<<30
	for _, action := range actions {
		file.Objs = append(file.Objs, action)
	}
	err = file.WriteStop()
	return out.Bytes(), err
}
