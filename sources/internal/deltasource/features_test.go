package deltasource

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"ingest/internal/engine/sqlb"
	"ingest/internal/lake/delta"
	"ingest/internal/lake/storage"
)

// delta-rs writes none of these features, so the tests write the logs.
func TestReaderFeatures(t *testing.T) {
	tools := startTools(t)
	for name, check := range map[string]func(*upstream){
		"deletion vectors": vectors, "mapping by name": mappingByName, "mapping by id": mappingByID, "rename": rename,
		"type widening": widening, "V2 checkpoint": v2Checkpoint, "variant": variant,
	} {
		t.Run(name, func(t *testing.T) { check(tools.newUpstream(t)) })
	}
}

func (u *upstream) file(name, text string) {
	u.Helper()
	_ = os.MkdirAll(u.path("_delta_log/_sidecars"), 0o755)
	if err := os.WriteFile(u.path(name), []byte(text), 0o644); err != nil {
		u.Fatal(err)
	}
}

func (u *upstream) commit(version int, actions ...string) {
	u.file(fmt.Sprintf("_delta_log/%020d.json", version), strings.Join(actions, "\n")+"\n")
}

func (u *upstream) parquet(name, query, options string) {
	u.Helper()
	u.file(name, "")
	session := u.db.Session()
	defer session.Close()
	statement := sqlb.F("COPY ($1) TO $2 (FORMAT parquet $3)", sqlb.Checked(query), sqlb.String(u.path(name)), sqlb.Checked(options))
	if _, err := session.Exec(u.Context(), statement); err != nil {
		u.Fatal(err)
	}
}

func protocol(feature string) string {
	return fmt.Sprintf(`{"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, "readerFeatures": [%q]}}`, feature)
}

// field takes a type as JSON. Its physical name is c and its id.
func field(name, kind string, id int) string {
	const metadata = `{"delta.columnMapping.id":%[1]d,"delta.columnMapping.physicalName":"c%[1]d"}`
	return fmt.Sprintf(`{"name":%q,"type":%s,"metadata":%s}`, name, kind, fmt.Sprintf(metadata, id))
}

func structOf(fields ...string) string {
	return `{"type":"struct","fields":[` + strings.Join(fields, ",") + `]}`
}

func metadataOf(mode string, fields ...string) string {
	return fmt.Sprintf(`{"metaData": {"id": "t", "schemaString": %q, "configuration": {"delta.columnMapping.mode": %q}}}`,
		structOf(fields...), mode)
}

func action(kind, path string, vector *delta.DeletionVector) string {
	text, _ := json.Marshal(map[string]delta.File{kind: {Path: path, DataChange: true, DeletionVector: vector}})
	return string(text)
}

func vectors(u *upstream) {
	u.options.OnChange = feed
	u.parquet("a.parquet", "SELECT range AS id FROM range(5)", "")
	store, err := storage.OpenStore(u.path(""), storage.StoreConfig{})
	if err != nil {
		u.Fatal(err)
	}
	v, err := delta.Log{Store: store}.WriteVectors(u.Context(), []*roaring64.Bitmap{roaring64.BitmapOf(0, 3), roaring64.BitmapOf(1, 3, 4)})
	if err != nil {
		u.Fatal(err)
	}
	u.commit(0, protocol("deletionVectors"), metadataOf("none", field("id", `"long"`, 1)), action("add", "a.parquet", v[0]))
	u.sync("1|snapshot|0 2|snapshot|0 4|snapshot|0")
	u.commit(1, action("add", "a.parquet", v[1]), action("remove", "a.parquet", v[0]))
	u.sync("0|insert|1 1|delete|1 4|delete|1")
	u.commit(2, action("remove", "a.parquet", v[1]))
	content, _ := os.ReadFile(u.path(v[1].Key()))
	damaged := []byte(string(content))
	damaged[len(damaged)-5] ^= 1
	u.file(v[1].Key(), string(damaged))
	u.sync("", "deletion vector of a.parquet is damaged", "checksum")
	u.file(v[1].Key(), string(content))
	u.sync("0|delete|2 2|delete|2")
}

var nestedFields = []string{
	field("id", `"long"`, 1), field("later", `"string"`, 9),
	field("items", `{"type":"array","elementType":`+structOf(field("sku", `"string"`, 3))+`}`, 2),
}

func mappingByName(u *upstream) {
	// The columns named id and later were dropped from the table.
	u.parquet("a.parquet", "SELECT 0 AS id, 'x' AS later, 7 AS c1, [{c3: 'k', c4: 'dropped'}, NULL] AS c2", "")
	u.commit(0, protocol("columnMapping"), metadataOf("name", nestedFields...), action("add", "a.parquet", nil))
	u.sync("7|NULL|[{'sku': k}, NULL]")
}

func mappingByID(u *upstream) {
	u.parquet("a.parquet", "SELECT 7 AS c9, [{s: 'k'}] AS c1", ", FIELD_IDS {c9: 1, c1: {__duckdb_field_id: 2, element: {s: 3}}}")
	u.commit(0, protocol("columnMapping"), metadataOf("id", nestedFields...), action("add", "a.parquet", nil))
	u.sync("7|NULL|[{'sku': k}]")
	u.parquet("b.parquet", "SELECT 8 AS c1", "")
	u.commit(1, action("add", "b.parquet", nil))
	u.sync("", "b.parquet", "field id")
}

func rename(u *upstream) {
	u.config.Keys = []string{"id"}
	u.parquet("a.parquet", "SELECT 7 AS c1, 'x' AS c2", "")
	u.commit(0, protocol("columnMapping"), metadataOf("name", field("id", `"long"`, 1), field("old", `"string"`, 2)),
		action("add", "a.parquet", nil))
	u.sync("7|x")
	u.commit(1, metadataOf("name", field("id", `"long"`, 1), field("new", `"string"`, 2)))
	u.sync("", "renames the column old to new", "on_change")
	u.options.OnChange = feed
	u.sync("7|x|insert|1")
}

func widening(u *upstream) {
	u.parquet("a.parquet", "SELECT CAST(0.1 AS FLOAT) AS f, 7 AS n, DATE '2026-01-02' AS d", "")
	u.commit(0, protocol("typeWidening"), action("add", "a.parquet", nil),
		metadataOf("none", field("f", `"double"`, 1), field("n", `"decimal(12,2)"`, 2), field("d", `"timestamp_ntz"`, 3)))
	u.sync("0.10000000149011612|7.00|2026-01-02 00:00:00")
}

func v2Checkpoint(u *upstream) {
	u.parquet("a.parquet", "SELECT 1 AS id", "")
	u.parquet("b.parquet", "SELECT 2 AS id", "")
	u.parquet("_delta_log/_sidecars/s.parquet", "SELECT {path: 'a.parquet'} AS add", "")
	u.file("_delta_log/00000000000000000005.checkpoint.5d1c1a4e-0b0b-4c4c-8d8d-0123456789ab.json",
		protocol("v2Checkpoint")+metadataOf("none", field("id", `"long"`, 1))+`{"sidecar": {"path": "s.parquet"}}`)
	u.commit(6, action("add", "b.parquet", nil))
	u.sync("1 2")
}

func variant(u *upstream) {
	u.parquet("a.parquet", `SELECT CAST({k: [1, 2]} AS VARIANT) AS v`, "")
	u.parquet("b.parquet", `FROM (VALUES ({value: unhex('0C2A'), metadata: unhex('010000')}), (NULL)) t(v)`, "")
	u.commit(0, protocol("variantType"), metadataOf("none", field("v", `"variant"`, 1)),
		action("add", "a.parquet", nil), action("add", "b.parquet", nil))
	u.sync(`42 NULL {"k":[1,2]}`)
}
