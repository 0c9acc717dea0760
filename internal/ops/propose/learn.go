package propose

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"slices"
	"strings"
	"unicode/utf8"

	"ingest/internal/decode"
	"ingest/internal/decode/avro"
	"ingest/internal/decode/jsontext"
	"ingest/internal/decode/record"
	"ingest/sources"
)

const formatDebezium = "debezium"

// format returns the format that all of the sample had, or "".
func (o *observer) format() (format string) {
	if len(o.messages) > 0 {
		return "json"
	}
	for i, file := range o.files {
		own := cmp.Or(file.Format, decode.FormatOf(file.Name))
		if file.Columns != nil || i > 0 && own != format {
			return ""
		}
		format = own
	}
	return format
}

// learnOption sets an option without which a sync would hold a file of the sample, and reports whether there was one.
func (d *draft) learnOption(seen *observer) (changed bool) {
	for _, doubt := range seen.doubts {
		if d.Row.Options[doubt.Option] == nil {
			d.suggest(doubt.Option, doubt.Likely)
			d.note("options.%s is a guess, so check the rows above. Without it: %s", doubt.Option, doubt.Message)
			return true
		}
	}
	return false
}

// learnFormat sets what the sample should have been read with, and reports whether that differs.
func (d *draft) learnFormat(seen *observer) (changed bool) {
	if d.Row.Format == "" || d.Row.Format == "json" {
		whole := jsontext.EnvelopeValue(bytes.TrimSpace(seen.peeked)).Members()
		path := whole.GuessRecords()
		if len(seen.peeked) == peekedBytes {
			path = openList(seen.peeked, 3)
		}
		if path != "" && d.Row.Options["records_path"] == nil && !d.isFeed() {
			d.suggest("records_path", path)
			return true
		}
	}
	if d.Row.Format != "" {
		return false
	}
	var values, objects, framed, texts int
	for _, message := range seen.messages {
		value := bytes.TrimSpace(message.Value)
		values++
		switch {
		case len(value) == 0:
			values--
		case avro.Framed(message.Value):
			framed++
		case value[0] == '{' || value[0] == '[':
			objects++
		case utf8.Valid(value):
			texts++
		}
	}
	switch {
	case d.isFeed():
		d.Row.Format = formatDebezium
	case framed > values/2 && d.option("schema_registry") == "":
		d.note("the messages name schemas in a registry; give its URL with --option schema_registry=URL")
	case framed > values/2:
		d.Row.Format = "avro"
	case texts > 0 && objects == 0:
		d.Row.Format = "text"
		d.note("the messages are not JSON; if they are CSV, use format: csv with options.column_names")
	}
	return d.Row.Format != ""
}

// openList returns the path of the list of objects in which the start of a large document ends, or "".
func openList(start []byte, depth int) string {
	decoder := json.NewDecoder(bytes.NewReader(start))
	if opening, _ := decoder.Token(); opening != json.Delim('{') || depth == 0 {
		return ""
	}
	for decoder.More() {
		token, _ := decoder.Token()
		name, isName := token.(string)
		member := bytes.TrimLeft(start[decoder.InputOffset():], ": \t\r\n")
		switch err := decoder.Decode(new(json.RawMessage)); {
		case isName && err == nil:
		case !isName || !errors.Is(err, io.ErrUnexpectedEOF):
			return ""
		case bytes.HasPrefix(member, []byte("[")) && bytes.HasPrefix(bytes.TrimSpace(member[1:]), []byte("{")):
			return name
		default:
			if inner := openList(member, depth-1); inner != "" {
				return name + "." + inner
			}
			return ""
		}
	}
	return ""
}

func (d *draft) column(name string) (Column, bool) {
	i := slices.IndexFunc(d.Columns, func(c Column) bool { return strings.EqualFold(c.Name, record.CleanName(name)) })
	if i < 0 {
		return Column{}, false
	}
	return d.Columns[i], true
}

// isFeed reports whether the sample's columns are those of Debezium's envelope.
func (d *draft) isFeed() bool {
	has := func(name string) bool { _, found := d.column(name); return found }
	payload, _ := d.column("payload")
	inPayload := func(name string) bool {
		return strings.Contains(strings.NewReplacer(`"`, "", "(", " ").Replace(payload.Type), " "+name+" ")
	}
	isEnvelope := func(has func(string) bool) bool {
		return has("op") && (has("after") || has("before")) && (has("source") || has("ts_ms") || has("after") && has("before"))
	}
	return isEnvelope(has) || isEnvelope(inPayload)
}

// learnMessageKey proposes cdc_keys only where a message stands for its key's whole state.
// In a topic of events the key just picks a partition, and cdc_keys would keep one event of each.
func (d *draft) learnMessageKey(messages []sources.Message) {
	keys := d.keyColumns(messages)
	hasTombstone := slices.ContainsFunc(messages, func(m sources.Message) bool { return m.Value == nil })
	switch isState := d.Row.Format == formatDebezium || d.table.Compacted || hasTombstone; {
	case keys != nil && isState:
		d.Row.CDCKeys = keys
	case keys != nil:
		d.note("the messages are keyed by %s; add that as cdc_keys if each replaces the last of its key", strings.Join(keys, ", "))
	case isState && d.Row.Format != formatDebezium:
		d.note("the topic holds the last state of each key, but no column is the key; add cdc_keys to keep one row for each")
	}
}

// keyColumns returns the columns that the messages' keys are made of, or nil.
func (d *draft) keyColumns(messages []sources.Message) (keys []string) {
	if slices.ContainsFunc(messages, func(m sources.Message) bool { return len(m.Key) == 0 }) {
		return nil
	}
	members := memberOrder(messages[0].Key)
	if slices.Contains(members, "payload") && slices.Contains(members, "schema") {
		members = memberOrder(jsontext.EnvelopeValue(bytes.TrimSpace(messages[0].Key)).Members()["payload"])
	}
	if members == nil {
		members = bareKey(messages)
	}
	for _, name := range members {
		column, found := d.column(name)
		if !found {
			return nil
		}
		keys = append(keys, column.Name)
	}
	return keys
}

// memberOrder returns the names in a JSON object as they were written, or nil.
func memberOrder(text []byte) (order []string) {
	decoder := json.NewDecoder(bytes.NewReader(text))
	if opening, _ := decoder.Token(); opening != json.Delim('{') {
		return nil
	}
	for decoder.More() {
		token, err := decoder.Token()
		name, isName := token.(string)
		if err != nil || !isName || decoder.Decode(new(json.RawMessage)) != nil {
			return nil
		}
		order = append(order, name)
	}
	return order
}

// bareKey returns the one member that equals the key in every message, or nil.
func bareKey(messages []sources.Message) (candidates []string) {
	for _, message := range messages {
		members := jsontext.EnvelopeValue(bytes.TrimSpace(message.Value)).Members()
		if members == nil {
			continue
		}
		if candidates == nil {
			candidates = members.Names()
		}
		candidates = slices.DeleteFunc(candidates, func(name string) bool {
			return members[name].Text() != string(message.Key) && !bytes.Equal(members[name], message.Key)
		})
		if len(candidates) == 0 {
			return nil
		}
	}
	if len(candidates) != 1 {
		return nil
	}
	return candidates
}

// learnFeedKey is for change events that came without their keys.
func (d *draft) learnFeedKey() {
	if id, found := d.column("id"); found {
		d.Row.CDCKeys = []string{id.Name}
		d.note("cdc_keys is a guess from the column's name; check that %s is the table's primary key", id.Name)
	} else {
		d.note("these are change events; add the table's primary key as cdc_keys")
	}
}
