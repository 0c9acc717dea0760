package pipeline

import (
	"encoding/json"
	"os"
	"path/filepath"
	"testing"

	"ingest/controltable"
	"ingest/internal/metadata/secret"
)

func TestASourceReadsWhatASinkWrites(t *testing.T) {
	dir := t.TempDir()
	for _, folder := range []string{"in", "linked/sub"} {
		if err := os.MkdirAll(filepath.Join(dir, folder), 0o777); err != nil {
			t.Fatal(err)
		}
	}
	for link, target := range map[string]string{"alias": "in", "linked/sub/more": "../../later", "circle": "circle", "linked/up": ".."} {
		if err := os.Symlink(target, filepath.Join(dir, link)); err != nil {
			t.Fatal(err)
		}
	}
	for _, c := range []struct {
		source, sink string
		want         bool
	}{
		{`"in"`, `"in/out"`, true},
		{`"./in/"`, `"file://` + dir + `/in"`, true},
		{`"."`, `"out"`, true},
		{`"in"`, `"inner"`, false},
		{`"in/a"`, `"in"`, false},
		{`"in"`, `"in/_out"`, false},
		{`"in", "options": {"archive": "in/done"}`, `"in/done/out"`, false},
		{`"in/*.csv"`, `"in", "format": "csv"`, true},
		{`"in/*.csv"`, `"in"`, false},
		{`"in/*.csv"`, `"in/out", "format": "csv"`, false},
		{`"in/**/*.parquet"`, `"in/a/b", "format": "delta"`, true},
		{`"in/20*"`, `"in/2026/out"`, true},
		{`"alias"`, `"in/out"`, true},
		{`"in"`, `"alias/out"`, true},
		{`"linked"`, `"later/out"`, true},
		{`"linked"`, `"out"`, false},
		{`"circle"`, `"out"`, false},
		{`"t", "format": "delta"`, `"./t/", "format": "delta"`, true},
		{`"t", "format": "delta"`, `"t/other", "format": "delta"`, false},
		{`"s3://b/in/"`, `"s3://b/in/out"`, true},
		{`"s3://b"`, `"s3://b/out"`, true},
		{`"s3://b/in/*.json"`, `"s3://b/in"`, false},
		{`"s3://b/in"`, `"s3://c/in"`, false},
		{`"s3://b/in?endpoint=https://a.example"`, `"s3://b/in", "options": {"endpoint": "https://a.example"}`, true},
		{`"s3://b/in?endpoint=https://a.example"`, `"s3://b/in"`, false},
		{`"kafka://a,localhost/x,t"`, `"kafka://127.0.0.1:9092/t"`, true},
		{`"kafka://a/shop.*"`, `"kafka://a/shop.out"`, true},
		{`"kafka://a", "options": {"topic_pattern": "o.t"}`, `"kafka://a/out"`, true},
		{`"kafka://a", "options": {"topics": ["out"]}`, `"kafka://a/out"`, true},
		{`"kafka://a/t"`, `"kafka://b/t"`, false},
		{`"kafka://a/t"`, `"kafka://a/u"`, false},
		{`"sqlite://in/a.db", "options": {"table": "Users"}`, `"sqlite://alias/a.db"`, true},
		{`"sqlite://a.db", "options": {"table": "users"}`, `"sqlite://a.db", "options": {"table": "copy"}`, false},
		{`"sqlite://a.db", "options": {"query": "SELECT 1 FROM a JOIN \"users\" USING (id)"}`, `"sqlite://a.db"`, true},
		{`"sqlite://a.db", "options": {"query": "SELECT users FROM a"}`, `"sqlite://a.db"`, false},
		{`"postgres://r:x@db/app", "options": {"table": "public.users"}`, `"postgresql://w:y@db:5432/app"`, true},
		{`"postgres://db/app", "options": {"table": "users"}`, `"postgres://db/app", "options": {"table": "mart.users"}`, false},
		{`"postgres://db/app", "options": {"table": "users"}`, `"postgres://db/other"`, false},
		{`"${env:INGEST_TEST_UNSET}"`, `"${env:INGEST_TEST_UNSET}"`, false},
	} {
		var source, sink controltable.Row
		if err := json.Unmarshal([]byte(`{"source": `+c.source+`}`), &source); err != nil {
			t.Fatal(err)
		}
		if err := json.Unmarshal([]byte(`{"name": "out", "source": "silver.users", "target": `+c.sink+`}`), &sink); err != nil {
			t.Fatal(err)
		}
		if got := sourcePlace(source, dir, secret.New(dir)).Reads(sinkPlace(sink, dir, secret.New(dir))); got != c.want {
			t.Errorf("the source %s reads the target %s: got %v", c.source, c.sink, got)
		}
	}
}
