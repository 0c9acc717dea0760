package parquet

import (
	"bytes"
	"testing"

	"github.com/apache/thrift/lib/go/thrift"
	format "github.com/xitongsys/parquet-go/parquet"
)

func TestAnEditedFooterKeepsWhatTheThriftTypesDoNotKnow(t *testing.T) {
	footer := func(edited bool) []byte {
		nanos := &format.TimestampType{IsAdjustedToUTC: !edited, Unit: &format.TimeUnit{NANOS: &format.NanoSeconds{}}}
		old := &format.SchemaElement{Name: "old", Type: new(format.Type_INT96), FieldID: new(int32(7))}
		if edited {
			old.Type, old.TypeLength = new(format.Type_FIXED_LEN_BYTE_ARRAY), new(int32(int96Bytes))
		}
		serializer := thrift.NewTSerializer()
		serializer.Protocol = thrift.NewTCompactProtocolConf(serializer.Transport, nil)
		encoded, err := serializer.Write(t.Context(), &format.FileMetaData{Version: 2, Schema: []*format.SchemaElement{
			{Name: "root", NumChildren: new(int32(3))},
			old,
			{Name: "half", LogicalType: &format.LogicalType{UUID: &format.UUIDType{}}},
			{Name: "at", Type: new(format.Type_INT64), LogicalType: &format.LogicalType{TIMESTAMP: nanos}},
		}})
		if err != nil {
			t.Fatal(err)
		}
		return bytes.Replace(encoded, []byte("half\x6c\xec"), []byte("half\x6c\xfc"), 1) // FLOAT16 is the member after UUID
	}
	if !bytes.Contains(footer(false), []byte("half\x6c\xfc")) {
		t.Fatal("the footer has no FLOAT16")
	}
	got, err := editSchema(t.Context(), footer(false), allDigits)
	if want := footer(true); err != nil || !bytes.Equal(got, want) {
		t.Errorf("got %x, %v; want %x", got, err, want)
	}
	if _, err := editSchema(t.Context(), footer(false)[:20], allDigits); err == nil {
		t.Error("half a footer gave no error")
	}
}
