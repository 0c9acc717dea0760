package metadata

import (
	"encoding/json"
	"errors"
	"reflect"
	"strings"
	"time"
)

// scalar is a JSON string, number or boolean as the text that was typed.
type scalar string

func (s *scalar) UnmarshalJSON(raw []byte) error {
	switch raw[0] {
	case '"':
		return json.Unmarshal(raw, (*string)(s))
	case '[', '{':
		return errors.New("not a single value")
	}
	*s = scalar(raw)
	return nil
}

func assign(field reflect.Value, raw json.RawMessage) error {
	if field.Kind() == reflect.Pointer {
		field.Set(reflect.New(field.Type().Elem()))
		field = field.Elem()
	}
	var text scalar
	notScalar := json.Unmarshal(raw, &text)
	var err error
	switch target := field.Addr().Interface().(type) {
	case *[]string:
		*target, err = list(raw, text, notScalar == nil)
		return err
	case *map[string]string:
		var pairs map[string]scalar
		err = json.Unmarshal(raw, &pairs)
		*target = make(map[string]string, len(pairs))
		for key, value := range pairs {
			(*target)[key] = string(value)
		}
		return err
	case *Value:
		if *target, err = ParseJSON(string(raw)); target.Kind != Map {
			return errors.New("not a map")
		}
		return err
	case *bool:
		var ok bool
		if *target, ok = String(string(text)).Truth(); !ok {
			err = errors.New("not a boolean")
		}
	case *time.Duration:
		*target, err = ParseDuration(string(text))
	case *Size:
		*target, err = ParseSize(string(text))
	default:
		if field.Kind() == reflect.String {
			field.SetString(string(text))
		} else {
			// Through the text, so that a quoted "5" from a variable is 5 too.
			err = json.Unmarshal([]byte(text), target)
		}
	}
	return errors.Join(notScalar, err)
}

func list(raw json.RawMessage, text scalar, isScalar bool) ([]string, error) {
	var items []string
	if isScalar {
		for item := range strings.SplitSeq(string(text), ",") {
			items = append(items, strings.TrimSpace(item))
		}
		return items, nil
	}
	var scalars []scalar
	err := json.Unmarshal(raw, &scalars)
	for _, item := range scalars {
		items = append(items, string(item))
	}
	return items, err
}
