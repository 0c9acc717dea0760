package spark

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"ingest/internal/engine"
	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/lake/delta"
)

// Host is what a session needs of this machine.
type Host struct {
	// TempDir returns a new, empty folder that Spark sees at the same path.
	TempDir func() (string, error)
	// Local returns a session on DuckDB, for files that Spark would read otherwise.
	Local func() engine.Session
	// Warn reports that DuckDB was used.
	Warn func(message string)
}

// Session implements engine.Session.
type Session struct {
	cluster *Cluster
	host    Host
	server  *connectSession
	views   []string
	dirs    []string
}

// Session returns a session, which costs nothing until it is used.
func (c *Cluster) Session(host Host) *Session { return &Session{cluster: c, host: host} }

// Dialect implements engine.Session.
func (s *Session) Dialect() sqlb.Dialect { return sqlb.Spark }

func (s *Session) connect(ctx context.Context) (err error) {
	if s.server == nil {
		s.server, err = s.cluster.connect(ctx)
	}
	return err
}

func (s *Session) tempDir() (string, error) {
	dir, err := s.host.TempDir()
	if err == nil {
		s.dirs = append(s.dirs, dir)
	}
	return dir, err
}

// name returns a query that reads a relation.
func (s *Session) name(ctx context.Context, r planRelation) (sqlb.SQL, error) {
	if err := s.connect(ctx); err != nil {
		return sqlb.SQL{}, err
	}
	view := "__ingest_view" + strconv.FormatInt(s.cluster.views.Add(1), 10)
	s.views = append(s.views, view)
	return sqlb.F("SELECT * FROM $1", sqlb.Ident(view)), s.server.CreateView(ctx, view, r)
}

// Describe implements engine.Session.
func (s *Session) Describe(ctx context.Context, query sqlb.SQL) (schema.Schema, error) {
	if err := s.connect(ctx); err != nil {
		return nil, err
	}
	return s.server.Describe(ctx, selecting(query))
}

// selecting keeps Spark, which runs a command as soon as it analyses one, to queries.
func selecting(query sqlb.SQL) planRelation {
	return sqlRelation(sqlb.F("SELECT * FROM ($1) AS selected", query))
}

// Stage implements engine.Session. It writes files: a lost worker would have a cached result computed again.
func (s *Session) Stage(ctx context.Context, query sqlb.SQL) (sqlb.SQL, error) {
	columns, err := s.Describe(ctx, query)
	if err != nil {
		return sqlb.SQL{}, err
	}
	scan, err := s.store(ctx, s, query, columns)
	if err != nil {
		return sqlb.SQL{}, err
	}
	return s.Scan(ctx, scan)
}

// store has an engine write a query's rows, in order, to files that last until Close.
func (s *Session) store(ctx context.Context, writer engine.Session, query sqlb.SQL, columns schema.Schema) (engine.Scan, error) {
	scan := engine.Scan{Columns: columns}
	dir, err := s.tempDir()
	if err != nil {
		return scan, err
	}
	files, err := writer.Write(ctx, query, engine.Output{Dir: dir, Columns: columns, Ordered: true})
	for _, file := range files {
		scan.Files = append(scan.Files, engine.ScanFile{Path: file.Path})
	}
	return scan, err
}

func writeOptions(to engine.Output) map[string]string {
	options := literally(map[string]string{
		// Version 1 shows no task's files until the whole job has succeeded.
		"mapreduce.fileoutputcommitter.algorithm.version":  "1",
		"mapreduce.fileoutputcommitter.marksuccessfuljobs": "false",
	})
	if to.Small && !to.Ordered {
		options["maxRecordsPerFile"] = "250000"
	}
	return options
}

// Write implements engine.Session. Each task writes its own files, whose names are in the tasks' order.
func (s *Session) Write(ctx context.Context, query sqlb.SQL, to engine.Output) ([]engine.File, error) {
	if err := s.connect(ctx); err != nil {
		return nil, err
	}
	counted, err := s.server.WriteParquet(ctx, sqlRelation(to.Storable(query)), to)
	if counted == uncounted {
		counted, err = s.countIn(ctx, to)
	}
	if err != nil {
		return nil, err
	}
	found, err := to.Collect()
	if err != nil {
		return nil, err
	}
	var files []engine.File
	var rows int64
	for _, file := range found {
		if strings.Contains(file.Path[len(to.Dir):], "/_temporary/") {
			continue // a task that was given up for lost is still writing
		}
		footer, err := delta.Describe(file.Path, nil)
		if err != nil {
			return nil, err
		}
		rows += footer.Rows()
		if footer.Rows() > 0 {
			files = append(files, file)
		}
	}
	if rows != counted {
		return nil, fmt.Errorf("%s holds %d rows, but Spark wrote %d; %w", to.Dir, rows, counted, ErrUnseen)
	}
	slices.SortStableFunc(files, func(a, b engine.File) int { return cmp.Compare(taskOf(a), taskOf(b)) })
	return files, nil
}

// countIn has Spark count the rows that it sees in an output's folder.
func (s *Session) countIn(ctx context.Context, to engine.Output) (int64, error) {
	// Spark skips the partitions' folders for their names, unless it is sent into them.
	pattern := "file:" + globEscapes.Replace(to.Dir) + strings.Repeat("/*=*", len(to.PartitionBy))
	files := filesRelation("parquet", noColumns, literally(nil), []string{pattern})
	counted, err := s.server.Texts(ctx, files.Select(sqlb.Text(sqlb.F("count(*)"))))
	if errors.Is(err, ErrUnseen) && len(to.PartitionBy) > 0 {
		return 0, nil // no rows make no partition
	} else if err != nil {
		return 0, err
	}
	if len(counted) != 1 {
		return 0, fmt.Errorf("a count on Spark gave %d rows", len(counted))
	}
	return strconv.ParseInt(counted[0][0].String, 10, 64)
}

// taskOf reads the number in part-00012-….
func taskOf(file engine.File) int {
	number, _, _ := strings.Cut(strings.TrimPrefix(filepath.Base(file.Path), "part-"), "-")
	task, _ := strconv.Atoi(number)
	return task
}

// Close implements engine.Session.
func (s *Session) Close() error {
	if s.server != nil {
		s.server.DropViews(s.views)
	}
	for _, dir := range s.dirs {
		_ = os.RemoveAll(dir) // what a stray task keeps alive goes with the run's scratch folder
	}
	s.views, s.dirs = nil, nil
	return nil
}
