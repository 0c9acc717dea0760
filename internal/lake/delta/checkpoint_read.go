package delta

import (
	"bytes"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync"

	"github.com/xitongsys/parquet-go/common"
	"github.com/xitongsys/parquet-go/reader"
	"github.com/xitongsys/parquet-go/source"
)

// memoryFile is a source.ParquetFile for reading bytes.
type memoryFile struct {
	*bytes.Reader
	data []byte
}

func newMemoryFile(data []byte) memoryFile { return memoryFile{bytes.NewReader(data), data} }

func (m memoryFile) Open(string) (source.ParquetFile, error) { return newMemoryFile(m.data), nil }
func (memoryFile) Create(string) (source.ParquetFile, error) { return nil, errors.ErrUnsupported }
func (memoryFile) Write([]byte) (int, error)                 { return 0, errors.ErrUnsupported }
func (memoryFile) Close() error                              { return nil }

// asError turns a panic into an error: parquet-go panics on damaged files.
func asError(err *error) {
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("not valid Parquet: %v", cause)
	}
}

// decodeCheckpoint reads column by column, so that it accepts any writer's choice of columns.
func decodeCheckpoint(data []byte) (actions []Action, err error) {
	defer asError(&err)
	file, err := reader.NewParquetColumnReader(newMemoryFile(data), 1)
	if err != nil {
		return nil, err
	}
	actions = make([]Action, file.GetNumRows())
	var mapKeys []any
	for _, name := range file.SchemaHandler.ValueColumns {
		path, rest := fieldAt(file.SchemaHandler.InPathToExPath[name])
		if path == nil {
			continue
		}
		values, repetitions, _, err := file.ReadColumnByPath(name, file.GetNumRows())
		if err != nil {
			return nil, err
		}
		if path[len(path)-1].Type.Kind() == reflect.Map && rest[len(rest)-1] == "key" {
			mapKeys = values // its values are the next column
			continue
		}
		row := -1
		for i, value := range values {
			if repetitions[i] == 0 {
				row++
			}
			var key any
			if mapKeys != nil {
				key = mapKeys[i]
			}
			setField(&actions[row], path, key, value)
		}
		// parquet-go reports a damaged page as a short column.
		mapKeys = nil
		if row+1 != len(actions) {
			return nil, fmt.Errorf("a column has %d of %d rows", row+1, len(actions))
		}
	}
	return actions, nil
}

type foundField struct {
	path []reflect.StructField
	rest []string
}

// foundFields holds a foundField by column, since every table's checkpoint has the same ones.
var foundFields sync.Map

func fieldAt(column string) (path []reflect.StructField, rest []string) {
	if known, ok := foundFields.Load(column); ok {
		return known.(foundField).path, known.(foundField).rest
	}
	path, rest = findField(common.StrToPath(column)[1:])
	foundFields.Store(column, foundField{path, rest})
	return path, rest
}

// findField follows a column's path into Action. It returns nil for a column that we do not use.
func findField(column []string) (path []reflect.StructField, rest []string) {
	for t := reflect.TypeFor[Action](); t.Kind() == reflect.Struct; column = column[1:] {
		names, fields := checkpointFields(t, true)
		if len(column) == 0 || !slices.Contains(names, column[0]) {
			return nil, nil
		}
		f := fields[slices.Index(names, column[0])]
		path, t = append(path, f), withoutPointer(f.Type)
	}
	return path, column
}

func setField(action *Action, path []reflect.StructField, key, value any) {
	if key == nil && value == nil {
		return
	}
	field := reflect.ValueOf(action).Elem()
	for _, f := range path {
		field = field.FieldByIndex(f.Index)
		if field.Kind() == reflect.Pointer && field.IsNil() {
			field.Set(reflect.New(field.Type().Elem()))
		}
		field = reflect.Indirect(field)
	}
	text, isText := value.(string)
	name, _ := key.(string)
	switch target := field.Addr().Interface().(type) {
	case *[]string:
		*target = append(*target, text)
	case *map[string]string:
		setEntry(target, name, text)
	case *map[string]*string:
		setEntry(target, name, &text)
		if !isText {
			(*target)[name] = nil
		}
	default:
		field.Set(reflect.ValueOf(value).Convert(field.Type()))
	}
}

func setEntry[V string | *string](target *map[string]V, key string, value V) {
	if *target == nil {
		*target = map[string]V{}
	}
	(*target)[key] = value
}
