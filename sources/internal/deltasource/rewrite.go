package deltasource

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"

	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"ingest/internal/engine"
	"ingest/internal/engine/duck"
	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/lake/delta"
	"ingest/sources"
)

// rewriteMemory is for the DuckDB that rewrites a file or one version's changes; the rest spills.
const rewriteMemory = 512 << 20

// rewriter makes plain Parquet files of data files that cannot be read without the log.
type rewriter struct {
	db      *duck.DB
	session *duck.Session
	dir     string
	written int
}

func newRewriter(out sources.Writer) (*rewriter, error) {
	dir, err := out.Scratch()
	if err != nil {
		return nil, err
	}
	spillDir := func() (string, error) { return filepath.Join(dir, "spill"), nil }
	db := duck.New(duck.Config{MemoryLimit: rewriteMemory, SpillDir: spillDir})
	return &rewriter{db: db, session: db.Session(), dir: dir}, nil
}

func (r *rewriter) close() {
	if r != nil {
		r.session.Close()
		r.db.Close()
	}
}

func (r *rewriter) write(ctx context.Context, rows sqlb.SQL) (string, error) {
	r.written++
	local := filepath.Join(r.dir, fmt.Sprintf("rows-%d.parquet", r.written))
	_, err := r.session.Exec(ctx, sqlb.F("COPY ($1) TO $2 (FORMAT parquet)", rows, sqlb.String(local)))
	return local, err
}

// selection picks rows by their position in a file: only some, or else all except some.
type selection struct{ only, except *roaring64.Bitmap }

// apply tests a bit for each row, since a join would not keep their order.
func (s selection) apply(rows sqlb.SQL) sqlb.SQL {
	positions, wanted := s.except, 0
	if s.only != nil {
		positions, wanted = s.only, 1
	}
	if positions == nil || positions.IsEmpty() {
		return sqlb.Where(rows, sqlb.F("$1 = 0", sqlb.Int(wanted)))
	}
	bits := make([]byte, positions.Maximum()/8+2) // the last byte stands for all later rows
	for next := positions.Iterator(); next.HasNext(); {
		position := next.Next()
		bits[position/8] |= 0x80 >> (position % 8)
	}
	position := sqlb.F("CAST(least(row_number() OVER () - 1, $1) AS INTEGER)", sqlb.Int(8*len(bits)-1))
	bit := sqlb.F("get_bit(CAST(unhex($1) AS BIT), $2)", sqlb.String(hex.EncodeToString(bits)), position)
	return sqlb.F("SELECT * FROM ($1) QUALIFY $2 = $3", rows, bit, sqlb.Int(wanted))
}

// read selects rows of a data file as some of the table's columns.
func (r *rewriter) read(ctx context.Context, path string, columns []delta.Column, rows selection) (sqlb.SQL, error) {
	file := sqlb.LiteralPath(path)
	stored := sqlb.F("SELECT * FROM read_parquet($1, hive_partitioning = false)", file)
	fields, err := r.describe(ctx, stored)
	if err != nil {
		return sqlb.SQL{}, err
	}
	names := fieldNames{}
	if slices.ContainsFunc(columns, func(column delta.Column) bool { return column.ID != 0 }) {
		ids, err := r.session.Rows(ctx, sqlb.F("SELECT field_id, name FROM parquet_schema($1) WHERE field_id IS NOT NULL", file))
		if err != nil {
			return sqlb.SQL{}, err
		}
		if len(ids) == 0 {
			return sqlb.SQL{}, errors.New("the table finds its columns by field id, and this file has none")
		}
		for _, id := range ids {
			names[id.Int(0)] = id[1].String
		}
	}
	values := sqlb.Each(columns, func(column delta.Column) sqlb.SQL {
		return sqlb.As(names.member(column, fields, sqlb.Ident, 0), column.Name)
	})
	return sqlb.Select(rows.apply(stored), values...), nil
}

var variantType = regexp.MustCompile(`\bVARIANT([,)\[]|$)`)

// describe gives a variant, which the lake has no type for, as text.
func (r *rewriter) describe(ctx context.Context, query sqlb.SQL) (schema.Schema, error) {
	names, types, err := r.session.Types(ctx, query)
	if err != nil {
		return nil, err
	}
	for i := range types {
		types[i] = variantType.ReplaceAllString(types[i], "VARCHAR$1")
	}
	return engine.ColumnsOf(names, types)
}

// fieldNames are a file's names for its field ids.
type fieldNames map[int64]string

// member finds a column among a file's columns or a struct's fields. It is NULL in a file that is older than the column.
func (n fieldNames) member(column delta.Column, stored schema.Schema, value func(name string) sqlb.SQL, depth int) sqlb.SQL {
	name := column.Physical
	if column.ID != 0 {
		name = n[column.ID]
	}
	field, found := stored.Find(name)
	if !found {
		return sqlb.Null(column.Type.Stored())
	}
	return n.convert(value(field.Name), field.Type, column, depth)
}

// convert gives a stored value the names and the type of its column. The cast also gives a zone to the timestamps
// that DuckDB reads without one from Spark's INT96, so that options.timezone does not move them.
func (n fieldNames) convert(value sqlb.SQL, stored schema.Type, column delta.Column, depth int) sqlb.SQL {
	item := sqlb.Ident("__item" + strconv.Itoa(depth))
	each := func(list sqlb.SQL, stored *schema.Type, column delta.Column) sqlb.SQL {
		return sqlb.F("list_transform($1, lambda $2: $3)", list, item, n.convert(item, *stored, column, depth+1))
	}
	switch {
	case column.Variant:
		return variantText(value, stored)
	case column.Zoneless:
		return sqlb.F("CAST($1 AS TIMESTAMP)", value)
	case !stored.IsNested() || stored.Kind != column.Type.Kind:
		return sqlb.Cast(value, column.Type.Stored())
	case stored.Kind == schema.List:
		return each(value, stored.Elem, column.Members[0])
	case stored.Kind == schema.Map:
		keys, values := sqlb.F("map_keys($1)", value), sqlb.F("map_values($1)", value)
		return sqlb.F("map($1, $2)", each(keys, stored.Key, column.Members[0]), each(values, stored.Elem, column.Members[1]))
	}
	members := sqlb.Each(column.Members, func(member delta.Column) sqlb.SQL {
		return n.member(member, stored.Fields, func(name string) sqlb.SQL { return sqlb.Member(value, name) }, depth)
	})
	return sqlb.F("CASE WHEN $1 IS NOT NULL THEN $2 END", value, sqlb.Struct(column.Type.Fields.Names(), members))
}

// variantText gives a variant as JSON. DuckDB decodes one only if the file marks it, and otherwise gives its two parts.
func variantText(value sqlb.SQL, stored schema.Type) sqlb.SQL {
	variant := value
	if stored.Fields.Has("typed_value") {
		return sqlb.F("error('a shredded variant is not marked as one in its file')")
	} else if stored.IsNested() {
		variant = sqlb.F("variant_bytes_to_variant($1 || $2)", sqlb.Member(value, "metadata"), sqlb.Member(value, "value"))
	}
	return sqlb.F("CASE WHEN $1 IS NOT NULL THEN $2 END", value, sqlb.Text(sqlb.F("CAST($1 AS JSON)", variant)))
}
