package avro

import (
	"encoding/binary"
	"slices"
	"strconv"

	"github.com/google/uuid"

	"ingest/sources"
)

// A message starts with a zero and a schema's number, or with a one and its GUID.
const (
	numberFrame = 1 + 4
	guidFrame   = 1 + 16
)

// The headers in which a producer may send that start, in place of the message itself.
const (
	KeyHeader   = "__key_schema_id"
	ValueHeader = "__value_schema_id"
)

// Framed reports whether data starts as the wire format does.
func Framed[Data string | []byte](data Data) bool {
	return len(data) >= numberFrame && data[0] == 0 || len(data) >= guidFrame && data[0] == 1
}

// WithFrame puts the schema id that a header holds before a key or a value. The last header of the name counts.
func WithFrame(data []byte, headers []sources.Header, name string) []byte {
	for _, header := range slices.Backward(headers) {
		if header.Key == name && data != nil && Framed(header.Value) {
			return slices.Concat(header.Value, data)
		}
	}
	return data
}

// schemaID is a number, or else a GUID.
type schemaID struct {
	number uint32
	guid   uuid.UUID
	isGUID bool
}

// cutFrame takes data that is Framed.
func cutFrame(data []byte) (id schemaID, payload []byte) {
	if data[0] == 0 {
		return schemaID{number: binary.BigEndian.Uint32(data[1:])}, data[numberFrame:]
	}
	return schemaID{guid: uuid.UUID(data[1:guidFrame]), isGUID: true}, data[guidFrame:]
}

func (id schemaID) String() string {
	if id.isGUID {
		return id.guid.String()
	}
	return strconv.FormatUint(uint64(id.number), 10)
}
