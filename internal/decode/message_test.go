package decode

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"ingest/sources"
)

func (s *stream) send(messages ...sources.Message) *loaded {
	return s.batch(func(b *Batch) error {
		for i, message := range messages {
			message.Topic, message.Offset = "t", int64(i)
			if err := b.Message(s.t.Context(), message); err != nil {
				return err
			}
		}
		return nil
	})
}

func values(texts ...string) (messages []sources.Message) {
	for _, text := range texts {
		messages = append(messages, sources.Message{Value: []byte(text)})
	}
	return messages
}

func TestMessagesCarryTheirOrigin(t *testing.T) {
	for _, rewrite := range []bool{false, true} {
		s := newStream(t, "")
		s.rewrite = rewrite
		message := sources.Message{
			Partition: 3, Time: time.UnixMilli(1767225600012), Key: []byte("k\xff"), Value: []byte(`{"id":1}`),
			Headers: []sources.Header{{Key: "h", Value: []byte("1")}, {Key: "h"}},
		}
		var got []string
		for _, value := range s.send(message, message).rows[1] {
			got = append(got, value.String)
		}
		if want := []string{"1", "t", "3", "1", `k\xFF`, "2026-01-01 00:00:00.012+00", "{h=1, h_2=NULL}", ""}; !slices.Equal(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestMessageFormats(t *testing.T) {
	s := newStream(t, "")
	s.send(values(`{"id":1}`, "{\n\"id\": 2, \"_offset\": 9}", `{"id":`, "\xff\\", "", `[{"id":3},{"id":4}]`, `[{"id":5},6]`, `{}`)...).
		want(t, "id bigint|_offset_2 bigint\n1|~\n2|9\n3|~\n4|~\n~|~", `{"id":`, `\xFF\x5C`, "", `[{"id":5},6]`)

	s = newStream(t, `{"column_names":["id","v"]}`)
	s.config.Format = "csv"
	s.send(values("1,\"a,b\"", "2,b,c", "3,\n")...).want(t, "id bigint|v varchar\n1|a,b\n3|~", "2,b,c")

	s = newStream(t, "")
	s.config.Format = "text"
	s.send(values("1", "a\nb")...).want(t, "value varchar\n1\na\nb")

	s = newStream(t, "")
	s.config.Format = "debezium"
	got := s.send(append(values(`{"op":"c","after":{"id":1},"source":{"lsn":7}}`), sources.Message{Key: []byte("1")})...)
	op, _ := got.Schema.Find("_change_op")
	if got.Skipped != 1 || !op.Meta || got.column("_change_op")[0] != "insert" || got.column("id")[0] != "1" {
		t.Errorf("skipped %d, table\n%s", got.Skipped, got.table)
	}
}

func TestTombstones(t *testing.T) {
	s := newStream(t, "")
	messages := append(values(`{"id":1,"v":"a"}`), sources.Message{Key: []byte("1")}, sources.Message{Key: []byte(`{"id":2}`)},
		sources.Message{})
	if got := s.send(messages...); got.Rows != 1 || got.Skipped != 3 {
		t.Errorf("with no keys: %d rows, %d skipped", got.Rows, got.Skipped)
	}
	s.config.Keys = []string{"id"}
	for range 2 {
		s.send(messages...).want(t, "id bigint|v varchar|_change_op varchar\n1|a|~\n1|~|delete\n2|~|delete", "")
	}
}

func TestMessagesBeyondMemoryKeepTheirOrder(t *testing.T) {
	defer func(size int) { chunkBytes = size }(chunkBytes)
	chunkBytes = 1000
	var texts, want []string
	for i := range 500 {
		texts, want = append(texts, fmt.Sprintf(`{"id":%d}`, i)), append(want, fmt.Sprint(i))
	}
	if got := newStream(t, "").send(values(texts...)...); !slices.Equal(got.column("id"), want) || !slices.Equal(got.column("_offset"), want) {
		t.Errorf("got %v", got.column("id"))
	}
	// The last message makes the column text, so the chunks that were ready as parts must be read again.
	got := newStream(t, "").send(values(append(texts, `{"id":"x"}`)...)...)
	if !slices.Equal(got.column("id"), append(want, "x")) || !slices.Equal(got.column("_offset"), append(want, "500")) {
		t.Errorf("got %v", got.column("id"))
	}
}
