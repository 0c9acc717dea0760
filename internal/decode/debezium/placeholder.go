package debezium

import (
	"cmp"
	"crypto/md5"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"slices"
	"strconv"

	"github.com/google/uuid"

	"ingest/internal/decode/record"
)

// placeholder is what PostgreSQL's connector sends for a large value that an update did not change.
// Each type of column encodes it in its own way.
type placeholder struct {
	text string
	// forms are those of text, bytes and hstore; item is that of a list of UUIDs.
	forms []string
	item  string
}

func newPlaceholder(text string) placeholder {
	text = cmp.Or(text, "__debezium_unavailable_value")
	digest := md5.Sum([]byte(text))
	digest[6], digest[8] = digest[6]&0x0f|0x30, digest[8]&0x3f|0x80 // a version 3 UUID with no namespace
	return placeholder{text: text, item: uuid.UUID(digest).String(), forms: []string{
		text, base64.StdEncoding.EncodeToString([]byte(text)), hex.EncodeToString([]byte(text)), fmt.Sprintf("{%q:%[1]q}", text),
	}}
}

func (p placeholder) is(value record.Value) bool {
	switch {
	case len(value.Items) == 1:
		return value.Items[0].Text == p.item || slices.Contains(p.forms, value.Items[0].Text)
	case len(value.Items) == len(p.text): // a list of numbers has the text's bytes
		isByte := func(item record.Value, b byte) bool { return item.Text == strconv.Itoa(int(b)) }
		return slices.EqualFunc(value.Items, []byte(p.text), isByte)
	case len(value.Fields) == 1:
		return value.Fields[0].Name == p.text
	}
	return slices.Contains(p.forms, value.Text)
}
