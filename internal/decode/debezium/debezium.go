// Package debezium turns Debezium's change events into flat records: the row, then what happened to it.
package debezium

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"ingest/internal/decode/jsontext"
	"ingest/internal/decode/record"
	"ingest/internal/engine/schema"
)

// Options say how to read events.
type Options struct {
	// Keys are the stream's cdc_keys. An update that changes them also deletes the old key.
	Keys []string
	// Unavailable is the connector's unavailable.value.placeholder, if not the default.
	Unavailable string
	// Hints are the types that the user gave columns, by folded name. They decode events that have no schema.
	Hints map[string]schema.Type
	// DecimalHandling is the connector's decimal.handling.mode, if the user gave it.
	DecimalHandling string
	History         History
}

// Sink is a record.Sink that takes envelopes, and passes on their rows.
type Sink struct {
	next        record.Sink
	options     Options
	placeholder placeholder
	fields      []record.Field
	seen        observations

	// Skipped counts tombstones, heartbeats and other records that change no row.
	Skipped int64
}

// NewSink wraps a sink.
func NewSink(next record.Sink, options Options) *Sink {
	seen := observations{spans: map[spanKey]*span{}, decimals: map[string]encodings{}, ambiguous: map[string]bool{}}
	return &Sink{next: next, options: options, placeholder: newPlaceholder(options.Unavailable), seen: seen}
}

var (
	textType     = schema.Of(schema.String)
	timeType     = schema.Of(schema.Timestamp)
	positionType = schema.DecimalOf(schema.MaxPrecision, 0)
	namesType    = schema.ListOf(textType)

	operations = map[string]string{
		"r": schema.OpSnapshot, "c": schema.OpInsert, "u": schema.OpUpdate, "d": schema.OpDelete, "t": schema.OpTruncate,
	}
)

// Malformed implements record.Sink. In a file, a tombstone is a line that says null.
func (s *Sink) Malformed(raw, reason string) error {
	if strings.TrimSpace(raw) == "null" {
		s.Skipped++
		return nil
	}
	return s.next.Malformed(raw, reason)
}

// Record implements record.Sink.
func (s *Sink) Record(value record.Value) error {
	envelope, declared := value, record.Value{}
	if has(value, "payload") && !has(value, "op") {
		envelope, declared = member(value, "payload"), member(value, "schema")
	}
	if changesNoRow(envelope) {
		s.Skipped++
		return nil
	}
	e, problem := parse(envelope, declared)
	if p, ok := placeOf(e); ok && problem == "" {
		s.seen.addPlace(p)
		e.position = s.options.History.adjust(p, e.position)
	}
	var oldKey []record.Field
	if problem == "" && e.op == schema.OpUpdate && s.changesKey(e) {
		removal := e
		removal.op = schema.OpDelete
		problem = s.flatten(removal)
		oldKey = slices.Clone(s.fields)
	}
	if problem == "" {
		problem = s.flatten(e)
	}
	if problem != "" {
		return s.next.Malformed(string(jsontext.AppendValue(nil, &value)), problem)
	}
	if oldKey != nil {
		if err := s.next.Record(record.Value{Kind: record.Object, Fields: oldKey}); err != nil {
			return err
		}
	}
	return s.next.Record(record.Value{Kind: record.Object, Fields: s.fields})
}

// changesNoRow recognizes tombstones, logical messages, transaction markers, schema changes and heartbeats.
func changesNoRow(envelope record.Value) bool {
	if has(envelope, "op") {
		return member(envelope, "op").Text == "m"
	}
	return envelope.Kind == record.Null ||
		has(envelope, "status") && has(envelope, "data_collections") ||
		has(envelope, "ddl") && has(envelope, "source") ||
		has(envelope, "ts_ms") && len(envelope.Fields) == 1
}

type event struct {
	op                    string
	before, after, source record.Value
	// columns is the Connect schema of a row, if the event came with one.
	columns        record.Value
	time, position string
	hasPosition    bool
}

func parse(envelope, declared record.Value) (e event, problem string) {
	op := member(envelope, "op")
	e = event{op: operations[op.Text], source: member(envelope, "source")}
	e.before, e.after = member(envelope, "before"), member(envelope, "after")
	switch {
	case op.Kind == record.Null:
		return e, "not a Debezium event: it has no op; if the connector flattens its events, read them with format: json"
	case e.op == "":
		return e, fmt.Sprintf("not a Debezium event: its op is %.20q, not c, r, u, d or t", op.Text)
	case e.op == schema.OpDelete && e.before.Kind != record.Object:
		return e, "a Debezium delete with no row in before; give the source table a primary key or a replica identity"
	case e.op != schema.OpDelete && e.op != schema.OpTruncate && e.after.Kind != record.Object:
		return e, "a Debezium event with no row in after"
	}
	e.columns = fieldSchema(declared, "after", 1)
	if e.columns.Kind == record.Null {
		e.columns = fieldSchema(declared, "before", 0)
	}
	e.time = member(e.source, "ts_ms").Text
	if e.time == "" {
		e.time = member(envelope, "ts_ms").Text
	}
	e.position, e.hasPosition, problem = position(e)
	return e, problem
}

func (s *Sink) changesKey(e event) (changed bool) {
	for _, key := range s.options.Keys {
		old, now := column(e.before, key), column(e.after, key)
		if old.Kind == record.Null || now.Kind == record.Null || s.placeholder.is(old) || s.placeholder.is(now) {
			return false
		}
		changed = changed || old.Text != now.Text
	}
	return changed
}

// flatten puts an event's record in s.fields.
func (s *Sink) flatten(e event) (problem string) {
	row, other := e.after, e.before
	switch e.op {
	case schema.OpDelete:
		row, other = e.before, record.Value{}
	case schema.OpTruncate:
		row = record.Value{}
	}
	// Ours come first, so that a column of the same name is the one to be renamed.
	s.fields = append(s.fields[:0],
		record.Field{Name: schema.ChangeOp, Value: typed(e.op, &textType)},
		record.Field{Name: schema.ChangeUnchanged, Value: record.Value{Type: &namesType}},
		record.Field{Name: schema.ChangeTable, Value: typedOrNull(tableName(e.source), &textType)},
		record.Field{Name: schema.ChangeTime, Value: typedOrNull(instant(e.time), &timeType)})
	if e.hasPosition {
		s.fields = append(s.fields, record.Field{Name: schema.ChangeSequence, Value: typedOrNull(e.position, &positionType)})
	}
	for i, f := range row.Fields {
		if s.placeholder.is(f.Value) {
			// Under REPLICA IDENTITY FULL the old row has the value.
			f.Value = member(other, f.Name)
			if f.Value.Kind == record.Null || s.placeholder.is(f.Value) {
				left := &s.fields[1].Value
				f.Value, left.Kind, left.Items = record.Value{}, record.Array, append(left.Items, typed(f.Name, &textType))
			}
		}
		if declared := fieldSchema(e.columns, f.Name, i); declared.Kind == record.Object {
			f.Value = convert(f.Value, declared)
		} else {
			var ambiguity string
			f.Value, ambiguity = s.convertBare(f)
			problem = cmp.Or(problem, ambiguity)
		}
		s.fields = append(s.fields, f)
	}
	return problem
}

func tableName(source record.Value) string {
	table, space := member(source, "table").Text, member(source, "schema").Text
	if space == "" {
		space = member(source, "db").Text
	}
	if table == "" || space == "" {
		return table
	}
	return space + "." + table
}

func typed(text string, t *schema.Type) record.Value {
	return record.Value{Kind: record.Typed, Text: text, Type: t}
}

func typedOrNull(text string, t *schema.Type) record.Value {
	if text == "" {
		return record.Value{Type: t}
	}
	return typed(text, t)
}

func has(object record.Value, name string) bool {
	return slices.ContainsFunc(object.Fields, func(f record.Field) bool { return f.Name == name })
}

// member returns an object's member, or a Null with no text.
func member(object record.Value, name string) record.Value {
	for i := range object.Fields {
		if object.Fields[i].Name == name && object.Fields[i].Value.Kind != record.Null {
			return object.Fields[i].Value
		}
	}
	return record.Value{}
}

// column returns a row's value by the name that its column has in the lake, or Null.
func column(row record.Value, name string) record.Value {
	for i := range row.Fields {
		if strings.EqualFold(record.CleanName(row.Fields[i].Name), name) {
			return row.Fields[i].Value
		}
	}
	return record.Value{}
}
