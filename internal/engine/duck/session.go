package duck

import (
	"cmp"
	"context"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/duckdb/duckdb-go/v2/mapping"

	"ingest/internal/engine"
	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
)

// Session implements engine.Session on one connection, made on first use.
type Session struct {
	db     *DB
	conn   *conn
	staged int
}

// Session returns a new session.
func (db *DB) Session() *Session { return &Session{db: db} }

// Dialect implements engine.Session.
func (s *Session) Dialect() sqlb.Dialect { return sqlb.DuckDB }

func (s *Session) connect(statement sqlb.SQL) (err error) {
	if s.conn == nil {
		if s.conn, err = s.db.connect(); err != nil {
			return err
		}
	}
	return s.db.defineMacros(s.conn, statement)
}

// Exec runs a statement, and returns how many rows it wrote.
func (s *Session) Exec(ctx context.Context, statement sqlb.SQL) (int64, error) {
	if err := s.connect(statement); err != nil {
		return 0, err
	}
	var rows int64
	err := s.conn.run(ctx, statement.In(sqlb.DuckDB), func(result *mapping.Result) error {
		rows = int64(mapping.RowsChanged(result))
		return nil
	})
	return rows, err
}

// Stream runs a statement whose columns are all text, and passes each row to take.
// It returns the columns' names.
func (s *Session) Stream(ctx context.Context, query sqlb.SQL, take func(engine.Row) error) ([]string, error) {
	if err := s.connect(query); err != nil {
		return nil, err
	}
	return s.conn.stream(ctx, query.In(sqlb.DuckDB), take)
}

// Rows implements engine.Session.
func (s *Session) Rows(ctx context.Context, query sqlb.SQL) ([]engine.Row, error) {
	var rows []engine.Row
	_, err := s.Stream(ctx, sqlb.F("SELECT CAST(COLUMNS(*) AS VARCHAR) FROM ($1)", query), func(row engine.Row) error {
		rows = append(rows, row)
		return nil
	})
	return rows, err
}

// Types returns a query's column names, and DuckDB's own names for their types.
// It asks typeof, because DESCRIBE reports a column of untyped NULLs as INTEGER.
func (s *Session) Types(ctx context.Context, query sqlb.SQL) (names, types []string, err error) {
	probe := sqlb.F("SELECT typeof(COLUMNS(*)) FROM (SELECT q.* FROM (SELECT 1) LEFT JOIN (FROM ($1) LIMIT 0) q ON TRUE)", query)
	names, err = s.Stream(ctx, probe, func(row engine.Row) error {
		for _, value := range row {
			types = append(types, value.String)
		}
		return nil
	})
	return names, types, err
}

// Describe implements engine.Session.
func (s *Session) Describe(ctx context.Context, query sqlb.SQL) (schema.Schema, error) {
	names, types, err := s.Types(ctx, query)
	if err != nil {
		return nil, err
	}
	return engine.ColumnsOf(names, types)
}

// Stage implements engine.Session.
func (s *Session) Stage(ctx context.Context, query sqlb.SQL) (sqlb.SQL, error) {
	s.staged++
	table := stagedTable(s.staged)
	if _, err := s.Exec(ctx, sqlb.F("CREATE TEMP TABLE $1 AS $2", table, query)); err != nil {
		return sqlb.SQL{}, err
	}
	// The table is quicker to describe than the query, but keeps untyped NULLs as INTEGER.
	columns, err := s.columnsOf(ctx, table)
	if err == nil && strings.Contains(schema.StructOf(columns...).String(), "INTEGER") {
		columns, err = s.Describe(ctx, query)
	}
	if err != nil {
		return sqlb.SQL{}, err
	}
	if whole := schema.StructOf(columns...); whole.Equal(whole.Stored()) { // quicker to plan, for many columns
		return sqlb.F("SELECT * FROM $1", table), nil
	}
	return sqlb.F("SELECT $1 FROM $2", sqlb.List(sqlb.Each(columns, func(f schema.Field) sqlb.SQL {
		return sqlb.As(sqlb.Untype(sqlb.Ident(f.Name), f.Type), f.Name)
	})...), table), nil
}

func (s *Session) columnsOf(ctx context.Context, table sqlb.SQL) (schema.Schema, error) {
	var names, types []string
	_, err := s.Stream(ctx, sqlb.F("SELECT column_name, column_type FROM (DESCRIBE $1)", table), func(row engine.Row) error {
		names, types = append(names, row[0].String), append(types, row[1].String)
		return nil
	})
	if err != nil {
		return nil, err
	}
	return engine.ColumnsOf(names, types)
}

// MemoryLimit implements engine.Bounded.
func (s *Session) MemoryLimit() int64 { return s.db.config.MemoryLimit }

// Scoped implements engine.Bounded.
func (s *Session) Scoped(ctx context.Context, work func() error) error {
	before := s.staged
	err := work()
	for n := before + 1; n <= s.staged && err == nil; n++ {
		_, err = s.Exec(ctx, sqlb.F("DROP TABLE IF EXISTS $1", stagedTable(n)))
	}
	return err
}

func stagedTable(n int) sqlb.SQL { return sqlb.Ident("__staged" + strconv.Itoa(n)) }

// dictionaryEntries is where a column gives up on its dictionary. At DuckDB's own limit, three times
// this, columns of distinct values waste a quarter of the time that writing takes.
const dictionaryEntries = 8192

// dictionaryFor sizes the dictionaries, which DuckDB allocates in full for each column: for a few wide rows that is most of the work.
func dictionaryFor(to engine.Output) int64 {
	const least = 128
	rows := to.Rows
	if rows == 0 {
		for _, part := range to.From {
			rows += part.Rows
		}
	}
	return min(max(cmp.Or(rows, dictionaryEntries), least), dictionaryEntries)
}

// withOneZero turns -0.0 into 0.0. DuckDB's dictionary takes them for one value, so one -0.0 would give every later 0.0 its sign.
func withOneZero(query sqlb.SQL, columns schema.Schema) sqlb.SQL {
	floats := columns.Where(func(f schema.Field) bool { return f.Type.Kind == schema.Float32 || f.Type.Kind == schema.Float64 })
	if len(floats) == 0 {
		return query
	}
	sums := sqlb.Each(floats, func(f schema.Field) sqlb.SQL {
		return sqlb.As(sqlb.F("$1 + 0", sqlb.Cast(sqlb.Ident(f.Name), f.Type)), f.Name)
	})
	return sqlb.F("SELECT * REPLACE ($1) FROM ($2) AS signed", sqlb.List(sums...), query)
}

// Write implements engine.Session. It writes no Bloom filters: probing one with a BLOB, DuckDB 1.5 skips rows that match.
func (s *Session) Write(ctx context.Context, query sqlb.SQL, to engine.Output) ([]engine.File, error) {
	// Threads that share a file wait for each other whenever it is full. A few rows should not be spread over many files.
	unordered, size := sqlb.F("PRESERVE_ORDER false"), "256MB"
	if to.Rows > 4*usualGroupRows {
		unordered, size = sqlb.F("$1, PER_THREAD_OUTPUT true", unordered), "48MB" // a deletion copies a whole file
	}
	target, layout := to.Dir, sqlb.F("$1, FILE_SIZE_BYTES $2", unordered, sqlb.String(size))
	switch {
	case len(to.PartitionBy) > 0:
		layout = sqlb.F("PARTITION_BY ($1)", sqlb.Idents(to.PartitionKeys()...))
	case to.Ordered:
		target = filepath.Join(to.Dir, "data.parquet")
		layout = sqlb.F("PRESERVE_ORDER true, USE_TMP_FILE false, ROW_GROUP_SIZE $1", sqlb.Int(groupRows(to.From)))
	case to.Small:
		layout = sqlb.F("$1, FILE_SIZE_BYTES '2MB'", unordered)
	}
	if to.Searched {
		layout = sqlb.F("$1, COMPRESSION lz4_raw", layout)
	}
	rows, err := s.Exec(ctx, sqlb.F("COPY ($1) TO $2 (FORMAT parquet, WRITE_BLOOM_FILTER false, DICTIONARY_SIZE_LIMIT $4, $3)",
		to.Storable(withOneZero(query, to.Columns)), sqlb.String(target), layout, sqlb.Int(dictionaryFor(to))))
	if err != nil || rows == 0 {
		return nil, err
	}
	return to.Collect()
}

// Close implements engine.Session.
func (s *Session) Close() error {
	if s.conn != nil {
		s.conn.close()
		s.conn = nil
	}
	return nil
}
