package ops

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"ingest/internal/connector"
	"ingest/internal/decode"
	"ingest/internal/engine/schema"
	"ingest/internal/metadata"
	"ingest/internal/pipeline"
	"ingest/sources"
)

// A test's records reach bronze the way that their source's would, so that the same decoding, types and CDC apply:
// as files in a folder, as messages, as the changes in a log, or as the answer to a query or a request.

// standIn returns a load's source, with the given records in place of the real ones.
func (r *testRun) standIn(ctx context.Context, load *pipeline.Flow, given *testRows) (*pipeline.Source, error) {
	source, err := load.Source()
	if err != nil {
		return nil, err
	}
	if given.files == nil {
		source.Decoding.Encoding = "" // the YAML is UTF-8
	}
	var read reader
	switch {
	case source.Connector.MarksFiles:
		return source, r.asFolder(ctx, load, source, given)
	case source.Connector.HasOffsets:
		read, err = r.asMessages(ctx, load, source, given)
	case isLog(load, source):
		read, err = r.asLog(ctx, load, given)
	default:
		read, err = r.asAnswer(ctx, load, source, given)
	}
	source.Connector.Open = func(context.Context, sources.Config) (sources.Source, error) { return read, nil }
	return source, err
}

// standInPosition is how far a stand-in has got.
type standInPosition struct {
	Records  int64
	Snapshot connector.PollSnapshot
}

// reader is a source that has one batch.
type reader func(ctx context.Context, at *standInPosition, out sources.Writer) error

func (read reader) Read(ctx context.Context, at sources.Position, out sources.Writer) (sources.Advance, error) {
	var position standInPosition
	_ = json.Unmarshal(at.Cursor, &position) // there is none before the first batch
	if err := read(ctx, &position, out); err != nil {
		return sources.Advance{}, err
	}
	cursor, err := json.Marshal(position)
	return sources.Advance{Cursor: cursor}, err
}

func (reader) Ack(context.Context, sources.Position) error { return nil }
func (reader) Close() error                                { return nil }

func deliver(ctx context.Context, out sources.Writer, files []sources.File) error {
	results, err := out.Files(ctx, files)
	for _, result := range results {
		err = errors.Join(err, result.Err)
	}
	return err
}

// asFiles returns the given records as files. Rows are records as decoded, so the source reads them as JSON whatever its format.
func (r *testRun) asFiles(ctx context.Context, load *pipeline.Flow, source *pipeline.Source, given *testRows) ([]fixture, error) {
	isForeign := slices.ContainsFunc(given.files, func(file fixture) bool { return holdsRowsFor(source.Config.Format, file) })
	if len(given.files) == 1 && !isForeign {
		return []fixture{{given.files[0].path, cmp.Or(given.fileName, given.files[0].name)}}, nil
	} else if given.files != nil && !isForeign {
		return given.files, nil
	}
	text, format := given.text, cmp.Or(source.Config.Format, decode.FormatOf(load.Definition.Source))
	if text == "" {
		source.Decoding.Encoding = ""
		rows, err := r.rowsOf(ctx, given, load.Load.Hints)
		if err == nil {
			rows, err = asRecords(load, rows)
		}
		if err != nil {
			return nil, err
		}
		text = linesOf(rows)
		if !slices.ContainsFunc(rows, metadata.Value.IsScalar) {
			text = string(metadata.Value{Kind: metadata.List, Items: rows}.JSON()) + "\n"
		}
		if len(rows) == 0 || slices.ContainsFunc(rows, isMap) {
			format, source.Config.Format, source.Decoding.RecordsPath = "json", jsonFor(load), ""
		}
	}
	file, err := r.writeText(text, format)
	file.name = cmp.Or(given.fileName, file.name)
	return []fixture{file}, err
}

// holdsRowsFor reports whether a file is CSV or JSON, and plainly not what a stream of some format reads.
func holdsRowsFor(format string, file fixture) bool {
	readers := map[string][]string{"csv": {"", "text", "csv", "tsv"}, "json": {"", "text", "json", "debezium"}}[decode.FormatOf(file.name)]
	return readers != nil && !slices.Contains(readers, format)
}

func jsonFor(load *pipeline.Flow) string {
	if load.Load.IsChangeLog {
		return load.Load.Format
	}
	return "json"
}

// writeText saves text as a file of a format. Without one, it is CSV unless it starts as JSON or XML does.
func (r *testRun) writeText(text, format string) (fixture, error) {
	opener := (strings.TrimSpace(text) + " ")[:1]
	format = cmp.Or(format, map[string]string{"{": "json", "[": "json", "<": "xml"}[opener], "csv")
	name := fmt.Sprintf("batch-%03d.%s", r.batch, cmp.Or(map[string]string{"text": "txt", "debezium": "json"}[format], format))
	dir, err := os.MkdirTemp(r.dir, "given-")
	if err != nil {
		return fixture{}, err
	}
	file := fixture{filepath.Join(dir, name), name}
	return file, os.WriteFile(file.path, []byte(strings.TrimSuffix(text, "\n")+"\n"), 0o600)
}

func isMap(v metadata.Value) bool { return v.Kind == metadata.Map }

// rawOf returns a record as its source sends it.
func rawOf(v metadata.Value) []byte {
	switch {
	case v.Kind == metadata.Null:
		return nil
	case v.IsScalar():
		return []byte(v.Text)
	}
	return v.JSON()
}

func linesOf(rows []metadata.Value) string {
	var lines []byte
	for _, row := range rows {
		lines = append(append(lines, rawOf(row)...), '\n')
	}
	return string(lines)
}

var debeziumOps = map[string]string{
	schema.OpSnapshot: "r", schema.OpInsert: "c", schema.OpUpdate: "u", schema.OpDelete: "d", schema.OpTruncate: "t",
}

// opOf returns what a row says happened to it.
func opOf(row metadata.Value) (string, error) {
	op := cmp.Or(row.Get(schema.ChangeOp).Text, schema.OpInsert)
	if debeziumOps[op] == "" {
		return "", fmt.Errorf("%s is %q; choose from snapshot, insert, update, delete, truncate", schema.ChangeOp, op)
	}
	return op, nil
}

// asRecords puts plain rows into Debezium's envelope, for a stream that reads those. No other record can say that it is a change.
func asRecords(load *pipeline.Flow, rows []metadata.Value) ([]metadata.Value, error) {
	records := slices.Clone(rows)
	for i, row := range rows {
		op, err := opOf(row)
		hasImage := len(row.Without("before", "after", "source", "op").Items)+1 < len(row.Items)
		isEnvelope := isMap(row.Get("payload")) && row.Index(schema.ChangeOp) < 0 || row.Index("op") >= 0 && (hasImage || len(row.Items) == 1)
		switch {
		case err != nil:
			return nil, err
		case !load.Load.IsChangeLog && row.Index(schema.ChangeOp) >= 0:
			return nil, fmt.Errorf("%s is for a source of changes, and %s reads plain records; give them as its source has them",
				schema.ChangeOp, load.Step)
		case load.Load.IsChangeLog && isMap(row) && !isEnvelope:
			image := "after"
			if op == schema.OpDelete {
				image = "before"
			}
			records[i] = metadata.Value{}.With("op", metadata.String(debeziumOps[op])).With(image, row.Without(schema.ChangeOp))
		}
	}
	return records, nil
}

// asFolder lands the files in a folder that the real connector reads, wherever the stream's own files are.
func (r *testRun) asFolder(ctx context.Context, load *pipeline.Flow, source *pipeline.Source, given *testRows) error {
	files, err := r.asFiles(ctx, load, source, given)
	if err != nil {
		return err
	}
	config := &source.Config
	config.Dir, config.URL = filepath.Join(r.dir, "sources", load.Node.Name.Table), folderOf(load)
	for i, file := range files {
		content, err := os.ReadFile(file.path)
		if err != nil {
			return err
		}
		name := filepath.Join(config.URL, file.name)
		// Snapshots are ordered by their files' times.
		at := time.Now().Truncate(time.Second).Add(time.Duration(r.batch-len(r.steps)-1)*time.Hour + time.Duration(i)*time.Millisecond)
		if err := errors.Join(write(config.Dir, name, content), os.Chtimes(filepath.Join(config.Dir, name), at, at)); err != nil {
			return err
		}
	}
	source.Connector, err = sources.Lookup(config.URL, "")
	config.Options = source.Connector.Options()
	if onChange := load.Definition.Options["on_change"]; onChange != nil {
		metadata.DecodeOptions(metadata.Options{"on_change": onChange}, config.Options) // it was checked with the stream
	}
	return err
}

// folderOf returns the folder in which a stream's files are, so that _source_file is as it will be, or else the stream's name.
func folderOf(load *pipeline.Flow) string {
	folder := path.Clean(load.Definition.Source)
	for strings.ContainsAny(folder, "*?[{") || decode.FormatOf(folder) != "" {
		folder = path.Dir(folder)
	}
	if load.IsRemote() || !filepath.IsLocal(folder) {
		return load.Node.Name.Table
	}
	return folder
}

// asAnswer hands the records over as a database or an API does that is asked for all of them, or for the new ones.
func (r *testRun) asAnswer(ctx context.Context, load *pipeline.Flow, source *pipeline.Source, given *testRows) (reader, error) {
	isWhole := source.Connector.Snapshots != nil && source.Connector.Snapshots(source.Config)
	if source.Config.Format == "delta" {
		source.Config.Format = ""
	}
	fixtures, err := r.asFiles(ctx, load, source, given)
	return func(ctx context.Context, at *standInPosition, out sources.Writer) error {
		at.Snapshot = at.Snapshot.Next(load.Step)
		files := make([]sources.File, len(fixtures))
		for i, file := range fixtures {
			files[i] = sources.File{Path: file.path, Name: load.Step, Modified: at.Snapshot.Taken}
			if source.Config.Format == "" {
				files[i].Format = decode.FormatOf(file.name)
			}
			if isWhole {
				at.Snapshot.Label(&files[i], source.Config)
			}
		}
		return deliver(ctx, out, files)
	}, err
}

// isLog reports whether a source gives the changes of a table: a database's log, or a Delta table's feed.
func isLog(load *pipeline.Flow, source *pipeline.Source) bool {
	options, follows := source.Config.Options.(interface{ Follows(sources.Config) string })
	return follows && strings.HasPrefix(options.Follows(source.Config), "cdc") || string(load.Definition.Options["on_change"]) == `"feed"`
}

var eventColumns = []sources.Column{
	{Name: schema.ChangeOp, Type: "varchar"}, {Name: schema.ChangeSequence, Type: "decimal(38,0)"},
	{Name: schema.ChangeUnchanged, Type: "varchar[]"}, {Name: schema.ChangeTime, Type: "timestamptz"},
}

// asLog makes each row a change: an insert that follows those before it, unless it says otherwise.
func (r *testRun) asLog(ctx context.Context, load *pipeline.Flow, given *testRows) (reader, error) {
	rows, err := r.rowsOf(ctx, given, load.Load.Hints)
	for _, row := range rows {
		if _, badOp := opOf(row); badOp != nil {
			return nil, badOp
		}
	}
	return func(ctx context.Context, at *standInPosition, out sources.Writer) error {
		events := slices.Clone(rows)
		for i := range events {
			at.Records++
			for _, usual := range []metadata.Value{
				{Key: schema.ChangeOp, Kind: metadata.Text, Text: schema.OpInsert},
				{Key: schema.ChangeSequence, Kind: metadata.Number, Text: strconv.FormatInt(at.Records, 10)},
				{Key: schema.ChangeTime, Kind: metadata.Text, Text: time.Now().UTC().Format("2006-01-02T15:04:05.000000Z")},
			} {
				if isMap(events[i]) && events[i].Get(usual.Key).Kind == metadata.Null {
					events[i] = events[i].With(usual.Key, usual)
				}
			}
		}
		file, err := r.writeText(linesOf(events), "json")
		if err != nil || len(events) == 0 {
			return err
		}
		return deliver(ctx, out, []sources.File{{Path: file.path, Name: load.Step, Format: "json", Columns: eventColumns}})
	}, err
}
