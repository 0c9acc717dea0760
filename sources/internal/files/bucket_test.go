package files

import (
	"errors"
	"strings"
	"testing"

	"ingest/internal/lake/storage"
	"ingest/internal/testkit"
	"ingest/sources"
	"ingest/sources/internal/conformance"
)

// newBucketFolder is a new folder in the test server's bucket.
type newBucketFolder struct {
	*testing.T
	*storage.Bucket
	warnings []string
}

func newFolder(t *testing.T) *newBucketFolder {
	location, err := storage.ParseLocation(testkit.S3Folder()+"/", storage.BucketOptions{})
	f := &newBucketFolder{T: t, Bucket: location.Open()}
	f.must(err)
	return f
}

func (f *newBucketFolder) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f *newBucketFolder) write(path, content string) {
	f.must(f.Put(f.Context(), f.Path+path, strings.NewReader(content)))
}

func (f *newBucketFolder) config(source, archive string) sources.Config {
	options := BucketConnector().Options().(*bucketOptions)
	options.MaxFiles = 3
	if archive != "" {
		options.Archive = f.String() + archive
	}
	return sources.Config{URL: f.String() + source, Options: options, Warn: func(m string) { f.warnings = append(f.warnings, m) }}
}

func (f *newBucketFolder) sync(lake *conformance.Lake, config sources.Config) string {
	source, err := BucketConnector().Open(f.Context(), config)
	f.must(err)
	_, err = lake.Sync(f.Context(), source)
	f.must(errors.Join(err, source.Close()))
	return strings.Join(lake.Records, " ")
}

func TestS3(t *testing.T) {
	testkit.StartS3(t).Use(t)
	for _, archive := range []string{"", "landing/done"} {
		t.Run("archive="+archive, func(t *testing.T) { conformance.Run(t, fixture(archive)) })
	}
	t.Run("what a source takes", testWhatASourceTakes)
	t.Run("archive keeps both", testArchiveKeepsBoth)
	t.Run("changed after listing", testChangedAfterListing)
	t.Run("grown and moved", testGrownAndMoved)
}

func fixture(archive string) func(*testing.T) conformance.Fixture {
	return func(t *testing.T) conformance.Fixture {
		f := newFolder(t)
		missing := f.config("landing", "")
		missing.URL = "s3://nowhere/landing"
		return conformance.Fixture{
			Connector: BucketConnector(), Config: f.config("landing", archive), Limit: 3, Missing: missing, MissingName: "nowhere",
			Produce: func(records []string) {
				for _, record := range records {
					f.write("landing/"+record+".csv", record)
				}
			},
		}
	}
}

func testWhatASourceTakes(t *testing.T) {
	f := newFolder(t)
	for i, path := range []string{
		"in/a.csv", "in/a.csv.old", "in/r[1].csv", "in/x=1/b c+.csv", "in/_staging/c.csv", "in/d.csv.part", "in2/e.csv",
		"in/lake/_ingest/lake.json", "in/lake/bronze/t/part.csv",
	} {
		f.write(path, "record-00000"+string(rune('0'+i)))
	}
	for source, want := range map[string]string{
		"in": "0 1 2 3", "in/": "0 1 2 3", "in/a.csv": "0", "in/?.csv": "0", "in/**/*.csv": "0 2 3",
		`in/r\[1\].csv`: "2", "in*/e.*": "6", "typo": "",
	} {
		if got := strings.ReplaceAll(f.sync(&conformance.Lake{T: t}, f.config(source, "")), "record-00000", ""); got != want {
			t.Errorf("%s gave %q, want %q", source, got, want)
		}
	}
	if len(f.warnings) != 1 || !strings.Contains(f.warnings[0], "/typo") {
		t.Errorf("warnings: %q", f.warnings)
	}
}

func testArchiveKeepsBoth(t *testing.T) {
	f, lake := newFolder(t), &conformance.Lake{T: t}
	for _, record := range []string{"record-000001", "record-000002"} {
		f.write("in/a.csv", record)
		f.sync(lake, f.config("in", "done"))
	}
	left, err := f.List(t.Context(), f.Path, true)
	f.must(err)
	if len(lake.Records) != 2 || len(left) != 3 || !strings.HasPrefix(left[1].Key, f.Path+"done/a.") { // after the ledger
		t.Errorf("loaded %v, and left %v", lake.Records, left)
	}
}

func testChangedAfterListing(t *testing.T) {
	f := newFolder(t)
	f.write("in/a.csv", "old")
	config := f.config("in", "done")
	s, err := open(config, config.Options.(*bucketOptions))
	f.must(err)
	listed, err := s.List(t.Context())
	f.must(err)
	f.write("in/a.csv", "new")
	key, tag := s.keyAndTag(listed[0])
	_, fetchErr := s.Fetch(t.Context(), listed[0], func() (string, error) { return t.TempDir(), nil })
	for _, err := range []error{fetchErr, s.Archive(t.Context(), listed[0], "a.csv"), translate(f.Delete(t.Context(), key, tag))} {
		if !errors.Is(err, errChanged) {
			t.Errorf("got %v", err)
		}
	}
}

func testGrownAndMoved(t *testing.T) {
	f := newFolder(t)
	lake := conformance.Lake{T: t, Decode: func(file sources.File, content []byte) ([]string, error) {
		return strings.Fields(string(content[file.Loaded:])), nil
	}}
	f.write("in/log", "1\n")
	f.sync(&lake, f.config("in", ""))
	f.write("in/log", "1\n2\n")
	f.sync(&lake, f.config("in", ""))
	f.write("in/log.1", "1\n2\n3\n")
	f.write("in/log", "4\n")
	f.sync(&lake, f.config("in", ""))
	f.write("elsewhere/old", "1\n2\n3\n")
	f.write("elsewhere/log", "4\n5\n")
	if got := f.sync(&lake, f.config("elsewhere", "")); got != "1 2 3 4 5" {
		t.Errorf("loaded %q", got)
	}
}
