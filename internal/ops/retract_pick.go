package ops

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/bmatcuk/doublestar/v4"

	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/engine/sqlparse"
	"ingest/internal/lake"
	"ingest/internal/pipeline/flow"
)

// Load is one reading of a file into a bronze table. For a source that has no files, it is one batch.
type Load struct {
	File      string    `json:"file"`
	Time      time.Time `json:"time"`
	Records   int64     `json:"records"`
	Malformed int64     `json:"malformed"`
}

// Loads lists what a bronze table holds, oldest first. The session must be on DuckDB.
func Loads(ctx context.Context, s *lake.Session, bronze *lake.Head) ([]Load, error) {
	columns := schema.Schema{
		{Name: schema.SourceFile, Type: schema.Of(schema.String)}, {Name: schema.IngestedAt, Type: schema.Of(schema.Timestamp)},
	}
	var parts []sqlb.SQL
	for role, counts := range map[lake.Role]sqlb.SQL{
		lake.Target: sqlb.F("1, 0"), lake.Malformed: sqlb.F("0, 1"), lake.Snapshots: sqlb.F("0, 0"),
	} {
		table, err := bronze.Table(ctx, role)
		if err != nil {
			return nil, err
		}
		if table.Rows() > 0 {
			rows, err := table.Query(ctx, s)
			if err != nil {
				return nil, err
			}
			parts = append(parts, sqlb.Extend(sqlb.Conform(rows, table.Schema, columns), counts))
		}
	}
	if len(parts) == 0 {
		return nil, nil
	}
	rows, err := s.Rows(ctx, sqlb.F("SELECT file, epoch_us(loaded), sum(good), sum(bad) FROM ($1) AS records(file, loaded, good, bad) "+
		"GROUP BY file, loaded ORDER BY loaded, file", sqlb.UnionAll(parts...)))
	var loads []Load
	for _, row := range rows {
		loads = append(loads, Load{row[0].String, time.UnixMicro(row.Int(1)).UTC(), row.Int(2), row.Int(3)})
	}
	return loads, err
}

// removal turns the request into conditions. It also returns the files that it names.
func (r Retraction) removal(ctx context.Context, env *flow.Env, s *lake.Session, bronze *lake.Head) (flow.Removal, []string, error) {
	if !bronze.Has(lake.Target) && !bronze.Has(lake.Malformed) {
		return flow.Removal{}, nil, fmt.Errorf("%w: %s has no records yet", ErrNoMatch, bronze.Name())
	}
	if r.Where != "" {
		removal, err := conditionOver(ctx, env, s, bronze, r.Where)
		if err != nil {
			err = fmt.Errorf("the condition (%s): %w", r.Where, err)
		}
		return removal, nil, err
	}
	loads, err := Loads(ctx, s, bronze)
	if err != nil {
		return flow.Removal{}, nil, err
	}
	var known, files []string
	for _, load := range loads {
		if load.File != "" {
			known = append(known, load.File)
		}
	}
	for _, pattern := range r.Files {
		matches := matchFiles(known, pattern, env.Dir)
		if len(matches) == 0 {
			return flow.Removal{}, nil, noSuchFile(ctx, s, bronze, pattern, known, env.Dir)
		}
		files = append(files, matches...)
	}
	files = slices.Compact(slices.Sorted(slices.Values(files)))
	isNamed := sqlb.OneOf(schema.SourceFile, files...)
	return flow.Removal{Records: isNamed, Malformed: isNamed, Snapshots: isNamed}, files, nil
}

// matchFiles returns the names that a path stands for: itself, what lies in it, such as an archive's members, or what it matches as a glob.
func matchFiles(names []string, given, dir string) []string {
	paths := []string{given, path.Clean(given)}
	if dir, err := filepath.Abs(dir); err == nil && filepath.IsAbs(given) {
		paths = append(paths, strings.TrimPrefix(path.Clean(given), dir+"/"))
	}
	isSame := func(pattern, name string) bool { return name == pattern || strings.HasPrefix(name, pattern+"/") }
	isMatch := func(pattern, name string) bool {
		return doublestar.MatchUnvalidated(pattern, name) || doublestar.MatchUnvalidated(pattern+"/**", name) && path.Ext(pattern) != ""
	}
	for _, matches := range []func(string, string) bool{isSame, isMatch} {
		for _, pattern := range paths {
			if found := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !matches(pattern, name) }); len(found) > 0 {
				return found
			}
		}
	}
	return nil
}

func noSuchFile(ctx context.Context, s *lake.Session, bronze *lake.Head, pattern string, known []string, dir string) error {
	earlier, err := flow.RetractedFiles(ctx, s, bronze)
	if err != nil {
		return err
	}
	var hint string
	sameBase := slices.IndexFunc(known, func(name string) bool { return path.Base(name) == path.Base(pattern) })
	switch again := matchFiles(slices.Sorted(maps.Keys(earlier)), pattern, dir); {
	case len(again) > 0:
		hint = fmt.Sprintf("; %s retracted it at %s", earlier[again[0]].Actor, earlier[again[0]].Time.Format(time.RFC3339))
	case len(known) == 0 && bronze.Tables[lake.Target].Rows > 0:
		hint = "; none has a _source_file, so pick them with --where"
	case sameBase >= 0:
		hint = fmt.Sprintf("; did you mean %s?", known[sameBase])
	case len(known) > 0:
		hint = "; its latest _source_file is " + known[len(known)-1]
	}
	return noMatch(bronze, "came from "+pattern+hint)
}

// outOfReach says which records can no longer be retracted, or is "".
func outOfReach(bronze *lake.Head) string {
	expired := bronze.Expired[lake.Target]
	if expired.Rows == 0 {
		return ""
	}
	return fmt.Sprintf("the records that arrived before %s have expired from %s, so what was made of them stays",
		expired.Before.UTC().Format(time.RFC3339), bronze.Name())
}

// noMatch is the error for a retraction that picks nothing.
func noMatch(bronze *lake.Head, what string) error {
	return fmt.Errorf("%w: no record of %s %s", ErrNoMatch, bronze.Name(), strings.TrimSuffix(what+"; "+outOfReach(bronze), "; "))
}

// conditionOver checks a user's condition. It holds for malformed records too, if they have the columns that it reads.
func conditionOver(ctx context.Context, env *flow.Env, s *lake.Session, bronze *lake.Head, text string) (removal flow.Removal, err error) {
	expr, err := env.Parser.Expr(ctx, text, sqlb.DuckDB)
	if err != nil {
		return removal, err
	}
	condition, err := expr.Bind(env.Resolver(ctx, s))
	if err != nil {
		return removal, err
	}
	var refusal error
	for i, picks := range []*sqlb.SQL{&removal.Records, &removal.Malformed} {
		table, err := bronze.Table(ctx, []lake.Role{lake.Target, lake.Malformed}[i])
		if err != nil {
			return removal, err
		}
		if !table.Exists() {
			continue
		}
		result, err := s.Describe(ctx, sqlb.Select(sqlb.Empty(table.Schema), sqlb.As(condition, "condition")))
		switch {
		case err != nil:
			refusal = cmp.Or(refusal, sqlparse.Hint(text, err))
		case len(result) != 1 || result[0].Type.Kind != schema.Bool:
			return removal, fmt.Errorf("it must be true or false, but gives %s; compare it with a value", result[0].Type)
		default:
			*picks = condition
		}
	}
	if removal.Records.IsZero() && removal.Malformed.IsZero() {
		return removal, refusal
	}
	return removal, nil
}
