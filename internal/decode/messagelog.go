package decode

import (
	"context"
	"errors"
	"os"
	"slices"
	"strconv"
	"sync"
	"time"

	"ingest/internal/decode/avro"
	"ingest/internal/decode/infer"
	"ingest/internal/decode/jsontext"
	"ingest/internal/decode/record"
	"ingest/internal/engine/schema"
	"ingest/sources"
)

var messageColumns = schema.Schema{
	{Name: schema.Topic, Type: text, Meta: true},
	{Name: schema.Partition, Type: schema.Of(schema.Int32), Meta: true},
	{Name: schema.Offset, Type: schema.Of(schema.Int64), Meta: true},
	{Name: schema.MessageKey, Type: text, Meta: true},
	{Name: schema.MessageTime, Type: schema.Of(schema.Timestamp), Meta: true},
	{Name: schema.Headers, Type: schema.MapOf(text, text), Meta: true},
}

// chunkBytes is how much of the log is held in memory, and is the unit of work of the second pass.
var chunkBytes = 8 << 20

// What an entry of the log holds.
const (
	anyValue    byte = iota
	plainObject      // strict JSON on one line, which the profile covers
	deletedKey
)

// messageLog keeps a batch's messages until the schema is known. Each entry is a brace, the message's own
// columns as JSON members, its value, and a line feed. A plain object's brace is replaced by a comma, which
// makes its entry a line of a part, and a chunk of them a part that needs no second pass.
type messageLog struct {
	batch  *Batch
	input  *input
	reader messageReader
	chunks map[*piece]*chunk
	// open is the last chunk, which stays in memory. spare is the one before it, perhaps still being written.
	open, spare *chunk

	skipped int64
	deletes bool
	// The last time formatted, to the second.
	second   int64
	timeText []byte
}

type chunk struct {
	data    []byte
	entries []entry
	// mixed is set if some entry is not a plain object.
	mixed   bool
	longest int

	// spool is set once the chunk is on its way to a file, and written then waits for that.
	spool   *spool
	written func() error
}

// entry gives the lengths of an entry's parts.
type entry struct {
	envelope, value uint32
	kind            byte
}

func (b *Batch) newMessageLog(topic string) (*messageLog, error) {
	context, changes := *b.terms.Context, HasChangeEvents(b.config.Format)
	if changes {
		context = *b.changeContext
	}
	context.Reserved = union(context.Reserved, nil)
	for _, f := range messageColumns {
		context.Reserved[f.Name] = true
	}
	log := &messageLog{batch: b, chunks: map[*piece]*chunk{}, open: &chunk{}}
	log.input = &input{
		label: "topic " + topic, context: &context, tree: infer.NewTree(&context),
		changes: changes, read: log.replay, delimiter: ',',
	}
	log.startPiece()
	return log, log.reader.prepare(b)
}

func (l *messageLog) startPiece() {
	l.input.pieces = append(l.input.pieces, &piece{first: &pass{tree: l.input.tree}})
	l.chunks[l.current()] = l.open
}

func (l *messageLog) current() *piece { return l.input.pieces[len(l.input.pieces)-1] }

// Message implements sources.Writer.
func (b *Batch) Message(ctx context.Context, message sources.Message) (err error) {
	if b.messages == nil {
		if b.messages, err = b.newMessageLog(message.Topic); err != nil {
			return err
		}
	}
	return b.messages.add(ctx, &message)
}

func (l *messageLog) add(ctx context.Context, message *sources.Message) error {
	kind, value, idHeader := anyValue, message.Value, avro.ValueHeader
	if value == nil {
		// Debezium sends its tombstone after a delete event, which has said it all.
		if len(l.batch.config.Keys) == 0 || l.input.changes {
			l.skipped++
			return nil
		}
		kind, value, idHeader, l.deletes = deletedKey, message.Key, avro.KeyHeader, true
	}
	if l.reader.registry != nil {
		value = avro.WithFrame(value, message.Headers, idHeader)
	}
	c, p := l.open, l.current().first
	start := len(c.data)
	if room := len(value) + 1024; cap(c.data)-start < room {
		c.data = slices.Grow(c.data, max(3*start, room)) // append would copy it over and over
	}
	c.data = l.appendEnvelope(append(c.data, '{'), message)
	valueAt := len(c.data)
	c.data = append(append(c.data, value...), '\n')
	if line := record.View(c.data[valueAt:]); kind == anyValue && l.reader.isCovered(p, line) {
		kind, c.data[valueAt] = plainObject, ','
		p.rows++
	} else if err := l.reader.read(ctx, p, kind, line[:len(value)]); err != nil {
		return err
	}
	c.entries = append(c.entries, entry{uint32(valueAt - start - 1), uint32(len(value)), kind})
	c.mixed, c.longest = c.mixed || kind != plainObject, max(c.longest, len(c.data)-start)
	if len(c.data) < chunkBytes {
		return nil
	}
	return l.rotate()
}

// rotate writes the open chunk in the background, while the next one fills the buffer of the one before.
func (l *messageLog) rotate() (err error) {
	full := l.open
	if full.spool, err = l.batch.newSpool(); err != nil {
		return err
	}
	data, done := full.data, make(chan error, 1)
	go func() {
		_, err := full.spool.Write(data)
		done <- errors.Join(err, full.spool.close())
	}()
	full.written = sync.OnceValue(func() error { return <-done })
	l.open = &chunk{entries: make([]entry, 0, len(full.entries)+len(full.entries)/16)}
	if l.spare != nil {
		err = l.spare.written()
		l.open.data, l.spare.data = l.spare.data[:0], nil
	} else {
		l.open.data = make([]byte, 0, len(data)+len(data)/16)
	}
	l.spare = full
	l.startPiece()
	return err
}

func (l *messageLog) appendEnvelope(dst []byte, m *sources.Message) []byte {
	dst = jsontext.AppendString(append(dst, `"`+schema.Topic+`":`...), jsontext.Printable(m.Topic))
	dst = strconv.AppendInt(append(dst, `,"`+schema.Partition+`":`...), int64(m.Partition), 10)
	dst = strconv.AppendInt(append(dst, `,"`+schema.Offset+`":`...), m.Offset, 10)
	if m.Key != nil {
		dst = jsontext.AppendString(append(dst, `,"`+schema.MessageKey+`":`...), jsontext.Printable(record.View(m.Key)))
	}
	if second := m.Time.Unix(); !m.Time.IsZero() && second >= 0 && second < lastSecond {
		if l.timeText == nil || second != l.second {
			l.second, l.timeText = second, m.Time.UTC().AppendFormat(l.timeText[:0], `,"`+schema.MessageTime+`":"2006-01-02T15:04:05`)
		}
		dst = strconv.AppendInt(append(dst, l.timeText...), 1e6+int64(m.Time.Nanosecond()/1000), 10)
		dst[len(dst)-7] = '.' // in place of the 1 that kept the zeros
		dst = append(dst, 'Z', '"')
	}
	if len(m.Headers) > 0 {
		dst = appendHeaders(append(dst, `,"`+schema.Headers+`":{`...), m.Headers)
	}
	return dst
}

var lastSecond = time.Date(10000, 1, 1, 0, 0, 0, 0, time.UTC).Unix()

// appendHeaders gives a header that repeats _2, since a map has each key once.
func appendHeaders(dst []byte, headers []sources.Header) []byte {
	used := make(map[string]bool, 8)
	for _, header := range headers {
		key := jsontext.Printable(header.Key)
		for n, first := 2, key; used[key]; n++ {
			key = first + "_" + strconv.Itoa(n)
		}
		used[key] = true
		dst = append(jsontext.AppendString(jsontext.Separate(dst), key), ':')
		if header.Value == nil {
			dst = append(dst, "null"...)
		} else {
			dst = jsontext.AppendString(dst, jsontext.Printable(record.View(header.Value)))
		}
	}
	return append(dst, '}')
}

// splices reports whether a plain object can go into a part as it is.
func (l *messageLog) splices(t *table) bool {
	part, clean := l.input.jsonInPlace(t)
	for _, column := range part.Columns {
		clean = clean && column.InFile == column.Name
	}
	return clean && !l.batch.alwaysRewrite
}

// replay makes another pass over a chunk.
func (l *messageLog) replay(ctx context.Context, piece *piece, p *pass) (err error) {
	c, reader, splice := l.chunks[piece], l.reader.fresh(), p.encoder != nil && l.splices(p.table)
	data := c.data
	if c.spool != nil {
		if err := c.written(); err != nil {
			return err
		}
		if splice && !c.mixed {
			p.rows = int64(len(c.entries))
			p.out.adopt(c.spool, p.rows, c.longest)
			return nil
		}
		data, err = os.ReadFile(c.spool.file.Name())
		if err == nil && p.encoder != nil { // so that the disk never holds the batch twice
			err = os.Remove(c.spool.file.Name())
		}
		if err != nil {
			return own(err)
		}
	}
	for _, e := range c.entries {
		valueAt := 1 + e.envelope
		line := data[:valueAt+e.value+1]
		data = data[len(line):]
		if e.kind == plainObject && splice {
			p.rows++
			err = p.out.add(append(p.out.begin(), line[1:]...))
		} else {
			first := line[valueAt]
			p.envelope = line[1:valueAt:valueAt]
			if e.kind == plainObject {
				line[valueAt] = '{'
			}
			err = reader.read(ctx, p, e.kind, record.View(line[valueAt:len(line)-1]))
			line[valueAt] = first
		}
		if err != nil {
			return err
		}
	}
	return nil
}
