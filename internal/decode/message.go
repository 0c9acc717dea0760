package decode

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"ingest/internal/decode/avro"
	"ingest/internal/decode/csvtext"
	"ingest/internal/decode/infer"
	"ingest/internal/decode/jsontext"
	"ingest/internal/decode/record"
	"ingest/internal/decode/unpack"
	"ingest/internal/engine/schema"
)

// messageReader turns one message at a time into records.
type messageReader struct {
	batch    *Batch
	format   string
	registry *avro.Registry
	parser   jsontext.Parser
}

func (r *messageReader) prepare(b *Batch) (err error) {
	r.batch, r.format = b, cmp.Or(b.config.Format, formatJSON)
	r.registry, err = b.options.registry(b.config.Dir)
	switch {
	case err != nil:
		return err
	case r.format == formatAvro && r.registry == nil:
		return errors.New("messages in Avro need options.schema_registry")
	case !slices.Contains([]string{formatJSON, formatCSV, formatText, formatAvro, formatDebezium}, r.format):
		return fmt.Errorf("messages cannot be read with the format %q; use json, avro, csv, text or debezium", r.format)
	}
	return nil
}

func (r *messageReader) fresh() *messageReader {
	return &messageReader{batch: r.batch, format: r.format, registry: r.registry}
}

// isCovered reports whether a value and its line feed are one JSON object with members, which adds nothing to the profile.
func (r *messageReader) isCovered(p *pass, line string) bool {
	options := r.batch.options
	if r.format != formatJSON || options.RecordsPath != "" || options.Encoding != "" || !strings.HasPrefix(line, `{"`) {
		return false
	}
	size, lines := p.tree.SkipLines(line)
	return size == len(line) && lines == 1 && utf8.ValidString(line)
}

func (r *messageReader) read(ctx context.Context, p *pass, kind byte, value string) error {
	if len(value) > record.MaxBytes {
		return p.Malformed(value, record.ErrTooLarge.Error())
	}
	body, datum, problem, err := r.unwrap(ctx, value, kind != deletedKey && r.format == formatAvro)
	switch {
	case err != nil:
		return own(err)
	case problem != "":
		return p.Malformed(value, problem)
	case kind == deletedKey:
		return r.delete(p, body, datum)
	case datum != nil && datum.Kind != record.Object:
		return p.Record(record.Value{Kind: record.Object, Fields: []record.Field{{Name: textColumn, Value: *datum}}})
	case datum != nil:
		return r.sink(p)(datum)
	case r.format == formatText:
		line := record.Value{Kind: record.Typed, Text: body, Type: &text}
		return p.Record(record.Value{Kind: record.Object, Fields: []record.Field{{Name: textColumn, Value: line}}})
	case r.format == formatCSV:
		return r.csv(p, body)
	}
	return r.json(p, value, body)
}

// unwrap returns a message as UTF-8 text, or as what the registry's schema makes of it.
func (r *messageReader) unwrap(ctx context.Context, value string, framed bool) (body string, datum *record.Value, problem string, err error) {
	if framed || strings.HasPrefix(value, "\x00") && r.registry != nil && avro.Framed([]byte(value)) {
		decoded, err := r.registry.Decode(ctx, []byte(value))
		switch {
		case errors.Is(err, avro.ErrMalformed):
			return "", nil, err.Error(), nil
		case err != nil || decoded.JSON == nil:
			return "", &decoded.Value, "", err
		}
		value = string(decoded.JSON)
	} else if strings.HasPrefix(value, "\x00") && avro.Framed([]byte(value)) && r.format != formatText && r.batch.options.Encoding == "" {
		return "", nil, "it is not text; if it is Avro, set options.schema_registry", nil
	}
	if encoding := r.batch.options.Encoding; encoding != "" || !utf8.ValidString(value) {
		if value, err = unpack.Decode(value, encoding); err != nil {
			return "", nil, err.Error(), nil //nolint:nilerr // the message is at fault, not the batch
		}
	}
	return strings.TrimPrefix(value, "\ufeff"), nil, "", nil
}

func (r *messageReader) sink(p *pass) func(*record.Value) error {
	if r.format == formatDebezium {
		return func(v *record.Value) error { return r.batch.changeEvents(p).Record(*v) }
	}
	return p.record
}

// json takes an object, an array of them, or a document that has them at records_path.
func (r *messageReader) json(p *pass, raw, body string) error {
	value, syntax := r.parser.Parse(body)
	path := r.batch.options.RecordsPath
	switch {
	case syntax == nil && len(value.Fields) > record.MaxColumns:
		return p.Malformed(raw, infer.ErrTooManyColumns.Error())
	case syntax == nil && value.Kind == record.Object && path == "":
		return r.sink(p)(&value)
	case syntax == nil && value.Kind == record.Null && r.format == formatDebezium:
		return r.batch.changeEvents(p).Malformed(body, jsontext.NotAnObject)
	case syntax != nil && !strings.HasPrefix(syntax.Reason, "expected nothing more"):
		return p.Malformed(raw, syntax.Error())
	case syntax == nil && value.Kind != record.Object && value.Kind != record.Array:
		return p.Malformed(raw, jsontext.NotAnObject)
	}
	var flat bytes.Buffer
	out := bufio.NewWriter(&flat)
	if err := errors.Join(jsontext.Flatten(record.WindowOf(body), path, out), out.Flush()); err != nil {
		return p.Malformed(raw, err.Error())
	}
	// A message is taken whole or not at all, so that its quarantined copy has all its bytes.
	problem := ""
	check := jsontext.Lines{
		Record:    func(*record.Value) error { return nil },
		Malformed: func(_ string, _ int64, reason string) error { problem = reason; return nil },
	}
	if err := check.Read(record.WindowOf(flat.String())); err != nil || problem != "" {
		return p.Malformed(raw, cmp.Or(problem, jsontext.NotAnObject))
	}
	return (&jsontext.Lines{Record: r.sink(p), Malformed: p.malformedAt("record")}).Read(record.WindowOf(flat.String()))
}

// csv takes rows whose names are options.column_names, or a header in each message if options.header is set.
func (r *messageReader) csv(p *pass, body string) error {
	options := r.batch.options
	dialect, keys := options.dialect(), options.ColumnNames
	dialect.Delimiter = cmp.Or(dialect.Delimiter, ",")
	isHeader := options.Header != nil && *options.Header
	return csvtext.NewReader(record.WindowOf(body+"\n"), dialect).Read(func(row *csvtext.Row) error {
		switch {
		case row.Problem != "":
			return p.Malformed(row.Raw, row.Problem)
		case row.IsBlank():
			return nil
		case isHeader:
			for _, cell := range row.Clone().Cells {
				if len(options.ColumnNames) == 0 {
					keys = append(keys, cell.Text)
				}
			}
			isHeader = false
			return nil
		case keys != nil && len(row.Cells) != len(keys):
			return p.Malformed(row.Raw, fmt.Sprintf("it has %d values, but there are %d columns", len(row.Cells), len(keys)))
		}
		fields := make([]record.Field, len(row.Cells))
		for i, cell := range row.Cells {
			fields[i] = (record.Field{Name: "column_" + strconv.Itoa(i+1), Value: cell})
			if keys != nil {
				fields[i].Name = keys[i]
			}
		}
		return p.Record(record.Value{Kind: record.Object, Fields: fields})
	})
}

// delete turns a tombstone's key, an object or one bare value, into a change event.
func (r *messageReader) delete(p *pass, key string, datum *record.Value) error {
	if datum == nil {
		parsed, err := r.parser.Parse(key)
		datum = &parsed
		if err != nil || parsed.Kind != record.Object && parsed.Kind != record.String {
			datum = &record.Value{Kind: record.Cell, Text: key}
		}
	}
	keys := r.batch.config.Keys
	switch {
	case key == "" && datum.Kind == record.Cell:
		return p.Malformed(key, "it is a tombstone with no key")
	case datum.Kind != record.Object && len(keys) > 1:
		return p.Malformed(key, "it is a tombstone whose key is one value, but cdc_keys has several columns")
	case datum.Kind != record.Object && strings.EqualFold(keys[0], schema.MessageKey): // the envelope has it
		datum = &record.Value{Kind: record.Object}
	case datum.Kind != record.Object:
		datum = &record.Value{Kind: record.Object, Fields: []record.Field{{Name: keys[0], Value: *datum}}}
	}
	p.envelope = append(p.envelope, `,"`+schema.ChangeOp+`":"`+schema.OpDelete+`"`...)
	err := p.record(datum)
	p.envelope = nil
	return err
}
