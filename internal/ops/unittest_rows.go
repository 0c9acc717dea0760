package ops

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"ingest/internal/decode"
	"ingest/internal/engine"
	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/lake"
	"ingest/internal/metadata"
	"ingest/internal/pipeline/cdc"
	"ingest/sources"
)

// lines returns each line of the text or the files that is not blank.
func (r *testRows) lines() (lines []metadata.Value, err error) {
	text := r.text
	for _, file := range r.files {
		content, err := os.ReadFile(file.path)
		if err != nil {
			return nil, err
		}
		text += strings.TrimPrefix(string(content), "\ufeff") + "\n"
	}
	for line := range strings.Lines(text) {
		if strings.TrimSpace(line) != "" {
			lines = append(lines, metadata.String(strings.TrimRight(line, "\r\n")))
		}
	}
	return lines, nil
}

// rowsOf returns the rows as values, wherever they are written. JSON stays as it is, and a line that is not JSON stays text.
// Any other file is decoded, with some types.
func (r *testRun) rowsOf(ctx context.Context, written *testRows, hints map[string]string) ([]metadata.Value, error) {
	if written.text == "" && written.files == nil {
		return written.rows, nil
	}
	isOther := func(file fixture) bool {
		return decode.FormatOf(file.name) != "json" || strings.Count(file.name, ".json.") > 0
	}
	if !slices.ContainsFunc(written.files, isOther) {
		lines, err := written.lines()
		if err != nil || len(lines) == 0 {
			return nil, err
		}
		if rows, isJSON := parseJSONRows(lines); isJSON {
			return rows, nil
		}
	}
	s := r.env.LocalSession()
	defer s.Close()
	query, columns, err := r.decode(ctx, s, written, hints)
	if err != nil || len(columns) == 0 {
		return nil, err
	}
	return valuesOf(ctx, s, query, columns)
}

func parseJSONRows(lines []metadata.Value) (rows []metadata.Value, isJSON bool) {
	whole, err := metadata.ParseJSON(linesOf(lines))
	if err == nil {
		return itemsOf(whole), true
	}
	for _, line := range lines {
		row, err := metadata.ParseJSON(line.Text)
		if err != nil {
			row = line
		}
		rows, isJSON = append(rows, row), isJSON || isMap(row)
	}
	return rows, isJSON
}

// takenNames are those that a decoder keeps for ingest's own columns, but that a test's rows may use.
var takenNames = slices.Concat(messageMembers, []string{
	schema.SourceFile, schema.IngestedAt, schema.RescuedData, schema.FailedRules, schema.Error, schema.Raw,
	schema.ChangeOp, schema.ChangeSequence, schema.ChangeUnchanged, schema.ChangeTable, schema.ChangeTime,
})

// decode types rows as a load would. It refuses those that a load would set aside or rescue.
func (r *testRun) decode(ctx context.Context, s *lake.Session, written *testRows,
	hints map[string]string,
) (sqlb.SQL, schema.Schema, error) {
	fixtures := written.files
	if fixtures == nil {
		text := written.text
		if text == "" {
			text = string(metadata.Value{Kind: metadata.List, Items: written.rows}.JSON())
		}
		file, err := r.writeText(text, "")
		if err != nil {
			return sqlb.SQL{}, nil, err
		}
		fixtures = []fixture{file}
	}
	var warnings []string
	batch, err := decode.New(decode.Config{
		Hints: hints, Scratch: s.TempDir, Warn: func(message string) { warnings = append(warnings, message) },
		Session: func() (engine.Session, error) { return s.Own(r.env.Duck.Session()), nil },
	})
	if err != nil {
		return sqlb.SQL{}, nil, err
	}
	defer batch.Close()
	files := make([]sources.File, len(fixtures))
	for i, file := range fixtures {
		files[i] = sources.File{Path: file.path, Name: file.name}
	}
	if err := deliver(ctx, batch, files); err != nil {
		return sqlb.SQL{}, nil, err
	}
	result, err := batch.Finish(ctx)
	switch {
	case err != nil:
		return sqlb.SQL{}, nil, err
	case result.Rescued+result.MalformedRows > 0:
		return sqlb.SQL{}, nil, errors.New("not all of the rows can be read: " + strings.Join(warnings, "; "))
	}
	columns := result.Schema.Data()
	selected := make([]sqlb.SQL, len(columns))
	for i, column := range columns {
		if name := strings.TrimSuffix(column.Name, "_2"); slices.Contains(takenNames, name) {
			columns[i].Name = name
		}
		selected[i] = sqlb.As(sqlb.Ident(column.Name), columns[i].Name)
	}
	if result.Rows == 0 {
		return sqlb.Empty(columns), columns, nil
	}
	query, err := s.Read(ctx, result.Parts, result.Schema)
	return sqlb.Select(query, selected...), columns, err
}

// plant adds a test's rows to a table in mid-graph, whose own flows do not run.
func (r *testRun) plant(ctx context.Context, given *testRows) error {
	s := r.env.LocalSession()
	defer s.Close()
	hints, promised, keys := describeGiven(given)
	rows, columns, err := r.decode(ctx, s, given, hints)
	if err != nil {
		return err
	}
	all := slices.Concat(columns, promised.Where(func(f schema.Field) bool { return !columns.Has(f.Name) }))
	switch {
	case len(all) == 0:
		return nil
	case len(columns) == 0:
		rows = sqlb.Empty(all)
	default:
		rows = sqlb.Conform(rows, columns, all)
	}
	if given.keys == nil && slices.ContainsFunc(keys, func(key string) bool { return !columns.Has(key) }) {
		keys = nil // the flows after it may not need them
	}
	run := r.workspace.Unrecorded(r.env)
	return run.Transact(ctx, given.table.Node, func(tx *lake.Tx) (err error) {
		if keys != nil {
			err = r.merge(ctx, s, tx, rows, all, keys)
		} else {
			err = appendGiven(ctx, s, tx, given, rows, all)
		}
		if err == nil {
			_, _, err = run.Commit(ctx, tx, "TEST")
		}
		return err
	})
}

// describeGiven returns what is known of a table that is given: types for its columns, the columns that it surely has, and its keys.
func describeGiven(given *testRows) (hints map[string]string, promised schema.Schema, keys []string) {
	f, declared := given.table.Node.Flows[0], map[string]string{}
	hints = map[string]string{}
	if load := f.FromLoad(); load != nil && f.SQL == "" && len(f.Rules().Columns) == 0 {
		maps.Copy(hints, load.Load.Hints)
	}
	if given.table.Role == lake.Target {
		maps.Copy(declared, f.Definition.Contract)
		keys = slices.Clone(f.Merge().Keys)
	}
	maps.Copy(declared, given.types)
	for _, name := range slices.Sorted(maps.Keys(declared)) {
		maps.DeleteFunc(hints, func(other, _ string) bool { return strings.EqualFold(name, other) })
		columnType, _ := schema.Parse(declared[name]) // checked when it was read
		hints[name], promised = declared[name], append(promised, schema.Field{Name: name, Type: columnType})
	}
	if keys != nil && f.Merge().History {
		keys = append(keys, cdc.StartAt)
		bounds := schema.Schema{{Name: cdc.StartAt}, {Name: cdc.EndAt}}
		promised = append(promised, bounds.Where(func(bound schema.Field) bool { return !promised.Has(bound.Name) })...)
	}
	if given.keys != nil && given.table.Role == lake.Target {
		keys = given.keys
	}
	return hints, promised, keys
}

func appendGiven(ctx context.Context, s *lake.Session, tx *lake.Tx, given *testRows, rows sqlb.SQL, columns schema.Schema) error {
	if columns.Has(schema.ChangeOp) {
		return fmt.Errorf("%s needs a table with keys; name them, as in {rows: […], keys: [id]}", schema.ChangeOp)
	}
	tx.Quarantine = given.table.Node.Quarantine
	table, err := tx.Table(ctx, given.table.Role)
	if err != nil {
		return err
	}
	if _, err := table.Evolve(ctx, s, lake.Incoming{Columns: columns, Rows: rows}); err != nil {
		return err
	}
	_, err = table.Append(ctx, s, rows, columns, lake.Layout{Ordered: true})
	return err
}

// merge lets each row take the place of the one with its key, or delete that.
func (r *testRun) merge(ctx context.Context, s *lake.Session, tx *lake.Tx, rows sqlb.SQL, columns schema.Schema, keys []string) error {
	op := sqlb.String(cdc.Upsert)
	if columns.Has(schema.ChangeOp) {
		op = sqlb.F("CASE WHEN $1 THEN $2 ELSE $3 END", sqlb.OneOf(schema.ChangeOp, schema.OpDelete), sqlb.String(cdc.Delete), op)
	}
	arrival := sqlb.F("row_number() OVER () + $1", sqlb.Int(int64(r.batch)<<32))
	rows, err := s.Stage(ctx, sqlb.Extend(rows, sqlb.As(op, cdc.Op), sqlb.As(arrival, cdc.Arrival)))
	if err != nil {
		return err
	}
	isNull := sqlb.Each(keys, func(key string) sqlb.SQL { return sqlb.F("$1 IS NULL", sqlb.Ident(key)) })
	keyless, err := engine.Count(ctx, s, sqlb.Where(rows, sqlb.Or(isNull...)))
	if err != nil {
		return err
	}
	if keyless > 0 {
		return fmt.Errorf("%d of the rows lack a value for the table's key, %s", keyless, strings.Join(keys, " and "))
	}
	columns = columns.Where(func(f schema.Field) bool { return f.Name != schema.ChangeOp })
	_, err = cdc.Apply(ctx, s, tx, cdc.Batch{Spec: cdc.Spec{Keys: keys}, Columns: columns, Rows: rows})
	return err
}
