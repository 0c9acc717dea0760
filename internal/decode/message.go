package decode

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"ingest/internal/decode/avro"
	"ingest/internal/decode/jsontext"
	"ingest/internal/decode/record"
	"ingest/internal/decode/unpack"
	"ingest/internal/engine/schema"
)

// messageReader turns one message at a time into records.
type messageReader struct {
	batch    *Batch
	format   *format
	registry *avro.Registry
	parser   jsontext.Parser
}

func (r *messageReader) prepare(b *Batch) (err error) {
	r.batch, r.format = b, formats[cmp.Or(b.config.Format, jsonFormat.name)]
	r.registry, err = b.options.registry(b.config.Dir)
	readsMessages := func(f *format) bool { return f != nil && (f.readMessage != nil || f.usesRegistry) }
	switch {
	case err != nil:
		return err
	case !readsMessages(r.format):
		return fmt.Errorf("messages cannot be read with the format %q; use one of %s", b.config.Format, listFormats(readsMessages))
	case r.format.usesRegistry && r.registry == nil:
		return fmt.Errorf("messages in the format %s need options.schema_registry", r.format.name)
	}
	return nil
}

func (r *messageReader) fresh() *messageReader {
	return &messageReader{batch: r.batch, format: r.format, registry: r.registry}
}

// isCovered reports whether a value and its line feed are one JSON object with members, which adds nothing to the profile.
func (r *messageReader) isCovered(p *pass, line string) bool {
	options := r.batch.options
	if !r.format.isPlainJSON || options.RecordsPath != "" || options.Encoding != "" || !strings.HasPrefix(line, `{"`) {
		return false
	}
	size, lines := p.tree.SkipLines(line)
	return size == len(line) && lines == 1 && utf8.ValidString(line)
}

func (r *messageReader) read(ctx context.Context, p *pass, kind byte, value string) error {
	if len(value) > record.MaxBytes {
		return p.Malformed(value, record.ErrTooLarge.Error())
	}
	body, datum, problem, err := r.unwrap(ctx, value, kind != deletedKey && r.format.usesRegistry)
	switch {
	case err != nil:
		return own(err)
	case problem != "":
		return p.Malformed(value, problem)
	case kind == deletedKey:
		return r.delete(p, body, datum)
	case datum != nil && datum.Kind != record.Object:
		return p.Record(wrapValue(*datum))
	case datum != nil:
		return r.batch.sink(r.format, p)(datum)
	case r.format.readMessage == nil: // the registry's schema is JSON Schema
		return r.json(p, value, body)
	}
	return r.format.readMessage(r, p, value, body)
}

// unwrap returns a message as UTF-8 text, or as what the registry's schema makes of it.
func (r *messageReader) unwrap(ctx context.Context, value string, framed bool) (_ string, _ *record.Value, problem string, err error) {
	if framed || r.registry != nil && avro.Framed(value) {
		decoded, err := r.registry.Decode(ctx, []byte(value))
		switch {
		case errors.Is(err, avro.ErrMalformed):
			return "", nil, err.Error(), nil
		case err != nil || decoded.JSON == nil:
			return "", &decoded.Value, "", err
		}
		value = string(decoded.JSON)
	} else if strings.HasPrefix(value, "\x00") && avro.Framed(value) && !r.format.takesAnyText && r.batch.options.Encoding == "" {
		return "", nil, "it is not text; if it is Avro or Protobuf, set options.schema_registry", nil
	}
	if encoding := r.batch.options.Encoding; encoding != "" || !utf8.ValidString(value) {
		if value, err = unpack.Decode(value, encoding); err != nil {
			return "", nil, err.Error(), nil //nolint:nilerr // the message is at fault, not the batch
		}
	}
	return strings.TrimPrefix(value, "\ufeff"), nil, "", nil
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
